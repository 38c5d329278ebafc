"""The single operations of scipy.sparse, each as the first kernel that a user would write for it."""

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

import numsparse as ns
from bench import kernels
from bench.jobs_scipy import Array, Matrix
from bench.measure import Way
from bench.operands import as_complex, as_integers, dense, sample, with_block, with_shifted_copy, with_vector
from numsparse import COO, CSC, CSR, Dense, Scalar, Sparse, SparseVector

i, j, k = ns.indices("i j k")
_BLOCK, _BATCH, _OFFSETS = 3, 256, (-100, -1, 0, 1, 100)
_with_block = functools.partial(with_block, width=16)


def _alone(A: Matrix) -> tuple[Matrix]:
    return (A,)


class Operation(NamedTuple):
    """`operands` makes the arguments of all ways from a square matrix."""

    title: str
    kernel: Callable[..., object]
    scipy_way: Way
    operands: Callable[[Matrix], tuple[object, ...]] = _alone


def _shuffled(A: Matrix) -> sp.coo_array:
    entries, order = A.tocoo(), np.random.default_rng(0).permutation(A.nnz)
    return sp.coo_array((entries.data[order], tuple(axis[order] for axis in entries.coords)), shape=A.shape)


def _in_blocks(A: Matrix) -> sp.bsr_array:
    size = A.shape[0] - A.shape[0] % _BLOCK
    return A[:size, :size].tobsr((_BLOCK, _BLOCK))


def _stencil(A: Matrix) -> sp.dia_array:
    return sp.dia_array((dense(len(_OFFSETS), A.shape[1]), _OFFSETS), shape=A.shape)


def _with_sparse_vector(A: Matrix) -> tuple[sp.csc_array, sp.coo_array]:
    places = np.sort(sample(A, 100))
    return A.tocsc(), sp.coo_array((dense(len(places)), (places,)), shape=A.shape[1:])


def _as_column(operand: sp.sparray) -> sp.csc_array:
    return operand if operand.ndim == 2 else operand.reshape(-1, 1).tocsc()


def with_identity(A: Matrix) -> tuple[Matrix, Matrix]:
    """A library that adds the identity has it made outside the clock."""
    return A, sp.eye_array(A.shape[0], format="csr")


def _with_rows(A: Matrix) -> tuple[Matrix, Array]:
    return A, sample(A, 2)


def _scipy_exp(A: Matrix) -> Matrix:
    return sp.csr_array((np.exp(A.data), A.indices.copy(), A.indptr.copy()), shape=A.shape)


def transposed_spmv(A: CSR[i, j], x: Dense[i]) -> Dense[j]:
    return A * x


def spmspv(A: CSC[i, j], x: SparseVector[j]) -> SparseVector[i]:
    return A * x


def any_spmm(A: Sparse[i, j], X: Dense[j, k]) -> Dense[i, k]:
    return A * X


def transposed_spmm(A: CSR[i, j], X: Dense[i, k]) -> Dense[j, k]:
    return A * X


def from_the_left(X: Dense[k, i], A: CSR[i, j]) -> Dense[k, j]:
    return X * A


def gram(A: CSR) -> CSR[i, j]:
    return A[k, i] * A[k, j]


def scale(A: CSR[i, j]) -> CSR[i, j]:
    return 2 * A


def scale_rows(A: CSR[i, j], x: Dense[i]) -> CSR[i, j]:
    return x * A


def log1p(A: CSR[i, j]) -> CSR[i, j]:
    return np.log1p(A)


def tanh(A: CSR[i, j]) -> CSR[i, j]:
    return np.tanh(A)


def exp(A: CSR[i, j]) -> CSR[i, j]:
    return ns.select(np.exp(A), ns.stored(A))


def narrow(A: CSR[i, j]) -> CSR[i, j]:
    return ns.cast(A, np.float32)


def compare(A: CSR[i, j]) -> CSR[i, j]:
    return A > 0.5


def add_three(A: CSR[i, j], B: CSR[i, j], C: CSR[i, j]) -> CSR[i, j]:
    return A + B + C


def add_identity(A: CSR[i, j]) -> CSR[i, j]:
    return A + ns.select(1, i == j)


def symmetrise(A: CSR) -> CSR[i, j]:
    return A[i, j] + A[j, i]


def maximum(A: CSR[i, j], B: CSR[i, j]) -> CSR[i, j]:
    return np.maximum(A, B)


def total(A: CSR[i, j]) -> Scalar:
    return A


def row_sums(A: CSR[i, j]) -> Dense[i]:
    return A


def column_sums(A: CSR[i, j]) -> Dense[j]:
    return A


def row_maxima(A: CSR[i, j]) -> Dense[i]:
    return ns.max(A, over=j)


def column_maxima(A: CSR[i, j]) -> Dense[j]:
    return ns.max(A, over=i)


def norm(A: CSR[i, j]) -> Scalar:
    return np.sqrt(ns.sum(A**2))


def diagonal(A: CSR) -> Dense[i]:
    return A[i, i]


def lower_triangle(A: CSR[i, j]) -> CSR[i, j]:
    return ns.select(A, j < i)


def to_csc(A: CSR[i, j]) -> CSC[i, j]:
    return A


def to_csr(A: COO[i, j]) -> CSR[i, j]:
    return A


def take_rows(A: CSR, rows: Dense) -> CSR[i, j]:
    return A[rows[i], j]


def take_columns(A: CSR, columns: Dense) -> CSR[i, j]:
    return A[i, columns[j]]


def take_both(A: CSR, kept: Dense) -> CSR[i, j]:
    return A[kept[i], kept[j]]


