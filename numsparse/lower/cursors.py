"""Moving down a tensor's levels where no loop iterates them: by address, by binary search, or through a table."""

from collections.abc import Callable, Container, Sequence

from numsparse import algebra
from numsparse.host.statements import Contents, Purpose
from numsparse.ir.intrinsics import WITHIN
from numsparse.ir.statements import Unrolling
from numsparse.ir.values import (
    ONE,
    TRUE,
    ZERO,
    Literal,
    Load,
    Value,
    all_of,
    and_then,
    greatest,
    lazy_select,
    least,
    select,
    subvalues,
)
from numsparse.lower.openings import check_fibre, fetch_ahead, scanned
from numsparse.lower.scope import Cursor, Scope, Table
from numsparse.lower.symbols import Frame
from numsparse.notation.expr import Affine, Apply, Expr, IndexVar, Size
from numsparse.plan.nests import LevelPath
from numsparse.plan.plan import FibreCheck, FibreTest

_ROOT = Cursor(ZERO, ONE)
_FAR = 2**61  # beyond any size, yet a few such terms can be added without overflow


def _is_small(atom: Expr) -> bool:
    widened = isinstance(atom, Apply) and atom.operation == algebra.CAST and atom.operands[0].dtype.itemsize < 8
    return widened or isinstance(atom, Size)


