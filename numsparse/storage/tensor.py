"""`Tensor`: an owned, checked, read-only tensor in any format, and views of it."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterable, Mapping
from types import EllipsisType
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn, SupportsIndex, TypeAlias

import numpy as np
import scipy.sparse as sp
from numpy.typing import DTypeLike

from numsparse.errors import FormatError, ShapeError
from numsparse.formats.format import COO, CSC, CSR, Dense, Format, Host, Sparse
from numsparse.runtime.compat import SparseArray, is_scipys_matmul
from numsparse.runtime.memory import copied
from numsparse.storage.arrays import plain_array, sealed, value_array, value_dtype
from numsparse.storage.checking import converted
from numsparse.storage.foreign import from_foreign, is_torch, require_cpu, torch_array
from numsparse.storage.packed import Packed, Slice, convert, dense_array, entries
from numsparse.storage.scipy_formats import (
    MOST_EMPTY_ROWS,
    UNLOOPED_FORMATS,
    coordinate_list,
    from_scipy,
    require_rank,
    suits_loops,
    to_scipy,
)
from numsparse.storage.verifying import one_for_each, verified

if TYPE_CHECKING:
    import torch
    from scipy.sparse.linalg import LinearOperator

PICKLE_VERSION = 2
_NOT_DENSE = "a Tensor is not made dense silently; call toarray()"
Product: TypeAlias = "np.ndarray | np.generic | SparseArray | Tensor | LinearOperator"


class _ViewError(TypeError, AttributeError):
    """What a view says of its storage. It is an AttributeError for the libraries that ask `hasattr(x, "values")`."""


class _NamedArrays(dict[str, np.ndarray]):
    """What `T.arrays` gives. It refuses changes, which would not reach the tensor. A copy is a plain dict."""

    def _refuse(self, *args: object, **kwargs: object) -> NoReturn:
        raise TypeError("a Tensor's arrays are read-only; give a changed dict(T.arrays) to Tensor.from_arrays")

    __setitem__ = __delitem__ = __ior__ = update = setdefault = pop = popitem = clear = _refuse

    def __reduce__(self) -> tuple[object, ...]:
        return dict, (dict(self),)


class Tensor:
    """A read-only tensor that kernels need not check again. Make one with `numsparse.tensor`.

    `T[10:200:2, :]` is a view: it copies nothing, and any kernel that takes `T` takes it. Nor does `T.T` copy.
    `T @ x` runs a generated kernel, and SciPy's solvers take `T` as an operator.
    """

    __slots__ = ("_transposed", "packed", "probed")
    compute_product: ClassVar[Callable[[object, object, bool], Product]]  # set by `numsparse.products`
    compute_diagonal: ClassVar[Callable[[Tensor], np.ndarray]]  # likewise, of a square matrix
    render_html: ClassVar[Callable[[Tensor], str] | None] = None  # set by `numsparse.explain`

    def __init__(self, packed: Packed) -> None:
        if not isinstance(packed, Packed):
            raise TypeError("make a Tensor with ns.tensor(data, format)")
        for array in (*packed.arrays, packed.values):
            array.flags.writeable = False
        self.packed = packed
        # What the call path has worked out about this tensor.
        self.probed: tuple[tuple[object, ...], tuple[object, ...]] | None = None
        self._transposed: Tensor | None = None

    @staticmethod
    def from_arrays(
        format: Format, shape: Iterable[SupportsIndex], arrays: Mapping[str, object], values: object
    ) -> Tensor:
        """A tensor from checked copies of what `T.arrays` and `T.values` show. FormatError names any fault."""
        _require_format(format)
        return Tensor(verified(format, shape, arrays, values))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.packed.shape

    @property
    def ndim(self) -> int:
        return len(self.packed.shape)

    @property
    def dtype(self) -> np.dtype:
        return self.packed.values.dtype

    @property
    def format(self) -> Format:
        return self.packed.format

    @property
    def nnz(self) -> int:
        """The number of stored entries, not counting fill."""
        if self.format.is_dense:
            return int(np.prod(self.shape))
        return len(entries(self.packed)[1] if self.packed.view or self.format.has_fill else self.packed.values)

    @property
    def values(self) -> np.ndarray:
        """The values in storage order, with any zeros that pad them. They are read-only, and not copied."""
        self._whole_pattern("copy it first: ns.tensor(view).values")
        return sealed(self.packed.values)

    @property
    def arrays(self) -> Mapping[str, np.ndarray]:
        """The levels' index arrays, by names such as "pos1" and "crd1". They are read-only, and not copied."""
        pattern = self._whole_pattern("copy it first: ns.tensor(view).arrays")
        return _NamedArrays(zip(pattern.format.array_names, map(sealed, pattern.arrays), strict=True))

    @property
    def T(self) -> Tensor:
        """The tensor with its axes reversed. It reads the same arrays the other way round, so CSR becomes CSC."""
        # Kept, so that a loop doesn't probe it again. It has no link back, which would put off freeing the arrays.
        if self._transposed is None:
            self._transposed = self._with_pattern(self._pattern().transposed)
        return self._transposed

    def conj(self) -> Tensor:
        """The complex conjugate, which shares the index arrays. A real tensor is its own."""
        if self.dtype.kind != "c":
            return self
        values = copied(self.packed.values)
        return Tensor(self.packed._replace(values=np.conjugate(values, out=values)))

    def astype(self, dtype: DTypeLike) -> Tensor:
        """The values cast as NumPy casts them, on the same index arrays. A tensor of that dtype is its own."""
        if (dtype := np.dtype(dtype)) == self.dtype:
            return self
        value_dtype(dtype, "the result of astype")
        return self._cast(dtype)

    def _cast(self, dtype: np.dtype) -> Tensor:
        return Tensor(self.packed._replace(values=value_array(copied(self.packed.values, dtype), "values")))

    def diagonal(self, k: SupportsIndex = 0) -> np.ndarray:
        """A new array of a matrix's elements `[i, i + k]`."""
        if self.ndim != 2:
            raise ShapeError(f"diagonal() is for a matrix, but this tensor has shape {self.shape}")
        k = operator.index(k)
        row, column = max(-k, 0), max(k, 0)
        length = min(self.shape[0] - row, self.shape[1] - column)
        if length <= 0:
            return np.zeros(0, self.dtype)
        is_whole = self.shape == (length, length)
        return Tensor.compute_diagonal(self if is_whole else self[row : row + length, column : column + length])

    def __matmul__(self, other: object) -> Product:
        return Tensor.compute_product(self, other, False)

    def __rmatmul__(self, other: object) -> Product:
        return Tensor.compute_product(other, self, False)

    def matvec(self, x: object) -> Product:
        """`T @ x`, by the name that SciPy's solvers look for."""
        return self @ x

    def rmatvec(self, x: object) -> Product:
        """`T.conj().T @ x`, without making the conjugate."""
        product = Tensor.compute_product(self.T, x, True)
        return self.T.conj() @ x if product is NotImplemented else product

    matmat, rmatmat = matvec, rmatvec

    def toarray(self) -> np.ndarray:
        """A new dense array."""
        array = dense_array(self.packed)
        return copied(array) if self.format.is_dense else array

    def to_scipy(self) -> SparseArray:
        """A new SciPy array: CSR, CSC, BSR or DIA for those formats, else COO."""
        if not self.ndim:
            raise ShapeError("SciPy has no sparse array without axes; use toarray()")
        if self.format.transposed.host in (Host.BSR, Host.DIA) and not self.packed.view:
            return self.T.to_scipy().T
        format = next((known for known in (CSR, CSC) if known.layout == self.format.layout), COO.of_rank(self.ndim))
        if self.format.is_scipy and not self.packed.view:
            format = self.format
        return to_scipy(convert(self.packed, format), format.host)

    def with_values(self, values: object) -> Tensor:
        """This pattern with other values, in storage order. Neither is copied, so later writes to `values` show.

        With a torch tensor as values, gradients reach it through `ns.to_torch`.
        """
        pattern = self._whole_pattern("take the view afterwards: T.with_values(v)[...]")
        if is_torch(values):
            return TorchValued(pattern, values)
        if sp.issparse(values) or isinstance(values, Tensor):
            raise TypeError("values must be a dense array, such as the .data of a SciPy array")
        array = plain_array(values, "values")
        _require_one_each(pattern, array.shape)
        return Tensor(pattern._replace(values=value_array(array, "values").view()))

    def _pattern(self) -> Packed:
        return self.packed

    def _whole_pattern(self, cure: str) -> Packed:
        if (pattern := self._pattern()).view:
            raise _ViewError(f"a view has no storage order of its own; {cure}")
        return pattern

    def _with_pattern(self, pattern: Packed) -> Tensor:
        """The same values, read in another way."""
        return Tensor(pattern)

    def __getitem__(self, key: slice | EllipsisType | tuple[slice | EllipsisType, ...]) -> Tensor:
        parts: list = list(key) if isinstance(key, tuple) else [key]
        gap = next((n for n, part in enumerate(parts) if part is Ellipsis), len(parts))
        parts[gap : gap + 1] = [slice(None)] * (self.ndim - len(parts) + (gap < len(parts)))
        if len(parts) != self.ndim:
            raise IndexError(f"{len(parts)} slices for a tensor with {self.ndim} axes")
        if not all(isinstance(part, slice) for part in parts):
            raise TypeError("a view takes slices only, as in T[2:3, :]; pick rows by number inside a kernel")
        shape, view = [], []
        for axis, (part, length) in enumerate(zip(parts, self.shape, strict=True)):
            old = self.packed.view[axis] if self.packed.view else Slice(length, 0, 1)
            kept = range(length)[part]
            stride = old.stride * kept.step if len(kept) > 1 else 1
            shape.append(len(kept))
            view.append(Slice(old.extent, old.offset + old.stride * kept.start if kept else 0, stride))
        return self._with_pattern(self._pattern()._replace(shape=tuple(shape), view=tuple(view)))

    def __array__(self, dtype: object = None, copy: bool | None = None) -> np.ndarray:
        if is_scipys_matmul(sys._getframe(1)):
            return np.empty((), object)
        raise TypeError(_NOT_DENSE)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object, **options: object) -> Product:
        """`x @ T` comes here. Only this hook lets NumPy hand over one operator, and still refuse `x == T`."""
        if ufunc is np.matmul and method == "__call__":
            if options:
                raise TypeError("a product with a Tensor takes no out= or other option; write x = x @ T")
            return Tensor.compute_product(operands[0], operands[1], False)
        hooks = {getattr(type(operand), "__array_ufunc__", None) for operand in operands}
        if hooks - {None, np.ndarray.__array_ufunc__, Tensor.__array_ufunc__}:
            return NotImplemented  # another library's turn
        raise TypeError(_NOT_DENSE)

    def __repr__(self) -> str:
        what = "view" if self.packed.view else "Tensor"
        return f"<{self.format} {what} of shape {self.shape}, {self.dtype}, {self.nnz:,} stored entries>"

    def _repr_html_(self) -> str | None:
        return Tensor.render_html(self) if Tensor.render_html else None

    def __reduce__(self) -> tuple[object, ...]:
        packed = self.packed
        arrays = dict(zip(packed.format.array_names, packed.arrays, strict=True))
        data, view = (arrays, packed.values), tuple(map(tuple, packed.view))
        return _restore_tensor, (PICKLE_VERSION, packed.format, packed.stored_shape, data, packed.shape, view)


