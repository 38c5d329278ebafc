"""Arithmetic, comparisons, ufuncs and casts, with broadcasting."""

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from numsparse import algebra
from numsparse.lazy.forms import LABELS, Formula, NoGainError, Subscripts, Work, cast, require, require_dense
from numsparse.lazy.kinds import PYTHON_NUMBERS, Kind, Value
from numsparse.lazy.operations import kind_and_operand, record
from numsparse.lazy.rules.products import product
from numsparse.lazy.tables import ELEMENTWISE, Operation, by_value, rule, rules
from numsparse.runtime.intrinsics.elementary import FUNCTIONS

Admits = Callable[[Sequence[Value]], object]

_OPERATORS: dict[Callable[..., Value], np.ufunc] = {
    operator.add: np.add, operator.sub: np.subtract, operator.mul: np.multiply, operator.truediv: np.divide,
    operator.floordiv: np.floor_divide, operator.mod: np.remainder, operator.pow: np.power, operator.neg: np.negative,
    operator.and_: np.bitwise_and, operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor, abs: np.absolute,
    operator.invert: np.invert, operator.lt: np.less, operator.le: np.less_equal, operator.gt: np.greater,
    operator.ge: np.greater_equal, operator.eq: np.equal, operator.ne: np.not_equal,
}  # fmt: skip
_METHODS = {name: getattr(np, name) for name in "multiply power maximum minimum conj conjugate".split()}
_METHODS |= {name: getattr(np, name) for name in "sin tan arcsin arctan sinh tanh arcsinh arctanh rint sign".split()}
_METHODS |= {name: getattr(np, name) for name in "expm1 log1p deg2rad rad2deg floor ceil trunc sqrt".split()}
_UFUNCS = [ufunc for ufunc in vars(np).values() if isinstance(ufunc, np.ufunc) and algebra.operation_for(ufunc)]
_IN_LANES = {function.__name__ for function in FUNCTIONS} | {"floor", "ceil", "trunc", "rint", "isnan", "isinf"}
_KEEPS_NAN = {np.add, np.subtract, np.multiply, np.divide, np.maximum, np.minimum}  # and any of one operand
_LITERAL_EXPONENTS = {2: "{0} ** 2", 3: "{0} ** 3", 0.5: "np.sqrt({0})", -0.5: "1 / np.sqrt({0})", -1: "1 / {0}"}


def broadcast(result: Kind, operands: Sequence[Kind]) -> tuple[Subscripts, tuple[Subscripts, ...]]:
    """The labels of the result and of each operand, which line up from the right."""
    labels = LABELS[: result.ndim]
    pairs = [list(zip(labels[len(labels) - kind.ndim :], kind.units, strict=True)) for kind in operands]
    long = {label for own in pairs for label, is_unit in own if not is_unit}
    reads = tuple(
        tuple("0" if is_unit and (label in long or not result.format) else label for label, is_unit in own)
        for own in pairs
    )
    return tuple(label if label in long or result.format else "" for label in labels), reads


def _fitting(operands: Sequence[Kind], dtypes: Sequence[np.dtype]) -> list[Admits]:
    """NumPy raises for an integer beyond its partner's dtype, and a kernel takes none beyond int64."""
    tests: list[Admits] = []
    for position, (kind, dtype) in enumerate(zip(operands, dtypes, strict=True)):
        if not kind.ndim and kind.dtype.kind in "iu":
            limits = np.iinfo(dtype if dtype.kind in "iu" else np.int64)
            tests.append(functools.partial(_is_within, position, limits.min, min(limits.max, 2**63 - 1)))
    return tests


def _is_within(position: int, least: int, most: int, values: Sequence[Value]) -> bool:
    return least <= values[position] <= most


def _all_of(tests: list[Admits]) -> Admits | None:
    return (lambda values: all(test(values) for test in tests)) if len(tests) > 1 else next(iter(tests), None)


def _loop_dtypes(ufunc: np.ufunc, result: Kind, operands: Sequence[Kind]) -> tuple[np.dtype, ...]:
    """The dtypes in which the operands are combined."""
    given = [kind.cls if kind.cls in PYTHON_NUMBERS - {bool} else kind.dtype for kind in operands]
    try:
        *dtypes, outcome = ufunc.resolve_dtypes((*given, None))
    except TypeError:
        dtypes, outcome = [], np.dtype(object)
    require(dtypes and all(dtype.char not in "eOgG" for dtype in dtypes), "kernels don't have it for these dtypes")
    return tuple(dtypes) if outcome == result.dtype else (result.dtype,) * len(operands)  # SciPy has its own rules


