"""DIA: SciPy's diagonals are read in place as they come, and their padding is no value."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from support.checks import both, gives, i, j
from support.unjitted import unjitted

import numsparse as ns
from numsparse import COO, CSR, DIA, Dense, Sparse, sparse_kernel


@sparse_kernel
def product(A: Sparse[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


@sparse_kernel
def transposed_product(A: Sparse[i, j], x: Dense[i]) -> Dense[j]:
    return A * x


@sparse_kernel
def doubled(A: Sparse[i, j]) -> Sparse[i, j]:
    return 2 * A


def banded(offsets, length, shape):
    """A DIA array with NaN for padding and some zeros in its band, and the dense matrix that it stands for."""
    data, expected = np.full((len(offsets), length), np.nan), np.zeros(shape)
    for band, offset in enumerate(offsets):
        for column in range(max(offset, 0), min(length, shape[1], shape[0] + offset)):
            data[band, column] = (band + column) % 4
            expected[column - offset, column] += data[band, column]
    matrix = sp.dia_array(shape)
    matrix.data, matrix.offsets = data, np.array(offsets, np.int64)
    return matrix, expected


def format_read(kernel, *arguments):
    return kernel.variant_for(*arguments)[0].signature.tensors[0][1].format


@pytest.mark.parametrize(
    ("shape", "length"),
    [((40, 40), 40), ((40, 40), 4), ((45, 6), 50), ((5, 40), 30), ((5, 40), 0), ((0, 3), 4)],
    ids=str,
)
@pytest.mark.parametrize("offsets", [(), (-1, 0, 2), (3, -39, 0, 39, -2), (0, 1, 0), (2**62, 1, -(2**62), 40)], ids=str)
def test_any_diagonals_give_the_matrix(offsets, length, shape):
    A, expected = banded(offsets, length, shape)
    x, y = np.arange(1.0, shape[1] + 1), np.arange(1.0, shape[0] + 1)
    with unjitted(workers=3):
        np.testing.assert_array_equal(product(A, x), expected @ x)
        np.testing.assert_array_equal(transposed_product(A, y), y @ expected)
        result = doubled(A)
    assert type(result) is sp.csr_array and result.nnz == np.count_nonzero(expected)
    np.testing.assert_array_equal(result.toarray(), 2 * expected)
    np.testing.assert_array_equal(ns.tensor(A, DIA).to_scipy().toarray(), expected)


def test_a_zero_in_the_band_is_absent():
    A, expected = banded((-1, 0, 1), 40, (40, 40))
    x = np.where(np.arange(40) % 5, 1, np.inf)
    with np.errstate(invalid="ignore"):
        gives(product, [A, x], sp.csr_array(expected) @ x)
        gives(transposed_product, [A, x], x @ sp.csr_array(expected))


def test_a_repeated_call_copies_nothing_and_sees_edits():
    A, x = sp.dia_array((np.ones((9, 5000)), [4, 3, 2, 1, 0, -1, -2, -3, -4]), (5000, 5000)), np.arange(5000.0)
    product(A, x)
    assert product.caller.probe((A, x), {})[0] in product.caller.ready
    A.offsets[0], A.data[1] = 77, 2
    tracemalloc.start()
    result, (_, peak) = product(A, x), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (result == A @ x).all() and peak < 2 * x.nbytes
    A.offsets[0] = 0
    assert (product(A, x) == A @ x).all()
    A.offsets = A.offsets[1:]
    with pytest.raises(ns.FormatError, match="lists 8 diagonals"):
        product(A, x)


@pytest.mark.parametrize(("count", "filled", "format"), [(16, 1, DIA), (17, 1, CSR), (17, 300, DIA)])
def test_many_nearly_empty_diagonals_are_read_as_rows(count, filled, format):
    data = np.zeros((count, 300))
    data[:, :filled] = 1
    assert format_read(doubled, sp.dia_array((data, -np.arange(count)), (300, 300))) == format


def test_a_huge_shape_costs_its_data():
    A = sp.dia_array(([[1.0, 0, 3]], [-(2**39)]), shape=(2**40, 2**40))

    @sparse_kernel
    def negated(A: Sparse[i, j]) -> COO[i, j]:
        return -A

    with unjitted():
        result = negated(A)
    assert [*map(list, result.coords), list(result.data)] == [[2**39, 2**39 + 2], [0, 2], [-1, -3]]
    assert ns.tensor(A).format == COO


@pytest.mark.parametrize("kind", [sp.dia_array, sp.dia_matrix])
def test_a_result_is_of_scipy_s_class_and_serves_as_out(kind):
    @sparse_kernel
    def symmetric(A: DIA[i, j]) -> DIA[i, j]:
        return A[i, j] + A[j, i]

    expected = np.diag([1.0, 0, 2], 1) + np.eye(4)
    for result in both(symmetric, kind(expected)):
        assert type(result) is kind and result.offsets.tolist() == [-1, 0, 1]
        np.testing.assert_array_equal(result.toarray(), expected + expected.T)
    with unjitted():
        assert symmetric(kind(2 * expected), out=result) is result
    np.testing.assert_array_equal(result.toarray(), 2 * (expected + expected.T))
