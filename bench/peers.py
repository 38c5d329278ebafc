"""Other libraries on the benchmark's cases. Their ways go by the cases' titles."""

from __future__ import annotations

import ctypes
import functools
import importlib.metadata
import operator
import os
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from bench.cases import PACKED
from bench.everyday import with_identity
from bench.kernels import TOP
from bench.measure import Way

_PRODUCTS = ("SpMV", "SpMV in float32", "SpMV in complex128", "SpMV in CSC")
_PRODUCTS += ("SpMM", "SpMM, 3 columns", "SpMM, Fortran order", "SpMM in complex128", "SpMM in CSC")
_TRANSPOSED_PRODUCTS = ("SpMV, transposed", "SpMM, transposed")


class _Description(ctypes.Structure):
    _fields_ = (("kind", ctypes.c_int), ("triangle", ctypes.c_int), ("diagonal", ctypes.c_int))


class _Inspected:
    """A float64 CSR matrix that MKL has analysed, and perhaps repacked, for many products with a vector."""

    AS_IT_IS, GENERAL, PRODUCTS = 10, _Description(20, 40, 50), 10**6  # the first two are from mkl_spblas.h

    def __init__(self, A: sp.csr_array) -> None:
        self.library, self.handle, self.rows = ctypes.CDLL(os.environ["MKL_RT"]), ctypes.c_void_p(), A.shape[0]
        starts, columns = A.indptr.astype(np.intc), A.indices.astype(np.intc)
        self.arrays = starts, starts[1:], columns, A.data  # MKL keeps only their addresses
        self._call("d_create_csr", ctypes.byref(self.handle), 0, *A.shape, *(array.ctypes for array in self.arrays))
        weakref.finalize(self, self.library.mkl_sparse_destroy, self.handle)
        self._call("set_mv_hint", self.handle, self.AS_IT_IS, self.GENERAL, self.PRODUCTS)
        self._call("optimize", self.handle)

    def _call(self, name: str, *arguments: object) -> None:
        if status := getattr(self.library, f"mkl_sparse_{name}")(*arguments):
            raise RuntimeError(f"mkl_sparse_{name} gave the status {status}")

    def __matmul__(self, x: np.ndarray) -> np.ndarray:
        y, one, zero = np.empty(self.rows), ctypes.c_double(1), ctypes.c_double(0)
        self._call("d_mv", self.AS_IT_IS, one, self.handle, self.GENERAL, x.ctypes, zero, y.ctypes)
        return y


def _mkl(threads: int) -> dict[str, Way]:
    # The wrapper doesn't look where pip puts the library.
    for file in () if "MKL_RT" in os.environ else importlib.metadata.files("mkl") or ():
        if file.name.startswith("libmkl_rt."):
            os.environ["MKL_RT"] = str(file.locate())
    import sparse_dot_mkl

    sparse_dot_mkl.mkl_set_num_threads(threads)
    dot = sparse_dot_mkl.dot_product_mkl
    return {
        **dict.fromkeys((*_PRODUCTS, "SpMV in BSR", "Dense times CSR", "SpGEMM"), Way(dot)),
        **dict.fromkeys(_TRANSPOSED_PRODUCTS, Way(lambda A, x: dot(A.T, x))),
        "Gram matrix": Way(lambda A: dot(A.T.tocsr(), A)),
        PACKED: Way(operator.matmul, lambda value: _Inspected(value) if sp.issparse(value) else value),
    }


