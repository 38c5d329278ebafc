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

from numsparse.errors import FormatError, ShapeError
from numsparse.formats.given import Given
from numsparse.formats.level import Arrays, Grouping, LevelArrays, Packing, RowGroup
from numsparse.formats.levels.compressed import CompressedLevel
from numsparse.ir.builder import Builder
from numsparse.ir.intrinsics import SEARCH
from numsparse.ir.statements import Unrolling, VectorHint
from numsparse.ir.values import ZERO, Literal, Value, and_then, ceil_div, greatest, lazy_select, least
from numsparse.runtime.memory import require, taken
from numsparse.runtime.sorting import sorting_order

_WIDE = 12  # from this many columns, lanes along a block's row repay combining them after each block


def _along(code: Builder, name: str, side: int, lanes: VectorHint | None) -> contextlib.AbstractContextManager[Value]:
    """A loop along one side of a block."""
    if side == 1:
        return contextlib.nullcontext(ZERO)
    lanes = lanes and VectorHint(side if side < 2 * lanes.width else lanes.width)
    return code.count(name, 0, Literal(side), lanes=lanes)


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
        with self._walk_row(code, arrays, band, row, None, name, note, unrolling) as found:
            yield found

    @contextlib.contextmanager
    def _walk_row(
        self, code: Builder, arrays: LevelArrays, band: Value, row: Value, lanes: VectorHint | None,
        name: str, note: str, unrolling: Unrolling,
    ) -> Iterator[tuple[Value, Value]]:  # fmt: skip
        unrolling = unrolling if self.width == 1 else Unrolling()
        blocks = code.count(name, arrays["pos"][band], arrays["pos"][band + 1], note, unrolling)
        with blocks as block, self._walk_block(code, arrays, block, row, lanes) as found:
            yield found

    @contextlib.contextmanager
    def _walk_block(
        self, code: Builder, arrays: LevelArrays, block: Value, row: Value, lanes: VectorHint | None
    ) -> Iterator[tuple[Value, Value]]:
        with _along(code, "column", self.width, lanes) as column:
            address = block * (self.height * self.width) + column + row * self.width
            yield address, arrays["crd"][block] * self.width + column

    def groups(
        self, code: Builder, arrays: LevelArrays, name: str, low: Value, high: Value, grouping: Grouping
    ) -> Iterator[RowGroup]:
        """The rows of a band. Lanes across them read each block once, and keep their totals in registers."""
        pos, height, lanes = arrays["pos"], self.height, grouping.lanes
        down, across = (None, lanes) if grouping.in_pieces or self.width >= _WIDE else (lanes, None)
        with code.count("band", low // height, high // height) as band:
            rows = _along(code, "row", height, down)
            if grouping.in_pieces:
                with code.count("block", pos[band], pos[band + 1]) as block, rows as row:
                    index = code.let(name, band * height + row)
                    yield RowGroup(index, lambda *_: self._walk_block(code, arrays, block, row, across))
            else:
                with rows as row:
                    walk = functools.partial(self._walk_row, code, arrays, band, row, across)
                    yield RowGroup(code.let(name, band * height + row), walk, down is not None)

    def _require_tiling(self, rows: int, columns: int, error: type[ValueError]) -> None:
        if rows % self.height or columns % self.width:
            raise error(f"blocks of {self.height}x{self.width} do not tile a {rows}x{columns} matrix")

    def verify(self, given: Given, parents: int, size: int) -> int:
        self._require_tiling(parents, size, FormatError)
        return super().verify(given, parents // self.height, size // self.width) * self.height * self.width

    def pack(self, parents: np.ndarray, count: int, columns: Arrays, size: int, index_type: DTypeLike) -> Packing:
        self._require_tiling(count, size, ShapeError)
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
