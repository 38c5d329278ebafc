"""The dense level: every coordinate has a position, which is computed and not stored."""

import numpy as np
from numpy.typing import DTypeLike

from numsparse.formats.given import Given
from numsparse.formats.level import Arrays, Level, LevelArrays, Packing
from numsparse.ir.values import Value
from numsparse.runtime.memory import require


class DenseLevel(Level):
    kind = "dense"
    full = holds_fill = contiguous = True

    def positions(self, arrays: LevelArrays, start: Value, stop: Value) -> tuple[Value, Value]:
        return start * arrays.size, stop * arrays.size

    def verify(self, given: Given, parents: int, size: int) -> int:
        return parents * size

    def pack(self, parents: np.ndarray, count: int, columns: Arrays, size: int, index_type: DTypeLike) -> Packing:
        require(count * size, 1)
        require(len(parents), 16)
        return Packing((), parents * size + columns[0].astype(np.int64), count * size)

    def spans(self, arrays: Arrays, parents: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        require(len(parents) * size, 16)
        return parents * size, (parents + 1) * size
