"""Running a loop in SIMD lanes, whole tiles first and then a tail.

The loop may hold other loops, as long as their bounds are the same for all lanes. Their accumulators then stay in
vector registers: this is what tiles SpMM and MTTKRP.

A loop of a large call gives the same bits whether or not its size is known. So this pass, and not LLVM, says which
products are fused with a sum, and each way of tiling combines its lanes in the same order.
"""

from collections.abc import Set
from dataclasses import replace

from numsparse import algebra
from numsparse.ir import values as v
from numsparse.ir.names import Names
from numsparse.ir.statements import Assign, Block, For, If, Statement, Unrolling, VectorHint, map_blocks
from numsparse.ir.types import INDEX, number
from numsparse.ir.values import Literal, Op, Value, Var
from numsparse.passes.base import on_bodies
from numsparse.passes.reductions import neutral
from numsparse.passes.tile import NoLanesError, Tile
from numsparse.passes.variation import Variation

_FEW_STEPS = Unrolling(short=True)


def _fold(operation: algebra.Operation, total: Var, term: Value) -> Statement:
    # The IR's `+=` doesn't wrap integers of less than 64 bits.
    if operation == algebra.ADD and (total.dtype.kind in "fc" or total.dtype.itemsize == 8):
        return Assign(total, v.as_term(term, total), adds=True)
    return Assign(total, Op(operation, (total, term), total.type))


def start_totals(tile: Tile) -> Block:
    return tuple(Assign(lanes, tile.splat(neutral(own, lanes.dtype))) for own, lanes in tile.totals.values())


def end_totals(tile: Tile) -> Block:
    totals = tile.totals.items()
    return tuple(_fold(own, into, Op(own, (lanes,), number(lanes.dtype))) for into, (own, lanes) in totals)


def _as_tail(loop: For, start: Value, tail: Tile, whole: Tile, active: Value) -> Block:
    """One tile, whose `active` totals join those of the whole tiles before it, lane by lane."""
    body = [Assign(loop.variable, start), *start_totals(tail), *tail.body]
    for target, (operation, lanes) in tail.totals.items():
        into = whole.totals[target][1]
        body.append(
            _fold(operation, into, Op(v.FIRST_LANES, (lanes, active, neutral(operation, into.dtype)), into.type))
        )
    return tuple(body)


def _tiled(loop: For, lanes: VectorHint, masks_tail: bool, outer: Set[Var], names: Names) -> Block:
    variation = Variation(loop, outer)
    if lanes.count < 2 or loop.step != v.ONE or not (lanes.independent or variation.steps_are_independent):
        raise NoLanesError

    def tile(count: int, active: Value | None = None) -> Tile:
        return Tile(variation, count, names, lanes.few_tiles, active)

    whole, note = tile(lanes.count), ", ".join(filter(None, (loop.note, f"{lanes.count} lanes")))
    unrolling = Unrolling(short=loop.unrolling.short)
    tiles = For(
        loop.variable, loop.start, loop.start + lanes.count, whole.body, Literal(lanes.count), note, None, unrolling
    )
    if (loop.stop - loop.start) == Literal(lanes.count) or (lanes.trips and lanes.trips.value == lanes.count):
        return *start_totals(whole), tiles, *end_totals(whole)
    edge = Var(names.claim(f"{loop.variable.name}_tiled", lasting=True))
    if loop.safe_stop != v.ZERO:
        # The last tile always runs, and loads whole vectors, so a short fibre takes no branch on its length.
        left = loop.stop - edge
        whole_tail, masked = (_as_tail(loop, edge, tile(lanes.width, own), whole, left) for own in (None, left))
        last = If(edge + lanes.width <= loop.safe_stop, whole_tail, masked, note="the tail runs on")
        start = Assign(edge, loop.start + Op(algebra.AND, (loop.stop - 1 - loop.start, Literal(-lanes.width)), INDEX))
        steps = start, *start_totals(whole), replace(tiles, stop=loop.stop - lanes.width), last, *end_totals(whole)
        return (If(loop.start < loop.stop, steps),)
    known = lanes.trips.value % lanes.width if lanes.trips else None
    trips = loop.stop if loop.start == v.ZERO else v.greatest(loop.stop - loop.start, v.ZERO)
    rest = trips % lanes.width if known is None else Literal(known)
    block = Assign(edge, loop.stop - rest), *start_totals(whole), replace(tiles, stop=edge)
    if not masks_tail:
        return (
            *block,
            *end_totals(whole),
            For(loop.variable, edge, loop.stop, loop.body, v.ONE, "the tail", None, _FEW_STEPS),
        )
    if known == 0:
        return *block, *end_totals(whole)
    # A single lane would be a plain number, which no product is fused with.
    tail = tile(max(known, 2), v.ONE if known == 1 else None) if known else tile(lanes.width, loop.stop - edge)
    rest_in_lanes = _as_tail(loop, edge, tail, whole, tail.active or Literal(tail.count))
    return *block, If(edge < loop.stop, rest_in_lanes, note="the tail"), *end_totals(whole)


def _vectorised(block: Block, defined: Set[Var], names: Names) -> Block:
    result: list[Statement] = []
    outer = set(defined)
    for statement in block:
        if isinstance(statement, For) and (statement.lanes or statement.unrolling.lanes):
            hint = statement.lanes or VectorHint(statement.unrolling.lanes)
            try:
                result += _tiled(statement, hint, bool(hint.bound) or not statement.lanes, outer, names)
                continue
            except NoLanesError:
                pass
        result.append(map_blocks(statement, lambda inner: _vectorised(inner, outer, names)))
        outer.update(() if statement.nests else statement.sets)
    return tuple(result)


@on_bodies
def vectorise(block: Block, names: Names) -> Block:
    """Tile each loop that the plan marks, unless its steps depend on each other or its body has no form in lanes."""
    return _vectorised(block, set(), names)
