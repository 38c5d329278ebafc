"""The compressed level: `crd[pos[p]:pos[p + 1]]` are the coordinates under parent `p`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numsparse.formats.level import Level, LevelArrays, Packing
from numsparse.ir.values import Value
from numsparse.runtime.memory import require, zeros
from numsparse.runtime.sorting import run_starts


@dataclass(frozen=True)
class CompressedLevel(Level):
    kind = "compressed"
    arrays = ("pos", "crd")

    def positions(self, arrays: LevelArrays, start: Value, stop: Value) -> tuple[Value, Value]:
        return arrays.pos[start], arrays.pos[stop]

    def pack(self, parents: Any, count: int, columns: Sequence[Any], size: int, index_type: Any) -> Packing:
        starts = run_starts([parents, *columns])
        require(count + len(starts), 8 + np.dtype(index_type).itemsize)
        pos = np.zeros(count + 1, index_type)
        pos[1:] = np.bincount(parents[starts], minlength=count)
        np.cumsum(pos, dtype=index_type, out=pos)
        crd = columns[0][starts].astype(index_type, copy=False)
        positions = zeros(len(parents), np.int64)
        positions[starts[1:]] = 1
        return Packing((pos, crd), np.cumsum(positions, out=positions), len(starts))

    def spans(self, arrays: Sequence[Any], parents: Any, size: int) -> tuple[Any, Any]:
        return arrays[0][parents].astype(np.int64), arrays[0][parents + 1]
