"""The host's statements. Between them it uses `Assign` and `If`, and it names each thing as the bodies do."""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, fields, replace

import numpy as np

from numsparse.algebra import ScalarFunction
from numsparse.formats.format import Format
from numsparse.host.signature import Parameter
from numsparse.ir.statements import Block, Procedure, Statement, rewrite, walk
from numsparse.ir.values import ZERO, Value, Var
from numsparse.notation.expr import Operand
from numsparse.runtime.threads.team import Threads

Values = tuple[Value, ...]


def values_in(item: object) -> Iterator[Value]:
    if isinstance(item, tuple):
        yield from (value for part in item for value in values_in(part))
    elif isinstance(item, Value):
        yield item


class HostStatement(Statement):
    """It sets its `outputs`, from the values in its other fields."""

    outputs: tuple[Var, ...]

    @property
    def inputs(self) -> list[object]:
        return [getattr(self, field.name) for field in fields(self) if field.name not in ("outputs", "owner")]

    @property
    def values(self) -> Values:
        return tuple(values_in(tuple(self.inputs)))

    @property
    def sets(self) -> tuple[Var, ...]:
        return self.outputs


class Check(HostStatement):
    """Stop unless an argument's index arrays are safe to loop over, and if `ordered`, sorted and distinct."""

    format: Var
    shape: Values
    arrays: Values
    ordered: bool
    threads: Threads


class CheckGather(HostStatement):
    """Stop if the values of a gather were found out of range."""

    found: Value
    gather: int


class Convert(HostStatement):
    """Copy a tensor into the format of `owner`."""

    owner: Operand
    format: Var
    shape: Values
    buffers: Values
    view: tuple[Values, ...]
    wanted: Var
    index_type: np.dtype
    threads: Threads


class Invert(HostStatement):
    """List the places of a dense tensor by the keys that they hold. `shape` is that of `owner`."""

    owner: Operand
    keys: Var
    shape: Values
    index_type: np.dtype
    threads: Threads


class FormTeam(HostStatement):
    """The workers and chunks of a loop; the fields are those of `form_team`. Until it is cut, one chunk has it all."""

    work: Value
    threads: Threads = Threads.AUTO
    private: Value = ZERO
    chunks: int = 0
    in_blocks: bool = False
    watched: bool = False


class Cut(HostStatement):
    """Give each chunk of a team its range of a loop."""

    team: Var


class CutEvenly(Cut):
    extent: Value


class CutRows(Cut):
    """By rows plus entries. A row of `offsets` spans `height` coordinates."""

    extent: Value
    offsets: Var
    height: int


class CutStored(Cut):
    coordinates: Var


class Contents(enum.Enum):
    """What new arrays hold."""

    ANYTHING, ZEROS, MINUS_ONES = range(3)
    ENTRIES = 3  # anything; they are coordinates and then values, and their count must fit the index type
    BOUNDED_ENTRIES = 4  # the same, for `Compact`


class Purpose(enum.Enum):
    TARGET = "values"
    FLAGS = "flags of where it has a value"
    COPIES = "private copies"
    WORKSPACE = "workspace"
    HASHED = "hashed workspace"
    TABLE = "lookup table"
    BATCH = "batch of a merge"
    TOP = "heap of the top entries"
    SELECTION = "list of values for a quantile"
    TOTALS = "64-bit totals of long sums"
    SPANS = "bounds of the chunks' entries"
    UNSORTED = "entries to sort"


class Allocate(HostStatement):
    """Arrays of `count` elements for a tensor. There must be memory for `beside` more, which aren't touched yet."""

    owner: Operand
    purpose: Purpose
    count: Value
    contents: Contents
    beside: Value = ZERO


class Launch(HostStatement):
    """Run a body on each of a team's chunks of `range(extent)`. Its shared parameters take the host's variables."""

    body: Procedure
    team: Var
    extent: Value

    @property
    def values(self) -> Values:
        return self.team, self.extent, *self.body.shared


class MultiplyMatrices(HostStatement):
    """Let BLAS fill the last of three arrays with the product of the others.

    Each has a shape, and `axes` that transpose it to a stack of matrices. BLAS adds `block` terms in a row, or all.
    """

    arrays: Values
    shapes: tuple[Values, ...]
    axes: tuple[tuple[int, ...], ...]
    block: int


class Assemble(HostStatement):
    """A step from what the loops wrote to the arrays of a sparse tensor."""

    owner: Operand


class ScanSpans(Assemble):
    """Lay the counted entries of the chunks end to end, and give their number."""

    spans: Var


class SpansOfRows(Assemble):
    """The same from known rows, in place of counting."""

    spans: Var
    team: Var
    rows: Var


class Compact(Assemble):
    """Close the gaps between the chunks' entries, and move the rows' `offsets` with them."""

    team: Var
    spans: Var
    offsets: Var | None
    entries: Values


class Sort(Assemble):
    """Gives the distinct coordinates, all values, and where each run of equal coordinates starts."""

    sizes: Values
    entries: Values
    threads: Threads


class Pack(Assemble):
    """Let the levels store sorted entries: rows, if they come with `offsets`, or else whole coordinates."""

    format: Var
    shape: Values
    offsets: Var | None
    entries: Values
    index_type: np.dtype


class CopyStructure(Assemble):
    """New values with the index arrays of an operand."""

    format: Var
    arrays: Values
    new_values: Var
    index_type: np.dtype
    threads: Threads


class TrimRows(Assemble):
    """The entries of compressed rows, less any slack after the last."""

    offsets: Var
    entries: Values


class Spare(HostStatement):
    """Offer an array that the host is done with to a later call."""

    array: Var


class Free(HostStatement):
    arrays: tuple[Var, ...]


class Finish(HostStatement):
    """Return the buffers of each result."""

    results: tuple[Values, ...]


@dataclass(frozen=True)
class Module:
    """A kernel in IR: its host, the formats that this names, and the name that each user's function is linked under."""

    name: str
    parameters: tuple[Parameter, ...]
    host: Block
    formats: Mapping[Var, Format]
    functions: Mapping[ScalarFunction, str]
    reserved: frozenset[str]  # the names that no variable may take

    @property
    def bodies(self) -> list[Procedure]:
        return [statement.body for statement in walk(self.host) if isinstance(statement, Launch)]

    def with_bodies(self, change: Callable[[Procedure], Procedure]) -> Module:
        def rule(statement: Statement) -> Block | None:
            return (replace(statement, body=change(statement.body)),) if isinstance(statement, Launch) else None

        return replace(self, host=rewrite(self.host, rule))
