"""The parts of a sparse solver, each as a kernel and in the usual way."""

import numpy as np
import scipy.sparse as sp
from numpy.lib.stride_tricks import sliding_window_view

import numsparse as ns
from bench.jobs_scipy import Array, Matrix
from bench.operands import dense
from numsparse import CSR, Dense

i, j, k, m, e, a, b = ns.indices("i j k m e a b")
FACTOR = sp.csr_array([[2.0, 0, 1], [0, 5, 0], [3, 0, 0]])


def solve_lower(L: CSR, right: Dense[i]) -> Dense[i]:
    return ns.sweep(Dense[i], lambda x: (right - ns.sum(L[i, j] * x[j], over=j, where=j < i)) / L[i, i], over=i)


def gauss_seidel(A: CSR, right: Dense[i], start: Dense[i]) -> Dense[i]:
    def step(x):
        return (right - ns.sum(A[i, j] * x[j], over=j, where=j != i)) / A[i, i]

    return ns.sweep(Dense[i], step, over=i, initial=start)


def pyamg_gauss_seidel(A: Matrix, right: Array, start: Array) -> Array:
    from pyamg.relaxation import relaxation  # only this row needs it

    relaxation.gauss_seidel(A, x := start.copy(), right)
    return x


def assemble(local: Dense[e, a, b], nodes: Dense) -> CSR[i, j]:
    return ns.select(local, (nodes[e, a] == i) & (nodes[e, b] == j))


def assembled(kernel: ns.Kernel, local: Array, nodes: Array, size: int, out: Matrix | None = None) -> Matrix:
    return kernel(local, nodes, sizes={i: size, j: size}, out=out)


def scipy_assembled(local: Array, nodes: Array, size: int, out: Matrix | None = None) -> Matrix:
    """SciPy can't add into a pattern, so it has no use for `out`."""
    rows, columns = np.broadcast_arrays(nodes[:, :, None], nodes[:, None, :])
    return sp.csr_array((local.ravel(), (rows.ravel(), columns.ravel())), shape=(size, size))


def cells(grid: Array) -> tuple[Array, Array, int]:
    """A matrix and the nodes for each square or cube, in random order; and the number of nodes."""
    corners = 2**grid.ndim
    nodes = np.random.default_rng(0).permutation(sliding_window_view(grid, (2,) * grid.ndim).reshape(-1, corners))
    return dense(len(nodes), corners, corners), nodes, grid.size


def cells_with_pattern(grid: Array) -> tuple[Array, Array, int, Matrix]:
    mesh = cells(grid)
    return *mesh, 0 * scipy_assembled(*mesh)


def saddle(K: CSR, C: CSR) -> CSR[i, j]:
    return ns.block([[K[i, j], C[j, i]], [C[i, j], None]], over=(i, j))


def scipy_saddle(K: Matrix, C: Matrix) -> Matrix:
    return sp.block_array([[K, C.T], [C, None]], format="csr")


def kron(A: CSR[i, j], B: CSR[k, m]) -> CSR[ns.size(k) * i + k, ns.size(m) * j + m]:
    return A * B


def row_medians(A: CSR[i, j]) -> Dense[i]:
    return ns.median(A, over=j, where=ns.stored(A))


def scipy_row_medians(A: Matrix) -> Array:
    """One sort of all values, which a conversion then deals out to their rows. No row may be empty."""
    order, first, stop = np.argsort(A.data), A.indptr[:-1], A.indptr[1:]
    rows, places = np.repeat(np.arange(len(first), dtype=first.dtype), stop - first), np.arange(A.nnz + 1)
    ranked = sp.csc_array((A.data[order], rows[order], places.astype(first.dtype)), (len(first), A.nnz)).tocsr().data
    return (ranked[(first + stop - 1) // 2] + ranked[(first + stop) // 2]) / 2
