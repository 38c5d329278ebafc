"""The table of operations, with every fact about them that the compiler relies on.

The dtype rule of an operation is that of its NumPy ufunc.
"""

import enum
import math
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, field
from functools import partial
from numbers import Number
from typing import Any, Protocol, TypeAlias, TypeVar

import numpy as np

Fact = TypeVar("Fact")
Symbol: TypeAlias = Any  # a traced value or a number, which NumPy's stubs don't admit
Slope = Callable[..., Symbol]  # from the result's cotangent g, the result y and the operands, an operand's cotangent


class Absence(enum.Enum):
    """Where an operation's result is absent."""

    EITHER = "either operand is absent"
    FIRST = "the first operand is absent"
    ZEROS = "all non-constant operands are absent, if zeros give zero"
    NEVER = "nowhere"


class ScalarFunction(Protocol):
    """A user's element-wise function, as `frontend/elementwise.py` provides it."""

    name: str

    def __hash__(self) -> int: ...
    @property
    def fingerprint(self) -> str | None: ...
    @property
    def may_run_long(self) -> bool: ...
    @property
    def asks_for_width(self) -> bool: ...
    @property
    def compiled(self) -> Callable[..., object]: ...
    @property
    def slopes(self) -> tuple[Slope | None, ...]: ...
    def on_arrays(self, *arrays: np.ndarray) -> np.ndarray: ...
    def result_type(self, dtypes: tuple[np.dtype, ...]) -> np.dtype: ...
    def natural_type(self, dtypes: tuple[np.dtype, ...]) -> np.dtype: ...
    def stored(self) -> tuple[object, ...]: ...


def _fact(default: Fact) -> Fact:
    return field(default=default, compare=False)


@dataclass(frozen=True)
class Operation:
    """One row of the table. Rows are equal if their `name` and `function` are."""

    name: str
    compute: Callable[..., np.ndarray] = field(compare=False)
    _: KW_ONLY
    function: ScalarFunction | None = None  # a user's own, which may raise
    symbol: str = _fact("")  # its operator in index notation
    cost: float = _fact(0.25)
    absence: Absence = _fact(Absence.ZEROS)
    keeps_zero: bool = _fact(False)  # zeros give zero, and never -0.0
    linear: tuple[int, ...] = _fact(())  # the operands x for which f(x + y) = f(x) + f(y), with the others fixed
    signs: tuple[int, ...] = _fact(())  # if it is the sum of its operands, each with a sign
    associative: bool = _fact(False)  # and commutative, so that it can reduce
    identity: Callable[[np.dtype], complex] | None = _fact(None)
    idempotent: bool = _fact(False)
    monotone: bool = _fact(False)  # in each real operand, at least on either side of zero
    turns_at_zero: int | None = _fact(None)  # the operand whose zero is a pole or a turning point
    refuses_negative: bool = _fact(False)  # it raises if its last operand is a negative integer
    derivative: tuple[Slope | None, ...] = _fact(())  # for each operand; none where the result changes only in steps

    @property
    def needs(self) -> tuple[int, ...]:
        """The operands whose absence, each alone, makes the result absent."""
        return (0, 1) if self.absence is Absence.EITHER else (0,) if self.absence is Absence.FIRST else ()

    @property
    def ignores_zero(self) -> bool:
        """Whether folding in a zero changes nothing, so that a reduction needn't count absent points."""
        return self.identity is _zero

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[object, ...]:
        return (user_operation, (self.function,)) if self.function else (operation_named, (self.name,))


def _extreme(highest: bool, dtype: np.dtype) -> complex:
    if dtype.kind in "iu":
        return int(np.iinfo(dtype).max if highest else np.iinfo(dtype).min)
    infinity = np.inf if highest else -np.inf
    return {"b": highest, "c": complex(infinity, infinity)}.get(dtype.kind, infinity)


def _zero(dtype: np.dtype) -> complex:
    return 0


def _same(value: np.ndarray) -> np.ndarray:
    return value


_TABLE: dict[str, Operation] = {}


def _row(compute: Callable[..., Any], *, name: str = "", **traits: Any) -> Operation:
    row = Operation(name or compute.__name__, compute, **traits)
    _TABLE[row.name] = row
    return row


