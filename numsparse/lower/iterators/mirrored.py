"""The wrapper for negative coefficients and strides: a fibre from its end, with its coordinates negated."""

from __future__ import annotations

from numsparse.ir.values import Value, Var, lazy_select
from numsparse.lower.iterators.base import Iterator
from numsparse.lower.iterators.fibre import Fibre
from numsparse.lower.scope import Cursor, Scope


class Mirrored(Iterator):
    after: Var

    def __init__(self, inner: Fibre, repeats: bool) -> None:
        self.inner, self.repeats, self.label, self.code = inner, repeats, inner.label, inner.code

    def narrow(self, low: Value | None, high: Value | None) -> None:
        self.inner.narrow(high and -high + 1, low and -low + 1)

    def open(self) -> None:
        self.start = self.code.let(self.inner.name("start"), self.inner.start)
        self.after = self.code.variable(self.inner.name("after"), self.inner.stop)

    def _search(self, target: Value) -> Value:
        return self.inner.search(self.start, target, stop=self.after)

    def seek(self, target: Value, end: Value) -> Value:
        self.code.set(self.after, self._search(-target + 1))
        return lazy_select(self.after > self.start, -self.inner.coordinate(self.after - 1), end)

    def arrive(self, scope: Scope, coordinate: Value, hit: Value, safe: bool = False) -> None:
        inner = self.inner
        if self.repeats:
            scope.cursors[inner.path] = Cursor(
                self.code.let(inner.name("p"), self._search(-coordinate)), self.after, hit
            )
        else:
            scope.cursors[inner.path] = inner.cursors.standing(inner.path, inner.parent, self.after - 1, hit)
