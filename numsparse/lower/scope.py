"""What is known at one place in the generated code."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from numsparse.algebra import AND, OR, Operation
from numsparse.ir.values import FALSE, TRUE, Op, Value, Var, all_of, select, typed_literal
from numsparse.notation.expr import Affine, Expr, IndexVar
from numsparse.plan.nests import LevelPath, WorkspaceSpec

if TYPE_CHECKING:
    from numsparse.lower.iterators.workspace import Row


class MaybeValue(NamedTuple):
    """A computed expression. Where it is not `present`, `value` is arbitrary unless `zero_if_absent`."""

    value: Value
    present: Value = TRUE
    zero_if_absent: bool = True

    @property
    def or_zero(self) -> Value:
        if self.zero_if_absent:
            return self.value
        zero = typed_literal(0, self.value.dtype)
        return all_of(self.present, self.value) if zero == FALSE else select(self.present, self.value, zero)


class Cursor(NamedTuple):
    """Where a cursor stands: positions [start, stop) of a level, if `present`. A `safe` one can be read regardless."""

    start: Value
    stop: Value
    present: Value = TRUE
    safe: bool = False


class Table(NamedTuple):
    """A fibre's positions [start, stop), scattered by coordinate into `positions`."""

    positions: Var
    start: Value
    stop: Value


class ValueTable(NamedTuple):
    """The same for a fibre's `values`. Its positions are scattered only once a loop needs them."""

    values: Var
    start: Value
    stop: Value
    longest: Value  # of the fibres that may look values up here; -1 if one of those is a zero
    has_positions: Var


def _chained(flag: Value, operation: Operation) -> list[Value]:
    if isinstance(flag, Op) and flag.operator == operation:
        return [part for operand in flag.operands for part in _chained(operand, operation)]
    return [flag]


@dataclass
class Scope:
    """A nested block works on a `child`, so that what it computes does not leak out."""

    indices: dict[IndexVar, Value] = field(default_factory=dict)
    solved: dict[IndexVar, Affine] = field(default_factory=dict)  # the form that an index was chosen to make zero
    limits: dict[IndexVar, tuple[Value, Value]] = field(default_factory=dict)
    cursors: dict[LevelPath, Cursor] = field(default_factory=dict)
    starts: dict[LevelPath, Value] = field(default_factory=dict)
    known: dict[Expr, MaybeValue] = field(default_factory=dict)
    tables: dict[LevelPath, Table] = field(default_factory=dict)
    value_tables: dict[LevelPath, ValueTable] = field(default_factory=dict)
    rows: dict[WorkspaceSpec, Row] = field(default_factory=dict)
    entries: dict[WorkspaceSpec, MaybeValue] = field(default_factory=dict)
    facts: dict[frozenset[Value], None] = field(default_factory=dict)  # in each set, some flag is true

    def child(self) -> Scope:
        return Scope(**{name: table.copy() for name, table in vars(self).items()})

    def is_ready(self, indices: Iterable[IndexVar]) -> bool:
        return all(index in self.indices for index in indices)

    def assume(self, flag: Value) -> None:
        for part in _chained(flag, AND):
            self.facts[frozenset(_chained(part, OR))] = None

    def simplified(self, flag: Value) -> Value:
        """A flag, less what is already known to hold."""
        parts = ((part, frozenset(_chained(part, OR))) for part in _chained(flag, AND))
        return all_of(*(part for part, options in parts if not any(fact <= options for fact in self.facts)))
