"""Fusing stages that share their outer loop, and placing copies, the checks of arguments and the watch for Ctrl-C."""

from collections.abc import Sequence
from dataclasses import replace

from numsparse.notation.expr import Access, Expr, Operand, accesses, distinct, outermost_of
from numsparse.plan.nests import Inverse, Loop, ScheduledFold, SizeName, Transposed, paths
from numsparse.plan.plan import Assembly, Check, Launch, Partition, Stage
from numsparse.plan.search.cost import Chain, repeats
from numsparse.storage.packed import counts_into_rows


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
    if (
        any(s.sweep for s in stages)
        or len({(size_name(s.split.index), s.split.threads) for s in stages if s.split}) > 1
    ):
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


def with_watch(launch: Launch, is_large: bool, quick_work: float) -> Launch:
    """Watch a launch for Ctrl-C where its team can't tell from the expected work whether it will be long."""
    slow = any(own.function and own.function.may_run_long for stage in launch.stages for own in stage.operations)
    uncertain = (
        (not s.split and s.work >= quick_work) or _rewalks(s.loops, s.body, ())
        for s in launch.stages
        if any(s.all_loops())
    )
    return replace(launch, watched=slow or (is_large and any(uncertain)))


def _needs_check(tensor: Operand) -> bool:
    """Whether an argument can be a caller's SciPy object, and not just one of our own tensors."""
    return tensor.producer is None and not tensor.view and tensor.format.is_scipy


def _tests_original(copy: Operand) -> bool:
    """Whether the making of a copy takes a caller's arrays as they are."""
    return isinstance(copy.producer, Transposed) and counts_into_rows(copy.original.format, copy.format)


def _direct_check(tensor: Operand, ordered: bool, launch: Launch, size_name: SizeName) -> Check:
    """The check of an argument that a launch's loops read."""
    reads = [(read, stage) for stage in launch.stages for read in accesses(stage.body) if read.tensor is tensor]
    if len(reads) == 1 and reads[0][1].tested_list is tensor and not ordered:
        return Check(tensor, False, True)
    one_pass = all(_runs_by_rows(stage) and not stage.counts_first for stage in launch.stages)
    top, *below = tensor.format.levels
    is_rows = top.full and len(below) == 1 and below[0].checks_rows
    return Check(tensor, ordered, one_pass and is_rows and all(follows_split(*pair, size_name) for pair in reads))


def with_checks(launches: Sequence[Launch], size_name: SizeName) -> list[Launch]:
    """Give each launch the copies and checks of what it is the first to read."""
    reads = [[(read, stage) for stage in launch.stages for read in accesses(stage.body)] for launch in launches]
    ordered = {read.tensor for pairs in reads for read, stage in pairs if read not in stage.unordered}
    ordered |= {own.original for own in ordered if isinstance(own.producer, Transposed) and not _tests_original(own)}
    done: set[Operand] = set()
    finished = []
    for launch, pairs in zip(launches, reads, strict=True):
        first, direct = launch.stages[0], distinct(read.tensor for read, _ in pairs)
        # A target that keeps the arrays of a copy needs one of its own.
        copies = tuple(own for own in direct if _is_copy(own) and (own not in done or first.method is Assembly.COPY))
        trusted = [copy.original for copy in copies if not _tests_original(copy)]
        checks = []
        for tensor in distinct((*(copy.original for copy in copies), *direct)):
            if not _needs_check(tensor) or tensor in done:
                continue
            if tensor in trusted:
                checks.append(Check(tensor, tensor in ordered, False))
            elif tensor in direct:
                checks.append(_direct_check(tensor, tensor in ordered, launch, size_name))
            else:
                checks.append(Check(tensor, False, False, by_copy=True))
        finished.append(replace(launch, checks=tuple(checks), copies=copies))
        # A copy doesn't tell whether its original was in order, and the loops may skip a list.
        lasting = (own for own in checks if not (own.by_copy or (own.fused and own.tensor is first.tested_list)))
        done.update(copies, (check.tensor for check in lasting))
    return finished
