"""Stable counting sorts, in which each worker counts and places its own range of the entries.

They test each index that they follow, so a caller's arrays need no check beforehand.
"""

from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import DTypeLike

from numsparse.runtime.intrinsics.fibres import prefetch
from numsparse.runtime.intrinsics.scalar import greatest, least, within
from numsparse.runtime.intrinsics.search import search
from numsparse.runtime.intrinsics.stepping import steps
from numsparse.runtime.jit.body import SharedBody
from numsparse.runtime.jit.compiling import helper
from numsparse.runtime.jit.pointer import address, clear, part
from numsparse.runtime.jit.primitive import WORD, Call, hidden, primitive
from numsparse.runtime.memory import empty, require, zeros
from numsparse.runtime.status import DONE, MISCOUNTED, SuspectOperandError
from numsparse.runtime.threads.launch import launch
from numsparse.runtime.threads.team import Team, Threads, form_team, split_evenly

_WORK_PER_KEY = 4
_KEYS_AHEAD, _SLOTS_AHEAD = 16, 4  # rows soon come back to the same key, and a list in random order doesn't
_ROWS_BLOCK = 2048  # entries whose rows are found at a time


class Rows(NamedTuple):
    """The arrays of compressed rows."""

    pos: np.ndarray
    crd: np.ndarray
    values: np.ndarray


class Buckets(NamedTuple):
    """Where the entries of each key start, and for each of the team's chunks, the first slot that it fills there."""

    pos: np.ndarray
    slots: np.ndarray
    team: Team


def _emit_advance(builder: ir.IRBuilder, call: Call) -> ir.Value:
    # Zen 3 runs these loops a third slower if the load and the store each compute the address.
    counter = hidden(builder, address(builder, call))
    before = builder.load(counter)
    builder.store(builder.add(before, before.type(1)), counter)
    return builder.sext(before, WORD)


@primitive(lambda counters, key: (types.int64, counters, types.int64), _emit_advance)
def advance(counters: np.ndarray, key: int) -> int:
    """Add one to a counter, and give what it was."""
    counters[key] += 1
    return counters[key] - 1


def _count_keys(lo: int, hi: int, chunk: int, worker: int, keys: np.ndarray, size: int, counts: np.ndarray) -> int:
    own = part(counts, chunk * size)
    clear(own, 0, size)
    for p in steps(lo, hi):
        key = keys[p]
        if within(key, 0, size):
            advance(own, key)
    return DONE


@helper
def _lay_out(counts: np.ndarray, pos: np.ndarray) -> None:
    """Turn the count of each chunk for each key into the first slot that it fills."""
    size, total = len(pos) - 1, 0
    for key in steps(0, size):
        first = np.uint64(key)
        pos[first], counts[first], total = total, total, total + counts[first]
        for other in steps(key + size, len(counts), size):
            at = np.uint64(other)
            counts[at], total = total, total + counts[at]
    pos[size] = total


def _place_entries(
    lo: int, hi: int, chunk: int, worker: int, keys: np.ndarray, others: np.ndarray, values: np.ndarray,
    size: int, count: int, slots: np.ndarray, new_crd: np.ndarray, new_values: np.ndarray,
) -> int:  # fmt: skip
    own = part(slots, chunk * size)
    for p in steps(lo, hi):
        coming = own[keys[least(p + _KEYS_AHEAD, hi - 1)]]
        prefetch(new_crd, coming)
        prefetch(new_values, coming)
        slot = advance(own, keys[p])
        if slot >= count:  # the keys were edited meanwhile
            return MISCOUNTED
        new_crd[slot], new_values[slot] = others[p], values[p]
    return DONE


