"""Teams formed without the interpreter. Compiled callers always use our own pool, which is safe within a `prange`."""

from __future__ import annotations

from typing import Any

import numba
import numpy as np
from numba.extending import intrinsic, register_jitable

from numsparse.runtime.jit.entry import CUTS, LAST, PINNED, RUNNER, WORKERS
from numsparse.runtime.threads import pool, team

AUTO, ALWAYS, NEVER = range(3)
THREAD_MODES = {"auto": AUTO, "always": ALWAYS, "prange": ALWAYS, "never": NEVER}


@intrinsic
def _runner(typing_context: Any) -> Any:
    """The address of the pool's runner. Compiled code can start no helper, so all start when it is compiled."""
    address = pool.runner_for(numba.config.NUMBA_NUM_THREADS)

    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        runner = context.add_dynamic_addr(builder, address, info="thread pool")
        return builder.ptrtoint(runner, context.get_value_type(numba.int64))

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
        schedule[RUNNER] = _runner()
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
