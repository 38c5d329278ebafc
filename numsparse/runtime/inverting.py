"""The inverse of an array of keys: for each key, the places that hold it, in ascending order."""

import numpy as np

from numsparse.runtime.assembly import reserve
from numsparse.runtime.counting import advance, count_keys
from numsparse.runtime.jit.body import SharedBody
from numsparse.runtime.memory import require
from numsparse.runtime.status import DONE, MISCOUNTED
from numsparse.runtime.threads.launch import launch
from numsparse.runtime.threads.team import Threads


def _place_keys(
    lo: int, hi: int, chunk: int, worker: int, keys: np.ndarray, size: int, slots: np.ndarray, crd: np.ndarray, end: int
) -> int:
    for p in range(lo, hi):
        key = keys[p]
        if 0 <= key < size:
            slot = advance(slots, chunk * size + key)
            if slot >= end:  # the keys were edited meanwhile
                return MISCOUNTED
            crd[slot] = p
    return DONE


_PLACE_KEYS = SharedBody(_place_keys, written=(2, 3))


def invert(
    keys: np.ndarray, shape: tuple[int, ...], index_type: type[np.signedinteger], threads: Threads
) -> list[np.ndarray]:
    """A counting sort. It gives the row positions, a coordinate array for each axis of `keys`, and the values.

    `shape` is the number of rows and then the shape of the keys. Keys that are no row are left out. The inverse
    of a vector has room for one entry even if it holds none, so that its first can be read before that is known.
    """
    (places,) = reserve(len(keys) + 1, index_type)
    places.fill(0)
    pos, slots, team = count_keys(keys, shape[0], index_type, threads)
    count = int(pos[-1])
    launch(_PLACE_KEYS, team, len(keys), keys, shape[0], slots, places, count)
    room = max(count, 1) if len(shape) == 2 else count
    columns = [places[:room]]
    for length in reversed(shape[2:]):
        require(2 * count, places.itemsize)
        outer = columns[0] // max(length, 1)
        columns[0] -= outer * length
        columns.insert(0, outer)
    return [pos, *columns, np.ones(room, bool)]
