"""Statements of the loop IR, and walks over them."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import ClassVar, Self, TypeVar, dataclass_transform

from numsparse.algebra import Operation, ScalarFunction
from numsparse.ir.values import ONE, ZERO, Load, Op, Value, Var, subvalues, variables


@dataclass_transform(frozen_default=True)
class Statement:
    """One step. Each subclass is a frozen dataclass."""

    evaluates: ClassVar[tuple[str, ...]] = ()  # the fields that are values
    nests: ClassVar[tuple[str, ...]] = ()  # those that are blocks

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)

    @property
    def values(self) -> tuple[Value, ...]:
        """What the statement itself evaluates."""
        return tuple([getattr(self, name) for name in self.evaluates])

    @property
    def sets(self) -> tuple[Var, ...]:
        """The variables that it gives a value: for its blocks if it has any, and else for what follows."""
        return ()

    @property
    def reads(self) -> list[Var]:
        """The variables in its values, which leave out the target of a `+=`."""
        if "_reads" not in vars(self):
            vars(self)["_reads"] = variables(*self.values)
        return vars(self)["_reads"]

    @property
    def blocks(self) -> list[Block]:
        return [getattr(self, name) for name in self.nests]

    def changed(self, **fields: object) -> Self:
        return replace(self, **fields) if fields else self  # type: ignore[type-var]


Block = tuple[Statement, ...]
Kind = TypeVar("Kind", bound=Statement)


class Assign(Statement):
    """`target = value`, or `target += value` when `adds`."""

    target: Var | Load
    value: Value
    adds: bool = False

    @property
    def values(self) -> tuple[Value, ...]:
        return (self.target, self.value) if isinstance(self.target, Load) else (self.value,)

    @property
    def sets(self) -> tuple[Var, ...]:
        return (self.target,) if isinstance(self.target, Var) else ()


@dataclass(frozen=True)
class ExactSize:
    """The size of an index, which each call is tested to have."""

    name: str
    value: int


@dataclass(frozen=True)
class VectorHint:
    """A request to vectorise a loop in tiles of `width`. Without its `trips`, the tail is found at run time.

    With a `bound` on the trips, the tail runs in lanes too, and knowing them changes no bit of a result. Up to `whole`
    known trips, which is less than two tiles, run as one. `few_tiles` lets a lane add up all its terms in 32 bits.
    """

    width: int
    bound: int = 0
    whole: int = 0
    few_tiles: bool = False
    trips: ExactSize | None = None
    independent: bool = False  # no step needs what another stores, though it reads the same array

    @property
    def count(self) -> int:
        """The lanes of a tile."""
        return self.trips.value if self.trips and self.trips.value <= self.whole else self.width

    def for_any_range(self) -> VectorHint:
        """Tiles for a loop that doesn't run over its whole index."""
        fitting = min(self.width, max(self.bound - 1, 2)) if self.bound else self.width
        return VectorHint(min(8, 1 << fitting.bit_length() - 1), independent=self.independent)


@dataclass(frozen=True)
class Unrolling:
    """How a sparse loop is unrolled: by `jam` steps, a power of two."""

    jam: int = 1
    masked: bool = False  # the steps left over run as one masked group
    short: bool = False  # it takes a few steps, and how many can't be predicted, so nothing else may unroll it
    seldom: bool = False  # the loop mostly has no steps, once its first is taken apart and without a branch
    lanes: int = 0  # in place of a jam, so many steps run in SIMD lanes, and those left over as one masked tile
    overruns: bool = False  # that tile may run on into the next fibres, and drop what it computes there
    rounds: int = 0  # the loop has just so many steps, which run in lanes
    joined_lanes: int = 0  # the lanes of the loop that its fibres may be joined into
    appends: bool = False  # if each step adds an entry to the target, all may be added at once


class For(Statement):
    variable: Var
    start: Value
    stop: Value
    body: Block
    step: Value = ONE
    note: str = ""
    lanes: VectorHint | None = None
    unrolling: Unrolling = Unrolling()
    safe_stop: Value = ZERO  # steps from `stop` up to here are harmless, if they reduce or later ones overwrite them
    evaluates, nests = ("start", "stop", "step", "safe_stop"), ("body",)

    @property
    def sets(self) -> tuple[Var, ...]:
        return (self.variable,)


class While(Statement):
    condition: Value
    body: Block
    note: str = ""
    evaluates, nests = ("condition",), ("body",)


