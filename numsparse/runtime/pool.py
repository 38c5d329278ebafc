"""Our own threads, which share nothing with OpenMP, BLAS or Numba's pool.

A launch offers a ticket for each worker but the first. The caller is the first worker, and then takes the tickets that
are left, so it waits only for work that a helper has begun. Idle helpers sleep. One launch at a time has the helpers;
any other runs its workers in turn, which gives the same bits.

Threads and locks are CPython's own, which work on every platform and need no GIL. A lock serves as a signal: it is
held, and whoever waits on it goes on when another thread releases it.
"""

from __future__ import annotations

import ctypes
import functools
import os
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import types

from numsparse.runtime.entry import call_task
from numsparse.runtime.jit import COMPILER_LOCK, function_address, jitable
from numsparse.runtime.primitive import primitive

_SPINS = int(os.environ.get("SPINS", 1500))  # tries at a lock before sleeping: about as long as waking up would take
_SYMBOL, _WORD, _LINE = "numsparse_pool", ir.IntType(64), 8

# The words of the shared state. Helpers count from 1, and each has a cache line with _IDLE and _SIGNAL.
_BUSY, _HELPERS, _TASK, _FRAME, _WORKERS, _TICKETS, _UNFINISHED, _DONE = range(_LINE)
_IDLE, _SIGNAL = range(2)
_MOST_HELPERS = max(numba.config.NUMBA_NUM_THREADS, os.cpu_count() or 1)


def _c_function(name: str, result: type[ctypes._SimpleCData[Any]], arguments: int) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(result, *[ctypes.c_size_t] * arguments)((name, ctypes.pythonapi))


_new_lock = _c_function("PyThread_allocate_lock", ctypes.c_size_t, 0)
_hold = _c_function("PyThread_acquire_lock", ctypes.c_int, 2)
_start_thread = _c_function("PyThread_start_new_thread", ctypes.c_long, 2)
_acquire = types.ExternalFunction("PyThread_acquire_lock", types.intc(types.intp, types.intc))
_release = types.ExternalFunction("PyThread_release_lock", types.none(types.intp))

# Never freed: a helper may wake while the interpreter shuts down.
_WORDS = _LINE * (_MOST_HELPERS + 1)
_state = (ctypes.c_int64 * _WORDS).from_address(_c_function("PyMem_RawCalloc", ctypes.c_size_t, 2)(_WORDS, 8))
binding.add_symbol(_SYMBOL, ctypes.addressof(_state))


def _atomic(operation: str) -> Callable[[Callable[..., int]], Callable[..., int]]:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        state = builder.module.globals.get(_SYMBOL) or ir.GlobalVariable(
            builder.module, ir.ArrayType(_WORD, 0), _SYMBOL
        )
        word = builder.gep(state, [_WORD(0), args[0]])
        if operation == "load":
            return builder.load_atomic(word, "seq_cst", 8)
        if operation == "cmpxchg":
            return builder.extract_value(builder.cmpxchg(word, *args[1:], "seq_cst"), 0)
        return builder.atomic_rmw(operation, word, args[1], "seq_cst")

    return primitive(lambda *operands: (types.int64,) * (1 + len(operands)), emit)


@_atomic("load")
def _read(word: int) -> int:
    """A word of the state. Like the next three, this is for compiled code only, and gives what the word held."""
    raise NotImplementedError


@_atomic("xchg")
def _swap(word: int, value: int) -> int:
    raise NotImplementedError


@_atomic("cmpxchg")
def _swap_if(word: int, expected: int, value: int) -> int:
    raise NotImplementedError


@_atomic("add")
def _add(word: int, amount: int) -> int:
    raise NotImplementedError


@jitable
def _wait(lock: int) -> None:
    spins = 0
    while not _acquire(lock, spins > _SPINS):
        spins += 1


@jitable
def _wake(first: int, stop: int) -> None:
    helper = first
    while helper < stop and helper <= _read(_HELPERS):
        if _swap(_LINE * helper + _IDLE, 0):
            _release(_read(_LINE * helper + _SIGNAL))
        helper += 1


@jitable
def _work(thread: int) -> None:
    """Wake the next two helpers, so that no thread makes many system calls, and run workers while there are tickets."""
    workers = _read(_WORKERS)
    _wake(2 * thread + 1, 2 * thread + 3 if 2 * thread + 3 < workers else workers)
    if thread == 0:
        call_task(_read(_TASK), _read(_FRAME), 0)
    while _read(_TICKETS):
        tickets = _read(_TICKETS)
        # The launch can't end before the ticket is used, so its words are read only once that is ours.
        if tickets and _swap_if(_TICKETS, tickets, tickets - 1) == tickets:
            call_task(_read(_TASK), _read(_FRAME), _read(_WORKERS) - tickets)
            if _add(_UNFINISHED, -1) == 1:
                _release(_read(_DONE))


def _help(helper: int) -> int:
    while _read(_HELPERS) >= 0:  # for ever
        _swap(_LINE * helper + _IDLE, 1)
        if _read(_TICKETS):  # a launch came before this helper was idle
            _wake(helper, helper + 1)
        _wait(_read(_LINE * helper + _SIGNAL))
        _work(helper)
    return 0


def _run_workers(task: int, frame: int, workers: int) -> int:
    if _swap(_BUSY, 1):
        for worker in range(workers):
            call_task(task, frame, worker)
        return 0
    _swap(_TASK, task)
    _swap(_FRAME, frame)
    _swap(_WORKERS, workers)
    _swap(_UNFINISHED, workers)
    _swap(_TICKETS, workers - 1)
    _work(0)
    if _add(_UNFINISHED, -1) != 1:
        _wait(_read(_DONE))
    _swap(_BUSY, 0)
    return 0


def _held_lock() -> int:
    lock = _new_lock()
    _hold(lock, 1)
    return lock


def _reset() -> None:
    """No helpers and no launch: how a process starts, and all that a forked child has."""
    _state[:] = [0] * _WORDS
    _state[_DONE] = _held_lock()


_reset()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)


@functools.cache
def _addresses() -> tuple[int, int]:
    return function_address(_run_workers, 3), function_address(_help, 1)


def runner_for(workers: int) -> int:
    """The address of the function `(task, frame, workers)`, once there are helpers for this many workers."""
    runner, helping = _addresses()
    if _state[_HELPERS] < workers - 1:
        with COMPILER_LOCK:
            for helper in range(_state[_HELPERS] + 1, min(workers, _MOST_HELPERS + 1)):
                _state[_LINE * helper + _SIGNAL] = _state[_LINE * helper + _SIGNAL] or _held_lock()
                if _start_thread(helping, helper) == -1:
                    break  # the caller does the work of the helpers that the system refuses
                _state[_HELPERS] = helper
    return runner