class Cursors:
    """`value_of` computes an expression inside a subscript. `tabled` are the levels that loops look up."""

    def __init__(
        self,
        frame: Frame,
        value_of: Callable[[Expr, Scope], Value],
        tabled: Container[LevelPath],
        checks: Sequence[FibreCheck] = (),
    ) -> None:
        self.frame, self.code, self.value_of, self.tabled = frame, frame.code, value_of, tabled
        self.tests = {check.tensor: check.test for check in checks}
        self.opens = {path.parent: path for check in checks for path in check.walked}  # checked as a parent is found

    def label(self, path: LevelPath, what: str) -> str:
        return f"{self.frame.symbols.stem(path.tensor)}_{what}{path.number}"

    def affine(self, form: Affine, scope: Scope, clamped: bool = False) -> Value:
        """The value of a linear form. `clamped` keeps data in it from overflowing arithmetic on bounds."""
        total: Value = ZERO
        # Outer loops first, so that the compiler can hoist their part.
        order = list(scope.indices)
        for index, scale in sorted(form.terms, key=lambda term: order.index(term[0])):
            total = total + scope.indices[index] * self.stride(form, index) * scale
        for atom, scale in form.atoms:
            value = self.value_of(atom, scope)
            if clamped and not isinstance(value, Literal) and not _is_small(atom):
                limit = Literal(_FAR // abs(scale) // len(form.atoms))
                value = greatest(least(value, limit), -limit)
            total = total + value * scale
        return total + form.constant

    def stride(self, form: Affine, index: IndexVar) -> Value:
        """The positive factor that a form has on an index, besides its coefficient."""
        stride = form.stride(index)
        return self.value_of(stride, Scope()) if stride else ONE

    def step(self, form: Affine, index: IndexVar) -> Value:
        """How far a form moves, up or down, with each value of an index."""
        return self.stride(form, index) * abs(form.coefficient(index))

    def reach(self, form: Affine, unbound: tuple[IndexVar, ...]) -> tuple[Value, Value]:
        """The least and the most that some indices can add to a form."""
        low, high = ZERO, ZERO
        for index in unbound:
            scale = form.coefficient(index)
            span = (self.frame.size(index) - 1) * self.stride(form, index) * scale
            low, high = (low + span, high) if scale < 0 else (low, high + span)  # type: ignore[assignment]
        return low, high

    def stored(self, path: LevelPath, coordinate: Value) -> Value:
        """Where a view's coordinate lies on the axis that is stored."""
        if not path.tensor.view:
            return coordinate
        _, offset, stride = self.frame.view(path.tensor, path.axis)
        return offset + stride * coordinate

    def spans_axis(self, path: LevelPath) -> bool:
        """Whether the subscript is an index that runs over exactly its axis."""
        return path.whole_index(lambda index: self.frame.plan.model.size_names[index.name]) is not None

    def above(self, path: LevelPath, scope: Scope) -> Cursor:
        cursor = self.resolve(path.parent, scope) if path.parent else _ROOT
        return cursor._replace(present=scope.simplified(cursor.present))

    def positions(self, path: LevelPath, parent: Cursor) -> tuple[Value, Value]:
        return path.level.positions(self.frame.arrays(path), parent.start, parent.stop)

    def _is_unchecked(self, path: LevelPath) -> bool:
        return path.tensor in self.tests and path.parent not in self.opens

    def fibre(self, path: LevelPath, parent: Cursor) -> tuple[Value, Value]:
        """The positions under a parent. An absent parent has none."""
        if self._is_unchecked(path):
            check_fibre(self.frame, path, parent, self.tests[path.tensor])
        return self._range(path, parent)

    def _range(self, path: LevelPath, parent: Cursor) -> tuple[Value, Value]:
        start, stop = self.positions(path, parent)
        return lazy_select(parent.present, start, ZERO), lazy_select(parent.present, stop, ZERO)

    def at(self, name: str, address: Value, present: Value = TRUE, safe: bool = False) -> Cursor:
        address = self.code.temporary(name, address)
        return Cursor(address, address + 1, present, safe)

    def standing(
        self, path: LevelPath, parent: Cursor, position: Value, present: Value = TRUE, safe: bool = False
    ) -> Cursor:
        """A cursor at one position of a unique level."""
        address = path.level.address(self.frame.arrays(path), parent.start, position)
        if not safe and any(isinstance(part, Load) for part in subvalues(address)):
            address = lazy_select(present, address, ZERO)
        return self.at(self.label(path, "at"), address, present, safe)

    def resolve(self, path: LevelPath, scope: Scope) -> Cursor:
        """Where a path leads, once its subscripts are bound."""
        if path not in scope.cursors:
            parent = self.above(path, scope)
            coordinate = self.affine(path.subscript, scope)
            if path.padded and not self.spans_axis(path) and (path.level.full or path.tensor.view):
                coordinate = self.code.let(self.label(path, "c"), coordinate)
                inside = WITHIN(coordinate, 0, self.frame.size(path.dim))
                flag = self.code.temporary(self.label(path, "inside"), inside)
                parent = parent._replace(present=all_of(parent.present, flag), safe=False)
            find = self._addressed if path.level.full else self._looked_up if path in scope.tables else self._searched
            scope.cursors[path] = find(path, parent, self.stored(path, coordinate), scope)
            if not path.parent and self.tests.get(path.tensor, FibreTest.POSITIONS) is not FibreTest.POSITIONS:
                fetch_ahead(self.frame, path, path in self.opens, self.affine, scope)
            if below := self.opens.get(path):
                check_fibre(self.frame, below, self.above(below, scope), self.tests[path.tensor])
        return scope.cursors[path]

    def _addressed(self, path: LevelPath, parent: Cursor, coordinate: Value, scope: Scope) -> Cursor:
        start = scope.starts.get(path) or self.positions(path, parent)[0]
        return self.at(self.label(path, "p"), start + coordinate, parent.present, parent.safe)

    def _searched(self, path: LevelPath, parent: Cursor, coordinate: Value, scope: Scope) -> Cursor:
        code, level, arrays = self.code, path.level, self.frame.arrays(path)
        start, stop = self._range(path, parent)
        stop, target = code.let(self.label(path, "end"), stop), code.let(self.label(path, "c"), coordinate)
        first = level.search(code, arrays, parent.start, start, stop, target, near=False)
        if self._is_unchecked(path):
            position: Value = (found_at := code.variable(self.label(path, "p"), stop))
            scanned(self.frame, path, parent, target, found_at, first)
        else:
            position = code.let(self.label(path, "p"), first)
        matches = and_then(position < stop, level.coordinate(arrays, parent.start, position).equals(target))
        found = code.temporary(self.label(path, "has"), matches)
        if path.tensor.format.repeats(path.number):
            after = level.search(code, arrays, parent.start, position, stop, target + 1, near=True)
            return Cursor(position, code.let(self.label(path, "next"), after), found)
        return self.standing(path, parent, position, found)

    def _looked_up(self, path: LevelPath, parent: Cursor, coordinate: Value, scope: Scope) -> Cursor:
        # Entries left in the table by other fibres lie outside this one's positions, so it is never cleared.
        # A branch here wins on meshes and loses as much on power-law graphs; listing the hits first is no faster.
        code, (table, start, stop) = self.code, scope.tables[path]
        position = code.let(self.label(path, "p"), table[coordinate])
        found = code.let(self.label(path, "has"), WITHIN(position, start, stop))
        safe = scope.simplified(start < stop) == TRUE
        return self.standing(path, parent, select(found, position, start) if safe else position, found, safe)

    def hoist_start(self, path: LevelPath, scope: Scope) -> None:
        """Compute where a dense fibre starts, as soon as its parent is known."""
        start, _ = self.positions(path, self.above(path, scope))
        scope.starts[path] = self.code.temporary(self.label(path, "start"), start)

    def opened(self, path: LevelPath, parent: Cursor) -> tuple[Value, Value]:
        """`fibre`, in variables."""
        start, stop = self.fibre(path, parent)
        return self.code.let(self.label(path, "start"), start), self.code.let(self.label(path, "end"), stop)

    def position_table(self, path: LevelPath, start: Value, stop: Value) -> Table:
        use, size = (path.tensor, Purpose.TABLE, Contents.MINUS_ONES), self.frame.arrays(path).size
        dtype = self.frame.plan.types.index
        return Table(self.frame.scratch(path, self.label(path, "where"), size, dtype, use, indices=True), start, stop)

    def scatter_positions(self, path: LevelPath, parent: Cursor, table: Table) -> None:
        note, arrays = f"{path}, scattered for lookup", self.frame.arrays(path)
        with self.code.count(self.label(path, "p"), table.start, table.stop, note, Unrolling(short=True)) as position:
            self.code.set(table.positions[path.level.coordinate(arrays, parent.start, position)], position)

    def fill_table(self, path: LevelPath, scope: Scope) -> None:
        """Scatter a fibre's positions by coordinate."""
        scope.tables[path] = self.position_table(path, *self.opened(path, parent := self.above(path, scope)))
        self.scatter_positions(path, parent, scope.tables[path])