def _place_rows(
    lo: int, hi: int, chunk: int, worker: int, pos: np.ndarray, crd: np.ndarray, values: np.ndarray, rows: int,
    size: int, count: int, block: int, slots: np.ndarray, scratch: np.ndarray, stalls: np.ndarray,
    new_crd: np.ndarray, new_values: np.ndarray,
) -> int:  # fmt: skip
    """A loop for each row would mispredict its end, so the rows that start at each entry are counted first."""
    own, starts = part(slots, chunk * size), part(scratch, chunk * block)
    row = search(pos, 1, rows, lo)
    unseen, row = row, row - 1
    stalled = False
    for first in steps(lo, hi, block):
        length, keys, own_values = least(block, hi - first), part(crd, first), part(values, first)
        clear(starts, 0, length)
        while unseen < rows and within(pos[unseen] - first, 0, length):
            starts[pos[unseen] - first] += 1
            unseen += 1
        for p in range(first == 0, length):
            stalled |= (starts[p] == 0) & (keys[p] <= keys[p - 1])
        top = 0
        for p in steps(0, length):
            slot = advance(own, keys[p])
            prefetch(new_crd, slot + _SLOTS_AHEAD)
            prefetch(new_values, slot + _SLOTS_AHEAD)
            row += starts[p]
            top, new_crd[slot], new_values[slot] = greatest(top, slot), row, own_values[p]
        if top >= count:  # the keys were edited meanwhile; there is room for one block more
            return MISCOUNTED
    stalls[chunk] = stalled
    return DONE


_COUNT_KEYS = SharedBody(_count_keys, written=(2,))
_PLACE_ENTRIES = SharedBody(_place_entries, written=(5, 6, 7))
_PLACE_ROWS = SharedBody(_place_rows, written=(7, 8, 9, 10, 11))


def count_keys(keys: np.ndarray, size: int, index_type: DTypeLike, threads: Threads) -> Buckets:
    """Keys outside `range(size)` are left out."""
    work = _WORK_PER_KEY * len(keys)
    team = form_team(work, threads, private=max(size, 1))
    if team.chunks > team.workers:
        team = form_team(work, threads, chunks=team.workers)
    split_evenly(team, len(keys))
    slots, pos = empty(team.chunks * size, index_type), empty(size + 1, index_type)
    launch(_COUNT_KEYS, team, len(keys), keys, size, slots)
    _lay_out(slots, pos)
    return Buckets(pos, slots, team)


def count_all_keys(keys: np.ndarray, size: int, index_type: DTypeLike, threads: Threads) -> Buckets:
    """The same, for keys that must all be in range."""
    buckets = count_keys(keys, size, index_type, threads)
    if buckets.pos[-1] != len(keys):
        raise SuspectOperandError
    return buckets


def _room(pos: np.ndarray, count: int, dtype: np.dtype) -> Rows:
    require(count, pos.itemsize + dtype.itemsize)
    return Rows(pos, empty(count, pos.dtype), empty(count, dtype))


def rows_by_key(
    keys: np.ndarray, others: np.ndarray, values: np.ndarray, size: int, index_type: DTypeLike, threads: Threads
) -> Rows:
    """A row for each key, with its entries as they come. `others` are their coordinates, and are not tested."""
    pos, slots, team = count_all_keys(keys, size, index_type, threads)
    rows = _room(pos, len(keys), values.dtype)
    launch(_PLACE_ENTRIES, team, len(keys), keys, others, values, size, len(keys), slots, rows.crd, rows.values)
    return rows


def transposed_room(count: int) -> int:
    """The length of the arrays that `transpose_rows` makes for so many entries."""
    return count + min(count, _ROWS_BLOCK)


def transpose_rows(rows: Rows, size: int, index_type: DTypeLike, threads: Threads) -> tuple[Rows, bool]:
    """The `size` columns, each sorted, and whether the rows were sorted and free of duplicates."""
    old, crd, values = rows
    count = int(old[-1])
    if old[0] != 0 or not 0 <= count <= len(crd) or (old[1:] < old[:-1]).any():
        raise SuspectOperandError
    pos, slots, team = count_all_keys(crd[:count], size, index_type, threads)
    new, stalls = _room(pos, transposed_room(count), values.dtype), zeros(team.chunks, np.bool_)
    scratch = slots, empty(team.chunks * _ROWS_BLOCK, index_type), stalls
    launch(_PLACE_ROWS, team, count, *rows, len(old) - 1, size, count, _ROWS_BLOCK, *scratch, new.crd, new.values)
    return Rows(pos, new.crd[:count], new.values[:count]), not stalls.any()
