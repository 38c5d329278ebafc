"""Defining a function twice: in Python for un-jitted runs, and as a few LLVM instructions for compiled code."""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias, TypeVar

from llvmlite import ir
from numba import types
from numba.extending import lower_builtin

from numsparse.runtime.compat import Context, Signature, declare

WORD = ir.IntType(64)
Function = TypeVar("Function", bound=Callable[..., object])
Typed: TypeAlias = tuple[types.Type, ...] | None  # a call's (result, *parameters), or None if its arguments don't fit


class Call(NamedTuple):
    """A call that is being compiled: its arguments, their Numba types, and the type of its result."""

    context: Context
    args: Sequence[ir.Value]
    kinds: Sequence[types.Type]
    result: types.Type


Emit: TypeAlias = Callable[[ir.IRBuilder, Call], ir.Value | None]


def for_numba(emit: Emit) -> Callable[..., ir.Value]:
    """`emit` with the parameters that Numba passes."""

    def lower(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
        value = emit(builder, Call(context, args, signature.args, signature.return_type))
        return context.get_dummy_value() if value is None else value

    return lower


def primitive(typer: Callable[..., Typed], emit: Emit, literal: bool = False) -> Callable[[Function], Function]:
    """Compile calls of the decorated function with `emit`. `typer` takes the types of the arguments.

    With `literal`, the last argument must be a constant, whose type holds its value.
    """

    def checked(*kinds: types.Type) -> Typed:
        return None if literal and not isinstance(kinds[-1], types.Literal) else typer(*kinds)

    def register(function: Function) -> Function:
        declare(function, checked, literal)
        lower_builtin(function, types.VarArg(types.Any))(for_numba(emit))
        return function

    return register


ON_VECTORS: dict[object, Callable[..., ir.Value]] = {}


def on_floats(emit: Callable[..., ir.Value]) -> Callable[[Function], Function]:
    """A primitive on floats of one type. `emit(builder, *operands)` takes LLVM scalars, or vectors in lanes."""

    def typer(*kinds: types.Type) -> Typed:
        return (max(kinds, key=lambda kind: kind.bitwidth),) * (len(kinds) + 1)

    def register(function: Function) -> Function:
        ON_VECTORS[function] = emit
        return primitive(typer, lambda builder, call: emit(builder, *call.args))(function)

    return register


def external_word(module: ir.Module, symbol: str) -> ir.GlobalVariable:
    return module.globals.get(symbol) or ir.GlobalVariable(module, WORD, symbol)


def hidden(builder: ir.IRBuilder, value: ir.Value) -> ir.Value:
    """An integer, passed through an empty assembly statement that LLVM can't see through."""
    return builder.asm(ir.FunctionType(value.type, [value.type]), "", "=r,0", [value], side_effect=False)
