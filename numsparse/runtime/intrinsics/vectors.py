"""How LLVM holds a value with several lanes, so that it stays in vector registers on any CPU.

A flag is one bit of a vector, and a complex number is two neighbouring floats. Un-jitted, lanes are small NumPy arrays.
"""

import itertools
from collections.abc import Callable, Iterable, Sequence

from llvmlite import ir
from numba import types
from numba.extending import models, register_model

from numsparse.runtime.compat import DataModelManager, cgutils

LANE = ir.IntType(32)


class VectorType(types.Type):
    """`count` numbers of one dtype, as vectors whose widths are powers of two: LLVM breaks others into scalars."""

    def __init__(self, dtype: types.Type, count: int) -> None:
        self.dtype, self.count = dtype, count
        self.widths = [1 << bit for bit in reversed(range(count.bit_length())) if count >> bit & 1]
        self.parts = 2 if isinstance(dtype, types.Complex) else 1
        super().__init__(f"{dtype}x{count}")

    @property
    def spans(self) -> list[range]:
        """The lanes of each vector."""
        return [range(*ends) for ends in itertools.pairwise(itertools.accumulate([0, *self.widths]))]


@register_model(VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: DataModelManager, kind: VectorType) -> None:
        element = manager.lookup(getattr(kind.dtype, "underlying_float", kind.dtype)).get_value_type()
        vectors = [ir.VectorType(element, width * kind.parts) for width in kind.widths]
        super().__init__(manager, kind, ir.LiteralStructType(vectors))


def element_of(kind: types.Type) -> types.Type:
    return kind.dtype if isinstance(kind, VectorType) else types.unliteral(kind)


def pick(builder: ir.IRBuilder, first: ir.Value, places: Iterable[int], second: ir.Value | None = None) -> ir.Value:
    """Some elements of a vector, or of two that are laid end to end."""
    chosen = list(places)
    return builder.shuffle_vector(first, first if second is None else second, ir.VectorType(LANE, len(chosen))(chosen))


def from_scalars(builder: ir.IRBuilder, scalars: Iterable[ir.Value]) -> ir.Value:
    elements: list[ir.Value] = []
    for scalar in scalars:
        elements += cgutils.unpack_tuple(builder, scalar) if isinstance(scalar.type, ir.BaseStructType) else [scalar]
    vector = ir.VectorType(elements[0].type, len(elements))(ir.Undefined)
    for place, element in enumerate(elements):
        vector = builder.insert_element(vector, element, LANE(place))
    return vector


def scalar_at(builder: ir.IRBuilder, vector: ir.Value, lane: ir.Value, dtype: types.Type) -> ir.Value:
    if not isinstance(dtype, types.Complex):
        return builder.extract_element(vector, lane)
    real = builder.add(lane, lane)
    places = real, builder.add(real, lane.type(1))
    return cgutils.make_anonymous_struct(builder, [builder.extract_element(vector, place) for place in places])


def spread(builder: ir.IRBuilder, scalar: ir.Value, width: int) -> ir.Value:
    single = from_scalars(builder, [scalar])
    return pick(builder, single, [*range(single.type.count)] * width)


def vectors_of(builder: ir.IRBuilder, value: ir.Value, kind: VectorType) -> list[ir.Value]:
    """The vectors of some lanes, or a scalar spread over the same widths."""
    if isinstance(value.type, ir.BaseStructType) and isinstance(value.type.elements[0], ir.VectorType):
        return cgutils.unpack_tuple(builder, value)
    return [spread(builder, value, width) for width in kind.widths]


def mapped(
    builder: ir.IRBuilder, emit: Callable[..., ir.Value], kind: VectorType, args: Sequence[ir.Value]
) -> ir.Value:
    """`emit` applied to the operands' vectors of each width."""
    groups = zip(*(vectors_of(builder, value, kind) for value in args), strict=True)
    return cgutils.make_anonymous_struct(builder, [emit(builder, *group) for group in groups])


def mask_for(builder: ir.IRBuilder, flags: ir.Value, count: int) -> ir.Value:
    """A flag for each of `count` elements, from one for each lane."""
    return pick(builder, flags, (place * flags.type.count // count for place in range(count)))


def laid_over(builder: ir.IRBuilder, vectors: Sequence[ir.Value], below: ir.Value) -> ir.Value:
    """`below`, with some vectors end to end in place of its first elements."""
    count, start = below.type.count, 0
    for vector in vectors:
        width = vector.type.count
        taken = (count + place - start if 0 <= place - start < width else place for place in range(count))
        below = pick(builder, below, taken, pick(builder, vector, (place % width for place in range(count))))
        start += width
    return below


def llvm_call(builder: ir.IRBuilder, name: str, vector: ir.Type, result: ir.Type, *args: ir.Value) -> ir.Value:
    """Call one of LLVM's functions, whose `name` has a place for the type of vector."""
    name = f"llvm.{name.format(f'v{vector.count}{vector.element.intrinsic_name}')}"
    kind = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)
