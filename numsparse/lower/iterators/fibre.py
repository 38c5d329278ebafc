"""The iterators over one fibre of a sparse level: by position, by runs of equal coordinates, and backwards."""

import contextlib
from collections.abc import Generator

from numsparse.ir.statements import Ascending, Unrolling
from numsparse.ir.values import TRUE, ZERO, Value, Var, lazy_select, least, select
from numsparse.lower.cursors import Cursors
from numsparse.lower.iterators.base import Iterator
from numsparse.lower.scope import Cursor, Scope
from numsparse.plan.nests import LevelPath


class Fibre(Iterator):
    walks = True
    position: Var

    def __init__(self, cursors: Cursors, path: LevelPath, parent: Cursor) -> None:
        self.cursors, self.code, self.path, self.parent = cursors, cursors.code, path, parent
        self.level, self.arrays = path.level, cursors.frame.arrays(path)
        self.label = cursors.frame.symbols.stem(path.tensor)
        self.start, self.stop = cursors.fibre(path, parent)
        self.is_whole = parent.present == TRUE and parent.stop == parent.start + 1

    def name(self, what: str) -> str:
        return self.cursors.label(self.path, what)

    def search(self, start: Value, target: Value, near: bool = False) -> Value:
        return self.level.search(self.code, self.arrays, self.parent.start, start, self.stop, target, near)

    def coordinate(self, position: Value) -> Value:
        return self.level.coordinate(self.arrays, self.parent.start, position)

    def restrict(self, start: Value, stop: Value) -> None:
        """Keep to a range of positions."""
        self.start, self.stop, self.is_whole = start, stop, False

    def narrow(self, low: Value | None, high: Value | None) -> None:
        form = self.path.subscript
        # A slice often runs to the end of its axis, and a part of a concatenation from end to end.
        is_slice = len(form.terms) == 1 and not (form.gathers or form.strides) and (self.path.padded or not form.bare)
        if low is not None and low != ZERO:
            self.stop = self.code.let(self.name("end"), self.stop)
            start = self.search(self.start, low)
            start = lazy_select(low <= 0, self.start, start) if is_slice and self.path.padded else start
            self.restrict(self.code.let(self.name("start"), start), self.stop)
        if high is not None:
            stop = self.search(self.start, high, low is not None)
            stop = lazy_select(high >= self.arrays.size, self.stop, stop) if is_slice else stop
            self.restrict(self.start, self.code.let(self.name("stop"), stop))

    def open(self) -> None:
        self.position = self.code.variable(self.name("p"), self.start)
        self.restrict(self.position, self.code.let(self.name("end"), self.stop))

    def step(self, front: Var, hit: Value, reads_ahead: bool) -> Ascending:
        limit = None
        if reads_ahead and self.level.coordinates:
            last = self.cursors.frame.length(self.arrays[self.level.coordinates]) - 1
            limit = self.code.let(self.name("limit"), least(self.stop, last))
        return Ascending(self.position, self.stop, self.coordinate(self.position), front, hit, limit)

    def seek(self, target: Value, end: Value) -> Value:
        self.code.set(self.position, self.search(self.position, target, near=True))
        return lazy_select(self.position < self.stop, self.coordinate(self.position), end)

    def arrive(self, scope: Scope, coordinate: Value, hit: Value, safe: bool = False) -> None:
        scope.cursors[self.path] = self.cursors.standing(self.path, self.parent, self.position, hit, safe)

    def peel(self, scope: Scope) -> Value:
        """Stand at the first position, or at the level's first if the fibre is empty, and leave the rest to walk."""
        start, stop = self.code.let(self.name("start"), self.start), self.code.let(self.name("end"), self.stop)
        has = self.code.let(self.name("has"), start < stop)
        position = self.code.let(self.name("first"), select(has, start, ZERO))
        scope.cursors[self.path] = self.cursors.standing(self.path, self.parent, position, has, safe=True)
        self.restrict(start + 1, stop)
        return self.coordinate(position)

    def _checked_stop(self, scope: Scope) -> Value:
        """The end of the last row that this chunk can trust. There is none if each row is checked as it is opened."""
        rows = self.path.parent
        assert rows and rows.subscript.bare
        if self.path.tensor in self.cursors.tests:
            return ZERO
        size = self.cursors.frame.size(rows.dim)
        _, high = scope.limits.get(rows.subscript.bare, (ZERO, size))
        return self.level.positions(self.arrays, ZERO, least(high, size))[1]

    @contextlib.contextmanager
    def walk(self, scope: Scope, note: str, unrolling: Unrolling) -> Generator[Value, None, None]:
        safe_stop = self._checked_stop(scope) if unrolling.overruns else ZERO
        if self.is_whole and safe_stop == ZERO:
            with self.level.walk(self.code, self.arrays, self.name("p"), self.parent.start, note, unrolling) as found:
                scope.cursors[self.path] = self.cursors.at(self.name("at"), found[0])
                yield found[1]
        else:
            name = self.name("q" if hasattr(self, "position") else "p")
            with self.code.count(name, self.start, self.stop, note, unrolling, None, safe_stop) as at:
                scope.cursors[self.path] = self.cursors.standing(self.path, self.parent, at)
                yield self.coordinate(at)


class Dedup(Fibre):
    """For a non-unique level: a run of equal coordinates is one step, and becomes the child's range."""

    walks = False

    def step(self, front: Var, hit: Value, reads_ahead: bool) -> Ascending:
        return super().step(front, hit, False)

    def prepare(self, coordinate: Value) -> Value:
        self.after = self.code.let(self.name("next"), self.search(self.position, coordinate + 1, near=True))
        return self.after

    def arrive(self, scope: Scope, coordinate: Value, hit: Value, safe: bool = False) -> None:
        scope.cursors[self.path] = Cursor(self.position, self.after, hit)


class Mirrored(Fibre):
    """For negative coefficients and strides: from the end, with the coordinates negated. It stands before `stop`."""

    walks = False

    def narrow(self, low: Value | None, high: Value | None) -> None:
        super().narrow(high and -high + 1, low and -low + 1)

    def open(self) -> None:
        self.start = self.code.let(self.name("start"), self.start)
        self.stop = self.position = self.code.variable(self.name("after"), self.stop)

    def seek(self, target: Value, end: Value) -> Value:
        self.code.set(self.position, self.search(self.start, -target + 1))
        return lazy_select(self.stop > self.start, -self.coordinate(self.stop - 1), end)

    def arrive(self, scope: Scope, coordinate: Value, hit: Value, safe: bool = False) -> None:
        scope.cursors[self.path] = self.cursors.standing(self.path, self.parent, self.stop - 1, hit)


class MirroredDedup(Mirrored):
    def arrive(self, scope: Scope, coordinate: Value, hit: Value, safe: bool = False) -> None:
        first = self.code.let(self.name("p"), self.search(self.start, -coordinate))
        scope.cursors[self.path] = Cursor(first, self.stop, hit)
