"""Which innermost loops run in SIMD lanes, besides those that the search has placed for that."""

from dataclasses import replace

from numsparse.algebra import ADD
from numsparse.ir.statements import Unrolling, VectorHint
from numsparse.notation import expr as e
from numsparse.plan.nests import Intermediate, LevelPath, Loop, ScheduledFold, paths
from numsparse.plan.plan import Assembly, Stage
from numsparse.plan.search.cost import CostModel
from numsparse.plan.search.simd import lane_bytes, spreads_over_lanes, vectorisable
from numsparse.plan.stages.unrolling import usual_length
from numsparse.storage.packed import is_compressed_rows

_ROW_LANES = 4  # in any dtype; eight waste too many on short rows


def _is_innermost(loop: Loop, fold: ScheduledFold | None, stage: Stage) -> bool:
    loops, body = (fold.loops, fold.body) if fold else (stage.loops, stage.body)
    inner = any(isinstance(node, ScheduledFold) and loop.index in node.free for node in e.nodes(body))
    return loop.index is loops[-1].index and not inner


def _takes_lanes(fold: ScheduledFold | None, stage: Stage) -> bool:
    """Whether the loop's values are reduced in any order, or stored at places that are known beforehand."""
    if fold:
        return spreads_over_lanes(fold) and not fold.row
    return stage.method in (Assembly.DENSE, Assembly.PATTERN) and not stage.block


def _can_overrun(path: LevelPath, varying: list[e.Expr], model: CostModel) -> bool:
    """Whether a matrix's rows are taken by an index of their own, and any of its columns is safe to read at."""
    rows = path.parent if is_compressed_rows(path.tensor.format) else None
    reads = (own for node in varying if isinstance(node, e.Access) for own in paths(node))
    return bool(rows and rows.whole_index(model.size_name)) and all(own.whole_index(model.size_name) for own in reads)


def _can_write_ahead(stage: Stage) -> bool:
    """Whether what a row's last tile stores in the next rows does no harm, as they come in turn and replace it.

    With `out=`, a result may be the very values of the argument whose pattern it has.
    """
    in_turn = stage.shared_indices in ((), stage.axes[:1]) and not (stage.tilings or stage.takes_rows_singly)
    if stage.method is not Assembly.PATTERN or not in_turn:
        return False
    return isinstance(stage.target.producer, Intermediate) or stage.pattern_reads[0].tensor.producer is not None


def _meets_lanes(fold: ScheduledFold | None, stage: Stage) -> bool:
    """Whether a stage has lanes already, unless this is a total for each row, which runs before them."""
    lanes = {loop.index for loop in stage.all_loops() if loop.lanes}
    if fold and fold.free and fold.free == tuple(loop.index for loop in stage.loops[:1]):
        return not lanes.isdisjoint((*fold.free, *fold.over))
    return bool(lanes)


def with_lanes(loop: Loop, fold: ScheduledFold | None, stage: Stage, model: CostModel) -> Loop:
    """A costly function pays for lanes on any loop. Cheap work does along short rows, or if it needs no gather."""
    body, machine = fold.body if fold else stage.body, model.machine
    is_plain = len(loop.streams) < 2 and not (loop.guarded or loop.solved or loop.lookups or loop.unrolling.seldom)
    if not (is_plain and model.estimates.measured and _is_innermost(loop, fold, stage) and _takes_lanes(fold, stage)):
        return loop
    path = loop.streams[0].storage if loop.streams else None
    if path and not (
        isinstance(path, LevelPath) and path.level.coordinates and path.subscript.bare and not path.tensor.view
    ):
        return loop
    if _meets_lanes(fold, stage) or not vectorisable(body, loop.index, path, gathers=True):
        return loop
    varying = [node for node in e.nodes(body) if loop.index in node.free]
    is_costly, size = any(map(stage.is_costly, varying)), lane_bytes(body, loop.index)
    flat, short = machine.flat_tile_bytes // size, machine.short_tile_bytes // size
    if not isinstance(path, LevelPath):
        is_long = model.estimates.size(loop.index) >= flat
        return replace(loop, lanes=VectorHint(flat)) if is_costly and is_long else loop
    gathers = any(isinstance(node, e.Access) and paths(node)[-1] is not path for node in varying)
    length = usual_length(path, model.estimates)
    if fold and not is_costly and (gathers or length < machine.long_fibre) and _can_overrun(path, varying, model):
        is_real_sum = fold.operation == ADD and fold.dtype.kind != "c"  # other totals take longer to join their lanes
        if length > machine.row_in_lanes * (1 if is_real_sum else 3):
            return replace(loop, unrolling=Unrolling(short=True, lanes=_ROW_LANES, overruns=True, joined_lanes=flat))
    is_short_map = not (fold or is_costly) and machine.row_in_lanes < length < machine.long_fibre
    if is_short_map and _can_write_ahead(stage) and _can_overrun(path, varying, model):
        lanes, joined = _ROW_LANES if length < machine.tiny_fibre else short, 0 if gathers else flat
        return replace(loop, unrolling=Unrolling(short=True, lanes=lanes, overruns=True, joined_lanes=joined))
    if fold and fold.dtype.kind == "c" and length >= machine.tiny_fibre:  # only lanes work on both parts at once
        return replace(loop, unrolling=Unrolling(short=True, lanes=short, joined_lanes=flat))
    if not is_costly and (gathers or not (fold or stage.method is Assembly.PATTERN)):
        return loop
    is_long, unrolling = length >= machine.long_fibre, loop.unrolling
    if is_costly or (fold and is_long):
        unrolling = Unrolling(short=True, lanes=flat // 2 if is_long else short)
    return replace(loop, unrolling=replace(unrolling, joined_lanes=flat))
