"""The range of a loop: its index's size, less what chunks, tiles and comparisons of indices rule out."""

from collections.abc import Iterator

from numsparse.ir.intrinsics import WITHIN
from numsparse.ir.values import TRUE, ZERO, Value, all_of, ceil_div, greatest, least
from numsparse.lower.cursors import Cursors
from numsparse.lower.iterators.choice import Range
from numsparse.lower.scope import MaybeValue, Scope
from numsparse.notation.concatenation import boundaries
from numsparse.notation.expr import Expr, IndexVar, can_raise, substitute
from numsparse.notation.presence import Condition, fold_formula, presence
from numsparse.plan.nests import Loop
from numsparse.plan.streams import streams_of
from numsparse.transform.backgrounds import FALSE as FALSEHOOD
from numsparse.transform.backgrounds import TRUE as TRUTH
from numsparse.transform.backgrounds import settled
from numsparse.transform.bounds import Constraint, bounds_on, constraints_of, interval_conditions, unbound_terms


def _limits(cursors: Cursors, index: IndexVar, scope: Scope) -> Range:
    size = cursors.frame.size(index)
    return Range(*scope.limits.get(index, (ZERO, size)), size)


def _confined(
    cursors: Cursors, whole: Range, constraints: list[Constraint], index: IndexVar, scope: Scope, single: bool = False
) -> Range:
    low, high = whole.low, whole.high
    for constraint in constraints:
        form, scale = constraint.form, constraint.form.coefficient(index)
        unbound = unbound_terms(form, index, scope.indices) or ()
        rest = cursors.affine(form.without(index, *unbound), scope, clamped=True)
        down, up = cursors.reach(form, unbound)
        step = cursors.step(form, index)
        if single and constraint.exact and len(constraints) == 1:  # which saves a division
            value = cursors.code.let("digit", (-(rest + down) if scale > 0 else rest + up) // step)
            low, high = greatest(low, value), least(high, value + 1)
            continue
        # Each side reads `±step * index <= bound`.
        for sign, bound in [(scale, -(rest + down)), *([(-scale, rest + up)] if constraint.exact else [])]:
            if sign > 0:
                high = least(high, bound // step + 1)
            else:
                low = greatest(low, ceil_div(-bound, step))
    stem = index.origin.identifier
    if low != whole.low:
        low = cursors.code.let(f"{stem}_from", least(low, whole.high))
    if high != whole.high:
        high = cursors.code.let(f"{stem}_to", greatest(high, low))
    return Range(low, high, whole.size)


def loop_range(cursors: Cursors, expr: Expr, loop: Loop, scope: Scope) -> tuple[Range, dict[Expr, MaybeValue]]:
    """The values that a loop must visit, and the conditions that hold for all of them."""
    index = loop.index
    constraints = bounds_on(presence(expr), index, scope.indices, loosely=loop.narrows)
    loose = {c.condition for c in constraints if unbound_terms(c.form, index, scope.indices)}
    proven = {c.condition: MaybeValue(TRUE) for c in constraints if c.condition not in loose}
    return _confined(cursors, _limits(cursors, index, scope), constraints, index, scope, loop.leading_digit), proven


def parts_of_range(cursors: Cursors, expr: Expr, loop: Loop, scope: Scope) -> Iterator[tuple[Expr, Scope]]:
    """The expression before and after the first boundary along a loop, if any, each with a scope for that range."""
    index = loop.index
    if boundary := next((node for node in boundaries(expr) if node.free == (index,)), None):
        whole, (constraint,) = _limits(cursors, index, scope), constraints_of(boundary)
        before = _confined(cursors, whole, [constraint], index, scope)
        for holds, limits in ((TRUTH, before[:2]), (FALSEHOOD, (before.high, whole.high))):
            inner = scope.child()
            inner.limits[index] = limits
            yield substitute(expr, {node: node for node in scope.known} | {boundary: holds}, settled), inner


def term_ranges(cursors: Cursors, expr: Expr, loop: Loop, scope: Scope, span: Range) -> dict[Condition, Range]:
    """Where the conditions of single terms hold, if those terms would otherwise make the loop visit everything."""
    where = presence(expr)
    found = interval_conditions(where, loop.index, scope.indices)
    found = {leaf: constraints for leaf, constraints in found.items() if not can_raise(leaf.condition)}
    streams = streams_of(expr, loop, scope.indices, scope.known) if found else {}
    iterated = {node for nodes in streams.values() for node in nodes}
    if not found or not fold_formula(where, lambda leaf: leaf not in iterated, all, any):
        return {}
    if fold_formula(where, lambda leaf: leaf not in iterated and leaf not in found, all, any):
        return {}
    return {leaf: _confined(cursors, span, constraints, loop.index, scope) for leaf, constraints in found.items()}


def solving(expr: Expr, loop: Loop, scope: Scope) -> Constraint | None:
    """The equality that gives a loop's index its one value."""
    return next((c for c in bounds_on(presence(expr), loop.index, scope.indices) if c.exact), None)


def solution(cursors: Cursors, constraint: Constraint, index: IndexVar, scope: Scope) -> tuple[Value, Value]:
    """The value that solves an equality, and whether it is a whole number in the index's range."""
    code, scale = cursors.code, constraint.form.coefficient(index)
    rest = cursors.affine(constraint.form.without(index), scope)
    multiple = code.temporary("multiple", -rest if scale > 0 else rest)
    step = cursors.step(constraint.form, index)
    value = code.let(index.origin.identifier, multiple // step)
    low, high, _ = _limits(cursors, index, scope)
    return value, all_of((multiple % step).equals(0), WITHIN(value, low, high))
