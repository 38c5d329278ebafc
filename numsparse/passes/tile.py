"""One copy of a loop's body for several SIMD lanes.

What is uniform stays a scalar, and so does a consecutive index, as its first lane. A branch on which the lanes may
differ becomes a mask.
"""

from dataclasses import replace

from numsparse import algebra
from numsparse.ir import intrinsics
from numsparse.ir import values as v
from numsparse.ir.lanes import has_lanes
from numsparse.ir.names import Names
from numsparse.ir.statements import Assign, Block, For, If, Statement, While, map_blocks, walk
from numsparse.ir.types import FLAG, INDEX, number
from numsparse.ir.values import Load, Op, Value, Var
from numsparse.passes.reductions import Reduction, neutral, reduction_of
from numsparse.passes.variation import Spread, Variation

Mask = Value | None


class NoLanesError(Exception):
    """Something in the body has no form in lanes."""


def _in_lanes(operator: algebra.Operation | v.Intrinsic, operands: tuple[Value, ...], like: Value) -> Op:
    return Op(operator, operands, number(like.dtype, max(map(v.lanes_of, operands))))


def _operation(value: Op) -> algebra.Operation | None:
    """The operation that has the same meaning in lanes, if there is one."""
    operator = {v.LEAST: algebra.MINIMUM, v.GREATEST: algebra.MAXIMUM, v.COUNT: algebra.CAST, v.WIDEN: algebra.CAST}
    found = operator.get(value.operator) if isinstance(value.operator, v.Intrinsic) else value.operator
    return found if found and has_lanes(found, [own.dtype for own in value.operands], value.dtype) else None


def _is_harmless(value: Value) -> bool:
    """Whether a value may be computed where no lane needs it."""
    return not any(isinstance(own, Load) or (isinstance(own, Op) and not _operation(own)) for own in v.subvalues(value))


def _both(first: Mask, second: Value) -> Value:
    return _in_lanes(algebra.AND, (first, second), second) if first else second


def _any(flags: Value) -> Value:
    return Op(algebra.OR, (flags,), FLAG)


def _negated(flags: Value) -> Value:
    return Op(algebra.LOGICAL_NOT, (flags,), flags.type)


def _blend(flags: Value, yes: Value, no: Value) -> Value:
    if no == v.FALSE or yes == v.TRUE:
        return _in_lanes(algebra.AND, (flags, yes), yes) if no == v.FALSE else _in_lanes(algebra.OR, (flags, no), no)
    return _in_lanes(v.SELECT, (flags, yes, no), yes)


def combined(operation: algebra.Operation, total: Value, term: Value) -> Value:
    """Only a product that is added to a total is fused, so other values are the same in a lane and in a scalar tail."""
    is_product = isinstance(term, Op) and term.operator == algebra.MULTIPLY and term.type is total.type
    if is_product and operation == algebra.ADD and total.dtype.kind in "fc":
        return Op(v.MULTIPLY_ADD, (*sorted(term.operands, key=v.lanes_of), total), total.type)
    return Op(operation, (total, term), total.type)


