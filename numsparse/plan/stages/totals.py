"""Giving the float32 sums of finished stages their 64-bit totals."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from numsparse.notation import expr as e
from numsparse.notation.dtypes import cast
from numsparse.notation.presence import presence
from numsparse.notation.program import Definition
from numsparse.plan.facts import Facts
from numsparse.plan.nests import Intermediate, ScheduledFold
from numsparse.plan.plan import Assembly, Stage
from numsparse.plan.precision import BLOCK, has_few_terms, is_narrow, total_dtype
from numsparse.storage.packed import is_coordinate_list
from numsparse.transform.bounds import bounds_on


def _with_blocks(stage: Stage) -> Stage:
    in_lanes = {loop.index for loop in stage.all_loops() if loop.lanes}

    def rule(node: e.Expr) -> e.Expr:
        if isinstance(node, ScheduledFold) and not node.row and in_lanes.intersection(node.free):
            return replace(node, block=BLOCK) if is_narrow(node.operation, node.dtype) else node
        return node

    return replace(stage, body=e.rewrite(stage.body, rule))


def _sums_in_memory(stage: Stage, facts: Facts) -> bool:
    """Whether more than a block of terms may be added to one place of a dense float32 target."""
    dtype, listed = stage.target.dtype, any(is_coordinate_list(read.tensor.format) for read in stage.unordered)
    narrow = stage.method is Assembly.DENSE and stage.accumulates and is_narrow(stage.operation, dtype)
    return narrow and (listed or not has_few_terms(stage.target.definition, facts))


def _adds_whole_rows(stage: Stage) -> bool:
    """Whether each step of the outer loops adds a whole row, and it is known when a row has had its last."""
    *outer, last = stage.loops or (None,)
    if not last or (last.index,) != stage.axes[-1:] or last.streams or last.solved or stage.tilings:
        return False
    bound = [loop.index for loop in outer]
    if last.index in stage.shared_indices or bounds_on(presence(stage.body), last.index, bound, loosely=True):
        return False
    leading = outer[: len(stage.axes) - 1]
    in_turn = tuple(loop.index for loop in leading) == stage.axes[:-1] and len(outer) > len(leading)
    return stage.is_private or (in_turn and not (stage.unordered and any(loop.streams for loop in leading)))


def with_wide_totals(
    stages: Sequence[Stage], facts: Facts, plan_stage: Callable[[e.Operand, Definition], Stage]
) -> list[Stage]:
    """A stage that sums in memory adds rows in blocks, or else fills a 64-bit temporary that one more stage rounds."""
    done: list[Stage] = []
    waiting: list[Stage] = []  # these can't join their sums' launch, and must not part the stages that can
    for stage in map(_with_blocks, stages):
        read = {tensor.original for tensor in stage.inputs}
        done += [rounding for rounding in waiting if rounding.target in read]
        waiting = [rounding for rounding in waiting if rounding.target not in read]
        if not _sums_in_memory(stage, facts):
            done.append(stage)
            continue
        if _adds_whole_rows(stage):
            done.append(replace(stage, block=BLOCK))
            continue
        target, sums = stage.target, stage.target.definition
        dtype = total_dtype(stage.operation, target.dtype)
        producer = Intermediate(sums.format, sums.axes, cast(sums.expr, dtype))
        totals = replace(target, name=f"{target.name}_total", dtype=dtype, producer=producer)
        rounded = cast(e.Access(totals, tuple(map(e.bare, sums.axes))), target.dtype)
        done.append(replace(stage, target=totals))
        (waiting if stage.is_private else done).append(plan_stage(target, replace(sums, expr=rounded)))
    return done + waiting
