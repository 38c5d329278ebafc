"""Which rows of operands a loop over stored entries asks for before it needs them."""

import math
from collections.abc import Iterator
from dataclasses import replace

from numsparse.notation import expr as e
from numsparse.plan.nests import LevelPath, Loop, ScheduledFold, paths
from numsparse.plan.plan import Stage
from numsparse.plan.search.cost import CostModel
from numsparse.plan.stages.unrolling import usual_length
from numsparse.storage.packed import is_compressed_rows


def _fibres_into_row(loop: Loop, fold: ScheduledFold | None, model: CostModel) -> Iterator[LevelPath]:
    """The rows of large matrices that a loop's coordinates pick, and that the next adds to a workspace."""
    if fold and fold.row and not fold.row.distinct and [own.index for own in fold.loops[-2:-1]] == [loop.index]:
        for stream in fold.loops[-1].streams:
            path = stream.storage
            if isinstance(path, LevelPath) and is_compressed_rows(path.tensor.format) and not path.tensor.view:
                size = model.estimates.entries(path.tensor) * (path.tensor.dtype.itemsize + 4)
                if path.subscripts[0].bare is loop.index and size > model.machine.cached_bytes:
                    yield path


def with_prefetches(loop: Loop, fold: ScheduledFold | None, stage: Stage, model: CostModel) -> Loop:
    """The exit of a short fibre is mispredicted, which keeps the processor from running ahead to the next rows."""
    machine, estimates = model.machine, model.estimates
    path = loop.streams[0].storage if len(loop.streams) == 1 else None
    if not (isinstance(path, LevelPath) and path.level.coordinates and path.subscript.bare and not path.tensor.view):
        return loop
    if estimates.measured and path.level.contiguous and not (loop.guarded or path.level.block):
        loop = replace(loop, later_fibres=tuple(_fibres_into_row(loop, fold, model)))
    is_unrolled = loop.unrolling.jam > 1 or loop.unrolling.overruns
    is_plain = not (loop.guarded or loop.lookups or is_unrolled or stage.counts_first or stage.groups)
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
