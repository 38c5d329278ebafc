"""The columns of a block format, seen as one ordered level.

Storage is a compressed level over `(i // height, j // width)` with a dense block under each coordinate. Its parent is
the row `i`, and each stored block stands for `width` consecutive positions.
"""

import contextlib
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from numsparse.errors import ShapeError
from numsparse.formats.level import Arrays, Grouping, LevelArrays, Packing, RowGroup
from numsparse.formats.levels.compressed import CompressedLevel
from numsparse.ir.builder import Builder
from numsparse.ir.intrinsics import SEARCH
from numsparse.ir.statements import Unrolling, VectorHint
from numsparse.ir.values import ZERO, Literal, Value, and_then, ceil_div, greatest, lazy_select, least
from numsparse.runtime.memory import require, taken
from numsparse.runtime.sorting import sorting_order


def _fitted(lanes: VectorHint | None, side: int) -> VectorHint | None:
    """Lanes along one side of a block."""
    return lanes and VectorHint(min(side, lanes.width))


@dataclass(frozen=True)
class BlockedLevel(CompressedLevel, named=False):
    height: int = 1
    width: int = 1

    kind = "blocked"
    holds_fill = True
    coordinates = None
    contiguous = checks_rows = takes_rows = False

    def __str__(self) -> str:
        return f"compressed({self.height}x{self.width} blocks)"

    @property
    def block(self) -> tuple[int, ...]:
        return self.height, self.width

    @property
    def group_height(self) -> int:
        return self.height if self.height > 1 else 0

    def stored_size(self, size: int) -> int:
        return size // self.width

    def positions(self, arrays: LevelArrays, start: Value, stop: Value) -> tuple[Value, Value]:
        band = start // self.height
        return arrays["pos"][band] * self.width, arrays["pos"][band + 1] * self.width

    def coordinate(self, arrays: LevelArrays, parent: Value, position: Value) -> Value:
        return arrays["crd"][position // self.width] * self.width + position % self.width

    def search(
        self, code: Builder, arrays: LevelArrays, parent: Value, start: Value, stop: Value, target: Value, near: bool
    ) -> Value:
        width, crd, wanted = self.width, arrays["crd"], code.let("block_c", target // self.width)
        block = code.let("block_p", SEARCH(crd, start // width, ceil_div(stop, width), wanted))
        inside = lazy_select(and_then(block * width < stop, crd[block].equals(wanted)), target % width, ZERO)
        return least(greatest(block * width + inside, start), stop)

    def address(self, arrays: LevelArrays, parent: Value, position: Value) -> Value:
        return (position // self.width * self.height + parent % self.height) * self.width + position % self.width

    @contextlib.contextmanager
    def walk(
        self, code: Builder, arrays: LevelArrays, name: str, parent: Value, note: str, unrolling: Unrolling
    ) -> Iterator[tuple[Value, Value]]:
        band, row = code.let("band", parent // self.height), code.let("row", parent % self.height)
        with self._walk_row(code, arrays, band, row, name, note, unrolling) as found:
            yield found

    @contextlib.contextmanager
    def _walk_row(
        self, code: Builder, arrays: LevelArrays, band: Value, row: Value, name: str, note: str, unrolling: Unrolling
    ) -> Iterator[tuple[Value, Value]]:
        blocks = code.count(name, arrays["pos"][band], arrays["pos"][band + 1], note)
        with blocks as block, self._walk_block(code, arrays, block, row) as found:
            yield found

    @contextlib.contextmanager
    def _walk_block(
        self, code: Builder, arrays: LevelArrays, block: Value, row: Value, lanes: VectorHint | None = None
    ) -> Iterator[tuple[Value, Value]]:
        with code.count("column", 0, Literal(self.width), lanes=lanes) as column:
            address = block * (self.height * self.width) + column + row * self.width
            yield address, arrays["crd"][block] * self.width + column

    def groups(
        self, code: Builder, arrays: LevelArrays, name: str, low: Value, high: Value, grouping: Grouping
    ) -> Iterator[RowGroup]:
        """The rows of a band, so that each block is read once."""
        pos, height = arrays["pos"], Literal(self.height)
        with code.count("band", low // height, high // height) as band:
            if grouping.in_pieces:
                lanes = _fitted(grouping.lanes, self.width)
                with code.count("block", pos[band], pos[band + 1]) as block, code.count("row", 0, height) as row:
                    index = code.let(name, band * height + row)
                    yield RowGroup(index, lambda *_: self._walk_block(code, arrays, block, row, lanes))
            else:
                lanes = _fitted(grouping.lanes, self.height)
                with code.count("row", 0, height, lanes=lanes) as row:
                    walk = functools.partial(self._walk_row, code, arrays, band, row)
                    yield RowGroup(code.let(name, band * height + row), walk, lanes is not None)

    def pack(self, parents: np.ndarray, count: int, columns: Arrays, size: int, index_type: DTypeLike) -> Packing:
        if count % self.height or size % self.width:
            raise ShapeError(f"blocks of {self.height}x{self.width} do not tile a {count}x{size} matrix")
        require(len(parents), 24)
        bands, blocks = parents // self.height, columns[0].astype(np.int64) // self.width
        order = sorting_order([bands, blocks], [count // self.height, size // self.width])
        order = np.arange(len(bands)) if order is None else order
        bands = taken(bands, order)
        blocks = taken(blocks, order)
        packed = super().pack(bands, count // self.height, [blocks], size // self.width, index_type)
        del bands, blocks
        require(len(parents), 32)
        block = np.empty_like(order)
        block[order] = packed.positions
        addresses = (block * self.height + parents % self.height) * self.width + columns[0] % self.width
        return Packing(packed.arrays, addresses, packed.length * self.height * self.width)

    def unpack(self, arrays: Arrays, parents: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        lengths, blocks, crd = super().unpack(arrays, parents // self.height, size)
        require(len(blocks), 32 + 16 * self.width)
        firsts = (blocks * self.height + np.repeat(parents % self.height, lengths)) * self.width
        across = np.arange(self.width)
        columns = crd.astype(np.int64)[:, None] * self.width + across
        return lengths * self.width, (firsts[:, None] + across).ravel(), columns.ravel()
