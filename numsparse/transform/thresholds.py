"""Masks that compare sparse values with a threshold that the kernel computes, or reads from an array.

Absent points pass only where zero does. Those places are listed first, so that the loops scan there and nowhere else.
"""

import functools
from collections.abc import Callable

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.expr import BOOL, Access, Apply, Expr, IndexVar, Select
from numsparse.notation.folds import Fold
from numsparse.notation.presence import ALWAYS, implies, presence, some_of
from numsparse.transform.backgrounds import Rare, background, touched
from numsparse.transform.counting import conjuncts
from numsparse.transform.reductions import united

Lister = Callable[[Expr, tuple[IndexVar, ...]], Expr]  # stores where a condition holds, along some indices


def _sparse_values(condition: Expr) -> list[Expr]:
    found = e.outermost(condition, lambda part: isinstance(part, Access | Fold | e.TopK))
    sparse = (own for own in found if not all(read.tensor.format.is_dense for read in e.accesses(own)))
    return [own for own in sparse if len(own.free) == len(condition.free) and presence(own) is not ALWAYS]


def _narrowed(node: Select, listed: Lister) -> Expr:
    for condition in conjuncts(node.keep):
        compares = isinstance(condition, Apply) and condition.operation in algebra.COMPARISONS
        values = _sparse_values(condition) if compares and len(condition.free) > 1 else []
        if not values or e.can_raise(condition) or implies(presence(node), some_of(map(presence, values))):
            continue
        at_zero, first = background(condition, values), values[0]
        if isinstance(at_zero, Apply) and e.accesses(at_zero) and len(at_zero.free) < len(condition.free):
            rows = first.subscripts[first.tensor.format.order[0]].free if isinstance(first, Access) else ()
            passes = Rare(at_zero.operation, at_zero.operands, BOOL, at_zero.presence_operands)
            places = listed(passes, at_zero.free or (rows or first.free)[:1])
            node = Select(node, united(algebra.OR, touched(values), places))
    return node


def with_thresholds_tested(expr: Expr, is_sparse: bool, listed: Lister) -> Expr:
    """The expression of a definition. A dense one visits every point anyway, and the planner multiplies sums out."""

    @functools.cache
    def visit(node: Expr, skips: bool) -> Expr:
        inside = node.operation != algebra.ADD if isinstance(node, Fold) else skips
        node = node.mapped(lambda child: visit(child, inside))
        return _narrowed(node, listed) if skips and isinstance(node, Select) else node

    return visit(expr, is_sparse)
