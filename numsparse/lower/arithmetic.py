"""Printing typed operations so that Numba computes what NumPy would."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numsparse import algebra
from numsparse.algebra import Operation
from numsparse.ir.values import (
    FALSE,
    TRUE,
    ZERO,
    Infix,
    Literal,
    Prefix,
    Value,
    all_of,
    any_of,
    call,
    negate,
    typed_literal,
)
from numsparse.lower.symbols import Symbols, dtype_name
from numsparse.storage.arrays import machine_dtype

_ON_FLAGS: dict[str, Any] = {"&": all_of, "|": any_of, "not": negate}


def literal(value: Any, dtype: Any) -> Literal:
    return typed_literal(value, machine_dtype(dtype))


def converted(value: Value, source: Any, target: Any) -> Value:
    """A value in another dtype."""
    if source == target:
        return value
    if value in (TRUE, FALSE):
        return literal(value == TRUE, target)
    if target.kind == "b":
        return Infix("!=", value, ZERO)
    if source.kind == "c" and target.kind != "c":
        value = call("np.real", value)
    elif source.kind == "f" and target.kind == "u" and target.itemsize < 8:
        value = call("np.int64", value)  # negative values wrap, as they do in NumPy
    return call(dtype_name(machine_dtype(target)).text, value)


def _power(base: Value, exponent: Value, dtype: Any) -> Value | None:
    """The shortcuts that NumPy takes too."""
    if not isinstance(exponent, Literal):
        return None
    if exponent.value == 0.5:
        return call("np.sqrt", base)
    if exponent.value == 3 and dtype.kind != "c":
        return Infix("*", Infix("*", base, base), base)
    return Infix("*", base, base) if exponent.value == 2 else base if exponent.value == 1 else None


def operated(
    symbols: Symbols, operation: Operation, values: Sequence[Value], inputs: Sequence[Any], dtype: Any
) -> Value:
    """An operation on values of the dtypes `inputs`, giving `dtype`."""
    dtype, first = machine_dtype(dtype), machine_dtype(inputs[0])
    if operation == algebra.FILL or (operation == algebra.CAST and first == dtype):
        return values[0]
    if operation == algebra.CAST:
        return converted(values[0], first, dtype)
    if operation == algebra.BITCAST:
        return call("bitcast", call(dtype_name(first).text, values[0]), dtype_name(dtype))
    if operation.function:
        typed = (
            call(dtype_name(kind).text, v) if kind.kind == "i" else v for v, kind in zip(values, inputs, strict=True)
        )
        returned = call(symbols.function(operation.function), *typed)
        natural = operation.function.natural_type(tuple(map(machine_dtype, inputs)))
        # Un-jitted, the function may return a Python number.
        return call(dtype_name(dtype).text, returned) if natural == dtype else converted(returned, natural, dtype)
    if first.kind != "c" and operation in (algebra.REAL, algebra.IMAG):
        return values[0] if operation == algebra.REAL else literal(0, dtype)
    spelling = operation.spelled_for(first)
    if first.kind == "b" and spelling in _ON_FLAGS:
        return _ON_FLAGS[spelling](*values)
    if operation in algebra.COMPARISONS and {kind.kind for kind in inputs} == {"i", "u"}:
        order = (
            call("compare_mixed", *values) if first.kind == "i" else Prefix("-", call("compare_mixed", *values[::-1]))
        )
        return Infix(spelling, order, ZERO)
    shortcut = _power(values[0], values[1], dtype) if operation == algebra.POWER else None
    is_operator = spelling == "not" or not spelling[0].isalpha()
    result = shortcut or (
        call(spelling, *values)
        if not is_operator
        else Prefix(spelling, *values)
        if len(values) == 1
        else Infix(spelling, *values)
    )
    keeps = operation.keeps_dtype(first)
    exact = keeps and not shortcut if dtype.kind in "iu" else is_operator or keeps  # Numba widens small integers
    return result if exact or (is_operator and dtype == np.int64) else call(dtype_name(dtype).text, result)
