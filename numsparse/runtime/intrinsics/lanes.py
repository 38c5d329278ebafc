"""Explicit SIMD: a value with several lanes, which LLVM keeps in vector registers on any CPU.

Un-jitted, lanes are small NumPy arrays.
"""

import itertools
import operator
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model

from numsparse.runtime.compat import DataModelManager, Signature, call_signature, cgutils, declare
from numsparse.runtime.jit.pointer import address, mark_constant
from numsparse.runtime.jit.primitive import ON_VECTORS, Call, Typed, for_numba, primitive

_LANE = ir.IntType(32)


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


def _below(builder: ir.IRBuilder, active: ir.Value, count: int) -> ir.Value:
    """A mask of `count` lanes, of which the first `active` are set."""
    numbers = ir.Constant(ir.VectorType(_LANE, count), list(range(count)))
    single = builder.insert_element(numbers, builder.trunc(active, _LANE), _LANE(0))
    return builder.icmp_signed("<", numbers, _pick(builder, single, [0] * count))


def _masks(builder: ir.IRBuilder, active: ir.Value, kind: VectorType) -> Iterator[ir.Value]:
    for width in kind.widths:
        yield _below(builder, active, width)
        active = builder.sub(active, active.type(width))


def _llvm_call(builder: ir.IRBuilder, name: str, vector: ir.Type, result: ir.Type, *args: ir.Value) -> ir.Value:
    """Call one of LLVM's functions, whose `name` has a place for the type of vector."""
    name = f"llvm.{name.format(f'v{vector.count}{vector.element.intrinsic_name}')}"
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)


def _type_load(buffer: types.Type, *numbers: types.Type) -> Typed:
    return VectorType(buffer.dtype, numbers[-1].literal_value), buffer, *[types.intp] * len(numbers[1:]), numbers[-1]


def _emit_load(builder: ir.IRBuilder, call: Call) -> ir.Value:
    kind, align = call.result, call.result.dtype.bitwidth // 8
    places, vectors = _vector_addresses(builder, call, kind), call.context.get_value_type(kind).elements
    if len(call.args) == 3:
        loads = [mark_constant(builder, builder.load(at, align=align), call.kinds[0]) for at in places]
    else:
        loads = [
            _llvm_call(builder, "masked.load.{}.p0", vector, vector, at, _LANE(align), mask, vector(None))
            for vector, at, mask in zip(vectors, places, _masks(builder, call.args[2], kind), strict=True)
        ]
    return cgutils.make_anonymous_struct(builder, loads)


@primitive(_type_load, _emit_load, literal=True)
def load_lanes(buffer: np.ndarray, start: int, active: int, count: int = 0) -> np.ndarray:
    """`active` consecutive elements, and then zeros if there is a larger `count` of lanes."""
    return np.pad([buffer[start + lane] for lane in range(active)], (0, max(count - active, 0)))


def _emit_store(builder: ir.IRBuilder, call: Call) -> None:
    kind, align = call.kinds[2], call.kinds[2].dtype.bitwidth // 8
    pairs = zip(_vectors(builder, call.args[2], kind), _vector_addresses(builder, call, kind), strict=True)
    if len(call.args) == 3:
        for vector, at in pairs:
            builder.store(vector, at, align=align)
    else:
        for (vector, at), mask in zip(pairs, _masks(builder, call.args[3], kind), strict=True):
            _llvm_call(builder, "masked.store.{}.p0", vector.type, ir.VoidType(), vector, at, _LANE(align), mask)


def _type_store(buffer: types.Type, start: types.Type, lanes: types.Type, *active: types.Type) -> Typed:
    return types.none, buffer, types.intp, lanes, *[types.intp] * len(active)


@primitive(_type_store, _emit_store)
def store_lanes(buffer: np.ndarray, start: int, lanes: np.ndarray, active: int | None = None) -> None:
    """Write the lanes, or the first few that are `active`, to consecutive elements."""
    for lane, value in enumerate(lanes[:active]):
        buffer[start + lane] = value


def _type_splat(value: types.Type, count: types.Type) -> Typed:
    value = types.unliteral(value)
    return VectorType(value, count.literal_value), value, count


@primitive(_type_splat, lambda builder, call: _mapped(builder, lambda _, v: v, call.result, call.args[:1]), True)
def splat(value: float, count: int) -> np.ndarray:
    return np.full(count, value)


