"""Flat, vectorised passes that tell whether index arrays are safe to loop over."""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types

from numsparse.runtime.compat import cgutils
from numsparse.runtime.intrinsics.scalar import greatest, least
from numsparse.runtime.jit.body import SharedBody
from numsparse.runtime.jit.compiling import jitable
from numsparse.runtime.jit.primitive import WORD, Call, primitive
from numsparse.runtime.status import DONE, SUSPECT
from numsparse.runtime.threads.launch import launch
from numsparse.runtime.threads.team import Threads, form_team, split_rows


def _scan(builder: ir.IRBuilder, args: Sequence[ir.Value], step: Callable[..., ir.Value]) -> ir.Value:
    """Fold `step(total, address)` over a range, in the elements' own width; Numba would widen them to 64 bits."""
    buffer, start, stop = args
    total = cgutils.alloca_once_value(builder, buffer.type.pointee(0))
    with cgutils.for_range_slice(builder, start, stop, WORD(1)) as (position, _):
        builder.store(step(builder.load(total), builder.gep(buffer, [position], inbounds=True)), total)
    return builder.load(total)


def _emit_outside(builder: ir.IRBuilder, call: Call) -> ir.Value:
    def larger(top: ir.Value, address: ir.Value) -> ir.Value:
        value = builder.load(address)
        return builder.select(builder.icmp_unsigned(">", value, top), value, top)

    _, start, stop, size = call.args
    top = builder.sext(_scan(builder, call.args[:3], larger), WORD)
    return builder.and_(builder.icmp_unsigned(">=", top, size), builder.icmp_signed("<", start, stop))


@primitive(lambda crd, start, stop, size: (types.boolean, crd, *(types.int64,) * 3), _emit_outside)
def any_outside(crd: np.ndarray, start: int, stop: int, size: int) -> bool:
    """Whether a coordinate in the range is negative or at least `size`."""
    return any(not 0 <= crd[p] < size for p in range(start, stop))


def _emit_falls(builder: ir.IRBuilder, call: Call) -> ir.Value:
    comparison = ">=" if call.kinds[3].literal_value else ">"

    def count(total: ir.Value, address: ir.Value) -> ir.Value:
        pair = builder.load(address), builder.load(builder.gep(address, [WORD(1)], inbounds=True))
        return builder.add(total, builder.zext(builder.icmp_signed(comparison, *pair), total.type))

    return builder.zext(_scan(builder, (*call.args[:2], builder.sub(call.args[2], WORD(1))), count), WORD)


@primitive(lambda values, start, stop, ties: (types.int64, values, types.int64, types.int64, ties), _emit_falls, True)
def count_falls(values: np.ndarray, start: int, stop: int, ties: bool) -> int:
    """How many neighbours in the range decrease, or with `ties`, do not increase."""
    return sum(values[p] + ties > values[p + 1] for p in range(start, stop - 1))


@jitable
def rows_corrupt(pos: np.ndarray, crd: np.ndarray, lo: int, hi: int, capacity: int, size: int) -> bool:
    """Whether reading rows [lo, hi) could leave an array."""
    start, stop = pos[lo], pos[hi]
    if (start < 0) | (stop > capacity) | (pos[0] != 0) | (count_falls(pos, lo, hi + 1, False) != 0):
        return True
    return any_outside(crd, start, stop, size)


@jitable
def rows_unsorted(pos: np.ndarray, crd: np.ndarray, lo: int, hi: int) -> bool:
    """Whether one of the sound rows [lo, hi) is out of order or repeats a coordinate."""
    start, stop = pos[lo], pos[hi]
    if stop - start < 2:
        return False
    stalls, before = count_falls(crd, start, stop, True), start
    for row in range(lo + 1, hi):
        # A row may start lower than the last one ended. Empty rows come at random, so nothing here branches.
        first = pos[row]
        inside = greatest(least(first, stop - 1), start + 1)
        stalls -= (first != before) & (first != stop) & (crd[inside - 1] >= crd[inside])
        before = first
    return stalls != 0


@SharedBody
def _check_rows(
    lo: int, hi: int, chunk: int, worker: int, pos: np.ndarray, crd: np.ndarray, capacity: int, size: int, ordered: int
) -> int:
    if rows_corrupt(pos, crd, lo, hi, capacity, size) or (ordered and rows_unsorted(pos, crd, lo, hi)):
        return SUSPECT
    return DONE


def check_rows(pos: np.ndarray, crd: np.ndarray, size: int, ordered: bool, threads: Threads) -> None:
    """Check a whole compressed level under a dense one."""
    rows = len(pos) - 1
    team = form_team((len(crd) + rows) / 4, threads)
    split_rows(team, rows, pos, 1)
    launch(_check_rows, team, rows, pos, crd, len(crd), size, int(ordered))
