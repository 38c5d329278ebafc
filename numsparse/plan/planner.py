"""Putting a `Plan` together."""

import collections
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from functools import partial

from numsparse.errors import KernelError
from numsparse.ir.statements import ExactSize
from numsparse.notation import expr as e
from numsparse.notation.folds import Fold
from numsparse.notation.program import Definition, Program, stored_as, with_temporaries
from numsparse.notation.sweeps import reads_state, sweep_of
from numsparse.plan.lattice import TooManyCasesError, count_bodies
from numsparse.plan.nests import Loop, ScheduledFold
from numsparse.plan.options import Options
from numsparse.plan.plan import ArgumentTypes, Launch, Plan, Stage
from numsparse.plan.search.cost import Chain, CostModel
from numsparse.plan.search.search import Search, level_axes
from numsparse.plan.search.simd import fittable
from numsparse.plan.stages.aliases import aliases_of
from numsparse.plan.stages.assembly import with_method
from numsparse.plan.stages.batches import with_batches
from numsparse.plan.stages.branches import with_steps
from numsparse.plan.stages.entry_values import with_entry_values
from numsparse.plan.stages.flags import with_flags
from numsparse.plan.stages.groups import with_groups
from numsparse.plan.stages.lanes import with_lanes
from numsparse.plan.stages.launches import fused, with_checks, with_watch
from numsparse.plan.stages.linearity import with_unordered_reads
from numsparse.plan.stages.openings import with_opened_fibres
from numsparse.plan.stages.parallel import shared_out
from numsparse.plan.stages.prefetches import with_prefetches
from numsparse.plan.stages.rounds import with_rounds
from numsparse.plan.stages.sweeps import check_options, in_sweep, with_serial_starts
from numsparse.plan.stages.totals import with_wide_totals
from numsparse.plan.stages.unrolling import unrolled
from numsparse.plan.stages.workspaces import with_repeating_rows
from numsparse.runtime.threads.team import Threads
from numsparse.transform.normalise import Core

_MOST_BODIES = {"auto": 24, "lattice": 700}


def _shared_folds(core: Core) -> dict[Chain, bool]:
    """The folds that several results or temporaries read, or that one reads under different names for its indices."""
    uses = collections.defaultdict(set)
    for number, definition in enumerate(with_temporaries(core.results)):
        for node in e.nodes(definition.expr):
            if isinstance(node, Fold):
                uses[node.over, node.operation, len(node.free)].add((number, frozenset(node.free)))
    whole = {result.expr.over for result in core.results if isinstance(result.expr, Fold)}
    return {over: over in whole for (over, *_), found in uses.items() if len(found) > 1}


def with_loops(stage: Stage, change: Callable[[Loop, ScheduledFold | None], Loop]) -> Stage:
    """Change each loop, given the fold that it belongs to."""

    def rule(node: e.Expr) -> e.Expr:
        if isinstance(node, ScheduledFold):
            return replace(node, loops=tuple(change(loop, node) for loop in node.loops))
        return node

    return replace(stage, loops=tuple(change(loop, None) for loop in stage.loops), body=e.rewrite(stage.body, rule))


def _batched(stage: Stage, model: CostModel) -> Stage:
    return with_loops(stage, lambda loop, fold: with_batches(loop, fold, stage, model))


def _with_merges(stage: Stage, options: Options, program: Program, strict: bool) -> Stage:
    """Use guarded merges if asked, or if the lattices would be too large."""
    if options.merge != "guarded":
        try:
            if any(len(loop.streams) for loop in stage.all_loops()):
                count_bodies(stage.body, stage.loops, (), _MOST_BODIES[options.merge])
            return stage
        except TooManyCasesError:
            if options.merge == "lattice" and strict:
                fault = f'merge="lattice" would need more than {_MOST_BODIES["lattice"]} loop bodies here'
                raise KernelError(f'{fault}; use "auto" or "guarded", which grow linearly', program.location) from None
    return with_loops(stage, lambda loop, _: replace(loop, guarded=bool(loop.streams)))


def _tuned(stage: Stage, model: CostModel) -> Stage:
    stage = stage.with_costly(model.machine.worth_a_branch)

    def tuned(loop: Loop, fold: ScheduledFold | None) -> Loop:
        loop = with_steps(unrolled(loop, fold or stage.body, stage, model), fold, stage)
        in_lanes = with_lanes(loop, fold, stage, model)
        loop = in_sweep(loop, in_lanes, fold, stage, model) if stage.sweep else in_lanes
        return with_prefetches(loop, fold, stage, model)

    return with_loops(stage, tuned)


