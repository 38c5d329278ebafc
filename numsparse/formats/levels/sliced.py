"""The columns of sliced ELLPACK, in which rows of equal length are interleaved so that they can run in lanes.

The rows of each window are sorted by length into slots. Eight of one length make a slice, which therefore has no
padding. Those left over are singles: they take the window's last slots, and are stored row by row after all slices.

| Array | Holds |
|---|---|
| `before` | The entries before each window |
| `slices`, `singles` | For each window, where in `pos` its slices start, and what to add to a single's slot |
| `order` | Three fields: the row in this slot of its window, the slot of this row, and whether that is in a slice |
| `pos` | The steps before each slice, and then the entries before each single |
| `crd` | The columns. Step `p` of a slice has one for each of its rows, from `8 * p` on |
"""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from numsparse import algebra
from numsparse.errors import FormatError
from numsparse.formats.given import Given, first_of
from numsparse.formats.level import Arrays, Grouping, Level, LevelArrays, RowGroup, Weights
from numsparse.ir.builder import Builder
from numsparse.ir.statements import Unrolling, VectorHint
from numsparse.ir.types import INDEX
from numsparse.ir.values import ONE, ZERO, Literal, Op, Value, and_then, ceil_div, least, select
from numsparse.runtime.jit.compiling import helper
from numsparse.runtime.memory import empty, require

HEIGHT = 8  # the rows of a slice
WINDOW = 1024  # a wider one leaves fewer singles, but scatters the rows of a slice, and is harder to share out
_SLICED = WINDOW * WINDOW
_LONG = 1024  # rows of this length are singles


