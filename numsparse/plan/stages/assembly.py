"""Choosing how a stage stores its values."""

import math
from dataclasses import replace

from numsparse.notation.expr import Access, Apply, accesses, nodes
from numsparse.notation.presence import ALWAYS, Condition, Leaf, fold_formula, presence, required
from numsparse.plan.nests import ScheduledFold, Transposed, paths, reads_flags
from numsparse.plan.plan import Assembly, Partition, Stage
from numsparse.plan.search.cost import CostModel
from numsparse.plan.stages.flags import extreme_of
from numsparse.transform.bounds import bounds_on
from numsparse.transform.sweeps import Start

Bound = tuple[Access | Condition, ...] | None


def _is_plain(read: Access, stage: Stage) -> bool:
    """Whether each entry of a read is met at most once, for one place of the target."""
    indices = {path.subscript.bare for path in paths(read) if path.subscript.bare}
    return not read.tensor.format.is_dense and not read.tensor.view and indices.issuperset(stage.axes)


def _has_pattern_of(read: Access, stage: Stage, model: CostModel) -> bool:
    return _is_plain(read, stage) and not read.tensor.format.has_fill and _has_levels_of(read, stage, model)


def _only_copies(stage: Stage, model: CostModel) -> bool:
    """Whether the target is a converted operand as it stands, and no option asks for loops."""
    read, is_plain = stage.body, not (stage.accumulates or stage.top or stage.flags or stage.tilings)
    if not (is_plain and isinstance(read, Access) and isinstance(read.tensor.producer, Transposed)):
        return False
    return model.options.parallel in ("auto", "none") and _has_levels_of(read, stage, model)


def _has_levels_of(read: Access, stage: Stage, model: CostModel) -> bool:
    levels = [(path.level.layout, path.whole_index(model.size_name)) for path in paths(read)]
    return levels == [(level.layout, x) for level, x in zip(stage.target.format.levels, stage.axes, strict=True)]


def _is_diagonal(leaf: Condition, stage: Stage) -> bool:
    """Whether a condition leaves at most one entry in each row of a matrix."""
    return len(stage.axes) == 2 and any(own.exact for own in bounds_on(leaf, stage.axes[1], stage.axes[:1]))


def _bound(stage: Stage, model: CostModel) -> Bound:
    """Reads and diagonals that have, between them, an entry for each entry of the target."""

    def of_leaf(leaf: Leaf) -> Bound:
        if isinstance(leaf, Condition) and leaf not in required(presence(stage.body)):
            return (leaf,) if _is_diagonal(leaf, stage) else None
        if not (isinstance(leaf, Access) and _is_plain(leaf, stage)):
            return None
        aligned = paths(leaf)[0].whole_index(model.size_name) is stage.axes[0]
        return (leaf,) if aligned and all(path.level.contiguous for path in paths(leaf)) else None

    def entries(leaf: Access | Condition) -> float:
        return model.estimates.entries(leaf.tensor) if isinstance(leaf, Access) else model.estimates.size(stage.axes[0])

    def tightest(parts: list[Bound]) -> Bound:
        bounded = (part for part in parts if part is not None)
        return min(bounded, key=lambda bound: sum(map(entries, bound)), default=None)

    def together(parts: list[Bound]) -> Bound:
        return None if None in parts else tuple(dict.fromkeys(read for part in parts for read in part or ()))

    return fold_formula(presence(stage.body), of_leaf, tightest, together)


def _writes_all_once(stage: Stage, model: CostModel) -> bool:
    """Whether nothing would be saved by skipping places of a dense target."""
    conditions = (leaf for leaf in required(presence(stage.body)) if isinstance(leaf, Condition))
    costs = (
        node.operation.cost if isinstance(node, Apply) else math.inf
        for node in nodes(stage.body)
        if isinstance(node, Apply | ScheduledFold)
    )
    is_cheap = max(costs, default=0) <= model.machine.worth_a_branch
    tests = (leaf for leaf in conditions if not (is_cheap and reads_flags(leaf.condition)))
    prunes = any(set(leaf.free) <= set(stage.axes) for leaf in tests)
    return not (stage.accumulates or stage.flags or prunes or any(loop.streams or loop.solved for loop in stage.loops))


def with_method(stage: Stage, model: CostModel) -> Stage:
    """The stage with its way of storing values."""
    order, split = tuple(loop.index for loop in stage.loops), stage.split
    confined = {tiling.index for tiling in stage.tilings} | set(stage.shared_indices)
    if stage.ascends and confined <= {order[0]} and not (split and split.cut is Partition.CYCLIC):
        return replace(stage, method=Assembly.COUNT)
    accumulates = stage.accumulates or not confined.union(order) <= set(stage.axes)
    stage = replace(stage, accumulates=accumulates)
    if stage.sweep:
        return replace(stage, writes_all_once=True)
    if _only_copies(stage, model) and not isinstance(stage.target.producer, Start):  # whose array is its sweep's
        return replace(stage, method=Assembly.COPY, pattern_reads=accesses(stage.body), split=None)
    if stage.target.format.is_dense:
        once, volume = _writes_all_once(stage, model), model.estimates.volume(stage.axes)
        by_rows = split is not None and split.cut is not Partition.CYCLIC and stage.axes[:1] == (split.index,)
        small = not model.estimates.measured or volume <= model.machine.cleared_by_workers
        can_clear = bool(stage.axes) if stage.is_private else by_rows and not once
        extreme = extreme_of(stage.target) if can_clear and accumulates and stage.flags else None
        if extreme and extreme == stage.operation and extreme.identity:
            return replace(stage, clears_by_chunk=True, start=extreme.identity(stage.target.dtype))
        return replace(stage, writes_all_once=once, clears_by_chunk=small and can_clear)
    where = presence(stage.body)
    if not accumulates and not stage.top and isinstance(where, Access) and _has_pattern_of(where, stage, model):
        return replace(stage, method=Assembly.PATTERN, pattern_reads=(where,))
    if order != stage.axes or not confined <= {order[0]} or (split and split.cut is Partition.CYCLIC):
        return replace(stage, method=Assembly.SORT)
    if stage.top:
        rows, entries = model.estimates.volume(order[:-1]), model.estimates.entries(stage.target)
        fits = model.estimates.affordable(rows) and entries <= model.machine.longest_top * rows
        return replace(stage, method=Assembly.BOUND if fits else Assembly.COUNT)
    bound = _bound(stage, model) or ()
    reads = tuple(leaf for leaf in bound if isinstance(leaf, Access))
    diagonals, rows_fit = len(bound) - len(reads), model.estimates.affordable(model.estimates.size(order[0]))
    if not (where is ALWAYS or (reads and not diagonals) or (rows_fit and (reads or len(order) == 1))):
        return replace(stage, method=Assembly.COUNT)
    if reads and split and not any(isinstance(node, ScheduledFold) for node in nodes(stage.body)):
        stage = replace(stage, split=replace(split, in_blocks=True))
    return replace(stage, method=Assembly.BOUND, pattern_reads=reads, diagonals=diagonals)
