"""`Format`: a stack of levels, the axis that each stores, and the kind of object that a result comes back as."""

from __future__ import annotations

import enum
import functools
import itertools
import operator
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from numsparse.errors import KernelError
from numsparse.formats.level import LEVELS, Level
from numsparse.formats.levels.blocked import BlockedLevel
from numsparse.formats.levels.diagonal import DiagonalLevel
from numsparse.formats.levels.sliced import SlicedLevel

MAX_RANK = 12
_identity = operator.attrgetter("levels", "order", "host")
_PROPERTIES = {"nonunique": "unique", "nonordered": "ordered"}


class Host(enum.Enum):
    """The type that a result comes back as."""

    NUMPY = "ndarray"
    CSR = "csr"
    CSC = "csc"
    COO = "coo"
    BSR = "bsr"
    DIA = "dia"
    TENSOR = "tensor"


def _parse_level(text: object) -> Level:
    if isinstance(text, Level):
        return text
    match = re.fullmatch(r"\s*(\w+)\s*(?:\((.*)\))?\s*", text) if isinstance(text, str) else None
    if not match or match[1] not in LEVELS:
        raise KernelError(f"{text!r} is not a level; the levels are {', '.join(sorted(LEVELS))}")
    properties = [word.strip() for word in (match[2] or "").split(",") if word.strip()]
    for word in properties:
        if word not in _PROPERTIES or LEVELS[match[1]].full:
            raise KernelError(f"{text!r}: a sparse level's properties are {' and '.join(_PROPERTIES)}; dense has none")
    return LEVELS[match[1]](**{_PROPERTIES[word]: False for word in properties})


@dataclass(frozen=True, eq=False)
class Annotation:
    """A format with subscripts, as in `CSR[i, j]`."""

    format: Format
    subscripts: tuple[object, ...]

    def __repr__(self) -> str:
        return f"{self.format}[{', '.join(map(str, self.subscripts))}]"


class Format:
    """How a tensor is stored: `Format("compressed", "dense", order=(1, 0))`.

    Each level is `dense`, `compressed`, `loose_compressed` or `singleton`, with properties in brackets, as in
    `compressed(nonunique)`. `order[l]` is the axis stored at level `l`. Subscript a format to annotate with it.
    """

    def __init__(self, *levels: str | Level, order: Sequence[int] | None = None) -> None:
        parsed = [_parse_level(level) for level in levels]
        if len(parsed) > MAX_RANK:
            raise KernelError(f"a tensor has at most {MAX_RANK} axes, but this one has {len(parsed)}")
        for n, below in enumerate(parsed[1:]):
            if below.one_per_parent and not parsed[n].full:
                parsed[n] = replace(parsed[n], unique=False)
        self.levels = tuple(parsed)
        self.rank: int | None = len(parsed)  # None for a format of any rank
        try:
            self.order = tuple(range(len(parsed)) if order is None else map(operator.index, order))
        except TypeError:
            self.order = (-1,)
        if sorted(self.order) != list(range(len(parsed))):
            raise KernelError(f"order={order!r} must list each axis from 0 to {len(parsed) - 1} once")
        self.name, self.host = "", Host.TENSOR

    def named(self, name: str, host: Host = Host.TENSOR) -> Format:
        """A copy with a name, whose results come back as `host`."""
        copy = Format(*self.levels, order=self.order)
        copy.name, copy.host = name, host
        return copy

    @functools.cached_property
    def transposed(self) -> Format:
        """The format in which the same arrays hold the tensor with its axes reversed."""
        rank = len(self.levels)
        if rank < 2:
            return self
        turned = Format(*self.levels, order=[rank - 1 - axis for axis in self.order])
        if not self.name:
            return turned
        known = [CSR, CSC, DCSR, DCSC, DIA, SELL, *(family.of_rank(rank) for family in (Dense, COO, CSF))]
        known += [block_format(*block)] if (block := self.levels[-1].block) else []
        alike = (own for own in known if (own.levels, own.order) == (turned.levels, turned.order))
        return next(alike, turned.named(f"transposed {self.name}"))

    def of_rank(self, rank: int) -> Format:
        """This format for a tensor with `rank` axes."""
        return self

    @functools.cached_property
    def layout(self) -> tuple[object, ...]:
        """Formats of equal layout store the same data in the same arrays."""
        return tuple(level.layout for level in self.levels), self.order

    @functools.cached_property
    def is_dense(self) -> bool:
        return all(level.full for level in self.levels)

    @functools.cached_property
    def has_fill(self) -> bool:
        """Whether zeros pad the values, so that a zero means an absent entry."""
        branching = [level for level in self.levels if not level.one_per_parent]
        return not self.is_dense and (not branching or branching[-1].holds_fill)

    @property
    def array_names(self) -> tuple[str, ...]:
        """Its index arrays in turn, each named with the number of its level."""
        return tuple(f"{name}{number}" for number, level in enumerate(self.levels) for name in level.arrays)

    @property
    def is_scipy(self) -> bool:
        """Whether an argument in this format can be a caller's SciPy object, whose index arrays need a check."""
        return self.host not in (Host.NUMPY, Host.TENSOR)

    def repeats(self, level: int) -> bool:
        """Whether a coordinate can stand at several consecutive positions of a level."""
        below = self.levels[level + 1 : level + 2]
        return not self.levels[level].full and bool(below) and below[0].one_per_parent

    def for_operands(self, held: Iterable[Format], rank: int) -> Format:
        """This format for a tensor with `rank` axes, in a call whose operands are `held` in these."""
        return self.of_rank(rank)

    @functools.cached_property
    def branches(self) -> list[tuple[int, Level, slice, tuple[int, ...]]]:
        """Each sparse level and its number, with the arrays and axes of it and of the singleton levels below it."""
        ends = [0, *itertools.accumulate(len(level.arrays) for level in self.levels)]
        tops = [number for number, level in enumerate(self.levels) if not level.one_per_parent]
        runs = (run for run in itertools.pairwise([*tops, len(self.levels)]) if not self.levels[run[0]].full)
        return [(n, self.levels[n], slice(ends[n], ends[m]), self.order[n:m]) for n, m in runs]

    def __getitem__(self, subscripts: object) -> Any:  # it stands where a user's type checker expects a type
        return Annotation(self, subscripts if isinstance(subscripts, tuple) else (subscripts,))

    def __iter__(self) -> NoReturn:
        raise TypeError(f"{self} is one format, not a list of them")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Format) and _identity(self) == _identity(other)

    def __hash__(self) -> int:
        return hash((self.order, self.host))

    def __repr__(self) -> str:
        order = "" if self.order == tuple(sorted(self.order)) else f", order={self.order}"
        return self.name or f"Format({', '.join(repr(str(level)) for level in self.levels)}{order})"

    def __reduce__(self) -> str | tuple[object, ...]:
        if self.host is Host.BSR:
            return block_format, self.levels[-1].block
        levels = tuple(str(level) if level.kind in LEVELS else level for level in self.levels)
        return _restore_format, (levels, self.order, self.name, self.host.value)


