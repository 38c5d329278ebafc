"""Explicit SIMD: a value with several lanes, which LLVM keeps in vector registers on any CPU.

Un-jitted, lanes are small NumPy arrays.
"""

import functools
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model

from numsparse.runtime.compat import DataModelManager, Signature, call_signature, cgutils, declare
from numsparse.runtime.intrinsics.scalar import emit_float_extreme, maximum, minimum
from numsparse.runtime.jit.pointer import address, mark_constant
from numsparse.runtime.jit.primitive import Call, Typed, for_numba, primitive

_LANE = ir.IntType(32)
_FUSE = ("contract",)


class VectorType(types.Type):
    """`count` numbers of one dtype, as vectors whose widths are powers of two: LLVM breaks others into scalars."""

    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype, self.count = dtype, count
        self.widths = [1 << bit for bit in reversed(range(count.bit_length())) if count >> bit & 1]
        super().__init__(f"{dtype}x{count}")


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: VectorType) -> None:
        element = manager.lookup(kind.dtype).get_value_type()
        super().__init__(manager, kind, ir.LiteralStructType([ir.VectorType(element, n) for n in kind.widths]))


def _pick(builder: ir.IRBuilder, vector: ir.Value, lanes: Sequence[int]) -> ir.Value:
    return builder.shuffle_vector(vector, vector, ir.Constant(ir.VectorType(_LANE, len(lanes)), list(lanes)))


def _vectors(builder: ir.IRBuilder, value: ir.Value, kind: VectorType) -> list[ir.Value]:
    """The vectors of some lanes, or a scalar spread over the same widths."""
    if isinstance(value.type, ir.LiteralStructType):
        return cgutils.unpack_tuple(builder, value, len(kind.widths))
    single = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), ir.Undefined), value, _LANE(0))
    return [_pick(builder, single, [0] * width) for width in kind.widths]


def _mapped(
    builder: ir.IRBuilder, emit: Callable[..., ir.Value], kind: VectorType, args: Sequence[ir.Value]
) -> ir.Value:
    """`emit` applied to the operands' vectors of each width."""
    groups = zip(*(_vectors(builder, value, kind) for value in args), strict=True)
    return cgutils.make_anonymous_struct(builder, [emit(builder, *group) for group in groups])


def _vector_addresses(builder: ir.IRBuilder, call: Call, kind: VectorType) -> Iterator[ir.Value]:
    place = address(builder, call)
    for vector in call.context.get_value_type(kind).elements:
        yield builder.bitcast(place, vector.as_pointer())
        place = builder.gep(place, [_LANE(vector.count)])


def _type_load(buffer: types.Type, start: types.Type, count: types.Type) -> Typed:
    return VectorType(buffer.dtype, count.literal_value), buffer, types.intp, count


