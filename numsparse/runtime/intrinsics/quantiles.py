"""Quantiles by selection, of listed values and a count of equal ones."""

import numpy as np

from numsparse.runtime.intrinsics.workspace import heap_sort
from numsparse.runtime.jit.compiling import jitable

_FEW = 8  # so many values are sorted by insertion
_EXACT = 2.0**52


@jitable
def _moved_forward(values: np.ndarray, start: int, stop: int, pivot: float, with_equal: bool) -> int:
    """Bring the values below a pivot to the front of a range, without a branch. Gives where they end."""
    end = start + 0
    for position in range(start, stop):
        value = values[position]
        values[position] = values[end]
        values[end] = value
        end += (value < pivot) | (with_equal & (value == pivot))
    return end


@jitable
def _select(values: np.ndarray, count: int, rank: int) -> None:
    """Put the value of a rank in its place, with none that is smaller after it."""
    start, stop, budget = count * 0, count + 0, 16 * count
    while stop - start > _FEW:
        budget -= stop - start
        if budget < 0:  # the pivots keep failing
            heap_sort(values, values, count, False)
            return
        quarter = (stop - start) >> 2
        a, b, c = values[start + quarter], values[start + 2 * quarter], values[start + 3 * quarter]
        pivot = max(min(a, b), min(max(a, b), c))
        middle = _moved_forward(values, start, stop, pivot, False)
        if rank < middle:
            stop = middle
        elif middle > start:
            start = middle
        else:
            start = _moved_forward(values, start, stop, pivot, True)
            if rank < start:
                return
    for end in range(start + 1, stop):
        for position in range(end, start, -1):
            a, b = values[position - 1], values[position]
            values[position - 1], values[position] = min(a, b), max(a, b)


@jitable
def quantile(values: np.ndarray, count: int, level: float, points: float, rest: float) -> float:
    """The quantile of `count` values, and of `rest` for each of the `points` beyond those. It reorders the values."""
    if points > _EXACT and level > 0.5:  # the ranks near the top would be rounded
        for position in range(count):
            values[position] = -values[position]
        return -_from_below(values, count, 1 - level, points, -rest)
    return _from_below(values, count, level, points, rest)


@jitable
def _from_below(values: np.ndarray, count: int, level: float, points: float, rest: float) -> float:
    others, below, nans = max(points - count, 0.0), 0, 0
    for position in range(count):
        below += values[position] < rest
        nans += values[position] != values[position]
    if nans or not count or (others and rest != rest) or not 0 <= level <= 1:
        return np.nan
    place = level * (count + others - 1)
    rank = np.floor(place)
    low = high = rest + 0.0
    first = count * 0  # the values from here on are not below `low`
    if not below <= rank < below + others:
        first = int(rank if rank < below else rank - others) + 1
        _select(values, count, first - 1)
        low = values[first - 1]
    weight = place - rank
    if weight and not below <= rank + 1 < below + others:
        high, is_past_rest = np.inf, first == 0
        for position in range(first, count):
            high = min(high, np.inf if is_past_rest and values[position] < rest else values[position])
    if not weight or low == high:
        return low
    return low * (1 - weight) + high * weight
