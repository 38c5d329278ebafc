"""`Packed`: the arrays of one tensor, and conversion to and from a list of entries."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from numsparse.formats.format import Format
from numsparse.formats.level import Level
from numsparse.runtime.assembly import NARROW_LIMIT
from numsparse.runtime.counting import Rows, count_keys, transpose_rows
from numsparse.runtime.duplicates import without_duplicates
from numsparse.runtime.memory import copied, require, taken, zeros
from numsparse.runtime.sorting import row_numbers, run_starts, sorted_entries, sorted_rows
from numsparse.runtime.strided import flat_copy
from numsparse.runtime.threads.team import Threads

_ROWS = (("dense",), ("compressed",))


class Slice(NamedTuple):
    """One axis of a view: coordinate `c` is `offset + stride * c` on a stored axis of length `extent`."""

    extent: int
    offset: int
    stride: int


class Packed(NamedTuple):
    """A tensor's flat arrays: those of each level in turn, and the values. `checked` ones are sound and sorted."""

    format: Format
    shape: tuple[int, ...]
    arrays: tuple[np.ndarray, ...]
    values: np.ndarray
    checked: bool = True
    view: tuple[Slice, ...] = ()

    @property
    def stored_shape(self) -> tuple[int, ...]:
        return tuple(axis.extent for axis in self.view) or self.shape

    @property
    def index_type(self) -> np.dtype:
        """The widest type of its index arrays. Only a caller's own arrays can differ in width."""
        return np.result_type(np.int32, *self.arrays)

    @property
    def transposed(self) -> "Packed":
        """The same arrays, read with the axes reversed."""
        return self._replace(format=self.format.transposed, shape=self.shape[::-1], view=self.view[::-1])

    def levels(self) -> Iterator[tuple[Level, int, tuple[np.ndarray, ...]]]:
        first = 0
        for level, axis in zip(self.format.levels, self.format.order, strict=True):
            yield level, axis, self.arrays[first : first + len(level.arrays)]
            first += len(level.arrays)


def is_compressed_rows(format: Format) -> bool:
    """Whether a format is laid out as CSR or CSC."""
    return format.layout[0] == _ROWS


def is_coordinate_list(format: Format) -> bool:
    """Whether a format is laid out as COO, in any order of axes."""
    top, *rest = format.levels or (None,)
    return top is not None and top.kind == "compressed" and all(level.one_per_parent for level in rest)


def index_type_for(*counts: int) -> type[np.signedinteger]:
    """The narrowest index dtype that holds these sizes and counts."""
    return np.int32 if max(counts, default=0) <= NARROW_LIMIT else np.int64


def entries(tensor: Packed) -> tuple[list[np.ndarray], np.ndarray]:
    """A coordinate array per axis, and the values, in storage order, without fill or a dense tensor's zeros."""
    format, shape = tensor.format, tensor.stored_shape
    columns: list[np.ndarray]
    if format.is_dense:
        require(np.count_nonzero(tensor.values), 8 + 8 * len(shape) + tensor.values.itemsize)
        found = np.flatnonzero(tensor.values)
        stored = [shape[axis] for axis in format.order]
        columns = list(np.unravel_index(found, stored)) if len(found) and stored else [found] * len(stored)
        values = tensor.values[found]
    elif is_coordinate_list(format):
        columns, values = list(tensor.arrays[1:]), tensor.values
    elif is_compressed_rows(format):
        pos, crd = tensor.arrays
        rows = row_numbers(pos, index_type_for(len(pos)))
        columns, values = [rows, crd[: len(rows)]], tensor.values[: len(rows)]
    elif format.levels[-1].lists_entries:
        *columns, values = format.levels[-1].entries(
            tensor.arrays, tensor.values, tuple(shape[n] for n in format.order)
        )
    else:
        columns, positions = [], np.zeros(1, np.int64)
        for level, axis, arrays in tensor.levels():
            lengths, positions, column = level.unpack(arrays, positions, shape[axis])
            require(len(column), sum(above.itemsize for above in columns))
            columns = [*(np.repeat(above, lengths) for above in columns), column]
        values = taken(tensor.values, positions)
    coords = [columns[format.order.index(axis)] for axis in range(len(shape))]
    if format.has_fill or tensor.view:
        require(len(values), values.itemsize + 8 * len(coords) + 2 + 24 * bool(tensor.view))
    keep = values != 0 if format.has_fill else None
    for axis, window in enumerate(tensor.view):
        coords[axis], remainder = np.divmod(coords[axis].astype(np.int64) - window.offset, window.stride)
        inside = (remainder == 0) & (coords[axis] >= 0) & (coords[axis] < tensor.shape[axis])
        keep = inside if keep is None else keep & inside
    return (coords, values) if keep is None else ([column[keep] for column in coords], values[keep])


