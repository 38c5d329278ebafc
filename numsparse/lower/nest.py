"""A nest of loops, and the folds inside it."""

from contextlib import ExitStack, nullcontext
from dataclasses import replace

from numsparse.formats.level import RowGroup
from numsparse.ir.intrinsics import PREFETCH
from numsparse.ir.statements import BREAK
from numsparse.ir.values import FALSE, TRUE, Literal, Value, least
from numsparse.lower.batched_loops import Batcher
from numsparse.lower.expressions import Evaluator
from numsparse.lower.hoisting import Hoister
from numsparse.lower.iterators.base import Iterator
from numsparse.lower.iterators.choice import Range, level_iterator
from numsparse.lower.iterators.fibre import Fibre
from numsparse.lower.iterators.grouped import GroupedFibre
from numsparse.lower.iterators.guided import Guided
from numsparse.lower.iterators.listed import TestedEntries
from numsparse.lower.iterators.windows import WindowStarts
from numsparse.lower.iterators.workspace import DistinctRow, RepeatingWorkspace, Row, RowIterator, Workspace
from numsparse.lower.merges import Merge
from numsparse.lower.openings import fetch_fibre
from numsparse.lower.pivots import Pick, walk_past_pivot
from numsparse.lower.ranges import loop_range, parts_of_range, solution, solving, term_ranges
from numsparse.lower.rounds import rounds_or_else
from numsparse.lower.scope import MaybeValue, Scope
from numsparse.lower.sinks.base import Sink
from numsparse.lower.sinks.folds import Accumulator, BestIndex, BlockedSum, DistinctRowSink, RowSink
from numsparse.lower.sinks.quantiles import QuantileSink
from numsparse.lower.symbols import Frame
from numsparse.notation.expr import Absent, Expr, IndexVar, can_raise, outermost_of
from numsparse.notation.folds import Rank
from numsparse.notation.presence import ALWAYS, presence, without
from numsparse.plan.nests import LevelPath, Loop, ScheduledFold, Stream, WorkspaceSpec, paths
from numsparse.plan.plan import Partition, Stage
from numsparse.plan.precision import total_dtype
from numsparse.plan.streams import streams_of
from numsparse.storage.arrays import machine_dtype
from numsparse.transform.bounds import equalities
from numsparse.transform.reductions import filled


