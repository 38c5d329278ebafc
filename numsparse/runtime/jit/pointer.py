"""Compiled loops see arrays as bare pointers: no negative-index wrap-around, no reference counts."""

from __future__ import annotations

import operator
from typing import Any

from numba import types
from numba.extending import lower_builtin, models, register_model

from numsparse.runtime.compat import cgutils
from numsparse.runtime.jit.primitive import primitive


class Pointer(types.CPointer):
    """The first element of an array. Nothing writes to a `constant` one while a loop runs.

    Indices are `widened` to int64 as they are loaded, so that loop counters and addresses all have one type.
    """

    def __init__(self, stored: Any, constant: bool, widened: bool = False) -> None:
        super().__init__(types.int64 if widened else stored)
        self.stored, self.constant = stored, constant
        self.name = f"{'const ' if constant else ''}{stored}* as {self.dtype}"

    @property
    def key(self) -> Any:
        return self.stored, self.dtype, self.constant

    @property
    def mangling_args(self) -> Any:
        return "constant" if self.constant else "pointer", (self.stored, self.dtype)


@register_model(Pointer)
class _PointerModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Pointer) -> None:
        super().__init__(manager, kind, manager.lookup(kind.stored).get_data_type().as_pointer())


def address(context: Any, builder: Any, pointer: Any, index: Any, index_type: Any) -> Any:
    """The address of an element."""
    return builder.gep(pointer, [context.cast(builder, index, index_type, types.intp)], inbounds=True)


def mark_constant(builder: Any, load: Any, pointer_type: Pointer) -> Any:
    """Let LLVM move a load past stores."""
    if pointer_type.constant:
        load.set_metadata("invariant.load", builder.module.add_metadata([]))
    return load


@lower_builtin(operator.getitem, Pointer, types.Integer)
def _load(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer, index = signature.args
    data = mark_constant(builder, builder.load(address(context, builder, args[0], args[1], index)), pointer)
    value = context.data_model_manager[pointer.stored].from_data(builder, data)
    return context.cast(builder, value, pointer.stored, pointer.dtype)


@lower_builtin(operator.setitem, Pointer, types.Integer, types.Any)
def _store(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    pointer, index, given = signature.args
    value = context.cast(builder, args[2], given, pointer.stored)
    context.pack_value(builder, pointer.stored, value, address(context, builder, args[0], args[1], index))
    return context.get_dummy_value()


@primitive(
    lambda buffer, start: (buffer, buffer, types.intp),
    lambda context, builder, signature, args: builder.gep(args[0], [args[1]]),
)
def part(buffer: Any, start: int) -> Any:
    """The buffer from `start` on."""
    return buffer[start:]


def _emit_clear(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    buffer, start, stop = args
    width = context.get_constant(types.intp, context.get_abi_sizeof(context.get_data_type(signature.args[0].stored)))
    cgutils.memset(builder, builder.gep(buffer, [start]), builder.mul(builder.sub(stop, start), width), 0)
    return context.get_dummy_value()


@primitive(lambda buffer, start, stop: (types.none, buffer, types.intp, types.intp), _emit_clear)
def clear(buffer: Any, start: int, stop: int) -> None:
    """Set a range of the buffer to zero."""
    for position in range(start, stop):
        buffer[position] = 0


def _emit_move(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    target, to, source, start, count = args
    width = context.get_abi_sizeof(context.get_data_type(signature.args[0].stored))
    cgutils.raw_memmove(builder, builder.gep(target, [to]), builder.gep(source, [start]), count, width)
    return context.get_dummy_value()


@primitive(
    lambda target, to, source, start, count: (types.none, target, types.intp, source, types.intp, types.intp),
    _emit_move,
)
def move(target: Any, to: int, source: Any, start: int, count: int) -> None:
    """Copy `count` elements between buffers of one dtype."""
    for offset in range(count):
        target[to + offset] = source[start + offset]
