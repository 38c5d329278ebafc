"""Typed operations of the notation as values of the IR."""

from collections.abc import Callable, Sequence

import numpy as np

from numsparse import algebra
from numsparse.ir.types import FLAG, number
from numsparse.ir.values import Literal, Op, Value, all_of, any_of, cast, negate, typed_literal
from numsparse.storage.arrays import machine_dtype

_ON_FLAGS: dict[algebra.Operation, Callable[..., Value]] = {
    **dict.fromkeys((algebra.AND, algebra.LOGICAL_AND, algebra.MULTIPLY, algebra.MINIMUM), all_of),
    **dict.fromkeys((algebra.OR, algebra.LOGICAL_OR, algebra.ADD, algebra.MAXIMUM), any_of),
    **dict.fromkeys((algebra.INVERT, algebra.LOGICAL_NOT), negate),
}


def literal(value: complex | np.generic, dtype: np.dtype) -> Literal:
    return typed_literal(value, machine_dtype(dtype))


def _power(base: Value, exponent: complex) -> Value | None:
    """The shortcuts that NumPy takes too."""
    square = Op(algebra.MULTIPLY, (base, base), base.type)
    cube = Op(algebra.MULTIPLY, (square, base), base.type) if base.dtype.kind != "c" else None
    root = Op(algebra.operation_named("sqrt"), (base,), base.type)
    inverse = Op(algebra.DIVIDE, (literal(1, base.dtype), base), base.type) if base.dtype.kind == "f" else None
    return {-1: inverse, 0.5: root, 1: base, 2: square, 3: cube}.get(exponent.real) if not exponent.imag else None


def operated(operation: algebra.Operation, values: Sequence[Value], dtype: np.dtype) -> Value:
    dtype, first, last = machine_dtype(dtype), values[0], values[-1]
    if operation in (algebra.FILL, algebra.CAST):
        return cast(first, dtype)
    if operation == algebra.ONLY:
        return last
    if operation.function:
        natural = operation.function.natural_type(tuple(value.dtype for value in values))
        return cast(Op(operation, tuple(values), number(natural)), dtype)
    if first.dtype.kind != "c" and operation in (algebra.REAL, algebra.IMAG):
        return first if operation == algebra.REAL else literal(0, dtype)
    if first.type is FLAG and operation in _ON_FLAGS:
        return _ON_FLAGS[operation](*values)
    shortcut = _power(first, last.value) if operation == algebra.POWER and isinstance(last, Literal) else None
    return shortcut or Op(operation, tuple(values), number(dtype))


def combined(operation: algebra.Operation | None, total: Value, value: Value) -> Value:
    """The step of a reduction. No operation stands for adding up duplicates."""
    return operated(operation or algebra.ADD, (total, cast(value, total.dtype)), total.dtype)
