"""Appending all the entries of a fibre at once: one test for room, and copies in SIMD lanes."""

from dataclasses import replace

from numsparse import algebra
from numsparse.ir.intrinsics import COPY_INDICES, COPY_VALUES
from numsparse.ir.names import Names
from numsparse.ir.statements import Assign, Block, Do, For, If, Return, Statement, Status, Unrolling
from numsparse.ir.types import Buffer, Use
from numsparse.ir.values import ONE, ZERO, Load, Op, Value, Var, greatest, substitute, variables
from numsparse.passes.base import on_each


def _copy(store: Load, value: Value, position: Var, run: tuple[Value, Value, Value]) -> Do | None:
    """The copy that does the work of a store, if it takes an element of an input or a row, plus any offset."""
    target = store.buffer
    shift: Value = ZERO
    assert isinstance(target.type, Buffer)
    if target.type.holds_indices and isinstance(value, Op) and value.operator in (algebra.ADD, algebra.SUBTRACT):
        shift, value = value.operands[1] * (1 if value.operator == algebra.ADD else -1), value.operands[0]
    match value:
        case Load((Var(type=Buffer(use=Use.INPUT | Use.SCRATCH) as kind) as origin, index)) if index is position:
            if position not in variables(shift) and kind.holds_indices == target.type.holds_indices:
                arguments = target, store.index, origin, *run
                return Do(COPY_INDICES(*arguments, shift) if kind.holds_indices else COPY_VALUES(*arguments))
    return None


@on_each(For)
def append_runs(loop: For, names: Names) -> Block | None:
    """Rewrite a loop in which every step stores at `n`, and then adds 1 to that."""
    *steps, last = loop.body
    if not (loop.unrolling.appends and isinstance(last, Assign) and last.adds and last.value == ONE):
        return None
    n, count, position = last.target, Var(names.claim("count")), loop.variable
    room: Value = ZERO
    known: dict[Var, Value] = {}
    copies: list[Statement] = []
    rest: list[Statement] = []
    for step in steps:
        match step:
            case If(Op(algebra.GREATER_EQUAL, (first, room)), (Return(Status.MISCOUNTED),) as stop, ()) if first is n:
                copies.append(If(n + count > room, stop))
            case Assign(Var() as var, value, adds=False) if n not in step.reads:
                known[var] = substitute(value, known)
                rest.append(step)
            case Assign(Load((buffer, index)) as store, value, adds=False) if index is n and n not in variables(value):
                if copy := _copy(store, substitute(value, known), position, (loop.start, count, room)):
                    copies.append(copy)
                else:
                    rest.append(Assign(buffer[n + (position - loop.start)], value))
            case _:
                return None
    if room == ZERO:
        return None
    needed: list[Statement] = []
    for step in reversed(rest):
        if not step.sets or any(step.sets[0] in later.reads for later in needed):
            needed.insert(0, step)
    computed = [replace(loop, body=tuple(needed), unrolling=Unrolling(short=loop.unrolling.short))] * bool(needed)
    return Assign(count, greatest(loop.stop - loop.start, ZERO)), *copies, *computed, Assign(n, count, adds=True)
