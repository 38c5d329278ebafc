"""Mapping loops cyclically onto grids of processors. `tile`, `grid` and `partition="cyclic"` are all this one pass."""

from __future__ import annotations

import functools
import operator

from numsparse.ir.statements import Assign, Block, Distributed, For, TileRange
from numsparse.ir.values import ONE, ZERO, Literal, Value, least, lift


def _cells(share: TileRange) -> Value:
    return functools.reduce(operator.mul, map(lift, share.grid), ONE)


def _wrapped(dealt: Distributed) -> Block:
    """Processor `id` of `n` starts at `start + tile * id` and steps by `tile * n`.

    On a grid `n0, n1, ...` the linear id is `id0 * n1 + id1` and so on, and the grids of several loops nest in the same
    way, the last varying fastest.
    """
    body = dealt.body
    faster: Value = ONE
    outermost = next((share for share in dealt.shares if share.grid), None)
    for share in reversed(dealt.shares):
        cells, tile = _cells(share), Literal(share.tile)
        own = dealt.processor // faster
        own = ZERO if not share.grid else own if share is outermost else own % cells
        inside = (Assign(share.high, least(share.low + tile, share.stop)), *body)
        note = "this processor's tiles" if share.grid else "tiles"
        body, faster = (
            (For(share.low, share.start + tile * own, share.stop, inside, tile * cells, note),),
            faster * cells,
        )
    return body


def distribute(block: Block) -> Block:
    """Define the ranges that each `Distributed` statement refers to."""
    return tuple(
        inner for outer in block for inner in (_wrapped(outer) if isinstance(outer, Distributed) else (outer,))
    )
