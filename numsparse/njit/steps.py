"""Letting compiled callers form teams. They always use our own pool, which is safe within a `prange`."""

import numba
import numpy as np
from llvmlite import ir
from numba.extending import overload, register_jitable

from numsparse.runtime import memory
from numsparse.runtime.jit.entry import RUNNER
from numsparse.runtime.jit.primitive import WORD, Call, primitive
from numsparse.runtime.threads import count, pool, team

overload(count.thread_count, strict=False)(lambda: lambda: numba.get_num_threads())
for _function in (team.new_team, team.split_evenly, team.split_rows, team.split_stored, memory.padded):
    register_jitable(error_model="numpy")(_function)


def _emit_runner(builder: ir.IRBuilder, call: Call) -> ir.Value:
    return builder.ptrtoint(call.context.add_dynamic_addr(builder, _runner(), info="thread pool"), WORD)


@primitive(lambda: (numba.int64,), _emit_runner)
def _runner() -> int:
    """The address of the pool's runner. Compiled code can start no helper, so all start when it is compiled."""
    return pool.runner_for(numba.config.NUMBA_NUM_THREADS)


@register_jitable
def schedule_of(own: team.Team) -> np.ndarray:
    """What a body is launched with. Compiled callers don't return to Python for Ctrl-C, so there are no batches."""
    if own.workers > 1:
        own.schedule[RUNNER] = _runner()
    return own.schedule
