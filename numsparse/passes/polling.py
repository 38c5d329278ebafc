"""Letting Ctrl-C through: each loop that can run long polls a flag."""

from __future__ import annotations

from collections.abc import Container
from dataclasses import replace

from numsparse.ir.statements import Block, For, If, Return, Statement, While, map_blocks, reads, values_of, walk
from numsparse.ir.values import Call, Literal, Name, call, subvalues

_POLL = If(call("interrupted"), (Return(Name("INTERRUPTED")),))


def _is_unbounded(statement: Statement) -> bool:
    return isinstance(statement, While) or (isinstance(statement, For) and not isinstance(statement.stop, Literal))


def _can_run_long(loop: For | While, slow: Container[str]) -> bool:
    inside = list(walk(loop.body))
    parts = (part for statement in inside for value in values_of(statement) for part in subvalues(value))
    if any(isinstance(part, Call) and part.function in slow for part in parts):
        return True
    return _is_unbounded(loop) and (any(map(_is_unbounded, inside)) or any(var.name in slow for var in reads(loop)))


def poll_for_interrupts(block: Block, slow: Container[str]) -> Block:
    """Poll in loops that hold other loops, run up to a `slow` size, or call a `slow` function."""
    result = []
    for statement in block:
        statement = map_blocks(statement, lambda inner: poll_for_interrupts(inner, slow))
        if isinstance(statement, For | While) and _can_run_long(statement, slow):
            statement = replace(statement, body=(_POLL, *statement.body))
        result.append(statement)
    return tuple(result)
