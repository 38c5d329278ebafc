"""Stable sorts of coordinate lists, in time linear in the entries whatever the shape."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from numsparse.runtime.coordinates import ascending, check_coordinates, read_only
from numsparse.runtime.counting import Rows, count_all_keys, rows_by_key, transpose_rows
from numsparse.runtime.jit.compiling import helper
from numsparse.runtime.memory import copied, require, taken
from numsparse.runtime.threads.team import Threads

_COUNTERS_PER_ENTRY, _FREE_COUNTERS = 8, 1 << 12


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
    unsorted = next((n for n in range(len(columns)) if ascending(columns[n:])), len(columns))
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


def is_countable(size: int, count: int) -> bool:
    """Whether a counter for each coordinate of an axis is in proportion to `count` entries."""
    return size <= _COUNTERS_PER_ENTRY * count + _FREE_COUNTERS


def sorted_rows(
    columns: Sequence[np.ndarray], values: np.ndarray, sizes: Sequence[int], index_type: DTypeLike, threads: Threads
) -> Rows:
    """A matrix's entries as new, sorted rows, with duplicates as they came. The second column may go untested."""
    (rows, others), (height, width) = columns, sizes
    if ascending(columns):
        return Rows(count_all_keys(rows, height, index_type, threads).pos, copied(others, index_type), copied(values))
    if not ascending([others]):
        if is_countable(width, len(values)):
            by_column = rows_by_key(others, rows, values, width, index_type, threads)
            return transpose_rows(by_column, height, index_type, threads)[0]
        check_coordinates([others], [width], False, threads)
        if (order := sorting_order([others], [width])) is not None:
            rows, others, values = (taken(array, order) for array in (rows, others, values))
    return rows_by_key(rows, others, values, height, index_type, threads)


def row_numbers(pos: np.ndarray, index_type: DTypeLike) -> np.ndarray:
    """The row of each entry of sound compressed rows."""
    require(int(pos[-1]) + 4 * len(pos), np.dtype(index_type).itemsize)
    return np.repeat(np.arange(len(pos) - 1, dtype=index_type), np.diff(pos))


def sorted_entries(
    columns: Sequence[np.ndarray], values: np.ndarray, sizes: Sequence[int], threads: Threads
) -> tuple[Sequence[np.ndarray], np.ndarray]:
    """Sound entries in order, with duplicates as they came. Sorted ones are given back as they are."""
    if len(columns) == 2 and is_countable(sizes[0], len(values)) and not ascending(columns):
        pos, crd, values = sorted_rows(columns, values, sizes, np.result_type(*columns), threads)
        return [row_numbers(pos, pos.dtype), crd], values
    order = sorting_order(columns, sizes)
    return (columns, values) if order is None else ([taken(column, order) for column in columns], taken(values, order))
