"""Letting Ctrl-C through: each loop that can run long polls a flag."""

from dataclasses import replace

from numsparse.ir.intrinsics import INTERRUPTED
from numsparse.ir.names import Names
from numsparse.ir.statements import Block, For, If, Return, Statement, Status, While, user_functions, walk
from numsparse.ir.values import Literal
from numsparse.passes.base import on_each

_POLL = If(INTERRUPTED(), (Return(Status.INTERRUPTED),))


def _is_unbounded(statement: Statement) -> bool:
    if isinstance(statement, For):
        return not (isinstance(statement.stop, Literal) or statement.unrolling.seldom)
    return isinstance(statement, While)


@on_each(Statement, inner_first=True)
def poll_for_interrupts(loop: Statement, names: Names) -> Block | None:
    """Poll in loops that hold other loops, run up to a huge size, or call a user's function that may loop."""
    if not isinstance(loop, For | While):
        return None
    is_long = _is_unbounded(loop) and (any(map(_is_unbounded, walk(loop.body))) or any(var.huge for var in loop.reads))
    polls = is_long or any(function.may_run_long for function in user_functions(loop.body))
    return (replace(loop, body=(_POLL, *loop.body)),) if polls else None
