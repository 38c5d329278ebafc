"""The compressed level: `crd[pos[p]:pos[p + 1]]` are the coordinates under parent `p`."""

from collections.abc import Sequence
from typing import ClassVar

import numpy as np
from numpy.typing import DTypeLike

from numsparse.formats.given import Given
from numsparse.formats.level import Arrays, Level, LevelArrays, Packing
from numsparse.ir.intrinsics import ROWS_CORRUPT, ROWS_UNTIDY
from numsparse.ir.values import Value
from numsparse.runtime.checks import check_rows
from numsparse.runtime.coordinates import check_coordinates
from numsparse.runtime.memory import require, zeros
from numsparse.runtime.sorting import run_starts
from numsparse.runtime.threads.team import Threads


class CompressedLevel(Level):
    kind = "compressed"
    arrays = ("pos", "crd")
    coordinates: ClassVar[str | None] = "crd"
    offsets: ClassVar[str | None] = "pos"
    contiguous = checks_rows = takes_rows = True

    def positions(self, arrays: LevelArrays, start: Value, stop: Value) -> tuple[Value, Value]:
        return arrays["pos"][start], arrays["pos"][stop]

    def faulty(self, arrays: LevelArrays, start: Value, stop: Value, values: Value, ordered: bool) -> Value:
        test = ROWS_UNTIDY if ordered else ROWS_CORRUPT
        return test(arrays["pos"], arrays["crd"], start, stop, values, arrays.size)

    def check(self, arrays: Arrays, sizes: Sequence[int], is_root: bool, ordered: bool, threads: Threads) -> None:
        if is_root:
            check_coordinates(arrays[1:], sizes, ordered, threads)
        else:
            check_rows(arrays[0], arrays[1], self.stored_size(sizes[0]), ordered, threads)

    def verify(self, given: Given, parents: int, size: int) -> int:
        given.require_length("pos", parents + 1, "the start of each fibre, and the end of the last")
        given.require_offsets("pos", "crd")
        given.require_fibres("crd", size, given["pos"])
        return len(given["crd"])

    def index_count(self, parents: float, positions: float) -> float:
        return parents + 1 + positions

    def from_rows(self, offsets: np.ndarray, coordinates: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
        return offsets, coordinates, values

    def pack(self, parents: np.ndarray, count: int, columns: Arrays, size: int, index_type: DTypeLike) -> Packing:
        starts = run_starts([parents, *columns])
        require(count + len(starts), 8 + np.dtype(index_type).itemsize)
        pos = np.zeros(count + 1, index_type)
        pos[1:] = np.bincount(parents[starts], minlength=count)
        np.cumsum(pos, dtype=index_type, out=pos)
        crd = columns[0][starts].astype(index_type, copy=False)
        positions = zeros(len(parents), np.int64)
        positions[starts[1:]] = 1
        return Packing((pos, crd), np.cumsum(positions, out=positions), len(starts))

    def spans(self, arrays: Arrays, parents: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        return arrays[0][parents].astype(np.int64), arrays[0][parents + 1]
