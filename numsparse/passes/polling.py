"""Letting Ctrl-C through: each loop that can run long polls a flag."""

from __future__ import annotations

from dataclasses import replace

from numsparse.algebra import Operation
from numsparse.ir.intrinsics import INTERRUPTED
from numsparse.ir.names import Names
from numsparse.ir.statements import Block, For, If, Return, Statement, Status, While, map_blocks, walk
from numsparse.ir.values import Literal, Op, Value, subvalues
from numsparse.passes.base import on_bodies

_POLL = If(INTERRUPTED(), (Return(Status.INTERRUPTED),))


def _is_unbounded(statement: Statement) -> bool:
    return isinstance(statement, While) or (isinstance(statement, For) and not isinstance(statement.stop, Literal))


def _may_loop(value: Value) -> bool:
    function = isinstance(value, Op) and isinstance(value.operator, Operation) and value.operator.function
    return bool(function and function.may_run_long)


def _polled(statement: Statement) -> Statement:
    loop = map_blocks(statement, lambda block: tuple(map(_polled, block)))
    if not isinstance(loop, For | While):
        return loop
    inside = list(walk(loop.body))
    is_long = _is_unbounded(loop) and (any(map(_is_unbounded, inside)) or any(var.huge for var in loop.reads))
    if is_long or any(_may_loop(part) for inner in inside for part in subvalues(*inner.values)):
        return replace(loop, body=(_POLL, *loop.body))
    return loop


@on_bodies
def poll_for_interrupts(block: Block, names: Names) -> Block:
    """Poll in loops that hold other loops, run up to a huge size, or call a user's function that may loop."""
    return tuple(map(_polled, block))
