"""Scalar steps of the loops: choices without branches, index arithmetic, bits and rankings."""

import functools
from typing import TypeVar

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import DTypeLike

from numsparse.runtime.jit.compiling import inlined
from numsparse.runtime.jit.primitive import Call, Emit, Typed, hidden, on_floats, primitive

Number = TypeVar("Number", bound=complex)


def _type_choose(flag: types.Type, yes: types.Type, no: types.Type) -> Typed:
    yes, no = types.unliteral(yes), types.unliteral(no)
    common = yes if yes == no or not isinstance(yes, types.Integer) else types.int64
    return common, types.boolean, common, common


def _emit_choose(builder: ir.IRBuilder, call: Call) -> ir.Value:
    flag, yes, no = call.args
    if isinstance(call.result, types.Float):
        # x86 has no conditional move for floats, and LLVM would branch.
        bits = ir.IntType(call.result.bitwidth)
        mask = hidden(builder, builder.sext(flag, bits))
        kept = builder.and_(builder.bitcast(yes, bits), mask)
        other = builder.and_(builder.bitcast(no, bits), builder.not_(mask))
        return builder.bitcast(builder.or_(kept, other), yes.type)
    chosen = builder.select(flag, yes, no)
    chosen.set_metadata("unpredictable", builder.module.add_metadata([]))
    return chosen


@primitive(_type_choose, _emit_choose)
def choose(flag: bool, yes: Number, no: Number) -> Number:
    """`yes if flag else no`, without a branch."""
    return yes if flag else no


def _emit_extreme(comparison: str) -> Emit:
    return lambda builder, call: builder.select(builder.icmp_signed(comparison, *call.args), *call.args)


@primitive(lambda a, b: (types.int64,) * 3, _emit_extreme("<"))
def least(a: int, b: int) -> int:
    """`min` of two indices; Numba's own costs a compilation for each pair of types."""
    return min(a, b)


@primitive(lambda a, b: (types.int64,) * 3, _emit_extreme(">"))
def greatest(a: int, b: int) -> int:
    return max(a, b)


def _emit_float_extreme(comparison: str, builder: ir.IRBuilder, a: ir.Value, b: ir.Value) -> ir.Value:
    """The larger or smaller of two floats or vectors of them, or NaN."""
    ordinary = builder.select(builder.fcmp_ordered(comparison, b, a), b, a)  # a, if either is NaN
    is_nan = builder.fcmp_unordered("uno", b, b)  # which doesn't wait for a total that is a
    # Setting all bits gives a NaN too. A second selection is slower in lanes, and LLVM would branch on one of scalars.
    bits = ir.IntType(64 if isinstance(getattr(a.type, "element", a.type), ir.DoubleType) else 32)
    bits = ir.VectorType(bits, a.type.count) if isinstance(a.type, ir.VectorType) else bits
    return builder.bitcast(builder.or_(builder.bitcast(ordinary, bits), builder.sext(is_nan, bits)), a.type)


@on_floats(functools.partial(_emit_float_extreme, ">"))
def maximum(a: float, b: float) -> float:
    """`np.maximum` of floats; Numba's own branches."""
    return np.maximum(a, b)


@on_floats(functools.partial(_emit_float_extreme, "<"))
def minimum(a: float, b: float) -> float:
    return np.minimum(a, b)


def _emit_within(builder: ir.IRBuilder, call: Call) -> ir.Value:
    value, start, stop = call.args
    return builder.icmp_unsigned("<", builder.sub(value, start), builder.sub(stop, start))


@primitive(lambda value, start, stop: (types.boolean, *(types.int64,) * 3), _emit_within)
def within(value: int, start: int, stop: int) -> bool:
    """`start <= value < stop` in one comparison, given `start <= stop`."""
    return start <= value < stop


@primitive(lambda word: (types.int64,) * 2, lambda builder, call: builder.cttz(call.args[0], ir.IntType(1)(1)))
def lowest_bit(word: int) -> int:
    """The number of the lowest set bit of a non-zero word."""
    return (int(word) & -int(word)).bit_length() - 1


@primitive(
    lambda value, dtype: (dtype.instance_type, value, dtype),
    lambda builder, call: builder.bitcast(call.args[0], call.context.get_value_type(call.result)),
)
def bitcast(value: float, dtype: DTypeLike) -> float:
    """The same bits as another integer or floating type of the same width."""
    return np.asarray(value).view(dtype).flat[0]


@inlined
def outranks(value: float, place: int, other: float, other_place: int) -> bool:
    """Whether `value` beats `other` for the largest: NaN wins, and ties go to the lower place."""
    if value != value or other != other:
        return value != value and (other == other or place < other_place)
    return value > other or (value == other and place < other_place)


@inlined
def underbids(value: float, place: int, other: float, other_place: int) -> bool:
    """Whether `value` beats `other` for the smallest: NaN wins, and ties go to the lower place."""
    if value != value or other != other:
        return value != value and (other == other or place < other_place)
    return value < other or (value == other and place < other_place)
