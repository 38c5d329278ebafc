"""Stable sorts of coordinate lists, in time linear in the entries whatever the shape."""

from collections.abc import Sequence

import numpy as np

from numsparse.runtime.checks import ascending, read_only
from numsparse.runtime.jit.compiling import helper
from numsparse.runtime.memory import require


@helper
def _order_by_digit(
    column: np.ndarray, order: np.ndarray, shift: int, mask: int, starts: np.ndarray, result: np.ndarray
) -> None:
    for p in range(len(column)):
        starts[((column[p] >> shift) & mask) + 1] += 1
    for digit in range(1, len(starts)):
        starts[digit] += starts[digit - 1]
    for p in order:
        digit = (column[p] >> shift) & mask
        result[starts[digit]] = p
        starts[digit] += 1


def sorting_order(columns: Sequence[np.ndarray], sizes: Sequence[int]) -> np.ndarray | None:
    """The stable permutation that sorts entries by their columns, or None if they are sorted."""
    columns, count = read_only(columns), len(columns[0])
    unsorted = next((n for n in range(len(columns)) if ascending(columns[n:], 0)), len(columns))
    if unsorted == 0:
        return None
    require(count, 16)
    order, spare = np.arange(count), np.empty(count, np.int64)
    digit_bits = min(max(count.bit_length(), 8), 22)
    for column, size in reversed(list(zip(columns[:unsorted], sizes, strict=False))):
        bits = max(size - 1, 1).bit_length()
        width = -(-bits // -(-bits // digit_bits))
        for shift in range(0, bits, width):
            _order_by_digit(column, order, shift, (1 << width) - 1, np.zeros((1 << width) + 1, np.int64), spare)
            order, spare = spare, order
    return order


def run_starts(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Where each run of equal coordinates starts in sorted columns."""
    require(len(columns[0]), 2)
    fresh = np.zeros(len(columns[0]), bool)
    fresh[:1] = True
    for column in columns:
        fresh[1:] |= column[1:] != column[:-1]
    require(np.count_nonzero(fresh), 8)
    return np.flatnonzero(fresh)


@helper
def transpose_rows(
    pos: np.ndarray, crd: np.ndarray, vals: np.ndarray, new_pos: np.ndarray, new_crd: np.ndarray, new_vals: np.ndarray
) -> None:
    """Swap the axes of checked compressed rows. `new_pos` starts as zeros, one longer than the result needs."""
    for p in range(pos[len(pos) - 1]):
        new_pos[np.uint64(crd[np.uint64(p)] + 2)] += 1
    for row in range(2, len(new_pos)):
        new_pos[row] += new_pos[row - 1]
    for row in range(len(pos) - 1):
        for p in range(np.uint64(pos[row]), np.uint64(pos[row + 1])):
            slot = np.uint64(crd[p] + 1)
            position = np.uint64(new_pos[slot])
            new_pos[slot] += 1
            new_crd[position], new_vals[position] = row, vals[p]