def _require_format(format: object) -> None:
    if not isinstance(format, Format):
        raise TypeError(f"format must be a format without subscripts, such as ns.CSR, not {format!r}")


def _require_one_each(pattern: Packed, shape: tuple[int, ...]) -> None:
    if shape != pattern.values.shape:
        needed = f"{pattern.values.shape}: {one_for_each(pattern.format)}"
        raise ShapeError(f"values has shape {shape}, but this {pattern.format} tensor needs {needed}")


class TorchValued(Tensor):
    """A pattern whose values are those that the torch tensor `source` has at the time."""

    __slots__ = ("pattern", "source")

    def __init__(self, pattern: Packed, source: torch.Tensor) -> None:
        self.pattern, self.source, self._transposed = pattern, source, None
        if not sys.modules["torch"].compiler.is_compiling():  # which would take our arrays for its own
            self.require_fitting()

    def require_fitting(self) -> None:
        """Checked at each use, as a module's `to` changes its parameters in place."""
        require_cpu(self.source, "values")
        if self.source.layout != sys.modules["torch"].strided:
            raise TypeError("values must be a dense tensor, such as the .values() of a sparse one")
        _require_one_each(self.pattern, tuple(self.source.shape))

    @property
    def packed(self) -> Packed:  # type: ignore[override]
        self.require_fitting()
        values = value_array(torch_array(self.source, "values"), "values")
        values.flags.writeable = False
        return self.pattern._replace(values=values)

    @property
    def probed(self) -> None:  # type: ignore[override]
        raise TypeError("compiled code can't follow a Tensor's torch values; pass T.with_values(w.detach().numpy())")

    def _pattern(self) -> Packed:
        return self.pattern

    def _with_pattern(self, pattern: Packed) -> Tensor:
        return TorchValued(pattern, self.source)

    def conj(self) -> Tensor:
        return TorchValued(self.pattern, self.source.conj())

    def _cast(self, dtype: np.dtype) -> Tensor:
        return TorchValued(self.pattern, self.source.to(getattr(sys.modules["torch"], dtype.name)))

    def __reduce__(self) -> tuple[object, ...]:
        pattern, blanks = self.pattern, np.zeros(len(self.pattern.values), bool)
        whole = Tensor(pattern._replace(values=blanks, shape=pattern.stored_shape, view=()))
        view = tuple(map(tuple, pattern.view))
        return _restore_torch_valued, (whole, pattern.format, pattern.shape, view, self.source)


