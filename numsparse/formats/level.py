"""The protocol that every level follows, at compile time (it emits IR) and at run time (it packs and unpacks)."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from numsparse.ir.builder import Builder
from numsparse.ir.values import Value, call
from numsparse.runtime.memory import require


class LevelArrays(NamedTuple):
    """The variables that hold one level of one tensor in generated code."""

    size: Value
    pos: Any = None
    crd: Any = None


class Packing(NamedTuple):
    """A packed level: its arrays, the position of each entry in it, and how many positions it has."""

    arrays: tuple[Any, ...]
    positions: Any
    length: int


@dataclass(frozen=True)
class Level:
    """One axis of a tensor's storage. A position names a node of the level; a coordinate is its place on the axis.

    `unique` and `ordered` are what the format promises to others. What numsparse packs is always sorted, and repeats
    a coordinate only above a singleton level.
    """

    unique: bool = True
    ordered: bool = True

    kind: ClassVar[str]
    arrays: ClassVar[tuple[str, ...]] = ()
    full: ClassVar[bool] = False  # holds every coordinate, so it is addressed and not iterated
    one_per_parent: ClassVar[bool] = False
    holds_fill: ClassVar[bool] = False
    contiguous: ClassVar[bool] = True  # the children of consecutive parents are consecutive positions

    def __str__(self) -> str:
        properties = ["nonunique"] * (not self.unique) + ["nonordered"] * (not self.ordered)
        return f"{self.kind}({', '.join(properties)})" if properties else self.kind

    @property
    def layout(self) -> tuple[Any, ...]:
        """Levels of equal layout store the same data in the same arrays."""
        return (self.kind,)

    def positions(self, arrays: LevelArrays, start: Value, stop: Value) -> tuple[Value, Value]:
        """The positions under the parent positions [start, stop)."""
        raise NotImplementedError

    def coordinate(self, arrays: LevelArrays, position: Value) -> Value:
        """The coordinate at a position."""
        return arrays.crd[position]

    def search(self, arrays: LevelArrays, start: Value, stop: Value, target: Value, near: bool = False) -> Value:
        """The first position in the range whose coordinate is at least `target`; `near` expects it close by."""
        return call("gallop" if near else "search", arrays.crd, start, stop, target)

    def address(self, parent: Value, position: Value) -> Value:
        """What the next level, or the values, are indexed by."""
        return position

    @contextlib.contextmanager
    def walk(
        self, code: Builder, arrays: LevelArrays, name: str, parent: Value, **details: Any
    ) -> Iterator[tuple[Value, Value]]:
        """Loop over the whole fibre of a unique parent, giving each address and coordinate."""
        with code.count(name, *self.positions(arrays, parent, parent + 1), **details) as position:
            yield self.address(parent, position), self.coordinate(arrays, position)

    def pack(self, parents: Any, count: int, columns: Sequence[Any], size: int, index_type: Any) -> Packing:
        """Store sorted entries that lie under `parents`, of which there are `count`.

        `columns` are the entries' coordinates on this level and on the singleton levels directly below it.
        """
        raise NotImplementedError

    def spans(self, arrays: Sequence[Any], parents: Any, size: int) -> tuple[Any, Any]:
        """The first position under each parent, and the one after its last."""
        raise NotImplementedError

    def unpack(self, arrays: Sequence[Any], parents: Any, size: int) -> tuple[Any, Any, Any]:
        """How many children each parent has, and the address and coordinate of each child."""
        require(len(parents), 32)
        starts, stops = self.spans(arrays, parents, size)
        lengths = stops - starts
        require(int(lengths.sum()) + len(lengths), 16)
        positions = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        positions += np.arange(len(positions))
        return lengths, positions, positions % max(size, 1) if self.full else arrays[-1][positions]
