"""Removing what nothing uses, and writing out temporaries that are used once."""

from __future__ import annotations

import collections
from dataclasses import replace

from numsparse.ir.statements import (
    Assign,
    Block,
    For,
    If,
    Jump,
    Statement,
    While,
    assigned,
    blocks_of,
    map_blocks,
    map_values,
    reads,
    walk,
)
from numsparse.ir.values import Kind, Load, Var, negate, substitute, variables


def _written(statement: Statement) -> Var | None:
    """The variable or scratch buffer that a statement exists to set."""
    if not isinstance(statement, Assign):
        return None
    target = statement.target
    if isinstance(target, Load):
        return target.buffer if isinstance(target.buffer, Var) and target.buffer.kind is Kind.SCRATCH else None
    return target if isinstance(target, Var) else None


def _needed(block: Block, live: set[Var], loops: set[int], in_needed_loop: bool) -> Block:
    """The statements that matter, given the live variables and loops, to which it adds."""
    kept: list[Statement] = []
    for statement in reversed(block):
        if isinstance(statement, For | While):
            body = _needed(statement.body, live, loops, id(statement) in loops)
            if not body:
                continue
            loops.add(id(statement))
            statement = replace(statement, body=body)
            if isinstance(statement, For) and statement.variable not in live:
                statement = replace(statement, short=False)  # LLVM can do a loop that only counts in one step
        elif isinstance(statement, If):
            body, otherwise = (_needed(inner, live, loops, in_needed_loop) for inner in blocks_of(statement))
            if not body and not otherwise:
                continue
            statement = If(statement.condition, body, otherwise) if body else If(negate(statement.condition), otherwise)
        elif isinstance(statement, Jump):
            if not in_needed_loop:
                continue
        elif (target := _written(statement)) and target not in live:
            continue
        live.update(reads(statement))
        kept.append(statement)
    return tuple(reversed(kept))


def remove_dead(block: Block) -> Block:
    """Drop assignments, branches and loops whose effects nothing reads."""
    live: set[Var] = set()
    loops: set[int] = set()
    while True:
        before = len(live) + len(loops)
        kept = _needed(block, live, loops, False)
        if len(live) + len(loops) == before:
            return kept


def inline_temporaries(block: Block) -> Block:
    """Write a temporary's value in place of its only use, if that is in the same block and nothing changes between."""
    uses = collections.Counter(var for statement in walk(block) for var in reads(statement))

    sets = collections.Counter(s.target for s in walk(block) if isinstance(s, Assign) and isinstance(s.target, Var))

    def visit(statements: Block) -> Block:
        waiting: dict[Var, int] = {}
        result: list[Statement | None] = []
        for statement in statements:
            statement = map_blocks(statement, visit)
            ready = [var for var in reads(statement) if var in waiting and not isinstance(statement, While)]
            if ready:
                values = {var: result[waiting[var]].value for var in ready}  # type: ignore[union-attr]
                for var in ready:
                    result[waiting.pop(var)] = None
                (statement,) = map_values((statement,), lambda value, values=values: substitute(value, values))  # type: ignore[misc]
            changed = {var for var in assigned((statement,)) if sets[var] > 1}
            for var, place in list(waiting.items()) if changed else ():
                if changed.intersection(reads(result[place])):  # type: ignore[arg-type]
                    del waiting[var]
            if isinstance(statement, Assign) and _is_movable(statement) and uses[statement.target] == 1:  # type: ignore[index]
                waiting[statement.target] = len(result)  # type: ignore[index]
            result.append(statement)
        return tuple(filter(None, result))

    return visit(block)


def _is_movable(statement: Assign) -> bool:
    target = statement.target
    stable = all(var.kind not in (Kind.OUTPUT, Kind.SCRATCH) for var in variables(statement.value))
    return isinstance(target, Var) and target.kind is Kind.TEMPORARY and stable
