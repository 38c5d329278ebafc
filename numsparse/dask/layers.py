"""Graph layers that move no values: aligning an operand with a grid of blocks, and grouping partial results."""

import bisect
import functools
import itertools
import math
from collections.abc import Callable, Sequence

import dask.array as da
import numpy as np
from dask.base import tokenize
from dask.highlevelgraph import HighLevelGraph

from numsparse.dask.tasks import Chunk, cut, stack

Edges = tuple[int, ...]  # where the blocks of one axis start, and where the last ends
Task = Callable[[tuple[int, ...]], object]  # from the position of a block in its grid to the task that makes it
FAN_IN = 8


def edges_of(value: da.Array | Chunk) -> list[Edges]:
    """The edges of each axis of an operand. One that is no Dask array is a single block."""
    chunks = value.chunks if isinstance(value, da.Array) else [(length,) for length in value.shape]
    return [(0, *itertools.accumulate(map(int, lengths))) for lengths in chunks]


def refined(*several: Edges) -> Edges:
    """The coarsest blocks that no given edge runs through. Reaching them takes cuts only, and never a join."""
    edges = tuple(sorted(set().union(*several)))
    return edges if len(edges) > 1 else (0, 0)


def layer(name: str, grid: Sequence[Edges], task: Task, reads: list[da.Array], meta: Chunk | None = None) -> da.Array:
    """The Dask array whose block at each position is `task(position)`. Only a result needs a true `meta`."""
    positions = itertools.product(*(range(len(edges) - 1) for edges in grid))
    graph = HighLevelGraph.from_collections(name, {(name, *position): task(position) for position in positions}, reads)
    chunks = tuple(tuple(stop - start for start, stop in itertools.pairwise(edges)) for edges in grid)
    return da.Array(graph, name, chunks, meta=np.empty((0,) * len(grid)) if meta is None else meta)


def aligned(value: da.Array | Chunk, grid: Sequence[Edges]) -> da.Array:
    """An operand as a Dask array with these blocks, each of which lies inside one of its chunks."""
    own, is_lazy = edges_of(value), isinstance(value, da.Array)
    if is_lazy and own == list(grid):
        return value

    def piece(position: tuple[int, ...]) -> object:
        chunk, window = [], []
        for old, new, number in zip(own, grid, position, strict=True):
            chunk.append(min(bisect.bisect_right(old, new[number]), len(old) - 1) - 1)
            window.append(slice(new[number] - old[chunk[-1]], new[number + 1] - old[chunk[-1]]))
        if isinstance(value, da.Array):
            return functools.partial(cut, tuple(window)), (value.name, *chunk)
        return cut(tuple(window), value)

    return layer(f"align-{tokenize(value, grid)}", grid, piece, [value] if is_lazy else [])


def grouped(parts: da.Array, leading: int) -> da.Array:
    """Partial results, one for each block of the `leading` axes, in stacks of up to `FAN_IN` along one first axis."""
    origins = list(np.ndindex(parts.numblocks[:leading]))
    count = math.ceil(len(origins) / FAN_IN)
    groups = tuple(len(origins) * number // count for number in range(count + 1))

    def group(position: tuple[int, ...]) -> object:
        members = origins[groups[position[0]] : groups[position[0] + 1]]
        return stack, *((parts.name, *origin, *position[1:]) for origin in members)

    return layer(f"stack-{tokenize(parts, leading)}", [groups, *edges_of(parts)[leading:]], group, [parts])
