"""`Tensor` as a Numba type: its shape and its buffers and view, beside the Python object that owns them."""

from __future__ import annotations

from collections.abc import Callable, Hashable

import numba
from llvmlite import ir
from numba import extending, types

from numsparse.calls.probes import PROBES
from numsparse.calls.variants import TensorType
from numsparse.runtime import compat
from numsparse.runtime.compat import BoxContext, Context, DataModelManager, UnboxContext, cgutils
from numsparse.storage.tensor import Tensor

_MOST_TYPES = 512
_types: dict[Hashable, NumbaTensor] = {}
_captured: dict[int, Tensor] = {}  # machine code holds the addresses of these


class NumbaTensor(types.Type):
    """`fields` is the type of what `_fields` gives."""

    def __init__(self, kind: TensorType, fields: types.Type) -> None:
        self.kind, self.fields = kind, fields
        view = f", view {kind.view}" if kind.view else ""
        widths = "/".join(map(str, kind.index_types or ["int32"]))
        super().__init__(f"Tensor({kind.format}, {len(fields[0])}d, {kind.dtype}, {widths}{view})")

    @property
    def key(self) -> Hashable:
        return self.kind, self.fields


def _fields(tensor: Tensor) -> tuple[object, ...]:
    packed = tensor.packed
    return tuple(map(int, packed.shape)), (*packed.arrays, packed.values), tuple(map(tuple, packed.view))


@extending.typeof_impl.register(Tensor)
def _typeof(tensor: Tensor, context: object) -> NumbaTensor:
    # Numba asks at each call from Python, and the answer takes far longer than a small kernel.
    key, _ = PROBES[Tensor](tensor)
    found = _types.get(key)
    if found is None:
        compat.check_numba()
        if len(_types) >= _MOST_TYPES:
            _types.clear()
        found = _types[key] = NumbaTensor(TensorType.of(tensor.packed), numba.typeof(_fields(tensor)))
    return found


@extending.register_model(NumbaTensor)
class _Model(extending.models.StructModel):
    def __init__(self, manager: DataModelManager, tensor: NumbaTensor) -> None:
        members = [("owner", types.MemInfoPointer(types.voidptr)), ("object", types.voidptr), ("fields", tensor.fields)]
        super().__init__(manager, tensor, members)


extending.make_attribute_wrapper(NumbaTensor, "fields", "_fields")


@extending.overload_attribute(NumbaTensor, "shape", strict=False)
def _shape(tensor: NumbaTensor) -> Callable[..., object]:
    return lambda tensor: tensor._fields[0]


@extending.overload_attribute(NumbaTensor, "ndim", strict=False)
def _ndim(tensor: NumbaTensor) -> Callable[..., object]:
    return lambda tensor: len(tensor._fields[0])


@extending.unbox(NumbaTensor)
def _unbox(tensor: NumbaTensor, boxed: ir.Value, c: UnboxContext) -> extending.NativeValue:
    value = cgutils.create_struct_proxy(tensor)(c.context, c.builder)
    failed = cgutils.alloca_once_value(c.builder, cgutils.true_bit)
    function = c.pyapi.unserialize(c.pyapi.serialize_object(_fields))
    fields = c.pyapi.call_function_objargs(function, [boxed])
    c.pyapi.decref(function)
    with c.builder.if_then(cgutils.is_not_null(c.builder, fields)):
        unboxed = c.unbox(tensor.fields, fields)
        c.pyapi.decref(fields)
        value.fields, value.object = unboxed.value, c.builder.bitcast(boxed, cgutils.voidptr_t)
        value.owner = c.pyapi.nrt_meminfo_new_from_pyobject(value.object, boxed)
        c.builder.store(unboxed.is_error, failed)
    return extending.NativeValue(compat.struct_value(value), is_error=c.builder.load(failed))


@extending.box(NumbaTensor)
def _box(tensor: NumbaTensor, value: ir.Value, c: BoxContext) -> ir.Value:
    held = cgutils.create_struct_proxy(tensor)(c.context, c.builder, value)
    boxed = c.builder.bitcast(held.object, c.pyapi.pyobj)
    c.pyapi.incref(boxed)
    c.context.nrt.decref(c.builder, tensor, value)
    return boxed


@compat.lower_constant(NumbaTensor)
def _constant(context: Context, builder: ir.IRBuilder, tensor: NumbaTensor, boxed: Tensor) -> ir.Value:
    _captured[id(boxed)] = boxed
    value = cgutils.create_struct_proxy(tensor)(context, builder)
    value.object = context.add_dynamic_addr(builder, id(boxed), info="Tensor")
    value.fields = context.get_constant_generic(builder, tensor.fields, _fields(boxed))
    return compat.struct_value(value)
