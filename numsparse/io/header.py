"""What both file formats declare: the kind of value, the shape and the number of entries."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

import numpy as np

from numsparse.io.source import Line, quote

LARGEST_SIZE = 2**63 - 1
MOST_AXES = 64
_SIZE = re.compile(rb"\+?\d+(\.\d*)?([ed]\+?\d{1,3})?", re.IGNORECASE)  # R prints 100000 as 1e+05


@dataclass(frozen=True)
class Field:
    """A kind of value. `parts` is the number of columns that one value takes."""

    name: str
    dtype: np.dtype
    parts: int


REAL = Field("real", np.dtype(np.float64), 1)
COMPLEX = Field("complex", np.dtype(np.complex128), 2)
INTEGER = Field("integer", np.dtype(np.int64), 1)
UNSIGNED = Field("unsigned-integer", np.dtype(np.uint64), 1)
PATTERN = Field("pattern", np.dtype(np.float64), 0)
FIELDS = {field.name: field for field in (REAL, COMPLEX, INTEGER, UNSIGNED, PATTERN)} | {"double": REAL}


@dataclass(frozen=True)
class Layout:
    """The entries to expect. `bounds` has a size for each coordinate column; `count` is None if undeclared."""

    field: Field
    bounds: tuple[int, ...]
    count: int | None
    declared_on: int
    tolerates_surplus: bool = False


def parse_sizes(line: Line, words: Sequence[bytes]) -> tuple[int, ...]:
    sizes = []
    for word in words:
        size = Decimal(word.decode().lower().replace("d", "e")) if _SIZE.fullmatch(word) else None
        if size is None or size > LARGEST_SIZE or size != int(size):
            raise line.error(f"{quote(word)} is not a size; expected a whole number from 0 to 2**63 - 1")
        sizes.append(int(size))
    return tuple(sizes)


def check_rank(line: Line, rank: int) -> None:
    if not 1 <= rank <= MOST_AXES:
        raise line.error(f"{quote(line.text.strip())} gives {rank} axes; expected 1 to {MOST_AXES}")
