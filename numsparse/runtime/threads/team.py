"""How many workers and chunks a loop gets, and where the chunks are cut."""

from __future__ import annotations

from typing import Any

import numpy as np

from numsparse.runtime.jit.compiling import helper
from numsparse.runtime.jit.entry import CUTS, LAST, PINNED, WORKERS
from numsparse.runtime.threads.launch import thread_count

# Work is in the planner's units: about one stored entry of SpMV, or a nanosecond.
THREADED_WORK = 40_000
_CHUNK_WORK = 20_000
_CHUNKS_PER_WORKER = 16  # fewer chunks don't make SpMV faster
_WATCHED_WORK = 5_000_000  # skewed data can take far longer than was estimated
_LONG_WORK = 50_000_000
_LONG_CHUNK_WORK = 1_000_000
_MOST_CHUNKS = 1 << 12
FEW_WORKERS = 4  # one thread that moves memory keeps up with this many that merge
WHOLE = np.iinfo(np.int64).max


class Team:
    """The workers and chunks of one loop. They depend on the work and the thread count alone, so results repeat."""

    __slots__ = ("chunks", "is_long", "is_watched", "schedule", "threaded", "uses_prange", "work", "workers")

    def __init__(
        self, workers: int, chunks: int, pinned: bool = False, work: float = 0.0, uses_prange: bool = False
    ) -> None:
        self.workers, self.chunks, self.work, self.uses_prange = workers, chunks, work, uses_prange
        self.is_long, self.is_watched = work > _LONG_WORK, work > _WATCHED_WORK
        self.threaded = workers > 1
        self.schedule = schedule = np.zeros(CUTS + chunks + 1, np.int64)
        schedule[WORKERS], schedule[PINNED], schedule[LAST], schedule[-1] = workers, pinned, chunks, WHOLE

    @property
    def cuts(self) -> Any:
        return self.schedule[CUTS:]


SOLO = Team(1, 1)


def form_team(work: float, threads: str = "auto", private: int = 0, chunks: int = 0) -> Team:
    """A team for `work`. Each worker has `private` elements to clear.

    `threads` is "auto" (if they pay), "always", "prange" (always, and Numba's) or "never".
    """
    if work < THREADED_WORK and threads in ("auto", "never") and not chunks:
        return SOLO
    available = 1 if threads == "never" else thread_count()
    workers, chunks = team_size(work, available, private if threads == "auto" else 0, chunks)
    return Team(workers, chunks, private > 0, work, threads == "prange")


def team_size(work: float, workers: int, private: int, chunks: int) -> tuple[int, int]:
    """How many of some workers are worth their `private` elements, and into how many chunks the work is cut."""
    if private:
        workers = max(1, int(min(workers, work / (2 * private))))
    if not chunks:
        rounds = int(min(_CHUNKS_PER_WORKER, work / (_CHUNK_WORK * workers)))
        chunks = workers * max(1, rounds, int(min(work / _LONG_CHUNK_WORK, _MOST_CHUNKS)) // workers)
    return min(workers, chunks), chunks


def in_blocks(team: Team) -> Team:
    """The team with one chunk for each worker, unless it is large or its loop must run in batches."""
    if team.chunks == team.workers or team.workers > FEW_WORKERS or team.is_long:
        return team
    return Team(team.workers, team.workers, work=team.work, uses_prange=team.uses_prange)


def watched(team: Team) -> Team:
    """The team, listening for Ctrl-C however little work is expected."""
    team = Team(1, 1) if team is SOLO else team
    team.is_watched = True
    return team


def serialised(team: Team) -> Team:
    """The same chunks, for one worker."""
    alone = Team(1, team.chunks)
    alone.cuts[:] = team.cuts
    return alone


def split_evenly(team: Team, extent: int) -> Team:
    """Give each chunk the same number of coordinates."""
    if team.chunks > 1:
        _cut_evenly(team.schedule, team.chunks, extent)
    return team


def split_rows(team: Team, extent: int, pos: Any, height: int = 1) -> Team:
    """Give each chunk the same number of rows plus entries. A row of `pos` spans `height` coordinates."""
    if team.chunks > 1:
        _cut_rows(team.schedule, team.chunks, pos, min(extent // height, len(pos) - 1), height)
    return team


def split_stored(team: Team, crd: Any) -> Team:
    """Give each chunk the same number of stored coordinates; equal ones stay together."""
    if team.chunks > 1:
        team.cuts[1:-1] = crd[np.arange(1, team.chunks) * len(crd) // team.chunks] if len(crd) else 0
    return team


@helper
def _cut_evenly(schedule: Any, chunks: int, extent: int) -> None:
    for chunk in range(1, chunks):
        schedule[CUTS + chunk] = extent // chunks * chunk + extent % chunks * chunk // chunks


@helper
def _cut_rows(schedule: Any, chunks: int, pos: Any, rows: int, height: int) -> None:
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
