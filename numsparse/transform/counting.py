"""Counting the points where a condition on indices holds, without visiting the others."""

from collections.abc import Iterator

from numsparse import algebra
from numsparse.notation.expr import BOOL, Apply, Const, Expr, Select
from numsparse.transform.bounds import constraints_of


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


def factors_as_masks(term: Expr, of_products: bool) -> Expr:
    """`label == g` as a mask that loops can solve. In a product that is right only for integers, which have no NaN."""
    if isinstance(term, Apply) and term.operation == algebra.MULTIPLY and of_products and term.depth < 12:
        return term.mapped(lambda factor: factors_as_masks(factor, of_products))
    condition = term.operands[0] if isinstance(term, Apply) and term.operation == algebra.CAST else term
    if condition.dtype == BOOL and any(map(bounds_an_index, conjuncts(condition))):
        return Select(Const(term.dtype.type(1).item(), term.dtype), condition)
    return term
