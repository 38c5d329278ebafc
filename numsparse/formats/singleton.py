"""The singleton level: one coordinate for each position of its parent."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from numsparse.errors import FormatError
from numsparse.formats.level import Level, LevelArrays, Packing
from numsparse.ir.values import Value
from numsparse.runtime.memory import require, zeros


@dataclass(frozen=True)
class SingletonLevel(Level):
    kind = "singleton"
    arrays = ("crd",)
    one_per_parent = True

    def positions(self, arrays: LevelArrays, start: Value, stop: Value) -> tuple[Value, Value]:
        return start, stop

    def pack(self, parents: Any, count: int, columns: Sequence[Any], size: int, index_type: Any) -> Packing:
        crd = zeros(count, index_type)
        crd[parents] = columns[0]
        require(len(parents), crd.itemsize + 1)
        if not np.array_equal(crd[parents], columns[0]) or (count and not size):
            raise FormatError(
                "a singleton level holds exactly one entry per parent, which this data does not have; "
                'put "compressed(nonunique)" above it'
            )
        return Packing((crd,), parents, count)

    def spans(self, arrays: Sequence[Any], parents: Any, size: int) -> tuple[Any, Any]:
        return parents, parents + 1
