"""The driver: plain Python that allocates, launches the bodies, and assembles the results."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from numsparse.formats.format import Host
from numsparse.ir.statements import Procedure, Return
from numsparse.ir.values import FLAG, ZERO, Group, Infix, Literal, Name, Value, Var, call, negate
from numsparse.lower import bodies
from numsparse.lower.expressions import Evaluator
from numsparse.lower.scope import Scope
from numsparse.lower.sinks.entries import columns_of, most_per_row, spans_of, top_limit, writes_rows
from numsparse.lower.sinks.stores import flags_of, is_cleared_by_chunk
from numsparse.lower.symbols import Frame, Symbols, dtype_name
from numsparse.notation.expr import Operand, Param, distinct
from numsparse.plan.plan import Assembly, Check, Launch, Partition, Plan, Stage

_HUGE = 1 << 25


@dataclass(frozen=True)
class Launched(Value):
    """Stands for a body's arguments in the driver, which are known only after the passes have run."""

    body: str


@dataclass(frozen=True)
class Module:
    """A kernel's loop IR. `constants` are definitions as source text, and `functions` the user's own, by name."""

    driver: Procedure
    bodies: tuple[Procedure, ...]
    constants: dict[str, str]
    functions: dict[str, Any]
    slow: frozenset[str] = frozenset()  # the huge sizes and looping functions that make even an innermost loop long


def takes_checked_flag(tensor: Operand) -> bool:
    """Whether the driver is told if an argument has already been checked."""
    return not tensor.view and tensor.format.is_scipy


def size_parameters(plan: Plan) -> tuple[str, ...]:
    """The names of the sizes that the driver takes."""
    return distinct(plan.size_names.values())


def _group(values: Iterable[Value]) -> Group:
    return Group(tuple(values))


