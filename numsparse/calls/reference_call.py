"""`kernel.reference`: the dense interpreter, on a call's arguments and with a call's kinds of result."""

from collections.abc import Mapping

import numpy as np

from numsparse.backend.numba.loader import Buffers
from numsparse.calls.binding import Arguments
from numsparse.calls.results import finisher
from numsparse.calls.variants import Signature, Variants
from numsparse.formats.format import Format
from numsparse.notation.expr import Operand
from numsparse.notation.reference import Grid, interpret
from numsparse.storage.arrays import machine_dtype
from numsparse.storage.packed import Packed, dense_array, entries, pack


def _grid(tensor: Packed) -> Grid:
    values = dense_array(tensor)
    present = np.full(values.shape, tensor.format.is_dense)
    if not tensor.format.is_dense:
        present[tuple(entries(tensor)[0])] = True
    return Grid(values, present)


def _buffers(format: Format, grid: Grid) -> Buffers:
    values = grid.value.astype(machine_dtype(grid.value.dtype))
    if format.is_dense:
        return values.transpose(format.order).ravel()
    packed = pack(format, values.shape, np.nonzero(grid.present), values[grid.present], np.int32)
    return *packed.arrays, packed.values


def reference_results(variants: Variants, arguments: Arguments, sizes: Mapping[str, int]) -> object:
    """What a call on checked arguments must give."""
    program = variants.typed(Signature.of(arguments), arguments.scalars, sizes)
    tensors = {name: _grid(tensor) for name, tensor in arguments.tensors.items()}
    grids = interpret(program, tensors, arguments.scalars, sizes)
    results = [Operand("out", own.axes, own.format, own.expr.dtype) for own in program.results]
    raw = [_buffers(result.format, grid) for result, grid in zip(results, grids, strict=True)]
    return finisher(results, program.returns_tuple, arguments.as_matrix)(raw, sizes)
