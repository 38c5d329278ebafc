"""Launching a body on Numba's threads, safely under fork, concurrent callers and Ctrl-C."""

from __future__ import annotations

import contextlib
import functools
import math
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numba
from numba import prange
from numba.np.ufunc import parallel as numba_pool

from numsparse.runtime import cache
from numsparse.runtime.entry import DRIVER, FIRST, IDLE, LAST, call_task
from numsparse.runtime.interrupts import watching_for_interrupts
from numsparse.runtime.jit import cacheable_dispatcher, compile_cached
from numsparse.runtime.status import ERRORS

_BATCH_SECONDS = 0.2
_STALL_SECONDS, _PATIENCE_SECONDS, _REST_SECONDS = 0.002, 0.1, 0.5

_FORKED_WITHOUT_EXEC = 0x40


def _is_forked() -> bool:
    """Whether this process is a fork of another; only Linux tells."""
    with contextlib.suppress(OSError, ValueError, IndexError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _FORKED_WITHOUT_EXEC)
    return False


# The workqueue layer aborts when two Python threads use it at once, so the loser of this lock runs serially.
_pool_lock = threading.Lock()
_pool_is_lost = numba_pool._is_initialized and _is_forked()  # the fork may have come before this import
_local = threading.local()
_loaded: list[Any] = []


class _Stalls:
    """On a busy machine a launch can wait whole time slices for a thread that does nothing. Then the pool rests.

    The same chunks run in turn meanwhile, so results don't change.
    """

    def __init__(self) -> None:
        self.until, self.lost = 0.0, 0.0

    def note(self, one_did_all: bool, started: float) -> None:
        elapsed = time.perf_counter() - started if one_did_all else 0.0
        # On an idle machine the scheduler parts two threads within a few slices, but only while both keep running.
        self.lost = self.lost + elapsed if elapsed > _STALL_SECONDS else 0.0
        if self.lost > _PATIENCE_SECONDS:
            self.until, self.lost = started + elapsed + _REST_SECONDS, 0.0


_stalls = _Stalls()


def _after_fork() -> None:
    # OpenMP kills a child that uses the pool its parent started.
    global _pool_lock, _pool_is_lost
    _pool_lock = threading.Lock()
    _pool_is_lost = numba_pool._is_initialized


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)


def _run_workers(task: int, frame: int, workers: int) -> int:
    for worker in prange(workers):
        call_task(task, frame, worker)
    return 0


@functools.cache
def driver_address() -> int:
    """The address of the one `prange` loop that all kernels share."""
    key = cache.key_of("run_workers")
    dispatcher = cacheable_dispatcher(_run_workers, key, parallel=True, no_cfunc_wrapper=False)
    result = compile_cached(dispatcher, (numba.int64,) * 3, key)
    _loaded.append(dispatcher)
    return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


def thread_count() -> int:
    """How many threads a call from this thread may use."""
    if numba.config.NUMBA_NUM_THREADS == 1 or getattr(_local, "serial", False):
        return 1
    # Numba's public getter takes a process-wide lock on each call.
    return numba_pool._get_num_threads() or 1 if numba_pool._is_initialized else numba.get_num_threads()


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Keep this thread's calls off the pool, for callers that are themselves one of many workers."""
    before = getattr(_local, "serial", False)
    _local.serial = True
    try:
        yield
    finally:
        _local.serial = before


@contextlib.contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Raise TimeoutError from this thread's long calls, between batches, once they have run for this long."""
    before = getattr(_local, "seconds_left", math.inf)
    _local.seconds_left = seconds
    try:
        yield
    finally:
        _local.seconds_left = before


def _spend(seconds: float) -> None:
    _local.seconds_left = getattr(_local, "seconds_left", math.inf) - seconds
    if _local.seconds_left < 0:
        raise TimeoutError("the call ran past its time limit")


def launch(body: Any, team: Any, extent: int, *arguments: Any) -> None:
    """Run `body` on each of the team's chunks of `range(extent)`."""
    if team.is_plain:
        status = body.entry(team.schedule, extent, *arguments)
    elif team.is_watched:
        with watching_for_interrupts():
            status = _launch_on_pool(body, team, extent, arguments)
    else:
        status = _launch_on_pool(body, team, extent, arguments)
    if status:
        raise ERRORS[status]()


def _launch_on_pool(body: Any, team: Any, extent: int, arguments: tuple[Any, ...]) -> int:
    lock, schedule = _pool_lock, team.schedule
    started = time.perf_counter()
    threaded = team.threaded and not _pool_is_lost and started > _stalls.until and lock.acquire(blocking=False)
    try:
        schedule[DRIVER] = driver_address() if threaded else 0
        if not team.is_long:
            status = body.entry(schedule, extent, *arguments)
            if threaded:
                _stalls.note(schedule[IDLE] == team.workers - 1, started)
            return status
        # A program's own signal handlers run between batches. Whole rounds let pinned workers keep their chunks.
        first, rounds, status = 0, 2, 0
        while first < team.chunks and not status:
            last = min(first + rounds * team.workers, team.chunks)
            schedule[FIRST], schedule[LAST] = first, last
            started = time.perf_counter()
            status = body.entry(schedule, extent, *arguments)
            elapsed = time.perf_counter() - started
            _spend(elapsed if first else 0.0)  # the first batch may compile
            pace = _BATCH_SECONDS / max(elapsed, 1e-6)
            first, rounds = last, max(1, int(rounds * min(pace, 8)))
        return status
    finally:
        if threaded:
            lock.release()
