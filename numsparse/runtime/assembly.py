"""The steps around the loops that fill a sparse result.

Each chunk writes its entries to its own span of the buffers; `spans` holds the start and stop of each.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from numsparse.runtime.jit.body import SharedBody
from numsparse.runtime.jit.compiling import helper
from numsparse.runtime.jit.pointer import move
from numsparse.runtime.memory import copied, require, taken
from numsparse.runtime.sorting import run_starts, sorting_order
from numsparse.runtime.spares import keep_spare, take_spare
from numsparse.runtime.status import DONE, NarrowIndexError
from numsparse.runtime.threads.launch import launch
from numsparse.runtime.threads.team import FEW_WORKERS, Team, serialised

NARROW_LIMIT = 2**31 - 1
_WORTH_KEEPING = 1 << 14


def new_spans(team: Team) -> Any:
    """Empty spans for the team's chunks."""
    return np.zeros(2 * team.chunks, np.int64)


def reserve(count: int, axes: int, index_type: Any, value_type: Any) -> list[Any]:
    """Buffers for `count` entries: one of coordinates per axis, then the values."""
    require(count, axes * np.dtype(index_type).itemsize + np.dtype(value_type).itemsize)
    if count > NARROW_LIMIT and index_type is np.int32:
        raise NarrowIndexError
    return [*[np.empty(count, index_type) for _ in range(axes)], np.empty(count, value_type)]


def reserve_bound(count: int, axes: int, index_type: Any, value_type: Any) -> list[Any]:
    """`reserve`, for buffers that `compact` will take."""
    spares = (
        [take_spare(count, dtype) for dtype in (*[index_type] * axes, value_type)] if count > _WORTH_KEEPING else [None]
    )
    return reserve(count, axes, index_type, value_type) if any(spare is None for spare in spares) else spares


@helper
def scan_spans(spans: Any) -> int:
    """Lay the spans end to end, keeping their lengths. Gives the total."""
    total = 0
    for chunk in range(len(spans) // 2):
        length = spans[2 * chunk + 1] - spans[2 * chunk]
        spans[2 * chunk], spans[2 * chunk + 1] = total, total + length
        total += length
    return total


def spans_of_pattern(spans: Any, team: Team, pos: Any) -> int:
    """Take the spans from the rows of a known result, in place of counting. Gives the total."""
    edges = pos[np.minimum(team.cuts, len(pos) - 1)]
    spans[::2], spans[1::2] = edges[:-1], edges[1:]
    return int(pos[-1])


def _gather_spans(lo: int, hi: int, chunk: int, worker: int, spans: Any, packed: Any, old: Any, new: Any) -> int:
    move(new, packed[2 * chunk], old, spans[2 * chunk], spans[2 * chunk + 1] - spans[2 * chunk])
    return DONE


def _gather_rows(
    lo: int,
    hi: int,
    chunk: int,
    worker: int,
    spans: Any,
    packed: Any,
    crd: Any,
    vals: Any,
    pos: Any,
    to: Any,
    into: Any,
) -> int:
    start, first, count = spans[2 * chunk], packed[2 * chunk], spans[2 * chunk + 1] - spans[2 * chunk]
    move(to, first, crd, start, count)
    move(into, first, vals, start, count)
    for row in range(lo, hi):
        pos[row + 1] -= start - first
    return DONE


_GATHER_SPANS = SharedBody(_gather_spans, written=(2, 3))
_GATHER_ROWS = SharedBody(_gather_rows, written=(2, 3, 4, 5, 6))


def _gather(team: Team, spans: Any, packed: Any, pos: Any, old: Sequence[Any], new: Sequence[Any]) -> None:
    if pos is None:
        for pair in zip(old, new, strict=True):
            launch(_GATHER_SPANS, team, 0, spans, packed, *pair)
    else:
        launch(_GATHER_ROWS, team, len(pos) - 1, spans, packed, *old, pos, *new)


def compact(team: Team, spans: Any, pos: Any, *buffers: Any) -> list[Any]:
    """Close the gaps between the chunks' spans, and give the entries, in buffers at most twice as long."""
    if team.chunks == 1:
        total = int(spans[1])
        return [buffer[:total] if 2 * total >= len(buffer) else copied(buffer[:total]) for buffer in buffers]
    packed = spans.copy()
    total = scan_spans(packed)
    if total == len(buffers[0]):
        return list(buffers)
    if 2 * total >= len(buffers[0]) and team.workers <= FEW_WORKERS:
        # A span may land on the one before it, so they move in turn.
        _gather(serialised(team), spans, packed, pos, buffers, buffers)
        return [buffer[:total] for buffer in buffers]
    exact = reserve(total, len(buffers) - 1, buffers[0].dtype, buffers[-1].dtype)
    _gather(team, spans, packed, pos, buffers, exact)
    for buffer in buffers:
        keep_spare(buffer)
    return exact


def sort_entries(sizes: tuple[int, ...], *buffers: Any) -> list[Any]:
    """Sort coordinate columns and their values. Gives the distinct coordinates, the values, and where runs start."""
    *columns, values = buffers
    order = sorting_order(columns, sizes)
    if order is not None:
        columns, values = [taken(column, order) for column in columns], taken(values, order)
    starts = run_starts(columns)
    if len(starts) < len(values):
        columns = [taken(column, starts) for column in columns]
    require(len(starts), 8)
    return [*columns, values, np.append(starts, len(values))]
