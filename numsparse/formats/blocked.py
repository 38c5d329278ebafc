"""The columns of a block format, seen as one ordered level.

Storage is a compressed level over `(i // height, j // width)` with a dense block under each coordinate. Its parent is
the row `i`, and each stored block stands for `width` consecutive positions.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numsparse.errors import ShapeError
from numsparse.formats.compressed import CompressedLevel
from numsparse.formats.level import LevelArrays, Packing
from numsparse.ir.builder import Builder
from numsparse.ir.values import Literal, Value, call
from numsparse.runtime.memory import require, taken
from numsparse.runtime.sorting import sorting_order


@dataclass(frozen=True)
class BlockedLevel(CompressedLevel):
    height: int = 1
    width: int = 1

    kind = "blocked"
    holds_fill = True
    contiguous = False

    def __str__(self) -> str:
        return f"compressed({self.height}x{self.width} blocks)"

    @property
    def layout(self) -> tuple[Any, ...]:
        return self.kind, self.height, self.width

    def positions(self, arrays: LevelArrays, start: Value, stop: Value) -> tuple[Value, Value]:
        band = start // self.height
        return arrays.pos[band] * self.width, arrays.pos[band + 1] * self.width

    def coordinate(self, arrays: LevelArrays, position: Value) -> Value:
        return arrays.crd[position // self.width] * self.width + position % self.width

    def search(self, arrays: LevelArrays, start: Value, stop: Value, target: Value, near: bool = False) -> Value:
        return call("search_blocks", arrays.crd, start, stop, target, self.width)

    def address(self, parent: Value, position: Value) -> Value:
        return (position // self.width * self.height + parent % self.height) * self.width + position % self.width

    @contextlib.contextmanager
    def walk(
        self, code: Builder, arrays: LevelArrays, name: str, parent: Value, **details: Any
    ) -> Iterator[tuple[Value, Value]]:
        band, row = code.let("band", parent // self.height), code.let("row", parent % self.height)
        with (
            code.count(name, arrays.pos[band], arrays.pos[band + 1], note=details.get("note", "")) as block,
            code.count("column", 0, Literal(self.width)) as column,
        ):
            yield (block * self.height + row) * self.width + column, arrays.crd[block] * self.width + column

    def pack(self, parents: Any, count: int, columns: Sequence[Any], size: int, index_type: Any) -> Packing:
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

    def unpack(self, arrays: Sequence[Any], parents: Any, size: int) -> tuple[Any, Any, Any]:
        lengths, blocks, crd = super().unpack(arrays, parents // self.height, size)
        require(len(blocks), 32 + 16 * self.width)
        firsts = (blocks * self.height + np.repeat(parents % self.height, lengths)) * self.width
        across = np.arange(self.width)
        columns = crd.astype(np.int64)[:, None] * self.width + across
        return lengths * self.width, (firsts[:, None] + across).ravel(), columns.ravel()
