"""Other libraries on the benchmark kernels. Their ways go by the names of the functions in `kernels`."""

from __future__ import annotations

import functools
import importlib.metadata
import os
from collections.abc import Callable
from typing import Any, NamedTuple

import scipy.sparse as sp

from bench.kernels import TOP
from bench.measure import Way


def _mkl(threads: int) -> dict[str, Way]:
    # The wrapper doesn't look where pip puts the library.
    for file in importlib.metadata.files("mkl") or ():
        if file.name.startswith("libmkl_rt."):
            os.environ.setdefault("MKL_RT", str(file.locate()))
    import sparse_dot_mkl

    sparse_dot_mkl.mkl_set_num_threads(threads)
    return dict.fromkeys(("spmv", "spmm", "spgemm"), Way(sparse_dot_mkl.dot_product_mkl))


def _graphblas(threads: int) -> dict[str, Way]:
    import graphblas as gb

    gb.ss.config["nthreads"] = threads
    plus_times = gb.semiring.plus_times

    def convert(value: Any) -> Any:
        if sp.issparse(value):
            return gb.io.from_scipy_sparse(value).wait()
        return (gb.Vector if value.ndim == 1 else gb.Matrix).from_dense(value).wait()

    def unpack(result: Any) -> Any:
        return result.to_dense(0) if result.ndim == 1 else gb.io.to_scipy_sparse(result)

    def way(expression: Callable[..., Any]) -> Way:
        # Without the wait, part of the work could be left pending.
        return Way(lambda *operands: expression(*operands).new().wait(), convert, unpack)

    def triangles(L: Any) -> Any:
        return L.ewise_mult(L.mxm(L, plus_times).new(mask=L.S)).new().reduce_scalar(allow_empty=False).new().value

    return {
        "spmv": way(lambda A, x: A.mxv(x, plus_times)),
        "spmm": way(lambda A, X: A.mxm(X, plus_times)),
        "sddmm": way(lambda S, U, V: S.ewise_mult(U.mxm(V.T, plus_times).new(mask=S.S))),
        "add": way(lambda A, B: A.ewise_add(B)),
        "multiply": way(lambda A, B: A.ewise_mult(B)),
        "spgemm": way(lambda A, B: A.mxm(B, plus_times)),
        "triangles": Way(triangles, convert),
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
    products = dict.fromkeys(("spmv", "spmm", "spgemm"), way(lambda A, B: A @ B, sparse.GCXS))
    return products | {"add": way(lambda A, B: A + B, sparse.COO), "multiply": way(lambda A, B: A * B, sparse.COO)}


def _topn(threads: int) -> dict[str, Way]:
    import sparse_dot_topn

    return {
        "spgemm": Way(functools.partial(sparse_dot_topn.sp_matmul, n_threads=threads), sp.csr_matrix),
        "topk": Way(functools.partial(sparse_dot_topn.sp_matmul_topn, top_n=TOP, n_threads=threads), sp.csr_matrix),
    }


def _torch(threads: int) -> dict[str, Way]:
    import torch

    torch.set_num_threads(threads)

    def convert(value: Any) -> Any:
        if not sp.issparse(value):
            return torch.from_numpy(value)
        return torch.sparse_csr_tensor(*map(torch.from_numpy, (value.indptr, value.indices, value.data)), value.shape)

    def unpack(result: Any) -> Any:
        if result.layout == torch.strided:
            return result.numpy()
        arrays = result.values(), result.col_indices(), result.crow_indices()
        return sp.csr_array(tuple(array.numpy() for array in arrays), shape=tuple(result.shape))

    def sddmm(S: Any, U: Any, V: Any) -> Any:
        sampled = torch.sparse.sampled_addmm(S, U, V.T, beta=0)
        sampled.values().mul_(S.values())
        return sampled

    runs = {
        "spmv": torch.mv,
        "spmm": torch.mm,
        "sddmm": sddmm,
        "add": torch.add,
        "multiply": torch.mul,
        "spgemm": torch.mm,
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