@helper
def _sort_windows(offsets: np.ndarray, order: np.ndarray, slices: np.ndarray, scratch: np.ndarray) -> int:
    """Fill `order`, which starts as zeros, and `slices`. Gives the entries that lie in slices."""
    rows, sliced_entries = len(order), 0
    in_slices, next_slot, next_single = scratch[0], scratch[1], scratch[2]
    for first in range(0, rows, WINDOW):
        last, longest, slot = min(first + WINDOW, rows), 0, 0
        for row in range(first, last):
            length = min(offsets[row + 1] - offsets[row], _LONG)
            in_slices[length] += 1
            longest = max(longest, length)
        for length in range(longest + 1):
            count = in_slices[length]
            taken = count // HEIGHT * HEIGHT * (length < _LONG)
            in_slices[length], next_slot[length], next_single[length] = taken, slot, count - taken
            slot += taken
            sliced_entries += taken * length
        slices[first // WINDOW + 1] = slices[first // WINDOW] + slot // HEIGHT
        for length in range(longest + 1):
            next_single[length], slot = slot, slot + next_single[length]
        for row in range(first, last):
            length = min(offsets[row + 1] - offsets[row], _LONG)
            if in_slices[length]:
                slot = next_slot[length]
                next_slot[length] += 1
                in_slices[length] -= 1
                order[row] += _SLICED
            else:
                slot = next_single[length]
                next_single[length] += 1
            order[row] += slot * WINDOW
            order[first + slot] += row - first
    return sliced_entries


@helper
def _interleave(
    rows: tuple[np.ndarray, ...], arrays: tuple[np.ndarray, ...], values: np.ndarray, sliced_entries: int
) -> None:
    """Copy compressed `rows` into their slots, and fill `singles` and `pos`."""
    offsets, old_crd, old_values = rows
    slices, singles, order, pos, crd = arrays
    single = slices[len(singles)] + 1
    pos[0], pos[single] = 0, sliced_entries
    for window in range(len(singles)):
        first = window * WINDOW
        sliced = (slices[window + 1] - slices[window]) * HEIGHT
        singles[window] = single - sliced
        for slot in range(min(WINDOW, len(order) - first)):
            row = first + order[first + slot] % WINDOW
            start, stop = offsets[row], offsets[row + 1]
            if slot < sliced:
                place = slices[window] + slot // HEIGHT
                to, step = pos[place] * HEIGHT + slot % HEIGHT, HEIGHT
            else:
                place, to, step = single, np.int64(pos[single]), 1
                single += 1
            pos[place + 1] = pos[place] + stop - start
            for p in range(np.uint64(start), np.uint64(stop)):
                crd[np.uint64(to)], values[np.uint64(to)] = old_crd[p], old_values[p]
                to += step


def _slot(arrays: LevelArrays, row: Value) -> tuple[Value, Value]:
    """A row's slot, and whether that is in a slice."""
    fields = arrays["order"][row]
    return fields // WINDOW % WINDOW, fields >= _SLICED


def _places(arrays: Arrays, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each row's place in `pos`, its slot, and whether that is in a slice."""
    _, slices, singles, order, *_ = arrays
    slots, is_sliced, windows = order[rows] // WINDOW % WINDOW, order[rows] >= _SLICED, rows // WINDOW
    return np.where(is_sliced, slices[windows] + slots // HEIGHT, singles[windows] + slots), slots, is_sliced


@dataclass(frozen=True)
class SlicedLevel(Level, named=False):
    kind = "sliced"
    arrays = ("before", "slices", "singles", "order", "pos", "crd")
    takes_rows = moves_values = True

    @property
    def weights(self) -> Weights:
        return Weights("before", WINDOW)

    @property
    def group_height(self) -> int:
        return WINDOW

    def positions(self, arrays: LevelArrays, start: Value, stop: Value) -> tuple[Value, Value]:
        (slot, is_sliced), window = _slot(arrays, start), start // WINDOW
        place = select(is_sliced, arrays["slices"][window] + slot // HEIGHT, arrays["singles"][window] + slot)
        return arrays["pos"][place], arrays["pos"][place + 1]

    def address(self, arrays: LevelArrays, parent: Value, position: Value) -> Value:
        slot, is_sliced = _slot(arrays, parent)
        return select(is_sliced, position * HEIGHT + slot % HEIGHT, position)

    def coordinate(self, arrays: LevelArrays, parent: Value, position: Value) -> Value:
        return arrays["crd"][self.address(arrays, parent, position)]

    def search(
        self, code: Builder, arrays: LevelArrays, parent: Value, start: Value, stop: Value, target: Value, near: bool
    ) -> Value:
        def is_before(position: Value) -> Value:
            return self.coordinate(arrays, parent, position) < wanted

        wanted, low, high = code.let("wanted", target), code.variable("low", start), code.variable("high", stop)
        if near:
            leap = code.variable("leap", 1)
            with code.repeat(and_then(low + leap <= high, is_before(low + leap - 1)), note="gallop"):
                code.add(low, leap)
                code.set(leap, leap * 2)
            code.set(high, least(high, low + leap - 1))
        with code.repeat(low < high, note="bisect"):
            middle = code.let("middle", (low + high) // 2)
            behind = code.let("behind", is_before(middle))
            code.set(low, select(behind, middle + 1, low))
            code.set(high, select(behind, high, middle))
        return low

    def groups(
        self, code: Builder, arrays: LevelArrays, name: str, low: Value, high: Value, grouping: Grouping
    ) -> Iterator[RowGroup]:
        slices, pos = arrays["slices"], arrays["pos"]
        lanes = VectorHint(HEIGHT) if grouping.lanes and not grouping.in_pieces else None  # lanes can't scatter

        @contextlib.contextmanager
        def walk(
            place: Value, step: Value, lane: Value, label: str, note: str, unrolling: Unrolling
        ) -> Iterator[tuple[Value, Value]]:
            with code.count(label, pos[place], pos[place + 1], note, unrolling) as position:
                yield position * step + lane, arrays["crd"][position * step + lane]

        def row_in(slot: Value) -> Value:
            return code.let(name, first + Op(algebra.AND, (arrays["order"][first + slot], Literal(WINDOW - 1)), INDEX))

        with code.count("window", ceil_div(low, WINDOW), ceil_div(high, WINDOW)) as window:
            first = code.let("first", window * WINDOW)
            with code.count("group", slices[window], slices[window + 1], "slices") as group:
                slot = code.let("slot", (group - slices[window]) * HEIGHT)
                with code.count("lane", 0, Literal(HEIGHT), lanes=lanes) as lane:
                    yield RowGroup(
                        row_in(slot + lane), functools.partial(walk, group, Literal(HEIGHT), lane), bool(lanes)
                    )
            sliced = (slices[window + 1] - slices[window]) * HEIGHT
            with code.count("slot", sliced, least(high - first, Literal(WINDOW)), "singles") as slot:
                place = code.let("place", arrays["singles"][window] + slot)
                yield RowGroup(row_in(slot), functools.partial(walk, place, ONE, ZERO))

    def verify(self, given: Given, parents: int, size: int) -> int:
        """The lengths of the rows decide all but `crd`, so rows of those lengths are packed again to compare."""
        windows, pos, count = -(-parents // WINDOW), given["pos"], len(given["crd"])
        given.require_length("order", parents, "one for each row")
        for name, length in (("before", windows + 1), ("slices", windows + 1), ("singles", windows)):
            given.require_length(name, length, f"{parents} rows lie in windows of {WINDOW}")
        given.require_between("pos", 0, count, f"the places in {given.label('crd')}")
        places, _, _ = _places([given[name] for name in self.arrays], np.arange(parents))
        sources = ", ".join(map(given.label, ("slices", "singles", "order")))
        if (row := first_of((places < 0) | (places >= len(pos) - 1))) is not None:
            fault = f"which has {len(pos)} elements"
            raise FormatError(f"{sources} put row {row} at {places[row]} in {given.label('pos')}, {fault}")
        lengths = pos[places + 1] - pos[places]
        if (row := first_of(lengths < 0)) is not None:
            given.refuse("pos", places[row] + 1, f"so that by {sources} row {row} ends before it starts")
        offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
        given.require_length("crd", int(offsets[-1]), f"so many lie in the rows by {sources} and {given.label('pos')}")
        numbers = np.arange(count, dtype=pos.dtype)
        *packed, moved, _ = self.from_rows(offsets.astype(pos.dtype), numbers, np.zeros(count))
        for name, wanted in zip(self.arrays, packed, strict=False):
            given.require_length(name, len(wanted), "so many serve rows of these lengths")
            if (place := first_of(given[name] != wanted)) is not None:
                given.refuse(name, place, f"but SELL has {wanted[place]} there for rows of these lengths")
        addresses = np.empty_like(moved)
        addresses[moved] = numbers
        given.require_fibres("crd", size, offsets, addresses)
        return count

    def index_count(self, parents: float, positions: float) -> float:
        return parents * (1 + 1 / HEIGHT) + positions

    def from_rows(self, offsets: np.ndarray, coordinates: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
        rows, count, index_type = len(offsets) - 1, int(offsets[-1]), np.result_type(offsets, coordinates)
        require(rows + count, index_type.itemsize + values.itemsize)
        before = np.append(offsets[:-1:WINDOW], count).astype(index_type)
        order, slices, singles = (np.zeros(size, index_type) for size in (rows, len(before), len(before) - 1))
        sliced_entries = _sort_windows(offsets, order, slices, np.zeros((3, _LONG + 1), np.int64))
        pos = empty(rows - int(slices[-1]) * (HEIGHT - 1) + 2, index_type)
        arrays, moved = (slices, singles, order, pos, empty(count, index_type)), empty(count, values.dtype)
        _interleave((offsets, coordinates, values), arrays, moved, sliced_entries)
        return before, *arrays, moved

    def unpack(self, arrays: Arrays, parents: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        *_, pos, crd = arrays
        require(len(parents) * 3 + len(crd), 24)
        places, slots, is_sliced = _places(arrays, parents)
        starts = pos[places].astype(np.int64)
        lengths, steps = pos[places + 1] - starts, np.where(is_sliced, HEIGHT, 1)
        addresses = np.repeat((starts - (np.cumsum(lengths) - lengths)) * steps + slots % steps, lengths)
        addresses += np.arange(len(addresses)) * np.repeat(steps, lengths)
        return lengths, addresses, crd[addresses]
