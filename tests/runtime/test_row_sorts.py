"""Sorting a workspace's coordinates, compiled: each network, merges of any number of blocks, and the bitmap."""

import numpy as np
import pytest

from numsparse.runtime.intrinsics.networks import BLOCK_KEYS, PADDING
from numsparse.runtime.intrinsics.rowsort import FULL_ROW, LONG_ROW, sort_row
from numsparse.runtime.jit.body import Body, Slot
from numsparse.runtime.threads.launch import launch
from numsparse.runtime.threads.team import SOLO


def _sort(lo, hi, chunk, worker, keys, count, bits, size):
    sort_row(keys, count, bits, size)
    return 0


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_rows_of_each_length_are_sorted_within_their_room(dtype):
    word, rng = np.dtype(np.int64), np.random.default_rng(0)
    slots = Slot(np.dtype(dtype), True, True, True), Slot(word), Slot(word, True, True, True), Slot(word)
    body, long = Body(_sort, slots, None), LONG_ROW + 1
    cases = [(count, size) for count in range(5 * BLOCK_KEYS) for size in (count, PADDING)]
    cases += [(count, size) for count in (LONG_ROW, long) for size in (long, long * FULL_ROW - 1, long * FULL_ROW)]
    for count, size in [*cases, (5000, 10**6), (3, PADDING + 1)]:
        given = size - 1 - rng.choice(min(size, 10**6), count, replace=False)
        keys, bits = np.full(count + 2 * BLOCK_KEYS, -7, dtype), np.zeros(size // 64 + 1, word)
        keys[:count] = given
        launch(body, SOLO, 1, keys, count, bits, size)
        np.testing.assert_array_equal(keys[:count], np.sort(given))
        assert (keys[-BLOCK_KEYS:] == -7).all()
        assert not bits[given >> 6].any()
