"""The thorough check of a caller's arrays: it names what is corrupt, and sorts a copy of what is merely untidy."""

import contextlib

import numpy as np

from numsparse.errors import FormatError
from numsparse.formats.format import CSC, CSR, Format
from numsparse.formats.given import check_range
from numsparse.runtime.memory import require
from numsparse.runtime.sorting import is_countable
from numsparse.runtime.status import SuspectOperandError
from numsparse.storage.packed import (
    Packed,
    convert,
    counts_into_rows,
    entries,
    is_compressed_rows,
    is_coordinate_list,
    pack,
)
from numsparse.storage.steps import check


def _minor_size(tensor: Packed) -> int:
    """The bound on the coordinates of compressed rows, which count blocks in a block format."""
    return tensor.format.levels[1].stored_size(tensor.shape[tensor.format.order[1]])


def is_canonical(tensor: Packed) -> bool:
    try:
        check(tensor.format, tensor.shape, tensor.arrays, ordered=True)
    except SuspectOperandError:
        return False
    return True


def check_structure(tensor: Packed, name: str) -> None:
    if is_coordinate_list(tensor.format):
        for axis, column in enumerate(tensor.arrays[1:]):
            check_range(column, tensor.shape[axis], f"{name}.coords[{axis}]")
        return
    pos, crd = tensor.arrays
    if pos[0] != 0:
        raise FormatError(f"{name}.indptr starts at {pos[0]}, not at 0")
    falls = np.flatnonzero(pos[1:] < pos[:-1])
    if len(falls):
        raise FormatError(f"{name}.indptr decreases at [{falls[0] + 1}], from {pos[falls[0]]} to {pos[falls[0] + 1]}")
    if (end := pos[-1]) > len(crd):
        raise FormatError(f"{name}.indptr ends at {end}, but {name}.indices and {name}.data hold {len(crd)} entries")
    check_range(crd[:end], _minor_size(tensor), f"{name}.indices")


def _without_slack(tensor: Packed) -> Packed:
    if is_coordinate_list(tensor.format):
        return tensor
    pos, crd = tensor.arrays
    used = int(pos[-1])
    each = len(tensor.values) // max(len(crd), 1)
    return tensor._replace(arrays=(pos, crd[:used]), values=tensor.values[: used * each])


def _with_sorted_blocks(tensor: Packed, name: str) -> Packed | None:
    """Sound blocks in order, moved whole; None if one comes twice. SciPy's `tobsr` leaves them unsorted."""
    tensor, (height, width) = _without_slack(tensor), tensor.format.levels[1].block
    blocks, shape = tensor.values.reshape(-1, height * width), (tensor.shape[0] // height, _minor_size(tensor))
    numbered = canonical(Packed(CSR, shape, tensor.arrays, np.arange(len(blocks)), checked=False), name)
    if len(numbered.values) < len(blocks):
        return None
    require(blocks.size, blocks.itemsize)
    return Packed(tensor.format, tensor.shape, numbered.arrays, blocks.take(numbered.values, axis=0).ravel())


def canonical(tensor: Packed, name: str) -> Packed:
    """The tensor, checked: itself if it is sorted and free of duplicates, else a copy that is."""
    if tensor.checked:
        return tensor
    if is_canonical(tensor):
        return _without_slack(tensor)._replace(checked=True)
    check_structure(tensor, name)
    if tensor.format.levels[-1].block and (blocks := _with_sorted_blocks(tensor, name)):
        return blocks
    if is_compressed_rows(tensor.format) and is_countable(_minor_size(tensor), len(tensor.values)):
        return convert(convert(tensor, CSC if tensor.format.order == CSR.order else CSR), tensor.format)
    return pack(tensor.format, tensor.shape, *entries(tensor), tensor.index_type)


def converted(tensor: Packed, format: Format, name: str) -> Packed:
    """Any tensor, checked and in new arrays of a format."""
    if counts_into_rows(tensor.format, format):
        with contextlib.suppress(SuspectOperandError):
            return convert(tensor, format)
    return convert(canonical(tensor, name), format)
