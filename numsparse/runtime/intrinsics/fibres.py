"""Checking, scanning and copying one fibre in SIMD lanes.

A fibre that fits one tile takes no branch on its length, so the cache misses of rows in random order overlap.
"""

import contextlib
from collections.abc import Callable, Iterator

import numpy as np
from llvmlite import ir
from numba import types

from numsparse.runtime.compat import cgutils
from numsparse.runtime.jit.primitive import WORD, Call, hidden, primitive

TILE = 8
_INT = ir.IntType(32)


class _Tiles:
    """Emits operations on tiles of a buffer of integers."""

    def __init__(self, builder: ir.IRBuilder, buffer: ir.Value) -> None:
        self.builder, self.buffer, self.element = builder, buffer, buffer.type.pointee
        self.kind = ir.VectorType(self.element, TILE)

    def splat(self, value: ir.Value, element: ir.IntType | None = None) -> ir.Value:
        kind = ir.VectorType(element or self.element, TILE)
        value = value if value.type == kind.element else self.builder.trunc(value, kind.element)
        first = self.builder.insert_element(kind(ir.Undefined), value, _INT(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(_INT, TILE)(None))

    def first(self, count: ir.Value) -> ir.Value:
        """The mask of so many lanes. `count` is not far below zero."""
        lanes = ir.VectorType(_INT, TILE)(list(range(TILE)))
        return self.builder.icmp_signed("<", lanes, self.splat(_least(self.builder, count, WORD(TILE)), _INT))

    def _at(self, position: ir.Value) -> ir.Value:
        return self.builder.bitcast(self.builder.gep(self.buffer, [position]), self.kind.as_pointer())

    def _masked(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        name = f"llvm.masked.{name}.v{TILE}i{self.element.width}.p0"
        return self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), args)

    def load(self, position: ir.Value, mask: ir.Value | None = None) -> ir.Value:
        if mask is None:
            return self.builder.load(self._at(position), align=1)
        return self._masked("load", self.kind, self._at(position), _INT(1), mask, self.kind(None))

    def store(self, position: ir.Value, tile: ir.Value, mask: ir.Value | None = None) -> None:
        if mask is None:
            self.builder.store(tile, self._at(position), align=1)
        else:
            self._masked("store", ir.VoidType(), tile, self._at(position), _INT(1), mask)

    def limit(self, size: ir.Value) -> ir.Value:
        """An axis's size, as an unsigned bound on these integers."""
        return _least(self.builder, size, WORD(1 << 31)) if self.element == _INT else size

    def bits(self, flags: ir.Value) -> ir.Value:
        return self.builder.zext(self.builder.bitcast(flags, ir.IntType(TILE)), WORD)

    @contextlib.contextmanager
    def over(self, start: ir.Value, stop: ir.Value) -> Iterator[tuple[ir.Value, ir.Value]]:
        """Loop over at least one tile, giving its position and how many elements are left."""
        builder, before = self.builder, self.builder.block
        body, after = builder.append_basic_block(), builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        position = builder.phi(WORD)
        yield position, builder.sub(stop, position)
        position.add_incoming(start, before)
        position.add_incoming(following := builder.add(position, WORD(TILE)), builder.block)
        builder.cbranch(builder.icmp_signed("<", following, stop), body, after)
        builder.position_at_end(after)


