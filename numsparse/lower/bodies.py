"""The procedures that handle one chunk of a launch."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from numsparse.ir.statements import Distributed, Procedure, Return, Statement, TileRange
from numsparse.ir.values import FLAG, TRUE, ZERO, Infix, Kind, Name, Value, Var, call, in_turn, negate
from numsparse.lower.arithmetic import converted
from numsparse.lower.expressions import Evaluator
from numsparse.lower.nest import NestBuilder
from numsparse.lower.scope import Scope
from numsparse.lower.sinks.base import Sink
from numsparse.lower.sinks.blocked import BlockedSink
from numsparse.lower.sinks.entries import AppendSink, CountSink, TopSink
from numsparse.lower.sinks.stores import DenseSink, PatternSink, flags_of, fold_into
from numsparse.lower.symbols import Frame, Symbols, index_stem
from numsparse.notation.show import show
from numsparse.plan.plan import Assembly, Check, Launch, Partition, Stage
from numsparse.plan.precision import total_dtype
from numsparse.transform.reductions import filled


def _finished(frame: Frame, name: str, body: list[Statement], summary: str) -> Procedure:
    own = (frame.lo, frame.hi, frame.chunk, frame.worker)
    return Procedure(
        frame.symbols.names.claim(name, lasting=True), own, (*frame.prologue, *body, Return(Name("DONE"))), summary
    )


def _check_own_rows(frame: Frame, check: Check) -> None:
    tensor = check.tensor
    pos, crd, _ = frame.buffers(tensor)
    rows = (pos, crd, frame.lo, frame.hi)
    faulty: Value = call(
        "rows_corrupt", *rows, frame.of_tensor(tensor, "count"), frame.size(tensor.dims[tensor.format.order[1]])
    )
    if check.ordered:
        faulty = Infix("or", faulty, call("rows_unsorted", *rows))
    frame.code.fail("SUSPECT", when=in_turn(negate(frame.of_tensor(tensor, "checked", FLAG)), faulty))


def _sink(evaluator: Evaluator, stage: Stage, counting: bool) -> Sink:
    if stage.block:
        return BlockedSink(evaluator, stage)
    if stage.method in (Assembly.DENSE, Assembly.PATTERN):
        return (DenseSink if stage.method is Assembly.DENSE else PatternSink)(evaluator, stage)
    sink = CountSink(evaluator.frame) if counting else AppendSink(evaluator.frame, stage)
    return TopSink(evaluator.frame, stage, sink) if stage.top else sink


def _emit_stage(frame: Frame, stage: Stage, counting: bool) -> None:
    code, split, scope, nest = frame.code, stage.split, Scope(), NestBuilder(frame, stage)
    grids: dict[Any, tuple[int, tuple[Any, ...]]] = {t.index: (t.tile, t.grid) for t in stage.tilings}
    if split and split.cut is Partition.CYCLIC and not any(grid for _, grid in grids.values()):
        grids[split.index] = (grids.get(split.index, (1, ()))[0], (frame.scalar("chunks"),))
    elif split and split.cut not in (Partition.CYCLIC, Partition.POSITIONS):
        scope.limits[split.index] = (frame.lo, frame.hi)
    sink = _sink(nest.evaluator, stage, counting)
    sink.begin()
    ranges = []
    for index, (tile, grid) in grids.items():
        ends = code.fresh(f"{index_stem(index.name)}_lo"), code.fresh(f"{index_stem(index.name)}_hi")
        ranges.append(TileRange(*ends, *scope.limits.get(index, (ZERO, frame.size(index))), tile, grid))
        scope.limits[index] = ends
    with code.block() as loops:
        nest.run(filled(stage.body) if stage.writes_all_once else stage.body, stage.loops, scope, sink)
    code.emit(Distributed(tuple(loops), tuple(ranges), frame.chunk))
    sink.end()


def describe(stage: Stage) -> str:
    """What a stage computes, in index notation."""
    target = stage.target
    place = f"[{', '.join(index_stem(axis.name) for axis in target.dims)}]" if target.dims else ""
    return f"{target.name}{place} = {show(target.definition.expr)}"


def loop_body(symbols: Symbols, launch: Launch, counting: bool = False) -> tuple[Procedure, Frame]:
    """The loops of a launch, which either count the entries of its target or compute them."""
    frame = Frame(symbols, (tensor for stage in launch.stages for tensor in (stage.target, stage.flags)))
    with frame.code.block() as body:
        for check in launch.checks:
            if check.fused:
                _check_own_rows(frame, check)
        for stage in launch.stages:
            _emit_stage(frame, stage, counting)
    summary = "; ".join(map(describe, launch.stages))
    name = f"{'count' if counting else 'compute'}_{symbols.stem(launch.stages[-1].target)}"
    return _finished(frame, name, body, summary), frame


def _combiner(frame: Frame, stage: Stage) -> Callable[[Value, Value], Value]:
    return NestBuilder(frame, stage).evaluator.combine(stage.operation, stage.target.dtype)  # type: ignore[arg-type]


def merging_body(symbols: Symbols, stage: Stage) -> Procedure:
    """Folds the private copies of a dense target into it, always in the same order."""
    frame = Frame(symbols, (stage.target, stage.flags))
    code, values, flags = frame.code, frame.values(stage.target), flags_of(stage, frame)
    with (
        code.block() as body,
        code.count("copy", 0, frame.scalar("copies")) as copy,
        code.count("p", frame.lo, frame.hi) as place,
    ):
        at = code.temporary("at", copy * frame.of_tensor(stage.target, "stride") + place)
        with code.when(frame.partials(flags)[at] if flags else TRUE):
            seen = flags[place] if flags else None
            fold_into(code, stage, values[place], seen, frame.partials(values)[at], _combiner(frame, stage))
            if seen:
                code.set(seen, TRUE)
    return _finished(frame, f"merge_{symbols.stem(stage.target)}", body, "Combine the workers' copies in a fixed order")


def runs_of(frame: Frame) -> Var:
    return frame.var("runs", "runs", kind=Kind.INPUT, indices=True)


def combining_body(symbols: Symbols, stage: Stage) -> Procedure:
    """Combines the sorted values of each run of equal coordinates."""
    frame = Frame(symbols, (stage.target,))
    code, values, runs = frame.code, frame.values(stage.target), runs_of(frame)
    parts = frame.partials(values)
    with code.block() as body, code.count("entry", frame.lo, frame.hi) as entry:
        dtype = total_dtype(stage.operation, values.dtype)
        total = code.variable("acc", converted(parts[runs[entry]], values.dtype, dtype), dtype)
        with code.count("p", runs[entry] + 1, runs[entry + 1]) as position:
            code.set(total, _combiner(frame, stage)(total, parts[position]))
        code.set(values[entry], total)
    return _finished(frame, f"combine_{symbols.stem(stage.target)}", body, "Combine the values of equal coordinates")
