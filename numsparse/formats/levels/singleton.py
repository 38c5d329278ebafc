"""The singleton level: one coordinate for each position of its parent."""

import numpy as np
from numpy.typing import DTypeLike

from numsparse.errors import FormatError
from numsparse.formats.given import Given, check_range
from numsparse.formats.level import Arrays, Level, LevelArrays, Packing
from numsparse.ir.values import Value
from numsparse.runtime.memory import require, zeros


class SingletonLevel(Level):
    kind = "singleton"
    arrays = ("crd",)
    coordinates = "crd"
    one_per_parent = contiguous = True

    def positions(self, arrays: LevelArrays, start: Value, stop: Value) -> tuple[Value, Value]:
        return start, stop

    def verify(self, given: Given, parents: int, size: int) -> int:
        given.require_length("crd", parents, "one for each position of the level above")
        check_range(given["crd"], size, given.label("crd"))
        return parents

    def pack(self, parents: np.ndarray, count: int, columns: Arrays, size: int, index_type: DTypeLike) -> Packing:
        crd = zeros(count, index_type)
        crd[parents] = columns[0]
        require(len(parents), crd.itemsize + 1)
        if not np.array_equal(crd[parents], columns[0]) or (count and not size):
            raise FormatError(
                "a singleton level holds exactly one entry per parent, which this data does not have; "
                'put "compressed(nonunique)" above it'
            )
        return Packing((crd,), parents, count)

    def spans(self, arrays: Arrays, parents: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        return parents, parents + 1
