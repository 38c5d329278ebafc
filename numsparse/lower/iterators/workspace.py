"""A row workspace: a fold fills it in any order, and its reader iterates it or looks values up."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Generator
from typing import Any

import numpy as np

from numsparse.ir.values import FALSE, FLAG, TRUE, ZERO, Name, Value, Var, call, either, negate
from numsparse.lower.iterators.base import Iterator
from numsparse.lower.scope import MaybeValue, Scope
from numsparse.lower.symbols import Frame, index_stem
from numsparse.plan.nests import WorkspaceSpec


class Workspace:
    """A slot is in use if its mark is the current stamp, so nothing is cleared between rows."""

    def __init__(self, frame: Frame, row: WorkspaceSpec, dtype: Any) -> None:
        self.frame, self.code, self.row = frame, frame.code, row
        self.size = size = frame.scalar("room") if row.hashed else frame.size(row.index)
        index_type = frame.plan.index_type

        def array(name: str, length: Value, kind: Any, allocator: str, indices: bool = True) -> Var:
            return frame.scratch((row, dtype, name), f"row_{name}", length, kind, allocator, indices)

        self.array = array
        self.values = array("vals", size, dtype, "zeros", indices=False)
        self.marks = array("marks", size + 1, np.int32, "zeros")
        self.touched = array("crd", size + 1, index_type, "empty")
        self.keys = array("keys", size, index_type, "empty") if row.hashed else None
        self.stamp = self.code.let("stamp", call("next_stamp", self.marks, size))
        self.count = self.code.variable("row_count", 0)
        self.is_sorted = self.code.variable("row_sorted", FALSE, FLAG)

    def slot(self, coordinate: Value) -> Value:
        if self.keys is None:
            return coordinate
        return self.code.let("slot", call("hash_slot", self.keys, self.marks, self.size, self.stamp, coordinate))

    def update(self, coordinate: Value, value: Value, combine: Callable[[Value, Value], Value]) -> None:
        """Fold a value in. A counting pass needs nothing inside the branch, and so has none."""
        code, slot = self.code, self.slot(coordinate)
        first = code.let("first", self.marks[slot].differs(self.stamp), FLAG)
        with code.when(first):
            code.set(self.touched[self.count], coordinate)
            code.set(self.values[slot], value)
        with code.otherwise():
            code.set(self.values[slot], combine(self.values[slot], value))
        code.set(self.marks[slot], self.stamp)
        code.add(self.count, first)
        if self.keys:
            code.set(self.keys[slot], coordinate)
            code.fail("FULL", when=self.count * 2 > self.size)

    def look_up(self, coordinate: Value) -> MaybeValue:
        slot = self.slot(coordinate)
        return MaybeValue(self.values[slot], self.code.let("row_has", self.marks[slot].equals(self.stamp), FLAG), False)

    def sort(self) -> None:
        with self.code.when(negate(self.is_sorted)):
            if self.keys:
                self.code.do(call("heap_sort", self.touched, self.touched, self.count, Name("False")))
            else:
                bits = self.array("bits", call("bitmap_words", self.size), np.int64, "zeros")
                self.code.do(call("sort_row", self.touched, self.count, bits, self.size))
            self.code.set(self.is_sorted, TRUE)


class RowIterator(Iterator):
    """With `any_order`, a lone walk skips the sort."""

    steps = walks = True
    label = "row"
    position: Var

    def __init__(self, workspace: Workspace, any_order: bool) -> None:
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
            self.start = self.code.let("row_start", call("search", self.workspace.touched, self.start, self.stop, low))
        if high is not None:
            self._sort()
            self.stop = self.code.let("row_stop", call("search", self.workspace.touched, self.start, self.stop, high))

    def open(self) -> None:
        self._sort()
        self.start = self.position = self.code.variable("row_p", self.start)

    def valid(self) -> Value:
        return self.position < self.stop

    def coordinate(self) -> Value:
        return self.workspace.touched[self.position]

    def seek(self, target: Value, end: Value) -> Value:
        self.code.set(self.position, call("gallop", self.workspace.touched, self.position, self.stop, target))
        return either(self.valid(), self.coordinate(), end)

    def arrive(self, scope: Scope, coordinate: Value, hit: Value, safe: bool = False) -> None:
        value = self.workspace.values[self.workspace.slot(coordinate)]
        scope.entries[self.workspace.row] = MaybeValue(value, hit, False)

    def advance(self, hit: Value) -> None:
        self.code.add(self.position, hit)

    @contextlib.contextmanager
    def walk(self, scope: Scope, **details: Any) -> Generator[Value, None, None]:
        with self.code.count("row_q", self.start, self.stop, **details) as position:
            coordinate = self.code.let(index_stem(self.workspace.row.index.name), self.workspace.touched[position])
            self.arrive(scope, coordinate, TRUE)
            yield coordinate
