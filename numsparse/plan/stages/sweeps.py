"""What a sweep allows of its stage: its steps come in order, and only indices that they don't cross are shared."""

from collections.abc import Sequence
from dataclasses import replace

from numsparse.errors import KernelError, Location
from numsparse.ir.statements import Unrolling
from numsparse.notation.expr import IndexVar, accesses, nodes
from numsparse.notation.folds import Fold
from numsparse.notation.presence import leaves, presence
from numsparse.notation.show import show
from numsparse.notation.sweeps import Sweep, reads_state
from numsparse.plan.nests import LevelPath, Loop, ScheduledFold, paths, shown_name
from numsparse.plan.options import Options
from numsparse.plan.plan import Stage
from numsparse.plan.search.cost import CostModel
from numsparse.plan.stages.unrolling import usual_length
from numsparse.runtime.threads.team import Threads


def _names(*indices: IndexVar) -> set[str | None]:
    return set(map(shown_name, indices))


def check_options(sweep: Sweep, options: Options, location: Location) -> None:
    """Raise KernelError for an option that would take the steps out of their order."""
    folds = (node for node in nodes(sweep.step) if isinstance(node, Fold) and reads_state(node))
    inside = _names(*(index for fold in folds for index in fold.over)) - _names(*sweep.free)
    inside |= _names(*sweep.crossed)
    order, over = () if isinstance(options.loop_order, str) else options.loop_order, shown_name(sweep.over)
    for option, names, barred in (
        ("loop_order", order[: order.index(over)] if over in order else (), inside),
        ("tile", dict(options.tile), _names(*sweep.crossed)),
        ("grid", dict(options.grid), _names(sweep.over, *sweep.crossed)),
    ):
        for name in barred.intersection(names):
            needs = "in order" if name == over else f"in order, each for all {name}"
            fault = f"{option}= would reorder the sweep over {show(sweep.over)}, whose steps must come {needs}"
            raise KernelError(
                f"{fault}; leave {name} out" if option != "loop_order" else f"{fault}; put {over} first", location
            )


def _with_pivot(loop: Loop, fold: ScheduledFold, stage: Stage, over: IndexVar, model: CostModel) -> Loop:
    """A total along a row stops at the diagonal, if it compares with that, or the step reads it."""
    walked, *others = (stream.storage for stream in loop.streams)
    is_total = len(fold.loops) == 1 and not fold.row and fold.operation.associative and fold.operation.identity
    if others or loop.lookups or not (is_total and isinstance(walked, LevelPath) and walked.level.coordinates):
        return loop
    tensor = walked.tensor
    if walked.whole_index(model.size_name) is not loop.index or tensor.view or tensor.format.repeats(walked.number):
        return loop
    lasts = (paths(read)[-1] for read in accesses(stage.body) if read.tensor is tensor)
    picks = next((path for path in lasts if path.parent is walked.parent and path.subscript.bare is over), None)
    compares = any(set(node.children) == {loop.index, over} for node in nodes(fold.body) if node.dtype.kind == "b")
    if not (picks or (compares and not any(walked in paths(read) for read in stage.unordered))):
        return loop
    # Only a loop that no other condition skips is sure to have seen the diagonal.
    is_certain = all(loop.index in leaf.free for leaf in leaves(presence(fold.body)))
    is_long = model.estimates.measured and usual_length(walked, model.estimates) >= model.machine.paired_fibre
    return replace(loop, pivot=over, picks=picks if is_certain else None, unrolling=Unrolling(1 + is_long, short=True))


def in_sweep(loop: Loop, in_lanes: Loop, fold: ScheduledFold | None, stage: Stage, model: CostModel) -> Loop:
    """A loop of a sweep, which elsewhere would be `in_lanes`."""
    assert stage.sweep
    if not fold:
        lanes = in_lanes.lanes if loop.index is not stage.sweep.over else None
        return replace(loop, lanes=lanes and replace(lanes, independent=True))
    if not (loop.streams and reads_state(fold)):
        return in_lanes
    # It takes no lanes of its own, as a gather would wait for the stores of the last steps.
    is_in_lanes = any(own.lanes for own in stage.loops)
    return loop if is_in_lanes else _with_pivot(loop, fold, stage, stage.sweep.over, model)


def with_serial_starts(stages: Sequence[Stage]) -> list[Stage]:
    """One thread copies the initial values of a sweep that one thread takes, which leaves them in its cache."""
    serial = (own for own in stages if not (own.split and own.split.threads))
    states = {own.sweep.state.tensor for own in serial if own.sweep}

    def started(stage: Stage) -> Stage:
        if stage.split and stage.split.threads is Threads.AUTO and stage.target in states and not stage.operations:
            return replace(stage, split=replace(stage.split, threads=Threads.NEVER, reason="one thread sweeps it next"))
        return stage

    return list(map(started, stages))


def independent_axes(sweep: Sweep) -> tuple[IndexVar, ...]:
    return tuple(index for index in sweep.state.free if index not in (sweep.over, *sweep.crossed))
