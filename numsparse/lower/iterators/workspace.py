"""A row workspace: a fold fills it in any order, and its reader iterates it or looks values up."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Generator

import numpy as np
from numpy.typing import DTypeLike

from numsparse.algebra import Operation, neutral_element
from numsparse.host.statements import Contents, Purpose
from numsparse.ir.intrinsics import GALLOP, HASH_SLOT, HEAP_SORT, NEXT_STAMP, SEARCH, SORT_ENTRIES, SORT_ROW
from numsparse.ir.statements import Ascending, Status, Unrolling
from numsparse.ir.values import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Value,
    Var,
    all_of,
    and_then,
    cast,
    lazy_select,
    negate,
    select,
    typed_literal,
)
from numsparse.lower.arithmetic import combined
from numsparse.lower.iterators.base import Iterator
from numsparse.lower.scope import MaybeValue, Scope
from numsparse.lower.symbols import Frame
from numsparse.notation.expr import BOOL, Operand
from numsparse.plan.nests import LevelPath, WorkspaceSpec
from numsparse.runtime.intrinsics.networks import BLOCK_KEYS


class Row(ABC):
    """The coordinates that a fold has met, in the first `count` places of `touched`."""

    def __init__(self, frame: Frame, row: WorkspaceSpec, dtype: np.dtype, owner: Operand) -> None:
        self.frame, self.code, self.row, self.dtype, self.owner = frame, frame.code, row, dtype, owner
        self.size = frame.scalar("hash_capacity") if row.hashed else frame.size(row.index)
        self.values = self.array("vals", self.size + 1, dtype, Contents.ZEROS)  # by coordinate or slot, and a spare
        self.touched = self.array("crd", self.size + BLOCK_KEYS, frame.plan.types.index, Contents.ANYTHING)
        self.count = self.state("row_count", ZERO)
        self.is_sorted = self.state("row_sorted", TRUE if row.distinct else FALSE)

    def state(self, name: str, value: Value) -> Var:
        return self.code.variable(name, value)

    def array(self, name: str, length: Value, kind: DTypeLike, contents: Contents) -> Var:
        use = self.owner, Purpose.HASHED if self.row.hashed else Purpose.WORKSPACE, contents
        key, holds_indices = (self.row, self.dtype, name), not name.endswith("vals")
        return self.frame.scratch(key, f"row_{name}", length, np.dtype(kind), use, holds_indices)

    @abstractmethod
    def value(self, position: Value, coordinate: Value) -> Value:
        """The value of a coordinate, which `touched` has at `position`."""

    @abstractmethod
    def look_up(self, coordinate: Value) -> MaybeValue: ...

    def sort(self) -> None:
        with self.code.when(negate(self.is_sorted)):
            self.reorder()
            self.code.set(self.is_sorted, TRUE)

    def bits(self) -> Var:
        return self.array("bits", self.size // 64 + 1, np.int64, Contents.ZEROS)

    @abstractmethod
    def reorder(self) -> None: ...


class DistinctRow(Row):
    """No coordinate comes twice, so values are listed as they come, and a row that ascends is never scattered."""

    def __init__(self, frame: Frame, row: WorkspaceSpec, dtype: np.dtype, owner: Operand) -> None:
        super().__init__(frame, row, dtype, owner)
        self.listed = self.array("listed_vals", self.size + 1, dtype, Contents.ZEROS)
        self.last = self.code.variable("row_last", 0)

    def append(self, coordinate: Value, point: MaybeValue) -> None:
        """Without a branch: the next point overwrites one that is absent."""
        code = self.code
        code.set(self.touched[self.count], coordinate)
        code.set(self.listed[self.count], point.value)
        code.add(self.count, point.present)
        latest = code.let("row_latest", select(point.present, coordinate, self.last))
        code.set(self.is_sorted, all_of(self.is_sorted, latest >= self.last))
        code.set(self.last, latest)

    def value(self, position: Value, coordinate: Value) -> Value:
        return self.listed[position]

    def look_up(self, coordinate: Value) -> MaybeValue:
        self.sort()
        position = self.code.let("row_p", SEARCH(self.touched, ZERO, self.count, coordinate))
        has = self.code.let("row_has", and_then(position < self.count, self.touched[position].equals(coordinate)))
        return MaybeValue(self.listed[position], has, False)

    def reorder(self) -> None:
        self.code.do(SORT_ENTRIES(self.touched, self.listed, self.count, self.values, self.bits(), self.size))


class Workspace(Row):
    """A slot is in use if its mark is the current stamp, so nothing is cleared between rows."""

    def __init__(self, frame: Frame, row: WorkspaceSpec, dtype: np.dtype, owner: Operand, operation: Operation) -> None:
        super().__init__(frame, row, dtype, owner)
        self.operation = operation
        self.marks = self.array("marks", self.size + 1, np.int32, Contents.ZEROS)
        self.keys = self.array("keys", self.size, frame.plan.types.index, Contents.ANYTHING) if row.hashed else None
        self.stamp = self.first_stamp()

    def first_stamp(self) -> Var:
        return self.code.variable("stamp", NEXT_STAMP(self.marks, self.size))

    @property
    def neutral(self) -> Value:
        element = neutral_element(self.operation, self.dtype)
        assert element is not None
        return typed_literal(element, self.dtype)

    def slot(self, coordinate: Value) -> Value:
        if self.keys is None:
            return coordinate
        return self.code.let("slot", HASH_SLOT(self.keys, self.marks, self.size, self.stamp, coordinate))

    def begin(self) -> None:
        if self.row.erratic:
            self.code.set(self.values[self.size], self.neutral)

    def update(self, coordinate: Value, value: Value) -> None:
        """Fold a value in. A counting pass needs nothing inside the branch, and so has none."""
        code, slot = self.code, self.slot(coordinate)
        first = code.let("first", self.marks[slot].differs(self.stamp))
        if self.row.erratic:
            code.set(self.touched[self.count], coordinate)
            code.set(self.values[slot], combined(self.operation, self.values[select(first, self.size, slot)], value))
        else:
            with code.when(first):
                code.set(self.touched[self.count], coordinate)
                code.set(self.values[slot], cast(value, self.values.dtype))
            with code.otherwise():
                self.update_known(slot, value)
        code.set(self.marks[slot], self.stamp)
        code.add(self.count, first)
        if self.keys:
            code.set(self.keys[slot], coordinate)
            code.leave(Status.FULL, when=self.count * 2 > self.size)

    def update_known(self, slot: Value, value: Value) -> None:
        self.code.set(self.values[slot], combined(self.operation, self.values[slot], value))

    def look_up(self, coordinate: Value) -> MaybeValue:
        slot = self.slot(coordinate)
        return MaybeValue(self.values[slot], self.code.let("row_has", self.marks[slot].equals(self.stamp)), False)

    def value(self, position: Value, coordinate: Value) -> Value:
        return self.values[self.slot(coordinate)]

    def reorder(self) -> None:
        if self.keys:
            self.code.do(HEAP_SORT(self.touched, self.touched, self.count, FALSE))
        else:
            self.code.do(SORT_ROW(self.touched, self.count, self.bits(), self.size))


class RepeatingWorkspace(Workspace):
    """Its coordinates follow from those of one fibre. If they are the last fibre's, the row keeps its sorted list."""

    def state(self, name: str, value: Value) -> Var:
        return self.frame.lasting((self.row, self.dtype, name), name, value)

    def first_stamp(self) -> Var:
        return self.state("stamp", -ONE)

    def repeats(self, path: LevelPath, start: Value, stop: Value) -> Value:
        """Whether a fibre has the coordinates and any flags of the last one. Before the first, the row is empty."""
        compared = [self.frame.arrays(path)[path.level.coordinates or ""]]
        compared += [self.frame.values(path.tensor)] if path.tensor.dtype == BOOL else []
        code, last, length = self.code, self.state("row_last", ZERO), self.state("row_length", ZERO)
        start, stop = code.let("row_start", start), code.let("row_stop", stop)
        same = code.variable("row_repeats", length.equals(stop - start))
        with code.when(same), code.count("row_q", 0, length, "the same coordinates as in the last row?") as step:
            code.set(same, all_of(same, *(own[start + step].equals(own[last + step]) for own in compared)))
        code.set(last, start)
        code.set(length, stop - start)
        return same

    def clear_values(self) -> None:
        with self.code.count("row_q", 0, self.count) as position:
            self.code.set(self.values[self.touched[position]], self.neutral)

    def begin(self) -> None:
        self.code.set(self.count, ZERO)
        self.code.set(self.is_sorted, FALSE)
        self.code.set(self.stamp, NEXT_STAMP(self.marks, self.size))
        super().begin()