def _restore_torch_valued(
    held: object, format: Format, shape: tuple[int, ...], view: tuple[tuple[int, int, int], ...], source: torch.Tensor
) -> Tensor:
    whole = (held if isinstance(held, Tensor) else tensor(held, format)).packed
    # In version 1, which packs the entries again, the values are numbers that say where each one lay.
    if np.any((whole.values != 0) & (whole.values != np.arange(1, len(whole.values) + 1))):
        raise FormatError(f"this {format} tensor is now stored in another order than its torch values")
    return TorchValued(whole._replace(shape=shape, view=tuple(Slice(*axis) for axis in view)), source)


def _restore_tensor(version: int, *state: Any) -> Tensor:
    if version > PICKLE_VERSION:
        raise FormatError(f"this tensor was pickled in format {version}, by a newer numsparse; upgrade to read it")
    format, whole, data, shape, view = state
    if version == 1:  # a dense array, or a list of entries
        held = as_packed_view(data, "tensor") if format.is_dense else coordinate_list(whole, data[0], data[1], "tensor")
        packed = converted(held, format, "tensor")
    else:
        packed = verified(format, whole, *data)
    return Tensor(packed._replace(shape=shape, view=tuple(Slice(*axis) for axis in view)))


def as_packed_view(value: object, name: str) -> Packed:
    """Any operand in the format that it is held in, sharing its memory where that is safe."""
    if isinstance(value, TorchValued) and value.source.requires_grad:
        cure = "call the kernel through ns.to_torch, or give with_values their detach()"
        raise TypeError(f"{name} has values that require gradients; {cure}")
    if isinstance(value, Tensor):
        return value.packed
    if sp.issparse(value):
        return from_scipy(value, name)
    value = from_foreign(value, name)
    if isinstance(value, Packed):
        return value
    array = plain_array(value, name)
    require_rank(array.shape, name)
    return Packed(Dense.of_rank(array.ndim), array.shape, (), value_array(array, name))


