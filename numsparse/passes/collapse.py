"""Running straight through a level's positions where nothing depends on the fibre that they belong to."""

from __future__ import annotations

from numsparse.ir.statements import Block, For, Statement, map_blocks, reads, walk
from numsparse.ir.values import ONE, Load

_LONG_JAM = 8


def _collapsed(outer: Statement) -> Statement:
    if not (isinstance(outer, For) and len(outer.body) == 1 and isinstance(inner := outer.body[0], For)):
        return outer
    if not (isinstance(inner.start, Load) and outer.step == inner.step == ONE) or outer.lanes or inner.lanes:
        return outer
    pos, parent = inner.start.buffer, outer.variable
    consecutive = (inner.start, inner.stop) == (pos[parent], pos[parent + 1])
    if not consecutive or any(parent in set(reads(statement)) for statement in walk(inner.body)):
        return outer
    jam = _LONG_JAM if inner.jam > 1 else 1
    note = f"{inner.note}, all fibres as one"
    return For(inner.variable, pos[outer.start], pos[outer.stop], inner.body, note=note, jam=jam)


def collapse_loops(block: Block) -> Block:
    """Join a loop over parents with the loop over each one's children. Checked positions ascend, so none is lost."""
    return tuple(_collapsed(map_blocks(statement, collapse_loops)) for statement in block)
