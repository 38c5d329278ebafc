"""The table of operations: what each does with absence, how it prints, what it costs and its identity.

The dtype rule of an operation is that of its NumPy ufunc.
"""

from __future__ import annotations

import enum
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np


class Absence(enum.Enum):
    """Where an operation's result is absent."""

    EITHER = "either operand is absent"
    FIRST = "the first operand is absent"
    ZEROS = "all non-constant operands are absent, if zeros give zero"
    NEVER = "nowhere"


@dataclass(frozen=True)
class Operation:
    """One row of the table.

    `spelling` is an operator or the name of a function in generated code; `by_kind` overrides it for the dtype kinds
    in its keys. `function` is set for a user's own function.
    """

    name: str
    compute: Callable[..., Any] = field(compare=False, repr=False)
    absence: Absence = Absence.ZEROS
    spelling: str = ""
    by_kind: tuple[tuple[str, str], ...] = field(default=(), repr=False)
    cost: float = field(default=0.25, repr=False)
    identity: Callable[[np.dtype[Any]], Any] | None = field(default=None, compare=False, repr=False)
    idempotent: bool = field(default=False, repr=False)
    function: Any = None

    def spelled_for(self, dtype: np.dtype[Any]) -> str:
        """How to print the operation on operands of `dtype`."""
        return next((text for kinds, text in self.by_kind if dtype.kind in kinds), self.spelling or f"np.{self.name}")

    def keeps_dtype(self, dtype: np.dtype[Any]) -> bool:
        """Whether it prints as a function that gives NumPy's dtype. Our other stand-ins compute in 64 bits."""
        spelling = self.spelled_for(dtype)
        return spelling.startswith("np.") or spelling in ("maximum", "minimum")

    def __reduce__(self) -> tuple[Any, ...]:
        return (user_operation, (self.function,)) if self.function else (operation_named, (self.name,))


