"""The host: it checks, allocates, launches the bodies, and assembles the results."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from numsparse.host import statements as h
from numsparse.host.signature import Parameter, Role, tensor_fields
from numsparse.host.statements import Contents, Module, Purpose
from numsparse.ir.intrinsics import CHUNKS, IS_UNKNOWN, LENGTH, MEMORY_CEILING, PADDED, TOP_COUNT, WORKERS
from numsparse.ir.statements import Assign, Procedure, walk
from numsparse.ir.types import FLAG, REAL, Opaque
from numsparse.ir.values import ONE, TRUE, ZERO, Value, Var, negate
from numsparse.lower import bodies
from numsparse.lower.nest import NestBuilder
from numsparse.lower.scope import Scope
from numsparse.lower.sinks.entries import columns_of, most_per_row, offsets_of, spans_of, top_limit
from numsparse.lower.sinks.stores import flags_of
from numsparse.lower.symbols import Frame, Symbols
from numsparse.notation.expr import Access, Expr, Operand, Param, accesses, distinct
from numsparse.plan.nests import Intermediate, Inverse, Loop, Transposed, paths
from numsparse.plan.plan import Assembly, Check, Launch, Partition, Plan, Stage
from numsparse.plan.planner import with_loops
from numsparse.plan.search.cost import Chain
from numsparse.plan.search.products import Matrices
from numsparse.runtime.threads.team import Threads
from numsparse.storage.packed import is_compressed_rows

_Stack = tuple[Var, tuple[Value, ...], tuple[int, ...]]  # an array, its shape, and how to transpose it


class _Host:
    def __init__(self, symbols: Symbols) -> None:
        self.symbols, self.plan = symbols, symbols.plan
        self.frame = Frame(symbols, (stage.target for stage in self.plan.stages))
        self.code, self.emit = self.frame.code, self.frame.code.emit
        self.allocated: set[Var] = set()
        self.parameters = list(self._arguments())
        self.hash_capacity, self.team = self.frame.scalar("hash_capacity"), self.frame.scalar("team", Opaque.TEAM)

    def _arguments(self) -> Iterator[Parameter]:
        frame = self.frame
        for parameter in self.plan.program.parameters:
            tensor, name = parameter.tensor, parameter.name
            if tensor:
                buffers, checked = frame.buffers(tensor), frame.of_tensor(tensor, "checked", FLAG)
                fields = tensor_fields(tensor.format, buffers, checked, self.view(tensor))
                yield from (Parameter(var, Role.FIELD, name, number) for number, var in enumerate(fields))
            elif parameter.format is None:
                yield Parameter(frame.parameter(Param(name, self.plan.types.scalars[name])), Role.SCALAR, name)
        for name in distinct(self.plan.model.size_names.values()):
            yield Parameter(frame.size(name), Role.SIZE, name)

    def view(self, tensor: Operand) -> tuple[tuple[Var, ...], ...]:
        return tuple(self.frame.view(tensor, axis) for axis in range(len(tensor.view)))

    def shape(self, tensor: Operand) -> tuple[Var, ...]:
        return tuple(map(self.frame.size, tensor.dims))

    def run(self, body: Procedure, extent: Value) -> None:
        self.emit(h.Launch((), body, self.team, extent))

    def run_evenly(self, body: Procedure, extent: Value, work: Value) -> None:
        self.emit(h.FormTeam((self.team,), work, self.plan.step_threads), h.CutEvenly((), self.team, extent))
        self.run(body, extent)

    def check(self, check: Check) -> None:
        frame, tensor = self.frame, check.tensor
        with self.code.when(negate(frame.of_tensor(tensor, "checked", FLAG))):
            described = frame.format(tensor), self.shape(tensor), frame.buffers(tensor)[:-1]
            self.emit(h.Check((), *described, check.ordered, self.plan.step_threads))

    def convert(self, copy: Operand) -> None:
        frame, original = self.frame, copy.original
        if isinstance(copy.producer, Inverse):
            keys = frame.values(original), self.shape(copy)
            return self.emit(h.Invert(frame.buffers(copy), copy, *keys, self.plan.types.index, self.plan.step_threads))
        described = frame.format(original), self.shape(original), frame.buffers(original), self.view(original)
        wanted = frame.format(copy), self.plan.types.index, self.plan.step_threads
        self.emit(h.Convert(frame.buffers(copy), copy, *described, *wanted))

    def form_team(self, launch: Launch, number: int) -> Value:
        """Emit the team, and give the extent that its chunks divide."""
        frame, team, stage, split = self.frame, self.team, launch.leader, launch.leader.split
        if split is None:
            self.emit(h.FormTeam((team,), ZERO, Threads.NEVER, watched=launch.watched))
            return ZERO
        work = frame.var(("work", number), "work", REAL)
        self.parameters.append(Parameter(work, Role.WORK, number=number))
        private = frame.volume(stage.copied_axes) if stage.copied_axes else ZERO
        self.emit(h.FormTeam((team,), work, split.threads, private, stage.processors, split.in_blocks, launch.watched))
        extent: Value = frame.size(split.index)
        if split.path:
            level = split.path.level
            array, height = (level.weights if split.cut is Partition.ROWS else None) or (level.coordinates, 1)
            weights = frame.arrays(split.path)[array or ""]
        if split.cut is Partition.ROWS:
            self.emit(h.CutRows((), team, extent, weights, height))
        elif split.cut is Partition.STORED:
            self.emit(h.CutStored((), team, weights))
        elif split.cut is not Partition.CYCLIC:
            extent = LENGTH(weights) if split.cut is Partition.POSITIONS else extent
            self.emit(h.CutEvenly((), team, extent))
        if split.cut is Partition.CYCLIC or (stage.block and stage.is_private):
            self.code.set(frame.scalar("chunks"), CHUNKS(team))
        return extent

    def allocate_dense(self, stage: Stage) -> None:
        frame, target, count = self.frame, stage.target, self.frame.volume(stage.axes)
        purposes = {frame.values(target): Purpose.TARGET, flags_of(stage, frame): Purpose.FLAGS}
        contents = Contents.ANYTHING if stage.clears_by_chunk else Contents.ZEROS
        if stage.is_private:
            stride, copies = frame.of_tensor(target, "stride"), frame.scalar("copies")
            self.code.set(copies, (WORKERS if stage.axes else CHUNKS)(self.team) - 1)
            self.code.set(stride, PADDED(count))
            for buffer in filter(None, purposes):
                parts = (frame.partials(buffer),)
                beside = ZERO if stage.clears_by_chunk else stride
                self.emit(h.Allocate(parts, target, Purpose.COPIES, copies * stride, contents, beside))
        contents = Contents.ANYTHING if stage.writes_all_once else contents
        for buffer in filter(None, purposes):
            if buffer not in self.allocated:  # else it holds a temporary, which the stage overwrites
                self.allocated.add(buffer)
                owner = self.plan.aliases.get(target, target) if purposes[buffer] is Purpose.TARGET else target
                self.emit(h.Allocate((buffer,), owner, purposes[buffer], count, contents))

    def fill_dense(self, stages: Iterable[Stage], body: Procedure, extent: Value) -> None:
        for stage in stages:
            self.allocate_dense(stage)
        self.run(body, extent)
        for stage in stages:
            if stage.is_private:
                count, copies = self.frame.volume(stage.axes), self.frame.scalar("copies")
                with self.code.when(copies > 0):
                    self.run_evenly(bodies.merging_body(self.symbols, stage), count, count * copies)

    def stack(self, tensor: Operand, order: Chain, stacked: Chain, *matrix: Chain) -> _Stack:
        """A tensor whose levels run over `order`, as matrices. It has length 1 along a stacked index that it lacks."""
        groups = [*((index,) for index in stacked), *matrix]
        in_memory = sorted(groups, key=lambda group: order.index(group[0]) if group[0] in order else -1)
        shape = tuple(self.frame.volume(index for index in group if index in order) for group in in_memory)
        return self.frame.values(tensor), shape, tuple(map(in_memory.index, groups))

    def multiply(self, stage: Stage, matrices: Matrices) -> None:
        def side(read: Expr, *matrix: Chain) -> _Stack:
            assert isinstance(read, Access)
            order = tuple(path.subscript.free[0] for path in paths(read))
            return self.stack(read.tensor, order, matrices.stacked, *matrix)

        rows, terms, columns = matrices.rows, matrices.terms, matrices.columns
        stacks = [side(matrices.left, rows, terms), side(matrices.right, terms, columns)]
        stacks.append(self.stack(stage.target, stage.axes, matrices.stacked, rows, columns))
        arrays, shapes, axes = zip(*stacks, strict=True)
        self.allocate_dense(stage)
        self.emit(h.MultiplyMatrices((), arrays, shapes, axes, matrices.block))

    def is_walked(self, tensor: Operand) -> bool:
        """Whether anything needs a temporary's own structure."""
        copies = (copy.original for launch in self.plan.launches for copy in launch.copies)
        reads = (read.tensor for stage in self.plan.stages for read in accesses(stage.body))
        return tensor in copies or tensor in reads

    def fill_pattern(self, stage: Stage, body: Procedure, extent: Value) -> None:
        frame, target, values = self.frame, stage.target, self.frame.values(stage.target)
        *arrays, old = frame.buffers(stage.pattern_reads[0].tensor)
        self.emit(h.Allocate((values,), target, Purpose.TARGET, LENGTH(old), Contents.ANYTHING))
        self.run(body, extent)
        if target not in self.plan.results and not self.is_walked(target):
            return
        structure = frame.format(target), tuple(arrays), values, self.plan.types.index, self.plan.step_threads
        self.emit(h.CopyStructure(frame.buffers(target), target, *structure))

    def bound(self, stage: Stage) -> Value:
        """The most entries that a stage which doesn't count them can have."""
        rows = ONE if stage.top and len(stage.axes) == 1 else self.frame.size(stage.axes[0])
        lengths = (LENGTH(self.frame.values(read.tensor)) for read in stage.pattern_reads)
        return sum(lengths, start=rows * most_per_row(stage, self.frame))

    def count(self, stage: Stage, counter: Procedure, extent: Value) -> Value:
        frame, code, target, spans = self.frame, self.code, stage.target, spans_of(self.frame)
        total, known = frame.scalar("total_count"), None
        if offsets_of(stage, frame) and is_compressed_rows(target.format) and target in self.plan.results:
            known = frame.of_tensor(target, "known_pos", Opaque.KNOWN_ROWS)
            self.parameters.append(Parameter(known, Role.KNOWN_ROWS, number=self.plan.results.index(target)))
        with code.when(IS_UNKNOWN(known) if known else TRUE):
            entry_bytes = self.plan.types.index.itemsize + frame.values(target).dtype.itemsize
            code.set(frame.scalar("most"), MEMORY_CEILING() // entry_bytes)
            self.run(counter, extent)
            self.emit(h.ScanSpans((total,), target, spans))
        if known:
            with code.otherwise():
                self.emit(h.SpansOfRows((total,), target, spans, self.team, known))
        return total

    def sort(self, stage: Stage, columns: tuple[Var, ...], values: Var) -> None:
        frame, target, runs = self.frame, stage.target, bodies.runs_of(self.frame)
        parts = frame.partials(values) if stage.accumulates else values
        sizes = tuple(map(frame.size, stage.axes))
        self.emit(h.Sort((*columns, parts, runs), target, sizes, (*columns, values), self.plan.step_threads))
        if stage.accumulates:
            self.emit(h.Allocate((values,), target, Purpose.TARGET, LENGTH(runs) - 1, Contents.ANYTHING))
            self.run_evenly(bodies.combining_body(self.symbols, stage), LENGTH(values), LENGTH(parts))

    def fill_entries(self, stage: Stage, counter: Procedure | None, body: Procedure, extent: Value) -> None:
        frame, target, spans, offsets = self.frame, stage.target, spans_of(self.frame), offsets_of(stage, self.frame)
        entries = (*columns_of(stage, frame), frame.values(target))
        self.emit(h.Allocate((spans,), target, Purpose.SPANS, CHUNKS(self.team) * 2, Contents.ZEROS))
        if offsets:
            self.emit(h.Allocate((offsets,), target, Purpose.TARGET, frame.size(stage.axes[0]) + 1, Contents.ANYTHING))
            self.code.set(offsets[0], 0)
        count = self.count(stage, counter, extent) if counter else self.bound(stage)
        purpose = Purpose.UNSORTED if stage.method is Assembly.SORT else Purpose.TARGET
        contents = Contents.ENTRIES if counter else Contents.BOUNDED_ENTRIES
        self.emit(h.Allocate(entries, target, purpose, count, contents))
        self.run(body, extent)
        if stage.method is Assembly.BOUND:
            self.emit(h.Compact(entries, target, self.team, spans, offsets, entries))
        elif stage.method is Assembly.SORT:
            self.sort(stage, entries[:-1], entries[-1])
        if not (offsets and is_compressed_rows(target.format)):
            described = frame.format(target), self.shape(target), offsets, entries, self.plan.types.index
            self.emit(h.Pack(frame.buffers(target), target, *described))

    def spare_copies(self, number: int) -> None:
        """Offer the dense copies, and the temporaries that they were made from, which a launch was the last to need."""
        own, *later = self.plan.launches[number:]
        read = [[read.tensor for stage in one.stages for read in accesses(stage.body)] for one in (own, *later)]
        needed = {tensor for tensors in read[1:] for copy in tensors for tensor in (copy, copy.original)}
        needed.update(stage.pattern_reads[0].tensor for stage in self.plan.stages if stage.method is Assembly.COPY)
        copies = [copy for copy in read[0] if copy.format.is_dense and isinstance(copy.producer, Transposed)]
        originals = [copy.original for copy in copies if isinstance(copy.original.producer, Intermediate)]
        # Several copies may have one original, which two later arrays would share if it were kept twice.
        spares = distinct(self.frame.values(tensor) for tensor in (*copies, *originals) if tensor not in needed)
        self.emit(*(h.Spare((), buffer) for buffer in spares))

    def launch(self, launch: Launch, number: int) -> None:
        frame, first = self.frame, launch.stages[0]
        for check in launch.checks:
            if check.comes_first:
                self.check(check)
        for copy in launch.copies:
            self.convert(copy)
        if first.matrices:
            return self.multiply(first, first.matrices)
        if first.method is Assembly.COPY:
            return self.emit(*map(Assign, frame.buffers(first.target), frame.buffers(first.pattern_reads[0].tensor)))
        if first.top:
            count = NestBuilder(frame, first).evaluator.value(first.top, Scope())
            self.code.set(top_limit(first, frame), TOP_COUNT(count, frame.size(first.axes[-1])))
        extent = self.form_team(launch, number)
        counter, counter_setup = bodies.loop_body(self.symbols, launch, True) if first.counts_first else (None, {})
        body, setup = bodies.loop_body(self.symbols, launch)
        self.emit(*(statement for block in (counter_setup | setup).values() for statement in block))
        if first.method is Assembly.DENSE:
            self.fill_dense(launch.stages, body, extent)
        elif first.method is Assembly.PATTERN:
            self.fill_pattern(first, body, extent)
        else:
            self.fill_entries(first, counter, body, extent)
        if launch.gather is not None:
            self.emit(h.CheckGather((), frame.values(first.target)[0], launch.gather))


def lower(plan: Plan, reserved: Iterable[str]) -> Module:
    """The IR of a plan. `reserved` are the names that the back end needs for itself."""
    return _module(Symbols(plan, reserved), reserved)


def as_lowered(plan: Plan) -> Plan:
    """The plan without the merges in lanes and the row groups that its loops turn out not to allow."""
    _module(symbols := Symbols(plan, ()), ())

    def followed(stage: Stage) -> Stage:
        def own(loop: Loop, _: object) -> Loop:
            return loop if (stage.target, loop.index) in symbols.batched else replace(loop, batches=None)

        return replace(with_loops(stage, own), groups=stage.groups if stage.target in symbols.grouped else None)

    return replace(plan, launches=tuple(replace(own, stages=tuple(map(followed, own.stages))) for own in plan.launches))


def _module(symbols: Symbols, reserved: Iterable[str]) -> Module:
    plan = symbols.plan
    name = symbols.names.claim(plan.program.name, lasting=True)
    called = filter(None, (operation.function for stage in plan.stages for operation in stage.operations))
    functions = {function: symbols.name(function, function.name) for function in called}
    host = _Host(symbols)
    with host.code.block() as block:
        for number, launch in enumerate(plan.launches):
            host.launch(launch, number)
            host.spare_copies(number)
        host.emit(h.Finish((), tuple(map(host.frame.buffers, plan.results))))
    if any(var.name == host.hash_capacity.name for statement in walk(tuple(block)) for var in statement.reads):
        host.parameters.append(Parameter(host.hash_capacity, Role.HASH_CAPACITY))
    taken = frozenset((*reserved, *functions.values()))
    return Module(name, tuple(host.parameters), tuple(block), symbols.formats, functions, taken)