class NestBuilder:
    """Emits the loops of one stage."""

    def __init__(self, frame: Frame, stage: Stage, counting: bool = False) -> None:
        self.frame, self.code, self.stage, self.counting = frame, frame.code, stage, counting
        self.evaluator = Evaluator(frame, stage, self.run_fold)
        self.cursors = self.evaluator.cursors
        self.batcher = Batcher(self.cursors, stage, lambda expr, *rest: self.run(expr, (), *rest))
        self.raw = {path for read in stage.unordered for path in paths(read)}
        self.picks: dict[IndexVar, Pick] = {}  # by the loop that fills it in
        self.group: RowGroup | None = None  # the one whose loops are open

    def run(self, expr: Expr, loops: tuple[Loop, ...], scope: Scope, sink: Sink, flat: bool = False) -> None:
        """Emit `loops`, and give each point's value to the sink. `flat` asks for a body without branches."""
        with sink.at_depth(len(loops), scope), ExitStack() as guards:
            if isinstance(expr, Absent):
                return
            if not loops and sink.takes_zeros and isinstance(expr, ScheduledFold) and not expr.row:
                expr = filled(expr)  # so the fold's loops needn't note whether they met anything
            hoister = Hoister(self.evaluator, self.fill_row, scope, guards)
            if not (flat and sink.is_branch_free):
                hoister.prune(expr)
            if loops:
                hoister.hoist(expr)
                self.loop(expr, loops, scope, sink)
            else:
                for fold in outermost_of(expr, ScheduledFold):  # before the read whose place it finds
                    if any(loop.picks for loop in fold.loops) and not can_raise(fold):
                        self.evaluator.known(fold, scope)
                sink.write(self.evaluator.known(expr, scope), scope, flat and sink.is_branch_free)

    def loop(self, expr: Expr, loops: tuple[Loop, ...], scope: Scope, sink: Sink) -> None:
        loop, rest = loops[0], loops[1:]
        equality = solving(expr, loop, scope) if loop.solved else None
        if equality:
            value, solves = solution(self.cursors, equality, loop.index, scope)
            with self.code.when(solves):
                inner = scope.child()
                inner.indices[loop.index], inner.known[equality.condition] = value, MaybeValue(TRUE)
                inner.solved[loop.index] = equality.form
                self.run(expr, rest, inner, sink)
            return
        if parts := list(parts_of_range(self.cursors, expr, loop, scope)):
            for part, inner in parts[::-1] if loop.descends else parts:
                with ExitStack() as guards:
                    if not isinstance(part, Absent):
                        Hoister(self.evaluator, self.fill_row, inner, guards).prune(part)
                        self.loop(part, loops, inner, sink)
            return
        if self.past_pivot(expr, loop, scope, sink):
            return
        span, proven = loop_range(self.cursors, expr, loop, scope)
        if self.batcher.emit(expr, loops, scope, span, proven, sink):
            return

        def inside(case: Expr, inner: Scope, flat: bool) -> None:
            self.code.leave(BREAK, when=sink.is_full)
            inner.known.update(proven)
            self.prefetch(loop, inner)
            self.run(case, rest, inner, sink, flat)

        streams = streams_of(expr, loop, scope.indices, scope.known)
        iterators = {stream: self.iterator(stream, loop, scope, span, sink) for stream in streams}
        terms = term_ranges(self.cursors, expr, loop, scope, span)
        if loop.guide and len(iterators) == 1 and not terms:
            ((stream, fibre),) = iterators.items()
            assert isinstance(fibre, Fibre)

            def write(inner: Scope) -> None:
                inner.known.update(proven)
                sink.write(self.evaluator.known(expr, inner), inner, sink.is_branch_free)

            in_rounds = loop.guide in scope.value_tables
            with rounds_or_else(expr, loop, fibre, scope, write) if in_rounds else nullcontext(scope) as own:
                plain, guided = replace(loop.unrolling, rounds=0), {stream: self.guided(fibre, loop.guide, own)}
                return Merge(self.code, replace(loop, unrolling=plain), span, own, guided, inside).emit(expr)
        merge = Merge(self.code, loop, span, scope, iterators, inside)
        lone = merge.lone_fibre if not rest else None
        if lone and len(terms) == 1 and equalities(*terms) and sink.is_full == FALSE:  # its middle part is no loop
            merge.around(expr, lone, *terms.popitem())
        elif terms:
            merge.guarded(expr, terms)
        elif iterators:
            if lone and loop.unrolling.seldom and loop.branch_free and sink.is_branch_free and not proven:
                merge.peel(expr, lone)
            merge.emit(expr)
        elif (groups := self.stage.groups) and groups.index is loop.index and span[:2] == scope.limits[loop.index]:
            arrays = self.frame.arrays(groups.path)
            for group in groups.path.level.groups(self.code, arrays, merge.stem, span.low, span.high, groups.grouping):
                self.group = group
                inside(expr, merge.at(group.row), False)
            self.group = None
        else:
            lanes = loop.lanes if span.limits == (None, None) else loop.lanes and loop.lanes.for_any_range()
            merge.dense(expr, span.low, lanes=lanes)

    def past_pivot(self, expr: Expr, loop: Loop, scope: Scope, sink: Sink) -> bool:
        """Emit a loop that has a pivot, if in this case too it walks one whole fibre, and needs that."""
        streams = streams_of(expr, loop, scope.indices, scope.known) if loop.pivot else {}
        if len(streams) != 1 or loop.index in scope.limits or type(sink) is not Accumulator:
            return False
        ((stream, reads),), path = streams.items(), loop.streams[0].storage
        if stream.storage is not path or not isinstance(without(expr, reads, scope.known), Absent):
            return False
        assert isinstance(path, LevelPath)
        fibre = Fibre(self.cursors, path, self.cursors.above(path, scope))
        pick = self.picks.get(loop.index)
        walk_past_pivot(expr, loop, fibre, scope, sink, pick, lambda case, *rest: self.run(case, (), *rest))
        return True

    def prefetch(self, loop: Loop, scope: Scope) -> None:
        frame, machine = self.frame, self.frame.plan.model.machine
        path = loop.streams[0].storage if loop.streams else None
        if self.counting or not (isinstance(path, LevelPath) and path in scope.cursors):
            return
        if scope.cursors[path].present != TRUE:  # the level may have no entry at all
            return

        def later(steps: int) -> Value:
            crd = frame.arrays(path)[path.level.coordinates or ""]
            return crd[least(scope.cursors[path].start + steps, frame.length(crd) - 1)]

        for fibre in loop.later_fibres:
            fetch_fibre(frame, fibre, later(machine.fibres_ahead), with_values=True)
        for tensor, lines in loop.prefetches:
            row = frame.volume(tensor.dims[axis] for axis in tensor.format.order[1:])
            values, start = frame.values(tensor), self.code.let("ahead", later(machine.entries_ahead) * row)
            with self.code.count("line", 0, Literal(lines)) as line:
                self.code.do(PREFETCH(values, start + line * (machine.cache_line // values.dtype.itemsize)))

    def iterator(self, stream: Stream, loop: Loop, scope: Scope, span: Range, sink: Sink) -> Iterator:
        storage, split = stream.storage, self.stage.split
        if isinstance(storage, WorkspaceSpec):
            row = RowIterator(scope.rows[storage], sink.takes_any_order)
            row.narrow(*span.limits)
            return row
        if stream.windowed:
            return WindowStarts(self.cursors, storage, loop.index, scope)
        if split and split.cut is Partition.POSITIONS and split.path is storage:
            kind = TestedEntries if self.stage.tested_list else Fibre
            fibre = kind(self.cursors, storage, self.cursors.above(storage, scope))
            fibre.restrict(self.frame.lo, self.frame.hi)
            return fibre
        found = level_iterator(self.cursors, storage, loop.index, scope, span, storage in self.raw)
        groups = self.stage.groups
        if self.group and groups and groups.path is storage and isinstance(found, Fibre) and found.is_whole:
            self.frame.symbols.grouped.add(self.stage.target)
            return GroupedFibre(found, self.group)
        return found

    def guided(self, iterator: Fibre, guide: LevelPath, scope: Scope) -> Iterator:
        table, fibre = scope.tables[guide], Fibre(self.cursors, guide, self.cursors.above(guide, scope))
        fibre.restrict(table.start, table.stop)
        return Guided(iterator, fibre, self.frame.plan.model.machine.guide_ratio)

    def run_fold(self, node: ScheduledFold, scope: Scope) -> MaybeValue:
        """Emit a fold into a scalar."""
        picks = {loop.index: Pick(self.cursors, loop.picks) for loop in node.loops if loop.picks}
        self.picks |= picks
        sink: QuantileSink | BestIndex | Accumulator
        if isinstance(node.arg_index, Rank):
            sink = QuantileSink(self.evaluator, node, node.arg_index, scope)
        else:
            sink = (BestIndex if node.arg_index else BlockedSum if node.block else Accumulator)(self.evaluator, node)
        self.run(node.body, node.loops, scope.child(), sink)
        for pick in picks.values():
            pick.hand_over(scope)
        confined = any(loop.index in scope.limits for loop in node.loops)
        present = TRUE if presence(node) is ALWAYS and not confined else sink.seen
        return MaybeValue(sink.result(), present, sink.starts_at_zero)

    def fill_row(self, node: ScheduledFold, scope: Scope) -> None:
        """Emit a fold into a workspace."""
        assert node.row
        dtype = machine_dtype(total_dtype(node.operation, node.dtype))
        made = self.frame, node.row, dtype, self.stage.target

        def fill(sink: Sink) -> None:
            self.run(node.body, node.loops, scope.child(), sink)

        row: Row
        if node.row.distinct:
            fill(DistinctRowSink(row := DistinctRow(*made)))
        elif path := node.repeats_with:
            row = RepeatingWorkspace(*made, node.operation)
            with self.code.when(row.repeats(path, *self.cursors.fibre(path, self.cursors.above(path, scope)))):
                row.clear_values()
                cached = tuple(replace(loop, later_fibres=()) for loop in node.loops)  # the last row read the same
                self.run(node.body, cached, scope.child(), RowSink(row, known=True))
            with self.code.otherwise():
                row.begin()
                fill(RowSink(row))
        else:
            row = Workspace(*made, node.operation)
            row.begin()
            fill(RowSink(row))
        scope.rows[node.row] = row
        scope.entries.pop(node.row, None)
