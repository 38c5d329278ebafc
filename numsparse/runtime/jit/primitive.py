"""Defining a function twice: in Python for un-jitted runs, and as a few LLVM instructions for compiled code."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from numba import types
from numba.extending import lower_builtin

from numsparse.runtime.compat import declare

Function = TypeVar("Function", bound=Callable[..., Any])


def primitive(
    typer: Callable[..., tuple[Any, ...] | None], emit: Callable[..., Any], literal: bool = False
) -> Callable[[Function], Function]:
    """Compile calls of the decorated function with `emit(context, builder, signature, arguments)`."""

    def register(function: Function) -> Function:
        declare(function, typer, literal)
        lower_builtin(function, types.VarArg(types.Any))(emit)
        return function

    return register
