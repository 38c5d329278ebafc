"""The loops of a merge in SIMD lanes: each batch of entries is merged first, and then a counted loop runs over it."""

import itertools
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from numsparse.ir import intrinsics as calls
from numsparse.ir.statements import Assign, For, Unrolling
from numsparse.ir.types import FLAG
from numsparse.ir.values import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Literal,
    Value,
    Var,
    all_of,
    any_of,
    greatest,
    least,
    negate,
    select,
)
from numsparse.lower.batches import Batch, Intersection, Streams, Union
from numsparse.lower.cursors import Cursors
from numsparse.lower.iterators.choice import Range
from numsparse.lower.iterators.fibre import Fibre
from numsparse.lower.scope import Cursor, MaybeValue, Scope
from numsparse.lower.sinks.base import Sink
from numsparse.lower.sinks.entries import AppendSink
from numsparse.notation.expr import Absent, Expr, accesses, nodes
from numsparse.notation.presence import fold_formula, presence, without
from numsparse.plan.nests import Loop, ScheduledFold
from numsparse.plan.plan import Stage
from numsparse.plan.streams import iterables, streams_of
from numsparse.runtime.intrinsics.merging import EVERY_KEY, MOST_TABLED


def _truth_table(expr: Expr, streams: Streams, scope: Scope) -> int | None:
    """A bit for each set of streams whose entries can give a value. None if that takes no entry, or too many bits."""

    def gives(tags: int) -> bool:
        gone = [read for number, reads in enumerate(streams.values()) if not tags >> number & 1 for read in reads]
        return not isinstance(without(expr, gone, scope.known), Absent)

    if len(streams) < 2 or gives(0):
        return None
    if all(gives(1 << number) for number in range(len(streams))):
        return EVERY_KEY
    return sum(gives(tags) << tags for tags in range(1 << len(streams))) if len(streams) <= MOST_TABLED else None


