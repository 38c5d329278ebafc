"""Work follows the stored entries: the loops of everyday spellings read far fewer elements than the shape has."""

import numpy as np
import pytest
import scipy.sparse as sp
from language_checks import P, csr, dense, g, gives, i, j, k
from unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, Scalar, sparse_kernel

SIZE = 600
MATRIX = sp.random_array((SIZE, SIZE), density=1 / SIZE, format="csr", rng=0)
M, V, LABELS = MATRIX.toarray(), np.linspace(1, 2, SIZE), np.random.default_rng(0).integers(SIZE, size=SIZE)
MEMBERS, OFF_DIAGONAL = np.arange(SIZE)[:, None] == LABELS, ~np.eye(SIZE, dtype=bool)
LARGEST = np.where(MEMBERS.any(1), (MEMBERS * V).argmax(1), -1)
LENGTHS = np.where(M != 0, M, np.inf)
DETOURS = np.array([(row[:, None] + LENGTHS).argmin(0) for row in LENGTHS])
CASES = {
    "shifted diagonal": (CSR[i, j], lambda A, x, label: A + ns.select(2, i == j), M + 2 * np.eye(SIZE)),
    "laplacian": (CSR[i, j], lambda A, x, label: ns.where(i == j, ns.sum(A, over=j), 0) - A, np.diag(M.sum(1)) - M),
    "band": (CSR[i, j], lambda A, x, label: ns.select(1, (i <= j) & (j <= i + 1)), np.eye(SIZE) + np.eye(SIZE, k=1)),
    "counted sum": (Dense[i], lambda A, x, label: ns.sum(np.exp(A), over=j), np.exp(M).sum(1)),
    "counted zeros": (Scalar, lambda A, x, label: ns.sum(A == 0), (M == 0).sum()),
    "counted minimum": (Dense[j], lambda A, x, label: ns.min(A, over=i), M.min(0)),
    "centred product": (Dense[i], lambda A, x, label: A * x[j] - ns.sum(label[j] * x[j]), (M - LABELS) @ V),
    "complement": (Dense[i], lambda A, x, label: ns.sum(x[j]) - ns.select(x[j], ns.stored(A)), (M == 0) @ V),
    "group": (Dense[g], lambda A, x, label: ns.select(x[i], label[i] == g), np.bincount(LABELS, V, SIZE)),
    "histogram": (Dense[g], lambda A, x, label: label[i] == g, np.bincount(LABELS, minlength=SIZE)),
    "group share": (Dense[g], lambda A, x, label: ns.sum(label[i] == g, over=i) / ns.size(i), MEMBERS.mean(1)),
    "group is used": (Dense[g], lambda A, x, label: ~ns.any(label[i] == g, over=i), ~MEMBERS.any(1)),
    "group argmax": (Dense[g], lambda A, x, label: ns.argmax(x[i], over=i, where=label[i] == g), LARGEST),
    "group top-k": (
        CSR[g, i],
        lambda A, x, label: ns.topk(ns.select(x[i], label[i] == g), 1, over=i),
        V * (LARGEST[:, None] == np.arange(SIZE)),
    ),
    "argmin of a product": (
        CSR[i, j],
        lambda A, x, label: ns.argmin(A[i, k] + A[k, j], over=k, where=ns.stored(A[i, k]) & ns.stored(A[k, j])),
        DETOURS,
    ),
    "off-diagonal minimum": (
        Dense[i],
        lambda A, x, label: ns.min(x[i] - A, over=j, where=j != i),
        np.min(V[:, None] - M, axis=1, where=OFF_DIAGONAL, initial=np.inf),
    ),
    "blocks": (
        Dense[i],
        lambda A, x, label: ns.sum(x[i] * x[j], over=j, where=i // 8 == j // 8),
        V * V.reshape(-1, 8).sum(1).repeat(8),
    ),
    "sum of a sum": (
        Scalar,
        lambda A, x, label: ns.sum(ns.sum(x[i] * x[j] * A[k, k], over=k)),
        V.sum() ** 2 * M.trace(),
    ),
    "two gathers": (
        CSR[i, j],
        lambda A, x, label: ns.let(CSR[i, k], A[label[i], k])[i, label[j]],
        M[np.ix_(LABELS, LABELS)],
    ),
}


def test_points_are_counted_under_bounds_and_exclusions():
    @sparse_kernel
    def count(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
        return ns.sum(A + 1, over=j, where=(j != i) & ~(j == 2 * i) & (j < i + 3) & (x > 0) & (j != 1))

    rows, columns = np.indices(P.shape)
    x = np.array([1, 1, 1, -1])
    kept = (columns != rows) & (columns != 2 * rows) & (columns < rows + 3) & (x > 0) & (columns != 1)
    gives(count, (csr(P), x), np.sum(P + 1, axis=1, where=kept))


@pytest.mark.parametrize("reduction", ["argmax", "argmin"])
def test_a_place_found_in_two_passes_keeps_ties_and_nan(reduction):
    @sparse_kernel
    def best(x: Dense[i], label: Dense[i]) -> Dense[g]:
        return getattr(ns, reduction)(x, over=i, where=label == g)

    x = np.random.default_rng(1).choice([-np.inf, 0, 1, np.inf, np.nan], SIZE)
    groups = [np.flatnonzero(members) for members in MEMBERS]
    expected = [group[getattr(x[group], reduction)()] if len(group) else -1 for group in groups]
    assert len(best.variant_for(x, LABELS, sizes={g: SIZE})[0].plan.stages) > 1
    assert best(x, LABELS, sizes={g: SIZE}).tolist() == expected


def test_a_random_function_is_not_evaluated_in_two_passes():
    noisy = ns.elementwise(lambda value: value * np.random.random())

    @sparse_kernel
    def pick(A: CSR[i, j], x: Dense[i]) -> Dense[j]:
        return ns.argmax(A * noisy(x), over=i, where=ns.stored(A))

    assert np.array_equal(pick(MATRIX, V) >= 0, M.any(0))


@pytest.mark.parametrize(("result", "body", "expected"), CASES.values(), ids=CASES)
def test_the_loops_do_not_walk_the_whole_shape(result, body, expected):
    @sparse_kernel
    def kernel(A: CSR[i, j], x: Dense[i], label: Dense[g]) -> result:
        return body(A, x, label)

    with unjitted() as log:
        log.most_reads = SIZE**2 / 5
        np.testing.assert_allclose(dense(kernel(MATRIX, V, LABELS)), expected)
