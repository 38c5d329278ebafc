"""The procedures that handle one chunk of a launch."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from numsparse.algebra import FINITE
from numsparse.ir.intrinsics import OFFSETS_CORRUPT
from numsparse.ir.statements import (
    Block,
    Distributed,
    If,
    Procedure,
    Return,
    Statement,
    Status,
    TileRange,
    Unrolling,
    rewrite,
    walk,
)
from numsparse.ir.types import FLAG, REAL, Buffer, Use
from numsparse.ir.values import TRUE, ZERO, Literal, Value, Var, and_then, cast, negate
from numsparse.lower.arithmetic import combined
from numsparse.lower.expressions import Evaluator
from numsparse.lower.nest import NestBuilder
from numsparse.lower.scope import Scope
from numsparse.lower.sinks.base import Sink
from numsparse.lower.sinks.blocked import BlockedSink
from numsparse.lower.sinks.entries import AppendSink, CountSink, TopSink
from numsparse.lower.sinks.stores import DenseSink, PatternSink, flags_of, fold_into
from numsparse.lower.symbols import Frame, Symbols
from numsparse.notation.expr import Access, IndexVar, accesses, bare
from numsparse.notation.show import show
from numsparse.plan.nests import LevelPath, paths
from numsparse.plan.plan import Assembly, Check, Launch, Partition, Stage
from numsparse.plan.precision import total_dtype
from numsparse.transform.reductions import filled


def _finished(frame: Frame, name: str, body: list[Statement], summary: str) -> Procedure:
    declared, name = tuple(frame.declared.values()), frame.symbols.names.claim(name, lasting=True)
    return Procedure(name, declared[:4], declared[4:], (*frame.prologue, *body, Return(Status.DONE)), summary)


def _tests_what_it_reads(frame: Frame, launch: Launch, path: LevelPath, loops: Sequence[Statement]) -> bool:
    """Whether nothing reads a level's coordinates but merges in lanes, which test each before it is used."""
    elsewhere = (accesses(own.body) for own in frame.plan.stages if own not in launch.stages)
    copied = (own.pattern_reads for own in launch.stages if own.method is Assembly.PATTERN)
    if any(read.tensor.original is path.tensor for reads in (*elsewhere, *copied) for read in reads):
        return False
    coordinates = frame.arrays(path).named.get(path.level.coordinates or "")
    readers = {id(own) for own in walk((*frame.prologue, *loops)) if coordinates in own.reads}
    return bool(readers) and readers <= set(map(id, frame.checking))


def _check_own_rows(frame: Frame, launch: Launch, check: Check, loops: Sequence[Statement]) -> None:
    """Emit what must hold of a chunk's rows before `loops` run."""
    tensor = check.tensor
    path, values = paths(Access(tensor, tuple(map(bare, tensor.dims))))[-1], frame.length(frame.values(tensor))
    arrays = frame.arrays(path)
    if frame.checking and _tests_what_it_reads(frame, launch, path, loops):
        faulty: Value = OFFSETS_CORRUPT(arrays[path.level.offsets or ""], frame.lo, frame.hi, values)
    else:
        faulty = path.level.faulty(arrays, frame.lo, frame.hi, values, check.ordered)
    frame.code.leave(Status.SUSPECT, when=and_then(negate(frame.of_tensor(tensor, "checked", FLAG)), faulty))


def _sink(evaluator: Evaluator, stage: Stage, counting: bool) -> Sink:
    if stage.method is Assembly.DENSE:
        return (BlockedSink if stage.block else DenseSink)(evaluator.frame, stage)
    if stage.method is Assembly.PATTERN:
        return PatternSink(evaluator, stage)
    sink = CountSink(evaluator.frame, stage) if counting else AppendSink(evaluator.frame, stage)
    return TopSink(evaluator.frame, stage, sink) if stage.top else sink


