"""Checking, scanning and copying one fibre in SIMD lanes.

A fibre that fits one tile takes no branch on its length, so the cache misses of rows in random order overlap.
"""

from collections.abc import Callable, Iterator

import numpy as np
from llvmlite import ir
from numba import types

from numsparse.runtime.compat import cgutils
from numsparse.runtime.jit.primitive import Call, Emit, hidden, primitive
from numsparse.runtime.jit.staged import LANE, LANES, Code, Staged, Variable

TILE = LANES


def _inline(body: Callable[..., Staged | None]) -> Emit:
    """These run once for each fibre, which is too often for a call."""

    def emit(builder: ir.IRBuilder, call: Call) -> ir.Value | None:
        result = body(Code(builder, call), *(Staged(builder, arg) for arg in call.args))
        return result.value if result else None

    return emit


def _first(code: Code, count: Staged) -> Staged:
    return code.block(range(TILE)) < count


def _tiles(code: Code, count: Staged) -> Iterator[tuple[Staged, Staged | None]]:
    """Emits a loop over whole tiles, and then a last one with its active lanes. Only that has the last element."""
    offset = Variable(code.word(0))
    with code.repeat(lambda: offset.get() + TILE < count):
        yield offset.get(), None
        offset.set(count.wrap(hidden(code.builder, offset.get().value)) + TILE)  # so LLVM doesn't unroll it
    yield offset.get(), _first(code, count - offset.get())


def _limit(crd: Staged, size: Staged) -> Staged:
    """An axis's size, as an unsigned bound on the coordinates."""
    return size.least(size.like(1 << 31)) if crd.element == LANE else size


def _where(flags: Staged, active: Staged | None) -> Staged:
    return flags & active if active else flags


def _misplaced(code: Code, start: Staged, stop: Staged, capacity: Staged) -> Staged:
    return stop.below(start) | capacity.below(stop)


@primitive(lambda *_: (types.boolean, *(types.int64,) * 3), _inline(_misplaced))
def fibre_misplaced(start: int, stop: int, capacity: int) -> bool:
    """Whether [start, stop) is no range of an array of this length."""
    return not 0 <= start <= stop <= capacity


def _faulty(code: Code, crd: Staged, start: Staged, stop: Staged, size: Staged, _: Staged) -> Staged:
    faults, limit = Variable(code.block(0)), _limit(crd, size)
    for offset, active in _tiles(code, stop - start):
        own = crd.lanes(start + offset, active)
        found = _where(own.below(limit) ^ 1, active)
        if code.call.kinds[4].literal_value:
            paired = active and _first(code, stop - start - offset - 1)
            found |= _where(crd.lanes(start + offset + 1, paired) <= own, paired)
        faults.set(faults.get() | found.to(LANE))
    return (faults.get() < 0).as_bits() > 0


@primitive(lambda crd, *rest: (types.boolean, crd, *(types.int64,) * 3, rest[-1]), _inline(_faulty), literal=True)
def fibre_faulty(crd: np.ndarray, start: int, stop: int, size: int, ordered: bool) -> bool:
    """Whether a coordinate is off the axis, or if they must be `ordered`, is no higher than the one before."""
    own = [crd[p] for p in range(start, stop)]
    return not all(0 <= one < size for one in own) or (ordered and own != sorted(set(own)))


def _scan(code: Code, crd: Staged, start: Staged, stop: Staged, target: Staged, size: Staged) -> Staged:
    faults, hits, place = Variable(code.block(0)), Variable(code.word(0)), Variable(stop)
    limit = _limit(crd, size)
    wanted = target.where(target.below(limit), -1)
    for offset, active in _tiles(code, stop - start):
        own = crd.lanes(start + offset, active)
        faults.set(faults.get() | _where(own.below(limit) ^ 1, active).to(LANE))
        equal = _where(own.equals(wanted), active).as_bits()
        hits.set(hits.get() + equal.count_bits())
        lane = equal.wrap(code.builder.cttz(equal.value, cgutils.false_bit))
        place.set((start + offset + lane).where(equal > 0, place.get()))
    return place.get().where(((faults.get() < 0).as_bits() | hits.get() >> 1).equals(0), -1)


