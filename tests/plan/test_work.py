"""Work follows the stored entries: a kernel that went dense would still give right values, so count its reads."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.checks import P, csr, dense, gives
from support.forcing import forced
from support.unjitted import unjitted

import numsparse as ns
from numsparse import COO, CSR, DCSC, DCSR, Dense, Scalar, SparseVector, sparse_kernel

i, j, k, m, p, q, g = ns.indices("i j k m p q g")
N = 2**40


def huge(format, *entries):
    *coords, values = map(np.array, zip(*entries, strict=True))
    return ns.tensor(sp.coo_array((values.astype(float), tuple(coords)), shape=(N,) * len(coords)), format)


def counted(most, kernel, *args, **kwargs):
    with unjitted() as log:
        log.most_reads = most
        return kernel(*args, **kwargs)


def listed(result):
    matrix = result.to_scipy() if isinstance(result, ns.Tensor) else result.tocoo()
    return list(zip(*(axis.tolist() for axis in matrix.coords), matrix.data.tolist(), strict=True))


@pytest.mark.parametrize("merge", ["auto", "lattice", "guarded"])
@pytest.mark.parametrize("format", [DCSR, DCSC, COO], ids=str)
def test_sums_and_products_of_huge_matrices(format, merge):
    @sparse_kernel(merge=merge)
    def blend(A: format, B: DCSR) -> COO[i, j]:
        return A[i, k] * B[k, j] - A[j, i] + A[i, j] * B[i, j]

    A, B = huge(format, (1, N - 1, 2), (7, 7, 3)), huge(DCSR, (N - 1, 5, 4), (7, 7, 5))
    assert listed(counted(2000, blend, A, B)) == [(1, 5, 8), (7, 7, 27), (N - 1, 1, -2)]


def test_a_flag_known_at_run_time_does_not_make_a_loop_dense():
    @sparse_kernel(merge="guarded")
    def spread(u: SparseVector[i], A: DCSR[i, j]) -> COO[i, j]:
        return ns.select(u, u > 10) + A

    u, A = huge(SparseVector, (3, 1)), huge(DCSR, (3, 9, 2), (5, N - 1, 4))
    with unjitted() as log:
        log.most_reads = 500_000
        assert listed(spread(u, A)) == [(3, 9, 2), (5, N - 1, 4)]


@pytest.mark.parametrize("affine", ["auto", "slice", "scatter"])
@pytest.mark.parametrize("format", [DCSR, COO], ids=str)
def test_empty_windows_are_skipped(format, affine):
    @sparse_kernel(affine=affine)
    def conv(I: format[2 * i + p, j - q + 2], F: Dense[p, q]) -> COO[i, j]:
        return I * F

    result = counted(5000, conv, huge(format, (10, N // 2, 2), (N - 9, 7, 3)), np.ones((3, 3)))
    assert (result.nnz, result.data.sum()) == (9, 21)


def test_absent_points_are_counted_and_not_visited():
    @sparse_kernel
    def summary(x: SparseVector[i]) -> tuple[Scalar, Scalar, Scalar, Scalar, Scalar]:
        squares = ns.sum((x - 1) ** 2, over=i)
        return squares, ns.max(-abs(x), over=i), ns.argmin(abs(x), over=i), ns.prod(x + 1, over=i), ns.all(x, over=i)

    assert counted(500, summary, huge(SparseVector, (0, 3), (1, 2), (N - 1, 5))) == (N + 18, 0, 2, 72, False)


def test_comparisons_bound_loops_and_equalities_are_solved():
    @sparse_kernel
    def band(x: SparseVector[i], label: Dense[m]) -> tuple[COO[i, j], SparseVector[g]]:
        return ns.select(x, abs(i - j) <= 1), ns.select(1.0, label == g)

    near, counts = counted(500, band, huge(SparseVector, (N // 2, 2)), np.array([N - 1, 4, 4]), sizes={j: N, g: N})
    assert listed(near) == [(N // 2, N // 2 + step, 2) for step in (-1, 0, 1)]
    assert listed(counts) == [(4, 2), (N - 1, 1)]


def test_a_mask_prunes_a_dense_product():
    @sparse_kernel
    def loss(S: CSR[i, j], U: Dense[i, k], V: Dense[j, k]) -> Dense[j]:
        return ns.sum(np.tanh(S - ns.sum(U * V, over=k)), over=i, where=ns.stored(S))

    U = np.ones((1000, 2))
    for order in ("auto", (k, i, j)):
        found = counted(60_000, loss.with_options(loop_order=order), sp.eye_array(1000, format="csr"), U, U)
        np.testing.assert_allclose(found, np.tanh(-1))


def test_auto_splits_a_product_that_would_be_cubic():
    @sparse_kernel
    def chain(A: CSR[i, j], B: CSR[j, k], x: Dense[k]) -> Dense[i]:
        return A * B * x

    A = sp.csr_array(np.ones((80, 80)))
    np.testing.assert_array_equal(counted(12 * 80**2, chain, A, A, np.ones(80)), 80**2)


def test_a_function_of_a_dense_operand_is_computed_once():
    @sparse_kernel
    def weighted(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
        return A * np.exp(x)

    assert [len(stage.order) for stage in weighted.representative.plan.stages] == [1, 2]
    with unjitted():
        np.testing.assert_allclose(weighted(sp.csr_array([[1.0, 2]]), np.log([3.0, 4])), [11])


def test_top_k_never_stores_the_whole_product():
    @sparse_kernel
    def nearest(A: CSR, norm: Dense) -> CSR[i, j]:
        return ns.topk(ns.select(ns.sum(A[i, k] * A[j, k], over=k) / norm[j], i != j), 3, over=j)

    assert [stage.target.name for stage in nearest.representative.plan.stages] == ["out"]


def test_a_diagonal_in_a_union_is_not_searched_for():
    @sparse_kernel
    def laplacian(A: CSR[i, j]) -> CSR[i, j]:
        return ns.where(i == j, ns.sum(A[i, k], over=k), 0) - A

    A = sp.random_array((1000, 1000), density=0.002, format="csr", rng=0)
    assert abs(counted(100_000, laplacian, A) - (sp.diags_array(A.sum(axis=1)) - A)).max() < 1e-12


def test_a_long_product_is_factored_all_the_way():
    @sparse_kernel
    def chain(x: Dense, A: CSR[j, k]) -> Dense[i]:
        return x[i] * x[j] * A * x[k]

    A, x = sp.random_array((1000, 1000), density=0.002, format="csr", rng=0), np.arange(1000.0)
    np.testing.assert_allclose(counted(50_000, chain, x, A), x * (x @ A @ x))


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
    with forced({"two passes": True}, jitted=True):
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
