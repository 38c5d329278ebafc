"""Which merges run in SIMD lanes, a batch of entries at a time."""

from dataclasses import replace

from numsparse.notation import expr as e
from numsparse.notation.presence import masks_in, presence
from numsparse.plan.nests import Batches, LevelPath, Loop, ScheduledFold, Stream
from numsparse.plan.plan import Stage
from numsparse.plan.search.cost import CostModel
from numsparse.plan.sites import sites_of
from numsparse.plan.stages.unrolling import usual_length
from numsparse.runtime.intrinsics.merging import KEY_BITS
from numsparse.transform.bounds import bounds_on

_MOST_OPERANDS = 12
_ROW_BITS = 10, 7, 4, 0  # few choices, so that calls of many sizes share their code


def _plain_level(stream: Stream, loop: Loop, model: CostModel) -> LevelPath | None:
    """A last level whose positions are those of the values, and whose coordinates are the loop's."""
    path = stream.storage
    if not isinstance(path, LevelPath) or stream.windowed or path.tensor.view:
        return None
    level, format = path.level, path.tensor.format
    listed = level.offsets and level.coordinates and level.contiguous and not format.has_fill
    is_last = path.number == len(format.levels) - 1 and not format.repeats(path.number)
    return path if listed and is_last and path.whole_index(model.size_name) is loop.index else None


def _row_index(levels: list[LevelPath], loop: Loop, body: e.Expr, stage: Stage, model: CostModel) -> e.IndexVar | None:
    """The index of the enclosing loop, if that takes every row of each operand in turn, and whole."""
    parents = [path.parent for path in levels if path.parent and path.number == 1 and path.parent.level.full]
    row, *others = {parent.whole_index(model.size_name) for parent in parents} or {None}
    if row is None or others or len(parents) < len(levels) or loop.index in stage.shared_indices:
        return None
    encloses = all(site.outer[-1:] == (row,) for site in sites_of(stage) if site.loop.index is loop.index)
    skips = any(own.streams or own.solved for own in stage.all_loops() if own.index is row)
    masked = any(mask.free == (row,) and not isinstance(mask, ScheduledFold) for mask in masks_in(presence(stage.body)))
    narrowed = bounds_on(presence(body), loop.index, (row,), loosely=True)
    return row if encloses and not (skips or masked or narrowed) else None


def with_batches(loop: Loop, fold: ScheduledFold | None, stage: Stage, model: CostModel) -> Loop:
    """A loop of a stage or of one of its folds, before a large lattice makes it a guarded merge."""
    machine, (loops, body) = model.machine, (fold.loops, fold.body) if fold else (stage.loops, stage.body)
    is_wanted = machine.permutes_lanes and model.estimates.measured and model.options.merge == "auto"
    if stage.takes_rows_singly or not (
        is_wanted and 1 < len(loop.streams) <= _MOST_OPERANDS and loop.index is loops[-1].index
    ):
        return loop
    if not (fold or stage.target.format.is_dense) and isinstance(presence(body), e.Access):
        return loop  # the target may copy that pattern, and a batch doesn't tell where its entries lie
    levels = [path for stream in loop.streams if (path := _plain_level(stream, loop, model))]
    if len(levels) < len(loop.streams) or loop.guarded or loop.lookups or any(own.lanes for own in stage.all_loops()):
        return loop
    # A key must leave one coordinate unused, to pad with.
    size = model.facts.bound(levels[0].dim)
    row_bits = next((bits for bits in _ROW_BITS if 0 < size < 1 << KEY_BITS - len(levels) - bits), None)
    if row_bits is None:
        return loop
    row = _row_index(levels, loop, body, stage, model) if row_bits else None
    rows = min(1 << row_bits, machine.batch_rows) if row else 1
    *shorter, longest = sorted(usual_length(path, model.estimates) for path in levels)
    if rows * sum(shorter, longest) < machine.worth_a_batch or longest > machine.lopsided_merge * sum(shorter):
        return loop
    row_shift = KEY_BITS - row_bits if row else KEY_BITS
    return replace(loop, batches=Batches(machine.batch_entries, machine.batch_piece, rows, row_shift, row))
