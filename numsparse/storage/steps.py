"""What generated drivers call to copy and pack whole tensors. Each gives the level arrays and then the values."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import DTypeLike

from numsparse.formats.format import Format
from numsparse.runtime.assembly import NARROW_LIMIT
from numsparse.runtime.memory import copied
from numsparse.runtime.status import NarrowIndexError
from numsparse.storage.packed import Packed, Slice, convert, is_compressed_rows, pack_sorted


def _flat(tensor: Packed, index_type: DTypeLike) -> list[np.ndarray]:
    if index_type is np.int32 and len(tensor.values) > NARROW_LIMIT:
        raise NarrowIndexError
    return [*(array.astype(index_type, copy=False) for array in tensor.arrays), tensor.values]


def transposed(
    source: Format,
    shape: tuple[int, ...],
    buffers: tuple[np.ndarray, ...],
    view: Sequence[tuple[int, int, int]],
    target: Format,
    index_type: DTypeLike,
) -> list[np.ndarray]:
    """A copy of a sound tensor with its levels in another order."""
    tensor = Packed(source, shape, buffers[:-1], buffers[-1], view=tuple(Slice(*axis) for axis in view))
    return _flat(convert(tensor, target), index_type)


def pack_entries(
    format: Format, shape: tuple[int, ...], buffers: tuple[np.ndarray, ...], index_type: DTypeLike
) -> list[np.ndarray]:
    """Sorted, distinct entries in any format."""
    return _flat(pack_sorted(format, shape, buffers[:-1], buffers[-1], index_type), index_type)


def copy_structure(
    format: Format, arrays: tuple[np.ndarray, ...], values: np.ndarray, index_type: DTypeLike
) -> list[np.ndarray]:
    """New values with a copy of an operand's index arrays, less any slack at their end."""
    if is_compressed_rows(format):
        pos, crd = arrays
        arrays, values = (pos, crd[: pos[-1]]), values[: pos[-1]]
    return [*(copied(array, index_type) for array in arrays), values]
