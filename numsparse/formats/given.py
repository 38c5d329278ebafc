"""`Given`: the arrays that a user gives for one level, with the tests that the levels' `verify` is made of."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NoReturn

import numpy as np

from numsparse.errors import FormatError


def check_range(array: np.ndarray, size: int, name: str) -> None:
    if len(array) and (array.min() < 0 or array.max() >= size):
        first = int(np.argmax((array < 0) | (array >= size)))
        raise FormatError(f"{name}[{first}] is {array[first]}, outside an axis of length {size}")


def first_of(faults: np.ndarray) -> int | None:
    """Where a mask is first true."""
    return int(faults.argmax()) if faults.any() else None


@dataclass(frozen=True)
class Given:
    """Level `number` of a tensor with these `arrays`, by their full names. Its methods take a level's own names.

    `ties` are the full names of the singleton levels' arrays below it, which order its equal coordinates.
    """

    arrays: Mapping[str, np.ndarray]
    number: int
    ties: tuple[str, ...]
    value_count: int

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[self.label(name)]

    def label(self, name: str) -> str:
        return f"{name}{self.number}"

    def refuse(self, name: str, place: int, fault: str) -> NoReturn:
        raise FormatError(f"{self.label(name)}[{place}] is {self[name][place]}, {fault}")

    def require_length(self, name: str, length: int, why: str) -> None:
        if len(self[name]) != length:
            raise FormatError(f"{self.label(name)} has {len(self[name])} elements, but needs {length}: {why}")

    def require_between(self, name: str, low: int, high: int, what: str) -> None:
        if (place := first_of((self[name] < low) | (self[name] > high))) is not None:
            self.refuse(name, place, f"but {what} go from {low} to {high}")

    def require_offsets(self, name: str, into: str) -> None:
        """An array that is not empty runs from the start of the array `into` to its end."""
        offsets, count = self[name], len(self[into])
        if offsets[0]:
            self.refuse(name, 0, "but must be 0")
        if (place := first_of(offsets[1:] < offsets[:-1])) is not None:
            self.refuse(name, place + 1, f"after {offsets[place]}; it must not decrease")
        if offsets[-1] != count:
            raise FormatError(f"{self.label(name)} ends at {offsets[-1]}, but {self.label(into)} has {count} elements")

    def require_fibres(self, name: str, size: int, starts: np.ndarray, places: np.ndarray | None = None) -> None:
        """Coordinates lie on their axis, and ascend from each of `starts` to the next, when read at `places`."""
        check_range(self[name], size, self.label(name))
        names, count = (self.label(name), *self.ties), len(self[name])
        for tie in self.ties:
            if len(self.arrays[tie]) != count:
                raise FormatError(f"{tie} has {len(self.arrays[tie])} elements, but {names[0]} has {count}")
        columns = [self.arrays[own] if places is None else self.arrays[own][places] for own in names]
        ascends = np.ones(count + 1, bool)
        ascends[1:count] = columns[-1][1:] > columns[-1][:-1]
        for column in columns[-2::-1]:
            ascends[1:count] &= column[1:] == column[:-1]
            ascends[1:count] |= column[1:] > column[:-1]
        ascends[starts] = True
        if (place := first_of(~ascends)) is not None:
            before, found = (", ".join(str(column[n]) for column in columns) for n in (place - 1, place))
            where = ", ".join(f"{own}[{place if places is None else places[place]}]" for own in names)
            fault = "a duplicate" if found == before else f"out of order after {before}"
            cure = "a Tensor is sorted and distinct in every format, and ns.tensor makes a SciPy array so"
            raise FormatError(f"{where} {'are' if self.ties else 'is'} {found}, {fault}; {cure}")
