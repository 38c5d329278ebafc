"""Choosing the loop that threads share, and applying `tile` and `grid`."""

from dataclasses import replace

from numsparse.algebra import LOGICAL_OR
from numsparse.notation.expr import accesses, nodes
from numsparse.notation.sweeps import Sweep
from numsparse.plan.nests import LevelPath, Loop, ScheduledFold, paths, shown_name
from numsparse.plan.plan import Partition, Split, Stage, Tiling
from numsparse.plan.search.cost import CostModel
from numsparse.plan.stages.sweeps import independent_axes
from numsparse.runtime.threads.team import Threads


def _runs_a_fold_first(stage: Stage) -> bool:
    """Whether a fold runs before the first loop, so that every chunk would repeat it."""
    folds = (node for node in nodes(stage.body) if isinstance(node, ScheduledFold) and not node.needs)
    return any(node.row or node is not stage.body or not stage.body_is_own_fold for node in folds)


def _allowed(loops: tuple[Loop, ...], strategy: str) -> Loop | None:
    """The first loop whose storage a named strategy takes."""
    fitting = (loop for loop in loops if strategy.startswith("any-storage") or not loop.streams)
    return None if strategy == "none" else next(fitting, None)


def _eligible(stage: Stage, model: CostModel) -> tuple[Loop | None, str]:
    strategy, loops = model.options.parallel, stage.splittable_loops
    if strategy == "auto":
        short = len(loops) > 1 and model.estimates.size(loops[0].index) < model.machine.too_short_to_share
        if short and stage.target.format.is_dense and loops[1].index in stage.axes and not loops[1].solved:
            return loops[1], "the outermost loop is too short to share"
        return loops[0], "the outermost loop, when a call has enough work"
    found = _allowed(loops if "any-loop" in strategy else loops[:1], strategy)
    allows = f"parallel={strategy!r} allows"
    return found, f"the outermost loop that {allows}" if found else f"{allows} none"


def _weighing(stage: Stage, loop: Loop, model: CostModel) -> tuple[Partition, LevelPath | None]:
    """Cut by the entries of the largest operand that the loop runs down."""
    if model.options.partition != "balanced":
        return (Partition.EVEN if model.options.partition == "block" else Partition.CYCLIC), None
    sparse = [read for read in accesses(stage.body) if not read.tensor.format.is_dense and not read.tensor.view]
    for read in sorted(sparse, key=lambda read: -model.estimates.entries(read.tensor)):
        top, *below = paths(read)
        if top.whole_index(model.size_name) is loop.index:
            if top.level.coordinates:
                return Partition.STORED, top
            if top.level.full and below[0].level.weights:
                return Partition.ROWS, below[0]
    return Partition.EVEN, None


def _split_of_sweep(stage: Stage, sweep: Sweep, model: CostModel) -> Split | None:
    """Threads share an axis that the steps don't cross. Otherwise one takes the chunks in turn, if they ascend."""
    strategy, first = model.options.parallel, stage.loops[0]
    free = tuple(loop for loop in stage.loops if loop.index in independent_axes(sweep))
    if _runs_a_fold_first(stage):
        return None
    if strategy == "auto":
        # Inside the steps, each thread goes through all of them for its own few places.
        wide = (own for own in free if own is first or model.estimates.size(own.index) >= model.machine.wide_sweep)
        loop, threads = next(wide, None), Threads.AUTO
    else:
        loop, threads = (
            _allowed(tuple(own for own in free if own is first or "any-loop" in strategy), strategy),
            Threads.PRANGE,
        )
    if loop:
        cut, path = _weighing(stage, loop, model)
        return Split(loop.index, cut, threads, "no step depends on its other values", path, in_blocks=loop is not first)
    if first.descends or model.options.partition == "cyclic":
        return None
    cut, path = _weighing(stage, first, model)
    return Split(first.index, cut, Threads.NEVER, "the steps of a sweep come in order", path)


def _is_quick_test(stage: Stage, model: CostModel) -> bool:
    """Whether a stage only asks if any element of a few dense ones is true, as the test of a gather's range does."""
    is_test = not stage.axes and stage.operation == LOGICAL_OR and model.options.parallel == "auto"
    is_dense = all(read.tensor.format.is_dense for read in accesses(stage.body))
    return is_test and is_dense and model.estimates.measured and stage.work < model.machine.quick_work


def shared_out(stage: Stage, model: CostModel) -> Stage:
    """The stage with its split and tilings."""
    options, splittable_loops = model.options, stage.splittable_loops
    tiles, grids = dict(options.tile), dict(options.grid)
    named = [(loop.index, shown_name(loop.index) or "") for loop in splittable_loops]
    tilings = tuple(Tiling(x, tiles.get(n, 1), grids.get(n, ())) for x, n in named if n in tiles or n in grids)
    if stage.sweep:
        tilings = tuple(own for own in tilings if own.index is not stage.sweep.over)  # those would change nothing
        if not any(own.grid for own in tilings):
            return replace(stage, split=_split_of_sweep(stage, stage.sweep, model), tilings=tilings)
    is_whole = _is_quick_test(stage, model) or (options.parallel in ("auto", "none") and _runs_a_fold_first(stage))
    if not splittable_loops or (is_whole and not tilings):
        return stage
    loop, reason = _eligible(stage, model)
    threads = Threads.NEVER if loop is None else Threads.AUTO if options.parallel == "auto" else Threads.PRANGE
    gridded = [tiling.index for tiling in tilings if tiling.grid]
    if gridded:
        threads = {"none": Threads.NEVER, "auto": Threads.ALWAYS}.get(options.parallel, Threads.PRANGE)
        split = Split(gridded[0], Partition.CYCLIC, threads, "grid= deals it over processors")
    elif loop is None and _runs_a_fold_first(stage):
        return replace(stage, tilings=tilings)
    else:
        # A serial loop is cut into chunks too: they stay in cache after their check, and let Ctrl-C through.
        cut, path = _weighing(stage, loop or splittable_loops[0], model)
        split = Split((loop or splittable_loops[0]).index, cut, threads, reason, path)
    return replace(stage, split=split, tilings=tilings)