def _restore_format(levels: tuple[str | Level, ...], order: tuple[int, ...], name: str, host: str) -> Format:
    return Format(*levels, order=order).named(name, Host(host))


class Family(Format):
    """A format whose levels depend on the rank, or on the argument."""

    def __init__(self, name: str, member: Callable[[int], Format], rank: int | None = None) -> None:
        super().__init__()
        self.name, self._member, self.rank = name, functools.cache(member), rank
        self.is_dense = self._member(2).is_dense

    def of_rank(self, rank: int) -> Format:
        return self._member(rank)

    def __eq__(self, other: object) -> bool:
        # So that `tensor.format == CSF` holds.
        member = isinstance(other, Format) and not isinstance(other, Family) and other.name == self.name
        return self is other or member

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> str:
        return self.name


class BlockFamily(Family):
    """`BSR` takes its argument's block size; `BSR(2, 3)` fixes it."""

    def __call__(self, height: int, width: int | None = None) -> Format:
        return block_format(height, height if width is None else width)

    def for_operands(self, held: Iterable[Format], rank: int) -> Format:
        return next((format for format in held if format.host is Host.BSR), self.of_rank(rank))


def block_format(height: int, width: int) -> Format:
    if not all(hasattr(side, "__index__") and side > 0 for side in (height, width)):
        raise KernelError(f"BSR({height!r}, {width!r}): the sides of a block are positive integers")
    level = BlockedLevel(height=int(height), width=int(width))
    return Format("dense", level).named(f"BSR({height}, {width})", Host.BSR)


def _coordinate_list(rank: int) -> Format:
    return Format("compressed", *["singleton"] * (rank - 1)).named("COO", Host.COO) if rank else Scalar


Scalar = Format().named("Scalar", Host.NUMPY)
CSR = Format("dense", "compressed").named("CSR", Host.CSR)
CSC = Format("dense", "compressed", order=(1, 0)).named("CSC", Host.CSC)
DCSR = Format("compressed", "compressed").named("DCSR")
DCSC = Format("compressed", "compressed", order=(1, 0)).named("DCSC")
DIA = Format("dense", DiagonalLevel()).named("DIA", Host.DIA)
SELL = Format("dense", SlicedLevel()).named("SELL")
SparseVector = Format("compressed").named("SparseVector", Host.COO)
Dense = Family("Dense", lambda rank: Format(*["dense"] * rank).named("Dense", Host.NUMPY))
COO = Family("COO", _coordinate_list)
CSF = Family("CSF", lambda rank: Format(*["compressed"] * rank).named("CSF") if rank else Scalar)
Sparse = Family("Sparse", lambda rank: CSR if rank == 2 else COO.of_rank(rank))
BSR = BlockFamily("BSR", lambda rank: block_format(1, 1), rank=2)