class RowIterator(Iterator):
    """With `any_order`, a lone walk skips the sort."""

    walks = True
    label = "row"
    position: Var

    def __init__(self, workspace: Row, any_order: bool) -> None:
        self.workspace, self.code = workspace, workspace.code
        self.start: Value = ZERO
        self.stop: Value = workspace.count
        self.in_order = False
        if not any_order:
            self._sort()

    def _sort(self) -> None:
        if not self.in_order:
            self.workspace.sort()
            self.in_order = True

    def narrow(self, low: Value | None, high: Value | None) -> None:
        if low is not None:
            self._sort()
            self.start = self.code.let("row_start", SEARCH(self.workspace.touched, self.start, self.stop, low))
        if high is not None:
            self._sort()
            self.stop = self.code.let("row_stop", SEARCH(self.workspace.touched, self.start, self.stop, high))

    def open(self) -> None:
        self._sort()
        self.start = self.position = self.code.variable("row_p", self.start)

    def step(self, front: Var, hit: Value, reads_ahead: bool) -> Ascending:
        return Ascending(self.position, self.stop, self.workspace.touched[self.position], front, hit)

    def seek(self, target: Value, end: Value) -> Value:
        self.code.set(self.position, GALLOP(self.workspace.touched, self.position, self.stop, target))
        return lazy_select(self.position < self.stop, self.workspace.touched[self.position], end)

    def arrive(self, scope: Scope, coordinate: Value, hit: Value, safe: bool = False) -> None:
        scope.entries[self.workspace.row] = MaybeValue(self.workspace.value(self.position, coordinate), hit, False)

    @contextlib.contextmanager
    def walk(self, scope: Scope, note: str, unrolling: Unrolling) -> Generator[Value, None, None]:
        with self.code.count("row_q", self.start, self.stop, note, unrolling) as position:
            coordinate = self.code.let(self.workspace.row.index.origin.identifier, self.workspace.touched[position])
            scope.entries[self.workspace.row] = MaybeValue(self.workspace.value(position, coordinate), TRUE, False)
            yield coordinate
