"""Arithmetic in SIMD lanes. Beside lanes, a single number counts for each lane."""

import functools
import operator
from collections.abc import Callable, Mapping, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin

from numsparse.runtime.compat import Context, Signature, call_signature, cgutils, declare
from numsparse.runtime.intrinsics import vectors as v
from numsparse.runtime.intrinsics.elementary import hypot
from numsparse.runtime.intrinsics.floats import registers_of
from numsparse.runtime.intrinsics.vectors import LANE, VectorType
from numsparse.runtime.jit.primitive import ON_VECTORS, Call, Typed, for_numba, primitive

OnVectors = Callable[..., ir.Value]  # takes a builder and the operands
_B = ir.IRBuilder
_COMPARISONS = {
    operator.lt: "<", operator.le: "<=", operator.gt: ">", operator.ge: ">=", operator.eq: "==", operator.ne: "!="
}  # fmt: skip


def _llvm(name: str) -> OnVectors:
    return lambda builder, *vectors: v.llvm_call(builder, name + ".{}", vectors[0].type, vectors[0].type, *vectors)


_FUSED, _MAGNITUDE = _llvm("fmuladd"), _llvm("fabs")


def _part(first: int) -> OnVectors:
    return lambda builder, vector: v.pick(builder, vector, range(first, vector.type.count, 2))


def _negated_part(builder: ir.IRBuilder, vector: ir.Value, part: int) -> ir.Value:
    count = vector.type.count
    return v.pick(builder, vector, (n + count * (n % 2 == part) for n in range(count)), builder.fneg(vector))


