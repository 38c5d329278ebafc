"""Reducing a typed program to the core that the planner knows: private indices, folds, and reads that can't fail."""

from __future__ import annotations

import collections
import functools
import itertools
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

from numsparse import algebra
from numsparse.formats.format import CSF, Scalar
from numsparse.notation import expr as e
from numsparse.notation.affine import as_expr
from numsparse.notation.dtypes import never_absent
from numsparse.notation.expr import BOOL, INT64, Access, Apply, Const, Expr, IndexVar, Reduce
from numsparse.notation.folds import rename_free
from numsparse.notation.node import per_node
from numsparse.notation.presence import ALWAYS, implies, opposite, presence, simplified, true_where
from numsparse.notation.program import Definition, Program
from numsparse.notation.show import show, show_subscript
from numsparse.transform.counting import factors_as_masks
from numsparse.transform.emptiness import (
    EVERYWHERE,
    Cases,
    all_of,
    any_of,
    only_where,
    somewhere,
    spoils_zero,
    without_points,
)
from numsparse.transform.reductions import (
    expand,
    filled,
    masked,
    may_start_at_zero,
    only_true,
    operate,
    united,
    unless_zero,
)


@dataclass(frozen=True)
class Gather:
    """A data-dependent subscript. `out_of_range` is a bool scalar that is true if it leaves its axis."""

    message: str
    dim: IndexVar
    out_of_range: Definition


@dataclass(frozen=True)
class Core:
    """`fills` tells for each result whether it is sparse and never absent. Tags from `next_tag` on are unused."""

    results: tuple[Definition, ...]
    gathers: tuple[Gather, ...]
    fills: tuple[bool, ...]
    next_tag: int


def _is_gather(node: Expr) -> bool:
    return isinstance(node, Access) and not node.padded and any(subscript.gathers for subscript in node.subscripts)


@per_node
def _has_gather(expr: Expr) -> bool:
    return any(map(_is_gather, e.accesses(expr)))


def _guarded_children(node: Expr) -> Iterator[tuple[Expr, Expr | None]]:
    """Each child with the condition under which it counts."""
    guards: dict[int, Expr | None] = {}
    if isinstance(node, e.Where):
        guards = {1: node.condition, 2: opposite(node.condition)}
    elif isinstance(node, e.Select | Reduce):
        guards = {0: node.keep if isinstance(node, e.Select) else node.where}
    return ((child, guards.get(number)) for number, child in enumerate(node.children))


def _with_solved_factors(node: Reduce) -> Reduce:
    """A sum or `any` with the same values, whose loops skip the points where a comparison of indices is false."""
    if node.operation not in (algebra.ADD, algebra.LOGICAL_OR):
        return node
    return replace(node, body=factors_as_masks(node.body, of_products=node.dtype.kind in "iu"))


def _without_empty_zeros(value: Expr, plain: Expr) -> Expr:
    """A value without the zeros that only reductions over no points make present. In `plain` those are absent."""
    return value if implies(presence(value), presence(plain)) else unless_zero(value, simplified(e.Stored(plain)))


