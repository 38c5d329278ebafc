"""`write`: arrays to text that reads back exactly."""

import bz2
import gzip
import io
import lzma
import os
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from typing import BinaryIO

import numpy as np
import scipy.sparse as sp

from numsparse.io import frostt, matrix_market
from numsparse.io.extracting import Coordinates, dense_entries, field_for, sparse_entries
from numsparse.io.header import COMPLEX, Field
from numsparse.io.replacing import replacing
from numsparse.runtime.compat import SparseArray
from numsparse.storage.arrays import plain_array
from numsparse.storage.checking import canonical
from numsparse.storage.foreign import from_foreign
from numsparse.storage.packed import Packed
from numsparse.storage.scipy_formats import to_scipy
from numsparse.storage.tensor import Tensor

_ENTRIES_PER_BATCH = 1 << 15
_COMPRESSORS: dict[str, Callable[[BinaryIO], io.BufferedIOBase]] = {
    # No name and no time, so that equal data gives equal bytes.
    ".gz": lambda file: gzip.GzipFile(filename="", mode="wb", compresslevel=6, fileobj=file, mtime=0),
    ".bz2": lambda file: bz2.BZ2File(file, "wb"),
    ".xz": lambda file: lzma.LZMAFile(file, "wb"),  # noqa: SIM115
}


def write(path: str | os.PathLike[str], data: object) -> None:
    """Write a SciPy sparse object, an ndarray or a `Tensor` so that `read` gives back the same shape and values.

    The suffix chooses the format (`.mtx`, `.ttx`, `.tns`), and a further `.gz`, `.bz2` or `.xz` the compression. If
    writing fails, an existing file stays as it was.
    """
    name = os.fsdecode(path)
    compression = next((suffix for suffix in _COMPRESSORS if name.lower().endswith(suffix)), "")
    plain_name = name.lower().removesuffix(compression)
    if not plain_name.endswith(matrix_market.SUFFIXES + frostt.SUFFIXES):
        raise ValueError(f"{name!r} must end in .mtx, .ttx or .tns, with or without a further .gz, .bz2 or .xz")
    as_frostt = plain_name.endswith(frostt.SUFFIXES)

    array = _as_array(data)
    if isinstance(array, np.ndarray):
        field = field_for(array)
        coords, values = dense_entries(array) if as_frostt else ((), array.ravel(order="F"))
    else:
        coords, values = sparse_entries(array)
        field = field_for(values)
    if as_frostt:
        header = frostt.header_text(field, array.shape, len(values))
    else:
        header = matrix_market.header_text(field, array.shape, len(values) if coords else None)

    with replacing(name) as file, _COMPRESSORS.get(compression, nullcontext)(file) as stream:
        stream.write(header.encode())
        for batch in _entry_lines(coords, values, field):
            stream.write(batch)


def _as_array(data: object) -> np.ndarray | SparseArray:
    data = from_foreign(data, "data")
    if isinstance(data, Packed):
        data = to_scipy(canonical(data, "data"), data.format.host)
    if isinstance(data, Tensor) and data.format.is_dense:
        data = data.toarray()
    if hasattr(data, "to_scipy"):
        data = data.to_scipy()
    if sp.issparse(data):
        return data
    array = plain_array(data, "data")
    if array.ndim == 0:
        raise TypeError(f"data must be a sparse or dense array with at least one axis, not {type(data).__name__}")
    return array


def _entry_lines(coords: Coordinates, values: np.ndarray, field: Field) -> Iterator[bytes]:
    template = "%d " * len(coords) + " ".join(["%s"] * field.parts) + "\n"
    for start in range(0, len(values), _ENTRIES_PER_BATCH):
        batch = slice(start, start + _ENTRIES_PER_BATCH)
        with np.errstate(invalid="ignore"):  # Widening a signalling NaN raises this flag.
            numbers = values[batch].astype(field.dtype)
        columns = [(axis[batch].astype(np.int64) + 1).tolist() for axis in coords]
        columns += map(_printable, (numbers.real, numbers.imag) if field == COMPLEX else (numbers,))
        yield "".join(map(template.__mod__, zip(*columns, strict=True))).encode()


def _printable(numbers: np.ndarray) -> list[float | str]:
    """Python prints the shortest text that reads back as the same float, but drops the sign of a NaN."""
    printable = numbers.tolist()
    for position in np.flatnonzero(np.isnan(numbers) & np.signbit(numbers)):
        printable[position] = "-nan"
    return printable
