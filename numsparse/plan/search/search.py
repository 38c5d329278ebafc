"""Choosing, for each definition, the cheapest way to write it, order its loops and place its folds."""

import functools
import itertools
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from numsparse.algebra import ADD, FIRST, ONLY, Operation, neutral_element
from numsparse.formats.format import Dense
from numsparse.notation import expr as e
from numsparse.notation.expr import BOOL, Access, Expr, IndexVar, Operand
from numsparse.notation.folds import Fold, Rank, rename_free
from numsparse.notation.presence import ALWAYS, Mask, all_of, presence
from numsparse.notation.program import Definition
from numsparse.notation.sweeps import StateRead, Sweep, reads_state
from numsparse.plan.digits import ascending_order, only_renumbers
from numsparse.plan.nests import Intermediate, Loop, PresenceFlags, ScheduledFold, WorkspaceSpec
from numsparse.plan.precision import has_few_terms, is_narrow
from numsparse.plan.search import rewrites
from numsparse.plan.search.cost import Chain, CostModel, direct_nodes
from numsparse.plan.search.expansion import expanded
from numsparse.plan.search.gathers import walking_gathers
from numsparse.plan.search.graph import explicit_rank
from numsparse.plan.search.inverses import inverted
from numsparse.plan.search.keys import by_keys
from numsparse.plan.search.layouts import Layout, dense_layouts, list_in_rows, turned_back
from numsparse.plan.search.masks import masks_of_folds, with_masks
from numsparse.plan.search.orders import promising_orders, requested_order
from numsparse.plan.search.products import DenseProduct, Matrices, Products
from numsparse.plan.search.simd import lanes_for, reduces_in_lanes, spreads_over_lanes, vectorisable
from numsparse.plan.search.tables import worth_tabulating
from numsparse.runtime.intrinsics.networks import PADDING
from numsparse.transform.bounds import equalities

_THOROUGH_LOOPS = 1200  # after costing this many loops, the search turns greedy
_PATIENT_LOOPS = 4000  # and after this many, it takes the first way to place a fold
_BEAM_WIDTH = 4
_SAME_COST = 0.98


class Candidate(NamedTuple):
    """An expression whose folds have loops or have become temporaries. `apart` is the part of `cost` spent in those."""

    expr: Expr
    cost: float
    apart: float = 0.0
    loops: tuple[Loop, ...] = ()
    points: float = 0.0


class Setting(NamedTuple):
    """Where a nest runs: the loops around it, the masks they apply, and which of them runs in lanes."""

    outer: Chain = ()
    masks: tuple[Mask, ...] = ()
    lanes: IndexVar | None = None


@dataclass(frozen=True)
class Choice:
    """The loops that compute a definition. With an `operation`, values for the same place are combined."""

    placed: Candidate
    operation: Operation | None = None
    top: Expr | None = None
    alternatives: tuple[tuple[Chain, float], ...] = ()
    matrices: Matrices | None = None  # BLAS multiplies these in place of the loops
    ascends: bool = False  # more loops than axes still meet the places once each, and in order


def level_axes(definition: Definition) -> Chain:
    """A definition's indices in the order of its levels."""
    return tuple(definition.axes[axis] for axis in definition.format.order)


def _cheapest(candidates: Iterable[e.Item], key: Callable[[e.Item], float]) -> e.Item:
    """The first candidate, unless a later one is clearly cheaper."""
    best, *others = candidates
    for candidate in others:
        if key(candidate) < _SAME_COST * key(best):
            best = candidate
    return best


def _is_unplaced(node: Expr) -> bool:
    return isinstance(node, Fold | e.TopK) and not isinstance(node, ScheduledFold)