def _usual_format(value: object, held: Packed) -> Format:
    """An operand's own format, if that suits any kernel."""
    if isinstance(value, SparseArray) and value.format in UNLOOPED_FORMATS and len(held.shape) == 2:
        return CSR if held.shape[0] < MOST_EMPTY_ROWS + len(held.values) else COO.of_rank(2)
    return held.format


def format_for(value: object, held: Packed, wanted: Format) -> Format:
    """The concrete format that `wanted` means for this operand."""
    if wanted is not Sparse:
        return wanted.for_operands([held.format], len(held.shape))
    if isinstance(value, SparseArray) and value.format == "dia" and suits_loops(held.shape, np.asarray(value.data)):
        return held.format
    return _usual_format(value, held)


def tensor(data: object, format: Format | None = None) -> Tensor:
    """An owned, checked, read-only copy of `data` in `format`.

    `data` is a SciPy, NumPy or other array, or a `Tensor`. From a dense array, zeros are not stored. With no format, a
    CSR, CSC, COO or BSR array keeps its own, and any other becomes CSR if it is 2-D and COO otherwise.
    """
    if format is not None:
        _require_format(format)
    held = as_packed_view(data, "data")
    rank = len(held.shape)
    if format is not None and format.rank not in (None, rank):
        raise ShapeError(f"{format} has {format.rank} axes, but data has {rank}")
    target = _usual_format(data, held) if format is None or format is Sparse else format_for(data, held, format)
    if (format is None or format is Sparse) and target.is_dense and not isinstance(data, Tensor):
        target = Sparse.of_rank(rank)
    return Tensor(converted(held, target, "data"))