@primitive(lambda crd, *_: (types.int64, crd, *(types.int64,) * 4), _inline(_scan))
def scan_fibre(crd: np.ndarray, start: int, stop: int, target: int, size: int) -> int:
    """The position of `target` among unsorted coordinates, else `stop`. -1 if it repeats, or one is off the axis."""
    hits = [p for p in range(start, stop) if crd[p] == target]
    return -1 if len(hits) > 1 or fibre_faulty(crd, start, stop, size, False) else (*hits, stop)[0]


def _count_below(code: Code, crd: Staged, start: Staged, count: Staged, target: Staged) -> Staged:
    most, active = (1 << crd.element.width - 1) - 1, _first(code, count)
    highest = (target - 1).least(code.word(most)).greatest(code.word(-most))
    return ((crd.lanes(start, active) <= highest) & active).as_bits().count_bits()


@primitive(lambda crd, *_: (types.int64, crd, *(types.int64,) * 3), _inline(_count_below))
def count_below(crd: np.ndarray, start: int, count: int, target: int) -> int:
    """How many of at most TILE coordinates are less than `target`."""
    return sum(crd[start + offset] < target for offset in range(count))


def _store_some(place: Staged, tile: Staged, active: Staged) -> None:
    arguments = tile.value, place.viewed(tile.value.type).value, LANE(1), active.value
    kind, name = ir.FunctionType(ir.VoidType(), [own.type for own in arguments]), f"v{TILE}{place.element}.p0"
    function = cgutils.get_or_insert_function(place.builder.module, kind, f"llvm.masked.store.{name}")
    place.builder.call(function, arguments)


def _copy_indices(
    code: Code, target: Staged, to: Staged, origin: Staged, start: Staged, count: Staged, room: Staged, shift: Staged
) -> None:
    for offset, active in _tiles(code, count):
        tile, place = origin.lanes(start + offset, active).to(target.element) + shift, to + offset
        if not active:
            target[place] = tile
            continue
        # Some processors are slow to store through a mask.
        with code.builder.if_else((place + TILE <= room).value, likely=True) as (roomy, tight):
            with roomy:
                target[place] = tile
            with tight:
                _store_some(target.at(place), tile, active)


def _copy_values(
    code: Code, target: Staged, to: Staged, origin: Staged, start: Staged, count: Staged, room: Staged
) -> None:
    """Only bits move, in words of up to 64."""
    width = code.call.context.get_abi_sizeof(origin.element)
    words, word = max(width // 8, 1), ir.IntType(8 * min(width, 8))
    to, start, count, room = (own * words for own in (to, start, count, room))
    _copy_indices(code, target.viewed(word), to, origin.viewed(word), start, count, room, code.word(0))


def _copy_types(target: types.Type, to: types.Type, origin: types.Type, *numbers: types.Type) -> tuple[types.Type, ...]:
    return types.none, target, types.int64, origin, *(types.int64,) * len(numbers)


@primitive(_copy_types, _inline(_copy_values))
def copy_values(target: np.ndarray, to: int, origin: np.ndarray, start: int, count: int, room: int) -> None:
    """Copy `count` elements between buffers of one dtype. Those after them may be overwritten, up to place `room`."""
    for offset in range(count):
        target[to + offset] = origin[start + offset]


@primitive(_copy_types, _inline(_copy_indices))
def copy_indices(
    target: np.ndarray, to: int, origin: np.ndarray, start: int, count: int, room: int, shift: int
) -> None:
    """The same for indices of any width, to which it adds `shift`."""
    for offset in range(count):
        target[to + offset] = origin[start + offset] + shift


@primitive(lambda buffer, position: (types.none, buffer, types.int64), _inline(lambda _, own, at: own.prefetch(at)))
def prefetch(buffer: np.ndarray, position: int) -> None:
    """Start to fetch an element into the cache. The position need not be in range."""
