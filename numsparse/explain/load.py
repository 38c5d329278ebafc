"""How one call's work falls on threads: the host's own teams and cuts, weighed by the arguments' entries."""

import functools
import heapq
import math
from collections.abc import Mapping

import numpy as np

from numsparse.explain import svg
from numsparse.explain.document import Figure
from numsparse.explain.style import BLUE
from numsparse.explain.wording import index_label
from numsparse.notation.expr import IndexVar, accesses
from numsparse.plan.plan import Partition, Stage
from numsparse.runtime.jit.entry import PINNED
from numsparse.runtime.threads.team import Team, split_evenly
from numsparse.storage.packed import Packed, entries

_MOST_BARS, _BAR_LENGTH, _BAR_STEP, _BAR_CHARACTERS = 32, 260, 18, 40


def _coordinates(stage: Stage, index: IndexVar, tensors: Mapping[str, Packed]) -> tuple[str, np.ndarray | None]:
    """The largest sparse argument that `index` subscripts, or its copy, and where its entries lie along the index."""
    found = [
        (tensor.name, axis)
        for read in accesses(stage.body)
        if not (tensor := read.tensor.original).producer and not tensor.format.is_dense
        for axis, subscript in enumerate(read.subscripts)
        if subscript.bare is index
    ]
    if not found:
        return "", None
    name, axis = max(found, key=lambda pair: len(tensors[pair[0]].values))
    return name, entries(tensors[name])[0][axis].astype(np.int64)


def _dealt(coordinates: np.ndarray | None, extent: int, tile: int, hands: int) -> np.ndarray:
    """How many coordinates each hand gets when tiles are dealt in turn; with None, all those below `extent`."""
    if coordinates is not None:
        return np.bincount(coordinates // tile % hands, minlength=hands).astype(float)
    rounds, rest = divmod(extent, tile * hands)
    return rounds * tile + np.clip(rest - np.arange(hands, dtype=float) * tile, 0, tile)


def _chunk_weights(
    team: Team, stage: Stage, tensors: Mapping[str, Packed], sizes: Mapping[str, int]
) -> tuple[str, np.ndarray]:
    """The argument that weighs the chunks, if there is one, and the weight of each chunk."""
    split = stage.split
    assert split
    (name, coordinates), extent = _coordinates(stage, split.index, tensors), sizes[split.index.name]
    if split.cut is Partition.CYCLIC:
        grids = [tiling for tiling in stage.tilings if tiling.grid]
        tile = next((tiling.tile for tiling in stage.tilings if tiling.index is split.index), 1)
        weights = [_dealt(coordinates, extent, tile, math.prod(grids[0].grid) if grids else team.chunks)]
        for tiling in grids[1:]:
            size = sizes[tiling.index.name]
            weights.append(_dealt(None, size, tiling.tile, math.prod(tiling.grid)) / max(size, 1))
        return name, functools.reduce(np.multiply.outer, weights).ravel()
    if split.cut is Partition.POSITIONS and coordinates is not None:
        return name, np.diff(np.minimum(team.cuts, len(coordinates)))
    if not team.cuts[1:-1].any():  # it is cut by the entries of a temporary, which are taken as even
        split_evenly(team, extent)
    cuts = np.minimum(team.cuts, extent)
    if coordinates is None:
        return name, np.diff(cuts)
    return name, np.bincount(np.searchsorted(cuts[1:-1], coordinates, "right"), minlength=team.chunks)


def _per_thread(team: Team, weights: np.ndarray) -> tuple[float, ...]:
    """Pinned chunks go round in turn. Otherwise, the thread that is free first takes the next one."""
    if team.schedule[PINNED]:
        return tuple(float(weights[worker :: team.workers].sum()) for worker in range(team.workers))
    busy = [(0.0, worker) for worker in range(team.workers)]
    for weight in weights.tolist():
        heapq.heapreplace(busy, (busy[0][0] + weight, busy[0][1]))
    return tuple(total for total, _ in sorted(busy, key=lambda pair: pair[1]))


def load_figure(stage: Stage, team: Team, tensors: Mapping[str, Packed], sizes: Mapping[str, int], name: str) -> Figure:
    """A bar for each thread's part of the launch that `stage` leads."""
    assert stage.split
    argument, weights = _chunk_weights(team, stage, tensors, sizes)
    unit = f"entries of {argument}" if argument else f"values of {index_label(stage.split.index)}"
    loads = _per_thread(team, weights)
    busiest, excess = max(*loads, 1.0), max(loads) * len(loads) / max(math.fsum(loads), 1.0)
    caption = f"Load per thread for {name}, in {unit}; the busiest has {excess:.2f}x the mean"
    shapes, lines = [], []
    for thread, amount in enumerate(loads[:_MOST_BARS]):
        y, length = _BAR_STEP * (thread + 0.5) + 2, _BAR_LENGTH * amount / busiest
        shapes += [svg.label(2, y, f"thread {thread}", "start"), svg.box(68, y - 6, length, 12, BLUE, 2, tint=0.6)]
        shapes += [svg.label(74 + length, y, f"{amount:,.0f}", "start")]
        lines += [f"thread {thread:<3}{'#' * round(_BAR_CHARACTERS * amount / busiest)} {amount:,.0f}"]
    width = 80 + _BAR_LENGTH + len(f"{busiest:,.0f}") * svg.CHARACTER
    return Figure(caption, svg.drawing(width, _BAR_STEP * len(lines) + 4, caption, shapes), lines)
