"""The steps around the loops that fill a sparse result.

Each chunk writes its entries to its own span of the buffers; `spans` holds the start and stop of each.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from numsparse.runtime.jit.body import SharedBody
from numsparse.runtime.jit.compiling import helper
from numsparse.runtime.jit.pointer import move
from numsparse.runtime.memory import copied, require, taken
from numsparse.runtime.sorting import run_starts, sorted_entries
from numsparse.runtime.spares import keep_spare, take_spare
from numsparse.runtime.status import DONE, NarrowIndexError
from numsparse.runtime.threads.launch import launch
from numsparse.runtime.threads.team import FEW_WORKERS, Team, Threads, form_team

NARROW_LIMIT = 2**31 - 1
_WORTH_KEEPING, _WIDE_GAP = 1 << 14, 1 << 12
Arrays = Sequence[np.ndarray]


def reserve(count: int, *dtypes: DTypeLike) -> list[np.ndarray]:
    """Buffers for `count` entries: those of coordinates, then the values."""
    require(count, sum([np.dtype(dtype).itemsize for dtype in dtypes]))
    if count > NARROW_LIMIT and dtypes[0] is np.int32:
        raise NarrowIndexError
    return [np.empty(count, dtype) for dtype in dtypes]


def reserve_bound(count: int, *dtypes: DTypeLike) -> list[np.ndarray]:
    """`reserve`, for buffers that `compact` will take."""
    spares = [spare for dtype in dtypes if count > _WORTH_KEEPING and (spare := take_spare(count, dtype)) is not None]
    return spares if len(spares) == len(dtypes) else reserve(count, *dtypes)


@helper
def scan_spans(spans: np.ndarray) -> int:
    """Lay the spans end to end, keeping their lengths. Gives the total."""
    total = 0
    for chunk in range(len(spans) // 2):
        spans[2 * chunk], total = total, total + spans[2 * chunk + 1] - spans[2 * chunk]
        spans[2 * chunk + 1] = total
    return total


def spans_of_pattern(spans: np.ndarray, team: Team, pos: np.ndarray) -> int:
    """Take the spans from the rows of a known result, in place of counting. Gives the total."""
    edges = pos[np.minimum(team.cuts, len(pos) - 1)]
    spans[::2], spans[1::2] = edges[:-1], edges[1:]
    return int(pos[-1])


def _gather_spans(
    lo: int, hi: int, chunk: int, worker: int, spans: np.ndarray, packed: np.ndarray, old: np.ndarray, new: np.ndarray
) -> int:
    move(new, packed[2 * chunk], old, spans[2 * chunk], spans[2 * chunk + 1] - spans[2 * chunk])
    return DONE


def _gather_rows(
    lo: int, hi: int, chunk: int, worker: int, spans: np.ndarray, packed: np.ndarray,
    crd: np.ndarray, vals: np.ndarray, pos: np.ndarray, to: np.ndarray, into: np.ndarray,
) -> int:  # fmt: skip
    start, first, count = spans[2 * chunk], packed[2 * chunk], spans[2 * chunk + 1] - spans[2 * chunk]
    move(to, first, crd, start, count)
    move(into, first, vals, start, count)
    for row in range(lo, hi):
        pos[row + 1] -= start - first
    return DONE


def _close_gap(
    lo: int, hi: int, chunk: int, worker: int, spans: np.ndarray, crd: np.ndarray, vals: np.ndarray, pos: np.ndarray
) -> int:
    """Join two spans. An entry lands one gap's length back, so each worker moves its half of every such length."""
    gap = spans[2] - spans[1]
    for start in range(spans[2] + chunk * (gap // 2), spans[3], gap):
        count = min((gap + chunk) // 2, spans[3] - start)
        move(crd, start - gap, crd, start, count)
        move(vals, start - gap, vals, start, count)
    for row in range(lo, hi if chunk else lo):
        pos[row + 1] -= gap
    return DONE


_CLOSE_GAP = SharedBody(_close_gap, written=(1, 2, 3))
_GATHER_SPANS = SharedBody(_gather_spans, written=(2, 3))
_GATHER_ROWS = SharedBody(_gather_rows, written=(2, 3, 4, 5, 6))


def _gather(team: Team, spans: np.ndarray, packed: np.ndarray, pos: np.ndarray | None, old: Arrays, to: Arrays) -> None:
    if pos is None:
        for pair in zip(old, to, strict=True):
            launch(_GATHER_SPANS, team, 0, spans, packed, *pair)
    else:
        launch(_GATHER_ROWS, team, len(pos) - 1, spans, packed, *old, pos, *to)


def _sparing(buffers: Arrays, exact: list[np.ndarray]) -> list[np.ndarray]:
    """Keep buffers for the next call, once their entries are in `exact` copies."""
    for buffer in buffers:
        keep_spare(buffer)
    return exact


def compacts_in_place(team: Team, total: float, room: float) -> bool:
    return total == room or (2 * total >= room and team.workers <= FEW_WORKERS)


def compact(team: Team, spans: np.ndarray, pos: np.ndarray | None, buffers: Arrays) -> list[np.ndarray]:
    """Close the gaps between the chunks' spans, and give the entries, in buffers at most twice as long."""
    if team.chunks == 1:
        total = int(spans[1])
        if 2 * total >= len(buffers[0]):
            return [buffer[:total] for buffer in buffers]
        exact = [copied(buffer[:total]) for buffer in buffers]
        return _sparing(buffers, exact) if len(buffers[0]) > _WORTH_KEEPING else exact
    packed = spans.copy()
    total = scan_spans(packed)
    if total == len(buffers[0]):
        return list(buffers)
    if compacts_in_place(team, total, len(buffers[0])):
        if team.chunks == 2 and pos is not None and spans[0] == 0 and spans[2] - spans[1] > _WIDE_GAP:
            launch(_CLOSE_GAP, team, len(pos) - 1, spans, *buffers, pos)
        else:  # a span may land on the one before it, so they move in turn
            alone = form_team(0, Threads.NEVER, chunks=team.chunks)
            alone.cuts[:] = team.cuts
            _gather(alone, spans, packed, pos, buffers, buffers)
        return [buffer[:total] for buffer in buffers]
    exact = reserve(total, *(buffer.dtype for buffer in buffers))
    _gather(team, spans, packed, pos, buffers, exact)
    return _sparing(buffers, exact)


def trim_rows(pos: np.ndarray, buffers: Arrays) -> Arrays:
    """The entries of compressed rows, less any slack after the last."""
    total = pos[-1]
    return buffers if total == len(buffers[0]) else [buffer[:total] for buffer in buffers]


def sort_entries(sizes: tuple[int, ...], buffers: Arrays, threads: Threads = Threads.AUTO) -> list[np.ndarray]:
    """Sort coordinate columns and their values. Gives the distinct coordinates, the values, and where runs start."""
    columns, values = sorted_entries(buffers[:-1], buffers[-1], sizes, threads)
    starts = run_starts(columns)
    if len(starts) < len(values):
        columns = [taken(column, starts) for column in columns]
    require(len(starts), 8)
    return [*columns, values, np.append(starts, len(values))]
