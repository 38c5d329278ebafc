"""From and to SciPy's formats. No flag of theirs is trusted, and none of their methods sees unchecked arrays."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse as sp

from numsparse.errors import FormatError, ShapeError
from numsparse.formats.format import COO, CSC, CSR, DIA, MAX_RANK, Format, Host, block_format
from numsparse.formats.level import Arrays
from numsparse.formats.levels.diagonal import DiagonalLevel
from numsparse.runtime.compat import SparseArray, scipy_builder
from numsparse.storage.arrays import index_array, plain_array, value_array
from numsparse.storage.packed import Packed, index_type_for

MOST_EMPTY_ROWS = 2**27  # rows cost time and memory each, so a matrix with more is read as a list of coordinates
_MOST_FILL = 16  # the places that a row of diagonals may have for each of its entries
_SAMPLED = 256


def require_rank(shape: tuple[int, ...], name: str) -> None:
    """Refuse more axes than a format can have."""
    if len(shape) > MAX_RANK:
        raise ShapeError(f"{name} has {len(shape)} axes; the limit is {MAX_RANK}")


def coordinate_list(shape: tuple[int, ...], coords: Sequence[object], data: object, name: str) -> Packed:
    """Unchecked COO over the caller's arrays."""
    require_rank(shape, name)
    if len(coords) != len(shape):
        raise FormatError(f"{name}.coords has {len(coords)} arrays for {len(shape)} axes")
    columns = [index_array(column, f"{name}.coords[{axis}]") for axis, column in enumerate(coords)]
    values = _one_dimensional(data, name)
    for axis, column in enumerate(columns):
        if len(column) != len(values):
            raise FormatError(f"{name}.coords[{axis}] has {len(column)} entries, but {name}.data has {len(values)}")
    if index_type_for(*shape, len(values)) is np.int64:
        columns = [column.astype(np.int64, copy=False) for column in columns]
    pos = np.array([0, len(values)], columns[0].dtype)
    return Packed(COO.of_rank(len(shape)), shape, (pos, *columns), values, checked=False)


def _one_dimensional(data: object, name: str) -> np.ndarray:
    if len(shape := plain_array(data, f"{name}.data").shape) != 1:
        raise FormatError(f"{name}.data must be 1-D, but has shape {shape}")
    return value_array(data, name)