@rules(_OPERATORS | _METHODS)
def _elementwise(ufunc: np.ufunc, result: Kind, *operands: Kind, copy: bool = True) -> Formula:
    row = algebra.operation_named(ufunc.__name__)
    require(len(operands) == ufunc.nin and all(type(kind) is Kind for kind in operands), "it is given out= or a dtype")
    require(result.ndim == max(kind.ndim for kind in operands), "its result has an unusual shape")
    dtypes = _loop_dtypes(ufunc, result, operands)
    parts = [cast(f"{{{n}}}", kind, dtype) for n, (kind, dtype) in enumerate(zip(operands, dtypes, strict=True))]
    text = f" {row.symbol} ".join(parts) if row.symbol and parts[1:] else f"np.{row.name}({', '.join(parts)})"
    text = parts[0] if ufunc is np.conjugate and result.dtype.kind != "c" else text
    tests, sparse = _fitting(operands, dtypes), [kind for kind in operands if kind.format]
    numbers = [position for position, kind in enumerate(operands) if not kind.ndim]
    selects = row in (*algebra.COMPARISONS, algebra.MAXIMUM, algebra.MINIMUM)
    require(dtypes[0].kind != "c" or not selects or ufunc in (np.equal, np.not_equal), "it orders complex numbers")
    reads_pattern = False
    if row is algebra.POWER:
        require(not operands[1].format and operands[0].dtype != bool, "kernels don't have it for these operands")
        if not result.is_inexact:
            require(numbers == [1], "it raises for a negative exponent")
            tests.append(lambda values: values[1] >= 0)
    if sparse and row is algebra.DIVIDE:
        require(sparse == [operands[0]] and not operands[1].format, "dividing by a sparse matrix gives a dense one")
    if result.format and numbers:
        require(row not in (algebra.ADD, algebra.SUBTRACT), "it adds a number to a sparse matrix")
        (number,) = numbers
        if row in (algebra.POWER, algebra.DIVIDE):
            tests.append(lambda values: values[number] != 0)
        elif selects:
            zeros = [0 if n != number else None for n in range(2)]
            tests.append(lambda values: _keeps_zero(ufunc, zeros, values[number]))
        if row is algebra.POWER or (selects and result.dtype != bool):
            text, reads_pattern = f"ns.select({text}, ns.stored({{{1 - number}}}))", row is algebra.POWER
        elif selects:
            text = f"ns.stored({{{1 - number}}}) & ({text})"
    elif result.format and selects:
        require(not ufunc(0, 0), "its result is true wherever both are absent")
    return Formula(
        text,
        *broadcast(result, operands),
        Work.MAP,
        keeps_diagonal=True,
        drops_zeros=len(sparse) == 2 or selects,
        multiplies=row in (algebra.MULTIPLY, algebra.DIVIDE) and bool(sparse),
        needs_finite=row is algebra.MULTIPLY and len(sparse) == 2 and result.is_inexact,
        hides_nan=ufunc.nin > 1 and ufunc not in _KEEPS_NAN,
        reads_pattern=reads_pattern,
        samples=tuple(n for n in range(2) if row is algebra.MULTIPLY and operands[1 - n].format),
        never_fused=not sparse and row.cost >= algebra.LOG.cost and row.name not in _IN_LANES,
        least_threads=_least_threads(row, sparse, bool(numbers)),
        admits=_all_of(tests),
    )


def _least_threads(row: algebra.Operation, sparse: list[Kind], has_number: bool) -> int:
    """SciPy merges rows without sorting them first, and scales a matrix without checking its indices."""
    if len(sparse) == 2 and any(kind.untidy and kind.format != "coo" for kind in sparse):
        return 4
    return 2 if has_number and row in (algebra.MULTIPLY, algebra.DIVIDE) else 1


def _keeps_zero(ufunc: np.ufunc, zeros: list[int | None], number: complex) -> bool:
    return number == number and not ufunc(*[number if zero is None else zero for zero in zeros])


@rules({ufunc: ufunc for ufunc in _UFUNCS})
def _by_numpy(ufunc: np.ufunc, result: Kind, *operands: Kind) -> Formula:
    if ufunc.nin > 1:
        require_dense(*operands)
    return _elementwise(ufunc, result, *operands)


ELEMENTWISE.update(_OPERATORS, _UFUNCS, (np.where, np.clip, "copy"))


@rule(operator.mul)
def _times(result: Kind, first: Kind, second: Kind) -> Formula:
    if first.ndim and second.ndim and (first.is_matrix or (second.is_matrix and not first.format)):
        return product(result, first, second)
    return _elementwise(np.multiply, result, first, second)


