"""The sinks of sparse targets: counting entries, appending them, and keeping the top k of each row."""

import contextlib
from collections.abc import Generator

import numpy as np

from numsparse.host.statements import Contents, Purpose
from numsparse.ir.intrinsics import HEAP_SORT, OFFER
from numsparse.ir.statements import Status
from numsparse.ir.types import Buffer, Use
from numsparse.ir.values import ONE, TRUE, ZERO, Literal, Value, Var
from numsparse.lower.scope import MaybeValue, Scope
from numsparse.lower.sinks.base import Sink
from numsparse.lower.symbols import Frame
from numsparse.notation.expr import Access, nodes
from numsparse.plan.nests import paths
from numsparse.plan.plan import Assembly, Stage
from numsparse.storage.arrays import machine_dtype
from numsparse.transform.bounds import constraints_of


def offsets_of(stage: Stage, frame: Frame) -> Var | None:
    """Where each row's entries start, if the target's level takes rows; the loops then emit no row coordinates."""
    top, *below = stage.target.format.levels
    by_rows = stage.method is not Assembly.SORT and top.full and len(below) == 1 and below[0].takes_rows
    return frame.index_buffer(stage.target, "pos1") if by_rows else None


def columns_of(stage: Stage, frame: Frame) -> list[Var]:
    """The buffers for the entries' coordinates, for the last levels."""
    return [frame.index_buffer(stage.target, f"crd{n}") for n in range(bool(offsets_of(stage, frame)), len(stage.axes))]


def spans_of(frame: Frame) -> Var:
    return frame.scalar("spans", Buffer(np.dtype(np.int64), Use.OUTPUT, holds_indices=True))


def top_limit(stage: Stage, frame: Frame) -> Var:
    return frame.of_tensor(stage.target, "limit")


def most_per_row(stage: Stage, frame: Frame) -> Value:
    """The bound on the entries under one value of the first index, besides those that operands bound."""
    if stage.pattern_reads:
        return Literal(stage.diagonals)
    if stage.top:
        return frame.volume(stage.axes[1:-1]) * top_limit(stage, frame)
    return frame.volume(stage.axes[1:])


def _entries_before(frame: Frame, read: Access, coordinate: Value) -> Value:
    """How many values a read has before a coordinate of its first level."""
    top, *below = paths(read)
    arrays = frame.arrays(top)
    position = coordinate
    if not top.level.full:
        start, stop = top.level.positions(arrays, ZERO, ONE)
        position = top.level.search(frame.code, arrays, ZERO, start, stop, coordinate, near=False)
    for path in below:
        position = path.level.positions(frame.arrays(path), position, position)[0]
    return position


class CountSink(Sink):
    """It gives up once memory could not hold the entries, as counting them all might take too long."""

    is_branch_free = True

    def __init__(self, frame: Frame, stage: Stage) -> None:
        self.frame, self.code, self.limited = frame, frame.code, not stage.distinct_row
        self.row_loops = len(stage.loops) - len(stage.axes) + 1 if stage.ascends else 1

    @contextlib.contextmanager
    def at_depth(self, loops_left: int, scope: Scope) -> Generator[None, None, None]:
        yield
        if loops_left == self.row_loops and self.limited:
            self.code.leave(Status.TOO_MANY, when=self.count > self.frame.scalar("most"))

    def begin(self) -> None:
        self.count = self.code.variable("n", 0)

    def write(self, point: MaybeValue, scope: Scope, flat: bool) -> None:
        self.code.add(self.count, point.present)

    def end(self) -> None:
        self.code.set(spans_of(self.frame)[self.frame.chunk * 2 + 1], self.count)