class Search:
    """The search for one program.

    `shared` has the indices of each fold that several places read, and whether all of that fold is a result anyway.
    A temporary of more than `room` entries is a last resort.
    """

    def __init__(self, model: CostModel, next_tag: int, shared: Mapping[Chain, bool], room: float) -> None:
        self.model, self.estimates, self.options, self.shared = model, model.estimates, model.options, shared
        self.machine, self.room, self.products = model.machine, room, Products(model, room)
        self.automatic = self.options.loop_order == "auto"
        self.tags = itertools.count(next_tag)
        self.coordinates: dict[IndexVar, e.Affine] = {}
        self.unscattered: dict[Expr, Expr] = {}
        self.multiplied_out: set[IndexVar] = set()
        self.choose = functools.cache(self._choose)
        self.variants = functools.cache(self._variants)
        self.inline = functools.cache(self._inline)
        self.row_index = functools.cache(lambda node, index: self.fresh(index))

    def fresh(self, like: IndexVar) -> IndexVar:
        return IndexVar(like.name, next(self.tags))

    def fresh_for_terms(self, like: IndexVar) -> IndexVar:
        self.multiplied_out.add(index := self.fresh(like))
        return index

    @property
    def costed(self) -> int:
        return self.model.step.cache_info().currsize

    @property
    def width(self) -> int:
        return _BEAM_WIDTH if self.costed < _THOROUGH_LOOPS else 1

    def walking(self, node: Expr) -> Expr | None:
        return walking_gathers(node, self.fresh, self.model.size_name) if self.automatic else None

    def _variants(self, node: Expr) -> list[Expr]:
        """The ways to write a fold."""
        if isinstance(node, DenseProduct):
            return [node]
        found: list[Expr] = [node]
        if walking := self.walking(node):
            found += self.variants(walking)
        if not isinstance(node, Fold):
            return found
        mapped = {name for name, _ in (*self.options.tile, *self.options.grid)}
        is_free = self.automatic and mapped.isdisjoint(index.name for index in node.over)
        if is_free:
            found += by_keys(node, self.fresh, self.model.size_name)
        if node.arg_index:
            return [*found, *filter(None, [rewrites.in_two_passes(node, self.fresh)])] if self.automatic else found
        if self.options.affine in ("auto", "scatter") and rewrites.needs_scattering(node):
            for variant, coordinate, subscript in rewrites.scatterings(node, self.fresh, self.model.size_name):
                self.coordinates[coordinate], self.unscattered[variant.body] = subscript, node.body
                found.append(variant)
            if self.options.affine == "scatter":
                return [v for v in found if isinstance(v, Fold) and not rewrites.needs_scattering(v)] or found[-1:]
        found += () if reads_state(node) else self.products.variants(node)
        if is_free and not self.renumbers(node):
            pairs = (pair for pair in rewrites.factorings(node, self.products.can_take) if not self.renumbers(pair[1]))
            factored = sorted(pairs, key=lambda pair: self.effort(pair[1]))
            for product, _ in factored[: 3 if self.width > 1 and len(factored) < 4 else 1]:
                found += self.variants(product)[: 4 if self.width > 1 else 2]
            found += filter(None, [rewrites.distributed(node)])
            if self.multiplied_out.isdisjoint(node.over):  # or else factoring and this would undo each other for ever
                found += filter(None, [expanded(node, self.model, self.fresh_for_terms)])
            if whole := rewrites.flattened(node):
                found += [variant for variant in self.variants(whole) if variant is not whole][:2]
            if len(factored) > 4 or (factored and self.width == 1 and len(node.over) > 2):
                found.remove(node)
        return found

    def renumbers(self, node: Expr) -> bool:
        return isinstance(node, Fold) and only_renumbers(node, self.model.facts, self.model.size_name)

    def effort(self, node: Expr) -> float:
        """Roughly, the points that a fold visits on its own."""
        return self.estimates.present(node.body, (*node.free, *node.over)) if isinstance(node, Fold) else 0.0

    def orders(
        self, body: Expr, setting: Setting, axes: Chain, reductions: Chain, result: Access | None = None
    ) -> list[Chain]:
        if self.automatic:
            return promising_orders(self.model, body, setting.masks, setting.outer, axes, reductions, self.width)
        numbered = (*axes, *sorted(reductions, key=lambda x: body.free.index(x) if x in body.free else len(body.free)))
        original = self.unscattered.get(body, body)
        return [requested_order(self.model, original, result, numbered, reductions, self.coordinates)]

    def nest(
        self, body: Expr, order: Chain, setting: Setting, lanes: Container[IndexVar] = (), root: Expr | None = None
    ) -> Candidate:
        """Cost loops in a given order around a body. One of `lanes` may be vectorised. `root` must be inlined."""
        model, chain = self.model, (*setting.outer, *order)
        own = None if setting.lanes else next((x for x in order[::-1] if x in lanes and vectorisable(body, x)), None)
        inside = Setting(chain, setting.masks, own or setting.lanes)
        repeated = worth_tabulating(body, all_of((presence(body), *setting.masks)), chain, model)
        tables = {part: self.stored(part, inside) for part in repeated if self.automatic and not reads_state(part)}
        body, spent, apart, *_ = self.schedule(e.substitute(body, {p: t.expr for p, t in tables.items()}), inside, root)
        spent, apart = (total + sum(table.cost for table in tables.values()) for total in (spent, apart))
        body, copying = model.transposed(body, chain, direct_nodes(body))
        body, inverting = inverted(model, body, chain, order)
        copying += inverting
        own = own if own and vectorisable(body, own) else None  # it may now walk a temporary or an inverse
        steps = [model.step(body, setting.masks, chain[: n + 1]) for n in range(len(setting.outer), len(chain))]
        active = own or setting.lanes
        points = [0.0] * (len(setting.outer) + 1) + [step.points for step in steps]
        spent += copying + model.arithmetic(body, chain, points, active)
        spent += sum(s.cost / model.lane_gain(chain[: chain.index(s.loop.index) + 1], active) for s in steps)
        loops = tuple(step.loop for step in steps)
        if own:
            tiles = lanes_for(body, own, model)
            loops = tuple(replace(loop, lanes=tiles) if loop.index is own else loop for loop in loops)
        return Candidate(body, spent, apart + copying, loops, points[-1] / model.lane_gain(chain, active, varies=True))

    def schedule(self, expr: Expr, setting: Setting, root: Expr | None = None) -> Candidate:
        """Run each outermost fold in place, in a row workspace, or beforehand into a temporary."""
        found: dict[Expr, Candidate] = {}
        for node in e.outermost(expr, lambda part: isinstance(part, Fold | e.TopK)):
            if _is_unplaced(node):
                masks = e.distinct((*setting.masks, *masks_of_folds(expr).get(node, ())))
                around = setting._replace(masks=tuple(leaf for leaf in masks if set(leaf.free) <= set(setting.outer)))
                found[node] = _cheapest(self.placements(node, around, node is root), lambda placed: placed.cost)
        placed = e.substitute(expr, {node: choice.expr for node, choice in found.items()})
        return Candidate(placed, sum(c.cost for c in found.values()), sum(c.apart for c in found.values()))

    def placements(self, node: Expr, setting: Setting, is_root: bool) -> Iterator[Candidate]:
        chain, count = setting.outer, len(node.free)
        if isinstance(node, DenseProduct):
            yield self.stored(node, Setting(node.order(chain)))
            return
        if isinstance(node, Fold) and reads_state(node):
            yield from self.during_sweep(node, setting)
            return
        if isinstance(node, Fold) and (is_root or (count and not self.is_shared(node, setting))):
            within = setting._replace(outer=chain[:count], lanes=setting.lanes if setting.lanes in node.free else None)
            if set(within.outer) == set(node.free) and (is_root or self.follows(within.outer, node.over)):
                yield self.inline(node, within, None)
                if is_root or not self.automatic or self.costed > _PATIENT_LOOPS:
                    return
            last = [index for index in node.free if index not in chain[: count - 1]]
            # A workspace ahead of all loops runs on one thread, which suits only work that is sparse on its axis.
            serial = count == 1 and self.automatic and self.effort(node) > self.estimates.volume(node.free)
            has_row = len(last) == 1 and not (node.arg_index or serial)
            if has_row and self.follows(chain[: count - 1], (*node.over, *last)):
                row = self.inline(node, Setting(chain[: count - 1], setting.masks), last[0])
                yield row._replace(cost=row.cost * self.machine.one_thread) if count == 1 and self.automatic else row
        yield self.stored(node, setting)

    def during_sweep(self, node: Fold, setting: Setting) -> Iterator[Candidate]:
        """A fold that can't be computed beforehand runs where its last index is bound, or as a row along that."""
        *outer, last = chain = setting.outer[: max(map(setting.outer.index, node.free)) + 1]
        yield self.inline(
            node, setting._replace(outer=chain, lanes=setting.lanes if setting.lanes in chain else None), None
        )
        # A row along an axis would read later steps' places too, or those of other threads.
        axes = {axis for read in e.accesses(node) if isinstance(read, StateRead) for axis in read.tensor.dims}
        if self.automatic and last not in axes and not node.arg_index:
            depth = max(outer.index(index) for index in node.free if index is not last) + 1
            yield self.inline(node, Setting(chain[:depth], setting.masks), last)

    def is_shared(self, node: Fold, setting: Setting) -> bool:
        """Whether a fold has several readers, and storing what they need of it takes no undue memory."""
        if node.over not in self.shared:
            return False
        entries = self.estimates.present(with_masks(node, setting.masks), node.free)
        return self.shared[node.over] or self.estimates.affordable(entries)

    def follows(self, outer: Chain, inner: Chain) -> bool:
        """Whether an explicit order allows these loops inside those."""
        names = self.options.loop_order
        if isinstance(names, str):
            return True
        ranks = [rank for index in outer if (rank := explicit_rank(names, index)) < len(names)]
        return max(ranks, default=-1) <= min((explicit_rank(names, index) for index in inner), default=len(names))

    def _inline(self, node: Fold, setting: Setting, along: IndexVar | None) -> Candidate:
        if along:
            node = with_masks(node, (leaf for leaf in setting.masks if along in leaf.free))
            setting = setting._replace(masks=tuple(leaf for leaf in setting.masks if along not in leaf.free))

        def candidates() -> Iterator[Candidate]:
            for variant in self.variants(node):
                loops_here = type(variant) is Fold and set(variant.over) & set(node.over)
                if not loops_here and variant is not node:
                    yield self.schedule(variant, setting._replace(outer=(*setting.outer, *([along] if along else []))))
                elif isinstance(variant, Fold):
                    found = self.orders(variant.body, setting, (along,) if along else (), variant.over)
                    for order in [variant.over] if variant.operation == FIRST else found:
                        yield self.nested(variant, order, setting, along)

        return _cheapest(candidates(), lambda placed: placed.cost)

    def nested(self, node: Fold, order: Chain, setting: Setting, along: IndexVar | None) -> Candidate:
        """A fold with its loops in a given order, as a scalar or as a row along one free index."""
        if along is None:
            lanes = node.over if spreads_over_lanes(node) else ()
            inner = self.nest(node.body, order, setting, lanes)
            expr = ScheduledFold(node.operation, inner.expr, node.over, node.arg_index, inner.loops)
            if isinstance(node.arg_index, Rank):
                fits = len(node.over) == 1 and self.estimates.affordable(self.estimates.volume(node.over), node)
                rank = self.schedule(replace(node.arg_index, grows=not fits), setting)
                expr = replace(expr, arg_index=rank.expr)
                inner = inner._replace(cost=inner.cost + rank.cost, apart=inner.apart + rank.apart)
            if node.operation == FIRST:  # it meets few of its points, but needs its inner folds all the same
                folds = self.schedule(node.body, setting._replace(outer=(*setting.outer, *order))).cost
                steps = self.estimates.volume(setting.outer) * self.machine.search
                return Candidate(expr, min(inner.cost, max(folds, inner.apart) + steps), inner.apart)
            return Candidate(expr, inner.cost + inner.points * node.operation.cost, inner.apart)
        own = self.row_index(node, along)
        hashed = self.estimates.size(along) > PADDING or not self.estimates.affordable(self.estimates.size(along), node)
        row = WorkspaceSpec(along, own, hashed, distinct=node.operation == ONLY and not hashed)
        inner = self.nest(rename_free(node.body, {along: own}), tuple(own if x is along else x for x in order), setting)
        filling = inner.points * (self.machine.hashed_update if row.hashed else self.machine.workspace_update)
        entries = min(inner.points, self.estimates.present(node, node.free))
        if neutral_element(node.operation, node.dtype) is not None and self.estimates.measured:
            row = replace(row, erratic=entries > self.machine.erratic_share * inner.points)
        clearing = 0.0 if row.hashed else self.estimates.size(along) * self.machine.dense_cell
        expr = ScheduledFold(node.operation, inner.expr, node.over, None, inner.loops, row)
        return Candidate(expr, inner.cost + filling + entries * self.machine.row_entry + clearing, inner.apart)

    def stored(self, node: Expr, setting: Setting, sparse: bool = False) -> Candidate:
        """A read of a temporary that holds a fold, a top-k, a function of dense operands, or anything `sparse`."""
        estimates, is_top = self.estimates, isinstance(node, e.TopK)
        node = with_masks(node, setting.masks) if isinstance(node, Fold) else node
        last = node.over if isinstance(node, e.TopK) else setting.lanes
        indices = sorted(node.free, key=lambda index: (index is last, setting.outer.index(index)))
        # The same fold under other names for its indices is the same temporary.
        axes = tuple(IndexVar(index.name, -1 - n) for n, index in enumerate(indices))
        expr = rename_free(node, dict(zip(indices, axes, strict=True)))
        entries, volume = estimates.present(expr, axes), estimates.volume(axes)
        full = volume <= 4 * entries + 64 or (len(axes) == 1 and estimates.affordable(volume))
        dense = full if isinstance(node, Fold) else not (is_top or sparse)
        format = Dense.of_rank(len(axes)) if dense else estimates.sparse_format(tuple(range(len(axes))), axes, entries)
        producer = Intermediate(format, axes, expr)
        tensor = Operand("t", axes, format, node.dtype, producer=producer)
        read: Expr = Access(tensor, tuple(map(e.bare, indices)))
        if dense and presence(expr) is not ALWAYS:
            flags = Operand("t_seen", axes, format, BOOL, producer=PresenceFlags(tensor))
            read = e.Select(read, Access(flags, tuple(map(e.bare, indices))))
        spent = self.choose(producer).placed.cost + self.machine.launch
        if self.automatic and (cells := volume if dense else entries) > self.room:
            spent += cells * self.machine.oversized_cell
        return Candidate(read, spent, spent)

    def _choose(self, definition: Definition) -> Choice:
        """The best loops for a result or temporary."""
        rows = list_in_rows(definition, self.model) if self.automatic else None
        choices = list(self.laid_out(definition, rows) if rows else self.choices(definition))
        best = _cheapest(choices, lambda choice: choice.placed.cost)
        if self.estimates.measured and not (rows or isinstance(definition, Intermediate)):
            for layout in dict.fromkeys(dense_layouts(definition, self.model)):
                is_new = (layout.expr, layout.format) != (definition.expr, definition.format)
                if is_new and layout.cost < best.placed.cost:
                    best = _cheapest((best, *self.laid_out(definition, layout)), lambda choice: choice.placed.cost)
        alternatives = [(flat_order(c.placed.loops, c.placed.expr), c.placed.cost) for c in choices if c is not best]
        return replace(best, alternatives=tuple(sorted(alternatives, key=lambda rival: rival[1])))

    def laid_out(self, definition: Definition, layout: Layout) -> Iterator[Choice]:
        """The choices for a definition that reads copies, and whose values may need one too."""
        choices: Iterable[Choice] = ()
        spent, axes = layout.cost, level_axes(definition)
        if layout.format == definition.format:
            choices = self.choices(replace(definition, expr=layout.expr))
        elif isinstance(layout.expr, Fold) and layout.expr.over not in self.shared:
            producer, read = turned_back(definition, layout)
            spent += self.choose(producer).placed.cost + self.model.copying(read.tensor)
            choices = [Choice(Candidate(read, 0.0, loops=tuple(map(Loop, axes))))]
        for choice in choices:
            placed = choice.placed
            yield replace(choice, placed=placed._replace(cost=placed.cost + spent, apart=placed.apart + spent))

    def choices(self, definition: Definition) -> Iterator[Choice]:
        axes, expr, dense = level_axes(definition), definition.expr, definition.format.is_dense
        target = Access(Operand("", definition.axes, definition.format), tuple(map(e.bare, definition.axes)))
        if isinstance(expr, Sweep):
            yield from self.sweeping(expr, definition, target)
            return
        if isinstance(expr, e.TopK) and not dense and axes[-1] is expr.over:
            for value in filter(None, (expr.value, self.walking(expr.value))):
                yield Choice(self.writing(definition, self.nest(value, axes, Setting())), top=expr.count)
            if self.automatic and equalities(presence(expr.value)) and not any(map(_is_unplaced, e.nodes(expr.value))):
                # The rows must come in turn, and only another order may be able to solve the equality.
                entries = self.stored(expr.value, Setting(axes), sparse=True)
                placed = self.nest(entries.expr, axes, Setting())
                placed = placed._replace(cost=placed.cost + entries.cost, apart=placed.apart + entries.apart)
                yield Choice(self.writing(definition, placed), top=expr.count)
            return
        own = not isinstance(expr, Fold) or expr.over not in self.shared or isinstance(definition, Intermediate)
        for variant in self.variants(expr) if own else [expr]:
            if isinstance(variant, DenseProduct) and dense and set(variant.free) == set(axes):
                yield from self.multiplying(variant, axes)
                if variant.order(axes) == axes:
                    continue
            if type(variant) is Fold and own and not variant.arg_index and set(variant.free) == set(axes):
                yield from self.as_one_fold(variant, definition, target)
                continue
            root = variant if isinstance(definition, Intermediate) and isinstance(variant, Fold) else None
            for order in self.orders(variant, Setting(), axes, (), target):
                placed = self.nest(variant, order, Setting(), self.lane_axes(definition, order), root)
                yield Choice(self.writing(definition, placed))

    def as_one_fold(self, node: Fold, definition: Definition, target: Access) -> Iterator[Choice]:
        """Where some order gives the entries as they are stored, a workspace could only sort them again."""
        axes, model = level_axes(definition), self.model
        may_ascend = self.automatic and not definition.format.is_dense
        ascending = ascending_order(node, axes, model.facts, model.size_name) if may_ascend else None
        for order in self.orders(node.body, Setting(), axes, node.over, target):
            placed = self.folding(node, order, definition)
            if not (ascending and isinstance(placed.expr, Fold) and placed.expr.fills_row):
                yield Choice(self.writing(definition, placed), node.operation)
        if ascending:
            placed = self.writing(definition, self.nest(node.body, ascending, Setting()), ascends=True)
            yield Choice(placed, node.operation, ascends=True)

    def sweeping(self, sweep: Sweep, definition: Definition, target: Access) -> Iterator[Choice]:
        """Each step is whole before it is stored, and the axes that it crosses lie inside it."""
        axes, over = level_axes(definition), sweep.over
        found = self.orders(sweep.step, Setting(), axes, (), target)
        legal = [order for order in found if set(order[: order.index(over)]).isdisjoint(sweep.crossed)]
        for order in legal or [e.distinct((over, *axes))]:
            lanes = [index for index in self.lane_axes(definition, order) if index is not over]
            placed = self.nest(sweep.step, order, Setting(), lanes)
            loops = (Loop(over, descends=True) if own.index is over and sweep.reverse else own for own in placed.loops)
            yield Choice(self.writing(definition, placed._replace(loops=tuple(loops))))

    def multiplying(self, node: DenseProduct, axes: Chain) -> Iterator[Choice]:
        """A dense definition as one call of BLAS, after storing the sides that it can't read in place."""
        if matrices := self.products.matrices(node, axes):
            sides = {side: self.stored(side, Setting(order)) for side, order in self.products.to_store(matrices)}
            left, right = (sides[side].expr if side in sides else side for side in (matrices.left, matrices.right))
            apart, loops = sum(side.cost for side in sides.values()), tuple(map(Loop, matrices.order))
            placed = Candidate(
                node.body.with_children((left, right)), self.products.cost(matrices) + apart, apart, loops
            )
            yield Choice(placed, ADD, matrices=replace(matrices, left=left, right=right))

    def lane_axes(self, definition: Definition, order: Chain) -> Chain:
        """The axis of a dense result that may run in lanes. Threads share the outermost loop, so not that one."""
        last = level_axes(definition)[-1:]
        return last if definition.format.is_dense and order[:1] != last else ()

    def folding(self, node: Fold, order: Chain, definition: Definition) -> Candidate:
        """A definition that is one fold, with its own loops among those of the result."""
        axes = level_axes(definition)
        split = max((n + 1 for n, index in enumerate(order) if index in axes), default=0)
        if not definition.format.is_dense and split > len(axes) and order[: len(axes) - 1] == axes[:-1]:
            inner = self.nested(node, order[len(axes) - 1 :], Setting(axes[:-1]), axes[-1])
            loops = self.nest(inner.expr, axes, Setting())
        else:
            lanes = self.lane_axes(definition, order) if reduces_in_lanes(node) else ()
            active = next((index for index in lanes if vectorisable(node.body, index)), None)
            inner = Candidate(node.body, 0.0)
            if split < len(order):
                trailing = replace(node, over=tuple(index for index in node.over if index in order[split:]))
                inner = self.nested(trailing, order[split:], Setting(order[:split], (), active), None)
            loops = self.nest(inner.expr, order[:split], Setting(), lanes if active else ())
        return loops._replace(cost=loops.cost + inner.cost, apart=loops.apart + inner.apart)

    def writing(self, definition: Definition, placed: Candidate, ascends: bool = False) -> Candidate:
        """Add what it takes to store the values."""
        axes, order = level_axes(definition), tuple(loop.index for loop in placed.loops)
        if definition.format.is_dense:
            cells = self.estimates.volume(axes) * self.machine.dense_cell
            strided = order[-1:] != axes[-1:] and not any(loop.lanes for loop in placed.loops)
            each = (len(order) > len(axes)) * self.machine.accumulate + strided * self.machine.strided_load
            writes = placed.points * each
            narrow = isinstance(definition.expr, Fold) and is_narrow(definition.expr.operation, placed.expr.dtype)
            if narrow and order[-1:] != axes[-1:] and not has_few_terms(definition, self.model.facts):
                writes *= self.machine.wide_totals
            if isinstance(definition.expr, Fold) and not definition.expr.operation.ignores_zero:
                writes *= self.machine.flagged_totals if len(order) > len(axes) else 1
            spent = placed.cost
            if axes and order[0] not in axes:  # threads that share a reduction each need a copy of the result
                spent, cells = spent * self.machine.private_work, cells * self.machine.private_cells
            return placed._replace(cost=spent + cells + writes)
        each = self.machine.append if ascends or order == axes else self.machine.sort
        return placed._replace(cost=placed.cost + placed.points * each)


def flat_order(loops: tuple[Loop, ...], body: Expr) -> Chain:
    """The loops of a nest and of the deepest nest inside it, outermost first."""
    order = tuple(loop.index for loop in loops)
    found = [order]
    for inner in e.outermost_of(body, ScheduledFold):
        depth = max((order.index(index) + 1 for index in inner.needs if index in order), default=0)
        row = {inner.row.own: inner.row.index} if inner.row else {}
        inside = [row.get(index, index) for index in flat_order(inner.loops, inner.body)]
        found.append(e.distinct((*order[:depth], *inside, *order[depth:])))
    return max(found, key=lambda chain: len({index.name for index in chain}))