class _Driver:
    def __init__(self, symbols: Symbols, scalar_types: dict[str, Any]) -> None:
        self.symbols, self.plan, self.frame = symbols, symbols.plan, Frame(symbols)
        self.code, self.bodies = self.frame.code, []  # type: ignore[var-annotated]
        self.allocated: set[Var] = set()
        self.parameters = tuple(self._parameters(scalar_types))
        self.team, self.index_type = self.frame.scalar("team"), dtype_name(self.plan.index_type)

    def _parameters(self, scalar_types: dict[str, Any]) -> Iterable[Var]:
        frame = self.frame
        for parameter in self.plan.program.parameters:
            tensor = parameter.tensor
            if tensor:
                yield from frame.buffers(tensor)
                yield from [frame.of_tensor(tensor, "checked", FLAG)] * takes_checked_flag(tensor)
                yield from (field for axis in range(len(tensor.view)) for field in frame.view(tensor, axis))
            elif parameter.format is None:
                yield frame.parameter(Param(parameter.name, scalar_types[parameter.name]))
        yield from map(frame.size, size_parameters(self.plan))
        yield from map(frame.scalar, ("work", "room", "known_pos"))

    def member(self, name: str) -> Name:
        return Name(f"{self.team.name}.{name}")

    def shape(self, tensor: Operand) -> Group:
        return _group(map(self.frame.size, tensor.dims))

    def run(self, body: Procedure, extent: Value, team: Value | None = None) -> None:
        self.bodies.append(body)
        self.code.do(call("launch", Name(body.name), team or self.team, extent, Launched(body.name)))

    def run_over(self, body: Procedure, extent: Value, work: Value) -> None:
        threads = "never" if self.plan.options.parallel == "none" else "auto"
        self.run(body, extent, call("split_evenly", call("form_team", work, Literal(threads)), extent))

    def check(self, check: Check) -> None:
        frame, tensor = self.frame, check.tensor
        *arrays, values = frame.buffers(tensor)
        if check.fused:
            self.code.set(frame.of_tensor(tensor, "count"), call("len", values))
            return
        ordered = Name(str(check.ordered))
        with self.code.when(negate(frame.of_tensor(tensor, "checked", FLAG))):
            if tensor.format.host is Host.COO:
                self.code.do(call("check_coordinates", _group(arrays[1:]), self.shape(tensor), ordered))
            else:
                size = frame.size(tensor.dims[tensor.format.order[1]]) // getattr(tensor.format.levels[1], "width", 1)
                threads = [Literal("never")] * (self.plan.options.parallel == "none")
                self.code.do(call("check_rows", *arrays, size, ordered, *threads))

    def copy(self, copy: Operand) -> None:
        frame, source = self.frame, copy.original
        view = _group(_group(frame.view(source, axis)) for axis in range(len(source.view)))
        described = self.symbols.format(source), self.shape(source), _group(frame.buffers(source)), view
        self.code.set(
            _group(frame.buffers(copy)), call("transposed", *described, self.symbols.format(copy), self.index_type)
        )

    def form_team(self, launch: Launch, work: Value) -> Value:
        """Emit the team, and give the extent that its chunks divide."""
        frame = self.frame
        stage = launch.leader
        split = stage.split
        if split is None:
            self.code.set(self.team, call("watched", Name("SOLO")) if launch.watched else Name("SOLO"))
            return ZERO
        private = frame.volume(stage.copied_axes) if stage.copied_axes else ZERO
        details = [Literal(split.threads), private, Literal(stage.processors)]
        while details and details[-1] in (ZERO, Literal("auto")):
            details.pop()
        team: Value = call("form_team", work, *details)
        team = call("in_blocks", team) if split.in_blocks else team
        team = call("watched", team) if launch.watched else team
        extent: Value = frame.size(split.index)
        if split.path:
            arrays, height = frame.arrays(split.path), getattr(split.path.level, "height", 1)
        if split.cut is Partition.ROWS:
            team = call("split_rows", team, extent, arrays.pos, *[height] * (height > 1))
        elif split.cut is Partition.STORED:
            team = call("split_stored", team, arrays.crd)
        elif split.cut is not Partition.CYCLIC:
            extent = call("len", arrays.crd) if split.cut is Partition.POSITIONS else extent
            team = call("split_evenly", team, extent)
        self.code.set(self.team, team)
        if split.cut is Partition.CYCLIC or (stage.block and stage.is_private):
            self.code.set(frame.scalar("chunks"), self.member("chunks"))
        return extent

    def scratches(self, frames: list[Frame]) -> None:
        for variable, buffer in {name: buffer for frame in frames for name, buffer in frame.lengths.items()}.items():
            self.code.set(Var(variable), call("len", buffer))
        for scratch in {name: s for frame in frames for name, s in frame.scratches.items()}.values():
            self.code.set(Var(scratch.stride), call("padded", scratch.length))
            length = Infix("*", self.member("workers"), Name(scratch.stride))
            self.code.set(Var(scratch.whole), call(scratch.allocator, length, dtype_name(scratch.dtype)))

    def dense_buffers(self, stage: Stage) -> list[Var]:
        return list(filter(None, (self.frame.values(stage.target), flags_of(stage, self.frame))))

    def allocate_dense(self, stage: Stage) -> None:
        frame, count = self.frame, self.frame.volume(stage.axes)
        if stage.is_private:
            stride, copies = frame.of_tensor(stage.target, "stride"), frame.scalar("copies")
            self.code.set(copies, self.member("workers" if stage.axes else "chunks") - 1)
            self.code.set(stride, call("padded", count))
            for buffer in self.dense_buffers(stage):
                self.code.set(frame.partials(buffer), call("private_copies", copies, stride, dtype_name(buffer.dtype)))
        allocator = "empty" if stage.writes_all_once or is_cleared_by_chunk(stage, frame) else "zeros"
        for buffer in self.dense_buffers(stage):
            if buffer not in self.allocated:  # else it holds a temporary, which the stage overwrites
                self.allocated.add(buffer)
                self.code.set(buffer, call(allocator, count, dtype_name(buffer.dtype)))

    def merge_copies(self, stage: Stage) -> None:
        count, copies = self.frame.volume(stage.axes), self.frame.scalar("copies")
        with self.code.when(copies > 0):
            self.run_over(bodies.merging_body(self.symbols, stage), count, count * copies)

    def fill_pattern(self, stage: Stage, body: Procedure, extent: Value) -> None:
        frame, values = self.frame, self.frame.values(stage.target)
        *arrays, guide = frame.buffers(stage.pattern_reads[0].tensor)
        self.code.set(values, call("empty", call("len", guide), dtype_name(values.dtype)))
        self.run(body, extent)
        copied = call("copy_structure", self.symbols.format(stage.target), _group(arrays), values, self.index_type)
        self.code.set(_group(frame.buffers(stage.target)), copied)

    def capacity(self, stage: Stage, counter: Procedure | None, extent: Value) -> Value:
        frame, code, spans = self.frame, self.code, spans_of(self.frame)
        if counter is None:
            total = ZERO if stage.pattern_reads else most_per_row(stage, frame)
            total = (
                total
                if stage.pattern_reads or (stage.top and len(stage.axes) == 1)
                else frame.size(stage.axes[0]) * total
            )
            for read in stage.pattern_reads:
                total = total + call("len", frame.values(read.tensor))
            return total
        total, known = frame.scalar("total_count"), frame.scalar("known_pos")
        reusable = writes_rows(stage) and stage.target in self.plan.results
        number = self.plan.results.index(stage.target) if reusable else 0
        with code.when(Infix("is", known[number], Name("None")) if reusable else Literal(True, "bool")):
            entry_bytes = self.plan.index_type.itemsize + frame.values(stage.target).dtype.itemsize
            code.set(frame.scalar("most"), call("memory_ceiling") // entry_bytes)
            self.run(counter, extent)
            code.set(total, call("scan_spans", spans))
        if reusable:
            with code.otherwise():
                code.set(total, call("spans_of_pattern", spans, self.team, known[number]))
        return total

    def fill_entries(self, stage: Stage, counter: Procedure | None, body: Procedure, extent: Value) -> None:
        frame, code, target, spans = self.frame, self.code, stage.target, spans_of(self.frame)
        columns, values = columns_of(stage, frame), frame.values(target)
        entries = _group((*columns, values))
        code.set(spans, call("new_spans", self.team))
        pos: Value = frame.index_buffer(target, "pos1") if writes_rows(stage) else Name("None")
        if isinstance(pos, Var):
            code.set(pos, call("empty", frame.size(stage.axes[0]) + 1, self.index_type))
            code.set(pos[0], 0)
        capacity = self.capacity(stage, counter, extent)
        code.set(
            entries,
            call(
                "reserve" if counter else "reserve_bound",
                capacity,
                len(columns),
                self.index_type,
                dtype_name(values.dtype),
            ),
        )
        self.run(body, extent)
        if stage.method is Assembly.BOUND:
            code.set(entries, call("compact", self.team, spans, pos, *entries.items))
        if stage.method is Assembly.SORT:
            parts, runs = frame.partials(values) if stage.accumulates else values, bodies.runs_of(frame)
            sizes = _group(map(frame.size, stage.axes))
            code.set(_group((*columns, parts, runs)), call("sort_entries", sizes, *entries.items))
            if stage.accumulates:
                code.set(values, call("empty", call("len", runs) - 1, dtype_name(values.dtype)))
                self.run_over(bodies.combining_body(self.symbols, stage), call("len", values), call("len", parts))
        if not writes_rows(stage):
            packed = call("pack_entries", self.symbols.format(target), self.shape(target), entries, self.index_type)
            code.set(_group(frame.buffers(target)), packed)

    def launch(self, launch: Launch, work: Value) -> None:
        frame, first = self.frame, launch.stages[0]
        for check in launch.checks:
            self.check(check)
        for copy in launch.copies:
            self.copy(copy)
        if first.top:
            count = Evaluator(frame, (), None).value(first.top, Scope())  # type: ignore[arg-type]
            self.code.set(top_limit(first, frame), call("top_count", count, frame.size(first.axes[-1])))
        extent = self.form_team(launch, work)
        counts = first.method in (Assembly.COUNT, Assembly.SORT)
        counter, counter_frame = bodies.loop_body(self.symbols, launch, counting=True) if counts else (None, frame)
        body, body_frame = bodies.loop_body(self.symbols, launch)
        self.scratches([counter_frame, body_frame])
        if first.method is Assembly.DENSE:
            for stage in launch.stages:
                self.allocate_dense(stage)
            self.run(body, extent)
            for stage in launch.stages:
                if stage.is_private:
                    self.merge_copies(stage)
        elif first.method is Assembly.PATTERN:
            self.fill_pattern(first, body, extent)
        else:
            self.fill_entries(first, counter, body, extent)
        if launch.gather is not None:
            self.code.do(call("refuse_out_of_range", frame.values(first.target)[0], launch.gather))


def lower(plan: Plan, scalar_types: dict[str, Any], reserved: Iterable[str]) -> Module:
    """The loop IR of a plan. `reserved` are the names that the generated module imports."""
    symbols = Symbols(plan, reserved)
    name = symbols.names.claim(plan.program.name, lasting=True)
    driver = _Driver(symbols, scalar_types)
    frame = driver.frame
    with frame.code.block() as body:
        for number, launch in enumerate(plan.launches):
            driver.launch(launch, frame.scalar("work")[number])
        results = [frame.buffers(result) for result in plan.results]
        frame.code.emit(Return(_group(buffers[0] if len(buffers) == 1 else _group(buffers) for buffers in results)))
    slow = {frame.size(index).name for index, size in plan.estimates.sizes.items() if size > _HUGE}
    slow |= {name for name, function in symbols.functions.items() if function.may_run_long}
    main = Procedure(name, driver.parameters, tuple(body))
    return Module(main, tuple(driver.bodies), symbols.formats, symbols.functions, frozenset(slow))
