"""How one call's work falls on threads: the driver's own teams and cuts, weighed by the arguments' entries."""

from __future__ import annotations

import functools
import heapq
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from numsparse.explain.wording import index_label
from numsparse.notation.expr import IndexVar, Operand, accesses
from numsparse.plan.plan import Launch, Partition, Stage
from numsparse.runtime.jit.entry import PINNED
from numsparse.runtime.threads.team import SOLO, Team, form_team, in_blocks, split_evenly, split_rows, split_stored
from numsparse.storage.packed import Packed, convert, entries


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


def _coordinates(stage: Stage, index: IndexVar, tensors: Mapping[str, Packed]) -> tuple[str, Any]:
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


def _cut(team: Team, stage: Stage, tensors: Mapping[str, Packed], extent: int) -> Any:
    """The chunks' limits. Those of a temporary are known only during the call, so they are taken as even."""
    assert stage.split
    path, cut = stage.split.path, stage.split.cut
    argument = path and _argument(path.tensor)
    if path and argument and cut in (Partition.ROWS, Partition.STORED):
        held = tensors[argument.name]
        held = held if argument is path.tensor else convert(held, path.tensor.format)
        arrays = list(held.levels())[path.number][2]
        if cut is Partition.ROWS:
            split_rows(team, extent, arrays[0], getattr(path.level, "height", 1))
        else:
            split_stored(team, arrays[-1])
    else:
        split_evenly(team, extent)
    return np.minimum(team.cuts, extent)


def _dealt(coordinates: Any, extent: int, tile: int, hands: int) -> Any:
    """How many coordinates each hand gets when tiles are dealt in turn; with None, all those below `extent`."""
    if coordinates is not None:
        return np.bincount(coordinates // tile % hands, minlength=hands).astype(float)
    rounds, rest = divmod(extent, tile * hands)
    return rounds * tile + np.clip(rest - np.arange(hands, dtype=float) * tile, 0, tile)


def _chunk_weights(team: Team, stage: Stage, tensors: Mapping[str, Packed], sizes: Mapping[str, int]) -> Any:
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
    if split.cut is Partition.POSITIONS and name:
        return name, np.diff(np.minimum(split_evenly(team, len(coordinates)).cuts, len(coordinates)))
    cuts = _cut(team, stage, tensors, extent)
    if not name:
        return name, np.diff(cuts)
    return name, np.bincount(np.searchsorted(cuts[1:-1], coordinates, "right"), minlength=team.chunks)


def _per_thread(team: Team, weights: Any) -> tuple[float, ...]:
    """Pinned chunks go round in turn. Otherwise, the thread that is free first takes the next one."""
    if team.schedule[PINNED]:
        return tuple(float(weights[worker :: team.workers].sum()) for worker in range(team.workers))
    busy = [(0.0, worker) for worker in range(team.workers)]
    for weight in weights.tolist():
        heapq.heapreplace(busy, (busy[0][0] + weight, busy[0][1]))
    return tuple(total for total, _ in sorted(busy, key=lambda pair: pair[1]))


def load_of(launch: Launch, work: float, tensors: Mapping[str, Packed], sizes: Mapping[str, int]) -> Load:
    """The team that the driver would form for `work` at the present thread count, and each thread's part."""
    stage = launch.leader
    if stage.split is None:
        return Load(SOLO)
    private = math.prod(sizes[axis.name] for axis in stage.copied_axes) if stage.copied_axes else 0
    team = form_team(work, stage.split.threads, private, stage.processors)
    team = in_blocks(team) if stage.split.in_blocks else team
    if not team.threaded:
        return Load(team)
    name, weights = _chunk_weights(team, stage, tensors, sizes)
    unit = f"entries of {name}" if name else f"values of {index_label(stage.split.index)}"
    return Load(team, _per_thread(team, weights), unit)
