"""Launching a body: on how many threads, on which, and in batches if it is long."""

import time

from numsparse.runtime.jit.body import Body, SharedBody
from numsparse.runtime.jit.entry import FIRST, LAST, RUNNER
from numsparse.runtime.status import ERRORS
from numsparse.runtime.threads import openmp, pool
from numsparse.runtime.threads.count import limits
from numsparse.runtime.threads.interrupts import watching_for_interrupts
from numsparse.runtime.threads.numba_threads import prange_runner
from numsparse.runtime.threads.team import SOLO, Team

_BATCH_SECONDS = 0.2
_ALONE: tuple[object, ...] = (SOLO.schedule,)


def runner_of(team: Team) -> int:
    """The address of the function that runs a team's workers side by side."""
    if team.workers <= limits.openmp_threads and (runner := openmp.runner()):
        return runner
    return (team.uses_prange and prange_runner()) or pool.runner_for(team.workers)


def launch(body: Body | SharedBody, team: Team, *arguments: object) -> None:
    """Run `body` on each of the team's chunks of a range, whose length comes first in `arguments`."""
    if team is SOLO:  # tiny calls notice each step here
        status = body.entry(*(_ALONE + arguments))
    else:
        if team.workers > 1:
            team.schedule[RUNNER] = runner_of(team)
        status = _watch(body, team, arguments) if team.is_watched else body.entry(team.schedule, *arguments)
    if status:
        raise ERRORS[status]()


@watching_for_interrupts()
def _watch(body: Body | SharedBody, team: Team, arguments: tuple[object, ...]) -> int:
    """A program's own signal handlers run between batches. Whole rounds let pinned workers keep their chunks."""
    if not team.is_long:
        return body.entry(team.schedule, *arguments)
    schedule, first, rounds, status = team.schedule, 0, 2, 0
    while first < team.chunks and not status:
        last = min(first + rounds * team.workers, team.chunks)
        schedule[FIRST], schedule[LAST] = first, last
        started = time.perf_counter()
        status = body.entry(schedule, *arguments)
        elapsed = time.perf_counter() - started
        limits.seconds_left -= elapsed if first else 0.0  # the first batch may compile
        if limits.seconds_left < 0:
            raise TimeoutError("the call ran past its time limit")
        pace = _BATCH_SECONDS / max(elapsed, 1e-6)
        first, rounds = last, max(1, int(rounds * min(pace, 8)))
    return status
