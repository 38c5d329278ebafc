"""Moving values into and out of SIMD lanes.

Where only some lanes are `active`, that is a number of leading lanes or a flag for each. The others touch no memory.
"""

import sys
from collections.abc import Iterator, Sequence

import numpy as np
from llvmlite import ir
from numba import types

from numsparse.runtime.compat import cgutils
from numsparse.runtime.intrinsics import vectors as v
from numsparse.runtime.intrinsics.vectors import LANE, VectorType
from numsparse.runtime.jit.pointer import Pointer, address, mark_constant
from numsparse.runtime.jit.primitive import WORD, Call, Typed, primitive

Active = int | np.ndarray


def _as_given(kinds: Sequence[types.Type]) -> list[types.Type]:
    return [kind if isinstance(kind, VectorType) else types.intp for kind in kinds]


def _lanes_in(active: Active) -> list[int]:
    return np.flatnonzero(active).tolist() if isinstance(active, np.ndarray) else list(range(active))


def _masks(builder: ir.IRBuilder, active: ir.Value, kind: VectorType) -> Iterator[ir.Value]:
    """For each vector, a flag for each of its elements."""
    flags = v.vectors_of(builder, builder.trunc(active, LANE) if active.type == WORD else active, kind)
    for own, span in zip(flags, kind.spans, strict=True):
        own = builder.icmp_signed("<", own.type(list(span)), own) if active.type == WORD else own
        yield v.mask_for(builder, own, len(span) * kind.parts)


def _in_memory(builder: ir.IRBuilder, call: Call, kind: VectorType) -> Iterator[tuple[ir.Value, ir.VectorType, int]]:
    """The address, type and alignment of each vector of the consecutive elements that a call names."""
    first, stored = address(builder, call), call.kinds[0].stored
    element = call.context.get_data_type(getattr(stored, "underlying_float", stored))
    for span in kind.spans:
        vector = ir.VectorType(element, len(span) * kind.parts)
        place = builder.bitcast(builder.gep(first, [WORD(span.start)]), vector.as_pointer())
        yield place, vector, call.context.get_abi_sizeof(element)


def _as_loaded(builder: ir.IRBuilder, data: ir.Value, buffer: Pointer) -> ir.Value:
    if buffer.stored == types.boolean:
        return builder.icmp_unsigned("!=", data, data.type(None))
    return data if buffer.stored == buffer.dtype else builder.sext(data, ir.VectorType(WORD, data.type.count))


def _loaded_singly(builder: ir.IRBuilder, call: Call, places: Sequence[ir.Value]) -> ir.Value:
    buffer = call.kinds[0]
    loads = [mark_constant(builder, builder.load(place), buffer) for place in places]
    if buffer.stored != buffer.dtype:
        return v.from_scalars(builder, (builder.sext(load, WORD) for load in loads))
    return _as_loaded(builder, v.from_scalars(builder, loads), buffer)


