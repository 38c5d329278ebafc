"""How one call's work falls on threads: the host's own teams and cuts, weighed by the arguments' entries."""

from __future__ import annotations

import functools
import heapq
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from numsparse.explain.wording import index_label
from numsparse.notation.expr import IndexVar, Operand, accesses
from numsparse.plan.plan import Launch, Partition, Stage
from numsparse.runtime.jit.entry import PINNED
from numsparse.runtime.threads.team import Team, split_evenly
from numsparse.storage.packed import Packed, entries


@dataclass(frozen=True)
class Load:
    """`per_thread` counts `unit`s: the entries of an argument, or the values of an index."""

    team: Team
    per_thread: tuple[float, ...] = ()
    unit: str = ""


def _argument(tensor: Operand) -> Operand | None:
    """The argument that a tensor is, or is a copy of."""
    original = tensor.original
    return None if original.producer else original


def _coordinates(stage: Stage, index: IndexVar, tensors: Mapping[str, Packed]) -> tuple[str, np.ndarray | None]:
    """The largest sparse argument that `index` subscripts, and where its entries lie along the index."""
    found = [
        (argument.name, axis)
        for read in accesses(stage.body)
        if (argument := _argument(read.tensor)) and not argument.format.is_dense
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


def load_of(launch: Launch, team: Team, tensors: Mapping[str, Packed], sizes: Mapping[str, int]) -> Load:
    """Each thread's part of a launch."""
    stage = launch.leader
    if stage.split is None or team.workers == 1:
        return Load(team)
    name, weights = _chunk_weights(team, stage, tensors, sizes)
    unit = f"entries of {name}" if name else f"values of {index_label(stage.split.index)}"
    return Load(team, _per_thread(team, weights), unit)