def _graphblas(threads: int) -> dict[str, Way]:
    import graphblas as gb

    gb.ss.config["nthreads"] = threads
    plus_times = gb.semiring.plus_times

    def convert(value: Any) -> Any:
        if not sp.issparse(value):
            return (gb.Vector if value.ndim == 1 else gb.Matrix).from_dense(value).wait()
        if value.ndim == 1:
            return gb.Vector.from_coo(*value.coords, value.data, size=value.shape[0]).wait()
        return gb.io.from_scipy_sparse(value).wait()

    def unpack(result: Any) -> Any:
        return result.to_dense(0) if result.ndim == 1 else gb.io.to_scipy_sparse(result)

    def way(expression: Callable[..., Any], convert: Callable[..., Any] = convert) -> Way:
        # Without the wait, part of the work could be left pending.
        return Way(lambda *operands: expression(*operands).new().wait(), convert, unpack)

    def gather(expression: Callable[..., Any]) -> Way:
        return way(expression, lambda value: convert(value) if sp.issparse(value) else value.astype(np.uint64))

    def triangles(L: Any) -> Any:
        return L.ewise_mult(L.mxm(L, plus_times).new(mask=L.S)).new().reduce_scalar(allow_empty=False).new().value

    def from_entries(A: sp.coo_array) -> Any:
        return gb.Matrix.from_coo(*A.coords, A.data, nrows=A.shape[0], ncols=A.shape[1], dup_op=gb.binary.plus).wait()

    products = (*_PRODUCTS, "SpMV in int64", "SpMV, sparse vector", "Dense times CSR", "SpGEMM")
    return {
        **dict.fromkeys(products, way(lambda A, B: plus_times(A @ B))),
        **dict.fromkeys(_TRANSPOSED_PRODUCTS, way(lambda A, B: plus_times(A.T @ B))),
        **dict.fromkeys(("Sum", "Sum of equal patterns"), way(lambda A, B: A.ewise_add(B))),
        **dict.fromkeys(("Take rows", "Take a batch of rows"), gather(lambda A, rows: A[rows, :])),
        **dict.fromkeys(("Take columns", "Take sorted columns"), gather(lambda A, columns: A[:, columns])),
        "SDDMM": way(lambda S, U, V: S.ewise_mult(U.mxm(V.T, plus_times).new(mask=S.S))),
        "Element-wise product": way(lambda A, B: A.ewise_mult(B)),
        "Triangles": Way(triangles, convert),
        "Gram matrix": way(lambda A: A.T.mxm(A, plus_times)),
        "Scale": way(lambda A: A.apply(gb.binary.times, left=2.0)),
        "Scale rows": way(lambda A, x: x.diag().mxm(A, plus_times)),
        "`log1p` in float32": way(lambda A: A.apply(gb.unary.log1p)),
        "`tanh`": way(lambda A: A.apply(gb.unary.tanh)),
        "`exp` of the entries": way(lambda A: A.apply(gb.unary.exp)),
        "Cast to float32": Way(lambda A: A.dup(np.float32).wait(), convert, unpack),
        "Compare with a number": way(lambda A: A.apply(gb.binary.gt, right=0.5)),
        "Sum of three": way(lambda A, B, C: A.ewise_add(B).new().ewise_add(C)),
        "Add the identity": way(lambda pair: pair[0].ewise_add(pair[1]), lambda A: [*map(convert, with_identity(A))]),
        "Add the transpose": way(lambda A: A.ewise_add(A.T)),
        "Element-wise maximum": way(lambda A, B: A.ewise_add(B, gb.monoid.max)),
        "Total": Way(lambda A: A.reduce_scalar().new().value, convert),
        "Row sums": way(lambda A: A.reduce_rowwise()),
        "Column sums": way(lambda A: A.reduce_columnwise()),
        "Row maxima": way(lambda A: A.reduce_rowwise(gb.monoid.max)),
        "Column maxima": way(lambda A: A.reduce_columnwise(gb.monoid.max)),
        "Frobenius norm": Way(lambda A: A.reduce_scalar(gb.agg.L2norm).new().value, convert),
        "Diagonal": Way(lambda A: A.diag().wait(), convert, unpack),
        "Lower triangle": way(lambda A: A.select("tril", -1)),
        "CSR to CSC": way(lambda A: A.T)._replace(unpack=lambda result: unpack(result).T),
        "COO to CSR": Way(from_entries, unpack=unpack),
        "Take rows and columns": gather(lambda A, kept: A[kept, kept]),
        "Slice": way(lambda A: A[1::2, 2:]),
    }


