"""Which rows of dense operands a loop over stored entries asks for before it needs them."""

import math
from dataclasses import replace

from numsparse.notation import expr as e
from numsparse.plan.nests import LevelPath, Loop, ScheduledFold, paths
from numsparse.plan.plan import Stage
from numsparse.plan.search.cost import CostModel
from numsparse.plan.stages.unrolling import usual_length


def with_prefetches(loop: Loop, fold: ScheduledFold | None, stage: Stage, model: CostModel) -> Loop:
    """The exit of a short fibre is mispredicted, which keeps the processor from running ahead to the next rows."""
    machine, estimates = model.machine, model.estimates
    path = loop.streams[0].storage if len(loop.streams) == 1 else None
    if not (isinstance(path, LevelPath) and path.level.coordinates and path.subscript.bare and not path.tensor.view):
        return loop
    is_plain = not (loop.guarded or loop.lookups or loop.unrolling.jam > 1 or stage.counts_first or stage.groups)
    if not (is_plain and estimates.measured and path.parent and usual_length(path, estimates) < machine.medium_fibre):
        return loop
    found = {}
    for read in e.accesses(fold.body if fold else stage.body):
        tensor = read.tensor
        if tensor.format.is_dense and len(tensor.dims) > 1 and not tensor.view:
            first, *rest = paths(read)
            row = estimates.volume([own.dim for own in rest]) * tensor.dtype.itemsize
            is_far = row * estimates.size(first.dim) > machine.cached_bytes
            if first.subscript.bare is loop.index and is_far and machine.cache_line <= row <= machine.whole_tile_bytes:
                found[tensor] = math.ceil(row / machine.cache_line)
    return replace(loop, prefetches=tuple(found.items()))