def take_entries(A: CSR, rows: Dense, columns: Dense) -> Dense[i]:
    return A[rows[i], columns[i]]


def strided(A: CSR) -> CSR[i, j]:
    return A[2 * i + 1, j + 2]


_PRODUCT, _TRANSPOSED = Way(operator.matmul), Way(lambda A, x: A.T @ x)
_ROWS, _COLUMNS = Way(lambda A, rows: A[rows]), Way(lambda A, columns: A[:, columns])
_BY_COLUMN = Way(operator.matmul, _as_column, lambda column: column.toarray().ravel())

OPERATIONS = [
    Operation("SpMV", kernels.spmv, _PRODUCT, with_vector),
    Operation("SpMV in float32", kernels.spmv, _PRODUCT, lambda A: with_vector(A.astype(np.float32))),
    Operation("SpMV in complex128", kernels.spmv, _PRODUCT, lambda A: as_complex(*with_vector(A))),
    Operation("SpMV in int64", kernels.spmv, _PRODUCT, lambda A: as_integers(*with_vector(A))),
    Operation("SpMV, transposed", transposed_spmv, _TRANSPOSED, with_vector),
    Operation("SpMV in CSC", kernels.csc_spmv, _PRODUCT, lambda A: with_vector(A.tocsc())),
    Operation("SpMV in COO", kernels.any_spmv, _PRODUCT, lambda A: with_vector(_shuffled(A))),
    Operation("SpMV in BSR", kernels.any_spmv, _PRODUCT, lambda A: with_vector(_in_blocks(A))),
    Operation("SpMV in DIA", kernels.any_spmv, _PRODUCT, lambda A: with_vector(_stencil(A))),
    Operation("SpMV, sparse vector", spmspv, _BY_COLUMN, _with_sparse_vector),
    Operation("SpMM, 3 columns", kernels.spmm, _PRODUCT, lambda A: with_block(A, 3)),
    Operation("SpMM, Fortran order", kernels.spmm, _PRODUCT, lambda A: (A, np.asfortranarray(_with_block(A)[1]))),
    Operation("SpMM in complex128", kernels.spmm, _PRODUCT, lambda A: as_complex(*_with_block(A))),
    Operation("SpMM, transposed", transposed_spmm, _TRANSPOSED, _with_block),
    Operation("SpMM in CSC", kernels.csc_spmm, _PRODUCT, lambda A: _with_block(A.tocsc())),
    Operation("SpMM in COO", any_spmm, _PRODUCT, lambda A: _with_block(_shuffled(A))),
    Operation("Dense times CSR", from_the_left, _PRODUCT, lambda A: (_with_block(A)[1].T.copy(), A)),
    Operation("Gram matrix", gram, Way(lambda A: A.T @ A)),
    Operation("Scale", scale, Way(lambda A: 2 * A)),
    Operation("Scale rows", scale_rows, Way(lambda A, x: A.multiply(x[:, None])), with_vector),
    Operation("`log1p` in float32", log1p, Way(Matrix.log1p), lambda A: (A.astype(np.float32),)),
    Operation("`tanh`", tanh, Way(Matrix.tanh)),
    Operation("`exp` of the entries", exp, Way(_scipy_exp)),
    Operation("Cast to float32", narrow, Way(lambda A: A.astype(np.float32))),
    Operation("Compare with a number", compare, Way(lambda A: A > 0.5)),
    Operation("Sum of equal patterns", kernels.add, Way(operator.add), lambda A: (A, A.astype(np.float32))),
    Operation("Sum of three", add_three, Way(lambda A, B, C: A + B + C), lambda A: (*with_shifted_copy(A), 2 * A)),
    Operation("Add the identity", add_identity, Way(lambda pair: operator.add(*pair), with_identity)),
    Operation("Add the transpose", symmetrise, Way(lambda A: A + A.T)),
    Operation("Element-wise maximum", maximum, Way(Matrix.maximum), with_shifted_copy),
    Operation("Total", total, Way(Matrix.sum)),
    Operation("Row sums", row_sums, Way(lambda A: A.sum(axis=1))),
    Operation("Column sums", column_sums, Way(lambda A: A.sum(axis=0))),
    Operation("Row maxima", row_maxima, Way(lambda A: A.max(axis=1))),
    Operation("Column maxima", column_maxima, Way(lambda A: A.max(axis=0))),
    Operation("Frobenius norm", norm, Way(sp.linalg.norm)),
    Operation("Diagonal", diagonal, Way(Matrix.diagonal)),
    Operation("Lower triangle", lower_triangle, Way(lambda A: sp.tril(A, -1, "csr"))),
    Operation("CSR to CSC", to_csc, Way(Matrix.tocsc)),
    Operation("COO to CSR", to_csr, Way(sp.coo_array.tocsr), lambda A: (_shuffled(A),)),
    Operation("Take rows", take_rows, _ROWS, _with_rows),
    Operation("Take a batch of rows", take_rows, _ROWS, lambda A: (A, sample(A, 2)[:_BATCH])),
    Operation("Take columns", take_columns, _COLUMNS, _with_rows),
    Operation("Take sorted columns", take_columns, _COLUMNS, lambda A: (A, np.sort(sample(A, 2)))),
    Operation("Take rows and columns", take_both, Way(lambda A, kept: A[kept][:, kept]), _with_rows),
    Operation(
        "Take entries", take_entries, Way(lambda A, *at: A[at]), lambda A: (*_with_rows(A), np.sort(sample(A, 2)))
    ),
    Operation("Slice", strided, Way(lambda A: A[1::2, 2:])),
]
