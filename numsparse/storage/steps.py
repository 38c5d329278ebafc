"""What generated hosts call to check, copy and pack whole tensors. They give the level arrays and then the values."""

from collections.abc import Sequence

import numpy as np

from numsparse.formats.format import Format
from numsparse.runtime.assembly import NARROW_LIMIT
from numsparse.runtime.copying import copied_rows
from numsparse.runtime.memory import copied
from numsparse.runtime.status import NarrowIndexError
from numsparse.runtime.threads.team import Threads
from numsparse.storage.packed import Packed, Slice, convert, is_compressed_rows, pack_sorted

Shape = tuple[int, ...]
Buffers = tuple[np.ndarray, ...]
IndexType = type[np.signedinteger]


def check(format: Format, shape: Shape, arrays: Buffers, ordered: bool, threads: Threads = Threads.AUTO) -> None:
    """Let each sparse level check a caller's arrays."""
    for number, level, own, axes in format.branches:
        level.check(arrays[own], [shape[axis] for axis in axes], number == 0, ordered, threads)


def _flat(tensor: Packed, index_type: IndexType) -> list[np.ndarray]:
    if index_type is np.int32 and len(tensor.values) > NARROW_LIMIT:
        raise NarrowIndexError
    return [*(array.astype(index_type, copy=False) for array in tensor.arrays), tensor.values]


def transposed(
    format: Format, shape: Shape, buffers: Buffers, view: Sequence[Shape], wanted: Format, index_type: IndexType,
    threads: Threads,
) -> list[np.ndarray] | np.ndarray:  # fmt: skip
    """A copy of a tensor in another layout. A dense one is just its values."""
    tensor = Packed(format, shape, buffers[:-1], buffers[-1], view=tuple(Slice(*axis) for axis in view))
    copy = convert(tensor, wanted, threads)
    return _flat(copy, index_type) if copy.arrays else copy.values


def pack_entries(
    format: Format, shape: Shape, offsets: np.ndarray | None, entries: Buffers, index_type: IndexType
) -> list[np.ndarray]:
    """Sorted, distinct entries in any format."""
    if offsets is not None:
        return list(format.levels[1].from_rows(offsets, *entries))
    return _flat(pack_sorted(format, shape, entries[:-1], entries[-1], index_type), index_type)


def copy_structure(
    format: Format, arrays: Buffers, values: np.ndarray, index_type: IndexType, threads: Threads
) -> list[np.ndarray]:
    """New values with a copy of an operand's index arrays, less any slack at their end."""
    if is_compressed_rows(format):
        pos, crd = arrays
        return [*copied_rows(pos, crd[: pos[-1]], index_type, threads), values[: pos[-1]]]
    return [*(copied(array, index_type) for array in arrays), values]
