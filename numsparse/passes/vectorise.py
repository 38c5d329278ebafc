"""Running a dense loop in SIMD lanes, whole tiles first and then a tail.

The loop may hold other loops, as long as their control flow is the same for all lanes. Their accumulators then stay in
vector registers: this is what tiles SpMM and MTTKRP. The planner has made sure that all addresses step by one.
"""

from dataclasses import replace

from numsparse import algebra
from numsparse.ir import values as v
from numsparse.ir.names import Names
from numsparse.ir.statements import Assign, Block, For, Statement, While, rewrite, walk
from numsparse.ir.types import FLAG, number
from numsparse.ir.values import Literal, Load, Op, Value, Var
from numsparse.passes.base import on_each


def _total(lanes: Value, into: Var | Load) -> Statement:
    return Assign(into, v.as_term(Op(v.TOTAL, (lanes,), number(lanes.dtype)), into), adds=True)


class _Tile:
    """One copy of a loop's body for `count` lanes. `vectors` and `sums` give the lanes of inner and outer variables."""

    def __init__(self, loop: For, count: int, names: Names) -> None:
        self.loop, self.count, self.names = loop, count, names
        self.addresses = {loop.variable}
        self.vectors: dict[Var, Var] = {}
        self.sums: dict[Var, Var] = {}
        assignments = [(var, s) for s in walk(loop.body) if isinstance(s, Assign) for var in s.sets]
        self.local = {var for var, statement in assignments if not statement.adds}
        known = -1
        while known < (known := len(self.addresses) + len(self.vectors)):
            for var, statement in assignments:
                if not self.is_vector(statement.value):
                    self.addresses |= {var} if self.steps(statement.value) else set()
                elif var in self.local:
                    self.vectors.setdefault(var, replace(var, type=number(var.dtype, count)))

    def steps(self, value: Value) -> bool:
        return not self.addresses.isdisjoint(v.variables(value))

    def is_vector(self, value: Value) -> bool:
        return any(
            part in self.vectors if isinstance(part, Var) else isinstance(part, Load) and self.steps(part.index)
            for part in v.subvalues(value)
        )

    def spread(self, value: Value) -> Value:
        return self.value(value) if self.is_vector(value) else Op(v.SPLAT, (value,), number(value.dtype, self.count))

    def value(self, value: Value) -> Value:
        if not self.is_vector(value):
            return value
        match value:
            case Load(operands):
                return Load(operands, number(value.dtype, self.count))
            case Op(v.SELECT | v.LAZY_SELECT, (flag, yes, no)):
                return v.LAZY_SELECT(flag, self.spread(yes), self.spread(no))
            case Op(operator, operands):
                return Op(operator, tuple(map(self.value, operands)), number(value.dtype, self.count))
        assert isinstance(value, Var)
        return self.vectors[value]

    def add_to_outer(self, target: Var, term: Value) -> Statement:
        """Each lane has a sum of its own, which stays in 32 bits if it is known to take few terms."""
        inner = (s for loop in walk(self.loop.body) if isinstance(loop, For | While) for s in walk(loop.body))
        few = self.loop.lanes and self.loop.lanes.few_tiles and not any(target in s.sets for s in inner)
        term = term.operands[0] if few and isinstance(term, Op) and term.operator is v.WIDEN else term
        if target not in self.sums:
            name = self.names.claim(f"{target.name}_lanes", lasting=True)
            self.sums[target] = Var(name, number(term.dtype, self.count))
        return Assign(self.sums[target], self.value(term), adds=True)

    def statement(self, statement: Statement) -> Statement:
        assert isinstance(statement, Assign)
        target, value, adds = statement.target, statement.value, statement.adds
        if isinstance(target, Var):
            if target in self.vectors:
                return Assign(self.vectors[target], self.value(value) if adds else self.spread(value), adds)
            return self.add_to_outer(target, value) if adds and target not in self.local else statement
        if not self.steps(target.index):
            return _total(self.spread(value), target) if adds else statement
        if target.type is FLAG:
            lane = Var(self.names.claim("lane", lasting=True))
            return For(lane, v.ZERO, Literal(self.count), (Assign(target.buffer[target.index + lane], value),))
        lanes = self.spread(Op(algebra.ADD, (target, value), target.type) if adds else value)
        return Assign(Load(target.operands, number(target.dtype, self.count)), lanes)

    def over(self, start: Value, stop: Value, note: str) -> Block:
        """The tiles of a range, with the sums that they add to."""
        body = rewrite(self.loop.body, lambda s: (self.statement(s),) if isinstance(s, Assign) else None)
        # -0.0 is the one number that adding leaves every float unchanged, so LLVM drops it from a single tile.
        zeros = (Assign(lanes, self.spread(v.typed_literal(-0.0, lanes.dtype))) for lanes in self.sums.values())
        totals = (_total(lanes, scalar) for scalar, lanes in self.sums.items())
        return (*zeros, For(self.loop.variable, start, stop, body, Literal(self.count), note), *totals)

    def is_uniform(self) -> bool:
        """Whether the lanes agree on every branch, and all that outlives an iteration is a float sum or a flag."""
        for statement in walk(self.loop.body):
            if isinstance(statement, Assign):
                if any(var not in self.local and var.dtype.kind != "f" for var in statement.sets):
                    return False
            elif any(self.is_vector(value) or self.steps(value) for value in statement.values):
                return False
        return True


@on_each(For)
def vectorise(loop: For, names: Names) -> Block | None:
    """Tile each loop that the plan marks."""
    if not loop.lanes:
        return None
    lanes, scalar = loop.lanes, replace(loop, lanes=None)
    tile = _Tile(loop, lanes.width, names)
    if lanes.width < 2 or not tile.is_uniform():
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