class Tile:
    """If only the first few lanes are `active`, the others touch no memory, and what they compute is to be dropped.

    `totals` has, for each outer variable that the body reduces into, the operation and a variable with a total in each
    lane. With `few_terms`, a lane adds up in 32 bits what comes so.
    """

    def __init__(self, variation: Variation, count: int, names: Names, few_terms: bool, active: Mask = None) -> None:
        self.spread, self.outer, self.count, self.names = variation.of, variation.outer, count, names
        self.active = active
        self.live = active and Op(algebra.LESS, (self._ramp(v.ZERO), active), number(FLAG.dtype, count))
        self.vectors: dict[Var, Var] = {}
        self.nonempty: set[Var] = set()  # the masks that are known to have a lane
        self.totals: dict[Var, tuple[algebra.Operation, Var]] = {}
        loops = (own for own in walk(variation.loop.body) if isinstance(own, For | While))
        repeated = {var for loop in loops for statement in walk(loop.body) for var in statement.sets}
        self.narrow = self.outer - repeated if few_terms else set()
        self.body = self._block(variation.loop.body, None, {})

    def _ramp(self, start: Value) -> Value:
        return Op(v.RAMP, (start,), number(INDEX.dtype, self.count))

    def _fresh(self, name: str, like: Value) -> Var:
        return Var(self.names.claim(name, lasting=True), number(like.dtype, self.count))

    def _vector(self, var: Var) -> Var:
        return self.vectors.setdefault(var, replace(var, type=number(var.dtype, self.count)))

    def splat(self, value: Value) -> Value:
        return value if v.lanes_of(value) > 1 else Op(v.SPLAT, (value,), number(value.dtype, self.count))

    def _scalar(self, value: Value, mask: Mask) -> Value:
        """A uniform value, or the first lane of a consecutive one."""
        if isinstance(value, Op) and self.spread(value):
            return replace(value, operands=tuple(self._scalar(own, mask) for own in value.operands))
        if isinstance(value, Op) and value.operator in (v.COUNT, v.WIDEN):  # no sum will convert it
            value = replace(value, operator=algebra.CAST)
        if not mask or (isinstance(mask, Var) and mask in self.nonempty) or _is_harmless(value):
            return value
        return v.lazy_select(_any(mask), value, v.typed_literal(0, value.dtype))

    def _value(self, value: Value, mask: Mask) -> Value:
        """Lanes, or a scalar that counts for each."""
        if (spread := self.spread(value)) is not Spread.VARYING:
            return self._ramp(self._scalar(value, mask)) if spread else self._scalar(value, mask)
        match value:
            case Var():
                return self._vector(value)
            case Load():
                return self._place(value, mask)
            case Op(v.AND_THEN, (first, second)):
                return self._choice(first, second, v.FALSE, mask)
            case Op(v.OR_ELSE, (first, second)):
                return self._choice(first, v.TRUE, second, mask)
            case Op(v.SELECT, (flag, yes, no)) if self.spread(flag):
                return _blend(*(self._value(own, mask) for own in value.operands))
            case Op(v.SELECT | v.LAZY_SELECT, (flag, yes, no)):
                return self._choice(flag, yes, no, mask)
            case Op(intrinsics.WITHIN, (index, start, stop)):
                return self._value(v.all_of(index >= start, index < stop), mask)
            case Op(_, operands) if operation := _operation(value):
                return _in_lanes(operation, tuple(self._value(own, mask) for own in operands), value)
        raise NoLanesError

    def _choice(self, flag: Value, yes: Value, no: Value, mask: Mask) -> Value:
        flags = self._value(flag, mask)
        if v.lanes_of(flags) == 1:
            return v.LAZY_SELECT(flags, self.splat(self._value(yes, mask)), self.splat(self._value(no, mask)))
        mask = mask or self.live
        return _blend(flags, self._value(yes, _both(mask, flags)), self._value(no, _both(mask, _negated(flags))))

    def _place(self, place: Load, mask: Mask) -> Load:
        if self.spread(place.index) is Spread.CONSECUTIVE:
            index, active = self._scalar(place.index, mask), mask or self.active
        else:
            match place.index:  # offsets that don't change then stay out of the loops inside
                case Op(algebra.ADD, (start, offsets)) if not (mask or self.spread(start)):
                    place = intrinsics.PART(place.buffer, self._scalar(start, None))[offsets]
            index, active = self._value(place.index, mask), mask or self.live
        return Load((place.buffer, index, *filter(None, [active])), number(place.dtype, self.count))

    def _step(self, total: Var, step: Reduction, mask: Mask, keeps: bool) -> Statement:
        """`keeps` says that the lanes outside the mask will still need their old value."""
        term = self._value(step.term, mask)
        term = _blend(mask, term, neutral(step.operation, term.dtype)) if mask and keeps else term
        if not has_lanes(step.operation, [total.dtype] * 2, total.dtype):
            raise NoLanesError
        both = combined(step.operation, total, term)
        adds = isinstance(both, Op) and both.operator == algebra.ADD
        return Assign(total, both.operands[1], adds=True) if adds else Assign(total, both)

    def _reduce(self, statement: Assign, target: Var, mask: Mask) -> Statement:
        step = reduction_of(statement)
        assert step
        if step.operation.idempotent and not (mask or self.spread(step.term)):  # once does for all lanes
            return statement
        if target in self.narrow and isinstance(step.term, Op) and step.term.operator is v.WIDEN:
            step = step._replace(term=step.term.operands[0])
        if target not in self.totals:
            self.totals[target] = step.operation, self._fresh(f"{target.name}_lanes", step.term)
        operation, lanes = self.totals[target]
        if (operation, lanes.dtype) != (step.operation, step.term.dtype):
            raise NoLanesError
        return self._step(lanes, step, mask, True)

    def _assign(self, statement: Assign, target: Var, mask: Mask, keeps: bool) -> Statement:
        if self.spread(target) is not Spread.VARYING:
            return replace(statement, value=self._scalar(statement.value, mask))
        lanes, step = self._vector(target), reduction_of(statement)
        if step and statement.adds:
            return self._step(lanes, step, mask, keeps)
        value = self._value(statement.value, mask)
        return Assign(lanes, _blend(mask, value, lanes) if mask and keeps else self.splat(value))

    def _store(self, statement: Assign, target: Load, mask: Mask) -> Block:
        spread = self.spread(target.index)
        if not spread:
            step = reduction_of(statement)
            if mask or self.spread(statement.value) or (step and not step.operation.idempotent):
                raise NoLanesError
            return (statement,)
        place, value = self._place(target, mask), self._value(statement.value, mask)
        if spread is Spread.CONSECUTIVE:
            return (Assign(place, combined(algebra.ADD, place, value) if statement.adds else self.splat(value)),)
        # Lanes may share a position, so they take turns.
        given = dict(zip(("positions", "values", "active"), (place.index, value, *place.operands[2:]), strict=False))
        named = {self._fresh(name, own): self.splat(own) for name, own in given.items()}
        lane = Var(self.names.claim("lane", lasting=True))
        index, value, *active = (Op(v.IN_LANE, (own, lane), number(own.dtype)) for own in named)
        start = v.ZERO if place.buffer is target.buffer else place.buffer.operands[1]  # `_place` may have set it apart
        store: Statement = Assign(target.buffer[start + index], value, statement.adds)
        turns = For(lane, v.ZERO, v.Literal(self.count), (If(active[0], (store,)) if active else store,))
        return *(Assign(*pair) for pair in named.items()), turns

    def _branch(self, statement: If, mask: Mask, defined: dict[Var, Mask]) -> Block:
        flags, blocks = self._value(statement.condition, mask), list(filter(None, statement.blocks))
        masks = [self._fresh("mask", flags) for _ in blocks]
        sides = zip(masks, (flags, _negated(flags)), strict=False)
        result: list[Statement] = [Assign(own, _both(mask or self.live, side)) for own, side in sides]
        for own, block in zip(masks, blocks, strict=True):
            if any(isinstance(inner, For | While) for inner in walk(block)):
                self.nonempty.add(own)
                result.append(If(_any(own), self._block(block, own, dict(defined))))
            else:
                result += self._block(block, own, dict(defined))
        return tuple(result)

    def _block(self, block: Block, mask: Mask, defined: dict[Var, Mask]) -> Block:
        """`defined` has the mask under which each variable of the blocks around got its first value."""
        result: list[Statement] = []
        for statement in block:
            match statement:
                case Assign(Load() as target):
                    result += self._store(statement, target, mask)
                case Assign(Var() as target) if target in self.outer:
                    result.append(self._reduce(statement, target, mask))
                case Assign(Var() as target):
                    result.append(self._assign(statement, target, mask, defined.setdefault(target, mask) is not mask))
                case If(condition) if self.spread(condition):
                    result += self._branch(statement, mask, defined)
                case _ if any(map(self.spread, statement.values)) or (mask and not statement.nests):
                    raise NoLanesError
                case _:
                    fields = {name: self._scalar(getattr(statement, name), mask) for name in statement.evaluates}
                    guarded = statement.changed(**fields)
                    result.append(map_blocks(guarded, lambda own: self._block(own, mask, dict(defined))))
        return tuple(result)
