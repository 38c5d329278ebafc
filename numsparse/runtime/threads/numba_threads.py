"""Numba's threads: their count rules every launch, and the named `parallel` strategies run on them with `prange`."""

import contextlib
import ctypes
import functools
import os
from pathlib import Path

import numba
from numba import prange

from numsparse.runtime import compat
from numsparse.runtime.jit import cache
from numsparse.runtime.jit.compiling import compile_cached
from numsparse.runtime.jit.entry import call_task

_FORKED_WITHOUT_EXEC = 0x40


def _was_forked() -> bool:
    """Whether this process is a fork of another; only Linux tells."""
    with contextlib.suppress(OSError, ValueError, IndexError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _FORKED_WITHOUT_EXEC)
    return False


_unforked_pid = None if _was_forked() else os.getpid()  # the fork may have come before this import


def start_numba_threads() -> int:
    """Start and count them, and undo what that does to OpenMP's count, which is PyTorch's and scikit-learn's too."""
    with contextlib.ExitStack() as undo:
        # Numba links to one copy of OpenMP, but calls that of a library that has loaded another for the whole process.
        for library in (compat.openmp_path(), None):
            with contextlib.suppress(OSError, AttributeError, TypeError):
                openmp = ctypes.CDLL(library)
                undo.callback(openmp.omp_set_num_threads, openmp.omp_get_max_threads())
        return numba.get_num_threads()


def _run_workers(task: int, frame: int, workers: int) -> int:
    for worker in prange(workers):
        call_task(task, frame, worker)
    return 0


@functools.cache
def _prange_address() -> int:
    start_numba_threads()
    # The workqueue layer aborts the process if another thread is in any `prange`, which we can't know.
    if numba.threading_layer() == "workqueue":
        return 0
    signature, key = (numba.int64,) * 3, cache.key_of("run_workers")
    return compat.c_address(compile_cached(_run_workers, signature, key, parallel=True, no_cfunc_wrapper=False))


def may_use_openmp() -> bool:
    """OpenMP hangs or kills a forked child if any library has used it in the parent."""
    return os.getpid() == _unforked_pid


def prange_runner() -> int:
    """The address of the one `prange` loop that all kernels share, or 0 where that is not safe to run."""
    return _prange_address() if may_use_openmp() else 0
