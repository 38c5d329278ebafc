"""`@` with a `Tensor` on either side, and its diagonal. Each kind of product is one kernel, made at its first use."""

import functools
import inspect
import numbers
import operator
import sys
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from numba import TypingError, extending, types

from numsparse.einsum import einsum
from numsparse.errors import ShapeError
from numsparse.formats.format import CSC, CSR, DCSC, DCSR, Dense, Format, Scalar, Sparse
from numsparse.frontend import functions
from numsparse.frontend.traced import Index, Traced
from numsparse.kernel import Kernel
from numsparse.njit.tensor import NumbaTensor
from numsparse.runtime.compat import SparseArray, as_dtype
from numsparse.storage.arrays import value_dtype
from numsparse.storage.checking import converted
from numsparse.storage.packed import dense_array
from numsparse.storage.scipy_formats import from_scipy
from numsparse.storage.tensor import Product, Tensor, as_packed_view

Shape = tuple[int, ...]
_KEPT_FORMATS = {format.layout: format for format in (CSR, CSC, DCSR, DCSC)}
_OPERAND = "an operand of @"


def _labels(left_rank: int, right_rank: int) -> tuple[str, str, str]:
    """The subscripts of the last axes of both sides, and of the result."""
    rows, columns = "i" * (left_rank > 1), "k" * (right_rank > 1)
    return f"{rows}j", f"j{columns}", rows + columns


@functools.cache
def _kernel(ranks: tuple[int, int], formats: tuple[Format, ...], dtype: np.dtype, conjugate: bool) -> Kernel:
    """`formats` are those declared for both sides and for the result."""
    *sides, output = (tuple(map(Index, labels)) for labels in _labels(*ranks))

    def matmul(left: Traced, right: Traced) -> object:
        first, second = (functions.cast(side[own], dtype) for side, own in zip((left, right), sides, strict=True))
        # Unlike a kernel's sum, `@` keeps small integers and bool as they are.
        return functions.sum((np.conjugate(first) if conjugate else first) * second, over="j", dtype=dtype)

    parameters = [
        inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY, annotation=format)
        for name, format in zip(("left", "right"), formats, strict=False)
    ]
    result = formats[-1][output] if output else Scalar
    vars(matmul)["__signature__"] = inspect.Signature(parameters, return_annotation=result)
    return Kernel.quiet(matmul)


def _result_dtype(left: np.dtype, right: np.dtype) -> np.dtype:
    return np.result_type(value_dtype(left, _OPERAND), value_dtype(right, _OPERAND))


@functools.cache
def _times_array(matrix: np.dtype, array: np.dtype, rank: int, conjugate: bool) -> Kernel:
    return _kernel((2, rank), (Sparse, Dense, Dense), _result_dtype(matrix, array), conjugate and matrix.kind == "c")


def _operand(value: object) -> Tensor | SparseArray | np.ndarray | None:
    """An array of any library as one of these. Anything else may know better how to multiply a Tensor."""
    if isinstance(value, Tensor) or type(value) is np.ndarray or sp.issparse(value):
        return value
    if not (isinstance(value, list | tuple | numbers.Number) or hasattr(value, "__array__")):
        return None
    held = as_packed_view(value, "operand")
    return dense_array(held) if held.format.is_dense else Tensor(converted(held, held.format, "operand"))


def _require_fit(left: Shape, right: Shape) -> None:
    shapes = f"@ can't multiply shapes {left} and {right}"
    if not (left and right):
        raise ShapeError(f"{shapes}: each side needs an axis; to scale a Tensor, write T.with_values(2 * T.values)")
    if left[-1] != (inner := right[-2:][0]):
        raise ShapeError(f"{shapes}: the axis that is summed has {left[-1]} on the left, but {inner} on the right")
    if any(len({*sizes} - {1}) > 1 for sizes in zip(left[-3::-1], right[-3::-1], strict=False)):
        raise ShapeError(f"{shapes}: the axes before the last two don't broadcast")


def _is_dense(value: object) -> bool:
    return value.format.is_dense if isinstance(value, Tensor) else isinstance(value, np.ndarray)