class If(Statement):
    condition: Value
    body: Block
    otherwise: Block = ()
    note: str = ""
    evaluates, nests = ("condition",), ("body", "otherwise")


class Do(Statement):
    """A call made for its effect."""

    value: Value
    evaluates = ("value",)


class Status(enum.Enum):
    """Why a body stops; `runtime/status.py` says what each means."""

    DONE, SUSPECT, FULL, MISCOUNTED, INTERRUPTED, TOO_MANY, NOT_FINITE = range(7)


class Return(Statement):
    status: Status


class Jump(Statement):
    ends_loop: bool


BREAK, CONTINUE = Jump(ends_loop=True), Jump(ends_loop=False)


@dataclass(frozen=True)
class Ascending:
    """The values of `coordinate` as `position` goes up to `stop`. It can be read one position on before `limit`.

    A merge sets `front` to the next of them, and `hit` to whether that is its index. After a hit the position is the
    next one, or `after`, if the body has found a run of equal coordinates to end there.
    """

    position: Var
    stop: Value
    coordinate: Value
    front: Var
    hit: Value
    limit: Value | None = None
    after: Value | None = None


class CoIterate(Statement):
    """Run `body` at the least front of some sequences, until one of them ends. Their positions stay for what follows.

    A `universal` index has a value already, and goes through every coordinate from there. If all sequences have a
    `limit`, the body has no branches, and the loop may read ahead.
    """

    sequences: tuple[Ascending, ...]
    index: Var
    universal: bool
    body: Block
    note: str = ""
    nests = ("body",)

    @property
    def values(self) -> tuple[Value, ...]:
        return tuple(value for s in self.sequences for value in (s.position, s.stop, s.coordinate, s.limit) if value)

    @property
    def sets(self) -> tuple[Var, ...]:
        return self.index, *variables(*(value for s in self.sequences for value in (s.front, s.hit)))


@dataclass(frozen=True)
class TileRange:
    """The range [low, high) that one processor of a `grid` takes from [start, stop), one `tile` at a time."""

    low: Var
    high: Var
    start: Value
    stop: Value
    tile: int
    grid: tuple[Value, ...]


class Distributed(Statement):
    """Loops that keep to some `ranges`. `processor` numbers the cells of all their grids."""

    body: Block
    ranges: tuple[TileRange, ...]
    processor: Var
    nests = ("body",)

    @property
    def values(self) -> tuple[Value, ...]:
        return self.processor, *(value for own in self.ranges for value in (own.start, own.stop, *own.grid))

    @property
    def sets(self) -> tuple[Var, ...]:
        return tuple(end for own in self.ranges for end in (own.low, own.high))


@dataclass(frozen=True)
class Procedure:
    """The loops that handle one chunk. Its parameters are the chunk's `own` range, number and worker, then `shared`."""

    name: str
    own: tuple[Var, ...]
    shared: tuple[Var, ...]
    body: Block
    summary: str = ""


def walk(block: Block) -> Iterator[Statement]:
    """All statements, outer ones first."""
    for statement in block:
        yield statement
        for name in statement.nests:
            yield from walk(getattr(statement, name))


def assigned(block: Block) -> set[Var]:
    return {var for statement in walk(block) for var in statement.sets}


def user_functions(block: Block) -> Iterator[ScalarFunction]:
    """The user's own functions, once for each call in a block."""
    for value in subvalues(*(value for statement in walk(block) for value in statement.values)):
        if isinstance(value, Op) and isinstance(value.operator, Operation) and value.operator.function:
            yield value.operator.function


def map_blocks(statement: Kind, change: Callable[[Block], Block]) -> Kind:
    """The statement with `change` applied to the blocks directly inside it."""
    return statement.changed(**{name: change(getattr(statement, name)) for name in statement.nests})


def rewrite(block: Block, rule: Callable[[Statement], Block | None]) -> Block:
    """Replace each statement by what `rule` gives, outer ones first. Where it gives None, go on inside."""
    result: list[Statement] = []
    for statement in block:
        found = rule(statement)
        result += (map_blocks(statement, lambda inner: rewrite(inner, rule)),) if found is None else found
    return tuple(result)


def map_values(block: Block, change: Callable[[Value], Value]) -> Block:
    """A block of plain statements with `change` applied to each value and each target in it."""

    def changed(statement: Statement) -> Statement:
        fields = {name: change(value) for name, value in vars(statement).items() if isinstance(value, Value)}
        return statement.changed(**fields, **{n: map_values(getattr(statement, n), change) for n in statement.nests})

    return tuple(map(changed, block))
