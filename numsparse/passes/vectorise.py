"""Running a dense loop in SIMD lanes, whole tiles first and then a tail.

The loop may hold other loops, as long as their control flow is the same for all lanes. Their accumulators then stay in
vector registers: this is what tiles SpMM and MTTKRP. The planner has made sure that all addresses step by one.

A loop of a large call gives the same bits whether or not its size is known. So this pass, and not LLVM, says which
products are fused with a sum, and each way of tiling adds up its lanes in the same order.
"""

from dataclasses import replace
from typing import Self

from numsparse import algebra
from numsparse.ir import values as v
from numsparse.ir.names import Names
from numsparse.ir.statements import Assign, Block, For, If, Statement, While, rewrite, walk
from numsparse.ir.types import FLAG, Type, number
from numsparse.ir.values import Literal, Load, Op, Value, Var
from numsparse.passes.base import on_each


def _sum(first: Value, second: Value, type: Type) -> Value:
    for product, other in ((second, first), (first, second)):
        if isinstance(product, Op) and product.operator == algebra.MULTIPLY and product.type is type:
            return Op(v.MULTIPLY_ADD, (*product.operands, other), type)
    return Op(algebra.ADD, (first, second), type)


def _added(lanes: Var, term: Value) -> Statement:
    both = _sum(lanes, term, lanes.type)
    return Assign(lanes, both) if both.operands != (lanes, term) else Assign(lanes, term, adds=True)


class _Tile:
    """One copy of a loop's body for `count` lanes. `vectors` and `sums` give the lanes of inner and outer variables.

    If only some lanes are `active`, the others touch no memory, and what they compute is dropped.
    """

    def __init__(self, loop: For, count: int, names: Names, active: Value | None = None) -> None:
        self.loop, self.count, self.names = loop, count, names
        self.active, self.mask = active or Literal(count), (active,) if active else ()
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
                return Load((*operands, *self.mask), number(value.dtype, self.count))
            case Op(v.SELECT | v.LAZY_SELECT, (flag, yes, no)):
                return v.LAZY_SELECT(flag, self.spread(yes), self.spread(no))
            case Op(algebra.ADD, (first, second)):
                return _sum(self.value(first), self.value(second), number(value.dtype, self.count))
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
        return _added(self.sums[target], self.value(term))

    def statement(self, statement: Statement) -> Statement:
        assert isinstance(statement, Assign)
        target, value, adds = statement.target, statement.value, statement.adds
        if isinstance(target, Var):
            if target in self.vectors:
                own = self.vectors[target]
                return _added(own, self.value(value)) if adds else Assign(own, self.spread(value))
            return self.add_to_outer(target, value) if adds and target not in self.local else statement
        if not self.steps(target.index):
            return statement
        if target.type is FLAG:
            lane = Var(self.names.claim("lane", lasting=True))
            return For(lane, v.ZERO, self.active, (Assign(target.buffer[target.index + lane], value),))
        lanes = self.spread(Op(algebra.ADD, (target, value), target.type) if adds else value)
        return Assign(Load((*target.operands, *self.mask), number(target.dtype, self.count)), lanes)

    def body(self) -> Block:
        return rewrite(self.loop.body, lambda s: (self.statement(s),) if isinstance(s, Assign) else None)

    def zeros(self) -> Block:
        """The start of the sums that the body adds to."""
        # -0.0 is the one number that adding leaves every float unchanged, so LLVM drops it from a single tile.
        return tuple(Assign(lanes, self.spread(v.typed_literal(-0.0, lanes.dtype))) for lanes in self.sums.values())

    def over(self, start: Value, stop: Value) -> Block:
        """The tiles of a range."""
        tiles = For(self.loop.variable, start, stop, self.body(), Literal(self.count), f"{self.count} lanes")
        return *self.zeros(), tiles

    def as_tail(self, start: Value, of: Self) -> Block:
        """One tile, whose sums join those of the whole tiles before it, lane by lane."""
        body = self.body()
        pairs = ((of.sums[target], lanes) for target, lanes in self.sums.items())
        joins = (Assign(into, Op(v.FIRST_LANES, (lanes, self.active), into.type), adds=True) for into, lanes in pairs)
        return (
            If(
                start < self.loop.stop,
                (Assign(self.loop.variable, start), *self.zeros(), *body, *joins),
                note="the tail",
            ),
        )

    def totals(self) -> Block:
        terms = ((into, Op(v.TOTAL, (lanes,), number(lanes.dtype))) for into, lanes in self.sums.items())
        return tuple(Assign(into, v.as_term(term, into), adds=True) for into, term in terms)

    def is_uniform(self) -> bool:
        """Whether the lanes agree on every branch, and all that outlives an iteration is a float sum or a flag."""
        for statement in walk(self.loop.body):
            if isinstance(statement, Assign):
                if any(var not in self.local and var.dtype.kind != "f" for var in statement.sets):
                    return False
                if statement.adds and isinstance(statement.target, Load) and not self.steps(statement.target):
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
    tile = _Tile(loop, lanes.count, names)
    if lanes.count < 2 or not tile.is_uniform():
        return (scalar,)
    if lanes.trips and lanes.trips.value == lanes.count:
        return *tile.over(loop.start, loop.start + tile.count), *tile.totals()
    edge = Var(names.claim(f"{loop.variable.name}_tiled", lasting=True))
    known = lanes.trips.value % lanes.width if lanes.trips else None
    rest = (loop.stop - loop.start) % lanes.width if known is None else Literal(known)
    tiles = Assign(edge, loop.stop - rest), *tile.over(loop.start, edge)
    if not lanes.bound:
        return *tiles, *tile.totals(), replace(scalar, start=edge, note="the tail")
    if known is None:
        tiles += _Tile(loop, lanes.width, names, loop.stop - edge).as_tail(edge, tile)
    elif known:
        # A single lane would be a plain number, which no product is fused with.
        tiles += _Tile(loop, max(known, 2), names, v.ONE if known == 1 else None).as_tail(edge, tile)
    return *tiles, *tile.totals()