def _pydata(threads: int) -> dict[str, Way]:
    import sparse

    def way(run: Callable[..., Any], kind: Any) -> Way:
        return Way(
            run,
            lambda value: kind.from_scipy_sparse(value) if sp.issparse(value) else value,
            lambda result: result.to_scipy_sparse() if isinstance(result, sparse.SparseArray) else result,
        )

    # Its products are written for GCXS, and its element-wise operations for COO.
    products = dict.fromkeys(("SpMV", "SpMM", "SpGEMM"), way(lambda A, B: A @ B, sparse.GCXS))
    return products | {"Sum": way(operator.add, sparse.COO), "Element-wise product": way(operator.mul, sparse.COO)}


def _topn(threads: int) -> dict[str, Way]:
    import sparse_dot_topn

    return {
        "SpGEMM": Way(functools.partial(sparse_dot_topn.sp_matmul, n_threads=threads), sp.csr_matrix),
        f"Top {TOP} of SpGEMM": Way(
            functools.partial(sparse_dot_topn.sp_matmul_topn, top_n=TOP, n_threads=threads), sp.csr_matrix
        ),
    }


def _torch(threads: int) -> dict[str, Way]:
    import torch

    torch.set_num_threads(threads)

    def convert(value: Any) -> Any:
        if not sp.issparse(value):
            return torch.from_numpy(value)
        if value.format == "coo":
            return torch.sparse_coo_tensor(np.array(value.coords), value.data, value.shape)
        arrays = map(torch.from_numpy, (value.indptr, value.indices, value.data))
        return getattr(torch, f"sparse_{value.format}_tensor")(*arrays, value.shape)

    def unpack(result: Any) -> Any:
        if result.layout == torch.strided:
            return result.numpy()
        if result.layout == torch.sparse_csc:
            return unpack(result.t()).T
        arrays = result.values(), result.col_indices(), result.crow_indices()
        return sp.csr_array(tuple(array.numpy() for array in arrays), shape=tuple(result.shape))

    def sddmm(S: Any, U: Any, V: Any) -> Any:
        sampled = torch.sparse.sampled_addmm(S, U, V.T, beta=0)
        sampled.values().mul_(S.values())
        return sampled

    products = (*_PRODUCTS, "SpMV in COO", "SpMV in BSR", "SpMM in COO", "Dense times CSR", "SpGEMM")
    runs = {
        **dict.fromkeys(products, torch.matmul),
        **dict.fromkeys(_TRANSPOSED_PRODUCTS, lambda A, x: A.t() @ x),
        "SDDMM": sddmm,
        "Sum": torch.add,
        "Element-wise product": torch.mul,
        "Gram matrix": lambda A: A.t().to_sparse_csr() @ A,
        "Scale": lambda A: 2 * A,
        "`log1p` in float32": torch.log1p,
        "`tanh`": torch.tanh,
        "Cast to float32": lambda A: A.to(torch.float32),
        "Sum of equal patterns": lambda A, B: A + B.to(A.dtype),
        "Sum of three": lambda A, B, C: A + B + C,
        "Add the transpose": lambda A: A + A.t().to_sparse_csr(),
        "Total": torch.sum,
        "Row sums": lambda A: A.sum(1, keepdim=True).to_dense().ravel(),
        "Column sums": lambda A: A.sum(0, keepdim=True).to_dense().ravel(),
        "CSR to CSC": lambda A: A.to_sparse_csc(),
        "COO to CSR": lambda A: A.to_sparse_csr(),
    }
    return {name: Way(run, convert, unpack) for name, run in runs.items()}


class Peer(NamedTuple):
    """`packages` must be installed; `ways` imports them and sets their thread count."""

    packages: tuple[str, ...]
    ways: Callable[[int], dict[str, Way]]

    def versions(self) -> str | None:
        """The installed versions, or None if a package is missing."""
        try:
            return " with ".join(f"{package} {importlib.metadata.version(package)}" for package in self.packages)
        except importlib.metadata.PackageNotFoundError:
            return None


PEERS = {
    "MKL": Peer(("sparse-dot-mkl", "mkl"), _mkl),
    "GraphBLAS": Peer(("python-graphblas", "suitesparse-graphblas"), _graphblas),
    "pydata/sparse": Peer(("sparse",), _pydata),
    "sparse-dot-topn": Peer(("sparse-dot-topn",), _topn),
    "torch.sparse": Peer(("torch",), _torch),
}