def _rearranged(rows: Packed, format: Format) -> Packed:
    """Sorted compressed rows in a format that moves their values, in new arrays."""
    *arrays, values = format.levels[-1].from_rows(rows.arrays[0], rows.arrays[1], rows.values)
    return Packed(format, rows.shape, tuple(arrays), values)


def _in_rows(tensor: Packed) -> Packed:
    """The reverse."""
    rows, size = (tensor.shape[axis] for axis in tensor.format.order)
    require(rows, 8)
    lengths, addresses, crd = tensor.format.levels[-1].unpack(tensor.arrays, np.arange(rows), size)
    pos = zeros(rows + 1, crd.dtype)
    np.cumsum(lengths, out=pos[1:])
    return Packed(_rows_like(tensor.format), tensor.shape, (pos, crd), taken(tensor.values, addresses))


def pack_sorted(
    format: Format, shape: tuple[int, ...], columns: Sequence[np.ndarray], values: np.ndarray, index_type: DTypeLike
) -> Packed:
    """Pack distinct entries whose `columns` are in level order and sorted. It may keep the arrays."""
    if is_coordinate_list(format):
        crds = (np.ascontiguousarray(column, index_type) for column in columns)
        return Packed(format, shape, (np.array([0, len(values)], index_type), *crds), values)
    if format.levels[-1].moves_values:
        return _rearranged(pack_sorted(_rows_like(format), shape, columns, values, index_type), format)
    if is_compressed_rows(format):
        rows, crd = (np.ascontiguousarray(column, index_type) for column in columns)
        return Packed(
            format, shape, (count_keys(rows, shape[format.order[0]], index_type, Threads.NEVER).pos, crd), values
        )
    arrays: list[np.ndarray] = []
    positions, count = zeros(len(values), np.int64), 1
    for number, (level, axis) in enumerate(zip(format.levels, format.order, strict=True)):
        last = number
        while format.repeats(last):
            last += 1
        own, positions, count = level.pack(positions, count, columns[number : last + 1], shape[axis], index_type)
        arrays += own
    if format.is_dense or format.has_fill:
        filled = zeros(count, values.dtype)
        filled[positions] = values
        values = filled
    return Packed(format, shape, tuple(arrays), values)


def pack(
    format: Format,
    shape: tuple[int, ...],
    coords: Sequence[np.ndarray],
    values: np.ndarray,
    index_type: DTypeLike,
    threads: Threads = Threads.AUTO,
) -> Packed:
    """Pack sound entries in any order into new arrays, summing duplicates."""
    index_type = np.promote_types(index_type, index_type_for(*shape, len(values)))
    columns, sizes = [copied(coords[axis], index_type) for axis in format.order], [shape[axis] for axis in format.order]
    if not columns:
        return Packed(format, shape, (), values.sum(dtype=values.dtype, keepdims=True))
    given = values = np.ascontiguousarray(values)
    if is_compressed_rows(format):
        pos, crd, values = without_duplicates(
            sorted_rows(columns, values, sizes, index_type, threads), sizes[1], threads
        )
        return Packed(format, shape, (pos, crd), values)
    columns[:], values = sorted_entries(columns, values, sizes, threads)
    values = copied(values) if values is given else values
    starts = run_starts(columns)
    if len(starts) < len(values):
        columns = [taken(column, starts) for column in columns]
        require(len(starts), values.itemsize)
        with np.errstate(all="ignore"):
            values = np.add.reduceat(values, starts, dtype=values.dtype)
    del starts
    return pack_sorted(format, shape, columns, values, index_type)


