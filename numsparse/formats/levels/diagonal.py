"""The columns of a banded matrix, stored as SciPy stores them: one row of values for each diagonal, by column.

`offsets` ascend, and `bands` says which row of values each has. `shape` holds their number and the length of a row.
A position is the number of a diagonal. A matrix row has those that cross it, so padding has no position.
"""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from numsparse.errors import FormatError
from numsparse.formats.given import Given, first_of
from numsparse.formats.level import Arrays, Grouping, Level, LevelArrays, Packing, RowGroup
from numsparse.ir.builder import Builder
from numsparse.ir.intrinsics import GALLOP, SEARCH
from numsparse.ir.statements import Unrolling
from numsparse.ir.values import Value, lazy_select, least
from numsparse.runtime.memory import require, taken
from numsparse.runtime.sorting import sorting_order


def _width(arrays: LevelArrays) -> Value:
    """The columns that have values."""
    return least(arrays["shape"][1], arrays.size)


@dataclass(frozen=True)
class DiagonalLevel(Level, named=False):
    kind = "diagonal"
    arrays = ("shape", "bands", "offsets")
    holds_fill = lists_entries = True

    @property
    def group_height(self) -> int:
        return 1

    def positions(self, arrays: LevelArrays, start: Value, stop: Value) -> tuple[Value, Value]:
        first = functools.partial(SEARCH, arrays["offsets"], 0, arrays["shape"][0])
        return first(-start), first(_width(arrays) - start)

    def coordinate(self, arrays: LevelArrays, parent: Value, position: Value) -> Value:
        return parent + arrays["offsets"][position]

    def search(
        self, code: Builder, arrays: LevelArrays, parent: Value, start: Value, stop: Value, target: Value, near: bool
    ) -> Value:
        return (GALLOP if near else SEARCH)(arrays["offsets"], start, stop, target - parent)

    def address(self, arrays: LevelArrays, parent: Value, position: Value) -> Value:
        return arrays["bands"][position] * arrays["shape"][1] + self.coordinate(arrays, parent, position)

    def groups(
        self, code: Builder, arrays: LevelArrays, name: str, low: Value, high: Value, grouping: Grouping
    ) -> Iterator[RowGroup]:
        """A group ends where a diagonal enters or leaves the matrix, so its loops need no test of a column."""

        def entry(position: Value) -> tuple[Value, Value]:
            return self.address(arrays, row, position), self.coordinate(arrays, row, position)

        @contextlib.contextmanager
        def walk(label: str, note: str, unrolling: Unrolling) -> Iterator[tuple[Value, Value]]:
            with code.count(label, first, last, note, unrolling) as position:
                yield entry(position)

        offsets, start = arrays["offsets"], code.variable(f"{name}_from", low)
        with code.repeat(start < high, note="rows that the same diagonals cross"):
            first, last = map(code.let, ("first", "last"), self.positions(arrays, start, start + 1))
            enters = lazy_select(first > 0, -offsets[first - 1], high)
            leaves = lazy_select(last > 0, _width(arrays) - offsets[last - 1], high)
            stop = code.let(f"{name}_to", least(high, enters, leaves))
            rows = code.count(name, start, stop, lanes=grouping.lanes)
            if grouping.in_pieces:
                with code.count("diagonal", first, last) as diagonal, rows as row:
                    yield RowGroup(row, lambda *_: contextlib.nullcontext(entry(diagonal)))
            else:
                with rows as row:
                    yield RowGroup(row, walk, grouping.lanes is not None)
            code.set(start, stop)

    def verify(self, given: Given, parents: int, size: int) -> int:
        given.require_length("shape", 2, "the number of diagonals, and the length of each one's row of values")
        if (place := first_of(given["shape"] < 0)) is not None:
            given.refuse("shape", place, "which is negative")
        (count, length), offsets = given["shape"].tolist(), given["offsets"]
        rows, width = given.value_count // length if length else 0, min(length, size)
        if rows * length != given.value_count or rows < count:
            needed = f"{given.label('shape')} asks for whole rows of {length}, and at least {count} of them"
            raise FormatError(f"values has {given.value_count} elements, but {needed}")
        for name in ("bands", "offsets"):
            given.require_length(name, count, f"one for each diagonal that {given.label('shape')} counts")
        if count and not (parents and width):
            given.refuse("shape", 0, "but a matrix without elements has no diagonals")
        given.require_between("offsets", 1 - parents, width - 1, "the diagonals that have a place in the matrix")
        if (place := first_of(offsets[1:] <= offsets[:-1])) is not None:
            given.refuse("offsets", place + 1, f"after {offsets[place]}; they must ascend, without duplicates")
        given.require_between("bands", 0, rows - 1, "the rows of values")
        order = np.argsort(given["bands"], kind="stable")
        if (place := first_of(np.diff(given["bands"][order]) == 0)) is not None:
            given.refuse("bands", order[place + 1], "a duplicate; each diagonal has a row of values to itself")
        return given.value_count

    def index_count(self, parents: float, positions: float) -> float:
        return 2 + 2 * positions / max(parents, 1)

    def pack(self, parents: np.ndarray, count: int, columns: Arrays, size: int, index_type: DTypeLike) -> Packing:
        require(len(parents), 48)
        offsets, bands = np.unique(columns[0] - parents, return_inverse=True)
        shape = len(offsets), int(columns[0].max(initial=-1)) + 1
        require(shape[0] * shape[1], 1)
        arrays = tuple(np.array(array, index_type) for array in (shape, range(len(offsets)), offsets))
        return Packing(arrays, bands * shape[1] + columns[0], shape[0] * shape[1])

    def entries(self, arrays: Arrays, values: np.ndarray, sizes: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        """Only the non-zeros are listed, however many rows and diagonals there are."""
        data, offsets = self.diagonals(arrays, values)
        require(np.count_nonzero(data), 58 + values.itemsize)
        columns, bands = np.nonzero(data[:, : sizes[1]].T)
        rows = columns - offsets[bands]
        inside = (rows >= 0) & (rows < sizes[0])
        listed = rows[inside], columns[inside], data[bands[inside], columns[inside]]
        order = sorting_order(listed[:1], sizes[:1])
        return listed if order is None else tuple(taken(array, order) for array in listed)

    @staticmethod
    def diagonals(arrays: Arrays, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """SciPy's `data` and `offsets`, without the diagonals that miss the matrix."""
        (count, length), bands, offsets = arrays
        data = values.reshape(len(values) // max(int(length), 1), length)
        return (data, offsets[np.argsort(bands)]) if len(data) == count else (taken(data, bands), offsets)

    @staticmethod
    def arrays_for(offsets: np.ndarray, length: int, shape: tuple[int, ...], index_type: DTypeLike) -> Arrays:
        """The level's arrays for SciPy's distinct `offsets`, in any order, whose rows of values have `length`."""
        width = min(length, shape[1])
        bands = np.flatnonzero((offsets > -shape[0]) & (offsets < width) & bool(width and shape[0]))
        bands = bands[np.argsort(offsets[bands])]
        return tuple(np.array(array, index_type) for array in ((len(bands), length), bands, offsets[bands]))
