"""Turning whatever arrays people hold into the native, aligned, contiguous ones that compiled code reads."""

import functools
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from numsparse.errors import FormatError
from numsparse.formats.format import MAX_RANK, Dense, Format, Host
from numsparse.runtime.memory import copied

_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__array_struct__")
_NATIVE = set(map(np.dtype, ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f4", "f8", "c8", "c16")))
_PASS_NUMBERS = (
    "pass a NumPy or SciPy array of bool, integers, float32, float64, complex64 or complex128 (convert with .astype)"
)


def machine_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype that compiled code computes in; it has no half floats."""
    return np.dtype(np.float32) if dtype == np.float16 else dtype


@functools.cache
def dense_format(order: tuple[int, ...]) -> Format:
    """The format of an ndarray whose axes lie in this order in memory."""
    plain = Dense.of_rank(len(order))
    return plain if order == plain.order else Format(*plain.levels, order=order).named("", Host.NUMPY)


def _flat(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    if array.dtype != dtype or not (array.flags.aligned and array.flags.c_contiguous):
        array = copied(array, dtype)
    return array.ravel()


def _has_masked_elements(data: object, depth: int = MAX_RANK) -> bool:
    """Whether `data`, or a row of nested lists, hides something behind a mask."""
    if not isinstance(data, list | tuple):
        return isinstance(data, np.ma.MaskedArray) and np.ma.is_masked(data)
    nests = depth > 0 and any(issubclass(kind, list | tuple | np.ma.MaskedArray) for kind in set(map(type, data)))
    return nests and any(_has_masked_elements(row, depth - 1) for row in data)


def _non_array(data: Any) -> type | None:
    """The type of `data`, or of its first item, if NumPy would walk all of it only to find no numbers."""
    for _ in range(MAX_RANK + 1):
        kind = type(data)
        converts = any(hasattr(data, name) for name in _ARRAY_PROTOCOLS) or issubclass(kind, memoryview | str | dict)
        if converts or not (hasattr(kind, "__len__") and hasattr(kind, "__getitem__")):
            return None
        if hasattr(data, "shape"):
            break
        try:
            data = data[0]
        except LookupError:
            return None
    return None if issubclass(kind, list | tuple) else kind


def plain_array(data: object, name: str) -> np.ndarray:
    """An ndarray of no subclass, or TypeError."""
    if type(data) is np.ndarray:
        return data
    if kind := _non_array(data):
        what = "is" if type(data) is kind else "holds"
        cure = f"{name}.X" if hasattr(data, "X") else "one NumPy or SciPy array"
        raise TypeError(f"{name} {what} an object of type {kind.__name__}, which is no array of numbers; pass {cure}")
    if _has_masked_elements(data):
        cure = f"pass np.ma.array({name}).filled(0) or a sparse array"
        raise TypeError(f"{name} has masked elements, and the mask would be lost; {cure}")
    try:
        return np.asarray(data)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} can't be read as an array ({error}); pass a NumPy or SciPy array") from None


def value_dtype(given: np.dtype, name: str) -> np.dtype:
    """The dtype that compiled code reads such values in, or TypeError."""
    dtype = machine_dtype(given.newbyteorder("=")) if given.kind in "biufc" else given
    if dtype not in _NATIVE:
        raise TypeError(f"{name} has dtype {given}; {_PASS_NUMBERS}")
    return dtype


def value_array(data: object, name: str) -> np.ndarray:
    """Values as a flat array, in place if they already suit."""
    array = plain_array(data, name)
    if array.ndim == 0 and array.dtype.kind in "OUS":
        raise TypeError(f"{name} is a {type(array.item()).__name__}; {_PASS_NUMBERS}")
    return _flat(array, value_dtype(array.dtype, name))


def index_array(data: object, name: str) -> np.ndarray:
    """An index array as int32 or int64, in place if it already suits."""
    array = plain_array(data, name)
    if array.ndim != 1 or (array.dtype.kind not in "iu" and array.size):
        raise FormatError(f"{name} must be a 1-D array of integers, but is {array.ndim}-D with dtype {array.dtype}")
    return _flat(array, np.int32 if np.can_cast(array.dtype, np.int32) else np.int64)


def is_plain(array: object) -> bool:
    """Whether compiled code can read an object as it is."""
    if not (isinstance(array, np.ndarray) and type(array) in (np.ndarray, np.memmap)):
        return False
    return array.ndim == 1 and array.flags.c_contiguous and array.flags.aligned


def sealed(array: np.ndarray) -> np.ndarray:
    """A view of a flat array that can't be made writable again."""
    return np.frombuffer(array.data.toreadonly(), array.dtype)
