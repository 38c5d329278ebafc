"""The formats whose rows come in groups serve every kind of kernel, at sizes where they have groups."""

import pickle

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from support.checks import dense, i, j, k
from support.unjitted import unjitted

import numsparse as ns
from numsparse import BSR, CSR, DIA, SELL, Dense, Scalar, Sparse, sparse_kernel
from numsparse.formats.levels.sliced import WINDOW

FORMATS = pytest.mark.parametrize("format", [DIA, SELL, BSR(3, 2)], ids=str)


def matrix(side, dtype=float):
    """Three diagonals with gaps, so that rows have several lengths."""
    rng, offsets = np.random.default_rng(side), (-5, 0, 1)
    bands = [rng.integers(-1, 4, side - abs(offset)) for offset in offsets]
    return sp.csr_array(sp.diags_array(bands, offsets=offsets, dtype=np.int64).toarray().astype(dtype))


def kernel_of(body, result):
    def kernel(A: Sparse, x: Dense, X: Dense, rows: Dense) -> result:
        return body(A, x, X, rows)

    return sparse_kernel(kernel)


BODIES = {
    "product": (lambda A, x, X, rows: A[i, j] * x[j] + x[i], Dense[i]),
    "transposed": (lambda A, x, X, rows: A[i, j] * x[i], Dense[j]),
    "dense matrix": (lambda A, x, X, rows: A[i, j] * X[j, k], Dense[i, k]),
    "total": (lambda A, x, X, rows: x[i] * A[i, j] * x[j], Scalar),
    "row maxima": (lambda A, x, X, rows: ns.max(A[i, j] * x[j], over=j), Dense[i]),
    "column maxima": (lambda A, x, X, rows: ns.max(A[i, j], over=i), Dense[j]),
    "argmax": (lambda A, x, X, rows: ns.argmax(A[i, j], over=j), Dense[i]),
    "triangle": (lambda A, x, X, rows: ns.select(A[i, j], j < i) * x[i], Dense[j]),
    "same pattern": (lambda A, x, X, rows: A[i, j] * x[i], SELL[i, j]),
    "union": (lambda A, x, X, rows: A[i, j] + A[j, i], DIA[i, j]),
    "square": (lambda A, x, X, rows: A[i, k] * A[k, j], SELL[i, j]),
    "gather": (lambda A, x, X, rows: A[rows[i], j], CSR[i, j]),
    "search": (lambda A, x, X, rows: A[i, i], Dense[i]),
}


def operands(side):
    rng = np.random.default_rng(0)
    return rng.integers(1, 9, side) * 1.0, rng.integers(1, 9, (side, 3)) * 1.0, rng.integers(0, side, side)


@pytest.mark.parametrize("name", BODIES)
def test_kernels_agree_with_the_reference(name):
    kernel = kernel_of(*BODIES[name])
    expected = dense(kernel.reference(matrix(42), *operands(42)))
    for format in (DIA, SELL, BSR(3, 2)):
        with unjitted(workers=2):
            found = kernel(ns.tensor(matrix(42), format), *operands(42))
        np.testing.assert_array_equal(dense(found), expected, str(format))


@FORMATS
def test_a_view_skips_and_mirrors_grouped_rows(format):
    kernel, A = kernel_of(*BODIES["union"]), matrix(42)
    with unjitted():
        found = kernel(ns.tensor(A, format)[40::-2, 1::2], *operands(21))
    np.testing.assert_array_equal(found.toarray(), (part := A.toarray()[40::-2, 1::2]) + part.T)


@pytest.mark.parametrize(("first", "second"), [(SELL, BSR(3, 2)), (BSR(3, 2), SELL), (BSR(2, 2), DIA)], ids=str)
def test_chunks_that_two_formats_share_cut_no_group(first, second):
    @sparse_kernel
    def products(A: Sparse[i, j], B: Sparse[i, j], x: Dense[j]) -> tuple[Dense[i], Dense[i]]:
        return A * x, B * x

    A, (x, *_) = matrix(side := WINDOW + 26), operands(side)
    with unjitted(workers=3):
        np.testing.assert_array_equal(products(ns.tensor(A, first), ns.tensor(A, second), x), [A @ x] * 2)


@pytest.mark.parametrize("format", [DIA, SELL], ids=str)
def test_compiled_callers_and_infinities(format):
    @sparse_kernel
    def product(A: format[i, j], x: Dense[j]) -> Dense[i]:
        return A * x

    A, (x, *_) = matrix(side := 2 * WINDOW + 52), operands(side)
    x[::50] = np.inf
    held, product = pickle.loads(pickle.dumps((ns.tensor(A, format), product)))
    np.testing.assert_array_equal(numba.njit(lambda A, x: product(A, x))(held, x), A @ x)
    assert "rows of A in groups" in str(product.explain(held, x))


def test_compare_tries_them():
    @sparse_kernel
    def product(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
        return A * x

    with unjitted():
        table = ns.compare(product, matrix(12), np.ones(12), formats={"A": [DIA, SELL]}, seconds=1e-3)
    assert sorted(str(row["options"]["formats"]["A"]) for row in table.rows if row["agrees"]) == ["DIA", "SELL"]


@numba.njit
def number(row, column, value, seen, count):
    count[0] += 1
    seen[row, column] = count[0]


@pytest.mark.parametrize("format", [DIA, SELL], ids=str)
def test_they_are_visited_and_written_in_order(format, tmp_path):
    A, seen = matrix(42), np.zeros((42, 42))
    held = ns.tensor(A, format)
    ns.foreach(number, held, seen, np.zeros(1))
    assert seen[A.nonzero()].tolist() == list(range(1, A.nnz + 1))
    ns.write(tmp_path / "A.mtx", held)
    np.testing.assert_array_equal(ns.read(tmp_path / "A.mtx").toarray(), A.toarray())


@pytest.mark.parametrize(("order", "indptr"), [([1, 0, 3, 2], [0, 2, 4]), ([1, 0, 1, 2, 3], [0, 3, 5])])
def test_unsorted_blocks_are_sorted_and_repeated_ones_summed(order, indptr):
    tidy = sp.bsr_array(np.arange(24.0).reshape(4, 6), blocksize=(2, 3)).sorted_indices()
    shares = np.bincount(order)[order, None, None]
    found = ns.tensor(sp.bsr_array((tidy.data[order] / shares, tidy.indices[order], indptr), shape=(4, 6))).to_scipy()
    assert (found.indices.tolist(), found.data.tolist()) == (tidy.indices.tolist(), tidy.data.tolist())


@pytest.mark.parametrize("block", [(1, 1), (6, 1), (2, 11), (2, 12), (33, 2), (3, 33)], ids=str)
def test_blocks_of_any_shape(block):
    A = sp.csr_array(
        np.random.default_rng(0).integers(-1, 2, (66, 132)) * 1.0 * np.tri(66, 132, 40) * (1 - np.tri(66, 132, -4))
    )
    x, *others = operands(132)
    x[7] = np.inf
    with unjitted(), np.errstate(invalid="ignore"):
        found = kernel_of(lambda A, x, X, rows: A[i, j] * x[j], Dense[i])(A.tobsr(block), x, *others)
        transposed = kernel_of(*BODIES["transposed"])(A.tobsr(block), x[:66], *others)
    np.testing.assert_array_equal(found, A @ x)
    np.testing.assert_array_equal(transposed, x[:66] @ A)
