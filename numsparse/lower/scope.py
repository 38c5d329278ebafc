"""What is known at one place in the generated code."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numsparse.ir.values import TRUE, Infix, Value, Var, all_of
from numsparse.notation.expr import Expr, IndexVar
from numsparse.plan.nests import LevelPath, WorkspaceSpec


class MaybeValue(NamedTuple):
    """A computed expression. Where it is not `present`, `value` is arbitrary unless `zero_if_absent`."""

    value: Value
    present: Value = TRUE
    zero_if_absent: bool = True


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


def _chained(flag: Value, operator: str) -> list[Value]:
    if isinstance(flag, Infix) and flag.operator == operator:
        return _chained(flag.left, operator) + _chained(flag.right, operator)
    return [flag]


@dataclass
class Scope:
    """A nested block works on a `child`, so that what it computes does not leak out."""

    indices: dict[IndexVar, Value] = field(default_factory=dict)
    limits: dict[IndexVar, tuple[Value, Value]] = field(default_factory=dict)
    places: dict[LevelPath, Cursor] = field(default_factory=dict)
    starts: dict[LevelPath, Value] = field(default_factory=dict)
    known: dict[Expr, MaybeValue] = field(default_factory=dict)
    tables: dict[LevelPath, Table] = field(default_factory=dict)
    rows: dict[WorkspaceSpec, Any] = field(default_factory=dict)
    entries: dict[WorkspaceSpec, MaybeValue] = field(default_factory=dict)
    facts: dict[frozenset[Value], None] = field(default_factory=dict)  # in each set, some flag is true

    def child(self) -> Scope:
        return Scope(**{name: table.copy() for name, table in vars(self).items()})

    def is_ready(self, indices: Any) -> bool:
        return all(index in self.indices for index in indices)

    def assume(self, flag: Value) -> None:
        for part in _chained(flag, "&"):
            self.facts[frozenset(_chained(part, "|"))] = None

    def simplified(self, flag: Value) -> Value:
        """A flag, less what is already known to hold."""
        parts = ((part, frozenset(_chained(part, "|"))) for part in _chained(flag, "&"))
        return all_of(*(part for part, options in parts if not any(fact <= options for fact in self.facts)))
