"""Masks that compare sparse values with a threshold that the kernel computes, or reads from an array.

Absent points pass only where zero does. Those places are listed first, so that the loops scan there and nowhere else.
"""

import functools
import itertools
from collections.abc import Callable, Iterator

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.expr import BOOL, Access, Apply, Expr, IndexVar, Select
from numsparse.notation.folds import Fold, operands_of, rename_free
from numsparse.notation.presence import ALWAYS, implies, opposite, presence, some_of
from numsparse.transform.backgrounds import Rare, background, rarely, touched
from numsparse.transform.counting import conjuncts
from numsparse.transform.intervals import interval
from numsparse.transform.reductions import combined, operate, united

Lister = Callable[[Expr, tuple[IndexVar, ...]], Expr]  # stores where a condition holds, along some indices


def _sparse_values(condition: Expr) -> list[Expr]:
    found = operands_of(condition)
    sparse = (own for own in found if not all(read.tensor.format.is_dense for read in e.accesses(own)))
    return [own for own in sparse if len(own.free) == len(condition.free) and presence(own) is not ALWAYS]


def _compares(condition: Expr) -> bool:
    """Whether a condition is a comparison, or several of which one must hold."""
    if isinstance(condition, Apply) and condition.operation == algebra.OR:
        return all(map(_compares, condition.operands))
    return isinstance(condition, Apply) and condition.operation in algebra.COMPARISONS


def _may_hold(comparison: Expr, row: tuple[IndexVar, ...], tags: Iterator[int]) -> Apply | None:
    """False for each row in which bounds on its two sides rule an ordering out, as they do for `0 > x[i] * x[j]`."""
    if not (isinstance(comparison, Apply) and _compares(comparison)):
        return None
    if comparison.operation == algebra.OR:
        left, right = (_may_hold(side, row, tags) for side in comparison.operands)
        return left and right and Apply(algebra.OR, (left, right), BOOL)
    names = {index: IndexVar(index.name, next(tags)) for index in comparison.free if index not in row}
    sides = [interval(rename_free(side, names), tuple(names.values())) for side in comparison.operands]
    ends, operation = list(filter(None, sides)), comparison.operation
    if len(ends) < 2 or operation in (algebra.EQUAL, algebra.NOT_EQUAL) or comparison.operands[0].dtype.kind != "f":
        return None
    ruled_out = [opposite(operate(operation, *corner)) for corner in itertools.product(*ends)]
    finite = [Apply(algebra.IS_FINITE, (end,), BOOL) for end in e.distinct(itertools.chain(*ends))]
    return Apply(algebra.LOGICAL_NOT, (combined(algebra.AND, e.distinct((*ruled_out, *finite))),), BOOL)


def _narrowed(node: Select, listed: Lister, tags: Iterator[int]) -> Expr:
    for condition in conjuncts(node.keep):
        values = _sparse_values(condition) if _compares(condition) and len(condition.free) > 1 else []
        if not values or e.can_raise(condition) or implies(presence(node), some_of(map(presence, values))):
            continue
        at_zero, first = background(condition, values), values[0]
        rows = first.subscripts[first.tensor.format.order[0]].free if isinstance(first, Access) else ()
        row = (rows or first.free)[:1]
        if not (isinstance(at_zero, Apply) and e.accesses(at_zero)):
            continue
        passes = at_zero if len(at_zero.free) < len(condition.free) else _may_hold(at_zero, row, tags)
        if passes:
            is_one = passes.operation in algebra.COMPARISONS  # so it may keep the absence of its operands
            rare = Rare(passes.operation, passes.operands, BOOL, passes.presence_operands) if is_one else rarely(passes)
            places = listed(rare, passes.free or row)
            node = Select(node, united(algebra.OR, touched(values), places))
    return node


def with_thresholds_tested(expr: Expr, is_sparse: bool, listed: Lister, tags: Iterator[int]) -> Expr:
    """The expression of a definition. A dense one visits every point anyway, and the planner multiplies sums out."""

    @functools.cache
    def visit(node: Expr, skips: bool) -> Expr:
        inside = node.operation != algebra.ADD if isinstance(node, Fold) else skips
        node = node.mapped(lambda child: visit(child, inside))
        return _narrowed(node, listed, tags) if skips and isinstance(node, Select) else node

    return visit(expr, is_sparse)