def _base_slope(g: Symbol, y: Symbol, a: Symbol, b: Symbol) -> Symbol:
    is_known = isinstance(b, Number)
    slope = g * (b * (a if is_known and b == 2 else a ** (b - 1)))
    return slope if is_known and b else np.where((b != 0) | (a != 0), slope, 0)


def _exponent_slope(g: Symbol, y: Symbol, a: Symbol, b: Symbol) -> Symbol:
    with np.errstate(all="ignore"):  # for a base that is a number
        return np.where(a != 0, g * y * np.log(a), 0)


def _gap(a: Symbol, y: Symbol) -> Symbol:
    return np.where(a == y, 0, a - y)  # also between infinities


def _symmetric(first: Slope) -> tuple[Slope, Slope]:
    return first, lambda g, y, a, b: first(g, y, b, a)


def _of_extreme(wins: Callable[[Symbol, Symbol], Symbol]) -> tuple[Slope, Slope]:
    half, whole = np.float32(0.5), np.float32(1)  # they widen no float
    return _symmetric(lambda g, y, a, b: np.where(wins(a, b), g * np.where(a == b, half, whole), 0))


_PASSES: tuple[Slope] = (lambda g, *_: g,)
_OF_POWER = _base_slope, _exponent_slope
_LN2, _LN10, _DEGREE = math.log(2), math.log(10), math.pi / 180

# fmt: off
ADD = _row(np.add, identity=_zero, symbol="+", signs=(1, 1), associative=True, keeps_zero=True, monotone=True,
           derivative=_PASSES * 2)
SUBTRACT = _row(np.subtract, symbol="-", signs=(1, -1), keeps_zero=True, monotone=True,
                derivative=(*_PASSES, lambda g, *_: -g))
MULTIPLY = _row(np.multiply, absence=Absence.EITHER, identity=lambda dtype: 1, symbol="*",
                linear=(0, 1), associative=True, monotone=True, derivative=_symmetric(lambda g, y, a, b: g * b))
DIVIDE = _row(np.divide, absence=Absence.FIRST, cost=1.5, symbol="/", linear=(0,), monotone=True, turns_at_zero=1,
              derivative=(lambda g, y, a, b: g / b, lambda g, y, a, b: -(g * y) / b))
