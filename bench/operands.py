"""The arguments that several tables make from a matrix."""

import numpy as np
import scipy.sparse as sp

from bench.jobs_scipy import Array, Matrix, with_values

WIDTH = 32


def dense(*shape: int, seed: int = 0) -> Array:
    return np.random.default_rng(seed).uniform(0.1, 1, shape)


def positive(A: Matrix) -> Matrix:
    """The same pattern, with values that suit any function."""
    return with_values(A, dense(A.nnz))


def sample(A: Matrix, one_in: int) -> Array:
    """Some of the rows' numbers, in random order."""
    return np.random.default_rng(0).choice(A.shape[0], A.shape[0] // one_in, replace=False)


def with_vector(A: Matrix) -> tuple[Matrix, Array]:
    return A, dense(A.shape[1]).astype(A.dtype)


def with_block(A: Matrix, width: int = WIDTH) -> tuple[Matrix, Array]:
    return A, dense(A.shape[1], width).astype(A.dtype, copy=False)


def with_shifted_copy(A: Matrix) -> tuple[Matrix, Matrix]:
    """The second matrix has about half of the entries up to eight columns further on."""
    rows, columns = A.tocoo().coords
    shifts = np.random.default_rng(0).integers(-7, 9, A.nnz, dtype=columns.dtype).clip(0)
    return A, sp.csr_array((A.data, (rows, (columns + shifts) % A.shape[1])), shape=A.shape)


def as_integers(*operands: Matrix | Array) -> tuple[Matrix | Array, ...]:
    return tuple((10 * operand).astype(np.int64) for operand in operands)


def as_complex(*operands: Matrix | Array) -> tuple[Matrix | Array, ...]:
    return tuple((2 - 1j) * operand for operand in operands)