def _least(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    return builder.select(builder.icmp_signed("<", first, second), first, second)


def _update(builder: ir.IRBuilder, variable: ir.Value, combine: Callable[..., ir.Value], value: ir.Value) -> None:
    builder.store(combine(builder.load(variable), value), variable)


def _emit_misplaced(builder: ir.IRBuilder, call: Call) -> ir.Value:
    start, stop, capacity = call.args[:3]
    return builder.or_(builder.icmp_unsigned(">", start, stop), builder.icmp_unsigned(">", stop, capacity))


@primitive(lambda *_: (types.boolean, *(types.int64,) * 3), _emit_misplaced)
def fibre_misplaced(start: int, stop: int, capacity: int) -> bool:
    """Whether [start, stop) is no range of an array of this length."""
    return not 0 <= start <= stop <= capacity


def _emit_faulty(builder: ir.IRBuilder, call: Call) -> ir.Value:
    crd, start, stop, size, _ = call.args
    tiles, faults = _Tiles(builder, crd), cgutils.alloca_once_value(builder, WORD(0))
    limit = tiles.splat(tiles.limit(size))
    with tiles.over(start, stop) as (position, left):
        own = tiles.load(position, mask := tiles.first(left))
        found = builder.and_(mask, builder.icmp_unsigned(">=", own, limit))
        if call.kinds[4].literal_value:
            following = tiles.load(builder.add(position, WORD(1)), mask := tiles.first(builder.sub(left, WORD(1))))
            found = builder.or_(found, builder.and_(mask, builder.icmp_signed(">=", own, following)))
        _update(builder, faults, builder.or_, tiles.bits(found))
    return builder.icmp_signed("!=", builder.load(faults), WORD(0))


@primitive(
    lambda crd, start, stop, size, ordered: (types.boolean, crd, *(types.int64,) * 3, ordered), _emit_faulty, True
)
def fibre_faulty(crd: np.ndarray, start: int, stop: int, size: int, ordered: bool) -> bool:
    """Whether a coordinate is off the axis, or if they must be `ordered`, is no higher than the one before."""
    own = [crd[p] for p in range(start, stop)]
    return not all(0 <= one < size for one in own) or (ordered and own != sorted(set(own)))


def _emit_scan(builder: ir.IRBuilder, call: Call) -> ir.Value:
    crd, start, stop, target, size = call.args
    tiles = _Tiles(builder, crd)
    faults, hits, place = (cgutils.alloca_once_value(builder, first) for first in (WORD(0), WORD(0), stop))
    limit = tiles.limit(size)
    wanted = tiles.splat(builder.select(builder.icmp_unsigned("<", target, limit), target, WORD(-1)))
    with tiles.over(start, stop) as (position, left):
        own = tiles.load(position, mask := tiles.first(left))
        outside, equal = (
            tiles.bits(builder.and_(mask, builder.icmp_unsigned(test, own, other)))
            for test, other in ((">=", tiles.splat(limit)), ("==", wanted))
        )
        _update(builder, faults, builder.or_, outside)
        _update(builder, hits, builder.add, builder.ctpop(equal))
        here = builder.add(position, builder.cttz(equal, cgutils.false_bit))
        builder.store(builder.select(builder.icmp_signed("!=", equal, WORD(0)), here, builder.load(place)), place)
    doubts = builder.or_(builder.load(faults), builder.lshr(builder.load(hits), WORD(1)))
    return builder.select(builder.icmp_signed("!=", doubts, WORD(0)), WORD(-1), builder.load(place))


@primitive(lambda crd, *_: (types.int64, crd, *(types.int64,) * 4), _emit_scan)
def scan_fibre(crd: np.ndarray, start: int, stop: int, target: int, size: int) -> int:
    """The position of `target` among unsorted coordinates, else `stop`. -1 if it repeats, or one is off the axis."""
    hits = [p for p in range(start, stop) if crd[p] == target]
    return -1 if len(hits) > 1 or fibre_faulty(crd, start, stop, size, False) else (*hits, stop)[0]


def _emit_count_below(builder: ir.IRBuilder, call: Call) -> ir.Value:
    crd, start, count, target = call.args
    tiles = _Tiles(builder, crd)
    most = (1 << tiles.element.width - 1) - 1
    highest = _least(builder, builder.sub(target, WORD(1)), WORD(most))
    highest = builder.select(builder.icmp_signed("<", highest, WORD(-most)), WORD(-most), highest)
    own = tiles.load(start, mask := tiles.first(count))
    return builder.ctpop(tiles.bits(builder.and_(mask, builder.icmp_signed("<=", own, tiles.splat(highest)))))


@primitive(lambda crd, *_: (types.int64, crd, *(types.int64,) * 3), _emit_count_below)
def count_below(crd: np.ndarray, start: int, count: int, target: int) -> int:
    """How many of at most TILE coordinates are less than `target`."""
    return sum(crd[start + offset] < target for offset in range(count))


def _emit_copy(builder: ir.IRBuilder, call: Call) -> None:
    target, to, origin, start, count, room, *shift = call.args
    if not shift:  # only bits move, in words of up to 64
        width = call.context.get_abi_sizeof(origin.type.pointee)
        words, pointer = WORD(max(width // 8, 1)), ir.IntType(8 * min(width, 8)).as_pointer()
        target, origin = builder.bitcast(target, pointer), builder.bitcast(origin, pointer)
        to, start, count, room = (builder.mul(value, words) for value in (to, start, count, room))
    old, new = _Tiles(builder, origin), _Tiles(builder, target)

    def moved(offset: ir.Value, mask: ir.Value | None = None) -> ir.Value:
        tile = old.load(builder.add(start, offset), mask)
        tile = (builder.sext if new.element.width > old.element.width else builder.trunc)(tile, new.kind)
        return builder.add(tile, new.splat(shift[0])) if shift else tile

    last = builder.and_(builder.sub(count, builder.zext(builder.icmp_signed(">", count, WORD(0)), WORD)), WORD(-TILE))
    with builder.if_then(builder.icmp_signed(">", last, WORD(0))), old.over(WORD(0), last) as (offset, _):
        new.store(builder.add(to, offset), moved(hidden(builder, offset)))
    tile, place = moved(last, mask := old.first(builder.sub(count, last))), builder.add(to, last)
    # Some processors are slow to store through a mask.
    with builder.if_else(builder.icmp_signed("<=", builder.add(place, WORD(TILE)), room), likely=True) as (
        roomy,
        tight,
    ):
        with roomy:
            new.store(place, tile)
        with tight:
            new.store(place, tile, mask)


def _copy_types(target: types.Type, to: types.Type, origin: types.Type, *numbers: types.Type) -> tuple[types.Type, ...]:
    return types.none, target, types.int64, origin, *(types.int64,) * len(numbers)


@primitive(_copy_types, _emit_copy)
def copy_values(target: np.ndarray, to: int, origin: np.ndarray, start: int, count: int, room: int) -> None:
    """Copy `count` elements between buffers of one dtype. Those after them may be overwritten, up to place `room`."""
    for offset in range(count):
        target[to + offset] = origin[start + offset]


@primitive(_copy_types, _emit_copy)
def copy_indices(
    target: np.ndarray, to: int, origin: np.ndarray, start: int, count: int, room: int, shift: int
) -> None:
    """The same for indices of any width, to which it adds `shift`."""
    for offset in range(count):
        target[to + offset] = origin[start + offset] + shift


def _emit_prefetch(builder: ir.IRBuilder, call: Call) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *(_INT,) * 3])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    place = builder.bitcast(builder.gep(call.args[0], [call.args[1]]), cgutils.voidptr_t)
    builder.call(function, [place, _INT(0), _INT(3), _INT(1)])  # to read, in all caches, as data


@primitive(lambda buffer, position: (types.none, buffer, types.int64), _emit_prefetch)
def prefetch(buffer: np.ndarray, position: int) -> None:
    """Start to fetch an element into the cache. The position need not be in range."""