def _lowest(dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "c":
        return complex(-np.inf, -np.inf)
    return False if dtype.kind == "b" else -np.inf if dtype.kind == "f" else int(np.iinfo(dtype).min)


def _highest(dtype: np.dtype[Any]) -> Any:
    if dtype.kind == "c":
        return complex(np.inf, np.inf)
    return True if dtype.kind == "b" else np.inf if dtype.kind == "f" else int(np.iinfo(dtype).max)


def _all_bits(dtype: np.dtype[Any]) -> Any:
    return (~dtype.type(0)).item()


def _same(value: Any) -> Any:
    return value


_TABLE: dict[str, Operation] = {}


def _row(compute: Any, spelling: str = "", *, name: str = "", **traits: Any) -> Operation:
    kinds = {key.removeprefix("on_"): traits.pop(key) for key in list(traits) if key.startswith("on_")}
    row = Operation(name or compute.__name__, compute, spelling=spelling, by_kind=tuple(kinds.items()), **traits)
    _TABLE[row.name] = row
    return row


# fmt: off
ADD = _row(np.add, "+", on_b="|", identity=lambda dtype: 0)
SUBTRACT = _row(np.subtract, "-")
MULTIPLY = _row(np.multiply, "*", on_b="&", absence=Absence.EITHER, identity=lambda dtype: 1)
DIVIDE = _row(np.divide, "/", on_c="np.divide", absence=Absence.FIRST, cost=1.5)
FLOOR_DIVIDE = _row(np.floor_divide, on_i="signed_quotient", on_f="float_quotient", absence=Absence.FIRST, cost=4)
REMAINDER = _row(np.remainder, on_i="signed_remainder", cost=4)
POWER = _row(np.power, on_iu="integer_power", on_c="complex_power", cost=8)
NEGATIVE = _row(np.negative, "-")
POSITIVE = _row(np.positive)
ABSOLUTE = _row(np.absolute)
AND = _row(np.bitwise_and, "&", absence=Absence.EITHER, identity=_all_bits, idempotent=True)
OR = _row(np.bitwise_or, "|", identity=lambda dtype: 0, idempotent=True)
XOR = _row(np.bitwise_xor, "^", identity=lambda dtype: 0)
INVERT = _row(np.invert, "~", on_b="not")
LEFT_SHIFT = _row(np.left_shift, "shift_left", absence=Absence.FIRST)
RIGHT_SHIFT = _row(np.right_shift, "shift_right", absence=Absence.FIRST)
LESS = _row(np.less, "<", on_c="np.less")
LESS_EQUAL = _row(np.less_equal, "<=", on_c="np.less_equal")
GREATER = _row(np.greater, ">", on_c="np.greater")
GREATER_EQUAL = _row(np.greater_equal, ">=", on_c="np.greater_equal")
EQUAL = _row(np.equal, "==")
NOT_EQUAL = _row(np.not_equal, "!=")
LOGICAL_AND = _row(np.logical_and, on_b="&", identity=lambda dtype: True, idempotent=True)
LOGICAL_OR = _row(np.logical_or, on_b="|", identity=lambda dtype: False, idempotent=True)
LOGICAL_XOR = _row(np.logical_xor, on_b="^", identity=lambda dtype: False)
LOGICAL_NOT = _row(np.logical_not, on_b="not")
MAXIMUM = _row(np.maximum, on_b="|", on_f="maximum", identity=_lowest, idempotent=True)
MINIMUM = _row(np.minimum, on_b="&", on_f="minimum", identity=_highest, idempotent=True)
CONJUGATE = _row(np.conjugate)
_row(np.fmax, idempotent=True)
_row(np.fmin, idempotent=True)
_row(np.heaviside, "heaviside")
_row(np.bitwise_count, "count_bits")
_row(np.sqrt, cost=2)
SQUARE = _row(np.square)
_row(np.sign, on_u="unsigned_sign")
_row(np.fmod, on_i="signed_fmod", cost=4)
_row(np.gcd, "common_divisor", cost=20)
_row(np.lcm, "common_multiple", cost=20)
_row(np.expm1, on_c="complex_expm1", cost=6)
_row(np.ldexp, "scale_by_two", cost=6)
_row(np.tan, on_c="complex_tan", cost=6)
_row(np.tanh, on_c="complex_tanh", cost=6)
_row(np.arccosh, on_c="complex_arccosh", cost=6)
_row(np.fabs)
for _name in (
    "exp exp2 log log2 log10 log1p logaddexp logaddexp2 cbrt float_power reciprocal hypot "
    "sin cos arcsin arccos arctan arctan2 sinh cosh arcsinh arctanh deg2rad rad2deg degrees radians "
    "floor ceil trunc rint copysign nextafter spacing signbit isnan isinf isfinite"
).split():
    _row(getattr(np, _name), cost=6)

# Not ufuncs: each has its own dtype rule in `notation/dtypes.py`.
REAL = _row(np.real, "np.real")
IMAG = _row(np.imag, "np.imag")
CAST = _row(_same, name="cast", cost=0)
BITCAST = _row(_same, name="bitcast", cost=0)
FILL = _row(_same, name="fill", absence=Absence.NEVER, cost=0)

# Reductions that give a place. FIRST_GAP is the lowest place that is not visited.
ARGMAX = _row(np.argmax, "outranks", identity=lambda dtype: -1)
ARGMIN = _row(np.argmin, "underbids", identity=lambda dtype: -1)
FIRST_GAP = _row(_same, name="first_gap")
# fmt: on

COMPARISONS = (LESS, LESS_EQUAL, GREATER, GREATER_EQUAL, EQUAL, NOT_EQUAL)
PLACE_REDUCTIONS = (ARGMAX, ARGMIN, FIRST_GAP)


def operation_named(name: str) -> Operation:
    """The row of the table with this name."""
    return _TABLE[name]


def operation_for(ufunc: Any) -> Operation | None:
    """The row for a NumPy ufunc, if the table has one."""
    row = _TABLE.get(getattr(ufunc, "__name__", ""))
    return row if row and row.compute is ufunc else None


def user_operation(function: Any) -> Operation:
    """The operation that calls a user's element-wise function."""
    return Operation(function.name, function.on_arrays, cost=8, function=function)


def ignores_zero(operation: Operation) -> bool:
    """Whether folding in a zero changes nothing, so that a reduction needn't count absent points."""
    return operation in (ADD, OR, XOR, LOGICAL_OR, LOGICAL_XOR)
