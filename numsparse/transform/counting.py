"""Counting the points where a condition on indices holds, without visiting the others."""

from collections.abc import Callable, Iterator

import numpy as np

from numsparse import algebra
from numsparse.notation.dtypes import cast
from numsparse.notation.expr import BOOL, INT64, Apply, Const, Expr, IndexVar, Select, Where, accesses, can_raise
from numsparse.notation.presence import ALWAYS, presence
from numsparse.transform.bounds import constraints_of

_DEEPEST = 12  # a deeper product stays whole, as repeated squaring would unfold into very many factors


def factors_of(expr: Expr, splits: Callable[[Expr], bool] = lambda _: True) -> list[Expr]:
    """The factors of a product, as far as `splits` allows."""
    if isinstance(expr, Apply) and expr.operation == algebra.MULTIPLY and expr.depth < _DEEPEST and splits(expr):
        return [factor for operand in expr.operands for factor in factors_of(operand, splits)]
    return [expr]


def conjuncts(keep: Expr) -> Iterator[Expr]:
    """The conditions that a mask joins with `&`."""
    if isinstance(keep, Apply) and keep.operation == algebra.AND:
        for operand in keep.operands:
            yield from conjuncts(operand)
    else:
        yield keep


def bounds_an_index(condition: Expr) -> bool:
    return any(constraint.form.terms for constraint in constraints_of(condition))


def excluded_by(condition: Expr) -> Expr | None:
    """The equality of indices that a condition such as `j != i` denies."""
    if not isinstance(condition, Apply):
        return None
    denied: Expr | None = None
    if condition.operation == algebra.NOT_EQUAL:
        denied = Apply(algebra.EQUAL, condition.operands, BOOL)
    elif condition.operation in (algebra.LOGICAL_NOT, algebra.INVERT):
        denied = condition.operands[0]
    return denied if denied and bounds_an_index(denied) and constraints_of(denied)[0].exact else None


def _as_label(code: Expr) -> Expr:
    """A float as an integer if it is one, or else -1, which no index equals."""
    size = Apply(algebra.ABSOLUTE, (code,), code.dtype)
    fits = Apply(algebra.LESS, (size, Const(2.0**53, code.dtype)), BOOL)
    whole = Apply(algebra.EQUAL, (Apply(algebra.FLOOR, (code,), code.dtype), code), BOOL)
    return cast(Where(Apply(algebra.AND, (fits, whole), BOOL), code, Const(-1.0, code.dtype)), INT64)


def solvable(node: Expr) -> Expr:
    """`codes[i] == k` for float codes, and `abs(i - j) == 1`, as equalities of integers that loops can solve."""
    match node:
        case Apply(algebra.EQUAL, (Apply(algebra.ABSOLUTE, (offset,)), Const(int(distance)))) if distance > 0:
            sides = [Apply(algebra.EQUAL, (offset, Const(own, INT64)), BOOL) for own in (-distance, distance)]
            if offset.dtype == INT64 and not accesses(offset) and all(map(bounds_an_index, sides)):
                return Apply(algebra.OR, tuple(sides), BOOL)
    if isinstance(node, Apply) and node.operation in (algebra.EQUAL, algebra.NOT_EQUAL):
        for side, code in (node.operands, node.operands[::-1]):
            index = side.children[0] if isinstance(side, Apply) and side.operation == algebra.CAST else None
            is_plain = code.dtype == np.float64 and presence(code) is ALWAYS and not can_raise(code)
            if isinstance(index, IndexVar) and is_plain and code.free and index not in code.free:
                return Apply(node.operation, (_as_label(code), index), BOOL)
    return node


def factors_as_masks(term: Expr, of_products: bool) -> Expr:
    """`label == g` as a mask that loops can solve. In a product that is right only for integers, which have no NaN."""
    if isinstance(term, Apply) and term.operation == algebra.MULTIPLY and of_products and term.depth < _DEEPEST:
        return term.mapped(lambda factor: factors_as_masks(factor, of_products))
    condition = term.operands[0] if isinstance(term, Apply) and term.operation == algebra.CAST else term
    if condition.dtype == BOOL and any(map(bounds_an_index, conjuncts(condition))):
        return Select(Const(term.dtype.type(1).item(), term.dtype), condition)
    return term