class AppendSink(Sink):
    """Writes a chunk's entries to its span: one that was counted, or one that starts at a bound."""

    def __init__(self, frame: Frame, stage: Stage) -> None:
        self.frame, self.code, self.stage = frame, frame.code, stage
        self.takes_any_order = stage.method is Assembly.SORT
        # A step that has no entry still consumes one of the bounding reads, so there is room to write it anyway.
        self.is_branch_free = stage.counts_first or bool(stage.pattern_reads and not stage.diagonals)
        self.pos = offsets_of(stage, frame)
        self.rows = (frame.lo, frame.hi) if stage.split else (ZERO, frame.size(stage.axes[0]))

    def _first_position(self, row: Value) -> Value:
        frame, stage = self.frame, self.stage
        if not stage.split:
            return ZERO
        start = row * most_per_row(stage, frame)
        for read in stage.pattern_reads:
            start = start + _entries_before(frame, read, row)
        return start

    def begin(self) -> None:
        code, spans, chunk = self.code, spans_of(self.frame), self.frame.chunk
        if self.stage.method is Assembly.BOUND:
            self.count, self.stop = code.variable("n", self._first_position(self.frame.lo)), None
            if self.stage.split and self.stage.loops[-1].unrolling.appends:  # whole tiles may be stored up to here
                self.stop = code.let("n_stop", self._first_position(self.frame.hi))
            code.set(spans[chunk * 2], self.count)
        else:
            self.count, self.stop = code.variable("n", spans[chunk * 2]), code.let("n_stop", spans[chunk * 2 + 1])
        self.closed = code.variable("closed", self.rows[0])

    def _close_rows(self, stop: Value) -> None:
        assert self.pos
        with self.code.count("row", self.closed, stop, note="rows that the loop skipped") as row:
            self.code.set(self.pos[row + 1], self.count)

    @contextlib.contextmanager
    def at_depth(self, loops_left: int, scope: Scope) -> Generator[None, None, None]:
        stage = self.stage
        if not self.pos or loops_left != len(stage.loops) - 1:
            yield
            return
        row = scope.indices[stage.axes[0]]
        if stage.loops[0].streams or any(map(constraints_of, nodes(stage.body))):
            self._close_rows(row)
        yield
        self.code.set(self.pos[row + 1], self.count)
        self.code.set(self.closed, row + 1)

    def write(self, point: MaybeValue, scope: Scope, flat: bool) -> None:
        code, count, columns = self.code, self.count, columns_of(self.stage, self.frame)
        with contextlib.nullcontext() if flat else code.when(point.present):
            if self.stop and not flat:
                code.leave(Status.MISCOUNTED, when=count >= self.stop)
            with code.when(count < self.stop if self.stop and flat else TRUE):  # unlike presence, this is predictable
                for column, axis in zip(columns, self.stage.axes[-len(columns) :], strict=True):
                    code.set(column[count], scope.indices[axis])
                code.set(self.frame.values(self.stage.target)[count], point.value)
            code.add(count, point.present if flat else 1)

    def end(self) -> None:
        if self.pos:
            self._close_rows(self.rows[1])
        if self.stop and self.stage.counts_first:
            self.code.leave(Status.MISCOUNTED, when=self.count.differs(self.stop))
        else:
            self.code.set(spans_of(self.frame)[self.frame.chunk * 2 + 1], self.count)


class TopSink(Sink):
    """Collects each row's largest entries in a heap, and hands them on in order."""

    def __init__(self, frame: Frame, stage: Stage, inner: Sink) -> None:
        self.frame, self.code, self.stage, self.inner = frame, frame.code, stage, inner
        self.limit = limit = top_limit(stage, frame)
        use, dtype = (stage.target, Purpose.TOP, Contents.ANYTHING), machine_dtype(stage.target.dtype)
        self.values = frame.scratch((stage.target, "top"), "top_vals", limit, dtype, use, indices=False)
        self.indices = frame.scratch((stage.target, "at"), "top_crd", limit, np.dtype(np.int64), use, indices=True)

    def begin(self) -> None:
        self.inner.begin()

    @contextlib.contextmanager
    def at_depth(self, loops_left: int, scope: Scope) -> Generator[None, None, None]:
        code, last = self.code, self.stage.axes[-1]
        with self.inner.at_depth(loops_left, scope):
            if loops_left != 1:
                yield
                return
            kept = self.kept = code.variable("kept", 0)
            yield
            code.do(HEAP_SORT(self.indices, self.values, kept, TRUE))
            with code.count("top_p", 0, kept) as position:
                row = Scope(indices=scope.indices | {last: code.let(last.origin.identifier, self.indices[position])})
                self.inner.write(MaybeValue(self.values[position]), row, False)

    def write(self, point: MaybeValue, scope: Scope, flat: bool) -> None:
        with self.code.when(point.present):
            index = scope.indices[self.stage.axes[-1]]
            self.code.set(self.kept, OFFER(self.values, self.indices, self.kept, self.limit, point.value, index))

    def end(self) -> None:
        self.inner.end()
