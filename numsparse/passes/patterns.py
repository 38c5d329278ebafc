"""Copying an operand's pattern in the pass that checks it, so that its coordinates are read only once."""

from dataclasses import replace

from numsparse.host import statements as h
from numsparse.ir import intrinsics
from numsparse.ir.intrinsics import COPY_INDICES, LENGTH, UNTIDY_AS_COPIED
from numsparse.ir.statements import Assign, Block, Do, If, Statement
from numsparse.ir.values import ZERO, Op, variables


def _copying(check: Statement, copy: h.CopyStructure) -> Block | None:
    """What replaces a statement, if it is a chunk's check of the rows that are to be copied."""
    match check:
        case If(Op(_, (unchecked, Op(intrinsics.ROWS_UNTIDY, given))), refusal, ()):
            (pos, crd, lo, hi, *_), (new_pos, new_crd, *_) = given, copy.outputs
            if [own.name for own in variables(pos, crd)] == [own.name for own in variables(*copy.arrays)]:
                trusted = COPY_INDICES(new_crd, pos[lo], crd, pos[lo], pos[hi] - pos[lo], pos[hi], 0)
                either = If(unchecked, (If(UNTIDY_AS_COPIED(new_crd, *given), refusal),), (Do(trusted),))
                return either, Do(COPY_INDICES(new_pos, lo + 1, pos, lo + 1, hi - lo, hi + 1, 0))
    return None


def _joined(launch: h.Launch, copy: h.CopyStructure) -> Block | None:
    body = launch.body
    for place, statement in enumerate(body.body):
        if copying := _copying(statement, copy):
            pos, crd, values = copy.outputs
            steps = *body.body[:place], *copying, *body.body[place + 1 :]
            rooms = {pos: LENGTH(copy.arrays[0]), crd: LENGTH(values)}
            return (
                *(h.Allocate((own,), copy.owner, h.Purpose.TARGET, rooms[own], h.Contents.ANYTHING) for own in rooms),
                Assign(pos[0], ZERO),
                replace(launch, body=replace(body, shared=(*body.shared, pos, crd), body=steps)),
                h.TrimRows((crd, values), copy.owner, pos, (crd, values)),
            )
    return None


def copy_while_checking(module: h.Module) -> h.Module:
    """Move each copy of compressed rows into the launch before it, if that checks the same rows."""
    host: list[Statement] = []
    for step in module.host:
        if isinstance(step, h.CopyStructure) and isinstance(host[-1], h.Launch) and (both := _joined(host[-1], step)):
            host[-1:] = both
        else:
            host.append(step)
    return replace(module, host=tuple(host))
