"""The loose compressed level: each parent has its own start and stop, `pos[2 * p]` and `pos[2 * p + 1]`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numsparse.formats.compressed import CompressedLevel
from numsparse.formats.level import LevelArrays, Packing
from numsparse.ir.values import Value
from numsparse.runtime.memory import require


@dataclass(frozen=True)
class LooseLevel(CompressedLevel):
    kind = "loose_compressed"
    contiguous = False

    def positions(self, arrays: LevelArrays, start: Value, stop: Value) -> tuple[Value, Value]:
        return arrays.pos[start * 2], arrays.pos[start * 2 + 1]

    def pack(self, parents: Any, count: int, columns: Sequence[Any], size: int, index_type: Any) -> Packing:
        tight = super().pack(parents, count, columns, size, index_type)
        pos, crd = tight.arrays
        require(len(pos), 4 * pos.itemsize)
        return tight._replace(arrays=(np.repeat(pos, 2)[1:-1].copy(), crd))

    def spans(self, arrays: Sequence[Any], parents: Any, size: int) -> tuple[Any, Any]:
        return arrays[0][2 * parents].astype(np.int64), arrays[0][2 * parents + 1]