def _complex_terms(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> list[tuple[ir.Value, ir.Value]]:
    """Two pairs of factors, whose products add up to the complex one. A `first` that is a scalar costs no shuffle."""
    places = range(first.type.count)
    real, imaginary = (v.pick(builder, first, (n & ~1 | part for n in places)) for part in (0, 1))
    return [(real, second), (_negated_part(builder, imaginary, 0), v.pick(builder, second, (n ^ 1 for n in places)))]


def _complex_product(builder: ir.IRBuilder, first: ir.Value, second: ir.Value) -> ir.Value:
    return builder.fadd(*(builder.fmul(*pair) for pair in _complex_terms(builder, first, second)))


def _emit_magnitude(builder: ir.IRBuilder, call: Call) -> ir.Value:
    return ON_VECTORS[hypot](builder, *cgutils.unpack_tuple(builder, call.args[0]))


@primitive(lambda number: (number.underlying_float, number), _emit_magnitude)
def magnitude(number: complex) -> float:
    """`abs` of a complex number, with the same bits as in a lane."""
    return abs(number)


def _comparison(symbol: str) -> dict[str, OnVectors]:
    floats = _B.fcmp_unordered if symbol == "!=" else _B.fcmp_ordered
    methods = {"f": floats, "i": _B.icmp_signed, "ub": _B.icmp_unsigned}
    return {kinds: lambda b, x, y, compare=method: compare(b, symbol, x, y) for kinds, method in methods.items()}


def _infinity(vector: ir.Value) -> ir.Value:
    return vector.type([np.inf] * vector.type.count)


# What takes whole vectors, by the kinds of dtype. Anything else runs lane by lane.
_ON_VECTORS: dict[object, Mapping[str, OnVectors]] = {
    operator.add: {"fc": _B.fadd, "iu": _B.add},
    operator.mul: {"f": _B.fmul, "iu": _B.mul, "c": _complex_product},
    operator.and_: {"iub": _B.and_},
    operator.or_: {"iub": _B.or_},
    operator.xor: {"iub": _B.xor},
    **{function: _comparison(symbol) for function, symbol in _COMPARISONS.items()},
    **{getattr(np, name): {"f": _llvm(name)} for name in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")},
    operator.sub: {"fc": _B.fsub, "iu": _B.sub},
    operator.truediv: {"f": _B.fdiv},
    operator.neg: {"fc": _B.fneg, "iu": lambda b, x: b.sub(x.type(None), x)},
    operator.invert: {"iub": _B.not_},
    np.maximum: {"i": _llvm("smax"), "u": _llvm("umax")},
    np.minimum: {"i": _llvm("smin"), "u": _llvm("umin")},
    np.absolute: {"f": _MAGNITUDE, "i": lambda b, x: _llvm("smax")(b, x, b.sub(x.type(None), x))},
    magnitude: {"c": lambda b, x: ON_VECTORS[hypot](b, _part(0)(b, x), _part(1)(b, x))},
    np.square: {"f": lambda b, x: b.fmul(x, x), "iu": lambda b, x: b.mul(x, x)},
    np.isnan: {"f": lambda b, x: b.fcmp_unordered("uno", x, x)},
    np.isinf: {"f": lambda b, x: b.fcmp_ordered("==", _MAGNITUDE(b, x), _infinity(x))},
    np.isfinite: {"f": lambda b, x: b.fcmp_ordered("<", _MAGNITUDE(b, x), _infinity(x))},
    np.conjugate: {"c": functools.partial(_negated_part, part=1), "fiu": lambda b, x: x},
    np.real: {"c": _part(0)},
    np.imag: {"c": _part(1)},
}


_SYNONYMS = {
    operator.iadd: operator.add, np.add: operator.add, np.multiply: operator.mul, np.bitwise_and: operator.and_,
    np.bitwise_or: operator.or_, np.bitwise_xor: operator.xor, np.logical_xor: operator.xor,
}  # fmt: skip
_ON_VECTORS |= {synonym: _ON_VECTORS[function] for synonym, function in _SYNONYMS.items()}


def _conversion(context: Context, given: types.Type, wanted: types.Type) -> OnVectors | None:
    """A cast of whole vectors, unless it narrows the kind of number."""
    old, new = np.dtype(given.name), np.dtype(wanted.name)
    if not np.can_cast(old, new, "same_kind") and {old.kind, new.kind} != {"i", "u"}:
        return None
    part = getattr(wanted, "underlying_float", wanted)
    element, bits = context.get_value_type(part), getattr(getattr(given, "underlying_float", given), "bitwidth", 1)
    if old.kind in "fc":
        convert = _B.fpext if part.bitwidth > bits else _B.fptrunc
    elif new.kind in "fc":
        convert = _B.sitofp if old.kind == "i" else _B.uitofp
    else:
        convert = _B.trunc if element.width < bits else _B.sext if old.kind == "i" else _B.zext

    def converted(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        count = vector.type.count
        vector = convert(builder, vector, ir.VectorType(element, count))
        if new.kind == "c" and old.kind != "c":
            return v.pick(builder, vector, (n // 2 + count * (n % 2) for n in range(2 * count)), vector.type(None))
        return vector

    return converted


def _scalar_call(function: types.Type, operands: Sequence[types.Type]) -> Signature:
    return call_signature(function, tuple(map(v.element_of, operands)))


def _on_vectors(context: Context, function: types.Type, operands: Sequence[types.Type]) -> OnVectors:
    first, *others = elements = list(map(v.element_of, operands))
    whole = None
    if isinstance(function, types.NumberClass):
        whole = _conversion(context, first, function.instance_type)
    elif all(other == first for other in others):
        key = getattr(function, "typing_key", None)
        by_kinds = {"f": ON_VECTORS[key]} if key in ON_VECTORS else _ON_VECTORS.get(key, {})
        whole = next((emit for kinds, emit in by_kinds.items() if np.dtype(first.name).kind in kinds), None)
    if whole:
        return whole
    scalar = _scalar_call(function, operands)
    operate = context.get_function(function, scalar)

    def lane_by_lane(builder: ir.IRBuilder, *vectors: ir.Value) -> ir.Value:
        def at(lane: ir.Value) -> ir.Value:
            given = zip(vectors, elements, scalar.args, strict=True)
            scalars = [context.cast(builder, v.scalar_at(builder, x, lane, own), own, to) for x, own, to in given]
            return operate(builder, scalars)

        width = vectors[0].type.count // VectorType(first, 1).parts
        return v.from_scalars(builder, map(at, map(LANE, range(width))))

    return lane_by_lane


def _type_each(function: types.Type, *operands: types.Type) -> Typed:
    count = next(kind.count for kind in operands if isinstance(kind, VectorType))
    return VectorType(_scalar_call(function, operands).return_type, count), function, *map(types.unliteral, operands)


def _emit_each(builder: ir.IRBuilder, call: Call) -> ir.Value:
    return v.mapped(builder, _on_vectors(call.context, call.kinds[0], call.kinds[1:]), call.result, call.args[1:])


@primitive(_type_each, _emit_each)
def each(function: Callable[..., np.ndarray], *operands: np.ndarray | float) -> np.ndarray:
    """A NumPy ufunc or cast, lane by lane."""
    return function(*operands)


def _emit_across(builder: ir.IRBuilder, call: Call) -> ir.Value:
    # The upper half joins the lower again and again, as if neutral lanes filled up to any power of two.
    function, kind = call.kinds
    combine = _on_vectors(call.context, function, (kind, kind))
    total, *rest = v.vectors_of(builder, call.args[1], kind)
    if rest:
        both = combine(builder, total, v.laid_over(builder, rest, total))
        total = v.laid_over(builder, [v.pick(builder, both, range(sum(own.type.count for own in rest)))], total)
    if kind.dtype == types.boolean and function.typing_key is np.bitwise_or:  # one test of all the bits
        return cgutils.is_not_null(builder, builder.bitcast(total, ir.IntType(total.type.count)))
    while (half := total.type.count // 2) >= kind.parts:
        total = combine(builder, v.pick(builder, total, range(half)), v.pick(builder, total, range(half, 2 * half)))
    return v.scalar_at(builder, total, LANE(0), kind.dtype)


@primitive(lambda function, lanes: (lanes.dtype, function, lanes), _emit_across)
def across(function: Callable[..., float], lanes: np.ndarray) -> float:
    """All lanes, combined by an associative function."""
    return functools.reduce(function, lanes)


def _type_arithmetic(*operands: types.Type) -> Typed:
    kind = next((operand for operand in operands if isinstance(operand, VectorType)), None)
    return kind and (kind, *(operand if operand == kind else kind.dtype for operand in operands))


def _type_comparison(*operands: types.Type) -> Typed:
    typed = _type_arithmetic(*operands)
    return typed and (VectorType(types.boolean, typed[0].count), *typed[1:])


def _complex_fused(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, term: ir.Value) -> ir.Value:
    """One register at a time: a whole tile's factors, which both products need, would not fit beside its totals."""
    if registers_of(builder, term) > 1:
        count = term.type.count
        halves = range(count // 2), range(count // 2, count)
        pieces = ([v.pick(builder, own, half) for own in (first, second, term)] for half in halves)
        low, high = (_complex_fused(builder, *piece) for piece in pieces)
        return v.pick(builder, low, range(count), high)
    for pair in _complex_terms(builder, first, second):
        term = _FUSED(builder, *pair, term)
    return term


def _emit_multiply_add(builder: ir.IRBuilder, call: Call) -> ir.Value:
    return v.mapped(builder, _complex_fused if call.result.parts > 1 else _FUSED, call.result, call.args)


@primitive(_type_arithmetic, _emit_multiply_add)
def multiply_add(first: np.ndarray | float, second: np.ndarray | float, term: np.ndarray | float) -> np.ndarray | float:
    """`first * second + term`, rounded once if the processor can. No other arithmetic on lanes is fused."""
    return first * second + term


def _define(function: Callable[..., object]) -> None:
    def emit(builder: ir.IRBuilder, call: Call) -> ir.Value:
        typed = call.context.typing_context.resolve_value_type(function)
        return v.mapped(builder, _on_vectors(call.context, typed, call.kinds), call.result, call.args)

    declare(function, _type_comparison if function in _COMPARISONS else _type_arithmetic)
    beside = [(VectorType, kind)[::order] for kind in (types.Number, types.Boolean) for order in (1, -1)]
    for operands in ((VectorType,), (VectorType, VectorType), *beside):
        lower_builtin(function, *operands)(for_numba(emit))


for _function in _ON_VECTORS:
    if getattr(_function, "__module__", "") == operator.add.__module__:
        _define(_function)  # type: ignore[arg-type]