def _in_rounds(launch: Launch, model: CostModel) -> Launch:
    stages = (with_loops(own, partial(with_rounds, launch=launch, model=model)) for own in launch.stages)
    return replace(launch, stages=tuple(stages))


class _Stages:
    """Collects the stages that the results need, each after those that it reads."""

    def __init__(self, search: Search) -> None:
        self.search = search
        self.stages: dict[e.Operand, Stage] = {}

    def require(self, tensor: e.Operand) -> None:
        producer = tensor.producer
        if isinstance(producer, e.Derived):
            self.require(producer.of)
        elif producer and tensor not in self.stages:
            stage = self.stage(tensor, producer)
            assert stage.sweep or not reads_state(stage.body)
            for own in stage.inputs:
                self.require(own)
            self.stages[tensor] = stage

    def stage(self, target: e.Operand, values: Definition) -> Stage:
        choice = self.search.choose(values)
        body, cost, apart, loops, _ = choice.placed
        axes = level_axes(values)
        stage = Stage(target, axes, loops, body, choice.operation, cost - apart, choice.alternatives, choice.top)
        return replace(stage, cost=cost, matrices=choice.matrices, ascends=choice.ascends)


def _target(name: str, definition: Definition) -> e.Operand:
    return stored_as(name, definition).tensor


def _result(name: str, definition: Definition, taken: Container[e.Operand]) -> e.Operand:
    """A result that is a sweep as it stands needs no stage of its own."""
    read = definition.expr
    if not (isinstance(read, e.Access) and read.is_plain and sweep_of(read.tensor)) or read.tensor in taken:
        return _target(name, definition)
    is_whole = (read.free, read.tensor.format) == (definition.axes, definition.format)
    return read.tensor if is_whole else _target(name, definition)


def with_widths(plan: Plan, widths: Mapping[str, int]) -> Plan:
    """The plan with the exact sizes of its loops in lanes, by size name. No bit of a result changes."""

    def fitted(loop: Loop, _: ScheduledFold | None) -> Loop:
        if not (loop.lanes and fittable(loop.lanes)):
            return loop
        name = plan.model.size_name(loop.index)
        return replace(loop, lanes=replace(loop.lanes, trips=ExactSize(name, widths[name])))

    launches = (replace(own, stages=tuple(with_loops(s, fitted) for s in own.stages)) for own in plan.launches)
    return replace(plan, launches=tuple(launches))


def make_plan(program: Program, core: Core, model: CostModel, types: ArgumentTypes, strict: bool) -> Plan:
    """The plan for a typed program. If `strict`, an option that can't be followed is an error."""
    options, estimates, facts = model.options, model.estimates, model.facts
    collected = _Stages(Search(model, core.next_tag, _shared_folds(core), estimates.room(program)))
    tests = [_target(f"outside{number}", gather.out_of_range) for number, gather in enumerate(core.gathers)]
    several = len(core.results) > 1
    results: tuple[e.Operand, ...] = ()
    for number, result in enumerate(core.results, 1):
        results += (_result(f"out{number}" if several else "out", result, results),)
    for tensor in (*tests, *results):
        collected.require(tensor)

    def finished(stage: Stage) -> Stage:
        if stage.matrices:
            return replace(stage, writes_all_once=True)
        if stage.sweep:
            check_options(stage.sweep, options, program.location)
        stage = _with_merges(_batched(shared_out(stage, model), model), options, program, strict)
        stage = with_repeating_rows(with_unordered_reads(stage, model.size_name, facts), model)
        return _tuned(with_method(stage, model), model)

    stages = with_entry_values(list(collected.stages.values()), model)
    stages = with_serial_starts([finished(stage) for stage in with_flags(stages)])
    stages = with_wide_totals(stages, facts, lambda target, values: finished(collected.stage(target, values)))
    launches = [Launch((s,), gather=tests.index(s.target) if s.target in tests else None) for s in stages]
    checked = with_checks(fused(launches, model.size_name), model.size_name)
    ordered = tuple(
        with_watch(with_groups(_in_rounds(launch, model), model), estimates.measured, model.machine.quick_work)
        for launch in with_opened_fibres(checked, model)
    )
    fills, aliases = any(core.fills), aliases_of(ordered, results, model.size_name)
    model.step.cache_clear()  # the plan keeps the model, but not all that the search tried
    huge = frozenset(model.size_names[name] for name, size in estimates.sizes.items() if size > model.machine.huge_size)
    threads = Threads.NEVER if options.parallel == "none" else Threads.AUTO
    return Plan(program, model, ordered, results, core.gathers, types, fills, aliases, huge, threads)
