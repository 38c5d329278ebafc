"""The protocol that every level follows: at compile time it emits IR, and at run time it checks, packs and unpacks."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from numsparse.errors import FormatError
from numsparse.formats.given import Given, first_of
from numsparse.ir.builder import Builder
from numsparse.ir.intrinsics import GALLOP, SEARCH
from numsparse.ir.statements import Unrolling, VectorHint
from numsparse.ir.values import Value, Var
from numsparse.runtime.memory import require
from numsparse.runtime.threads.team import Threads

Arrays = Sequence[np.ndarray]
LEVELS: dict[str, type[Level]] = {}  # those that `ns.Format` takes by name


@dataclass(frozen=True)
class LevelArrays:
    """The variables that hold one level of one tensor in generated code: its `size`, and each array by its name."""

    size: Value
    named: Mapping[str, Var]

    def __getitem__(self, name: str) -> Var:
        return self.named[name]


class Packing(NamedTuple):
    """A packed level: its arrays, the position of each entry in it, and how many positions it has."""

    arrays: tuple[np.ndarray, ...]
    positions: np.ndarray
    length: int


class Weights(NamedTuple):
    """The array that counts the entries before every `height`-th parent, by which threads share the parents out."""

    array: str
    height: int = 1


class Grouping(NamedTuple):
    """What a plan allows a level's `groups`."""

    lanes: VectorHint | None  # for a group of any size
    in_pieces: bool  # a row may come several times, each with a part of its fibre


class RowGroup(NamedTuple):
    """Inside the loops over one kind of group: the row, and a `walk(name, note, unrolling)` of its fibre.

    If the rows are `in_lanes`, the walk has the same bounds for all of them.
    """

    row: Value
    walk: Callable[[str, str, Unrolling], contextlib.AbstractContextManager[tuple[Value, Value]]]
    in_lanes: bool = False


