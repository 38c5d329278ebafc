"""The whole pipeline. Each step is a pure function between frozen values.

function --trace--> Program --type--> Program --normalise--> Core --plan--> Plan --lower--> Module --print--> source

The front end traces a function once. `calls/variants.py` types its program for a call, and the rest is here.
"""

from collections.abc import Collection, Mapping, Sequence

from numsparse.backend.numba.printer import PrintedModule, print_module
from numsparse.backend.numba.spelling import RESERVED
from numsparse.host.statements import Module
from numsparse.host.verify import verify_module
from numsparse.lower.host import lower
from numsparse.notation.program import Program
from numsparse.passes.base import Pass
from numsparse.passes.collapse import collapse_loops
from numsparse.passes.dead_code import inline_temporaries, remove_dead
from numsparse.passes.distribute import distribute
from numsparse.passes.in_place import writing_in_place
from numsparse.passes.lifetimes import drop_unused_parameters, free_arrays
from numsparse.passes.merges import lower_merges
from numsparse.passes.patterns import copy_while_checking
from numsparse.passes.polling import poll_for_interrupts
from numsparse.passes.rounds import take_rounds
from numsparse.passes.runs import append_runs
from numsparse.passes.single_steps import drop_single_steps
from numsparse.passes.unroll import unroll_and_jam
from numsparse.passes.vectorise import vectorise
from numsparse.plan.plan import ArgumentTypes, Plan
from numsparse.plan.planner import make_plan, with_widths
from numsparse.plan.search.cost import CostModel
from numsparse.transform.normalise import reduce_to_core

PASSES: tuple[Pass, ...] = (
    distribute,
    lower_merges,
    remove_dead,
    inline_temporaries,
    drop_single_steps,
    append_runs,
    collapse_loops,
    unroll_and_jam,
    take_rounds,
    vectorise,
    copy_while_checking,
    poll_for_interrupts,
    drop_unused_parameters,
    free_arrays,
)
# Without the passes that only tune, the loops read more easily.
_TUNING = PASSES[PASSES.index(append_runs) : PASSES.index(drop_unused_parameters)]
PLAIN_PASSES = tuple(own for own in PASSES if own not in _TUNING)


def compile_program(
    program: Program, model: CostModel, types: ArgumentTypes, strict: bool
) -> tuple[Plan, PrintedModule]:
    """The plan and source of a typed program. If `strict`, an option that can't be followed is an error."""
    core = reduce_to_core(program, model.facts.empty, model.assumes_finite)
    plan = make_plan(program, core, model, types, strict)
    return plan, generate(plan)


def fit_to_widths(plan: Plan, widths: Mapping[str, int]) -> tuple[Plan, PrintedModule]:
    """The same plan and new source, for exact sizes of its loops in SIMD lanes."""
    fitted = with_widths(plan, widths)
    return fitted, generate(fitted)


def generate(plan: Plan, passes: Sequence[Pass] = PASSES) -> PrintedModule:
    return print_module(verify_module(_lowered(plan, passes)))


def generate_in_place(plan: Plan, wanted: Mapping[int, Collection[str]]) -> PrintedModule:
    """The source for `writing_in_place`, which copies no pattern."""
    module = _lowered(plan, [own for own in PASSES if own is not copy_while_checking])
    return print_module(verify_module(writing_in_place(module, plan, wanted)))


def _lowered(plan: Plan, passes: Sequence[Pass]) -> Module:
    module = lower(plan, RESERVED)
    for run in passes:
        module = run(module)
    return module
