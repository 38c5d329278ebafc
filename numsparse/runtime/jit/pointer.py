"""Compiled loops see arrays as bare pointers: no negative-index wrap-around, no reference counts."""

import operator

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import lower_builtin, models, register_model

from numsparse.runtime.compat import DataModelManager, cgutils
from numsparse.runtime.jit.primitive import WORD, Call, for_numba, primitive


class Pointer(types.CPointer):
    """The first element of an array. Nothing writes to a `constant` one while a loop runs.

    Indices are `widened` to int64 as they are loaded, so that loop counters and addresses all have one type.
    """

    def __init__(self, stored: types.Type, constant: bool, widened: bool = False) -> None:
        super().__init__(types.int64 if widened else stored)
        self.stored, self.constant = stored, constant
        self.name = f"{'const ' if constant else ''}{stored}* as {self.dtype}"

    @property
    def key(self) -> tuple[object, ...]:
        return self.stored, self.dtype, self.constant

    @property
    def mangling_args(self) -> tuple[str, tuple[types.Type, ...]]:
        return "constant" if self.constant else "pointer", (self.stored, self.dtype)


@register_model(Pointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: Pointer) -> None:
        super().__init__(manager, kind, manager.lookup(kind.stored).get_data_type().as_pointer())


def address(builder: ir.IRBuilder, call: Call) -> ir.Value:
    """The address of the element that a call's first two arguments name."""
    index = call.context.cast(builder, call.args[1], call.kinds[1], types.intp)
    return builder.gep(call.args[0], [index], inbounds=True)


def mark_constant(builder: ir.IRBuilder, load: ir.Value, pointer_type: Pointer) -> ir.Value:
    """Let LLVM move a load past stores."""
    if pointer_type.constant:
        load.set_metadata("invariant.load", builder.module.add_metadata([]))
    return load


@lower_builtin(operator.getitem, Pointer, types.Integer)
@for_numba
def _load(builder: ir.IRBuilder, call: Call) -> ir.Value:
    pointer = call.kinds[0]
    data = mark_constant(builder, builder.load(address(builder, call)), pointer)
    value = call.context.data_model_manager[pointer.stored].from_data(builder, data)
    return call.context.cast(builder, value, pointer.stored, pointer.dtype)


@lower_builtin(operator.setitem, Pointer, types.Integer, types.Any)
@for_numba
def _store(builder: ir.IRBuilder, call: Call) -> None:
    pointer, _, given = call.kinds
    value = call.context.cast(builder, call.args[2], given, pointer.stored)
    call.context.pack_value(builder, pointer.stored, value, address(builder, call))


@primitive(lambda buffer, start: (buffer, buffer, types.intp), address)
def part(buffer: np.ndarray, start: int) -> np.ndarray:
    return buffer[start:]


def _emit_clear(builder: ir.IRBuilder, call: Call) -> None:
    buffer, start, stop = call.args
    width = WORD(call.context.get_abi_sizeof(buffer.type.pointee))
    cgutils.memset(builder, address(builder, call), builder.mul(builder.sub(stop, start), width), 0)


@primitive(lambda buffer, start, stop: (types.none, buffer, types.intp, types.intp), _emit_clear)
def clear(buffer: np.ndarray, start: int, stop: int) -> None:
    for position in range(start, stop):
        buffer[position] = 0


def _emit_move(builder: ir.IRBuilder, call: Call) -> None:
    _, _, origin, start, count = call.args
    width = call.context.get_abi_sizeof(origin.type.pointee)
    cgutils.raw_memmove(builder, address(builder, call), builder.gep(origin, [start]), count, width)


@primitive(lambda target, to, origin, *_: (types.none, target, types.intp, origin, types.intp, types.intp), _emit_move)
def move(target: np.ndarray, to: int, origin: np.ndarray, start: int, count: int) -> None:
    """Copy `count` elements between buffers of one dtype."""
    for offset in range(count):
        target[to + offset] = origin[start + offset]