def _emit_load(builder: ir.IRBuilder, call: Call) -> ir.Value:
    kind = call.result
    loads = (builder.load(at, align=kind.dtype.bitwidth // 8) for at in _vector_addresses(builder, call, kind))
    return cgutils.make_anonymous_struct(builder, [mark_constant(builder, load, call.kinds[0]) for load in loads])


@primitive(_type_load, _emit_load, literal=True)
def load_lanes(buffer: np.ndarray, start: int, count: int) -> np.ndarray:
    """`count` consecutive elements."""
    return np.array([buffer[start + lane] for lane in range(count)])


def _emit_store(builder: ir.IRBuilder, call: Call) -> None:
    kind = call.kinds[2]
    for vector, at in zip(_vectors(builder, call.args[2], kind), _vector_addresses(builder, call, kind), strict=True):
        builder.store(vector, at, align=kind.dtype.bitwidth // 8)


@primitive(lambda buffer, start, lanes: (types.none, buffer, types.intp, lanes), _emit_store)
def store_lanes(buffer: np.ndarray, start: int, lanes: np.ndarray) -> None:
    for lane, value in enumerate(lanes):
        buffer[start + lane] = value


def _type_splat(value: types.Type, count: types.Type) -> Typed:
    value = types.unliteral(value)
    return VectorType(value, count.literal_value), value, count


@primitive(_type_splat, lambda builder, call: _mapped(builder, lambda _, v: v, call.result, call.args[:1]), True)
def splat(value: float, count: int) -> np.ndarray:
    return np.full(count, value)


def _emit_total(builder: ir.IRBuilder, call: Call) -> ir.Value:
    # Halve the widest vector until it meets the next one: every step adds whole registers.
    total, *pieces = _vectors(builder, call.args[0], call.kinds[0])
    while total.type.count > 1:
        half = total.type.count // 2
        halves = _pick(builder, total, range(half)), _pick(builder, total, range(half, 2 * half))
        total = builder.fadd(*halves, flags=_FUSE)
        if pieces and pieces[0].type.count == half:
            total = builder.fadd(total, pieces.pop(0), flags=_FUSE)
    return builder.extract_element(total, _LANE(0))


@primitive(lambda lanes: (lanes.dtype, lanes), _emit_total)
def total(lanes: np.ndarray) -> float:
    return lanes.sum()


def _scalar_call(function: types.Type, operands: Sequence[types.Type]) -> Signature:
    scalars = tuple(kind.dtype if isinstance(kind, VectorType) else kind for kind in operands)
    return call_signature(function, scalars)


def _type_each(function: types.Type, *operands: types.Type) -> Typed:
    operands = tuple(map(types.unliteral, operands))
    count = next(kind.count for kind in operands if isinstance(kind, VectorType))
    return VectorType(_scalar_call(function, operands).return_type, count), function, *operands


def _llvm_function(name: str) -> Callable[..., ir.Value]:
    def emit(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
        suffix = f"v{vector.type.count}{vector.type.element.intrinsic_name}"
        kind = ir.FunctionType(vector.type, [vector.type])
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.{suffix}"), [vector])

    return emit


_WHOLE_VECTORS: dict[object, Callable[..., ir.Value]] = {
    maximum: functools.partial(emit_float_extreme, ">"),
    minimum: functools.partial(emit_float_extreme, "<"),
    np.absolute: _llvm_function("fabs"),
    np.sqrt: _llvm_function("sqrt"),
    np.square: lambda builder, vector: builder.fmul(vector, vector),
}


def _emit_each(builder: ir.IRBuilder, call: Call) -> ir.Value:
    (function, *operands), values, target = call.kinds, call.args[1:], call.result.dtype
    elements = [getattr(kind, "dtype", kind) for kind in operands]
    whole = _WHOLE_VECTORS.get(getattr(function, "typing_key", None))
    if whole and set(elements) == {target}:
        return _mapped(builder, whole, call.result, values)
    if isinstance(function, types.NumberClass) and {*elements, target} == {types.float32, types.float64}:
        convert = builder.fpext if target == types.float64 else builder.fptrunc
        element = call.context.get_value_type(target)
        return _mapped(builder, lambda _, v: convert(v, ir.VectorType(element, v.type.count)), call.result, values)
    scalar = _scalar_call(function, operands)
    operate = call.context.get_function(function, scalar)

    def lane_by_lane(builder: ir.IRBuilder, *vectors: ir.Value) -> ir.Value:
        width = vectors[0].type.count
        result = ir.Constant(ir.VectorType(call.context.get_value_type(scalar.return_type), width), ir.Undefined)
        for lane in map(_LANE, range(width)):
            given = zip(vectors, elements, scalar.args, strict=True)
            scalars = [call.context.cast(builder, builder.extract_element(v, lane), kind, to) for v, kind, to in given]
            result = builder.insert_element(result, operate(builder, scalars), lane)
        return result

    return _mapped(builder, lane_by_lane, call.result, values)


@primitive(_type_each, _emit_each)
def each(function: Callable[..., np.ndarray], *operands: np.ndarray | float) -> np.ndarray:
    """A NumPy ufunc or cast, lane by lane."""
    return function(*operands)


def _type_arithmetic(*operands: types.Type) -> Typed:
    kind = next((operand for operand in operands if isinstance(operand, VectorType)), None)
    return kind and (kind, *(operand if operand == kind else kind.dtype for operand in operands))


def _define_arithmetic(instruction: str, *operators: Callable[..., object]) -> None:
    def emit(builder: ir.IRBuilder, call: Call) -> ir.Value:
        operate = getattr(ir.IRBuilder, instruction)
        return _mapped(builder, functools.partial(operate, flags=_FUSE), call.result, call.args)

    for function in operators:
        declare(function, _type_arithmetic)
        for operands in ((VectorType,), (VectorType, VectorType), (VectorType, types.Float), (types.Float, VectorType)):
            lower_builtin(function, *operands)(for_numba(emit))


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub)
_define_arithmetic("fmul", operator.mul)
_define_arithmetic("fdiv", operator.truediv)
_define_arithmetic("fneg", operator.neg)