def _indices(builder: ir.IRBuilder, call: Call, count: int) -> Iterator[ir.Value]:
    """Consecutive narrow indices as words. A gather is bound by its loads, so one load takes several."""
    first, bits = address(builder, call), call.args[0].type.pointee.width
    for lane in range(0, count, WORD.width // bits):
        length = min(WORD.width // bits, count - lane)
        place = builder.bitcast(builder.gep(first, [WORD(lane)]), ir.IntType(length * bits).as_pointer())
        word = mark_constant(builder, builder.load(place, align=bits // 8), call.kinds[0])
        for part in range(length)[:: 1 if sys.byteorder == "little" else -1]:
            yield builder.sext(builder.trunc(builder.lshr(word, word.type(part * bits)), ir.IntType(bits)), WORD)


def _is_copied(call: Call, active: ir.Value) -> bool:
    """Whether the leading lanes pass through the stack, as few processors can mask a move of small elements."""
    return active.type == WORD and call.context.get_abi_sizeof(call.args[0].type.pointee) < 4


def _on_stack(builder: ir.IRBuilder, call: Call, kind: VectorType) -> Call:
    room = cgutils.alloca_once(builder, ir.ArrayType(call.args[0].type.pointee, kind.count), zfill=True)
    args = builder.bitcast(room, call.args[0].type), WORD(0), *call.args[2:-1]
    return call._replace(args=args, kinds=(Pointer(call.kinds[0].stored, False), *call.kinds[1:]))


def _emit_load(builder: ir.IRBuilder, call: Call) -> ir.Value:
    kind, buffer, active = call.result, call.kinds[0], call.args[2:-1]
    if active and _is_copied(call, active[0]):
        room = _on_stack(builder, call, kind)
        cgutils.memcpy(builder, room.args[0], address(builder, call), active[0])
        return _emit_load(builder, room)
    if active:
        pairs = zip(_in_memory(builder, call, kind), _masks(builder, active[0], kind), strict=True)
        loads = [
            v.llvm_call(builder, "masked.load.{}.p0", vector, vector, place, LANE(align), mask, vector(None))
            for (place, vector, align), mask in pairs
        ]
    elif buffer.stored != buffer.dtype:  # indices mostly feed a gather, which then needn't take a vector apart
        indices = list(_indices(builder, call, kind.count))
        vectors = [v.from_scalars(builder, indices[span.start : span.stop]) for span in kind.spans]
        return cgutils.make_anonymous_struct(builder, vectors)
    else:
        found = _in_memory(builder, call, kind)
        loads = [mark_constant(builder, builder.load(place, align=align), buffer) for place, _, align in found]
    return cgutils.make_anonymous_struct(builder, [_as_loaded(builder, load, buffer) for load in loads])


def _type_load(buffer: types.Type, *numbers: types.Type) -> Typed:
    return VectorType(buffer.dtype, numbers[-1].literal_value), buffer, *_as_given(numbers[:-1]), numbers[-1]


@primitive(_type_load, _emit_load, literal=True)
def load_lanes(buffer: np.ndarray, start: int, active: Active, count: int = 0) -> np.ndarray:
    """Consecutive elements in the `active` lanes, and zeros in the others if there is a `count` of lanes."""
    lanes = np.zeros(count or active, buffer.dtype)
    for lane in _lanes_in(active):
        lanes[lane] = buffer[start + lane]
    return lanes


def _emit_gather(builder: ir.IRBuilder, call: Call) -> ir.Value:
    # Scalar loads beat the gather instructions of most processors.
    buffer, nowhere = call.args[0], cgutils.alloca_once_value(builder, call.args[0].type.pointee(None))

    def gathered(builder: ir.IRBuilder, positions: ir.Value, *active: ir.Value) -> ir.Value:
        places = []
        for lane in map(LANE, range(positions.type.count)):
            place = builder.gep(buffer, [builder.extract_element(positions, lane)])
            places.append(builder.select(builder.extract_element(active[0], lane), place, nowhere) if active else place)
        return _loaded_singly(builder, call, places)

    return v.mapped(builder, gathered, call.result, call.args[1:])


@primitive(lambda buffer, *lanes: (VectorType(buffer.dtype, lanes[0].count), buffer, *lanes), _emit_gather)
def gather(buffer: np.ndarray, positions: np.ndarray, active: np.ndarray | None = None) -> np.ndarray:
    """The element at each lane's position, or zero where the lane is not active."""
    lanes = np.zeros(len(positions), buffer.dtype)
    for lane in _lanes_in(len(positions) if active is None else active):
        lanes[lane] = buffer[positions[lane]]
    return lanes


def _emit_store(builder: ir.IRBuilder, call: Call) -> None:
    kind, active = call.kinds[2], call.args[3:]
    if active and _is_copied(call, active[0]):
        _emit_store(builder, room := _on_stack(builder, call, kind))
        cgutils.memcpy(builder, address(builder, call), room.args[0], active[0])
        return
    masks = list(_masks(builder, active[0], kind)) if active else []
    for number, (place, stored, align) in enumerate(_in_memory(builder, call, kind)):
        vector = builder.extract_value(call.args[2], number)
        if vector.type != stored:
            vector = (builder.zext if kind.dtype == types.boolean else builder.trunc)(vector, stored)
        if masks:
            v.llvm_call(builder, "masked.store.{}.p0", stored, ir.VoidType(), vector, place, LANE(align), masks[number])
        else:
            builder.store(vector, place, align=align)


@primitive(lambda buffer, *others: (types.none, buffer, *_as_given(others)), _emit_store)
def store_lanes(buffer: np.ndarray, start: int, lanes: np.ndarray, active: Active | None = None) -> None:
    """Write the lanes, or those that are `active`, to consecutive elements."""
    for lane in _lanes_in(len(lanes) if active is None else active):
        buffer[start + lane] = lanes[lane]


def _type_splat(value: types.Type, count: types.Type) -> Typed:
    return VectorType(v.element_of(value), count.literal_value), v.element_of(value), count


@primitive(_type_splat, lambda builder, call: v.mapped(builder, lambda _, own: own, call.result, call.args[:1]), True)
def splat(value: float, count: int) -> np.ndarray:
    return np.full(count, value)


def _emit_ramp(builder: ir.IRBuilder, call: Call) -> ir.Value:
    pairs = zip(v.vectors_of(builder, call.args[0], call.result), call.result.spans, strict=True)
    return cgutils.make_anonymous_struct(builder, [builder.add(own, own.type(list(span))) for own, span in pairs])


@primitive(lambda start, count: _type_splat(types.int64, count), _emit_ramp, literal=True)
def ramp(start: int, count: int) -> np.ndarray:
    """`start` in the first lane, and one more in each of the next."""
    return np.arange(start, start + count)


def _select(builder: ir.IRBuilder, flags: ir.Value, yes: ir.Value, no: ir.Value) -> ir.Value:
    return builder.select(v.mask_for(builder, flags, yes.type.count), yes, no)


def _type_blend(flags: types.Type, *sides: types.Type) -> Typed:
    kind = next((side for side in sides if isinstance(side, VectorType)), None)
    kind = kind or VectorType(v.element_of(sides[0]), flags.count)
    return kind, flags, *(side if side == kind else kind.dtype for side in sides)


@primitive(_type_blend, lambda builder, call: v.mapped(builder, _select, call.result, call.args))
def blend(flags: np.ndarray, yes: np.ndarray | float, no: np.ndarray | float) -> np.ndarray:
    """`yes` in the lanes whose flag is set, and `no` in the others."""
    return np.where(flags, yes, no)


def _emit_first(builder: ir.IRBuilder, call: Call) -> ir.Value:
    (lanes, active, others, _), kind = call.args, call.result
    whole = v.laid_over(builder, v.vectors_of(builder, lanes, call.kinds[0]), v.spread(builder, others, kind.count))
    own = (v.pick(builder, whole, range(span.start * kind.parts, span.stop * kind.parts)) for span in kind.spans)
    triples = zip(_masks(builder, active, kind), own, v.vectors_of(builder, others, kind), strict=True)
    return cgutils.make_anonymous_struct(builder, [builder.select(*triple) for triple in triples])


def _type_first(lanes: types.Type, active: types.Type, others: types.Type, count: types.Type) -> Typed:
    return VectorType(lanes.dtype, count.literal_value), lanes, types.intp, lanes.dtype, count


@primitive(_type_first, _emit_first, literal=True)
def first_lanes(lanes: np.ndarray, active: int, others: float, count: int) -> np.ndarray:
    """`count` lanes: the first few that are `active`, and then `others`."""
    return np.concatenate([lanes[:active], np.full(count - active, others, lanes.dtype)])


def _emit_lane(builder: ir.IRBuilder, call: Call) -> ir.Value:
    kind, vectors = call.kinds[0], v.vectors_of(builder, call.args[0], call.kinds[0])
    room = ir.VectorType(vectors[0].type.element, kind.count * kind.parts)(ir.Undefined)
    return v.scalar_at(builder, v.laid_over(builder, vectors, room), call.args[1], kind.dtype)


@primitive(lambda lanes, number: (lanes.dtype, lanes, types.intp), _emit_lane)
def in_lane(lanes: np.ndarray, number: int) -> float:
    return lanes[number]
