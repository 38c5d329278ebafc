"""Finding the shifts that change nothing, as the maximum does that a hand-written softmax subtracts.

Their cotangent is zero, but only as a sum that cancels, which would take several passes and leave rounding errors.
"""

import functools

import numpy as np

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.expr import Apply, Expr, Reduce

_EXP = algebra.operation_for(np.exp)


def _cancels(shift: Reduce, whole: Expr) -> bool:
    @functools.cache
    def degree(node: Expr) -> int | None:
        """The power of exp(-shift) that a value is in proportion to; None if it depends on the shift otherwise."""
        if shift not in e.nodes(node):
            return 0
        match node:
            case Apply(operation, (Apply(algebra.SUBTRACT, (value, last)),)) if operation == _EXP and last is shift:
                return 1 if degree(value) == 0 else None
            case Apply(algebra.MULTIPLY | algebra.DIVIDE as operation, operands):
                first, second = map(degree, operands)
                if first is None or second is None:
                    return None
                return first + second if operation == algebra.MULTIPLY else first - second
            case e.Select(value, keep) | e.Where(keep, value, e.Const(0)) if degree(keep) == 0:
                return degree(value)
            case Reduce(algebra.ADD, body, over, where, None) if set(over).isdisjoint(shift.free):
                return degree(body) if where is None or degree(where) == 0 else None
        return 0 if node is not shift and all(degree(child) == 0 for child in node.children) else None

    return degree(whole) == 0


def with_shifts_detached(expr: Expr) -> Expr:
    extremes = (node for node in e.nodes(expr) if isinstance(node, Reduce) and node.operation.idempotent)
    return e.substitute(expr, {own: Apply(algebra.DETACH, (own,)) for own in extremes if _cancels(own, expr)})
