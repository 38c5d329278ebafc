"""Bounds on a real expression over some indices, from the least and greatest of its operands."""

import itertools

from numsparse import algebra
from numsparse.notation.expr import Apply, Const, Expr, IndexVar
from numsparse.transform.reductions import combined, filled, fold, operate

Interval = tuple[Expr, Expr]


def _hull(values: list[Expr]) -> Interval:
    return combined(algebra.MINIMUM, values), combined(algebra.MAXIMUM, values)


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
    points: list[list[Expr]] = [list(dict.fromkeys(ends)) for ends in bounds]
    if (turn := operation.turns_at_zero) is not None:
        if operation == algebra.POWER and not expr.operands[1].constant:
            return None
        low, high = bounds[turn]  # zero, or else the end that is nearest to it
        points[turn].append(operate(algebra.MINIMUM, operate(algebra.MAXIMUM, low, Const(0, low.dtype)), high))
    return _hull([Apply(operation, corner, expr.dtype) for corner in itertools.product(*points)])
