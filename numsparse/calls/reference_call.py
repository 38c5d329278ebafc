"""`kernel.reference`: the dense interpreter, on a call's arguments and with a call's kinds of result."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from numsparse.calls.binding import Arguments
from numsparse.calls.results import wrapper
from numsparse.calls.variants import Signature, Variants
from numsparse.notation.program import Definition
from numsparse.notation.reference import Grid, interpret
from numsparse.storage.arrays import machine_dtype
from numsparse.storage.packed import Packed, dense_array, entries, pack


def _grid(tensor: Packed) -> Grid:
    values = dense_array(tensor)
    present = np.full(values.shape, tensor.format.is_dense)
    if not tensor.format.is_dense:
        present[tuple(entries(tensor)[0])] = True
    return Grid(values, present)


def _result(definition: Definition, grid: Grid, as_matrix: bool) -> Any:
    format, shape, values = definition.format, grid.value.shape, grid.value.astype(machine_dtype(grid.value.dtype))
    if format.is_dense:
        buffers: Any = values.transpose(format.order).ravel()
    else:
        packed = pack(format, shape, np.nonzero(grid.present), values[grid.present], np.int32)
        buffers = (*packed.arrays, packed.values)
    wrap = wrapper(format, shape, grid.value.dtype, as_matrix)
    return wrap(buffers) if wrap else buffers


def reference_results(variants: Variants, arguments: Arguments, sizes: Mapping[str, int]) -> Any:
    """What a call on checked arguments must give."""
    program = variants.typed(Signature.of(arguments), arguments.scalars, sizes)
    tensors = {name: _grid(tensor) for name, tensor in arguments.tensors.items()}
    grids = interpret(program, tensors, arguments.scalars, sizes)
    results = tuple(_result(*pair, arguments.as_matrix) for pair in zip(program.results, grids, strict=True))
    return results if program.returns_tuple else results[0]
