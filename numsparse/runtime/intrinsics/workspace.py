"""Row workspaces: stamps instead of clearing, hashing for huge axes, and top-k heaps."""

import numpy as np

from numsparse.errors import ShapeError
from numsparse.runtime.intrinsics.scalar import outranks
from numsparse.runtime.jit.compiling import inlined, jitable
from numsparse.runtime.jit.pointer import clear

_LAST_STAMP = 2**31 - 1


@inlined
def next_stamp(marks: np.ndarray, size: int) -> int:
    """A mark that no slot holds yet. The last one given out is kept behind the slots."""
    # Zeroing each slot as it is read, in place of stamps, doesn't make SpGEMM faster.
    if marks[size] == _LAST_STAMP:
        clear(marks, 0, size + 1)
    marks[size] += 1
    return marks[size]


@inlined
def hash_slot(keys: np.ndarray, marks: np.ndarray, size: int, stamp: int, key: int) -> int:
    """The slot that holds `key`, or the free one where it belongs. `size` is a power of two, and a slot is free."""
    mixed = ((key ^ (key >> 31)) & 0x7FFFFFFF) * 0x9E3779B1
    slot = (mixed ^ (mixed >> 29)) & (size - 1)
    while marks[slot] == stamp and keys[slot] != key:
        slot = (slot + 1) & (size - 1)
    return slot


@jitable
def bucket(key: int, size: int) -> int:
    """A number below `size` for any key. Keys that are such numbers keep apart, and keep their order."""
    if 0 <= key < size or size == 0:
        return key
    mixed = (key & 0x7FFFFFFF) * 0x4F1BBCDD + ((key >> 31) & 0x7FFFFFFF) * 0x2545F491
    return (mixed ^ (mixed >> 29)) % size


@jitable
def heap_sort(keys: np.ndarray, values: np.ndarray, count: int, paired: bool) -> None:
    """Sort `keys` in place, and `values` with them if `paired`."""
    root, end = count >> 1, count
    while end > 1:
        if root > 0:
            root -= 1
        else:
            end -= 1
            _swap(keys, values, 0, end, paired)
        parent = root
        while 2 * parent + 1 < end:
            child = 2 * parent + 1
            if child + 1 < end and keys[child + 1] > keys[child]:
                child += 1
            if keys[child] <= keys[parent]:
                break
            _swap(keys, values, parent, child, paired)
            parent = child


@inlined
def _swap(keys: np.ndarray, values: np.ndarray, a: int, b: int, paired: bool) -> None:
    keys[a], keys[b] = keys[b], keys[a]
    if paired:
        values[a], values[b] = values[b], values[a]


def top_count(count: int, size: int) -> int:
    """How many entries a top-k keeps of a row of `size`."""
    if count < 0:
        raise ShapeError(f"the count of ns.topk is {count}; it must not be negative")
    return min(int(count), size)


@jitable
def offer(values: np.ndarray, places: np.ndarray, count: int, limit: int, value: float, place: int) -> int:
    """Keep an entry if it is among the `limit` largest so far, in a heap with the weakest first. Gives the count."""
    if count < limit:
        hole = count
        while hole > 0 and outranks(values[(hole - 1) >> 1], places[(hole - 1) >> 1], value, place):
            values[hole], places[hole] = values[(hole - 1) >> 1], places[(hole - 1) >> 1]
            hole = (hole - 1) >> 1
        values[hole], places[hole] = value, place
        return count + 1
    if limit > 0 and outranks(value, place, values[0], places[0]):
        hole = 0
        while 2 * hole + 1 < count:
            child = 2 * hole + 1
            if child + 1 < count and outranks(values[child], places[child], values[child + 1], places[child + 1]):
                child += 1
            if not outranks(value, place, values[child], places[child]):
                break
            values[hole], places[hole] = values[child], places[child]
            hole = child
        values[hole], places[hole] = value, place
    return count
