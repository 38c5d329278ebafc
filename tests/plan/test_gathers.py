"""Gathers and scatters cost their entries, whatever the shape and whatever the index arrays hold."""

import contextlib

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from support.checks import dense
from support.unjitted import unjitted

import numsparse as ns
from numsparse import COO, CSC, CSF, CSR, DCSR, Dense, Scalar, sparse_kernel
from numsparse.runtime.inverting import invert
from numsparse.runtime.threads.team import Threads

i, j, k, m, e, a, b = ns.indices("i j k m e a b")
SIZE, RNG = 700, np.random.default_rng(0)
MATRIX = sp.random_array((SIZE, SIZE), density=2 / SIZE, format="csr", rng=0)
M, X, PICKED = MATRIX.toarray(), np.linspace(1, 2, SIZE), RNG.integers(SIZE, size=SIZE)
TAKEN, SAME = M[np.ix_(PICKED, PICKED)], PICKED[:, None] == PICKED
DIFFERENCES = np.arange(SIZE)[:, None] - np.arange(SIZE)
DISTANCES = abs(DIFFERENCES)
NODES, LOCAL = RNG.integers(SIZE, size=(SIZE, 3)), RNG.random((SIZE, 3, 3))
ASSEMBLED = sp.csr_array((LOCAL.ravel(), (NODES.repeat(3, axis=1).ravel(), np.tile(NODES, 3).ravel())), M.shape)


def counted(kernel, *args, most=SIZE**2 / 5, **kwargs):
    with unjitted() as log:
        log.most_reads = most
        return kernel(*args, **kwargs)


