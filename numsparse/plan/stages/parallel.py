"""Choosing the loop that threads share, and applying `tile` and `grid`."""

from dataclasses import replace

from numsparse.algebra import LOGICAL_OR
from numsparse.notation.expr import accesses, nodes
from numsparse.plan.nests import LevelPath, Loop, ScheduledFold, paths, shown_name
from numsparse.plan.plan import Partition, Split, Stage, Tiling
from numsparse.plan.search.cost import CostModel
from numsparse.runtime.threads.team import Threads


def _runs_a_fold_first(stage: Stage) -> bool:
    """Whether a fold runs before the first loop, so that every chunk would repeat it."""
    folds = (node for node in nodes(stage.body) if isinstance(node, ScheduledFold) and not node.needs)
    return any(node.row or node is not stage.body or not stage.body_is_own_fold for node in folds)


def _eligible(stage: Stage, model: CostModel) -> tuple[Loop | None, str]:
    strategy, loops = model.options.parallel, stage.splittable_loops
    if strategy == "auto":
        short = len(loops) > 1 and model.estimates.size(loops[0].index) < model.machine.too_short_to_share
        if short and stage.target.format.is_dense and loops[1].index in stage.axes and not loops[1].solved:
            return loops[1], "the outermost loop is too short to share"
        return loops[0], "the outermost loop, when a call has enough work"
    candidates = () if strategy == "none" else loops if "any-loop" in strategy else loops[:1]
    found = next((loop for loop in candidates if strategy.startswith("any-storage") or not loop.streams), None)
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