class _Loops:
    """The loops over the batches of a merge. `inside` emits the body."""

    def __init__(self, batch: Batch, expr: Expr, scope: Scope, inside: Callable[[Scope], None]) -> None:
        self.batch, self.expr, self.scope, self.inside = batch, expr, scope, inside
        self.code, self.plan, self.sources = batch.code, batch.plan, batch.sources
        self.note = f"{', '.join(str(own.path) for own in self.sources)}, merged in lanes"

    def _entries(self, start: Value, stop: Value, ready: Value, row: Value | None = None) -> For:
        """The loop over some kept keys, whose values are lined up from key `ready` on. `row` is the batch's first."""
        code, batch, scope, shift = self.code, self.batch, self.scope.child(), self.plan.row_shift
        with code.block() as body:
            entry = code.fresh("entry")
            key = code.let("key", batch.kept[entry])
            if row and (index := self.plan.row_index):
                scope.indices[index] = code.let(index.origin.identifier, row + key // (1 << shift))
            coordinate = calls.KEY_COORDINATE(key, batch.tag_bits, shift)
            scope.indices[batch.index] = code.let(batch.index.origin.identifier, coordinate)
            flags: dict[object, Value] = {}
            for n, own in enumerate(self.sources):
                found = batch.read(n, key, entry - ready)
                scope.cursors[own.path] = Cursor(entry, entry + 1, found.present)
                scope.known.update(dict.fromkeys(own.reads, found))
                flags.update(dict.fromkeys(own.reads, found.present))
            joins = (lambda parts: all_of(*parts)), (lambda parts: any_of(*parts))
            scope.assume(any_of(*flags.values()))
            scope.assume(fold_formula(presence(self.expr), lambda leaf: flags.get(leaf, TRUE), *joins))
            self.inside(scope)
        return For(entry, start, stop, tuple(body), unrolling=Unrolling(short=start != ready))

    def _all_entries(self, rows: Value, row: Value | None, change: Callable[[For], For] = lambda loop: loop) -> None:
        """Run through a batch, in pieces whose values stay in the first cache."""
        code, batch = self.code, self.batch
        count = code.let("count", batch.ends[rows])
        with code.block() as body:
            first = code.fresh("first") if batch.piece else ZERO
            stop = code.let("last", least(first + batch.piece, count)) if batch.piece else count
            batch.line_up(first, stop - first)
            code.emit(change(self._entries(first, stop, first, row)))
        code.emit(*[For(first, ZERO, count, tuple(body), Literal(batch.piece))] if isinstance(first, Var) else body)
        self._start_at([own.stop for own in self.sources])

    def _start_at(self, starts: Sequence[Value]) -> None:
        for own, start in zip(self.sources, starts, strict=True):
            self.code.set(own.start, start)

    def _row_starts(self, row: Value) -> list[Value]:
        return [own.pos[row] for own in self.sources]

    def _rows_that_fit(self, row: Value, high: Value) -> Var:
        """The end of the rows from one on that make a batch. It is that row if it is too long itself."""
        stop = self.code.variable("row_stop", least(row + self.plan.rows, high))
        for own in self.sources:
            self.code.set(stop, calls.SEARCH(own.pos, row + 1, stop + 1, own.pos[row] + (self.plan.entries + 1)) - 1)
        return stop

    def of_fibres(self, span: Range) -> None:
        """One fibre of each operand."""
        code, cursors = self.code, self.batch.cursors
        fibres = [Fibre(cursors, own.path, cursors.above(own.path, self.scope)) for own in self.sources]
        for fibre in fibres:
            fibre.narrow(*span.limits)
        self._start_at([fibre.start for fibre in fibres])
        stops = [code.let(fibre.name("end"), fibre.stop) for fibre in fibres]
        with code.repeat(goes_on := code.variable("goes_on", TRUE), self.note):
            self.batch.fill(stops, ZERO, ONE, goes_on)
            self._all_entries(ONE, None)

    def of_row(self, row: Value, high: Value) -> None:
        """One row. It is merged together with those after it, up to `high`, unless an earlier batch holds it."""
        code, batch = self.code, self.batch
        first, last = batch.lasting("batch_start", ZERO), batch.lasting("batch_stop", ZERO)
        self._start_at(self._row_starts(row))
        with code.repeat(goes_on := code.variable("goes_on", TRUE), self.note):
            code.set(goes_on, FALSE)
            with code.when(negate(calls.WITHIN(row, first, last))):
                code.set(first, row)
                code.set(last, self._rows_that_fit(row, high))
                rows = code.let("rows", greatest(last - row, ONE))
                batch.fill(self._row_starts(row + rows), row, rows, goes_on)
                batch.line_up(ZERO, batch.ends[rows])
                self._start_at([own.stop for own in self.sources])
            code.emit(self._entries(batch.ends[row - first], batch.ends[row - first + 1], ZERO))

    def of_rows(self, span: Range, sink: Sink) -> None:
        """All rows of a range, with no loop over the entries of each."""
        code = self.code
        row = code.variable("first_row", span.low)
        self._start_at(self._row_starts(row))
        with code.repeat(row < span.high, self.note):
            rows = code.let("rows", greatest(self._rows_that_fit(row, span.high) - row, ONE))
            self.batch.fill(self._row_starts(row + rows), row, rows, is_cut := code.fresh("is_cut", FLAG))
            if isinstance(sink, AppendSink) and sink.pos:
                self._append(row, rows, sink.count, sink.pos)
                code.set(sink.closed, row + rows)
            else:
                self._all_entries(rows, row)
            code.add(row, select(is_cut, ZERO, rows))

    def _append(self, row: Value, rows: Value, written: Var, pos: Var) -> None:
        """Append a batch to a target, and then note where the target's rows end."""
        code, ends, counts = self.code, self.batch.ends, []
        before = code.variable("n_before", written)

        def counted(loop: For) -> For:
            """If a key may give no entry, each notes how many there are so far."""
            if Assign(written, ONE, adds=True) in loop.body:
                return loop
            counts.append(spare := self.batch.spare)
            return replace(loop, body=(*loop.body, Assign(spare[loop.variable + 1], written - before)))

        self._all_entries(rows, row, counted)
        with code.count("row", 1, rows + 1) as number:
            end = select(ends[number] > 0, counts[0][ends[number]], ZERO) if counts else ends[number]
            code.set(pos[row + number], before + end)


def _can_ignore_rows(expr: Expr, reads: Collection[Expr], sink: Sink, is_whole: bool) -> bool:
    """Whether nothing is worth doing once for a row, and nothing must be. `is_whole` says that no row is left out."""
    needs_rows = sink.minds_rows and not (isinstance(sink, AppendSink) and is_whole)
    has_folds = any(isinstance(node, ScheduledFold) for node in nodes(expr))
    return not (needs_rows or has_folds) and all(read in reads for read in iterables(expr))


class Batcher:
    """Emits the merges of a stage that its plan runs in lanes. `run` emits a body, without branches if told so."""

    def __init__(self, cursors: Cursors, stage: Stage, run: Callable[[Expr, Scope, Sink, bool], None]) -> None:
        self.cursors, self.stage, self.run, self.numbers = cursors, stage, run, itertools.count()

    def emit(
        self, expr: Expr, loops: tuple[Loop, ...], scope: Scope, span: Range, proven: dict[Expr, MaybeValue], sink: Sink
    ) -> bool:
        """Emit the first loop over `span`, and the rest. False, with nothing emitted, if they must run another way."""
        loop, row = loops[-1], loops[-1].batches and loops[-1].batches.row_index
        takes_rows = len(loops) == 2 and loops[0].index is row
        if not (loop.batches and (takes_rows or len(loops) == 1) and sink.is_full == FALSE):
            return False
        streams = streams_of(expr, loop, {*scope.indices, *(own.index for own in loops[:-1])}, scope.known)
        reads = [read for found in streams.values() for read in found]
        table = _truth_table(expr, streams, scope)
        if table is None or not streams.keys() <= set(loop.streams):
            return False
        if row:
            low, high = scope.limits.get(row, (ZERO, self.cursors.frame.size(row)))
            # A batch takes whole rows, and also those that the loops have not opened yet.
            is_narrowed = loop.index in scope.limits if takes_rows else span.limits != (None, None)
            if is_narrowed or any(read.tensor in self.cursors.tests for read in accesses(expr) if read in reads):
                return False
            if takes_rows and not _can_ignore_rows(expr, reads, sink, span[:2] == (low, high)):
                return False

        def inside(inner: Scope) -> None:
            inner.known.update(proven)
            self.run(expr, inner, sink, loop.branch_free)

        self.cursors.frame.symbols.batched.add((self.stage.target, loop.index))
        described = self.cursors, loop, streams, self.stage.target, next(self.numbers)
        needs_all = table == 1 << (1 << len(streams)) - 1
        merge = _Loops(Intersection(*described) if needs_all else Union(*described, table), expr, scope, inside)
        if takes_rows:
            merge.of_rows(span, sink)
        elif row:
            merge.of_row(scope.indices[row], high)
        else:
            merge.of_fibres(span)
        return True
