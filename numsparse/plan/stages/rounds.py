"""Which loops of a masked product run in rounds: a few entries of a fibre at once, in SIMD lanes."""

from dataclasses import replace

from numsparse.notation import expr as e
from numsparse.notation.presence import Or, masks_in, presence
from numsparse.plan.nests import LevelPath, Loop, ScheduledFold, paths
from numsparse.plan.plan import Launch
from numsparse.plan.search.cost import CostModel
from numsparse.plan.search.simd import spreads_over_lanes, vectorisable
from numsparse.storage.packed import is_compressed_rows


def with_rounds(loop: Loop, fold: ScheduledFold | None, launch: Launch, model: CostModel) -> Loop:
    """For the cheap innermost loop of a scalar fold, where one row of a matrix meets the table of another fibre."""
    guide = loop.guide
    if not (fold and guide and loop.lookups == (guide,) and loop.branch_free and model.estimates.measured):
        return loop
    if fold.row or fold.block or not spreads_over_lanes(fold):
        return loop
    (stream,), needed = loop.streams, masks_in(presence(fold.body))
    path = stream.storage
    if not (isinstance(path, LevelPath) and is_compressed_rows(path.tensor.format)) or guide.tensor.format.has_fill:
        return loop
    if any(check.tensor is path.tensor and (check.fused or check.by_fibre) for check in launch.checks):
        return loop  # a round reads into the next fibre, which nobody may have checked
    reads = {paths(leaf)[-1]: leaf for leaf in needed if isinstance(leaf, e.Access)}
    if path not in reads or guide not in reads or any(isinstance(part, Or) for part in needed):
        return loop
    rest = e.substitute(fold.body, {reads[guide]: e.Const(1, reads[guide].dtype)})
    if not vectorisable(rest, loop.index, path, gathers=True):
        return loop
    return replace(loop, unrolling=replace(loop.unrolling, rounds=model.machine.round_lanes))