CASES = {
    "columns": (CSR[i, j], lambda A, x, c: A[i, c[j]], M[:, PICKED]),
    "submatrix": (CSR[i, j], lambda A, x, c: A[c[i], c[j]], TAKEN),
    "submatrix by columns": (CSC[i, j], lambda A, x, c: A[c[i], c[j]], TAKEN),
    "in a union": (COO[i, j], lambda A, x, c: A[c[i], c[j]] - A[i, j], TAKEN - M),
    "gathered rows that meet": (CSR[i, j], lambda A, x, c: A[c[i], k] * A[c[j], k], M[PICKED] @ M[PICKED].T),
    "product": (Dense[i], lambda A, x, c: A[c[i], c[j]] * x[c[j]], TAKEN @ X[PICKED]),
    "maximum": (Dense[i], lambda A, x, c: ns.max(A[c[i], c[j]], over=j), TAKEN.max(1)),
    "argmin": (Dense[i], lambda A, x, c: ns.argmin(A[c[i], c[j]], over=j), TAKEN.argmin(1)),
    "top-k": (CSR[i, j], lambda A, x, c: ns.topk(A[c[i], c[j]], SIZE, over=j), TAKEN),
    "computed subscripts": (
        CSR[i, j],
        lambda A, x, c: A[i // 2, j // 2] + 0 * A[i, j],
        np.kron(M[: SIZE // 2, : SIZE // 2], np.ones((2, 2))),
    ),
    "equal labels": (CSR[i, j], lambda A, x, c: c[i] == c[j], SAME),
    "equal huge labels": (Dense[i], lambda A, x, c: ns.select(x[j], (c[i] - 9) << 40 == (c[j] - 9) << 40), SAME @ X),
    "range under a mask": (Dense[i], lambda A, x, c: ns.select(A[c[i], m], c[m] == j) * x[j], M[PICKED] @ X[PICKED]),
    "range of a distance": (Scalar, lambda A, x, c: A[i, j] * x[abs(i - j)], (M * X[DISTANCES]).sum()),
    "range of a cycle": (Scalar, lambda A, x, c: A[i, j] * x[(i - j) % ns.size(i)], (M * X[DIFFERENCES]).sum()),
    "range of a table": (Scalar, lambda A, x, c: A[i, j] * x[c[abs(i - j)]], (M * X[PICKED[DISTANCES]]).sum()),
    "range of a sum": (
        Scalar,
        lambda A, x, c: A[i, j] * x[c[i] // 2 + c[j] % 5],
        (M * X[PICKED[:, None] // 2 + PICKED % 5]).sum(),
    ),
}


@pytest.mark.parametrize(("name", "format"), [*((name, CSR) for name in CASES), ("submatrix", CSC), ("product", COO)])
def test_a_gather_does_not_visit_all_pairs(name, format):
    result, body, expected = CASES[name]

    @sparse_kernel
    def kernel(A: format, x: Dense, c: Dense) -> result:
        return body(A, x, c)

    np.testing.assert_allclose(dense(counted(kernel, MATRIX.asformat(str(format).lower()), X, PICKED)), expected)


@sparse_kernel
def submatrix(A: CSR, rows: Dense, columns: Dense) -> CSR[i, j]:
    return A[rows[i], columns[j]]


@pytest.mark.parametrize("dtype", [np.int32, np.int64, np.uint16])
@pytest.mark.parametrize("columns", [PICKED, np.sort(PICKED), np.arange(SIZE)[::-1], np.full(400, 5), []], ids=len)
def test_repeated_and_unsorted_columns_keep_stored_zeros_and_give_sorted_rows(columns, dtype):
    A, columns = sp.csr_array((MATRIX.data.round(), MATRIX.indices, MATRIX.indptr), M.shape), np.array(columns, dtype)
    found, expected = submatrix(A, PICKED, columns), A[PICKED][:, columns].sorted_indices()
    for name in ("indptr", "indices", "data"):
        np.testing.assert_array_equal(getattr(found, name), getattr(expected, name))


def test_a_gather_from_huge_axes_takes_no_memory_for_them():
    @sparse_kernel
    def take(T: CSF, c: Dense) -> COO[i, j, k]:
        return T[c[i], c[j], c[k]]

    places = np.arange(SIZE) << 30
    T = ns.tensor(sp.coo_array((X, (places, places[PICKED], places[::-1])), shape=(2**40,) * 3), CSF)
    found = counted(take, T, places[::-1].copy())
    assert [axis.tolist() for axis in found.coords] == [
        list(range(SIZE)),
        (SIZE - 1 - PICKED[::-1]).tolist(),
        list(range(SIZE))[::-1],
    ]
    np.testing.assert_array_equal(found.data, X[::-1])


@pytest.mark.parametrize("result", [CSR, CSC, DCSR, COO], ids=str)
def test_assembly_costs_its_entries(result):
    @sparse_kernel
    def assemble(local: Dense[e, a, b], nodes: Dense) -> result[i, j]:
        return ns.select(local, (nodes[e, a] == i) & (nodes[e, b] == j))

    np.testing.assert_allclose(dense(counted(assemble, LOCAL, NODES, sizes={i: SIZE, j: SIZE})), ASSEMBLED.toarray())


def test_assembly_into_a_pattern_does_not_count_and_refuses_another_pattern():
    @sparse_kernel
    def assemble(local: Dense[e, a, b], nodes: Dense) -> CSR[i, j]:
        return ns.select(local, (nodes[e, a] == i) & (nodes[e, b] == j))

    out = ASSEMBLED * 0
    with unjitted() as log:
        assemble(LOCAL, NODES, out=out)
    assert [name for name, _ in log.launches] == ["compute_out"]
    np.testing.assert_allclose(out.data, ASSEMBLED.data)
    with pytest.raises(ns.ShapeError, match="pattern"):
        assemble(LOCAL, (NODES + 1) % SIZE, out=out)
    np.testing.assert_allclose(out.data, ASSEMBLED.data)
    assert "inverse of nodes" in str(assemble.explain(LOCAL, NODES, sizes={i: SIZE, j: SIZE}))


def test_a_range_test_that_skips_pairs_is_still_exact():
    @sparse_kernel
    def masked(A: CSR[i, j], x: Dense, c: Dense[i], d: Dense[j]) -> tuple[Scalar, Scalar]:
        return ns.select(x[c], ns.stored(A)), ns.select(x[abs(c - d)], ns.stored(A))

    A, x = sp.csr_array([[1.0, 0], [0, 0]]), np.array([1.0, 2])
    with unjitted():
        assert masked(A, x, np.array([1, -7]), np.array([1, 99])) == (2, 1)
        for c, d in ([2, 0], [2, 0]), ([0, 0], [2, 0]):
            with pytest.raises(IndexError, match="out of range"):
                masked(A, x, np.array(c), np.array(d))


PLACES = {
    "sum": lambda c, d, where: abs(c + d) // 3,
    "product": lambda c, d, where: np.minimum(-(c * d), 7),
    "quotient": lambda c, d, where: (c + d) // d,
    "remainder": lambda c, d, where: (c - d) % d,
    "bits": lambda c, d, where: (c ^ d) + (c & d),
    "choice": lambda c, d, where: where(c < d, c | d, d),
}


@pytest.mark.parametrize("place", PLACES.values(), ids=PLACES)
def test_bounds_on_a_subscript_miss_no_value_out_of_range(place):
    @sparse_kernel
    def total(x: Dense, c: Dense[i], d: Dense[j]) -> Scalar:
        return x[place(c, d, ns.where)]

    rng, outcomes = np.random.default_rng(0), set()
    for values in [[1, 2, 3], [-2, 0, 1, 4], [-100, -64, 1, 64], [-3, -1, 2]] * 8:
        x, (c, d) = np.ones(rng.integers(3, 50)), rng.choice(np.int8(values), (2, 2))
        with np.errstate(all="ignore"), unjitted():
            places = place(c[:, None], d, np.where)
            outcomes.add(inside := 0 <= places.min() <= places.max() < len(x))
            with contextlib.nullcontext() if inside else pytest.raises(IndexError, match="out of range"):
                assert total(x, c, d) == 4
    assert len(outcomes) == 2


def test_a_compiled_caller_can_gather():
    @sparse_kernel
    def product(A: CSR, x: Dense[j], c: Dense) -> Dense[i]:
        return A[c[i], c[j]] * x

    found = numba.njit(lambda A, x, c: product(A, x, c))(ns.tensor(MATRIX, CSR), X, PICKED)
    np.testing.assert_allclose(found, TAKEN @ X)


@pytest.mark.parametrize("dtype", [np.int8, np.uint64])
@pytest.mark.parametrize("threads", [Threads.NEVER, Threads.ALWAYS])
def test_an_inverse_lists_places_in_order_and_leaves_out_other_keys(threads, dtype):
    keys = RNG.integers(-2, 12, (50, 3, 2)).astype(dtype)
    pos, *columns, values = invert(keys.ravel(), (9, *keys.shape), np.int32, threads)
    expected = np.argwhere(np.equal.outer(np.arange(9, dtype=dtype), keys))
    np.testing.assert_array_equal(np.column_stack([np.arange(9).repeat(np.diff(pos)), *columns]), expected)
    assert len(values) == len(expected)


@pytest.mark.parametrize("dtype", [np.bool_, np.int16, np.complex128])
def test_values_move_with_their_columns_in_rows_of_each_length(dtype):
    values = np.tril(RNG.integers(1, 99, (70, SIZE)))
    A = sp.csr_array((values * (1 + 2j) if dtype is np.complex128 else values).astype(dtype))
    rows, columns = np.arange(70).repeat(9), RNG.permutation(SIZE)
    assert "sort_entries" in submatrix.variant_for(A, rows, columns)[0].source.text
    found, expected = submatrix(A, rows, columns), A[rows][:, columns].sorted_indices()
    np.testing.assert_array_equal(found.indices, expected.indices)
    np.testing.assert_array_equal(found.data, expected.data)
