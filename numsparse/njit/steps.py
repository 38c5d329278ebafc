"""Letting compiled callers form teams. They always use our own pool, which is safe within a `prange`."""

from __future__ import annotations

from collections.abc import Sequence

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, overload, register_jitable

from numsparse.runtime import memory
from numsparse.runtime.compat import Context, Signature, TypingContext
from numsparse.runtime.jit.entry import RUNNER
from numsparse.runtime.threads import count, pool, team

overload(count.thread_count, strict=False)(lambda: lambda: numba.get_num_threads())
for _function in (team.new_team, team.split_evenly, team.split_rows, team.split_stored, memory.padded):
    register_jitable(error_model="numpy")(_function)


@intrinsic
def _runner(typing_context: TypingContext) -> tuple[Signature, object]:
    """The address of the pool's runner. Compiled code can start no helper, so all start when it is compiled."""
    address = pool.runner_for(numba.config.NUMBA_NUM_THREADS)

    def emit(context: Context, builder: ir.IRBuilder, signature: Signature, args: Sequence[ir.Value]) -> ir.Value:
        return builder.ptrtoint(context.add_dynamic_addr(builder, address, info="thread pool"), ir.IntType(64))

    return numba.int64(), emit


@register_jitable
def schedule_of(own: team.Team) -> np.ndarray:
    """What a body is launched with. Compiled callers don't return to Python for Ctrl-C, so there are no batches."""
    if own.workers > 1:
        own.schedule[RUNNER] = _runner()
    return own.schedule
