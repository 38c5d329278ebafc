"""Reducing a typed program to the core that the planner knows: private indices, folds, and reads that can't fail."""

import collections
import functools
import itertools
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace

from numsparse.formats.format import Scalar
from numsparse.notation.expr import INT64, Access, Const, Expr, IndexVar, Operand, Reduce, Select, Size, Where, accesses
from numsparse.notation.folds import rename_free
from numsparse.notation.presence import ALWAYS, opposite, presence, simplified
from numsparse.notation.program import Definition, Program
from numsparse.notation.show import show, show_subscript
from numsparse.notation.sweeps import Sweep, sweep_of
from numsparse.transform.all_points import over_all_points, with_inner_labels_solved, with_solved_factors
from numsparse.transform.concatenation import has_concatenations, taken_apart
from numsparse.transform.counting import solvable
from numsparse.transform.empty_zeros import EmptyZeros
from numsparse.transform.range_tests import leaves_axis
from numsparse.transform.reductions import expand, filled
from numsparse.transform.sweeps import as_seen, in_place, inlined_step, with_own_state
from numsparse.transform.thresholds import with_thresholds_tested


@dataclass(frozen=True)
class Gather:
    """A data-dependent subscript of a read. `out_of_range` is a bool scalar that is true if it leaves its axis."""

    read: Access
    axis: int
    out_of_range: Definition

    @property
    def dim(self) -> IndexVar:
        return self.read.tensor.dims[self.axis]

    @property
    def message(self) -> str:
        subscript, name = show_subscript(self.read.subscripts[self.axis]), self.read.tensor.name
        return f"{subscript} is out of range for axis {self.axis} of {name} in {show(self.read)}"


@dataclass(frozen=True)
class Core:
    """`fills` tells for each result whether it is sparse and never absent. Tags from `next_tag` on are unused."""

    results: tuple[Definition, ...]
    gathers: tuple[Gather, ...]
    fills: tuple[bool, ...]
    next_tag: int


def _is_gather(node: Expr) -> bool:
    return isinstance(node, Access) and not node.padded and any(subscript.gathers for subscript in node.subscripts)


def guarded_children(node: Expr) -> Iterator[tuple[Expr, Expr | None]]:
    """Each child with the condition under which it counts."""
    guards: dict[int, Expr | None] = {}
    if isinstance(node, Where):
        guards = {1: node.condition, 2: opposite(node.condition)}
    elif isinstance(node, Select | Reduce):
        guards = {0: node.keep if isinstance(node, Select) else node.where}
    return ((child, guards.get(number)) for number, child in enumerate(node.children))


