"""Keeping the zero of a reduction over no points present, where that matters.

Folds are absent over no points. Only a product or quotient can tell that from zero, and only beside an infinity, a
NaN or a zero divisor, so the zero is put back under that condition and the loops stay sparse.
"""

import functools
import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace

from numsparse import algebra
from numsparse.formats.format import CSF
from numsparse.notation import expr as e
from numsparse.notation.dtypes import never_absent
from numsparse.notation.expr import BOOL, Access, Apply, Const, Expr, IndexVar, Reduce
from numsparse.notation.folds import rename_free
from numsparse.notation.presence import ALWAYS, implies, presence, simplified, true_where
from numsparse.notation.program import Definition
from numsparse.notation.sweeps import reads_state
from numsparse.transform.emptiness import EVERYWHERE, Cases, somewhere, spoils_zero, without_points
from numsparse.transform.reductions import TRUE, combined, expand, filled, masked, only_true, united, unless_zero


def _any_case(cases: Sequence[Expr]) -> Expr:
    return TRUE if TRUE in cases else combined(algebra.OR, cases)


def _without_empty_zeros(value: Expr, plain: Expr) -> Expr:
    """A value without the zeros that only reductions over no points make present. In `plain` those are absent."""
    return value if implies(presence(value), presence(plain)) else unless_zero(value, simplified(e.Stored(plain)))


class EmptyZeros:
    """`empty` names the indices of size 0, `tags` are unused, and `lowered` takes one node to the core."""

    def __init__(self, empty: Container[str], tags: Iterator[int], lowered: Callable[[Expr], Expr]) -> None:
        self.empty, self.tags, self.lowered = empty, tags, lowered
        self.restored = functools.cache(self._restored)
        self.projected = functools.cache(self._projected)
        self.listed = functools.cache(self._listed)

    def folded(self, expr: Expr) -> Expr:
        """An expression in the core, in which a zero of no points is absent."""
        return e.rewrite(expr, self.lowered)

    def for_sparse(self, expr: Expr, of: Definition) -> Expr:
        """The expression of a sparse definition in the core. It stores neither False nor a zero of no points."""
        if isinstance(expr, Reduce):
            pair = expr.mapped(self.folded), expr.mapped(lambda child: self.restored(child, (), of))
            plain, value = (expand(node, self.empty, left_out=True) for node in pair)
        else:
            plain, value = self.folded(expr), self.restored(expr, (), of)
        return only_true(value) if value.dtype == BOOL else _without_empty_zeros(value, plain)

    def _can_lack_points(self, node: Expr) -> bool:
        """Whether a node is a reduction that may give a present zero for no points."""
        if not isinstance(node, Reduce) or (isinstance(node.start, Const) and node.start.value != 0):
            return False
        if any(index.name in self.empty for index in node.over):
            return node.where is None or never_absent(node.where)
        return node.where is not None and true_where(node.where) is not presence(node.where)

    def _holds_such(self, expr: Expr) -> bool:
        return any(map(self._can_lack_points, e.nodes(expr)))

    def _with_children(self, node: Expr, matters: Cases, of: Definition) -> Expr:
        """A node with its children restored, each where the node, or what reads it, can tell absence from zero."""
        if isinstance(node, Apply):
            operation = node.operation
            presence_operands = operation.needs or node.presence_operands

            def operand(number: int, own: Expr) -> Expr:
                cases = matters if number in presence_operands else ()
                scales = operation.needs and node.dtype.kind in "fc"
                if number in presence_operands and scales and self._holds_such(own):
                    partner = self.restored(node.operands[1 - number], (), of)
                    cases = e.distinct((*cases, *spoils_zero(operation, partner)))
                return self.restored(own, cases, of)

            return replace(node, operands=tuple(itertools.starmap(operand, enumerate(node.operands))))
        if isinstance(node, e.Select):
            return e.Select(self.restored(node.value, matters, of), self.restored(node.keep, (), of))
        if isinstance(node, e.Where):
            yes, no = (self.restored(side, matters, of) for side in (node.yes, node.no))
            return e.Where(self.restored(node.condition, (), of), yes, no)
        if isinstance(node, e.TopK):
            ranked = _without_empty_zeros(self.restored(node.value, (), of), self.folded(node.value))
            return e.TopK(ranked, self.folded(node.count), node.over)
        if isinstance(node, Reduce):
            inside = tuple(self.projected(case, node.free) for case in matters)
        else:
            inside = () if isinstance(node, Access) else EVERYWHERE
        return node.mapped(lambda child: self.restored(child, inside, of))

    def _restored(self, expr: Expr, matters: Cases, of: Definition) -> Expr:
        """An expression in the core, in which a zero of no points is present at least where that `matters`."""
        if not self._holds_such(expr):
            return self.folded(expr)
        node = self._with_children(expr, matters, of)
        value = self.lowered(node)
        if not (matters and isinstance(node, Reduce) and self._can_lack_points(expr)) or presence(value) is ALWAYS:
            return value
        # The loops of a dense result pass through all of these places anyway.
        passed = of.format.is_dense and set(node.free) <= set(of.axes)
        space = {*node.free, *of.axes}

        def listed(condition: Expr) -> Expr:
            return condition if passed or space <= set(condition.free) else self.listed(condition)

        def needed(condition: Expr) -> Expr:
            return _any_case([listed(self.projected(case, condition.free)) for case in matters])

        ways: list[Cases] = [()]
        if node.where and not any(index.name in self.empty for index in node.over):
            mask = e.Stored(node.where)
            offered = () if presence(mask) is ALWAYS else (somewhere(mask, node.over, needed(mask)),)
            # If each point has a present value, the fold is absent only for want of points.
            if not implies(true_where(node.where), presence(node.body)):
                ways = [tuple(map(listed, way)) for way in without_points(node, needed)]
            elif passed and not offered:
                return filled(value)
            ways = [(*way, *offered) for way in ways]
        if not ways:
            return value
        lacks_points = _any_case([combined(algebra.AND, way or EVERYWHERE) for way in ways])
        zero = masked(Const(0, value.dtype), lacks_points, _any_case(list(map(listed, matters))))
        return zero if isinstance(value, e.Absent) else united(algebra.ADD, value, zero)

    def _projected(self, condition: Expr, kept: tuple[IndexVar, ...]) -> Expr:
        """Whether a condition holds for any value of its other indices."""
        names = {index: IndexVar(index.name, next(self.tags)) for index in condition.free if index not in kept}
        return somewhere(rename_free(condition, names), tuple(names.values())) if names else condition

    def _listed(self, condition: Expr, along: tuple[IndexVar, ...] = ()) -> Expr:
        """A condition on data as a sparse temporary, so that loops go to the few places where it holds."""
        along = along or condition.free
        if not (along and e.accesses(condition)) or reads_state(condition):
            return condition
        axes = tuple(IndexVar(index.name, next(self.tags)) for index in along)
        expr = only_true(rename_free(condition, dict(zip(along, axes, strict=True))))
        format = CSF.of_rank(len(axes))
        tensor = e.Operand(f"places{axes[0].tag}", axes, format, BOOL, producer=Definition(format, axes, expr))
        return e.Stored(Access(tensor, tuple(map(e.bare, along))))
