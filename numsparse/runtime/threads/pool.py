"""Our own threads, which share nothing with OpenMP, BLAS or Numba's pool. `pool_code.py` has what they do."""

import ctypes
import os
from collections.abc import Callable

import numba
from llvmlite import binding

from numsparse.runtime.compat import COMPILER_LOCK
from numsparse.runtime.jit.compiling import llvm_addresses
from numsparse.runtime.threads.pool_code import DONE, HELPERS, ROW, SIGNAL, STATE, define_helper, define_runner

_MOST_THREADS = max(numba.config.NUMBA_NUM_THREADS, os.cpu_count() or 1)


def _python_api(name: str, arguments: int, result: type = ctypes.c_size_t) -> Callable[..., int]:
    return ctypes.PYFUNCTYPE(result, *[ctypes.c_size_t] * arguments)((name, ctypes.pythonapi))


_new_lock = _python_api("PyThread_allocate_lock", 0)
_acquire = _python_api("PyThread_acquire_lock", 2, ctypes.c_int)
_start_thread = _python_api("PyThread_start_new_thread", 2, ctypes.c_long)

# Never freed: a helper may wake while the interpreter shuts down.
_WORDS = ROW * _MOST_THREADS
_state = (ctypes.c_int64 * _WORDS).from_address(_python_api("PyMem_RawCalloc", 2)(_WORDS, 8))
binding.add_symbol(STATE, ctypes.addressof(_state))


def _held_lock() -> int:
    lock = _new_lock()
    _acquire(lock, 1)
    return lock


def _reset() -> None:
    """No helpers and no launch: how a process starts, and all that a forked child has."""
    _state[:] = [0] * len(_state)
    _state[DONE] = _held_lock()


_reset()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_reset)


def runner_for(workers: int) -> int:
    """The address of the function `(task, frame, workers)`, once there are helpers for this many workers."""
    runner, helping = llvm_addresses(define_runner, define_helper)
    if _state[HELPERS] < workers - 1:
        with COMPILER_LOCK:
            for helper in range(_state[HELPERS] + 1, min(workers, _MOST_THREADS)):
                _state[ROW * helper + SIGNAL] = _state[ROW * helper + SIGNAL] or _held_lock()
                if _start_thread(helping, helper) == -1:
                    break  # the caller does the work of the helpers that the system refuses
                _state[HELPERS] = helper
    return runner
