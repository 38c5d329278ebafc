"""The inverse of an array of keys: for each key, the places that hold it, in ascending order."""

import numpy as np

from numsparse.runtime.assembly import reserve
from numsparse.runtime.jit.body import SharedBody
from numsparse.runtime.jit.compiling import helper
from numsparse.runtime.memory import empty, require, zeros
from numsparse.runtime.status import DONE, MISCOUNTED
from numsparse.runtime.threads.launch import launch
from numsparse.runtime.threads.team import Threads, form_team, split_evenly

_WORK_PER_KEY = 4


def _count_keys(lo: int, hi: int, chunk: int, worker: int, keys: np.ndarray, size: int, counts: np.ndarray) -> int:
    for p in range(lo, hi):
        key = np.int64(keys[p])
        if 0 <= key < size:
            counts[chunk * size + key] += 1
    return DONE


@helper
def _lay_out(counts: np.ndarray, chunks: int, pos: np.ndarray) -> None:
    """Turn the count of each chunk for each key into the first slot that it fills."""
    size, total = len(pos) - 1, 0
    pos[0] = 0
    for key in range(size):
        for chunk in range(chunks):
            at = np.uint64(chunk * size + key)
            count, counts[at] = counts[at], total
            total += count
        pos[key + 1] = total


def _place_keys(
    lo: int, hi: int, chunk: int, worker: int, keys: np.ndarray, size: int, slots: np.ndarray, crd: np.ndarray, end: int
) -> int:
    for p in range(lo, hi):
        key = np.int64(keys[p])
        if 0 <= key < size:
            slot = slots[chunk * size + key]
            if slot >= end:  # the keys were edited meanwhile
                return MISCOUNTED
            slots[chunk * size + key] = slot + 1
            crd[slot] = p
    return DONE


_COUNT_KEYS = SharedBody(_count_keys, written=(2,))
_PLACE_KEYS = SharedBody(_place_keys, written=(2, 3))


def invert(
    keys: np.ndarray, shape: tuple[int, ...], index_type: type[np.signedinteger], threads: Threads
) -> list[np.ndarray]:
    """A counting sort. It gives the row positions, a coordinate array for each axis of `keys`, and the values.

    `shape` is the number of rows and then the shape of the keys. Keys that are no row are left out. The inverse
    of a vector has room for one entry even if it holds none, so that its first can be read before that is known.
    """
    size, work = shape[0], _WORK_PER_KEY * len(keys)
    team = form_team(work, threads, chunks=form_team(work, threads, private=size).workers)
    split_evenly(team, len(keys))
    (places,) = reserve(len(keys) + 1, index_type)
    places.fill(0)
    slots, pos = zeros(team.chunks * size, index_type), empty(size + 1, index_type)
    launch(_COUNT_KEYS, team, len(keys), keys, size, slots)
    _lay_out(slots, team.chunks, pos)
    count = int(pos[-1])
    launch(_PLACE_KEYS, team, len(keys), keys, size, slots, places, count)
    room = max(count, 1) if len(shape) == 2 else count
    columns = [places[:room]]
    for length in reversed(shape[2:]):
        require(2 * count, places.itemsize)
        outer = columns[0] // max(length, 1)
        columns[0] -= outer * length
        columns.insert(0, outer)
    return [pos, *columns, np.ones(room, bool)]
