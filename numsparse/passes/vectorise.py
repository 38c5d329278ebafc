"""Running a dense loop in SIMD lanes, whole tiles first and then a tail.

The loop may hold other loops, as long as their control flow is the same for all lanes. Their accumulators then stay in
vector registers: this is what tiles SpMM and MTTKRP. The planner has made sure that all addresses step by one.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from numsparse.ir import values as v
from numsparse.ir.names import Names
from numsparse.ir.statements import Assign, Block, Do, For, Statement, While, map_blocks, values_of, walk
from numsparse.ir.values import Literal, Load, Name, Value, Var, call


class _Tile:
    """One copy of a loop's body for `count` lanes."""

    def __init__(self, loop: For, count: int, names: Names) -> None:
        self.loop, self.count, self.names = loop, count, names
        self.addresses, self.vectors = {loop.variable}, set[Var]()
        self.sums: dict[Var, Var] = {}
        assignments = [s for s in walk(loop.body) if isinstance(s, Assign) and isinstance(s.target, Var)]
        self.local = {s.target for s in assignments if not s.adds}
        while True:
            known = len(self.addresses) + len(self.vectors)
            for statement in assignments:
                assert isinstance(statement.target, Var)
                if self.is_vector(statement.value) and statement.target in self.local:
                    self.vectors.add(statement.target)
                elif not self.is_vector(statement.value) and self.steps(statement.value):
                    self.addresses.add(statement.target)
            if known == len(self.addresses) + len(self.vectors):
                break

    def steps(self, value: Value) -> bool:
        return not self.addresses.isdisjoint(v.variables(value))

    def is_vector(self, value: Value) -> bool:
        parts = v.subvalues(value)
        return any(
            part in self.vectors if isinstance(part, Var) else isinstance(part, Load) and self.steps(part.index)
            for part in parts
        )

    def spread(self, value: Value) -> Value:
        return self.value(value) if self.is_vector(value) else call("splat", value, self.count)

    def value(self, value: Value) -> Value:
        if not self.is_vector(value):
            return value
        match value:
            case Load(buffer, index):
                return call("load_lanes", buffer, index, self.count)
            case v.Conditional(flag, yes, no) | v.Call("choose", (flag, yes, no)):
                return v.Conditional(flag, self.spread(yes), self.spread(no))
            case v.Call(function, arguments):
                return call("each", Name(function), *map(self.value, arguments))
        return value.with_operands(tuple(map(self.value, value.operands)))

    def stays_narrow(self, addition: Assign) -> bool:
        """Whether the lanes of a sum over this loop each take so few terms that 32 bits will do."""
        inner = (s for loop in walk(self.loop.body) if isinstance(loop, For | While) for s in walk(loop.body))
        is_own = isinstance(addition.target, Var) and addition.target not in self.local
        repeats = any(isinstance(s, Assign) and s.target is addition.target for s in inner)
        return is_own and not repeats and bool(self.loop.lanes and self.loop.lanes.few_tiles)

    def statement(self, statement: Statement) -> Statement:
        if not isinstance(statement, Assign):
            return map_blocks(statement, self.block)
        target, value, adds = statement.target, statement.value, statement.adds
        dtype: np.dtype[np.floating] | None = np.dtype(np.float64) if statement.widens else None
        if statement.widens and self.stays_narrow(statement):
            dtype = np.dtype(np.float32)
        elif statement.widens:
            value = call("np.float64", value)
        if isinstance(target, Load) and self.steps(target.index):
            if target.buffer.dtype.kind == "b":  # type: ignore[attr-defined]
                lane = Var(self.names.claim("lane", lasting=True))
                return For(lane, v.ZERO, Literal(self.count), (Assign(target.buffer[target.index + lane], value),))
            lanes = self.spread(v.Infix("+", target, value) if adds else value)
            return Do(call("store_lanes", target.buffer, target.index, lanes))
        if target in self.vectors:
            return Assign(target, self.value(value) if adds else self.spread(value), adds)
        if adds and isinstance(target, Var) and target not in self.local:
            if target not in self.sums:
                self.sums[target] = Var(self.names.claim(f"{target.name}_lanes", lasting=True), dtype or target.dtype)
            return Assign(self.sums[target], self.value(value), adds)
        if adds and isinstance(target, Load):
            return Assign(target, call("total", self.spread(value)), adds)
        return statement

    def block(self, block: Block) -> Block:
        return tuple(map(self.statement, block))

    def over(self, start: Value, stop: Value, note: str) -> Block:
        """The tiles of a range, with the sums that they add to."""
        body = self.block(self.loop.body)
        # -0.0 is the one number that adding leaves every float unchanged, so LLVM drops it from a single tile.
        zeros = (
            Assign(lanes, call("splat", v.typed_literal(-0.0, lanes.dtype), self.count)) for lanes in self.sums.values()
        )
        totals = (Assign(scalar, call("total", lanes), adds=True) for scalar, lanes in self.sums.items())
        return (*zeros, For(self.loop.variable, start, stop, body, Literal(self.count), note), *totals)


def _is_uniform(loop: For, tile: _Tile) -> bool:
    """Whether the lanes agree on every branch, and all that outlives an iteration is a float sum or a flag."""
    for statement in walk(loop.body):
        if isinstance(statement, Assign):
            outer = isinstance(statement.target, Var) and statement.target not in tile.local
            if outer and statement.target.dtype.kind != "f":  # type: ignore[union-attr]
                return False
        elif any(tile.is_vector(value) or tile.steps(value) for value in values_of(statement)):
            return False
    return True


def _vectorised(loop: For, names: Names) -> Block:
    lanes, scalar = loop.lanes, replace(loop, lanes=None)
    assert lanes
    tile = _Tile(loop, lanes.width, names)
    if lanes.width < 2 or not _is_uniform(loop, tile):
        return (scalar,)
    note = f"{lanes.width} lanes"
    if lanes.trips and lanes.trips.value == lanes.width:
        return tile.over(loop.start, loop.start + lanes.width, note)
    edge = Var(names.claim(f"{loop.variable.name}_tiled", lasting=True))
    tail = lanes.trips.value % lanes.width if lanes.trips else None
    rest = (loop.stop - loop.start) % lanes.width if tail is None else Literal(tail)
    tiles = (Assign(edge, loop.stop - rest), *tile.over(loop.start, edge, note))
    if tail is None or tail == 1:
        return (*tiles, replace(scalar, start=edge, note="the tail"))
    return (*tiles, *(_Tile(loop, tail, names).over(edge, edge + rest, "the tail") if tail else ()))


def vectorise(block: Block, names: Names) -> Block:
    """Tile each loop that the plan marks."""
    result: list[Statement] = []
    for statement in block:
        if isinstance(statement, For) and statement.lanes:
            result += _vectorised(statement, names)
        else:
            result.append(map_blocks(statement, lambda inner: vectorise(inner, names)))
    return tuple(result)
