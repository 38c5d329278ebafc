"""The pipeline: Program -> typed Program -> Plan -> loop IR -> passes -> source."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from numsparse.backend.numba.imports import RESERVED
from numsparse.backend.numba.loader import PrintedModule
from numsparse.ir.names import Names
from numsparse.ir.statements import Procedure, assigned
from numsparse.ir.verify import verify
from numsparse.lower.host import Module, lower
from numsparse.passes.collapse import collapse_loops
from numsparse.passes.dead_code import inline_temporaries, remove_dead
from numsparse.passes.distribute import distribute
from numsparse.passes.polling import poll_for_interrupts
from numsparse.passes.release import release_arrays
from numsparse.passes.unroll import unroll_and_jam
from numsparse.passes.vectorise import vectorise
from numsparse.plan.plan import Plan


def _plain(body: Procedure) -> Procedure:
    return replace(body, body=inline_temporaries(remove_dead(distribute(body.body))))


def _tuned(body: Procedure, module: Module) -> Procedure:
    taken = (var.name for var in (*body.own, *body.shared, *assigned(body.body)))
    names = Names((*RESERVED, *module.functions, *taken))
    loops = vectorise(unroll_and_jam(collapse_loops(body.body), names), names)
    return replace(body, body=poll_for_interrupts(loops, module.slow))


def generate(plan: Plan, scalar_types: dict[str, Any], tuned: bool = True) -> PrintedModule:
    """The source for a plan. Without `tuned`, the loops are left as they were lowered, which reads more easily."""
    module = lower(plan, scalar_types, RESERVED)
    bodies = [_tuned(body, module) if tuned else body for body in map(_plain, module.bodies)]
    for body in bodies:
        verify(body)
    return PrintedModule.of(replace(module, driver=release_arrays(module.driver, bodies), bodies=tuple(bodies)))
