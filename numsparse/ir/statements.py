"""Statements of the loop IR, and walks over them."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from numsparse.ir.values import ONE, Group, Load, Value, Var, variables


class Statement:
    """One step of a loop body."""


Block = tuple[Statement, ...]


@dataclass(frozen=True)
class Assign(Statement):
    """`target = value`, or `target += value` when `adds`. One that `widens` adds a 32-bit value to a 64-bit total."""

    target: Var | Load | Group
    value: Value
    adds: bool = False
    widens: bool = False


@dataclass(frozen=True)
class ExactSize:
    """The size of an index, which each call is tested to have."""

    name: str
    value: int


@dataclass(frozen=True)
class VectorHint:
    """A request to vectorise a loop in tiles of `width`. Without its `trips`, the tail is found at run time.

    `few_tiles` says that a lane may add up all its terms in 32 bits.
    """

    width: int
    trips: ExactSize | None = None
    few_tiles: bool = False

    def for_any_range(self) -> VectorHint:
        """Tiles for a loop that doesn't run over its whole index."""
        return VectorHint(min(8, 1 << self.width.bit_length() - 1))


@dataclass(frozen=True)
class For(Statement):
    variable: Var
    start: Value
    stop: Value
    body: Block
    step: Value = ONE
    note: str = ""
    lanes: VectorHint | None = None
    jam: int = 1
    masked: bool = False  # the steps left over from jamming run as one masked group
    short: bool = False  # it takes a few steps, and how many can't be predicted


@dataclass(frozen=True)
class While(Statement):
    condition: Value
    body: Block
    note: str = ""


@dataclass(frozen=True)
class If(Statement):
    condition: Value
    body: Block
    otherwise: Block = ()


@dataclass(frozen=True)
class Do(Statement):
    """A call made for its effect."""

    value: Value


@dataclass(frozen=True)
class Return(Statement):
    value: Value


@dataclass(frozen=True)
class Delete(Statement):
    """The driver lets go of some arrays."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class Jump(Statement):
    """`break` or `continue`."""

    keyword: str


@dataclass(frozen=True)
class TileRange:
    """The range [low, high) that one processor of a `grid` takes from [start, stop), one `tile` at a time."""

    low: Var
    high: Var
    start: Value
    stop: Value
    tile: int
    grid: tuple[Value | int, ...]


@dataclass(frozen=True)
class Distributed(Statement):
    """Loops that keep to `shares`, which the distribution pass defines. `processor` numbers the cells of all grids."""

    body: Block
    shares: tuple[TileRange, ...]
    processor: Var


@dataclass(frozen=True)
class Procedure:
    """The loops that handle one chunk. `own` are the chunk's parameters: its range, number and worker."""

    name: str
    own: tuple[Var, ...]
    body: Block
    summary: str = ""

    @property
    def shared(self) -> tuple[Var, ...]:
        """The other variables that the body reads and never sets, in order of first use."""
        defined = set(self.own) | assigned(self.body)
        found = (var for statement in walk(self.body) for var in reads(statement) if var not in defined)
        return tuple(dict.fromkeys(found))


def blocks_of(statement: Statement) -> tuple[Block, ...]:
    """The blocks directly inside a statement."""
    if isinstance(statement, If):
        return statement.body, statement.otherwise
    return (statement.body,) if isinstance(statement, For | While) else ()


def walk(block: Block) -> Iterator[Statement]:
    """All statements, outer ones first."""
    for statement in block:
        yield statement
        for inner in blocks_of(statement):
            yield from walk(inner)


def values_of(statement: Statement) -> tuple[Value, ...]:
    """The values that a statement itself evaluates."""
    match statement:
        case Assign(target, value, _):
            return (target, value) if isinstance(target, Load) else (value,)
        case For():
            return statement.start, statement.stop, statement.step
        case While(condition) | If(condition):
            return (condition,)
        case Do(value) | Return(value):
            return (value,)
    return ()


def reads(statement: Statement) -> Iterator[Var]:
    """The variables that a statement itself reads, apart from the target of a `+=`."""
    for value in values_of(statement):
        yield from variables(value)


def assigned(block: Block) -> set[Var]:
    """The variables that a block sets."""
    found = set()
    for statement in walk(block):
        if isinstance(statement, For):
            found.add(statement.variable)
        elif isinstance(statement, Assign) and isinstance(statement.target, Var):
            found.add(statement.target)
    return found


def map_blocks(statement: Statement, change: Callable[[Block], Block]) -> Statement:
    """The statement with `change` applied to the blocks directly inside it."""
    if isinstance(statement, If):
        return replace(statement, body=change(statement.body), otherwise=change(statement.otherwise))
    return replace(statement, body=change(statement.body)) if isinstance(statement, For | While) else statement


def map_values(block: Block, change: Callable[[Value], Value]) -> Block:
    """The block with `change` applied to each value and each target in it."""

    def changed(statement: Statement) -> Statement:
        fields = {name: change(value) for name, value in vars(statement).items() if isinstance(value, Value)}
        inside = map_blocks(statement, lambda inner: map_values(inner, change))
        return replace(inside, **fields)  # type: ignore[type-var]

    return tuple(map(changed, block))
