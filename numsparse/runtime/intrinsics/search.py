"""Searching sorted coordinates."""

import numpy as np

from numsparse.runtime.compat import target_features
from numsparse.runtime.intrinsics.fibres import TILE, count_below
from numsparse.runtime.intrinsics.scalar import choose, least
from numsparse.runtime.jit.compiling import inlined, jitable

_COUNTED = TILE if "avx2" in target_features() else 1  # elsewhere, a masked load is a branch for each lane


@jitable
def search(crd: np.ndarray, start: int, stop: int, target: int) -> int:
    """The first position in [start, stop) whose coordinate is at least `target`, else `stop`."""
    first, count = start + 0, stop - start
    while count > _COUNTED:
        half = count >> 1
        first = choose(crd[first + half - 1] < target, first + half, first)
        count -= half
    return first + count_below(crd, first, count, target)


@inlined
def gallop(crd: np.ndarray, start: int, stop: int, target: int) -> int:
    """`search`, in time logarithmic in the distance moved."""
    first, step = start + 0, 1
    while first < stop and crd[first] < target:
        if first + step >= stop or crd[first + step] >= target:
            return first + 1 if step == 1 else search(crd, first + 1, least(first + step, stop), target)
        first += step
        step *= 2
    return first