def compressed_rows(
    format: Format, shape: tuple[int, ...], indptr: object, indices: object, data: object, name: str
) -> Packed:
    """Unchecked CSR, CSC or BSR over the caller's arrays."""
    block = format.levels[1].block
    values = value_array(data, name) if block else _one_dimensional(data, name)
    rows, each = shape[format.order[0]] // (block[0] if block else 1), math.prod(block)
    pos, crd = index_array(indptr, f"{name}.indptr"), index_array(indices, f"{name}.indices")
    if len(pos) != rows + 1:
        raise FormatError(f"{name}.indptr has {len(pos)} entries, but shape {shape} needs {rows + 1}")
    count = min(len(crd), len(values) // each)
    return Packed(format, shape, (pos, crd[:count]), values[: count * each], checked=False)


def _from_csr(matrix: SparseArray, name: str) -> Packed:
    shape = matrix.shape
    if len(shape) == 2:
        return compressed_rows(CSR, shape, matrix.indptr, matrix.indices, matrix.data, name)
    row = compressed_rows(CSR, (1, *shape), matrix.indptr, matrix.indices, matrix.data, name)
    (first, last), crd = row.arrays
    if first != 0 or not 0 <= last <= len(crd):
        raise FormatError(f"{name}.indptr is [{first}, {last}], but {name}.indices holds {len(crd)} entries")
    return coordinate_list(shape, [crd[:last]], row.values[:last], name)


def _from_bsr(matrix: SparseArray, name: str) -> Packed:
    shape, blocks = matrix.shape, plain_array(matrix.data, f"{name}.data").shape
    if len(blocks) != 3 or 0 in blocks[1:] or shape[0] % blocks[1] or shape[1] % blocks[2]:
        raise FormatError(f"{name}.data has shape {blocks}, which is not a list of blocks that tile {shape}")
    return compressed_rows(block_format(*blocks[1:]), shape, matrix.indptr, matrix.indices, matrix.data, name)


@functools.lru_cache(64)
def diagonal_arrays(offsets: bytes, dtype: np.dtype, stored: tuple[int, ...], shape: tuple[int, ...]) -> Arrays:
    """The index arrays of a DIA array whose data has the shape `stored`; ValueError unless it has each diagonal once.

    They are sorted and lie in the matrix, so they need no further check.
    """
    listed, (count, length) = np.frombuffer(offsets, dtype), stored
    if dtype.kind != "i" or len(listed) != count or len(np.unique(listed)) != count:
        raise ValueError
    arrays = DiagonalLevel.arrays_for(listed.astype(np.int64), length, shape, index_type_for(*shape, *stored))
    for array in arrays:
        array.flags.writeable = False
    return arrays


def suits_loops(shape: tuple[int, ...], data: np.ndarray) -> bool:
    """Whether walking the rows of a DIA array costs no more than a few times what walking its entries would."""
    if len(data) > _MOST_FILL:
        sample = data.flat[:: data.size // _SAMPLED | 1]
        if np.count_nonzero(sample) * _MOST_FILL < len(sample):
            return False
    return shape[0] < MOST_EMPTY_ROWS + data.size


def _from_dia(matrix: SparseArray, name: str) -> Packed:
    offsets, shape = index_array(matrix.offsets, f"{name}.offsets"), tuple(map(int, matrix.shape))
    stored = plain_array(matrix.data, f"{name}.data").shape
    if len(stored) != 2 or stored[0] != len(offsets):
        raise FormatError(f"{name}.data has shape {stored}, but {name}.offsets lists {len(offsets)} diagonals")
    data = value_array(matrix.data, name).reshape(stored)
    distinct, bands = np.unique(offsets, return_inverse=True)
    if len(distinct) < len(offsets):
        offsets, repeated, data = distinct, data, np.zeros((len(distinct), stored[1]), data.dtype)
        with np.errstate(all="ignore"):
            np.add.at(data, bands, repeated)
    arrays = tuple(diagonal_arrays(offsets.tobytes(), offsets.dtype, data.shape, shape))
    return Packed(DIA, shape, arrays, data.ravel())


def _listed(matrix: SparseArray, coords: Sequence[object], values: list[object], name: str) -> Packed:
    columns = [index_array(column, f"{name}'s coordinates") for column in coords]
    if all(np.array_equal(column, column.astype(np.int32)) for column in columns):
        columns = [column.astype(index_type_for(*matrix.shape)) for column in columns]
    try:
        data = np.array(values, matrix.dtype)
    except (TypeError, ValueError, OverflowError):
        raise FormatError(f"{name}.data holds values that are not {matrix.dtype}") from None
    return coordinate_list(matrix.shape, columns, data, name)


def _from_lil(matrix: SparseArray, name: str) -> Packed:
    try:
        lengths = list(map(len, matrix.rows))
        agree = len(lengths) == matrix.shape[0] and lengths == list(map(len, matrix.data))
    except TypeError:
        agree = False
    if not agree:
        raise FormatError(f"{name}.rows and {name}.data must each hold one list per row, of equal lengths")
    coords = np.repeat(np.arange(len(lengths)), lengths), list(itertools.chain.from_iterable(matrix.rows))
    return _listed(matrix, coords, list(itertools.chain.from_iterable(matrix.data)), name)


def _from_dok(matrix: SparseArray, name: str) -> Packed:
    try:
        keys = np.array(list(matrix.keys())).reshape(len(matrix.keys()), matrix.ndim)
    except ValueError:
        raise FormatError(f"{name} has keys that are not {matrix.ndim} integers each") from None
    return _listed(matrix, list(keys.T), list(matrix.values()), name)


_READERS = {
    "csr": _from_csr,
    "csc": lambda matrix, name: compressed_rows(CSC, matrix.shape, matrix.indptr, matrix.indices, matrix.data, name),
    "coo": lambda matrix, name: coordinate_list(matrix.shape, matrix.coords, matrix.data, name),
    "bsr": _from_bsr,
    "dia": _from_dia,
    "lil": _from_lil,
    "dok": _from_dok,
}
UNLOOPED_FORMATS = ("dia", "lil", "dok")


def from_scipy(matrix: SparseArray, name: str) -> Packed:
    """A SciPy array or matrix as it is stored; LIL and DOK become a list of coordinates."""
    packed = _READERS[matrix.format](matrix, name)
    return packed._replace(shape=tuple(map(int, packed.shape)))


@functools.cache
def _builder(host: Host, as_matrix: bool) -> Callable[..., SparseArray]:
    return scipy_builder(getattr(sp, f"{host.value}_{'matrix' if as_matrix else 'array'}"))


def to_scipy(tensor: Packed, host: Host, as_matrix: bool = False) -> SparseArray:
    """A SciPy object that takes over the arrays of a checked tensor, which must be laid out as `host`."""
    values, level = tensor.values, tensor.format.levels[-1]
    if host is Host.DIA:
        return (sp.dia_matrix if as_matrix else sp.dia_array)(
            DiagonalLevel.diagonals(tensor.arrays, values), tensor.shape
        )
    if level.block:
        values = values.reshape(-1, *level.block)
    return _builder(host, as_matrix and len(tensor.shape) == 2)(tensor.shape, tensor.arrays, values)
