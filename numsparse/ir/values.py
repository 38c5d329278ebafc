"""Values of the IR. Operators on them build index arithmetic and fold what is constant."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import ClassVar

import numpy as np

from numsparse import algebra
from numsparse.ir.types import FLAG, INDEX, Buffer, Number, Opaque, Type, Use, number


def _comparison(operation: algebra.Operation) -> Callable[[Value, Value | int], Value]:
    return lambda left, right: Op(operation, (left, lift(right)), FLAG)


class Value:
    """An expression. Only an intrinsic that `writes` has an effect."""

    type: Type
    operands: tuple[Value, ...] = ()

    @property
    def dtype(self) -> np.dtype:
        """That of a number, or of a buffer's storage."""
        assert not isinstance(self.type, Opaque)
        return self.type.dtype

    def __add__(self, other: Value | int) -> Value:
        match self, (other := lift(other)):
            case Literal(int(a)), Literal(int(b)):
                return Literal(a + b)
            case Op(algebra.ADD | algebra.SUBTRACT as sign, (rest, Literal(int(a)))), Literal(int(b)):
                return rest + (b + a if sign == algebra.ADD else b - a)
            case _, Literal(int(b)) if b <= 0:
                return Op(algebra.SUBTRACT, (self, Literal(-b)), INDEX) if b else self
            case Literal(int(a)), _ if a <= 0:
                return other + self
            case _, Op(algebra.NEGATIVE, (operand,)):
                return Op(algebra.SUBTRACT, (self, operand), INDEX)
        return Op(algebra.ADD, (self, other), INDEX)

    def __neg__(self) -> Value:
        match self:
            case Literal(int(a)):
                return Literal(-a)
            case Op(algebra.SUBTRACT, (left, right)):
                return right - left
            case Op(algebra.ADD, (left, Literal() as right)):
                return -left + -right
            case Op(algebra.NEGATIVE, (operand,)):
                return operand
        return Op(algebra.NEGATIVE, (self,), INDEX)

    def __sub__(self, other: Value | int) -> Value:
        match other := lift(other):
            case Op(algebra.ADD | algebra.SUBTRACT as sign, (left, Literal() as right)):
                return self - left + (-right if sign == algebra.ADD else right)
        return self + -other if self != other else ZERO

    def __mul__(self, other: Value | int) -> Value:
        match self, (other := lift(other)):
            case Literal(int(a)), Literal(int(b)):
                return Literal(a * b)
            case (rest, Literal(int(a))) | (Literal(int(a)), rest):
                return {0: ZERO, 1: rest, -1: -rest}.get(a) or Op(algebra.MULTIPLY, (Literal(a), rest), INDEX)
        return Op(algebra.MULTIPLY, (self, other), INDEX)

    def __floordiv__(self, other: Value | int) -> Value:
        match self, (other := lift(other)):
            case Literal(int(a)), Literal(int(b)):
                return Literal(a // b)
        return self if other == ONE else QUOTIENT(self, other)

    def __mod__(self, other: Value | int) -> Value:
        return ZERO if lift(other) == ONE else REMAINDER(self, other)

    __lt__, __le__ = _comparison(algebra.LESS), _comparison(algebra.LESS_EQUAL)
    __gt__, __ge__ = _comparison(algebra.GREATER), _comparison(algebra.GREATER_EQUAL)

    def equals(self, other: Value | int) -> Value:
        return TRUE if self == lift(other) else Op(algebra.EQUAL, (self, lift(other)), FLAG)

    def differs(self, other: Value | int) -> Value:
        return FALSE if self == lift(other) else Op(algebra.NOT_EQUAL, (self, lift(other)), FLAG)

    def __getitem__(self, index: Value | int) -> Load:
        assert isinstance(self.type, Buffer)
        return Load((self, lift(index)), self.type.element)


@dataclass(frozen=True, eq=False)
class Var(Value):
    """A variable. Two of one name are still different variables."""

    name: str
    type: Type = INDEX
    temporary: bool = False  # it needs no name if it is used once
    huge: bool = False  # a size so large that even an innermost loop over it may be long

    @property
    def use(self) -> Use | None:
        return self.type.use if isinstance(self.type, Buffer) else None


@dataclass(frozen=True)
class Literal(Value):
    value: complex
    type: Number = INDEX


@dataclass(frozen=True)
class Op(Value):
    """An intrinsic, or an operation with NumPy's meaning. Beside lanes, a single number counts for each lane.

    An associative operation with only one operand combines the lanes of that.
    """

    operator: algebra.Operation | Intrinsic
    operands: tuple[Value, ...] = field()
    type: Type


@dataclass(frozen=True)
class Load(Value):
    """The operands are a buffer and an index. Lanes take consecutive elements, unless the index has lanes too.

    A third operand says which lanes touch memory: so many of the first, or those whose flag is set.
    """

    operands: tuple[Value, ...] = field()
    type: Number

    @property
    def buffer(self) -> Value:
        return self.operands[0]

    @property
    def index(self) -> Value:
        return self.operands[1]


class Generic(enum.Enum):
    """Stands for several types in an intrinsic's signature."""

    INDICES = enum.auto()  # a buffer of indices
    BUFFER = enum.auto()  # any buffer; its element is T
    T = enum.auto()


@dataclass(frozen=True, eq=False)
class Intrinsic:
    """A function that each back end supplies. One that `writes` changes its first operand."""

    name: str
    parameters: tuple[Type | Generic, ...]
    result: Type | Generic
    writes: bool = False

    known: ClassVar[list[Intrinsic]] = []

    def __reduce__(self) -> tuple[object, ...]:
        return _intrinsic_named, (self.name,)

    def __call__(self, *operands: Value | int) -> Op:
        values = tuple(map(lift, operands))
        result = self.result
        return Op(self, values, values[self.parameters.index(result)].type if isinstance(result, Generic) else result)


def _intrinsic_named(name: str) -> Intrinsic:
    return next(own for own in Intrinsic.known if own.name == name)


def intrinsic(name: str, *signature: Type | Generic, writes: bool = False) -> Intrinsic:
    """Declare an intrinsic by the types of its parameters and then of its result."""
    Intrinsic.known.append(Intrinsic(name, signature[:-1], signature[-1], writes))
    return Intrinsic.known[-1]


ZERO, ONE = Literal(0), Literal(1)
TRUE, FALSE = Literal(True, FLAG), Literal(False, FLAG)

_T = Generic.T
QUOTIENT = intrinsic("quotient", INDEX, INDEX, INDEX)  # rounded down; the divisor is positive
REMAINDER = intrinsic("remainder", INDEX, INDEX, INDEX)
LEAST = intrinsic("least", INDEX, INDEX, INDEX)
GREATEST = intrinsic("greatest", INDEX, INDEX, INDEX)
SELECT = intrinsic("select", FLAG, _T, _T, _T)
LAZY_SELECT = intrinsic("lazy_select", FLAG, _T, _T, _T)
AND_THEN = intrinsic("and_then", FLAG, FLAG, FLAG)
OR_ELSE = intrinsic("or_else", FLAG, FLAG, FLAG)
COUNT = intrinsic("count", FLAG, INDEX)  # a flag as a term of a sum
# The type of each of these is that of its operand, but for what the comment says.
WIDEN = intrinsic("widen", _T, _T)  # twice the bits. A pass may add a few such terms of a sum before it widens them
SPLAT = intrinsic("splat", _T, _T)  # in each of several lanes
RAMP = intrinsic("ramp", _T, _T)  # in the first of several lanes, and one more in each of the next
IN_LANE = intrinsic("in_lane", _T, INDEX, _T)  # one of its lanes
FIRST_LANES = intrinsic("first_lanes", _T, INDEX, _T, _T)  # any number of lanes: so many of its own, and then a value
MULTIPLY_ADD = intrinsic("multiply_add", _T, _T, _T, _T)  # in lanes, and rounded once if the processor can


def lift(value: Value | int) -> Value:
    """A Python integer as a literal."""
    return value if isinstance(value, Value) else Literal(value)


def lanes_of(value: Value) -> int:
    return value.type.lanes if isinstance(value.type, Number) else 1


def typed_literal(value: complex | np.generic, dtype: np.dtype) -> Literal:
    return Literal(dtype.type(value).item(), number(dtype))


def cast(value: Value, dtype: np.dtype) -> Value:
    """A value in another dtype, as by `astype`."""
    if value in (TRUE, FALSE):
        return typed_literal(value == TRUE, dtype)
    return value if value.type is number(dtype) else Op(algebra.CAST, (value,), number(dtype))


def as_term(value: Value, of: Value) -> Value:
    """A flag as a term of a count, or a 32-bit value as a term of a 64-bit total."""
    if value.type is FLAG:
        return ONE if value == TRUE else COUNT(value)
    return value if value.dtype == of.dtype else Op(WIDEN, (value,), of.type)


def _chain(flags: tuple[Value, ...], operator: algebra.Operation | Intrinsic, neutral: Value) -> Value:
    needed = [flag for flag in dict.fromkeys(flags) if flag != neutral]
    return functools.reduce(lambda *pair: Op(operator, pair, FLAG), needed or [neutral])


def all_of(*flags: Value) -> Value:
    """Conjunction without branches."""
    return FALSE if FALSE in flags else _chain(flags, algebra.AND, TRUE)


def any_of(*flags: Value) -> Value:
    """Disjunction without branches."""
    return TRUE if TRUE in flags else _chain(flags, algebra.OR, FALSE)


def and_then(*flags: Value) -> Value:
    """Conjunction that evaluates a flag only if those before it hold."""
    return FALSE if FALSE in flags else _chain(flags, AND_THEN, TRUE)


def negate(flag: Value) -> Value:
    match flag:
        case Op(algebra.LOGICAL_NOT, (operand,)) if operand.type is FLAG:
            return operand
    return FALSE if flag == TRUE else TRUE if flag == FALSE else Op(algebra.LOGICAL_NOT, (flag,), FLAG)


def _extreme(operator: Intrinsic, *values: Value) -> Value:
    return functools.reduce(lambda first, value: first if first == value else operator(first, value), values)


least, greatest = functools.partial(_extreme, LEAST), functools.partial(_extreme, GREATEST)


def ceil_div(value: Value, divisor: Value | int) -> Value:
    """Division by a positive number, rounding up."""
    return (value + (lift(divisor) - 1)) // divisor


def lazy_select(flag: Value, yes: Value, no: Value) -> Value:
    """A choice in which only the chosen side is evaluated."""
    return yes if flag == TRUE else no if flag == FALSE else LAZY_SELECT(flag, yes, no)


def select(flag: Value, yes: Value, no: Value) -> Value:
    """A choice between two values that are both safe to compute, without a branch."""
    return yes if flag == TRUE else no if flag == FALSE else SELECT(flag, yes, no)


def subvalues(*values: Value) -> Iterator[Value]:
    """Some values and all those inside them, each before its operands."""
    pending = list(reversed(values))
    while pending:
        yield (value := pending.pop())
        pending += reversed(value.operands)


def variables(*values: Value) -> list[Var]:
    return [part for part in subvalues(*values) if isinstance(part, Var)]


def substitute(value: Value, replacements: Mapping[Var, Value]) -> Value:
    if isinstance(value, Var):
        return replacements.get(value, value)
    operands = tuple(substitute(operand, replacements) for operand in value.operands)
    return replace(value, operands=operands) if isinstance(value, Op | Load) else value
