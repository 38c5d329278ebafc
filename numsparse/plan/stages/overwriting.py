"""Which arguments a result may be written over: those that are read only on the way to writing the same place."""

from numsparse.notation.expr import Access, Expr, Operand, accesses, distinct
from numsparse.plan.nests import ScheduledFold, paths
from numsparse.plan.plan import Assembly, Plan, Stage
from numsparse.plan.stages.launches import follows_split


def _reads_ahead_of_writes(expr: Expr, tensor: Operand, stage: Stage, plan: Plan, whole_row: bool = False) -> bool:
    """Each read is of the place being written, or of its row, in a fold that ends before that row is begun."""
    rows = stage.axes[:1]
    if isinstance(expr, Access) and expr.tensor is tensor:
        place = tuple(path.whole_index(plan.model.size_name) for path in paths(expr))
        if (place[:1] != rows) if whole_row else (place != stage.axes):
            return False
    if isinstance(expr, ScheduledFold) and expr.free == rows and len(stage.axes) > 1 and not stage.tilings:
        whole_row |= stage.loops[0].index is rows[0] and stage.shared_indices in ((), rows)
    return all(_reads_ahead_of_writes(child, tensor, stage, plan, whole_row) for child in expr.children)


def overwritable(plan: Plan, result: Operand) -> list[Operand]:
    """The arguments whose values may be the very array that `result` is written to."""
    number, stage = next((n, s) for n, own in enumerate(plan.launches) for s in own.stages if s.target is result)
    if result in plan.aliases.values():
        return []
    stages = [own for launch in plan.launches[number:] for own in launch.stages]
    beside, later = stages[: stages.index(stage)], stages[stages.index(stage) + 1 :]

    def is_safe(tensor: Operand) -> bool:
        if any(read.tensor.original is tensor for own in later for read in accesses(own.body)):
            return False
        before = [(read, own) for own in beside for read in accesses(own.body) if read.tensor is tensor]
        # Fused stages run chunk by chunk, so none may read what another chunk has already overwritten.
        by_rows = stage.shared_indices == stage.axes[:1]
        if not all(by_rows and follows_split(*pair, plan.model.size_name) for pair in before):
            return False
        if tensor not in (read.tensor for read in accesses(stage.body)):
            return not before
        if stage.method is Assembly.PATTERN:
            fits = tensor is stage.pattern_reads[0].tensor
        else:
            fits = tensor.format.is_dense and stage.writes_all_once and not stage.matrices
        return fits and _reads_ahead_of_writes(stage.body, tensor, stage, plan)

    tensors = distinct(read.tensor.original for own in plan.stages for read in accesses(own.body))
    return [own for own in tensors if not (own.producer or own.view) and own.dtype == result.dtype and is_safe(own)]
