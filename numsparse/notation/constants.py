"""Evaluating expressions that depend on scalar arguments and sizes alone."""

from collections.abc import Mapping, Sequence

import numpy as np

from numsparse import algebra
from numsparse.notation.expr import Apply, Const, Expr, Number, Param, Size, nodes


def compute(node: Apply, operands: Sequence[np.ndarray | Number]) -> np.ndarray:
    """One operation on NumPy values."""
    with np.errstate(all="ignore"):
        if node.operation == algebra.BITCAST:
            return np.array(operands[0], order="C").view(node.dtype)
        value = np.asarray(node.operation.compute(*operands))
        if node.dtype is None or value.dtype == node.dtype:
            return value
        return (value.real if value.dtype.kind == "c" and node.dtype.kind in "iuf" else value).astype(node.dtype)


def evaluate(expr: Expr, scalars: Mapping[str, Number], sizes: Mapping[str, int]) -> Number:
    """The value of a constant expression. KeyError if it needs a size that is not known."""
    if isinstance(expr, Apply):
        return compute(expr, [evaluate(operand, scalars, sizes) for operand in expr.operands]).flat[0]
    assert isinstance(expr, Const | Param | Size)
    value = expr.value if isinstance(expr, Const) else (scalars if isinstance(expr, Param) else sizes)[expr.name]
    dtype: np.dtype = expr.dtype
    return value if dtype is None else dtype.type(value)


def at_zeros(node: Expr) -> Expr:
    """A typed operation with zeros for the operands that vary."""
    return node.mapped(lambda operand: operand if operand.constant else Const(0, operand.dtype))


def gives_zero(probe: Expr, scalars: Mapping[str, Number], sizes: Mapping[str, int]) -> bool:
    """Whether a constant expression is known to be zero: not if it lacks a value, or is refused as it is computed."""
    calls_user = any(isinstance(node, Apply) and node.operation.function for node in nodes(probe))
    refusals = Exception if calls_user else (KeyError, ValueError, OverflowError)
    try:
        return bool(evaluate(probe, scalars, sizes) == 0)
    except refusals:
        return False
