"""Which work is worth a branch to avoid, and how each loop over stored entries takes its steps."""

from dataclasses import replace

from numsparse.notation import expr as e
from numsparse.notation.concatenation import boundaries
from numsparse.notation.presence import Condition, presence, required
from numsparse.plan.nests import LevelPath, Loop, ScheduledFold, Stream
from numsparse.plan.plan import Assembly, Stage
from numsparse.plan.search.cost import direct_nodes


def _can_step(stream: Stream, index: e.IndexVar) -> bool:
    """Whether a stream's next coordinate is at its next position, as a lattice's `while` loops need."""
    path = stream.storage
    if not isinstance(path, LevelPath):
        return True
    return not (stream.windowed or path.tensor.view) and path.subscript.is_consecutive(index)


def _is_erratic(loop: Loop, body: e.Expr) -> bool:
    """Whether a step of a lone stream may give nothing: a lookup or a test of values can fail, or it can meet fill."""
    tests = (leaf.condition for leaf in required(presence(body)) if isinstance(leaf, Condition))
    fills = any(isinstance(own.storage, LevelPath) and own.storage.level.holds_fill for own in loop.streams)
    return fills or bool(loop.lookups) or any(loop.index in test.free and e.accesses(test) for test in tests)


def _appends(loop: Loop, stage: Stage) -> bool:
    """Whether a stage's last loop turns a lone fibre or workspace into as many entries of its target."""
    has_room = stage.counts_first or (stage.method is Assembly.BOUND and stage.pattern_reads and not stage.diagonals)
    in_turn = len(loop.streams) == 1 or bool(boundaries(stage.body))
    lone = in_turn and (stage.counts_first or isinstance(loop.streams[0].storage, LevelPath))
    is_last = loop.index is stage.loops[-1].index
    return bool(has_room and lone and is_last and not (stage.top or _is_erratic(loop, stage.body)))


def with_steps(loop: Loop, fold: ScheduledFold | None, stage: Stage) -> Loop:
    """A loop of a stage or of one of its folds. An innermost one whose body is cheap runs that at every step."""
    loops, body = (fold.loops, fold.body) if fold else (stage.loops, stage.body)
    if not loop.streams:
        return loop
    repeated = (node for node in direct_nodes(body) if loop.index in node.free)
    return replace(
        loop,
        unrolling=replace(loop.unrolling, appends=not fold and _appends(loop, stage)),
        guarded=loop.guarded or not all(_can_step(stream, loop.index) for stream in loop.streams),
        branch_free=loop.index is loops[-1].index and not (e.can_raise(body) or any(map(stage.is_costly, repeated))),
        erratic=_is_erratic(loop, body),
    )