@dataclass(frozen=True)
class Level:
    """One axis of a tensor's storage. A position names a node of the level; a coordinate says where on the axis.

    `unique` and `ordered` are what the format promises to others. What numsparse packs is always sorted, and repeats
    a coordinate only above a singleton level. A level must define `positions`, `pack` and `spans`; the other methods
    suit one that keeps each position's coordinate in its last array.
    """

    unique: bool = True
    ordered: bool = True

    kind: ClassVar[str]
    arrays: ClassVar[tuple[str, ...]] = ()  # the names of its index arrays
    coordinates: ClassVar[str | None] = None  # the one that holds the coordinate of each position, if one does
    offsets: ClassVar[str | None] = None  # the one that counts the entries before each parent, if one does
    full: ClassVar[bool] = False  # holds every coordinate, so it is addressed and not iterated
    one_per_parent: ClassVar[bool] = False
    holds_fill: ClassVar[bool] = False
    contiguous: ClassVar[bool] = False  # the children of consecutive parents are consecutive positions
    checks_rows: ClassVar[bool] = False  # it has `faulty`
    takes_rows: ClassVar[bool] = False  # it has `from_rows`
    moves_values: ClassVar[bool] = False  # `from_rows` reorders them, and serves in place of `pack`
    lists_entries: ClassVar[bool] = False  # it has `entries`, in place of `unpack`

    def __init_subclass__(cls, named: bool = True) -> None:
        if named:
            LEVELS[cls.kind] = cls

    def __str__(self) -> str:
        properties = ["nonunique"] * (not self.unique) + ["nonordered"] * (not self.ordered)
        return f"{self.kind}({', '.join(properties)})" if properties else self.kind

    @property
    def layout(self) -> tuple[object, ...]:
        """Levels of equal layout store the same data in the same arrays."""
        return self.kind, *self.block

    @property
    def block(self) -> tuple[int, ...]:
        """The shape of the values under one stored coordinate, if there are several."""
        return ()

    @property
    def weights(self) -> Weights | None:
        return Weights(self.offsets, *self.block[:1]) if self.offsets else None

    @property
    def group_height(self) -> int:
        """If it has `groups`, the number of rows at whose multiples a range of them may be cut."""
        return 0

    def positions(self, arrays: LevelArrays, start: Value, stop: Value) -> tuple[Value, Value]:
        """The positions under the parent positions [start, stop)."""
        raise NotImplementedError

    def coordinate(self, arrays: LevelArrays, parent: Value, position: Value) -> Value:
        """The coordinate at a position. It ascends under each parent."""
        return arrays[self.arrays[-1]][position]

    def search(
        self, code: Builder, arrays: LevelArrays, parent: Value, start: Value, stop: Value, target: Value, near: bool
    ) -> Value:
        """The first position in the range whose coordinate is at least `target`; `near` expects it close by."""
        return (GALLOP if near else SEARCH)(arrays[self.arrays[-1]], start, stop, target)

    def address(self, arrays: LevelArrays, parent: Value, position: Value) -> Value:
        """What the next level, or the values, are indexed by."""
        return position

    @contextlib.contextmanager
    def walk(
        self, code: Builder, arrays: LevelArrays, name: str, parent: Value, note: str, unrolling: Unrolling
    ) -> Iterator[tuple[Value, Value]]:
        """Loop over the whole fibre of a unique parent, giving each address and coordinate."""
        with code.count(name, *self.positions(arrays, parent, parent + 1), note, unrolling) as position:
            yield self.address(arrays, parent, position), self.coordinate(arrays, parent, position)

    def groups(
        self, code: Builder, arrays: LevelArrays, name: str, low: Value, high: Value, grouping: Grouping
    ) -> Iterator[RowGroup]:
        """Loop over the rows [low, high) of a matrix in any order, so that those whose fibres are alike come together.

        It yields once inside each loop that it emits.
        """
        raise NotImplementedError

    def faulty(self, arrays: LevelArrays, start: Value, stop: Value, values: Value, ordered: bool) -> Value:
        """`check`, in a loop, for the rows [start, stop) of a tensor with this many values."""
        raise NotImplementedError

    def check(self, arrays: Arrays, sizes: Sequence[int], is_root: bool, ordered: bool, threads: Threads) -> None:
        """Raise SuspectOperandError unless a caller's own arrays are safe to read, and if `ordered`, sorted too.

        The arrays and sizes are this level's and those of the singleton levels directly below it.
        """

    def verify(self, given: Given, parents: int, size: int) -> int:
        """How many positions lie under this many parents. FormatError unless the arrays are such as `pack` gives."""
        first, last = self.arrays[0], self.arrays[-1]
        try:
            starts, stops = self.spans([given[name] for name in self.arrays], np.arange(parents), size)
        except IndexError:
            raise FormatError(f"the arrays of level {given.number} are too short for {parents} fibres") from None
        ends = np.append(0, stops)
        if (fibre := first_of((starts != ends[:-1]) | (stops < starts))) is not None:
            span, rule = f"[{starts[fibre]}, {stops[fibre]})", "a Tensor's fibres follow each other without gaps"
            raise FormatError(f"{given.label(first)} gives fibre {fibre} the span {span} after {ends[fibre]}; {rule}")
        given.require_length(last, int(ends[-1]), f"{given.label(first)} ends there")
        given.require_fibres(last, size, starts)
        return len(given[last])

    def stored_size(self, size: int) -> int:
        """The bound on the coordinates in its arrays."""
        return size

    def index_count(self, parents: float, positions: float) -> float:
        """The elements of all its arrays."""
        return len(self.arrays) * positions

    def from_rows(self, offsets: np.ndarray, coordinates: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, ...]:
        """Its arrays and then the values, for a matrix in compressed rows. It may keep what it is given."""
        raise NotImplementedError

    def pack(self, parents: np.ndarray, count: int, columns: Arrays, size: int, index_type: DTypeLike) -> Packing:
        """Store sorted entries that lie under `parents`, of which there are `count`.

        `columns` are the entries' coordinates on this level and on the singleton levels directly below it.
        """
        raise NotImplementedError

    def spans(self, arrays: Arrays, parents: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
        """The first position under each parent, and the one after its last."""
        raise NotImplementedError

    def entries(self, arrays: Arrays, values: np.ndarray, sizes: tuple[int, ...]) -> tuple[np.ndarray, ...]:
        """The sorted rows, columns and values of a matrix."""
        raise NotImplementedError

    def unpack(self, arrays: Arrays, parents: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """How many children each parent has, and the address and coordinate of each child."""
        require(len(parents), 32)
        starts, stops = self.spans(arrays, parents, size)
        lengths = stops - starts
        require(int(lengths.sum()) + len(lengths), 16)
        positions = np.repeat(starts - (np.cumsum(lengths) - lengths), lengths)
        positions += np.arange(len(positions))
        return lengths, positions, positions % max(size, 1) if self.full else arrays[-1][positions]