def _result_format(left: object, right: object, rank: int) -> Format:
    if _is_dense(left) or _is_dense(right) or not rank:
        return Dense
    if isinstance(left, SparseArray):
        return CSC if left.format == "csc" and rank == 2 else Sparse
    if rank != 2 or not isinstance(left, Tensor):
        return Sparse
    kept = _KEPT_FORMATS.get(left.format.layout, CSR)
    return kept if kept.is_scipy or isinstance(right, Tensor) else CSR


def _any_product(left_value: object, right_value: object, conjugate: bool) -> Product:
    solvers = sys.modules.get("scipy.sparse.linalg")  # which is slow to import
    if solvers and isinstance(right_value, solvers.LinearOperator) and isinstance(left_value, Tensor):
        if left_value.ndim != 2:
            raise ShapeError(f"@ takes a matrix before a LinearOperator, but this tensor has shape {left_value.shape}")
        _require_fit(left_value.shape, right_value.shape)
        return solvers.aslinearoperator(left_value.conj() if conjugate else left_value) @ right_value
    left, right = _operand(left_value), _operand(right_value)
    if left is None or right is None:
        return NotImplemented
    _require_fit(left.shape, right.shape)
    ranks, dtype = (left.ndim, right.ndim), _result_dtype(left.dtype, right.dtype)
    labels = _labels(*ranks)
    format = _result_format(left, right, len(labels[-1]) + max(*ranks, 2) - 2)
    if max(ranks) > 2:
        first = left.conj() if conjugate else left
        result = einsum("...{},...{}->...{}".format(*labels), first, right, format=format)
    else:
        # `Sparse` takes a Tensor as it is stored, even a dense one.
        declared = [Dense if isinstance(side, np.ndarray) else Sparse for side in (left, right)]
        result = _kernel(ranks, (*declared, format), dtype, conjugate and left.dtype.kind == "c")(left, right)
    if sp.issparse(result) and not (sp.issparse(left_value) or sp.issparse(right_value)):
        return Tensor(from_scipy(result, "the product")._replace(checked=True))
    return result


def product(left: object, right: object, conjugate: bool) -> Product:
    """`left @ right` by NumPy's rules, or with `conjugate`, that of a Tensor's conjugate on the left."""
    # These are a solver's steps, which can afford little else. One column or row runs as a vector, which is faster.
    if type(right) is np.ndarray and isinstance(left, Tensor):
        packed, shape = left.packed, right.shape
        if shape and shape[:1] == packed.shape[1:] and len(shape) <= 2:
            if shape[1:] == (1,):
                return _times_array(packed.values.dtype, right.dtype, 1, conjugate)(left, right.ravel())[:, None]
            return _times_array(packed.values.dtype, right.dtype, len(shape), conjugate)(left, right)
    elif type(left) is np.ndarray and isinstance(right, Tensor):
        packed, shape = right.packed, left.shape
        if shape and shape[-1:] == packed.shape[:-1] and shape[:-1] in ((), (1,)):
            row = _times_array(packed.values.dtype, left.dtype, 1, False)(right.T, left.ravel())
            return row if len(shape) == 1 else row[None]
    return _any_product(left, right, conjugate)


@extending.overload(operator.matmul, strict=False)
def _compiled_product(left: types.Type, right: types.Type) -> Callable[..., object] | None:
    """`@` between a Tensor and an array inside `numba.njit`."""
    tensor, array = (left, right) if isinstance(left, NumbaTensor) else (right, left)
    if not (isinstance(tensor, NumbaTensor) and isinstance(array, types.Array)):
        return None
    ranks, step = (len(tensor.fields[0]), array.ndim), 1 if tensor is left else -1
    if not {*ranks} <= {1, 2}:
        raise TypingError(f"inside njit, @ takes vectors and matrices, but these have {ranks[::step]} axes")
    dtype = _result_dtype(tensor.kind.dtype, as_dtype(array.dtype))
    kernel = _kernel(ranks[::step], (*(Sparse, Dense)[::step], Dense), dtype, False)
    return lambda left, right: kernel(left, right)


Tensor.compute_product = product
Tensor.compute_diagonal = functools.partial(einsum, "ii->i", format=Dense)
