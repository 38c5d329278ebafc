"""The types of the IR. Numbers are interned, so they compare by identity."""

import enum
import functools
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True, eq=False)
class Number:
    """One number, or one in each of several SIMD lanes. Make it with `number`."""

    dtype: np.dtype
    lanes: int

    def __reduce__(self) -> tuple[object, ...]:
        return number, (self.dtype, self.lanes)

    def __str__(self) -> str:
        return f"{self.dtype}x{self.lanes}" if self.lanes > 1 else str(self.dtype)


_interned = functools.cache(Number)


def number(dtype: np.dtype, lanes: int = 1) -> Number:
    return _interned(dtype, lanes)


INDEX, FLAG, REAL = (number(np.dtype(kind)) for kind in (np.int64, np.bool_, np.float64))


class Use(enum.Enum):
    """What a procedure does with a buffer."""

    INPUT = enum.auto()  # no loop writes to it meanwhile
    OUTPUT = enum.auto()
    SCRATCH = enum.auto()  # an output that matters only if the same body reads it


@dataclass(frozen=True)
class Buffer:
    """A flat array. One that `holds_indices` is read and written as `INDEX`, whatever its own width."""

    dtype: np.dtype
    use: Use
    holds_indices: bool = False

    @property
    def element(self) -> Number:
        return INDEX if self.holds_indices else number(self.dtype)


class Opaque(enum.Enum):
    """What is neither. Only the host has any but the first."""

    NOTHING = enum.auto()
    TEAM = enum.auto()
    FORMAT = enum.auto()
    KNOWN_ROWS = enum.auto()  # the row positions that a result must have, if the caller knows them


Type = Number | Buffer | Opaque


def alike(first: Type, second: Type) -> bool:
    """Whether a value of one type can stand for one of the other."""
    if isinstance(first, Buffer) and isinstance(second, Buffer):
        return (first.dtype, first.holds_indices) == (second.dtype, second.holds_indices)
    return first is second
