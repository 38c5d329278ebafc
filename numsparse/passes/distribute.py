"""Mapping loops cyclically onto grids of processors. `tile`, `grid` and `partition="cyclic"` are all this one pass."""

import math

from numsparse.ir.names import Names
from numsparse.ir.statements import Assign, Block, Distributed, For
from numsparse.ir.values import ONE, ZERO, Literal, Value, least
from numsparse.passes.base import on_each


@on_each(Distributed)
def distribute(loops: Distributed, names: Names) -> Block:
    """Define the loops' ranges. Processor `id` of `n` starts at `start + tile * id` and steps by `tile * n`.

    On a grid `n0, n1, ...` the linear id is `id0 * n1 + id1` and so on, and the grids of several loops nest in the same
    way, the last varying fastest.
    """
    body = loops.body
    faster: Value = ONE
    outermost = next((span for span in loops.ranges if span.grid), None)
    for span in reversed(loops.ranges):
        cells, tile = math.prod(span.grid, start=ONE), Literal(span.tile)
        own = loops.processor // faster
        own = ZERO if not span.grid else own if span is outermost else own % cells
        inside = (Assign(span.high, least(span.low + tile, span.stop)), *body)
        note = "this processor's tiles" if span.grid else "tiles"
        body = (For(span.low, span.start + tile * own, span.stop, inside, tile * cells, note),)
        faster *= cells
    return body