def _emit_stage(frame: Frame, stage: Stage, counting: bool) -> None:
    if counting:
        stage = replace(stage, fibre_checks=tuple(replace(own, test=own.when_counting) for own in stage.fibre_checks))
    code, split, scope, nest = frame.code, stage.split, Scope(), NestBuilder(frame, stage, counting)
    grids: dict[IndexVar, tuple[int, tuple[Value, ...]]]
    grids = {tiling.index: (tiling.tile, tuple(map(Literal, tiling.grid))) for tiling in stage.tilings}
    if split and split.cut is Partition.CYCLIC and not stage.processors:
        grids[split.index] = (grids.get(split.index, (1, ()))[0], (frame.scalar("chunks"),))
    elif split and split.cut not in (Partition.CYCLIC, Partition.POSITIONS):
        scope.limits[split.index] = (frame.lo, frame.hi)
    sink = _sink(nest.evaluator, stage, counting)
    sink.begin()
    ranges = []
    for index, (tile, grid) in grids.items():
        ends = code.fresh(f"{index.origin.identifier}_lo"), code.fresh(f"{index.origin.identifier}_hi")
        ranges.append(TileRange(*ends, *scope.limits.get(index, (ZERO, frame.size(index))), tile, grid))
        scope.limits[index] = ends
    body, own = filled(stage.body) if stage.writes_all_once else stage.body, stage.loops
    if counting and (fold := stage.distinct_row):
        body, own = fold.body, (*own[:-1], *(replace(loop, unrolling=Unrolling()) for loop in fold.loops))
    with code.block() as loops:
        nest.run(body, own, scope, sink)
    code.emit(*[Distributed(tuple(loops), tuple(ranges), frame.chunk)] if ranges else loops)
    sink.end()


def describe(stage: Stage) -> str:
    """What a stage computes, in index notation."""
    target = stage.target
    subscripts = f"[{', '.join(axis.origin.identifier for axis in target.dims)}]" if target.dims else ""
    return f"{target.name}{subscripts} = {show(target.definition.expr)}"


def loop_body(symbols: Symbols, launch: Launch, counting: bool = False) -> tuple[Procedure, dict[str, Block]]:
    """The loops of a launch, which count the entries of its target or compute them, and the host's setup for them."""
    frame = Frame(symbols, (tensor for stage in launch.stages for tensor in (stage.target, stage.flags)))
    with frame.code.block() as loops:
        tests = any(FINITE in stage.operations for stage in launch.stages)
        if tests:
            frame.code.set(frame.finite_test, Literal(0.0, REAL))
        for stage in launch.stages:
            _emit_stage(frame, stage, counting)
    with frame.code.block() as body:
        for check in launch.checks:
            if check.fused and check.tensor is not launch.leader.tested_list:
                _check_own_rows(frame, launch, check, loops)
        frame.code.emit(*loops)
    if tests:
        # An infinity can also change which entries there are, so it comes before a miscount.
        stop = If(frame.finite_test.differs(Literal(0.0, REAL)), (Return(Status.NOT_FINITE),))
        body = [*rewrite(tuple(body), lambda own: (stop, own) if own == Return(Status.MISCOUNTED) else None), stop]
    summary = "; ".join(map(describe, launch.stages))
    name = f"{'count' if counting else 'compute'}_{symbols.stem(launch.stages[-1].target)}"
    return _finished(frame, name, body, summary), frame.setup


def merging_body(symbols: Symbols, stage: Stage) -> Procedure:
    """Folds the private copies of a dense target into it, always in the same order."""
    frame = Frame(symbols, (stage.target, stage.flags))
    code, values, flags = frame.code, frame.values(stage.target), flags_of(stage, frame)
    copies = code.count("copy", 0, frame.scalar("copies"))
    with code.block() as body, copies as copy, code.count("p", frame.lo, frame.hi) as position:
        at = code.temporary("at", copy * frame.of_tensor(stage.target, "stride") + position)
        with code.when(frame.partials(flags)[at] if flags else TRUE):
            fold_into(code, stage, values[position], flags[position] if flags else None, frame.partials(values)[at])
    return _finished(frame, f"merge_{symbols.stem(stage.target)}", body, "Combine the workers' copies in a fixed order")


def runs_of(frame: Frame) -> Var:
    return frame.scalar("runs", Buffer(np.dtype(np.int64), Use.INPUT, holds_indices=True))


def combining_body(symbols: Symbols, stage: Stage) -> Procedure:
    """Combines the sorted values of each run of equal coordinates."""
    frame = Frame(symbols, (stage.target,))
    code, values, runs = frame.code, frame.values(stage.target), runs_of(frame)
    parts = frame.partials(values)
    with code.block() as body, code.count("entry", frame.lo, frame.hi) as entry:
        total = code.variable("acc", cast(parts[runs[entry]], total_dtype(stage.operation, values.dtype)))
        with code.count("p", runs[entry] + 1, runs[entry + 1]) as position:
            code.set(total, combined(stage.operation, total, parts[position]))
        code.set(values[entry], cast(total, values.dtype))
    return _finished(frame, f"combine_{symbols.stem(stage.target)}", body, "Combine the values of equal coordinates")
