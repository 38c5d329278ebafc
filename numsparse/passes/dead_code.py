"""Removing what nothing uses, and writing out temporaries that are used once."""

import collections
import functools
from dataclasses import replace

from numsparse.ir import statements as s
from numsparse.ir.names import Names
from numsparse.ir.types import Use
from numsparse.ir.values import ONE, ZERO, Load, Var, greatest, negate, substitute
from numsparse.passes.base import on_bodies


def _written(statement: s.Statement) -> Var | None:
    """The variable or scratch buffer that a statement exists to set."""
    match statement:
        case s.Assign(Var() as target):
            return target
        case s.Assign(Load((Var(use=Use.SCRATCH) as buffer, _))):
            return buffer
    return None


def _in_one_step(loop: s.For) -> s.Statement:
    """A loop that doesn't use its variable. If it does more than count, LLVM may still find its sum."""
    match loop.body:
        case (s.Assign(Var() as count, term, adds=True),) if term == loop.step == ONE:
            return s.Assign(count, greatest(loop.stop - loop.start, ZERO), adds=True)
    return replace(loop, unrolling=replace(loop.unrolling, short=False))


def _needed(block: s.Block, live: set[Var], loops: set[int], in_needed_loop: bool) -> s.Block:
    """The statements that matter, given the live variables and loops, to which it adds."""
    kept: list[s.Statement] = []
    for original in reversed(block):
        statement = original
        if isinstance(statement, s.For | s.While):
            body = _needed(statement.body, live, loops, id(statement) in loops)
            if not body:
                continue
            loops.add(id(statement))
            statement = replace(statement, body=body)
            if isinstance(statement, s.For) and statement.variable not in live:
                statement = _in_one_step(statement)
        elif isinstance(statement, s.If):
            body, otherwise = (_needed(inner, live, loops, in_needed_loop) for inner in statement.blocks)
            if not body and not otherwise:
                continue
            condition = statement.condition
            statement = s.If(condition, body, otherwise) if body else s.If(negate(condition), otherwise)
        elif isinstance(statement, s.Jump):
            if not in_needed_loop:
                continue
        elif (target := _written(statement)) and target not in live:
            continue
        live.update(original.reads)
        kept.append(statement)
    return tuple(reversed(kept))


@on_bodies
def remove_dead(block: s.Block, names: Names) -> s.Block:
    """Drop assignments, branches and loops whose effects nothing reads."""
    live: set[Var] = set()
    loops: set[int] = set()
    while True:
        before = len(live) + len(loops)
        kept = _needed(block, live, loops, False)
        if len(live) + len(loops) == before:
            return kept


@on_bodies
def inline_temporaries(block: s.Block, names: Names) -> s.Block:
    """Write a temporary's value in place of its only use, if that is in the same block and nothing changes between."""
    uses = collections.Counter(var for statement in s.walk(block) for var in statement.reads)
    sets = collections.Counter(var for one in s.walk(block) if isinstance(one, s.Assign) for var in one.sets)

    def visit(statements: s.Block) -> s.Block:
        waiting: dict[Var, tuple[int, s.Assign]] = {}
        result: dict[int, s.Statement] = {}
        for number, statement in enumerate(statements):
            statement = s.map_blocks(statement, visit)
            if not isinstance(statement, s.While) and (ready := [var for var in statement.reads if var in waiting]):
                values = {var: waiting[var][1].value for var in ready}
                for var in ready:
                    del result[waiting.pop(var)[0]]
                (statement,) = s.map_values((statement,), functools.partial(substitute, replacements=values))
            if changed := waiting and {var for var in s.assigned((statement,)) if sets[var] > 1}:
                waiting = {var: pair for var, pair in waiting.items() if changed.isdisjoint(pair[1].reads)}
            match statement:
                case s.Assign(Var(temporary=True) as target) if uses[target] == 1:
                    if all(var.use in (None, Use.INPUT) for var in statement.reads):
                        waiting[target] = number, statement
            result[number] = statement
        return tuple(result.values())

    return visit(block)
