"""The wrapper for a non-unique level: a run of equal coordinates is one step, and becomes the child's range."""

from __future__ import annotations

from numsparse.ir.statements import Ascending
from numsparse.ir.values import Value, Var
from numsparse.lower.iterators.base import Iterator
from numsparse.lower.iterators.fibre import Fibre
from numsparse.lower.scope import Cursor, Scope


class Dedup(Iterator):
    def __init__(self, inner: Fibre) -> None:
        self.inner, self.label = inner, inner.label
        self.after: Value | None = None

    def narrow(self, low: Value | None, high: Value | None) -> None:
        self.inner.narrow(low, high)

    def open(self) -> None:
        self.inner.open()

    def step(self, front: Var, hit: Value, reads_ahead: bool) -> Ascending:
        return self.inner.step(front, hit, False)

    def seek(self, target: Value, end: Value) -> Value:
        return self.inner.seek(target, end)

    def prepare(self, coordinate: Value) -> Value:
        inner = self.inner
        self.after = inner.code.let(inner.name("next"), inner.search(inner.position, coordinate + 1, near=True))
        return self.after

    def arrive(self, scope: Scope, coordinate: Value, hit: Value, safe: bool = False) -> None:
        assert self.after
        scope.cursors[self.inner.path] = Cursor(self.inner.position, self.after, hit)