FLOOR_DIVIDE = _row(np.floor_divide, absence=Absence.FIRST, cost=4)
REMAINDER = _row(np.remainder, cost=4, derivative=(*_PASSES, lambda g, y, a, b: -g * (a // b)))
POWER = _row(np.power, cost=8, symbol="**", refuses_negative=True, monotone=True, turns_at_zero=0, derivative=_OF_POWER)
NEGATIVE = _row(np.negative, symbol="-", signs=(-1,), linear=(0,), monotone=True, derivative=(lambda g, y, a: -g,))
POSITIVE = _row(np.positive, linear=(0,), derivative=_PASSES)
ABSOLUTE = _row(np.absolute, keeps_zero=True, monotone=True, turns_at_zero=0,
                derivative=(lambda g, y, a: g * np.sign(a),))
AND = _row(np.bitwise_and, absence=Absence.EITHER, identity=lambda dtype: (~dtype.type(0)).item(),
           idempotent=True, symbol="&", associative=True)
OR = _row(np.bitwise_or, identity=_zero, idempotent=True, symbol="|", associative=True, keeps_zero=True)
XOR = _row(np.bitwise_xor, identity=_zero, symbol="^", associative=True)
INVERT = _row(np.invert, symbol="~")
LEFT_SHIFT = _row(np.left_shift, absence=Absence.FIRST)
RIGHT_SHIFT = _row(np.right_shift, absence=Absence.FIRST)
LESS = _row(np.less, symbol="<")
LESS_EQUAL = _row(np.less_equal, symbol="<=")
GREATER = _row(np.greater, symbol=">")
GREATER_EQUAL = _row(np.greater_equal, symbol=">=")
EQUAL = _row(np.equal, symbol="==")
NOT_EQUAL = _row(np.not_equal, symbol="!=")
LOGICAL_AND = _row(np.logical_and, identity=lambda dtype: True, idempotent=True, associative=True)
LOGICAL_OR = _row(np.logical_or, identity=_zero, idempotent=True, associative=True)
LOGICAL_XOR = _row(np.logical_xor, identity=_zero, associative=True)
LOGICAL_NOT = _row(np.logical_not)
MAXIMUM = _row(np.maximum, identity=partial(_extreme, False), idempotent=True, associative=True, monotone=True,
               derivative=_of_extreme(lambda a, b: ~(a < b)))
MINIMUM = _row(np.minimum, identity=partial(_extreme, True), idempotent=True, associative=True, monotone=True,
               derivative=_of_extreme(lambda a, b: ~(a > b)))
CONJUGATE = _row(np.conjugate, linear=(0,), derivative=_PASSES)
_row(np.fmax, idempotent=True, associative=True, derivative=_of_extreme(lambda a, b: (a >= b) | (b != b)))
_row(np.fmin, idempotent=True, associative=True, derivative=_of_extreme(lambda a, b: (a <= b) | (b != b)))
_row(np.heaviside, derivative=(None, lambda g, y, a, b: np.where(a == 0, g, 0)))
_row(np.bitwise_count)
SQRT = _row(np.sqrt, cost=2, monotone=True, derivative=(lambda g, y, a: g / (2 * y),))
SQUARE = _row(np.square, monotone=True, turns_at_zero=0, derivative=(lambda g, y, a: g * (2 * a),))
_row(np.sign)
_row(np.fmod, cost=4, derivative=(*_PASSES, lambda g, y, a, b: -g * np.trunc(a / b)))
_row(np.gcd, cost=20, associative=True)
_row(np.lcm, cost=20, associative=True)
_row(np.fabs, derivative=ABSOLUTE.derivative)
_row(np.logaddexp, cost=6, associative=True, derivative=_symmetric(lambda g, y, a, b: g * np.exp(_gap(a, y))))
_row(np.logaddexp2, cost=6, associative=True, derivative=_symmetric(lambda g, y, a, b: g * np.exp2(_gap(a, y))))
_row(np.hypot, cost=6, associative=True, derivative=_symmetric(lambda g, y, a, b: np.where(y != 0, g * a / y, 0)))
LOG = _row(np.log, cost=6, monotone=True, derivative=(lambda g, y, a: g / a,))
_row(np.exp, cost=6, monotone=True, derivative=(lambda g, y, a: g * y,))
_row(np.exp2, cost=6, monotone=True, derivative=(lambda g, y, a: g * y * _LN2,))
_row(np.expm1, cost=6, monotone=True, derivative=(lambda g, y, a: g * np.exp(a),))
_row(np.log2, cost=6, monotone=True, derivative=(lambda g, y, a: g / (a * _LN2),))
_row(np.log10, cost=6, monotone=True, derivative=(lambda g, y, a: g / (a * _LN10),))
_row(np.log1p, cost=6, monotone=True, derivative=(lambda g, y, a: g / (1 + a),))
_row(np.cbrt, cost=6, monotone=True, derivative=(lambda g, y, a: g / (3 * y * y),))
_row(np.tanh, cost=6, monotone=True, derivative=(lambda g, y, a: g * (1 - y * y),))
_row(np.ldexp, cost=6, derivative=(lambda g, y, a, b: np.ldexp(g, b), None))
_row(np.float_power, cost=6, derivative=_OF_POWER)
_row(np.reciprocal, cost=6, derivative=(lambda g, y, a: -g * y * y,))
_row(np.sin, cost=6, derivative=(lambda g, y, a: g * np.cos(a),))
_row(np.cos, cost=6, derivative=(lambda g, y, a: -g * np.sin(a),))
_row(np.tan, cost=6, derivative=(lambda g, y, a: g * (1 + y * y),))
_row(np.arcsin, cost=6, derivative=(lambda g, y, a: g / np.sqrt((1 - a) * (1 + a)),))
_row(np.arccos, cost=6, derivative=(lambda g, y, a: -g / np.sqrt((1 - a) * (1 + a)),))
_row(np.arctan, cost=6, derivative=(lambda g, y, a: g / (1 + a * a),))
_row(np.arctan2, cost=6, derivative=(lambda g, y, a, b: g * b / (a * a + b * b),
                                     lambda g, y, a, b: -g * a / (a * a + b * b)))
_row(np.sinh, cost=6, derivative=(lambda g, y, a: g * np.cosh(a),))
_row(np.cosh, cost=6, derivative=(lambda g, y, a: g * np.sinh(a),))
_row(np.arcsinh, cost=6, derivative=(lambda g, y, a: g / np.hypot(a, 1),))
_row(np.arccosh, cost=6, derivative=(lambda g, y, a: g / np.sinh(y),))
_row(np.arctanh, cost=6, derivative=(lambda g, y, a: g / ((1 - a) * (1 + a)),))
for _name in ("deg2rad", "radians"):
    _row(getattr(np, _name), cost=6, derivative=(lambda g, y, a: g * _DEGREE,))
for _name in ("rad2deg", "degrees"):
    _row(getattr(np, _name), cost=6, derivative=(lambda g, y, a: g / _DEGREE,))
_row(np.copysign, cost=6, derivative=(lambda g, y, a, b: g * np.sign(a) * np.sign(y), None))
_row(np.nextafter, cost=6, derivative=(*_PASSES, None))
for _name in "ceil trunc rint spacing signbit isnan isinf".split():
    _row(getattr(np, _name), cost=6)

IS_FINITE = _row(np.isfinite)
FLOOR = _row(np.floor, cost=6)

# Not ufuncs: each has its own dtype rule in `notation/dtypes.py`.
REAL = _row(np.real, linear=(0,), derivative=_PASSES)
IMAG = _row(np.imag, linear=(0,), derivative=(lambda g, y, a: g * (0 * a),))  # complex if a is, and so refused
CAST = _row(_same, name="cast", cost=0, keeps_zero=True, monotone=True, derivative=_PASSES)
BITCAST = _row(_same, name="bitcast", cost=0)
FILL = _row(_same, name="fill", absence=Absence.NEVER, cost=0, keeps_zero=True, derivative=_PASSES)

# Typing replaces each of these by its first operand.
GRADIENT = _row(_same, name="gradient", derivative=(*_PASSES, None))  # in the dtype of the second, which it is for
DETACH = _row(_same, name="detach")  # no gradient passes through it
WEAK = _row(_same, name="weak", derivative=_PASSES)  # a count that adapts its dtype, as a Python number does

FINITE = _row(_same, name="finite", keeps_zero=True)  # its operand, which stops the call unless it is finite
# Reductions that give a place. FIRST is the lowest that is present, and its loops end there.
ARGMAX = _row(np.argmax, identity=lambda dtype: -1)
ARGMIN = _row(np.argmin, identity=lambda dtype: -1)
FIRST = _row(_same, name="first")

QUANTILE = _row(_same, name="quantile", cost=4, identity=lambda dtype: np.nan, derivative=_PASSES)

# The planner's own: the reduction of at most one point, and the slot of a key in a hash table of some size.
ONLY = _row(_same, name="only")
BUCKET = _row(_same, name="bucket", cost=2)
# fmt: on

COMPARISONS = (LESS, LESS_EQUAL, GREATER, GREATER_EQUAL, EQUAL, NOT_EQUAL)
PLACE_REDUCTIONS = (ARGMAX, ARGMIN, FIRST)
EXTREME_OF = {ARGMAX: MAXIMUM, ARGMIN: MINIMUM}  # the value whose place each gives


def neutral_element(operation: Operation, dtype: np.dtype) -> complex | None:
    """What leaves every value as it is, if anything does. 0.0 would turn -0.0 round, and 1 + 0j spoil an infinity."""
    if operation == ADD and dtype.kind in "fc":
        return complex(-0.0, -0.0) if dtype.kind == "c" else -0.0
    exact = operation.associative and not (operation == MULTIPLY and dtype.kind == "c")
    return operation.identity(dtype) if operation.identity and exact else None


def operation_named(name: str) -> Operation:
    return _TABLE[name]


def is_known(operation: Operation) -> bool:
    return bool(operation.function) or _TABLE.get(operation.name) is operation


def operation_for(ufunc: object) -> Operation | None:
    """The row for a NumPy ufunc, if the table has one."""
    row = _TABLE.get(getattr(ufunc, "__name__", ""))
    return row if row and row.compute is ufunc else None


def user_operation(function: ScalarFunction) -> Operation:
    """The operation that calls a user's element-wise function."""
    return Operation(function.name, function.on_arrays, cost=8, function=function, derivative=function.slopes)
