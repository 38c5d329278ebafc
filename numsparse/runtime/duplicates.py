"""Adding up the entries of sorted rows that have the same coordinate."""

import numpy as np

from numsparse.runtime.assembly import compact
from numsparse.runtime.checks import check_rows
from numsparse.runtime.counting import Rows
from numsparse.runtime.intrinsics.scalar import within
from numsparse.runtime.jit.body import SharedBody
from numsparse.runtime.memory import empty, zeros
from numsparse.runtime.status import DONE, SUSPECT, SuspectOperandError
from numsparse.runtime.threads.launch import launch
from numsparse.runtime.threads.team import Threads, form_team, split_rows

_WORK_PER_ENTRY = 2


def _add_runs(
    lo: int, hi: int, chunk: int, worker: int, pos: np.ndarray, size: int, zero: np.ndarray,
    crd: np.ndarray, values: np.ndarray, new_pos: np.ndarray, spans: np.ndarray,
) -> int:  # fmt: skip
    p = n = spans[2 * chunk] = pos[lo]
    for row in range(lo, hi):
        stop = pos[row + 1]
        while p < stop:
            coordinate, total = crd[p], zero[0] + values[p]
            if not within(coordinate, 0, size):
                return SUSPECT
            p += 1
            while p < stop and crd[p] == coordinate:
                total += values[p]
                p += 1
            crd[n], values[n] = coordinate, total
            n += 1
        new_pos[row + 1] = n
    spans[2 * chunk + 1] = n
    return DONE


_ADD_RUNS = SharedBody(_add_runs, written=(3, 4, 5, 6))


def without_duplicates(rows: Rows, size: int, threads: Threads) -> Rows:
    """Sorted rows with each coordinate once, and tested against `size`. It overwrites the arrays."""
    pos, crd, values = rows
    try:
        check_rows(pos, crd, size, True, threads)
        return rows
    except SuspectOperandError:
        count = len(pos) - 1
    team = form_team(_WORK_PER_ENTRY * len(crd) + count, threads, in_blocks=True)
    split_rows(team, count, pos, 1)
    new_pos, spans = empty(count + 1, pos.dtype), zeros(2 * team.chunks, np.int64)
    new_pos[0] = 0
    # Floats add in 64 bits, and only a negative zero leaves every one of them as it is.
    inexact = values.dtype.kind in "fc"
    zero = -np.zeros(1, np.promote_types(values.dtype, np.float64)) if inexact else np.zeros(1, values.dtype)
    launch(_ADD_RUNS, team, count, pos, size, zero, crd, values, new_pos, spans)
    return Rows(new_pos, *compact(team, spans, new_pos, (crd, values)))
