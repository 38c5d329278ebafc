"""Comparisons of indices as loop bounds, and equalities that can be solved for an index."""

from collections.abc import Container
from dataclasses import dataclass, replace

from numsparse import algebra
from numsparse.notation.affine import as_affine
from numsparse.notation.expr import INT64, Affine, Apply, Const, Expr, IndexVar
from numsparse.notation.node import per_node
from numsparse.notation.presence import Condition, Formula, leaves, required

_NEGATED = {algebra.LESS: algebra.GREATER_EQUAL, algebra.GREATER: algebra.LESS_EQUAL, algebra.NOT_EQUAL: algebra.EQUAL}
_NEGATED |= {negated: operation for operation, negated in _NEGATED.items()}


@dataclass(frozen=True)
class Constraint:
    """`form <= 0`, or `form == 0` if `exact`. `condition` holds wherever all its constraints do."""

    condition: Expr
    form: Affine
    exact: bool = False


def _at_most(left: Expr, right: Expr, strictly: bool) -> list[Affine]:
    if isinstance(left, Apply) and left.operation == algebra.ABSOLUTE:
        (inner,) = left.operands
        return _at_most(inner, right, strictly) + _at_most(Apply(algebra.NEGATIVE, (inner,), INT64), right, strictly)
    form = as_affine(left, minus=right)
    return [replace(form, constant=form.constant + strictly)]


def _block_width(number: Expr) -> int:
    """`n` if an expression is `i // n` for an index and a positive constant, or else 0."""
    if isinstance(number, Apply) and number.operation == algebra.FLOOR_DIVIDE:
        index, width = number.operands
        if isinstance(index, IndexVar) and isinstance(width, Const) and 0 < width.value.real < 2**31:
            return int(width.value.real)
    return 0


def _in_block(block: Expr, number: Expr) -> list[Affine]:
    """`block == j // n` as bounds on j."""
    width = _block_width(number)
    first = Apply(algebra.MULTIPLY, (Const(width, INT64), block), INT64)
    past = as_affine(number.children[0], minus=first)
    return [as_affine(first, minus=number.children[0]), replace(past, constant=past.constant + 1 - width)]


@per_node
def constraints_of(condition: Expr) -> tuple[Constraint, ...]:
    """The linear constraints that a comparison of int64 values is equivalent to."""
    if not isinstance(condition, Apply):
        return ()
    operation: algebra.Operation | None = condition.operation
    operands = condition.operands
    if operation in (algebra.LOGICAL_NOT, algebra.INVERT) and isinstance(operands[0], Apply):
        operation, operands = _NEGATED.get(operands[0].operation), operands[0].operands
    if operation not in algebra.COMPARISONS or any(operand.dtype != INT64 for operand in operands):
        return ()
    if operation == algebra.EQUAL and _block_width(operands[0]) == _block_width(operands[1]) > 0:
        return tuple(Constraint(condition, form) for form in _in_block(*operands))
    if operation in (algebra.EQUAL, algebra.NOT_EQUAL):
        forms = [as_affine(operands[0], minus=operands[1])] if operation == algebra.EQUAL else []
    else:
        left, right = operands if operation in (algebra.LESS, algebra.LESS_EQUAL) else operands[::-1]
        forms = _at_most(left, right, strictly=operation in (algebra.LESS, algebra.GREATER))
    if any(abs(form.constant) > 2**61 for form in forms):
        return ()
    return tuple(Constraint(condition, form, operation == algebra.EQUAL) for form in forms)


def equalities(where: Formula) -> list[Constraint]:
    """The equalities without which a formula is false."""
    conditions = (leaf.condition for leaf in required(where) if isinstance(leaf, Condition))
    return [constraint for condition in conditions for constraint in constraints_of(condition) if constraint.exact]


def unbound_terms(form: Affine, index: IndexVar, bound: Container[IndexVar]) -> tuple[IndexVar, ...] | None:
    """The other indices of a form that are not bound yet, or None if the form says nothing linear about `index`."""
    if not form.coefficient(index) or any(x not in bound for atom, _ in form.atoms for x in atom.free):
        return None
    return tuple(x for x, _ in form.terms if x is not index and x not in bound)


def bounds_on(where: Formula, index: IndexVar, bound: Container[IndexVar], loosely: bool = False) -> list[Constraint]:
    """The constraints that bound a loop. `loosely` adds those that still have unbound indices."""
    found: list[Constraint] = []
    for leaf in required(where):
        own = constraints_of(leaf.condition) if isinstance(leaf, Condition) else ()
        rests = [unbound_terms(constraint.form, index, bound) for constraint in own]
        if all(rest is not None and (loosely or not rest) for rest in rests):
            found += own
    return found


def interval_conditions(
    where: Formula, index: IndexVar, bound: Container[IndexVar]
) -> dict[Condition, list[Constraint]]:
    """The conditions that confine just one term of a union to an interval, as `i == j` does in A + I."""
    optional = (leaf for leaf in leaves(where) if isinstance(leaf, Condition) and leaf not in required(where))
    return {leaf: found for leaf in optional if (found := bounds_on(leaf, index, bound))}