def _nothing(like: ir.Value, count: int) -> ir.Value:
    """Lanes that change no sum."""
    return ir.Constant(ir.VectorType(like.type.element, count), [-0.0] * count)


def _joined(builder: ir.IRBuilder, vectors: Sequence[ir.Value], count: int) -> ir.Value:
    """Some vectors end to end, and then -0.0 up to `count` lanes."""
    joined, start = _nothing(vectors[0], count), 0
    for vector in vectors:
        width = vector.type.count
        taken = [count + lane - start if 0 <= lane - start < width else lane for lane in range(count)]
        longer = _pick(builder, vector, [lane % width for lane in range(count)])
        joined, start = builder.shuffle_vector(joined, longer, ir.VectorType(_LANE, count)(taken)), start + width
    return joined


def _emit_first(builder: ir.IRBuilder, call: Call) -> ir.Value:
    kind, vectors = call.result, _vectors(builder, call.args[0], call.kinds[0])
    mask, joined = _below(builder, call.args[1], kind.count), _joined(builder, vectors, kind.count)
    kept, starts = builder.select(mask, joined, _nothing(joined, kind.count)), itertools.accumulate([0, *kind.widths])
    return cgutils.make_anonymous_struct(
        builder, [_pick(builder, kept, range(*ends)) for ends in itertools.pairwise(starts)]
    )


def _type_first(lanes: types.Type, active: types.Type, count: types.Type) -> Typed:
    return VectorType(lanes.dtype, count.literal_value), lanes, types.intp, count


@primitive(_type_first, _emit_first, literal=True)
def first_lanes(lanes: np.ndarray, active: int, count: int) -> np.ndarray:
    """`count` lanes: the first few that are `active`, and then -0.0."""
    return np.pad(lanes[:active], (0, count - active), constant_values=-0.0)


def _emit_total(builder: ir.IRBuilder, call: Call) -> ir.Value:
    # The upper half is added to the lower again and again, as if -0.0 filled the lanes up to any power of two.
    total, *rest = _vectors(builder, call.args[0], call.kinds[0])
    if rest:
        total = builder.fadd(total, _joined(builder, rest, total.type.count))
    while half := total.type.count // 2:
        total = builder.fadd(_pick(builder, total, range(half)), _pick(builder, total, range(half, 2 * half)))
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
    return lambda builder, *vectors: _llvm_call(builder, name + ".{}", vectors[0].type, vectors[0].type, *vectors)


_WHOLE_VECTORS: dict[object, Callable[..., ir.Value]] = {
    np.absolute: _llvm_function("fabs"),
    np.sqrt: _llvm_function("sqrt"),
    np.square: lambda builder, vector: builder.fmul(vector, vector),
}


def _emit_each(builder: ir.IRBuilder, call: Call) -> ir.Value:
    (function, *operands), values, target = call.kinds, call.args[1:], call.result.dtype
    elements = [getattr(kind, "dtype", kind) for kind in operands]
    whole = (_WHOLE_VECTORS | ON_VECTORS).get(getattr(function, "typing_key", None))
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


@primitive(_type_arithmetic, lambda builder, call: _mapped(builder, _llvm_function("fmuladd"), call.result, call.args))
def multiply_add(first: np.ndarray | float, second: np.ndarray | float, term: np.ndarray | float) -> np.ndarray | float:
    """`first * second + term`, rounded once if the processor can. No other arithmetic on lanes is fused."""
    return first * second + term


def _define_arithmetic(instruction: str, *operators: Callable[..., object]) -> None:
    def emit(builder: ir.IRBuilder, call: Call) -> ir.Value:
        operate = getattr(ir.IRBuilder, instruction)
        return _mapped(builder, operate, call.result, call.args)

    for function in operators:
        declare(function, _type_arithmetic)
        for operands in ((VectorType,), (VectorType, VectorType), (VectorType, types.Float), (types.Float, VectorType)):
            lower_builtin(function, *operands)(for_numba(emit))


_define_arithmetic("fadd", operator.add, operator.iadd)
_define_arithmetic("fsub", operator.sub)
_define_arithmetic("fmul", operator.mul)
_define_arithmetic("fdiv", operator.truediv)
_define_arithmetic("fneg", operator.neg)
