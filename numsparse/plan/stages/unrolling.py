"""Which sparse loops we unroll and jam, and which LLVM must leave as they are."""

from dataclasses import replace

from numsparse.ir.statements import Unrolling
from numsparse.notation import expr as e
from numsparse.plan.estimates import Estimates
from numsparse.plan.nests import Inverse, LevelPath, Loop, ScheduledFold
from numsparse.plan.plan import Stage
from numsparse.plan.search.cost import CostModel


def usual_length(path: LevelPath, estimates: Estimates) -> float:
    tensor = path.tensor
    fibres = estimates.volume(tensor.dims[axis] for axis in tensor.format.order[: path.number])
    return estimates.entries(tensor) / fibres


def _jams(loop: Loop, body: e.Expr, stage: Stage) -> bool:
    """Whether to combine several entries before touching the accumulator.

    A scalar accumulator is a chain of dependent steps, and one in memory a load and a store for each entry.
    """
    if len(loop.streams) > 1 or loop.guarded or loop.lookups or body.dtype.kind == "c":
        return False
    if isinstance(body, ScheduledFold) and loop in body.loops:
        scalar = not (body.row or any(other.lanes for other in stage.all_loops()))
        return scalar and body.operation.associative and loop is body.loops[-1]
    return stage.loops[-2:-1] == (loop,) and bool(stage.loops[-1].lanes) and loop.index not in stage.axes


def _can_peel(loop: Loop, body: e.Expr, model: CostModel) -> bool:
    """Whether a loop walks only the inverse of a vector, whose first position holds a coordinate in any case.

    It must be an inner loop of a fold: a target has no room for a step that meets no entry, and the loop around it
    no longer polls for Ctrl-C.
    """
    if not (isinstance(body, ScheduledFold) and loop in body.loops[1:]):
        return False
    path, *others = (stream.storage for stream in loop.streams)
    inverts = isinstance(path, LevelPath) and isinstance(path.tensor.producer, Inverse) and len(path.tensor.dims) == 2
    return inverts and not others and model.estimates.measured and loop.index.name not in model.facts.empty


def unrolled(loop: Loop, body: e.Expr, stage: Stage, model: CostModel) -> Loop:
    machine, estimates = model.machine, model.estimates
    lengths = [usual_length(own.storage, estimates) for own in loop.streams if isinstance(own.storage, LevelPath)]
    if not lengths:
        return replace(loop, unrolling=Unrolling(short=bool(loop.streams)))
    if len(lengths) == 2 and estimates.measured:
        return replace(loop, reads_ahead=True, unrolling=Unrolling(short=max(lengths) < machine.long_fibre))
    length = max(lengths)
    if length < machine.peeled_fibre and _can_peel(loop, body, model):
        return replace(loop, unrolling=Unrolling(short=True, seldom=True))
    if not (estimates.measured and _jams(loop, body, stage)):
        return replace(loop, unrolling=Unrolling(short=length < machine.long_fibre))
    tiny = 1 < length < machine.tiny_fibre  # on longer fibres, a masked last group gains nothing
    return replace(loop, unrolling=Unrolling(4 if tiny or length >= machine.medium_fibre else 2, tiny, short=True))
