"""How many workers and chunks a loop gets, and where the chunks are cut. Compiled callers run this same code."""

import enum
from typing import NamedTuple

import numpy as np

from numsparse.runtime.jit.compiling import helper
from numsparse.runtime.jit.entry import CUTS, LAST, PINNED, WORKERS
from numsparse.runtime.threads.count import thread_count

# Work is in the planner's units: about one stored entry of SpMV, or a nanosecond.
THREADED_WORK = 50_000  # here a helper that must be woken about breaks even; one that still spins pays from 30,000
_CHUNK_WORK = 20_000
_CHUNKS_PER_WORKER = 16  # fewer chunks don't make SpMV faster
_WATCHED_WORK = 5_000_000  # skewed data can take far longer than was estimated
_LONG_WORK = 50_000_000
_LONG_CHUNK_WORK = 1_000_000
_MOST_CHUNKS = 1 << 12
_WORK_PER_PRIVATE = 2.5  # a worker needs this much work for each element of its own copy of the result
FEW_WORKERS = 4  # one thread that moves memory keeps up with this many that merge
_WHOLE = np.iinfo(np.int64).max


class Threads(enum.IntEnum):
    """When a loop is shared."""

    NEVER = 0
    AUTO = 1  # if that pays
    ALWAYS = 2
    PRANGE = 3  # always, and among Numba's threads


_NEVER, _AUTO, _ALWAYS, _PRANGE = map(int, Threads)


class Team(NamedTuple):
    """The workers and chunks of one loop. They depend on the work and the thread count alone, so results repeat."""

    schedule: np.ndarray
    workers: int
    chunks: int
    uses_prange: bool
    is_watched: bool  # for Ctrl-C
    is_long: bool  # so it runs in batches

    @property
    def cuts(self) -> np.ndarray:
        return self.schedule[CUTS:]


def new_team(work: float, threads: int, private: int, chunks: int, in_blocks: bool, watched: bool) -> Team:
    """A team for `work`, in which each worker has `private` elements to clear. `chunks` may fix their number.

    `in_blocks` gives each of a few workers one chunk, and `watched` listens for Ctrl-C however little work is expected.
    """
    is_shared = threads >= _ALWAYS or (threads == _AUTO and (work >= THREADED_WORK or chunks > 0))
    workers, is_long = thread_count() if is_shared else 1, work > _LONG_WORK
    if private and threads == _AUTO:
        workers = max(1, int(min(workers, work / (_WORK_PER_PRIVATE * private))))
    if in_blocks and workers <= FEW_WORKERS and not is_long:
        chunks = workers
    elif not chunks:
        rounds = int(min(_CHUNKS_PER_WORKER, work / (_CHUNK_WORK * workers)))
        chunks = workers * max(1, rounds, int(min(work / _LONG_CHUNK_WORK, _MOST_CHUNKS)) // workers)
    workers, schedule = min(workers, chunks), np.zeros(CUTS + chunks + 1, np.int64)
    schedule[WORKERS], schedule[PINNED], schedule[LAST], schedule[CUTS + chunks] = workers, private > 0, chunks, _WHOLE
    return Team(schedule, workers, chunks, threads == _PRANGE, watched or work > _WATCHED_WORK, is_long)


SOLO = new_team(0, _NEVER, 0, 0, False, False)


def form_team(
    work: float, threads: int = _AUTO, private: int = 0, chunks: int = 0, in_blocks: bool = False, watched: bool = False
) -> Team:
    """`new_team`, which a tiny call is spared."""
    if work < THREADED_WORK and threads < _ALWAYS and not (chunks or watched):
        return SOLO
    return new_team(work, threads, private, chunks, in_blocks, watched)


def split_evenly(team: Team, extent: int) -> None:
    """Give each chunk the same number of coordinates."""
    if team.chunks > 1:
        _cut_evenly(team.schedule, team.chunks, extent)


def split_rows(team: Team, extent: int, pos: np.ndarray, height: int) -> None:
    """Give each chunk the same number of rows plus entries. A row of `pos` spans `height` coordinates."""
    if team.chunks > 1:
        _cut_rows(team.schedule, team.chunks, pos, min(extent // height, len(pos) - 1), height)


def split_stored(team: Team, crd: np.ndarray) -> None:
    """Give each chunk the same number of stored coordinates; equal ones stay together."""
    for chunk in range(1, team.chunks if len(crd) else 0):
        team.schedule[CUTS + chunk] = crd[chunk * len(crd) // team.chunks]


@helper
def _cut_evenly(schedule: np.ndarray, chunks: int, extent: int) -> None:
    for chunk in range(1, chunks):
        schedule[CUTS + chunk] = extent // chunks * chunk + extent % chunks * chunk // chunks


@helper
def _cut_rows(schedule: np.ndarray, chunks: int, pos: np.ndarray, rows: int, height: int) -> None:
    # `pos` is not checked yet. Each search starts at the last cut, so the cuts ascend whatever it holds.
    total, first = pos[rows] + 2 * rows, 0
    for chunk in range(1, chunks):
        target, last = total * chunk // chunks, rows
        while first < last:
            middle = (first + last) >> 1
            if pos[middle] + 2 * middle < target:
                first = middle + 1
            else:
                last = middle
        schedule[CUTS + chunk] = first * height