class _Reducer:
    def __init__(self, program: Program, empty: Container[str]) -> None:
        self.empty, self.tags = empty, itertools.count(1)
        reads = (read for definition in program.definitions() for read in e.accesses(definition.expr))
        self.reads = collections.Counter(read.tensor for read in reads)
        self.gathers: list[Gather] = []
        self.private = functools.cache(self._private)
        self.definition = functools.cache(self._definition)
        self.restored = functools.cache(self._restored)
        self.projected = functools.cache(self._projected)
        self.listed = functools.cache(self._listed)

    def _private(self, node: Expr) -> Expr:
        """Give each reduction indices of its own, so that `A / sum(A, over=j)` has two loops over j."""
        node = node.mapped(self.private)
        if not isinstance(node, Reduce):
            return node
        names = {index: IndexVar(index.name, next(self.tags)) for index in node.over}
        return replace(node.mapped(lambda child: rename_free(child, names)), over=tuple(names.values()))

    def note_gathers(self, expr: Expr) -> None:
        pending: list[tuple[Expr, tuple[Expr, ...]]] = [(expr, ())]
        seen = set()
        while pending:
            node, guards = entry = pending.pop()
            if entry not in seen and _has_gather(node):
                seen.add(entry)
                if isinstance(node, Access) and _is_gather(node):
                    self.note_gather(node, guards)
                pending += [(child, (*guards, guard) if guard else guards) for child, guard in _guarded_children(node)]

    def note_gather(self, access: Access, guards: tuple[Expr, ...]) -> None:
        for axis, (subscript, dim) in enumerate(zip(access.subscripts, access.tensor.dims, strict=True)):
            if subscript.gathers:
                place = filled(as_expr(replace(subscript, atoms=tuple((filled(a), n) for a, n in subscript.atoms))))
                below = operate(algebra.LESS, place, Const(0, INT64))
                out_of_range = operate(algebra.OR, below, operate(algebra.GREATER_EQUAL, place, e.Size(dim.name)))
                out_of_range = functools.reduce(masked, guards, out_of_range)
                names = {index: IndexVar(index.name, next(self.tags)) for index in out_of_range.free}
                found = Reduce(algebra.LOGICAL_OR, rename_free(out_of_range, names), tuple(names.values()), dtype=BOOL)
                message = f"{show_subscript(subscript)} is out of range for axis {axis} of {access.tensor.name}"
                message += f" in {show(access)}"
                check = Definition(Scalar, (), found)
                self.gathers.append(Gather(message, dim, replace(check, expr=self.restored(found, (), check))))

    def read(self, access: Access) -> Expr:
        tensor, subscripts = access.tensor, access.subscripts
        if tensor.producer is None:
            return replace(access, padded=access.padded or _is_gather(access))
        source = self.definition(tensor.definition)
        indices = [subscript.bare for subscript in subscripts if subscript.bare]
        plain = len(set(indices)) == len(subscripts) and not access.padded
        if source.fusible and self.reads[tensor] == 1 and plain and not source.format.has_fill:
            inlined = rename_free(source.expr, dict(zip(source.axes, indices, strict=True)))
            return filled(inlined) if source.format.is_dense else inlined
        return Access(replace(tensor, producer=source), subscripts, access.padded or _is_gather(access))

    def expanded(self, node: Reduce) -> Expr:
        has_points = node.where is None and not any(index.name in self.empty for index in node.over)
        if has_points and presence(node.body) is ALWAYS and (solved := _with_solved_factors(node)) is not node:
            return filled(expand(solved, self.empty))
        return expand(node, self.empty)

    def lowered(self, node: Expr) -> Expr:
        """A node whose children are in the core already."""
        if isinstance(node, Reduce):
            return self.expanded(node)
        if isinstance(node, e.Size) and node.name in self.empty:
            return Const(0, INT64)
        return self.read(node) if isinstance(node, Access) else simplified(node)

    def folded(self, expr: Expr) -> Expr:
        """An expression in the core, in which a zero of no points is absent."""
        return e.rewrite(expr, self.lowered)

    def _can_lack_points(self, node: Expr) -> bool:
        """Whether a node is a reduction that may give a present zero for no points."""
        if not isinstance(node, Reduce) or not may_start_at_zero(node):
            return False
        if any(index.name in self.empty for index in node.over):
            return node.where is None or never_absent(node.where)
        return node.where is not None and true_where(node.where) is not presence(node.where)

    def _holds_such(self, expr: Expr) -> bool:
        return any(map(self._can_lack_points, e.nodes(expr)))

    def children(self, node: Expr, matters: Cases, of: Definition) -> Expr:
        """A node with its children restored, each where the node, or what reads it, can tell absence from zero."""
        if isinstance(node, Apply):
            operation = node.operation
            presence_operands = operation.needs or node.presence_operands

            def operand(number: int, own: Expr) -> Expr:
                cases = matters if number in presence_operands else ()
                scales = operation.needs and node.dtype.kind in "fc"
                if number in presence_operands and scales and self._holds_such(own):
                    cases = e.distinct(
                        (*cases, *spoils_zero(operation, self.restored(node.operands[1 - number], (), of)))
                    )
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
        node = self.children(expr, matters, of)
        value = self.lowered(node)
        if not (matters and isinstance(node, Reduce) and self._can_lack_points(expr)) or presence(value) is ALWAYS:
            return value
        # The loops of a dense result pass through all of these places anyway.
        passed = of.format.is_dense and set(node.free) <= set(of.axes)
        space = {*node.free, *of.axes}

        def listed(condition: Expr) -> Expr:
            return condition if passed or space <= set(condition.free) else self.listed(condition)

        def needed(condition: Expr) -> Expr:
            return any_of([listed(self.projected(case, condition.free)) for case in matters])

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
        zero = only_where(Const(0, value.dtype), any_of(list(map(all_of, ways))), any_of(list(map(listed, matters))))
        return zero if isinstance(value, e.Absent) else united(algebra.ADD, value, zero)

    def _projected(self, condition: Expr, kept: tuple[IndexVar, ...]) -> Expr:
        """Whether a condition holds for any value of its other indices."""
        names = {index: IndexVar(index.name, next(self.tags)) for index in condition.free if index not in kept}
        return somewhere(rename_free(condition, names), tuple(names.values())) if names else condition

    def _listed(self, condition: Expr) -> Expr:
        """A condition on data as a sparse temporary, so that loops go to the few places where it holds."""
        if not (condition.free and e.accesses(condition)):
            return condition
        axes = tuple(IndexVar(index.name, next(self.tags)) for index in condition.free)
        expr = only_true(rename_free(condition, dict(zip(condition.free, axes, strict=True))))
        format = CSF.of_rank(len(axes))
        tensor = e.Operand(f"places{axes[0].tag}", axes, format, BOOL, producer=Definition(format, axes, expr))
        return e.Stored(Access(tensor, tuple(map(e.bare, condition.free))))

    def _definition(self, definition: Definition) -> Definition:
        expr, sparse = self.private(definition.expr), not definition.format.is_dense
        self.note_gathers(expr)
        if not sparse:
            # A dense result doesn't show where a sum is absent.
            expr = _with_solved_factors(expr) if isinstance(expr, Reduce) else expr
            return replace(definition, expr=self.restored(expr, (), definition))
        if isinstance(expr, Reduce):
            restored = expr.mapped(lambda child: self.restored(child, (), definition))
            plain, value = (expand(node, self.empty, left_out=True) for node in (expr.mapped(self.folded), restored))
        else:
            plain, value = self.folded(expr), self.restored(expr, (), definition)
        return replace(definition, expr=only_true(value) if value.dtype == BOOL else _without_empty_zeros(value, plain))


def reduce_to_core(program: Program, empty: Container[str]) -> Core:
    """The core of a typed program, given which indices have size 0."""
    reducer = _Reducer(program, empty)
    results = tuple(map(reducer.definition, program.results))

    def fills(result: Definition) -> bool:
        expr = result.expr
        if isinstance(expr, e.Select) and expr.value is expr.keep:
            return presence(expr.value) is ALWAYS and not all(a.tensor.format.is_dense for a in e.accesses(expr))
        return not result.format.is_dense and presence(expr) is ALWAYS

    return Core(results, tuple(reducer.gathers), tuple(map(fills, results)), next(reducer.tags))