class _Reducer:
    def __init__(self, program: Program, empty: Container[str], assumes_finite: bool) -> None:
        self.empty, self.assumes_finite, self.tags = empty, assumes_finite, itertools.count(1)
        self.reads = collections.Counter(read.tensor for read in program.reads())
        self.gathers: list[Gather] = []
        self.swept: set[Operand] = set()
        self.private = functools.cache(self._private)
        self.written = functools.cache(self._written)
        self.definition = functools.cache(self._definition)
        self.zeros = EmptyZeros(empty, self.tags, self.lowered)

    def _private(self, node: Expr) -> Expr:
        """Give each reduction indices of its own, so that `A / sum(A, over=j)` has two loops over j."""
        node = node.mapped(self.private)
        if not isinstance(node, Reduce):
            return node
        names = {index: IndexVar(index.name, next(self.tags)) for index in node.over}
        return replace(node.mapped(lambda child: rename_free(child, names)), over=tuple(names.values()))

    def note_gathers(self, expr: Expr, tested: Callable[[Expr], Expr] = lambda part: part) -> None:
        """`tested` gives the value that a part has where its subscripts are tested."""
        pending: list[tuple[Expr, tuple[Expr, ...]]] = [(expr, ())]
        seen = set()
        while pending:
            node, guards = entry = pending.pop()
            if entry not in seen and any(map(_is_gather, accesses(node))):
                seen.add(entry)
                if isinstance(node, Access) and _is_gather(node):
                    self.note_gather(node, tuple(map(tested, guards)), tested)
                pending += [(child, (*guards, guard) if guard else guards) for child, guard in guarded_children(node)]

    def note_gather(self, access: Access, guards: tuple[Expr, ...], tested: Callable[[Expr], Expr]) -> None:
        for axis, (subscript, dim) in enumerate(zip(access.mapped(tested).subscripts, access.tensor.dims, strict=True)):
            if subscript.gathers:
                found = leaves_axis(subscript, dim, guards, self.tags)
                check = Definition(Scalar, (), found)
                self.gathers.append(Gather(access, axis, replace(check, expr=self.zeros.restored(found, (), check))))

    def read(self, access: Access) -> Expr:
        tensor, padded = access.tensor, access.padded or _is_gather(access)
        if tensor.producer is None:
            return replace(access, padded=padded)
        producer = self.definition(tensor.definition)
        if sweep := sweep_of(tensor):
            producer = with_own_state(producer, tensor)
            if tensor not in self.swept:
                self.swept.add(tensor)
                self.note_gathers(self.written(tensor.definition), lambda part: as_seen(part, sweep, tensor))
        if producer.fusible and self.reads[tensor] == 1 and access.is_plain and not producer.format.has_fill:
            inlined = rename_free(producer.expr, dict(zip(producer.axes, access.free, strict=True)))
            return filled(inlined) if producer.format.is_dense else inlined
        return replace(access, tensor=replace(tensor, producer=producer), padded=padded)

    def expanded(self, node: Reduce) -> Expr:
        has_points = node.where is None and not any(index.name in self.empty for index in node.over)
        if self.assumes_finite and has_points:
            node = with_inner_labels_solved(node)
        if has_points and presence(node.body) is ALWAYS and (better := over_all_points(node, self.assumes_finite)):
            return better
        return expand(node, self.empty)

    def lowered(self, node: Expr) -> Expr:
        """A node whose children are in the core already."""
        if isinstance(node, Reduce):
            return self.expanded(node)
        if isinstance(node, Size) and node.name in self.empty:
            return Const(0, INT64)
        return self.read(node) if isinstance(node, Access) else solvable(simplified(node))

    def _written(self, definition: Definition) -> Expr:
        """A definition's value, or the step of its sweep, with private indices and without concatenations."""
        expr = definition.expr
        expr = inlined_step(expr, self.private) if isinstance(expr, Sweep) else self.private(expr)
        return self.private(taken_apart(expr, definition, self.tags, self.empty)) if has_concatenations(expr) else expr

    def _definition(self, definition: Definition) -> Definition:
        if isinstance(sweep := definition.expr, Sweep):
            step = self.core(in_place(self.written(definition), sweep), definition)
            state = self.read(sweep.state)
            return replace(definition, expr=sweep.with_children((filled(step), state)))
        expr = self.written(definition)
        self.note_gathers(expr)
        return replace(definition, expr=self.core(expr, definition))

    def core(self, expr: Expr, definition: Definition) -> Expr:
        sparse = not definition.format.is_dense
        if sparse:
            expr = self.zeros.for_sparse(expr, definition)
        else:  # a dense result doesn't show where a sum is absent
            expr = self.zeros.restored(with_solved_factors(expr) if isinstance(expr, Reduce) else expr, (), definition)
        return with_thresholds_tested(expr, sparse, self.zeros.listed, self.tags)


def reduce_to_core(program: Program, empty: Container[str], assumes_finite: bool) -> Core:
    """The core of a typed program, given which indices have size 0. What it assumes to be finite, it tests."""
    reducer = _Reducer(program, empty, assumes_finite)
    results = tuple(map(reducer.definition, program.results))
    for differentiated in program.primal:
        reducer.definition(differentiated)  # for its gathers

    def fills(result: Definition) -> bool:
        expr = result.expr
        if isinstance(expr, Select) and expr.value is expr.keep:
            return presence(expr.value) is ALWAYS and not all(a.tensor.format.is_dense for a in accesses(expr))
        return not result.format.is_dense and presence(expr) is ALWAYS

    return Core(results, tuple(reducer.gathers), tuple(map(fills, results)), next(reducer.tags))
