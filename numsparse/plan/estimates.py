"""Expected sizes and entry counts. Entries lie uniformly and independently, unless sampling has found otherwise."""

import functools
import math
from collections.abc import Hashable, Iterable, Mapping

from numsparse.formats.format import COO, CSR, Format
from numsparse.notation.expr import Access, Affine, Const, Expr, IndexVar, Operand, Size, TopK, accesses, nodes
from numsparse.notation.folds import Fold
from numsparse.notation.presence import And, Condition, Formula, Or, presence, required
from numsparse.notation.program import Definition, Program
from numsparse.plan.joins import Statistics, axes_of, join_of, walk_of
from numsparse.plan.nests import Inverse, ScheduledFold
from numsparse.transform.backgrounds import Rare
from numsparse.transform.bounds import constraints_of

_USUAL_TOP_COUNT = 10
_RARE = 1e-12  # the chance of an infinity, a NaN, a zero divisor or a tiny axis
_USUAL_BAND = 32  # the width that a condition such as abs(i - j) < n leaves
_ALWAYS_AFFORDABLE = 1 << 16
_ROOM_PER_ENTRY, _FREE_ROOM = 8, 1 << 22


class Estimates:
    """`sizes` by index name, and `stored` entries by argument name: a call's own if `measured`, or else typical ones.

    They may be wrong by any amount, and are floats so that none can stand where code needs an exact size.
    """

    def __init__(
        self,
        sizes: Mapping[str, float],
        stored: Mapping[str, float],
        measured: bool = False,
        statistics: Statistics | None = None,
    ) -> None:
        self.sizes = {name: float(size) for name, size in sizes.items()}
        self.stored = {name: float(count) for name, count in stored.items()}
        self.measured, self.statistics = measured, statistics
        self._skews, self._shares = map(dict, statistics or Statistics())
        self.chance = functools.cache(self._chance)
        self.entries = functools.cache(self._entries)

    def knowing(self, statistics: Statistics) -> "Estimates":
        return Estimates(self.sizes, self.stored, self.measured, statistics)

    def size(self, index: IndexVar) -> float:
        return max(self.sizes[index.name], 1.0)

    def volume(self, indices: Iterable[IndexVar]) -> float:
        return math.prod(sorted(map(self.size, indices)))

    def step(self, form: Affine, index: IndexVar) -> float:
        """How far a form moves with each value of an index. A scalar is taken to step over the indices added to it."""
        stride = form.stride(index)
        sizes = [self.sizes[node.name] for node in nodes(stride) if isinstance(node, Size)] if stride else [1.0]
        scale, plain = form.coefficient(index), [term for term in form.terms if not form.stride(term[0])]
        lower = self.volume(other for other, own in plain if own * scale > 0)
        return abs(scale) * max(math.prod(sizes) if sizes else lower, 1.0)

    def affordable(self, count: float, beside: Expr | None = None) -> bool:
        """Whether a dense array of this length is in proportion to the sparse operands, and dense ones `beside` it."""
        tensors = {read.tensor.original for read in accesses(beside)} if beside else set()
        dense = sorted(self.entries(tensor) for tensor in tensors if tensor.format.is_dense and not tensor.producer)
        return count <= 4 * sum((*self.stored.values(), *dense)) + _ALWAYS_AFFORDABLE

    def room(self, program: Program) -> float:
        """The most entries of a temporary that is in proportion to a program's operands and dense results."""
        dense = (definition.axes for definition in program.definitions() if definition.format.is_dense)
        return _ROOM_PER_ENTRY * (sum(map(self.entries, program.tensors)) + sum(map(self.volume, dense))) + _FREE_ROOM

    def points(self, where: Formula, bound: Iterable[IndexVar]) -> float:
        """At how many values of some indices a formula can hold."""
        indices = frozenset(bound)
        return self.volume(indices) * self.chance(where, indices)

    def present(self, expr: Expr, axes: Iterable[IndexVar]) -> float:
        """The entries of an expression."""
        return self.points(presence(expr), axes)

    def bias(self, part: Expr, where: Formula, bound: frozenset[IndexVar]) -> float:
        """How many times the mean length a read's fibres have at the points of a formula, which favour long ones."""
        return self._skew(part, _settled(where, bound)) if self._skews else 1.0

    def _skew(self, part: Expr, others: Iterable[Expr]) -> float:
        own = axes_of(part)
        joins = (
            join_of(own[index], axis) for other in others for index, axis in axes_of(other).items() if index in own
        )
        return max((self._skews.get(join, 1.0) for join in joins), default=1.0)

    def _joint_skew(self, parts: Iterable[Expr]) -> float:
        """The skews along a tree of joins. Those of a part that closes a cycle could give it a chance above 1."""
        skew, groups = 1.0, list[list[Expr]]()
        for part in parts:
            merged = [part]
            for group in list(groups):
                if shared := {index for other in group for index in other.free if index in part.free}:
                    skew *= self._skew(part, group) if len(shared) == 1 else 1.0
                    merged += group
                    groups.remove(group)
            groups.append(merged)
        return skew

    def _share(self, part: Fold | Access) -> float:
        return self._shares.get(walk_of(part) or (), 1.0)

    def _entries(self, tensor: Operand) -> float:
        if tensor.format.is_dense:
            return self.volume(tensor.dims)
        if isinstance(tensor.producer, Definition):
            return max(self.present(tensor.definition.expr, tensor.producer.axes), 1.0)
        return self.entries(tensor.original) if tensor.producer else max(self.stored[tensor.name], 1.0)

    def sparse_format(self, order: tuple[int, ...], dims: tuple[IndexVar, ...], entries: float) -> Format:
        """A format for a temporary whose memory follows its entries."""
        rows = len(order) == 2 and self.size(dims[order[0]]) <= 2 * entries + 1024
        return Format(*(CSR if rows else COO.of_rank(len(order))).levels, order=order)

    def _chance(self, where: Formula, bound: frozenset[IndexVar]) -> float:
        """The share of the values of `bound` at which a formula may still hold."""
        if isinstance(where, And):
            # A read and its transposed copy say the same.
            chances = {_identity(part): self.chance(part, bound) for part in where.parts}
            skew = self._joint_skew(_settled(where, bound)) if self._skews else 1.0
            return min(1.0, math.prod(chances.values()) * skew)
        if isinstance(where, Or):
            return min(1.0, sum(self.chance(part, bound) for part in where.parts))
        if isinstance(where, Access):
            return self._of_access(where, bound)
        if not bound.issuperset(where.free):
            return self._of_window(where, bound) if isinstance(where, Condition) else 1.0
        if isinstance(where, Condition):
            return _RARE if isinstance(where.condition, Rare) else self._of_window(where, bound)
        if isinstance(where, TopK):
            count = float(where.count.value.real) if isinstance(where.count, Const) else _USUAL_TOP_COUNT
            kept = max(count, 1) / self.size(where.over)
            return min(1.0, kept / max(self.chance(presence(where.value), bound), 1e-300))
        return self._of_fold(where, bound)

    def _of_fold(self, node: Fold, bound: frozenset[IndexVar]) -> float:
        own = (node.row.own,) if isinstance(node, ScheduledFold) and node.row else ()
        inner, inside = presence(node.body), bound.union(node.over, own)
        hits = self.volume(node.over) * self.chance(inner, inside)
        if self._shares:  # a share counts from the arguments' products, of which inner sums have merged some already
            hits *= min(1.0, self._share(node) / math.prod(map(self._share, _settled(inner, inside))))
        return min(1.0, hits / max(self.chance(inner, bound), 1e-300))

    def _in_use(self, index: IndexVar) -> float:
        """The coordinates that a gather picks from. Along an axis of a sparse argument, people pick those in use."""
        return min(self.size(index), max(self.stored.get(index.origin.argument, math.inf), 1.0))

    def _of_window(self, leaf: Condition, bound: frozenset[IndexVar]) -> float:
        chance, constraints = 1.0, constraints_of(leaf.condition)
        for constraint in constraints:
            spread = self._in_use if constraint.form.gathers else self.size
            known = [spread(index) for index, _ in constraint.form.terms if index in bound]
            others = [index for index, _ in constraint.form.terms if index not in bound]
            if known and all(index in bound for atom, _ in constraint.form.atoms for index in atom.free):
                window = min(1.0, self.volume(others) / max(known))
                if constraint.form.strides:  # the share of the bound indices' span that the others can reach
                    spans = {x: self.step(constraint.form, x) * self.size(x) for x, _ in constraint.form.terms}
                    reach = 1 + sum(spans.pop(x) - self.step(constraint.form, x) for x in others)
                    window = min(1.0, reach / max(spans.values()))
                half = min(0.5, math.sqrt(_USUAL_BAND * window)) if len(constraints) > 1 else 0.5
                chance *= window if constraint.exact else 1.0 if others else half
        return chance

    def _of_access(self, access: Access, bound: frozenset[IndexVar]) -> float:
        format, cells, dense_prefix, touched = access.tensor.format, 1.0, True, 0
        for number, (level, axis) in enumerate(zip(format.levels, format.order, strict=True)):
            subscript = access.subscripts[axis]
            unbound = [index for index in subscript.free if index not in bound]
            if len(unbound) < len(subscript.free) or not subscript.free:
                size = (self._in_use if subscript.gathers else self.size)(access.tensor.dims[axis])
                if not number and isinstance(made := access.tensor.producer, Inverse) and made.of_labels:
                    size = math.sqrt(size)  # between a few classes and a key for each
                cells *= max(size / self.volume(unbound), 1.0)
                dense_prefix &= level.full and touched == number
                touched += 1
        return 1.0 if dense_prefix else min(1.0, self.entries(access.tensor) / cells)


def _settled(where: Formula, bound: frozenset[IndexVar]) -> list[Fold | Access]:
    """The reads and sums that a formula needs, and whose indices are all bound."""
    return [leaf for leaf in required(where) if isinstance(leaf, Access | Fold) and bound.issuperset(leaf.free)]


def _identity(leaf: Formula) -> Hashable:
    return (leaf.tensor.original, leaf.subscripts) if isinstance(leaf, Access) else leaf
