"""Sorting the distinct coordinates of one row without comparisons that branch."""

import numpy as np

from numsparse.runtime.intrinsics.networks import PADDING, sort_in_lanes
from numsparse.runtime.intrinsics.scalar import lowest_bit
from numsparse.runtime.intrinsics.stepping import steps
from numsparse.runtime.jit.compiling import jitable

LONG_ROW, FULL_ROW = 1024, 16  # a bitmap beats a network on longer rows that hold one in so many coordinates


@jitable
def sort_row(touched: np.ndarray, count: int, bits: np.ndarray, size: int) -> None:
    """By a network, or through a bitmap, which reading clears. `touched` must have room for whole blocks."""
    if size <= PADDING and (count <= LONG_ROW or count * FULL_ROW <= size):
        sort_in_lanes(touched, count)
        return
    for n in steps(0, count):
        bits[touched[n] >> 6] |= 1 << (touched[n] & 63)
    place, word = -1, 0
    for n in steps(0, count):
        while not word:
            place += 1
            word, bits[place] = bits[place], 0
        touched[n] = (place << 6) + lowest_bit(word)
        word &= word - 1


@jitable
def sort_entries(
    touched: np.ndarray, listed: np.ndarray, count: int, dense: np.ndarray, bits: np.ndarray, size: int
) -> None:
    """`sort_row`, for coordinates with `listed` values, which wait in a `dense` row meanwhile."""
    for n in steps(0, count):
        dense[touched[n]] = listed[n]
    sort_row(touched, count, bits, size)
    for n in steps(0, count):
        listed[n] = dense[touched[n]]
