"""A reduction over no points: its zero is present, and finding such places costs no more than the entries."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.checks import P, csr, dense, g, gives, i, j, k
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, Scalar, sparse_kernel

NAN = np.nan
KEEP = np.array([[1, 0, 1, 0], [0, 1, 0, 0], [0, 0, 0, 0]], bool)
HOLES = np.array([[1, NAN, 3, 0], [0, 0, 0, 0], [NAN, 0, NAN, 0]])


def mean(values, keep, over=j):
    return ns.sum(values, over=over, where=keep) / ns.sum(keep, over=over)


@sparse_kernel
def masked_mean(A: CSR[i, j], keep: Dense[i, j]) -> Dense[i]:
    return mean(A, keep)


# Each is given P as A and as Y, HOLES as H, and KEEP.
ROWS = {
    "dense body": (lambda A, Y, H, keep: mean(Y, keep), [1.5, 0, NAN]),
    "sparse body": (lambda A, Y, H, keep: mean(A, keep), [1.5, 0, NAN]),
    "all points absent": (lambda A, Y, H, keep: ns.sum(A, over=j, where=keep) * np.inf, [np.inf, 0, NAN]),
    "index mask": (lambda A, Y, H, keep: mean(A, j < i), [NAN, 0, -1.5]),
    "index mask and data": (lambda A, Y, H, keep: mean(A, (j > i) & keep), [2, NAN, NAN]),
    "exclusion and data": (lambda A, Y, H, keep: mean(A, (j != i) & keep), [2, NAN, NAN]),
    "exclusion and bound": (lambda A, Y, H, keep: mean(A, (j != 0) & (j <= i)), [NAN, 0, 0.5]),
    "stride": (lambda A, Y, H, keep: mean(A, 2 * j == i), [1, NAN, -3]),
    "mask of whole rows": (lambda A, Y, H, keep: ns.sum(A, over=j, where=i > 0) / 0.0, [NAN, 0, np.inf]),
    "stored NaN": (lambda A, Y, H, keep: mean(H, ns.stored(H) & ~np.isnan(H)), [2, 0, NAN]),
    "dense NaN": (lambda A, Y, H, keep: mean(Y / Y, ~np.isnan(Y / Y)), [1, NAN, 1]),
    "stored": (lambda A, Y, H, keep: mean(Y, ns.stored(A)), [1.5, 0, 0.5]),
    "comparison": (lambda A, Y, H, keep: mean(A, A > 2), [NAN, 0, 4]),
    "sparse mask of another": (lambda A, Y, H, keep: mean(H, A > 2), [NAN, 0, NAN]),
    "select": (lambda A, Y, H, keep: ns.sum(ns.select(Y, keep), over=j) / ns.sum(keep, over=j), [1.5, 0, 0]),
    "any": (lambda A, Y, H, keep: ns.any(A, over=j, where=keep) * np.inf, [np.inf, 0, NAN]),
    "xor": (lambda A, Y, H, keep: ns.reduce(np.logical_xor, A, over=j, where=keep) / 0.0, [NAN, 0, NAN]),
    "initial": (lambda A, Y, H, keep: ns.max(A, over=j, where=keep, initial=0) * np.inf, [np.inf, 0, NAN]),
    "place": (lambda A, Y, H, keep: ns.argmax(A, over=j, where=j < i, initial=0) * np.inf, [NAN, 0, NAN]),
    "is stored": (lambda A, Y, H, keep: ns.stored(ns.sum(A, over=j, where=keep)), [1, 0, 1]),
    "through a sum": (
        lambda A, Y, H, keep: (ns.sum(A, over=j, where=keep) + ns.select(1, i > 9)) / 0.0,
        [np.inf, 0, NAN],
    ),
    "nested": (lambda A, Y, H, keep: ns.sum(ns.sum(A * H[i, k], over=j, where=j < i), over=k) / 0.0, [NAN, 0, NAN]),
    "temporary": (lambda A, Y, H, keep: ns.let(ns.SparseVector[i], mean(A, keep)), [1.5, 0, NAN]),
    "sparse temporary": (
        lambda A, Y, H, keep: ns.let(ns.SparseVector[i], ns.sum(A, over=j, where=keep)) * np.inf,
        [np.inf, 0, 0],
    ),
    "kernel": (lambda A, Y, H, keep: masked_mean(A, keep)[i], [1.5, 0, NAN]),
}


def of_rows(body):
    def kernel(A: CSR[i, j], Y: Dense[i, j], H: CSR[i, j], keep: Dense[i, j]) -> Dense[i]:
        return body(A, Y, H, keep)

    return sparse_kernel(kernel)


@pytest.mark.parametrize(("body", "expected"), ROWS.values(), ids=ROWS)
def test_a_zero_of_no_points_is_present(body, expected):
    gives(of_rows(body), (csr(P), P, csr(HOLES), KEEP), expected)


@pytest.mark.parametrize(("body", "expected"), ROWS.values(), ids=ROWS)
def test_blocks_agree(body, expected):
    da = pytest.importorskip("dask.array")
    arguments = [da.from_array(value, chunks=(3, 2), asarray=False) for value in (csr(P), P, csr(HOLES), KEEP)]
    with unjitted():
        np.testing.assert_array_equal(of_rows(body)(*arguments).compute(scheduler="synchronous"), expected)


def test_an_empty_group_has_no_mean():
    @sparse_kernel
    def means(A: CSR[i, j], x: Dense[i], label: Dense[i]) -> tuple[Dense[g], CSR[g, j]]:
        return mean(x, label == g, i), mean(A, label == g, i)

    expected = [3, NAN, 2], np.array([(P[0] + P[2]) / 2, np.full(4, NAN), P[1]])
    gives(means, (csr(P), [1.0, 2, 5], [0, 2, 0]), expected, sizes={g: 3})


def test_an_axis_of_size_zero_and_a_scalar():
    @sparse_kernel
    def means(A: CSR[i, j], Y: Dense[i, j]) -> tuple[Dense[i], Dense[i], Dense[i], Scalar, Scalar]:
        plain = ns.sum(A, over=j) / ns.size(j)
        return plain, mean(Y, Y > 0), mean(Y, ns.stored(A)), ns.sum(Y) / ns.size(j), mean(A, Y > 9, (i, j))

    gives(means, (csr((2, 0)), np.ones((2, 0))), ([NAN, NAN], [NAN, NAN], [0, 0], NAN, NAN))
    assert np.isnan(means.reference(csr(P), P)[-1])


def test_a_sparse_result_stores_the_nan_and_not_the_zero():
    @sparse_kernel
    def scaled(A: CSR[i, j], w: Dense[i]) -> CSR[i, j]:
        return ns.sum(A[i, k] * A[j, k], over=k, where=j < i) * w

    A = csr([[1.0, 0, 0], [0, 0, 0], [0, 2, 0]])
    expected = np.array([[0, 0, 0], [0, NAN, NAN], [0, 0, 0]])
    gives(scaled, (A, [1, np.inf, 1]), expected, pattern=expected)


def test_top_k_does_not_rank_a_zero_of_no_points():
    @sparse_kernel
    def best(A: CSR[i, k]) -> CSR[i, j]:
        return ns.topk(-ns.sum(A[i, k] * A[j, k], over=k, where=i != j), 1, over=j)

    gives(best, [csr(P)], [[0, 0, -8], [0, 0, 0], [-8, 0, 0]])


SIZE = 400
MATRIX = sp.random_array((SIZE, SIZE), density=1 / SIZE, format="csr", rng=0)
M, V = MATRIX.toarray(), np.linspace(1, 2, SIZE)
BELOW, OFF = np.tri(SIZE, k=-1), M * (1 - np.eye(SIZE))
ABOVE = (M * BELOW.T).sum(1) / V


def product(A, keep):
    return ns.sum(A[i, k] * A[k, j], over=k, where=keep)


WORK = {
    "scaled": (CSR[i, j], lambda A, x: 2 * product(A, k < j) + A, 2 * M @ (M * BELOW.T) + M),
    "bound": (CSR[i, j], lambda A, x: product(A, k < j) / x[j], M @ (M * BELOW.T) / V),
    "triangle by rows": (CSR[i, j], lambda A, x: product(A, j < i) / x[i], M @ M * BELOW / V[:, None]),
    "triangle": (CSR[i, j], lambda A, x: product(A, j < i) / (x[i] * x[j]), M @ M * BELOW / np.outer(V, V)),
    "exclusions": (
        CSR[i, j],
        lambda A, x: product(A, (k != i) & (k != j)) * (x[i] + x[j]),
        OFF @ OFF * (V[:, None] + V),
    ),
    "data": (CSR[i, j], lambda A, x: product(A, x[k] > 1.5) * x[j], M * (V > 1.5) @ M * V),
    "sparse mask": (CSR[i, j], lambda A, x: product(A, A[k, j] > 0.5) * x[i], M @ (M * (M > 0.5)) * V[:, None]),
    "sampled": (CSR[i, j], lambda A, x: A * product(A, x[k] > x[j]), M * (M @ (M * BELOW))),
    "pairs": (Dense[i], lambda A, x: ns.sum(A, over=j, where=x[j] > x[i]) / x[i], ABOVE),
    "pairs and a bound": (Dense[i], lambda A, x: ns.sum(A, over=j, where=(x[j] > x[i]) & (j > i)) / x[i], ABOVE),
    "pairs and an exclusion": (Dense[i], lambda A, x: ns.sum(A, over=j, where=(x[j] >= x[i]) & (j != i)) / x[i], ABOVE),
    "prefix": (
        Dense[i],
        lambda A, x: ns.sum(A, over=j, where=(j < i) & (x[j] > 1)) * np.inf > 0,
        (M * BELOW * (V > 1)).any(1),
    ),
    "others": (
        Dense[i],
        lambda A, x: ns.sum(A, over=j, where=(j != i) & (x[j] > 1)) * np.inf > 0,
        (OFF * (V > 1)).any(1),
    ),
    "prefix of a block": (
        Dense[i],
        lambda A, x: ns.sum(A, over=j, where=(j // 200 == i // 200) & (j < i)) * np.inf > 0,
        (M * BELOW * np.kron(np.eye(2), np.ones((200, 200)))).any(1),
    ),
    "top": (CSR[i, j], lambda A, x: ns.topk(-product(A, j < i), 99, over=j), -M @ M * BELOW),
    "same label": (
        Dense[i],
        lambda A, x: ns.sum(A, over=j, where=(x[i] > 0) == (x[j] > 0)) / ns.sum(A, over=j),
        M.any(1),
    ),
    "summed": (Scalar, lambda A, x: ns.sum(product(A, j < i) * x[j]), (M @ M * BELOW * V).sum()),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("result", "body", "expected"), WORK.values(), ids=WORK)
def test_empty_places_are_not_searched_for(result, body, expected):
    @sparse_kernel
    def kernel(A: CSR[i, j], x: Dense[i]) -> result:
        return body(A, x)

    with unjitted() as log:
        log.most_reads = SIZE**2 / 5
        found = kernel(MATRIX, V)
    np.testing.assert_allclose(dense(found), expected)
    assert not sp.issparse(found) or found.nnz == np.count_nonzero(expected)


def test_a_sum_whose_absence_is_not_seen_has_the_loops_of_a_select():
    def source(total):
        return of_rows(lambda A, Y, H, keep: 2 * total(A, keep) + Y[i, 0]).source

    masked = source(lambda A, keep: ns.sum(A, over=j, where=keep))
    selected = source(lambda A, keep: ns.sum(ns.select(A, keep), over=j))
    assert masked[masked.index("def ") :].count("\n") == selected[selected.index("def ") :].count("\n")
