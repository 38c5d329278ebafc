"""Comparing two index arrays with no temporary, on several threads if that pays."""

import numpy as np

from numsparse.runtime.jit.body import SharedBody
from numsparse.runtime.status import DONE, MISCOUNTED, MiscountedError
from numsparse.runtime.threads.launch import launch
from numsparse.runtime.threads.team import Threads, form_team, split_evenly

_WORK_PER_INDEX = 0.25
_FEW = 1 << 10  # indices, whose bytes Python compares sooner than a loop is launched


@SharedBody
def _compare(lo: int, hi: int, chunk: int, worker: int, first: np.ndarray, second: np.ndarray) -> int:
    differ = False
    for place in range(lo, hi):
        differ |= first[place] != second[place]
    return MISCOUNTED if differ else DONE


def are_equal(first: np.ndarray, second: np.ndarray, threads: Threads) -> bool:
    """Of flat, contiguous arrays."""
    if first is second or len(first) != len(second):
        return first is second
    if len(first) <= _FEW and first.dtype == second.dtype:
        return first.tobytes() == second.tobytes()
    team = form_team(_WORK_PER_INDEX * len(first), threads, in_blocks=True)
    split_evenly(team, len(first))
    try:
        launch(_compare, team, len(first), first, second)
    except MiscountedError:
        return False
    return True