def counts_into_rows(held: Format, wanted: Format) -> bool:
    """Whether a conversion is a counting sort, which takes entries in any order, and tests them as it goes."""
    turns = is_compressed_rows(held) and held.order != wanted.order
    return is_compressed_rows(wanted) and len(held.order) == 2 and (turns or is_coordinate_list(held))


def _rows_like(format: Format) -> Format:
    return Format("dense", "compressed", order=format.order)


def _counted(tensor: Packed, format: Format, threads: Threads) -> Packed:
    """A conversion that `counts_into_rows`. SuspectOperandError if the tensor is corrupt."""
    index_type = np.promote_types(tensor.index_type, index_type_for(*tensor.shape, len(tensor.values)))
    height, width = (tensor.shape[axis] for axis in format.order)
    if is_compressed_rows(tensor.format):
        pos, crd = tensor.arrays
        rows, is_tidy = transpose_rows(Rows(pos, crd, tensor.values), height, index_type, threads)
    else:
        columns = [tensor.arrays[1 + tensor.format.order.index(axis)] for axis in format.order]
        rows, is_tidy = sorted_rows(columns, tensor.values, (height, width), index_type, threads), False
    pos, crd, values = rows if is_tidy else without_duplicates(rows, width, threads)
    return Packed(format, tensor.shape, (pos, crd), values)


def dense_array(tensor: Packed) -> np.ndarray:
    """A checked tensor as an ndarray. That of a dense tensor shares its memory."""
    if tensor.format.is_dense:
        order = tensor.format.order
        if not tensor.view:
            return tensor.values.reshape([tensor.shape[axis] for axis in order]).transpose(np.argsort(order))
        steps = {axis: math.prod(tensor.view[own].extent for own in order[n + 1 :]) for n, axis in enumerate(order)}
        first = sum(window.offset * steps[axis] for axis, window in enumerate(tensor.view))
        strides = [window.stride * steps[axis] * tensor.values.itemsize for axis, window in enumerate(tensor.view)]
        return np.lib.stride_tricks.as_strided(tensor.values[first:], tensor.shape, strides, writeable=False)
    array = zeros(int(np.prod(tensor.shape, dtype=object)), tensor.values.dtype).reshape(tensor.shape)
    coords, values = entries(tensor)
    array[tuple(coords)] = values
    return array


def convert(tensor: Packed, format: Format, threads: Threads = Threads.AUTO) -> Packed:
    """A tensor in another format, in new arrays. It must be checked, unless the conversion `counts_into_rows`."""
    if format.is_dense:
        array = dense_array(tensor).transpose(format.order)
        owned = array.flags.c_contiguous and not tensor.format.is_dense
        return Packed(format, tensor.shape, (), array.ravel() if owned else flat_copy(array, threads))
    if not tensor.view and tensor.format.layout == format.layout:
        arrays = tuple(copied(array, tensor.index_type) for array in tensor.arrays)
        return Packed(format, tensor.shape, arrays, copied(tensor.values))
    if not tensor.view and counts_into_rows(tensor.format, format):
        return _counted(tensor, format, threads)
    if not tensor.view and is_compressed_rows(tensor.format) and format.levels[-1].moves_values:
        rows = _rows_like(format)
        return _rearranged(tensor if tensor.format.layout == rows.layout else _counted(tensor, rows, threads), format)
    if not (tensor.view or tensor.format.is_dense) and tensor.format.levels[-1].moves_values:
        return convert(_in_rows(tensor), format, threads)
    return pack(format, tensor.shape, *entries(tensor), tensor.index_type, threads)
