"""The cost model: how each loop of a given order would run, and what that takes."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from numsparse.formats.format import Format
from numsparse.notation.expr import Access, Affine, Apply, Expr, IndexVar, Operand, distinct, substitute
from numsparse.notation.folds import Fold
from numsparse.notation.node import Node, per_node
from numsparse.notation.presence import ALWAYS, Condition, Formula, Leaf, Mask, all_of, fold_formula, presence, required
from numsparse.plan.digits import Chain, digits_of
from numsparse.plan.estimates import Estimates
from numsparse.plan.facts import Facts
from numsparse.plan.machine import Machine
from numsparse.plan.nests import LevelPath, Loop, Stream, Transposed, WorkspaceSpec, paths
from numsparse.plan.options import Options
from numsparse.plan.streams import is_bound, iterables, streams_of
from numsparse.transform.bounds import bounds_on, equalities, interval_conditions, unbound_terms


class Step(NamedTuple):
    """A loop, the cost of running it apart from its body, how often that body runs, and the coordinates it tries."""

    loop: Loop
    cost: float
    points: float
    visits: float
    turns: float  # of a merge too, and of filling its tables


@per_node
def direct_nodes(expr: Expr) -> tuple[Expr, ...]:
    """The nodes of an expression that lie under no fold, and the folds themselves."""
    inner = () if isinstance(expr, Fold) else (node for child in expr.children for node in direct_nodes(child))
    return (*distinct(inner), expr)


def suited_order(access: Access, chain: Chain) -> tuple[int, ...] | None:
    """The order of levels that a chain of loops needs, or None if the access has one that works."""
    format = access.tensor.format
    times = [
        max((chain.index(index) if index in chain else len(chain) for index in subscript.free), default=-1)
        for subscript in access.subscripts
    ]
    latest = -1
    for level, axis in zip(format.levels, format.order, strict=True):
        if not level.full and 0 <= times[axis] < latest:
            return tuple(sorted(format.order, key=times.__getitem__))
        latest = max(latest, times[axis])
    return None


def copy_of(tensor: Operand, format: Format) -> Operand:
    """The copy of a tensor in another layout. That of a copy is made from the same original."""
    tensor = tensor.original if isinstance(tensor.producer, Transposed) else tensor
    name = f"{tensor.name}_{'copy' if format.order == tensor.format.order else 'T'}"
    return Operand(name, tensor.dims, format, tensor.dtype, producer=Transposed(tensor))


class CostModel:
    """Costs under one set of estimates and facts.

    `size_names` maps each index name to the one that stands for all those that must have its size.
    """

    def __init__(
        self, machine: Machine, estimates: Estimates, facts: Facts, options: Options, size_names: Mapping[str, str]
    ) -> None:
        self.machine, self.estimates, self.facts, self.options = machine, estimates, facts, options
        self.size_names = size_names
        self.step = functools.cache(self._step)

    @property
    def assumes_finite(self) -> bool:
        """Whether a plan may take forms that are right only for finite values, and test for those as it runs."""
        return self.options.loop_order == "auto" and not self.facts.literal

    def size_name(self, index: IndexVar) -> str:
        return self.size_names[index.name]

    def copying(self, copy: Operand) -> float:
        """The cost of making a copy from its original."""
        machine, entries = self.machine, self.estimates.entries(copy.original)
        if copy.format.is_dense:
            return 2 * machine.launch + entries * machine.dense_copy
        in_rows = [format for format in (copy.format, copy.original.format) if format.levels[0].full]
        rows = sum(self.estimates.size(copy.dims[format.order[0]]) for format in in_rows)
        each = machine.transpose * (3 - len(in_rows)) if copy.format.levels[0].full else machine.sort
        return 2 * machine.launch + rows * 2 * machine.enter_sparse + entries * each

    def transposed(self, expr: Expr, chain: Chain, reads: Sequence[Expr]) -> tuple[Expr, float]:
        """The expression with those of `reads` that don't suit the chain replaced by reads of copies."""
        copies: dict[Expr, Expr] = {}
        costs: dict[Operand, float] = {}
        for read in reads:
            order = suited_order(read, chain) if isinstance(read, Access) else None
            if isinstance(read, Access) and order:
                tensor, entries = read.tensor, self.estimates.entries(read.tensor)
                copy = copy_of(tensor, self.estimates.sparse_format(order, tensor.dims, entries))
                copies[read], costs[copy] = replace(read, tensor=copy), self.copying(copy)
        return substitute(expr, copies), sum(costs.values())

    def _is_narrow(self, forms: Sequence[Affine], index: IndexVar, bound: Chain) -> bool:
        """Whether some form ties the index to a window that is smaller than its range."""
        rests = (unbound_terms(form, index, bound) for form in forms)
        return any(rest and self.estimates.volume(rest) < self.estimates.size(index) for rest in rests)

    def _share_left(self, where: Formula, index: IndexVar, bound: Chain) -> float:
        """The share of an index's range in which the unbound indices can still satisfy a formula's equalities."""
        size, shares = self.estimates.size, [1.0]
        for form in (equality.form for equality in equalities(where)):
            if rest := unbound_terms(form, index, bound):
                reach = sum(self.estimates.step(form, other) * (size(other) - 1) for other in rest)
                shares.append((reach / self.estimates.step(form, index) + 1) / size(index))
        return min(shares)

    def _length(self, nodes: list[Expr], index: IndexVar, bound: Chain, where: Formula) -> float:
        """How many coordinates a stream gives each time the loop runs, which is at the points of `where`."""
        estimates, own, outer = self.estimates, presence(nodes[0]), frozenset(bound)
        chance = estimates.chance(own, outer | {index}) / max(estimates.chance(own, outer), 1e-300)
        return estimates.size(index) * min(1.0, chance * estimates.bias(nodes[0], where, outer))

    def _is_plain(self, stream: Stream) -> bool:
        """Whether a stream is a fibre whose stored coordinates are the loop's, each once."""
        path = stream.storage
        if stream.windowed or isinstance(path, WorkspaceSpec) or not path.whole_index(self.size_name):
            return False
        return not (path.tensor.view or path.tensor.format.repeats(path.number) or not path.level.coordinates)

    def _fits_table(self, stream: Stream) -> bool:
        path, estimates = stream.storage, self.estimates
        return isinstance(path, LevelPath) and self._is_plain(stream) and estimates.affordable(estimates.size(path.dim))

    def _scatters_hubs(self, stream: Stream, read: Expr, bound: Chain, where: Formula) -> bool:
        """Whether the table of a fibre would be filled again and again with the longest ones."""
        outer = bound[: _depth(stream, bound)]
        return repeats(stream, outer) and self.estimates.bias(read, where, frozenset(outer)) > self.machine.hub_bias

    def _lookups(
        self, where: Formula, streams: dict[Stream, list[Expr]], bound: Chain
    ) -> tuple[LevelPath | WorkspaceSpec, ...]:
        """Fibres that a merge would walk again and again, and workspaces that another operand already confines."""
        needed = [d for d, nodes in streams.items() if not d.windowed and set(nodes) & set(required(where))]
        if len(streams) < 2 or not needed or self.options.merge != "auto":
            return ()
        leader = max(needed, key=lambda stream: (isinstance(stream.storage, LevelPath), _depth(stream, bound)))
        tables = [d for d in streams if _depth(d, bound) < _depth(leader, bound) and self._fits_table(d)]
        if any(self._scatters_hubs(d, streams[d][0], bound, where) for d in tables):
            tables = []  # a merge of all the fibres follows the shortest
        rows = [d for d in streams if d is not leader and isinstance(d.storage, WorkspaceSpec)]
        return tuple(d.storage for d in streams if d in (*tables, *rows))

    def _guide(self, where: Formula, streams: dict[Stream, list[Expr]], loop: Loop, bound: Chain) -> LevelPath | None:
        """A needed table beside a lone fibre that is walked again and again: one hub would make that quadratic."""
        walked = [stream for stream in streams if stream.storage not in loop.lookups]
        if len(walked) != 1 or not (self._is_plain(walked[0]) and repeats(walked[0], bound)):
            return None
        needed = (stream.storage for stream, nodes in streams.items() if set(nodes) & set(required(where)))
        return next((path for path in needed if isinstance(path, LevelPath) and path in loop.lookups), None)

    def _loop(self, body: Expr, chain: Chain) -> Loop:
        """What the last loop of a chain solves, narrows and looks up."""
        bound, index, own, affine = chain[:-1], chain[-1], presence(body), self.options.affine
        subscripts = [s for read in iterables(body) if isinstance(read, Access) for s in read.subscripts if not s.bare]
        loop = Loop(
            index,
            solved=any(constraint.exact for constraint in bounds_on(own, index, bound)),
            slices=affine == "slice" or (affine != "filter" and self._is_narrow(subscripts, index, bound)),
            filters=affine == "filter",
            narrows=self._share_left(own, index, bound) < self.machine.worth_narrowing,
        )
        if (
            loop.narrows
            and len(constraints := bounds_on(own, index, bound, loosely=True)) == 1
            and constraints[0].exact
        ):
            form = constraints[0].form
            digits = digits_of(form, set(form.free) - set(bound), self.facts, self.size_name)
            loop = replace(loop, leading_digit=bool(digits and digits[0] is index))
        streams = streams_of(body, loop, bound)
        loop = replace(loop, lookups=self._lookups(own, streams, bound))
        return replace(loop, guide=self._guide(own, streams, loop, bound))

    def _step(self, body: Expr, masks: tuple[Mask, ...], chain: Chain, planned: Loop | None = None) -> Step:
        """The last loop of a chain, under `masks` that outer loops have applied. It may be `planned` already."""
        estimates, bound, index, own = self.estimates, chain[:-1], chain[-1], presence(body)
        machine, where, loop = self.machine, all_of((own, *masks)), planned or self._loop(body, chain)
        before, after = estimates.points(where, bound), estimates.points(where, chain)
        tight = [c for c in bounds_on(own, index, bound, loosely=True) if not unbound_terms(c.form, index, bound)]
        reads, streams = streams_of(body, replace(loop, lookups=()), bound), streams_of(body, loop, bound)
        tables = sum(
            estimates.points(where, outer) * self._length(nodes, index, outer, where)
            for stream, nodes in reads.items()
            if stream not in streams and isinstance(stream.storage, LevelPath)
            for outer in [bound[: _depth(stream, bound)]]
        )
        lengths = {stream: self._length(nodes, index, bound, where) for stream, nodes in streams.items()}
        if loop.guide:  # gallops cut a hub's fibre down to the length of its guide, which is mostly no hub's
            most = max(self._length(reads[Stream(loop.guide)], index, bound, ALWAYS), 1.0) * (machine.guide_ratio + 1)
            lengths = {stream: min(length, most) for stream, length in lengths.items()}
        by_leaf: dict[Node, float] = {node: lengths[stream] for stream, nodes in streams.items() for node in nodes}
        size = estimates.size(index)
        for leaf, found in interval_conditions(own, index, bound).items():
            by_leaf[leaf] = 1.0 if found[0].exact else size * estimates.chance(leaf, frozenset(chain))

        def shortest(parts: list[float]) -> float:
            return min(parts, default=size)

        def length(leaf: Leaf) -> float:
            if isinstance(leaf, Access) and index not in leaf.free:  # the outer loops have a case without it
                return size * min(1.0, estimates.points(leaf, bound) / max(before, 1e-300))
            return by_leaf.get(leaf, size)

        visits = fold_formula(own, length, shortest, lambda parts: sum(parts))
        visits = min(size, visits)
        uneven = len(streams) > 1 and sum(lengths.values()) > machine.gallop_ratio * (visits + 1)
        rewalks = len(streams) > 1 and visits < sum(lengths.values()) and any(repeats(d, bound) for d in streams)
        guarded = any(d.windowed for d in streams) or (self.options.merge == "auto" and (uneven or rewalks))
        guarded = planned.guarded if planned else guarded
        if loop.solved:
            visits = 1.0
        elif loop.narrows:
            window = visits * self._share_left(own, index, bound)
            visits = min(visits, max(2 * after / max(before, 1e-300), 2.0, window))
        elif len(tight) > 1:
            between = all_of(Condition(constraint.condition) for constraint in tight)
            visits = min(visits, max(visits * estimates.chance(between, frozenset(chain)), 2.0))
        elif tight:
            visits /= 2
        turns = visits
        if guarded:
            heights = {d: d.storage.number for d in streams if d.windowed and isinstance(d.storage, LevelPath)}
            each = sum(machine.window_step * 2 ** heights[d] if d in heights else machine.guarded_step for d in streams)
            walking = visits * each + each
        elif len(streams) > 1 or (streams and visits >= size > sum(lengths.values())):
            turns = max(visits, sum(lengths.values()))
            walking = turns * machine.merge_step
        else:
            walking = visits * machine.step
        shifts = [
            d.storage.subscript for d in streams if isinstance(d.storage, LevelPath) and not d.storage.subscript.bare
        ]
        windows = any(len(subscript.terms) > 1 for subscript in shifts)
        confined = machine.windowing if windows else machine.narrowing if shifts or tight or loop.narrows else 0.0
        entering = len(streams) * (machine.enter_sparse + confined) or (0 if loop.solved else machine.enter_dense)
        searches = _searches(body, chain, [stream.storage for stream in streams] + list(loop.lookups))
        finding = searches * machine.search + len(loop.lookups) * (
            machine.guided_lookup if loop.guide else machine.lookup
        )
        cost = before * (entering + walking + visits * finding) + tables
        return Step(
            replace(loop, streams=tuple(streams), guarded=guarded),
            cost,
            after,
            before * visits,
            before * turns + tables,
        )

    def arithmetic(self, body: Expr, chain: Chain, points: Sequence[float], lanes: IndexVar | None) -> float:
        """The cost of the loads and operations, each at the depth it is hoisted to. `points` has one per depth."""
        total = 0.0
        for node in direct_nodes(body):
            depth = max((chain.index(index) + 1 for index in node.free if index in chain), default=0)
            if isinstance(node, Access) and depth:
                last = node.subscripts[node.tensor.format.order[-1]]
                fastest = lanes if lanes in node.free else chain[depth - 1]
                strided = node.tensor.format.is_dense and (fastest not in last.free or node.tensor.view)
                each = self.machine.strided_load if strided else self.machine.load
            else:
                each = node.operation.cost if isinstance(node, Apply) else 0.0
            total += each * points[depth] / self.lane_gain(chain[:depth], lanes, varies=lanes in node.free)
        return total

    def lane_gain(self, chain: Chain, lanes: IndexVar | None, varies: bool = False) -> float:
        """By how much SIMD divides work under a chain: control runs once a tile, arithmetic once a register."""
        if lanes is None or lanes not in chain:
            return 1.0
        return min(self.estimates.size(lanes), self.machine.arithmetic_gain if varies else self.machine.control_gain)


def _depth(stream: Stream, bound: Chain) -> int:
    """How many loops are open when a stream's fibre becomes known."""
    if isinstance(stream.storage, WorkspaceSpec):
        return 0
    above = (index for subscript in stream.storage.subscripts for index in subscript.free)
    return max((bound.index(index) + 1 for index in above if index in bound), default=0)


def repeats(stream: Stream, bound: Chain) -> bool:
    """Whether the same fibre is walked for several values of the outer indices."""
    if isinstance(stream.storage, WorkspaceSpec):
        return False
    return not set(bound) <= {index for subscript in stream.storage.subscripts for index in subscript.free}


def _searches(body: Expr, chain: Chain, iterated: Sequence[LevelPath | WorkspaceSpec]) -> int:
    """How many sparse levels are found by binary search once the chain's last index is bound."""
    found = set()
    for read in iterables(body):
        if isinstance(read, Access) and chain[-1] in read.free:
            new = False
            for path in paths(read):
                if not is_bound(path, chain):
                    break
                new |= chain[-1] in path.subscript.free
                if new and not path.level.full and path not in iterated:
                    found.add(path)
    return len(found)
