"""`Tensor` as a Numba type: its shape and its buffers and view, beside the Python object that owns them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Hashable, Sequence

import numba
from llvmlite import ir
from numba import TypingError, extending, types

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


def _require_whole(tensor: NumbaTensor) -> None:
    if tensor.kind.view:
        raise TypingError("a view has no storage order of its own; pass a copy: ns.tensor(view)")


@extending.overload_attribute(NumbaTensor, "values", strict=False)
def _values(tensor: NumbaTensor) -> Callable[..., object]:
    _require_whole(tensor)
    # Numba would hand Python the Tensor's own array object, were this no slice.
    return lambda tensor: tensor._fields[1][-1][:]


class _Arrays(types.Type):
    """What `T.arrays` is in compiled code: the buffers, whose names are looked up while compiling."""

    def __init__(self, names: tuple[str, ...], buffers: types.Type) -> None:
        self.names, self.buffers = names, buffers
        super().__init__(f"TensorArrays({', '.join(names)}; {buffers})")


@extending.register_model(_Arrays)
class _ArraysModel(extending.models.StructModel):
    def __init__(self, manager: DataModelManager, arrays: _Arrays) -> None:
        super().__init__(manager, arrays, [("buffers", arrays.buffers)])


extending.make_attribute_wrapper(_Arrays, "buffers", "_buffers")


@extending.intrinsic
def _named_buffers(typing: object, tensor: NumbaTensor) -> tuple[object, Callable[..., ir.Value]]:
    arrays = _Arrays(tensor.kind.format.array_names, tensor.fields[1])

    def build(context: Context, builder: ir.IRBuilder, signature: object, arguments: Sequence[ir.Value]) -> ir.Value:
        named = cgutils.create_struct_proxy(arrays)(context, builder)
        fields = cgutils.create_struct_proxy(tensor)(context, builder, arguments[0]).fields
        named.buffers = builder.extract_value(fields, 1)
        context.nrt.incref(builder, arrays.buffers, named.buffers)
        return compat.struct_value(named)

    return arrays(tensor), build


@extending.overload_attribute(NumbaTensor, "arrays", strict=False)
def _arrays(tensor: NumbaTensor) -> Callable[..., object]:
    _require_whole(tensor)
    return lambda tensor: _named_buffers(tensor)


@extending.overload(operator.getitem, strict=False, prefer_literal=True)
def _array_by_name(arrays: types.Type, name: types.Type) -> Callable[..., object] | None:
    if not isinstance(arrays, _Arrays):
        return None
    if not isinstance(name, types.StringLiteral) or name.literal_value not in arrays.names:
        raise TypingError(f"this Tensor's arrays are {list(arrays.names)}; give one of these names as a literal")
    number = arrays.names.index(name.literal_value)
    return lambda arrays, name: arrays._buffers[number][:]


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
