"""Numba's threads as compiled callers may use them, and teams formed without the interpreter.

Compiled code can't take the lock in `runtime/threads.py`. So it uses the pool only under a threading layer that is safe
for concurrent callers, and not from within a parallel loop; otherwise it runs the same chunks in turn.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import os
import sys
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from numsparse.runtime import team, threads
from numsparse.runtime.entry import CUTS, DRIVER, LAST, PINNED, WORKERS

AUTO, ALWAYS, NEVER = range(3)
THREAD_MODES = {"auto": AUTO, "always": ALWAYS, "never": NEVER}

# The addresses of the shared driver and of OpenMP's `omp_in_parallel`; 0 stands for none.
_addresses = np.zeros(2, np.int64)

if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: _addresses.fill(0))


@functools.cache
def open_pool() -> None:
    """Find out, once, whether compiled callers may use the threads."""
    if threads._pool_is_lost or numba.config.NUMBA_NUM_THREADS == 1:
        return
    numba.get_num_threads()  # makes Numba choose its layer
    layer = numba.threading_layer()
    if layer == "omp":
        with contextlib.suppress(OSError, AttributeError):
            library = ctypes.CDLL(sys.modules["numba.np.ufunc.omppool"].__file__)
            _addresses[1] = ctypes.cast(library.omp_in_parallel, ctypes.c_void_p).value or 0
    if layer == "tbb" or _addresses[1]:
        _addresses[0] = threads.driver_address()


def pool_is_free() -> bool:
    """For Python that compiled code has called: whether it may use the threads."""
    driver, in_parallel = _addresses.tolist()
    return bool(driver) and not (in_parallel and ctypes.CFUNCTYPE(ctypes.c_int)(in_parallel)())


@intrinsic
def _free_driver(typing_context: Any) -> Any:
    """The address of the shared driver if `pool_is_free`, or else 0."""

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word, flag = ir.IntType(64), ir.IntType(32)
        table = context.add_dynamic_addr(builder, _addresses.ctypes.data, info="thread pool")
        table = builder.bitcast(table, word.as_pointer())
        driver = cgutils.alloca_once_value(builder, builder.load(table))
        in_parallel = builder.load(builder.gep(table, [word(1)]))
        with builder.if_then(cgutils.is_true(builder, in_parallel)):
            nested = builder.call(builder.inttoptr(in_parallel, ir.FunctionType(flag, []).as_pointer()), [])
            with builder.if_then(cgutils.is_true(builder, nested)):
                builder.store(word(0), driver)
        return builder.load(driver)

    return numba.int64(), emit


_team_size = register_jitable(error_model="numpy")(team.team_size)


@register_jitable(error_model="numpy")
def form_team(work: float, mode: int, private: int, chunks: int) -> Any:
    """The schedule of `runtime.team.form_team`, without the batches that let Python see Ctrl-C."""
    if work >= team.THREADED_WORK or mode == ALWAYS or chunks:
        available = 1 if mode == NEVER else numba.get_num_threads()
        workers, chunks = _team_size(work, available, private if mode == AUTO else 0, chunks)
    else:
        workers = chunks = 1
    schedule = np.zeros(CUTS + chunks + 1, np.int64)
    schedule[WORKERS], schedule[PINNED], schedule[LAST] = workers, private > 0, chunks
    schedule[CUTS + chunks] = team.WHOLE
    if schedule[WORKERS] > 1:
        schedule[DRIVER] = _free_driver()
    return schedule


_cut_evenly = register_jitable(error_model="numpy")(team._cut_evenly.function)
_cut_rows = register_jitable(error_model="numpy")(team._cut_rows.function)


@register_jitable
def split_evenly(schedule: Any, extent: int) -> Any:
    _cut_evenly(schedule, schedule[LAST], extent)
    return schedule


@register_jitable(error_model="numpy")
def split_rows(schedule: Any, extent: int, pos: Any, height: int = 1) -> Any:
    _cut_rows(schedule, schedule[LAST], pos, min(extent // height, len(pos) - 1), height)
    return schedule


@register_jitable(error_model="numpy")
def split_stored(schedule: Any, crd: Any) -> Any:
    chunks = schedule[LAST]
    for chunk in range(1, chunks if len(crd) else 0):
        schedule[CUTS + chunk] = crd[chunk * len(crd) // chunks]
    return schedule
