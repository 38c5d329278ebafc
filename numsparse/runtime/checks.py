"""Flat, vectorised passes that tell whether index arrays are safe to loop over."""

from collections.abc import Callable, Sequence

import numpy as np
from llvmlite import ir
from numba import types

from numsparse.runtime.compat import cgutils
from numsparse.runtime.intrinsics.scalar import least, within
from numsparse.runtime.jit.body import SharedBody
from numsparse.runtime.jit.compiling import inlined, jitable
from numsparse.runtime.jit.pointer import Pointer, clear, part
from numsparse.runtime.jit.primitive import WORD, Call, primitive
from numsparse.runtime.status import DONE, SUSPECT
from numsparse.runtime.threads.launch import launch
from numsparse.runtime.threads.team import Threads, form_team, split_rows

_BLOCK = 4096  # entries whose marks stay in the nearest cache


def _scan(builder: ir.IRBuilder, args: Sequence[ir.Value], step: Callable[..., ir.Value]) -> ir.Value:
    """Fold `step(total, position)` over a range, in the elements' own width; Numba would widen them to 64 bits."""
    buffer, start, stop = args
    total = cgutils.alloca_once_value(builder, buffer.type.pointee(0))
    with cgutils.for_range_slice(builder, start, stop, WORD(1)) as (position, _):
        builder.store(step(builder.load(total), position), total)
    return builder.load(total)


def _read(builder: ir.IRBuilder, buffer: ir.Value, position: ir.Value, offset: int = 0) -> ir.Value:
    return builder.load(builder.gep(buffer, [builder.add(position, WORD(offset))], inbounds=True))


def _emit_outside(builder: ir.IRBuilder, call: Call) -> ir.Value:
    crd, start, stop, size = call.args[:4]
    given = (own for own, kind in zip(call.args[4:], call.kinds[4:], strict=True) if isinstance(kind, Pointer))
    marks, copy = next(given, None), next(given, None)

    def larger(top: ir.Value, position: ir.Value) -> ir.Value:
        value = _read(builder, crd, position)
        if copy:
            narrower = value.type.width > copy.type.pointee.width
            stored = (builder.trunc if narrower else builder.sext)(value, copy.type.pointee)
            builder.store(stored, builder.gep(copy, [position], inbounds=True))
        if marks:  # a coordinate that is out of order counts as -1
            rises = builder.sext(builder.icmp_signed(">", value, _read(builder, crd, position, -1)), value.type)
            mark = builder.sext(_read(builder, marks, builder.sub(position, start)), value.type)
            value = builder.or_(value, builder.not_(builder.or_(rises, mark)))
        return builder.select(builder.icmp_unsigned(">", value, top), value, top)

    top = builder.sext(_scan(builder, call.args[:3], larger), WORD)
    return builder.and_(builder.icmp_unsigned(">=", top, size), builder.icmp_signed("<", start, stop))


@primitive(lambda crd, start, stop, size, *rest: (types.boolean, crd, *(types.int64,) * 3, *rest), _emit_outside)
def any_outside(
    crd: np.ndarray, start: int, stop: int, size: int, marks: np.ndarray | None = None, copy: np.ndarray | None = None
) -> bool:
    """Whether a coordinate in the range is negative or at least `size`.

    With `marks`, which has -1 or 0 for each of them, also whether one that has 0 fails to exceed the one before it.
    Each is also written to its place in any `copy`.
    """
    if copy is not None:
        for p in range(start, stop):
            copy[p] = crd[p]
    stalls = marks is not None and any(not marks[p - start] and crd[p] <= crd[p - 1] for p in range(start, stop))
    return stalls or any(not 0 <= crd[p] < size for p in range(start, stop))


