"""Fusing stages that share their outer loop, and placing copies, the checks of arguments and the watch for Ctrl-C."""

from collections.abc import Sequence
from dataclasses import replace

from numsparse.notation.expr import Access, Expr, Operand, accesses, distinct, outermost_of
from numsparse.plan.nests import Inverse, Loop, ScheduledFold, SizeName, Transposed, paths
from numsparse.plan.plan import Assembly, Check, Launch, Partition, Stage
from numsparse.plan.search.cost import Chain, repeats


def _runs_by_rows(stage: Stage) -> bool:
    if not stage.split or stage.split.cut not in (Partition.EVEN, Partition.ROWS) or stage.tilings:
        return False
    return stage.splittable_loops[0].index is stage.split.index


def follows_split(read: Access, stage: Stage, size_name: SizeName) -> bool:
    """Whether a chunk reads only its own rows."""
    return bool(stage.split and read.subscripts and paths(read)[0].whole_index(size_name) is stage.split.index)


def _is_copy(tensor: Operand) -> bool:
    """Whether the host makes a tensor from the whole of another, between two launches."""
    return isinstance(tensor.producer, Transposed | Inverse)


def _can_join(group: Sequence[Stage], stage: Stage, size_name: SizeName) -> bool:
    stages = (*group, stage)
    if not all(_runs_by_rows(s) and s.method is Assembly.DENSE and not (s.is_private and s.axes) for s in stages):
        return False
    if len({(size_name(s.split.index), s.split.threads) for s in stages if s.split}) > 1:
        return False
    for read in accesses(stage.body):
        if _is_copy(read.tensor):
            return False
        for earlier in group:
            aligned = earlier.axes[:1] == earlier.shared_indices and follows_split(read, stage, size_name)
            if read.tensor in (earlier.target, earlier.flags) and not aligned:
                return False
    return True


def fused(launches: Sequence[Launch], size_name: SizeName) -> list[Launch]:
    """Join consecutive launches where each chunk needs only what the same chunk has computed."""
    joined: list[Launch] = []
    for launch in launches:
        may_join = joined and joined[-1].gather is None and launch.gather is None
        if may_join and _can_join(joined[-1].stages, launch.stages[0], size_name):
            joined[-1] = replace(joined[-1], stages=(*joined[-1].stages, *launch.stages))
        else:
            joined.append(launch)
    return joined


def _rewalks(loops: Sequence[Loop], body: Expr, bound: Chain) -> bool:
    """Whether a fibre is walked again for several outer points, so that a few long ones can multiply the work."""
    for loop in loops:
        if any(repeats(stream, bound) for stream in loop.streams):
            return True
        bound = (*bound, loop.index)
    folds = outermost_of(body, ScheduledFold)
    return any(_rewalks(fold.loops, fold.body, fold.needs) for fold in folds)


def with_watch(launch: Launch, is_large: bool) -> Launch:
    """Watch a launch for Ctrl-C where its team can't tell from the expected work whether it will be long."""
    slow = any(own.function and own.function.may_run_long for stage in launch.stages for own in stage.operations)
    uncertain = (not s.split or _rewalks(s.loops, s.body, ()) for s in launch.stages if any(s.all_loops()))
    return replace(launch, watched=slow or (is_large and any(uncertain)))


def _needs_check(tensor: Operand) -> bool:
    """Whether an argument can be a caller's SciPy object, and not just one of our own tensors."""
    return tensor.producer is None and not tensor.view and tensor.format.is_scipy


def with_checks(launches: Sequence[Launch], size_name: SizeName) -> list[Launch]:
    """Give each launch the copies and checks of what it is the first to read."""
    reads = [[(read, stage) for stage in launch.stages for read in accesses(stage.body)] for launch in launches]
    ordered = {read.tensor for pairs in reads for read, stage in pairs if read not in stage.unordered}
    ordered |= {tensor.original for tensor in ordered if isinstance(tensor.producer, Transposed)}
    done: set[Operand] = set()
    finished = []
    for launch, pairs in zip(launches, reads, strict=True):
        copies = distinct(read.tensor for read, _ in pairs if _is_copy(read.tensor))
        copied = [copy.original for copy in copies]
        checks = []
        for tensor in distinct((*copied, *(read.tensor for read, _ in pairs))):
            if _needs_check(tensor) and tensor not in done:
                one_pass = all(_runs_by_rows(stage) and not stage.counts_first for stage in launch.stages)
                by_rows = all(follows_split(read, stage, size_name) for read, stage in pairs if read.tensor is tensor)
                top, *below = tensor.format.levels
                is_rows = top.full and len(below) == 1 and below[0].checks_rows and tensor not in copied
                checks.append(Check(tensor, tensor in ordered, one_pass and by_rows and is_rows))
        finished.append(replace(launch, checks=tuple(checks), copies=tuple(c for c in copies if c not in done)))
        done.update(copies, (check.tensor for check in checks))
    return finished
