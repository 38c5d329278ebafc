"""Bounds on a real expression over some indices, from the least and greatest of its operands."""

import itertools
from collections.abc import Sequence

import numpy as np

from numsparse import algebra
from numsparse.notation.expr import Apply, Const, Expr, IndexVar, distinct
from numsparse.transform.reductions import combined, filled, fold, operate

Interval = tuple[Expr, Expr]


def hull(values: Sequence[Expr]) -> Interval:
    return combined(algebra.MINIMUM, distinct(values)), combined(algebra.MAXIMUM, distinct(values))


def outside(values: Interval, start: Expr, stop: Expr) -> Expr:
    """Whether an interval leaves the range [start, stop)."""
    return operate(algebra.OR, operate(algebra.LESS, values[0], start), operate(algebra.GREATER_EQUAL, values[1], stop))


def at_corners(operation: algebra.Operation, points: Sequence[Sequence[Expr]], dtype: np.dtype) -> Interval:
    """Bounds on an operation that is monotone between some points of each operand."""
    return hull([Apply(operation, corner, dtype) for corner in itertools.product(*map(distinct, points))])


def interval(expr: Expr, over: tuple[IndexVar, ...]) -> Interval | None:
    """A lower and an upper bound, of which one is not finite if a value may not be; None for an unknown function."""
    if set(over).isdisjoint(expr.free):
        return filled(expr), filled(expr)
    if expr.dtype.kind == "c":
        return None
    if len(expr.free) == 1 or not isinstance(expr, Apply):
        return fold(algebra.MINIMUM, filled(expr), over), fold(algebra.MAXIMUM, filled(expr), over)
    operation, found = expr.operation, [interval(operand, over) for operand in expr.operands]
    bounds = list(filter(None, found))
    if None in found or not operation.monotone or expr.dtype.kind != "f":
        return None
    points: list[list[Expr]] = list(map(list, bounds))
    if (turn := operation.turns_at_zero) is not None:
        if operation == algebra.POWER and not expr.operands[1].constant:
            return None
        low, high = bounds[turn]  # zero, or else the end that is nearest to it
        points[turn].append(operate(algebra.MINIMUM, operate(algebra.MAXIMUM, low, Const(0, low.dtype)), high))
    return at_corners(operation, points, expr.dtype)
