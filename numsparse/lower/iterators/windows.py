"""The iterator of slice-driven loops: it gives only those values of an index whose window holds an entry.

For a subscript `s*i + (indices not yet bound) + o`, the window of `i` is the range that the unbound indices can reach.
Levels above that are themselves windows contribute every fibre in theirs. A window with entries may still give nothing.
"""

import contextlib
from collections.abc import Generator

from numsparse.ir.statements import BREAK
from numsparse.ir.values import ZERO, Value, Var, ceil_div, greatest, least
from numsparse.lower.cursors import Cursors
from numsparse.lower.iterators.base import Iterator
from numsparse.lower.iterators.fibre import Fibre
from numsparse.lower.scope import Cursor, Scope
from numsparse.notation.expr import IndexVar
from numsparse.plan.nests import LevelPath

_NOWHERE = 2**62


class WindowStarts(Iterator):
    nearest: Var

    def __init__(self, cursors: Cursors, path: LevelPath, index: IndexVar, scope: Scope) -> None:
        self.cursors, self.code, self.path, self.scope = cursors, cursors.code, path, scope
        self.label = cursors.frame.symbols.stem(path.tensor)
        scale = path.subscript.coefficient(index)
        first, last = self._window(path, ignoring=index)
        view = path.tensor.view
        stride = cursors.stride(path.subscript, index) * (cursors.frame.view(path.tensor, path.axis)[2] if view else 1)
        # Mirroring the axis where it runs backwards leaves one case: windows that move up by `self.stride`.
        self.mirrored = scale * (view[path.axis] if view else 1) < 0
        first, last, step = (-last, -first, stride * -scale) if self.mirrored else (first, last, stride * scale)
        self.first, self.last = self.code.let(f"{self.label}_first", first), self.code.let(f"{self.label}_last", last)
        self.stride = self.code.let(f"{self.label}_step", step)

    def _window(self, path: LevelPath, ignoring: IndexVar | None = None) -> tuple[Value, Value]:
        """The first and last stored coordinate that a subscript can reach."""
        form, cursors = path.subscript, self.cursors
        unbound = tuple(x for x, _ in form.terms if x not in self.scope.indices and x is not ignoring)
        base = cursors.affine(form.without(*unbound, *filter(None, [ignoring])), self.scope, clamped=True)
        first, last = (cursors.stored(path, base + reach) for reach in cursors.reach(form, unbound))
        return (last, first) if path.tensor.view and path.tensor.view[path.axis] < 0 else (first, last)

    @contextlib.contextmanager
    def _parents(self, path: LevelPath) -> Generator[Cursor, None, None]:
        """Loop over the positions above a level that lie in their own windows."""
        parent, code, cursors = path.parent, self.code, self.cursors
        if parent is None or parent in self.scope.cursors:
            yield cursors.above(path, self.scope)
            return
        with self._parents(parent) as above:
            first, last = self._window(parent)
            if parent.level.full:
                arrays = cursors.frame.arrays(parent)
                rows = code.count(cursors.label(parent, "c"), greatest(first, ZERO), least(last + 1, arrays.size))
                with code.when(above.present), rows as coordinate:
                    position = parent.level.positions(arrays, above.start, above.stop)[0] + coordinate
                    yield Cursor(position, position + 1)
                return
            fibre = Fibre(cursors, parent, above)
            fibre.narrow(first, last + 1)
            fibre.open()
            with code.repeat(fibre.position < fibre.stop):
                after = fibre.position + 1
                if parent.tensor.format.repeats(parent.number):
                    beyond = fibre.coordinate(fibre.position) + 1
                    after = code.let(fibre.name("next"), fibre.search(after, beyond, near=True))
                yield Cursor(fibre.position, after)
                code.set(fibre.position, after)

    def open(self) -> None:
        self.nearest = self.code.variable(f"{self.label}_nearest", -_NOWHERE)

    def seek(self, target: Value, end: Value) -> Value:
        code, nearest = self.code, self.nearest
        index = code.variable(f"{self.label}_next", target)
        with code.repeat(index < end, note=f"{self.path}, next window with an entry"):
            low = code.let(f"{self.label}_low", self.stride * index + self.first)
            with code.when(nearest < low):
                code.set(nearest, _NOWHERE)
                with self._parents(self.path) as parent:
                    self._approach(Fibre(self.cursors, self.path, parent), low)
            code.leave(BREAK, when=nearest <= self.stride * index + self.last)
            # The entry can fall between two windows, so the window that it gives is tested again.
            code.set(index, least(ceil_div(nearest - self.last, self.stride), end))
        return index

    def _approach(self, fibre: Fibre, low: Value) -> None:
        """Lower `nearest` to the fibre's first coordinate from `low` on."""
        code = self.code
        position = code.let(fibre.name("p"), fibre.search(fibre.start, -low + 1 if self.mirrored else low))
        with code.when(position > fibre.start if self.mirrored else position < fibre.stop):
            found = fibre.coordinate(position - 1 if self.mirrored else position)
            code.set(self.nearest, least(self.nearest, -found if self.mirrored else found))

    def arrive(self, scope: Scope, coordinate: Value, hit: Value, safe: bool = False) -> None:
        """The cursor moves only when the rest of the subscript is bound."""
