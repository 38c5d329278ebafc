"""The iterator over the positions of one fibre of a sparse level."""

from __future__ import annotations

import contextlib
from collections.abc import Generator
from typing import Any

from numsparse.ir.values import TRUE, Value, Var, either, least
from numsparse.lower.cursors import Cursors
from numsparse.lower.iterators.base import Iterator
from numsparse.lower.scope import Cursor, Scope
from numsparse.plan.nests import LevelPath


class Fibre(Iterator):
    steps = walks = True
    position: Var

    def __init__(self, cursors: Cursors, path: LevelPath, parent: Cursor) -> None:
        self.cursors, self.code, self.path, self.parent = cursors, cursors.code, path, parent
        self.level, self.arrays = path.level, cursors.frame.arrays(path)
        self.label = cursors.frame.symbols.stem(path.tensor)
        self.start, self.stop = cursors.fibre(path, parent)
        self.peeks = not self.level.holds_fill
        self.is_whole = parent.present == TRUE and parent.stop == parent.start + 1

    def name(self, what: str) -> str:
        return self.cursors.label(self.path, what)

    def search(self, start: Value, target: Value, near: bool = False) -> Value:
        return self.level.search(self.arrays, start, self.stop, target, near)

    def restrict(self, start: Value, stop: Value) -> None:
        """Keep to a range of positions."""
        self.start, self.stop, self.is_whole = start, stop, False

    def narrow(self, low: Value | None, high: Value | None) -> None:
        if low is not None:
            self.stop = self.code.let(self.name("end"), self.stop)
            self.restrict(self.code.let(self.name("start"), self.search(self.start, low)), self.stop)
        if high is not None:
            self.restrict(self.start, self.code.let(self.name("stop"), self.search(self.start, high, low is not None)))

    def open(self) -> None:
        self.position = self.code.variable(self.name("p"), self.start)
        self.restrict(self.position, self.code.let(self.name("end"), self.stop))

    def valid(self) -> Value:
        return self.position < self.stop

    def coordinate(self) -> Value:
        return self.level.coordinate(self.arrays, self.position)

    def has_next(self) -> Value:
        limit = least(self.stop, self.cursors.frame.length(self.arrays.crd) - 1)
        return self.position < self.code.let(self.name("limit"), limit)

    def next_coordinate(self) -> Value:
        return self.level.coordinate(self.arrays, self.position + 1)

    def seek(self, target: Value, end: Value) -> Value:
        self.code.set(self.position, self.search(self.position, target, near=True))
        return either(self.valid(), self.coordinate(), end)

    def arrive(self, scope: Scope, coordinate: Value, hit: Value, safe: bool = False) -> None:
        scope.places[self.path] = self.cursors.standing(self.path, self.parent, self.position, hit, safe)

    def advance(self, hit: Value) -> None:
        self.code.add(self.position, hit)

    @contextlib.contextmanager
    def walk(self, scope: Scope, **details: Any) -> Generator[Value, None, None]:
        if self.is_whole:
            with self.level.walk(self.code, self.arrays, self.name("p"), self.parent.start, **details) as found:
                address = self.code.temporary(self.name("at"), found[0])
                scope.places[self.path] = Cursor(address, address + 1)
                yield found[1]
        else:
            with self.code.count(
                self.name("q" if hasattr(self, "position") else "p"), self.start, self.stop, **details
            ) as at:
                scope.places[self.path] = self.cursors.standing(self.path, self.parent, at)
                yield self.level.coordinate(self.arrays, at)