def power_of(base: Value, exponent: float) -> Value:
    return base.power(exponent) if hasattr(base, "power") else np.power(base, exponent)


@rule(power_of)
def _literal_power(result: Kind, base: Kind, exponent: float) -> Formula:
    require(base.dtype != bool, "kernels don't have it for these operands")
    text = _LITERAL_EXPONENTS[exponent].format(cast("{0}", base, result.dtype))
    has_pole = bool(base.format) and exponent < 0
    text = f"ns.select({text}, ns.stored({{0}}))" if has_pole else text
    return Formula(text, *broadcast(result, [base]), Work.MAP, keeps_diagonal=True, reads_pattern=has_pole)


@by_value(operator.pow, np.power, "power")
def _power(operation: Operation, base: Value, *rest: Value, **options: Value) -> Value:
    kind = kind_and_operand(base)[0]
    if operation is operator.pow and kind and kind.is_matrix:
        require(type(rest[0]) is int and rest[0] == 2, "it is a matrix power other than the square")
        return record(operator.matmul, base, base)
    return record(operation, base, *rest, **options)


@by_value(operator.pow, np.power, "power", literal=True)
def _power_by_literal(operation: Operation, base: Value, *rest: Value) -> Value:
    """An exponent that can't change is worth its own kernel."""
    kind, exponent = kind_and_operand(base)[0], rest[0] if len(rest) == 1 else None
    if kind and kind.ndim and type(exponent) in (int, float) and exponent in _LITERAL_EXPONENTS:
        is_other = operation == (np.power if kind.format else "power") or (operation is operator.pow and kind.is_matrix)
        if not is_other and (
            kind.dtype.kind == "f" or (kind.dtype.kind in "iu" and type(exponent) is int and exponent > 0)
        ):
            return record(power_of, base, exponent)
    return _power(operation, base, *rest)


def _exactly(position: int, kind: Kind, dtype: np.dtype) -> str:
    return cast(f"{{{position}}}", kind, dtype) if kind.ndim else f"ns.cast({{{position}}}, np.{dtype.name})"


@by_value(np.where)
def _where_or_places(operation: Operation, *args: Value, **kwargs: Value) -> Value:
    if len(args) == 1:
        raise NoGainError  # it is `np.nonzero`
    return record(operation, *args, **kwargs)


@rule(np.where)
def _where(result: Kind, condition: Kind, yes: Kind, no: Kind) -> Formula:
    operands = condition, yes, no
    require_dense(*operands)
    require(type(condition) is Kind and condition.ndim, "its condition is a number")
    test = "{0}" if condition.dtype == bool else "{0} != 0"
    text = f"np.where({test}, {_exactly(1, yes, result.dtype)}, {_exactly(2, no, result.dtype)})"
    admits = _all_of(_fitting(operands, [result.dtype] * 3))
    return Formula(text, *broadcast(result, operands), Work.MAP, hides_nan=True, admits=admits)


@rule(np.clip, "clip")
def _clip(result: Kind, a: Kind, min: Kind | None = None, max: Kind | None = None) -> Formula:
    operands = [kind for kind in (a, min, max) if kind]
    require_dense(*operands)
    require(a.ndim and result.dtype.kind in "iuf", "it clips no real array")
    text = cast("{0}", a, result.dtype)
    limits = [name for name, kind in (("maximum", min), ("minimum", max)) if kind]
    for position, name in enumerate(limits, 1):
        text = f"np.{name}({text}, {cast(f'{{{position}}}', operands[position], result.dtype)})"
    admits = _all_of(_fitting(operands, [result.dtype] * len(operands)))
    return Formula(text, *broadcast(result, operands), Work.MAP, admits=admits)


@rules({np.real: "real", np.imag: "imag"})
def _part(name: str, result: Kind, a: Kind) -> Formula:
    require(a.dtype.kind == "c" or name == "real", "it is zero")
    return Formula(f"{{0}}.{name}", *broadcast(result, [a]), Work.MAP, hides_nan=True)


@rules({ufunc.outer: ufunc for ufunc in _UFUNCS if ufunc.nin == 2} | {np.outer: np.multiply})
def _outer(ufunc: np.ufunc, result: Kind, first: Kind, second: Kind) -> Formula:
    require_dense(first, second)
    require(first.ndim == second.ndim == 1, "its operands are not vectors")
    formula = _elementwise(ufunc, result, first.with_shape((2, 1)), second)
    return replace(formula, axes=("a", "b"), reads=(("a",), ("b",)))
