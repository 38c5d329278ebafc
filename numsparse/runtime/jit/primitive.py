"""Defining a function twice: in Python for un-jitted runs, and as a few LLVM instructions for compiled code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from numba.core import types
from numba.core.typing.templates import AbstractTemplate, infer_global, signature
from numba.extending import lower_builtin

Function = TypeVar("Function", bound=Callable[..., Any])


def declare(function: Any, typer: Callable[..., tuple[Any, ...] | None], literal: bool = False) -> None:
    """Type calls of `function`. `typer` maps argument types to (result, *parameters), or None if they don't fit."""

    class Template(AbstractTemplate):
        key = function
        prefer_literal = literal

        def generic(self, args: tuple[Any, ...], keywords: dict[str, Any]) -> Any:
            found = typer(*args)
            return signature(*found) if found else None

    infer_global(function, types.Function(Template))


def primitive(
    typer: Callable[..., tuple[Any, ...] | None], emit: Callable[..., Any], literal: bool = False
) -> Callable[[Function], Function]:
    """Compile calls of the decorated function with `emit(context, builder, signature, arguments)`."""

    def register(function: Function) -> Function:
        declare(function, typer, literal)
        lower_builtin(function, types.VarArg(types.Any))(emit)
        return function

    return register
