"""Scalar steps of the loops: choices without branches, index arithmetic, bits and rankings."""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types

from numsparse.runtime.jit.compiling import inlined
from numsparse.runtime.jit.primitive import primitive


def _type_choose(flag: Any, yes: Any, no: Any) -> tuple[Any, ...]:
    yes, no = types.unliteral(yes), types.unliteral(no)
    common = yes if yes == no or not isinstance(yes, types.Integer) else types.int64
    return common, types.boolean, common, common


def _emit_choose(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    flag, yes, no = args
    if isinstance(signature.return_type, types.Float):
        # x86 has no conditional move for floats, and LLVM would branch. It can't see through the empty assembly.
        bits = ir.IntType(signature.return_type.bitwidth)
        opaque = ir.FunctionType(bits, [bits])
        mask = builder.asm(opaque, "", "=r,0", [builder.sext(flag, bits)], side_effect=False)
        kept = builder.and_(builder.bitcast(yes, bits), mask)
        other = builder.and_(builder.bitcast(no, bits), builder.not_(mask))
        return builder.bitcast(builder.or_(kept, other), yes.type)
    chosen = builder.select(flag, yes, no)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


@primitive(_type_choose, _emit_choose)
def choose(flag: Any, yes: Any, no: Any) -> Any:
    """`yes if flag else no`, without a branch."""
    return yes if flag else no


def _emit_extreme(comparison: str) -> Any:
    return lambda context, builder, signature, args: builder.select(builder.icmp_signed(comparison, *args), *args)


@primitive(lambda a, b: (types.int64,) * 3, _emit_extreme("<"))
def least(a: int, b: int) -> int:
    """`min` of two indices; Numba's own costs a compilation for each pair of types."""
    return min(a, b)


@primitive(lambda a, b: (types.int64,) * 3, _emit_extreme(">"))
def greatest(a: int, b: int) -> int:
    """`max` of two indices."""
    return max(a, b)


def emit_float_extreme(comparison: str, builder: Any, a: Any, b: Any) -> Any:
    """The larger or smaller of two floats or vectors of them, or NaN."""
    ordinary = builder.select(builder.fcmp_ordered(comparison, a, b), a, b)  # b, if either is NaN
    is_nan = builder.fcmp_unordered("uno", a, a)
    if isinstance(a.type, ir.VectorType):
        return builder.select(is_nan, a, ordinary)
    # LLVM would branch on a second selection of scalars. Setting all bits gives a NaN too.
    bits = ir.IntType(64 if isinstance(a.type, ir.DoubleType) else 32)
    return builder.bitcast(builder.or_(builder.bitcast(ordinary, bits), builder.sext(is_nan, bits)), a.type)


def _type_floats(a: Any, b: Any) -> tuple[Any, ...]:
    return (max(a, b, key=lambda kind: kind.bitwidth),) * 3


@primitive(_type_floats, lambda context, builder, signature, args: emit_float_extreme(">", builder, *args))
def maximum(a: Any, b: Any) -> Any:
    """`np.maximum` of floats; Numba's own branches."""
    return np.maximum(a, b)


@primitive(_type_floats, lambda context, builder, signature, args: emit_float_extreme("<", builder, *args))
def minimum(a: Any, b: Any) -> Any:
    """`np.minimum` of floats."""
    return np.minimum(a, b)


def _emit_within(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    value, start, stop = args
    return builder.icmp_unsigned("<", builder.sub(value, start), builder.sub(stop, start))


@primitive(lambda value, start, stop: (types.boolean, *(types.int64,) * 3), _emit_within)
def within(value: int, start: int, stop: int) -> bool:
    """`start <= value < stop` in one comparison, given `start <= stop`."""
    return start <= value < stop


@primitive(
    lambda word: (types.int64, types.int64),
    lambda context, builder, signature, args: builder.cttz(args[0], ir.Constant(ir.IntType(1), 1)),
)
def lowest_bit(word: int) -> int:
    """The place of the lowest set bit of a non-zero word."""
    return (int(word) & -int(word)).bit_length() - 1


@primitive(
    lambda value, dtype: (dtype.instance_type, value, dtype),
    lambda context, builder, signature, args: builder.bitcast(args[0], context.get_value_type(signature.return_type)),
)
def bitcast(value: Any, dtype: Any) -> Any:
    """The same bits as another integer or floating type of the same width."""
    return np.asarray(value).view(dtype)[()]


@inlined
def outranks(value: Any, place: int, other: Any, other_place: int) -> bool:
    """Whether `value` beats `other` for the largest: NaN wins, and ties go to the lower place."""
    if value != value or other != other:
        return value != value and (other == other or place < other_place)
    return value > other or (value == other and place < other_place)


@inlined
def underbids(value: Any, place: int, other: Any, other_place: int) -> bool:
    """Whether `value` beats `other` for the smallest: NaN wins, and ties go to the lower place."""
    if value != value or other != other:
        return value != value and (other == other or place < other_place)
    return value < other or (value == other and place < other_place)
