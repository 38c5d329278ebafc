"""What decides how an operation treats a value, and tiny values on which NumPy and SciPy show what they would do."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from numsparse.runtime.compat import shape_of

Value: TypeAlias = Any  # whatever the user's code holds
Shape = tuple[int, ...]

_DTYPES = frozenset(map(np.dtype, "?bBhHiIlLqQfdFD"))
PYTHON_NUMBERS = frozenset((bool, int, float, complex))
NUMBERS = PYTHON_NUMBERS | {np.dtype(code).type for code in "?bBhHiIlLqQfdFD"}
DENSE = frozenset((np.ndarray, np.matrix))
SPARSE = {
    getattr(sp, f"{format}_{family}"): format
    for format in ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")
    for family in ("array", "matrix")
}
ARRAYS = DENSE | SPARSE.keys()
_SPECIMEN_LENGTH = 4


@dataclass(frozen=True, eq=False)
class Kind:
    """All about a number or array but its values and lengths. Equal kinds are one object."""

    cls: type
    dtype: np.dtype
    units: tuple[bool, ...]  # for each axis, whether it has length 1
    format: str  # SciPy's name for it; "" unless it is sparse
    untidy: bool  # its entries may be out of order, or repeated
    diagonal: bool  # it is square, and has entries only on its diagonal
    wide: bool  # its indices have 64 bits, and so have some of SciPy's counts

    @property
    def ndim(self) -> int:
        return len(self.units)

    @property
    def is_matrix(self) -> bool:
        """Whether its `*` is a matrix product."""
        return issubclass(self.cls, np.matrix | sp.spmatrix)

    @property
    def is_inexact(self) -> bool:
        return self.dtype.kind in "fc"

    def with_shape(self, shape: Shape, untidy: bool | None = None, diagonal: bool | None = None) -> "Kind":
        flags = self.untidy if untidy is None else untidy, self.diagonal if diagonal is None else diagonal
        return _kind(self.cls, self.dtype, _units(shape), *flags, self.wide)


def _new_kind(cls: type, dtype: np.dtype, units: tuple[bool, ...], untidy: bool, diagonal: bool, wide: bool) -> Kind:
    return Kind(cls, dtype, units, SPARSE.get(cls, ""), untidy, diagonal, wide)


_kind: Callable[..., Kind] = functools.cache(_new_kind)


def _units(shape: Shape) -> tuple[bool, ...]:
    return tuple([length == 1 for length in shape]) if 1 in shape else (False,) * len(shape)


_NUMBER_KINDS = {cls: _kind(cls, np.dtype(cls), (), False, False, False) for cls in NUMBERS}


def _usable_kind(cls: type, dtype: np.dtype, shape: Shape, *flags: bool) -> Kind | None:
    is_usable = shape and 0 not in shape and dtype in _DTYPES and (len(shape) <= 2 or cls in DENSE)
    return _kind(cls, dtype, _units(shape), *flags) if is_usable else None


_array_kind: Callable[..., Kind | None] = functools.lru_cache(256)(_usable_kind)


def kind_of(value: Value) -> Kind | None:
    """None for what kernels are not given, such as an empty array, a subclass, float16 or LIL."""
    cls = type(value)
    if cls in DENSE:
        return _array_kind(cls, value.dtype, value.shape, False, False, False)
    if cls in NUMBERS:
        return _NUMBER_KINDS[cls]
    if (format := SPARSE.get(cls, "lil")) in ("lil", "dok"):
        return None
    shape, data = shape_of(value), value.data
    if format == "dia":
        diagonal = shape[0] == shape[1] == data.shape[1] and value.offsets.tolist() == [0]
        return _array_kind(cls, data.dtype, shape, False, diagonal, False)
    wide = (value.coords[0] if format == "coo" else value.indptr).itemsize == 8
    return _array_kind(cls, data.dtype, shape, not value.has_canonical_format, False, wide)


def specimen(kind: Kind, example: Value) -> Value:
    """A tiny value of a kind. A number keeps the sign of the `example`, as SciPy refuses or warns by that."""
    if not kind.ndim:
        return kind.cls(max(-1, min(int(example), 2))) if kind.dtype.kind in "iu" else example
    dense = np.ones([1 if unit else _SPECIMEN_LENGTH for unit in kind.units], kind.dtype)
    if not kind.format:
        return dense.view(kind.cls)
    found = kind.cls(dense)
    if kind.format == "dia":
        return found
    times, index = 1 + kind.untidy, np.int64 if kind.wide else np.int32
    found.data = np.repeat(found.data, times, axis=0)
    if kind.format == "coo":
        found.coords = tuple(np.repeat(axis, times).astype(index) for axis in found.coords)
    else:
        found.indices, found.indptr = np.repeat(found.indices, times).astype(index), times * found.indptr.astype(index)
    found.has_canonical_format = not kind.untidy
    return found


def is_untidy(matrix: Value) -> bool:
    """Whether the entries of a specimen are in fact out of order, or repeated."""
    if matrix.format == "coo":
        return bool((np.diff(np.ravel_multi_index(matrix.coords, matrix.shape)) <= 0).any())
    return matrix.format != "dia" and not matrix.copy().has_canonical_format


def buffers(value: Value) -> tuple[np.ndarray, ...]:
    """The memory of an array."""
    if isinstance(value, np.ndarray):
        return (value,)
    parts = (*vars(value).values(), *getattr(value, "coords", ())) if type(value) in SPARSE else ()
    return tuple([part for part in parts if isinstance(part, np.ndarray)])


def overlaps(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> bool:
    return any(np.may_share_memory(one, other) for one in first for other in second)
