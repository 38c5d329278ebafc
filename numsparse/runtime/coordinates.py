"""Whether a list of coordinates, with an array for each axis, is in range and in order."""

from collections.abc import Sequence

import numpy as np

from numsparse.runtime.checks import any_outside
from numsparse.runtime.jit.body import SharedBody
from numsparse.runtime.jit.compiling import helper
from numsparse.runtime.status import DONE, SUSPECT, SuspectOperandError
from numsparse.runtime.threads.launch import launch
from numsparse.runtime.threads.team import Threads, form_team, split_evenly

_BLOCK = 512  # entries that are compared in lanes before the verdict is looked at
_WORK_PER_COORDINATE = 0.15


@SharedBody
def _check_axis(lo: int, hi: int, chunk: int, worker: int, crd: np.ndarray, size: int) -> int:
    return SUSPECT if any_outside(crd, lo, hi, size) else DONE


@helper
def _ascending(columns: tuple[np.ndarray, ...], strictly: bool) -> bool:
    count = len(columns[0])
    for first in range(1, count, _BLOCK):
        falls = False
        for offset in range(min(_BLOCK, count - first)):
            p, before = np.uint64(first + offset), np.uint64(first + offset - 1)
            lower, tied = False, True
            for column in columns:
                lower |= tied & (column[p] < column[before])
                tied &= column[p] == column[before]
            falls |= lower | (tied & strictly)
        if falls:
            return False
    return True


def ascending(columns: Sequence[np.ndarray], strictly: bool = False) -> bool:
    """Whether the entries' tuples of coordinates ascend."""
    return _ascending(read_only(columns), strictly)


def check_coordinates(columns: Sequence[np.ndarray], sizes: Sequence[int], ordered: bool, threads: Threads) -> None:
    if ordered and not ascending(columns, strictly=True):
        raise SuspectOperandError
    team = form_team(_WORK_PER_COORDINATE * len(columns[0]), threads)
    split_evenly(team, len(columns[0]))
    for column, size in zip(columns, sizes, strict=True):
        launch(_check_axis, team, len(column), column, size)


def read_only(arrays: Sequence[np.ndarray]) -> tuple[np.ndarray, ...]:
    """Read-only views in one width, so that a tuple of them has one Numba type."""
    dtype = np.result_type(*arrays)
    views = tuple(array.astype(dtype, copy=False).view() for array in arrays)
    for view in views:
        view.flags.writeable = False
    return views