def _emit_corrupt(builder: ir.IRBuilder, call: Call) -> ir.Value:
    pos, lo, hi, capacity = call.args

    def falls(total: ir.Value, row: ir.Value) -> ir.Value:
        pair = _read(builder, pos, row), _read(builder, pos, row, 1)
        return builder.or_(total, builder.sext(builder.icmp_signed(">", *pair), total.type))

    first, start, stop = (builder.sext(_read(builder, pos, row), WORD) for row in (WORD(0), lo, hi))
    outside = builder.or_(builder.icmp_signed("<", start, WORD(0)), builder.icmp_signed(">", stop, capacity))
    odd = builder.or_(first, builder.sext(_scan(builder, call.args[:3], falls), WORD))
    return builder.or_(outside, cgutils.is_not_null(builder, odd))


@primitive(lambda pos, lo, hi, capacity: (types.boolean, pos, *(types.int64,) * 3), _emit_corrupt)
def offsets_corrupt(pos: np.ndarray, lo: int, hi: int, capacity: int) -> bool:
    """Whether the positions of rows [lo, hi) fall, or leave an array."""
    return pos[0] != 0 or pos[lo] < 0 or pos[hi] > capacity or any(pos[n] > pos[n + 1] for n in range(lo, hi))


def _emit_marks(builder: ir.IRBuilder, call: Call) -> ir.Value:
    return cgutils.alloca_once(builder, ir.IntType(8), size=_BLOCK + 1)


@primitive(lambda: (Pointer(types.int8, False),), _emit_marks)
def _new_marks() -> np.ndarray:
    return np.empty(_BLOCK + 1, np.int8)


@jitable
def rows_corrupt(pos: np.ndarray, crd: np.ndarray, lo: int, hi: int, capacity: int, size: int) -> bool:
    """Whether reading rows [lo, hi) could leave an array."""
    return offsets_corrupt(pos, lo, hi, capacity) or any_outside(crd, pos[lo], pos[hi], size)


@jitable
def rows_untidy(
    pos: np.ndarray, crd: np.ndarray, lo: int, hi: int, capacity: int, size: int, copy: np.ndarray | None = None
) -> bool:
    """Whether rows [lo, hi) are corrupt, or one is out of order or repeats a coordinate."""
    if offsets_corrupt(pos, lo, hi, capacity):
        return True
    done, stop, row, marks = pos[lo] + 1, pos[hi] + 0, lo + 0, _new_marks()
    is_untidy = done <= stop and not within(crd[done - 1], 0, size)
    if copy is not None and done <= stop:
        copy[done - 1] = crd[done - 1]
    while done < stop and not is_untidy:
        # A row may start lower than the last one ended. Marking where rows start is cheaper than reading there.
        end = least(done + _BLOCK, stop)
        clear(marks, 0, end - done + 1)
        while row + 4 <= hi and pos[row + 3] < end:
            for later in range(4):
                marks[pos[row + later] - done + 1] = -1
            row += 4
        while pos[row] < end:
            marks[pos[row] - done + 1] = -1
            row += 1
        is_untidy, done = any_outside(crd, done, end, size, part(marks, 1), copy), end
    return is_untidy


@inlined
def untidy_as_copied(
    copy: np.ndarray, pos: np.ndarray, crd: np.ndarray, lo: int, hi: int, capacity: int, size: int
) -> bool:
    """`rows_untidy`. Unless they are, `copy` then has their coordinates."""
    return rows_untidy(pos, crd, lo, hi, capacity, size, copy)


@SharedBody
def _check_rows(
    lo: int, hi: int, chunk: int, worker: int, pos: np.ndarray, crd: np.ndarray, capacity: int, size: int, ordered: int
) -> int:
    if ordered:
        return SUSPECT if rows_untidy(pos, crd, lo, hi, capacity, size) else DONE
    return SUSPECT if rows_corrupt(pos, crd, lo, hi, capacity, size) else DONE


def check_rows(pos: np.ndarray, crd: np.ndarray, size: int, ordered: bool, threads: Threads) -> None:
    """Check a whole compressed level under a dense one."""
    rows = len(pos) - 1
    team = form_team((len(crd) + rows) / 4, threads)
    split_rows(team, rows, pos, 1)
    launch(_check_rows, team, rows, pos, crd, len(crd), size, int(ordered))
