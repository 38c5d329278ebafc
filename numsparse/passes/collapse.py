"""Running straight through a level's positions where nothing depends on the fibre that they belong to."""

from numsparse.ir.names import Names
from numsparse.ir.statements import Block, For, Unrolling, VectorHint, walk
from numsparse.ir.values import ONE, Load
from numsparse.passes.base import on_each


@on_each(For, inner_first=True)
def collapse_loops(outer: For, names: Names) -> Block | None:
    """Join a loop over parents with the loop over each one's children. Checked positions ascend, so none is lost."""
    if not (len(outer.body) == 1 and isinstance(inner := outer.body[0], For)):
        return None
    if not (isinstance(inner.start, Load) and outer.step == inner.step == ONE) or outer.lanes or inner.lanes:
        return None
    pos, parent = inner.start.buffer, outer.variable
    consecutive = (inner.start, inner.stop) == (pos[parent], pos[parent + 1])
    if not consecutive or any(parent in statement.reads for statement in walk(inner.body)):
        return None
    note, unrolling = f"{inner.note}, all fibres as one", inner.unrolling
    lanes = VectorHint(unrolling.joined_lanes) if unrolling.joined_lanes else None
    unrolling = Unrolling(short=True) if lanes else Unrolling(unrolling.jam)
    return (For(inner.variable, pos[outer.start], pos[outer.stop], inner.body, ONE, note, lanes, unrolling),)
