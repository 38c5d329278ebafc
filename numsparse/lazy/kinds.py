"""What decides how an operation treats a value."""

import collections
import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

from numsparse.lazy.tidiness import is_tidy
from numsparse.runtime.compat import shape_of

Value: TypeAlias = Any  # whatever the user's code holds
Shape = tuple[int, ...]

_CODES = "?bBhHiIlLqQfdFD"
_DTYPES = frozenset(map(np.dtype, _CODES))
PYTHON_NUMBERS = frozenset((bool, int, float, complex))
NUMBERS = PYTHON_NUMBERS | {np.dtype(code).type for code in _CODES}
DENSE = frozenset((np.ndarray, np.matrix))
SPARSE = {
    getattr(sp, f"{format}_{family}"): format
    for format in ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")
    for family in ("array", "matrix")
}
ARRAYS = DENSE | SPARSE.keys()
COMPILED_FORMATS = ("csr", "csc", "coo")  # of results
CONTAINERS = frozenset((list, tuple, dict, set, frozenset, collections.deque))
BUILT_IN = NUMBERS | CONTAINERS | {str, bytes, range, slice, type(None), type(...)}
INERT = BUILT_IN | ARRAYS | {type, ModuleType, np.errstate}  # looking into one runs no code that writes to an array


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
    fortran: bool  # it is a dense matrix whose columns lie together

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
        return _kind(self.cls, self.dtype, _units(shape), *flags, self.wide, self.fortran)


def _new_kind(cls: type, dtype: np.dtype, units: tuple[bool, ...], *flags: bool) -> Kind:
    return Kind(cls, dtype, units, SPARSE.get(cls, ""), *flags)


_kind: Callable[..., Kind] = functools.cache(_new_kind)


def _units(shape: Shape) -> tuple[bool, ...]:
    return tuple([length == 1 for length in shape]) if 1 in shape else (False,) * len(shape)


_NUMBER_KINDS = {cls: _kind(cls, np.dtype(cls), (), False, False, False, False) for cls in NUMBERS}


def _usable_kind(cls: type, dtype: np.dtype, shape: Shape, *flags: bool) -> Kind | None:
    is_usable = shape and 0 not in shape and dtype in _DTYPES and (len(shape) <= 2 or cls in DENSE)
    return _kind(cls, dtype, _units(shape), *flags) if is_usable else None


_array_kind: Callable[..., Kind | None] = functools.lru_cache(256)(_usable_kind)


def kind_of(value: Value) -> Kind | None:
    """None for what kernels are not given, such as an empty array, a subclass, float16 or LIL."""
    cls = type(value)
    if cls in DENSE:
        shape = value.shape
        fortran = len(shape) == 2 and 1 not in shape and 0 < abs(value.strides[0]) < abs(value.strides[1])
        return _array_kind(cls, value.dtype, shape, False, False, False, fortran)
    if cls in NUMBERS:
        return _NUMBER_KINDS[cls]
    if (format := SPARSE.get(cls, "lil")) in ("lil", "dok"):
        return None
    shape, data = shape_of(value), value.data
    if format == "dia":
        diagonal = shape[0] == shape[1] == data.shape[1] and value.offsets.tolist() == [0]
        return _array_kind(cls, data.dtype, shape, False, diagonal, False, False)
    indices = value.coords if format == "coo" else (value.indptr, value.indices)
    return _array_kind(cls, data.dtype, shape, not is_tidy(value, indices), False, indices[0].itemsize == 8, False)
