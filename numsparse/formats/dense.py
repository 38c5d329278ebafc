"""The dense level: every coordinate has a position, which is computed and not stored."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numsparse.formats.level import Level, LevelArrays, Packing
from numsparse.ir.values import Value
from numsparse.runtime.memory import require


@dataclass(frozen=True)
class DenseLevel(Level):
    kind = "dense"
    full = True
    holds_fill = True

    def positions(self, arrays: LevelArrays, start: Value, stop: Value) -> tuple[Value, Value]:
        return start * arrays.size, stop * arrays.size

    def pack(self, parents: Any, count: int, columns: Sequence[Any], size: int, index_type: Any) -> Packing:
        require(count * size, 1)
        require(len(parents), 16)
        return Packing((), parents * size + columns[0].astype(np.int64), count * size)

    def spans(self, arrays: Sequence[Any], parents: Any, size: int) -> tuple[Any, Any]:
        require(len(parents) * size, 16)
        return parents * size, (parents + 1) * size
