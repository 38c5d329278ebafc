"""The loose compressed level: each parent has its own start and stop, `pos[2 * p]` and `pos[2 * p + 1]`."""

import numpy as np
from numpy.typing import DTypeLike

from numsparse.formats.given import Given
from numsparse.formats.level import Arrays, Level, LevelArrays, Packing
from numsparse.formats.levels.compressed import CompressedLevel
from numsparse.ir.values import Value
from numsparse.runtime.memory import require


def _ends(offsets: np.ndarray) -> np.ndarray:
    require(len(offsets), 4 * offsets.itemsize)
    return np.repeat(offsets, 2)[1:-1].copy()


class LooseLevel(CompressedLevel):
    kind = "loose_compressed"
    offsets = None
    contiguous = checks_rows = False

    def positions(self, arrays: LevelArrays, start: Value, stop: Value) -> tuple[Value, Value]:
        return arrays["pos"][start * 2], arrays["pos"][start * 2 + 1]

    def verify(self, given: Given, parents: int, size: int) -> int:
        given.require_length("pos", 2 * parents, "the start and the end of each fibre")
        return Level.verify(self, given, parents, size)

    def index_count(self, parents: float, positions: float) -> float:
        return 2 * parents + positions

    def from_rows(self, offsets: np.ndarray, coordinates: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
        return _ends(offsets), coordinates, values

    def pack(self, parents: np.ndarray, count: int, columns: Arrays, size: int, index_type: DTypeLike) -> Packing:
        tight = super().pack(parents, count, columns, size, index_type)
        return tight._replace(arrays=(_ends(tight.arrays[0]), tight.arrays[1]))

    def spans(self, arrays: Arrays, parents: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        return arrays[0][2 * parents].astype(np.int64), arrays[0][2 * parents + 1]
