"""Copying the index arrays of compressed rows, on several threads if that pays."""

import numpy as np
from numpy.typing import DTypeLike

from numsparse.runtime.jit.body import SharedBody
from numsparse.runtime.jit.pointer import move
from numsparse.runtime.memory import copied, empty
from numsparse.runtime.status import DONE
from numsparse.runtime.threads.launch import launch
from numsparse.runtime.threads.team import Threads, form_team, split_rows

_WORK_PER_INDEX = 0.25


def _copy_rows(
    lo: int,
    hi: int,
    chunk: int,
    worker: int,
    pos: np.ndarray,
    crd: np.ndarray,
    new_pos: np.ndarray,
    new_crd: np.ndarray,
) -> int:
    move(new_pos, lo + 1, pos, lo + 1, hi - lo)
    move(new_crd, pos[lo], crd, pos[lo], pos[hi] - pos[lo])
    return DONE


_COPY_ROWS = SharedBody(_copy_rows, written=(2, 3))


def copied_rows(pos: np.ndarray, crd: np.ndarray, dtype: DTypeLike, threads: Threads) -> tuple[np.ndarray, np.ndarray]:
    """Of checked rows."""
    team, rows = form_team(_WORK_PER_INDEX * (len(pos) + len(crd)), threads, in_blocks=True), len(pos) - 1
    if team.workers == 1 or not pos.dtype == crd.dtype == dtype:
        return copied(pos, dtype), copied(crd, dtype)
    new_pos, new_crd = empty(len(pos), dtype), empty(len(crd), dtype)
    new_pos[0] = 0
    split_rows(team, rows, pos, 1)
    launch(_COPY_ROWS, team, rows, pos, crd, new_pos, new_crd)
    return new_pos, new_crd
