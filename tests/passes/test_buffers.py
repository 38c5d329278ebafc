"""Temporaries share an array with their last reader, and the host lets go of what it has finished with."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, SparseVector, sparse_kernel
from numsparse.runtime import spares

i, j, k = ns.indices("i j k")
A = sp.random_array((12, 12), density=0.4, format="csr", rng=0)
X = np.random.default_rng(0).random((12, 12))
T = A @ X
OPTIONS = [{}, {"partition": "cyclic"}, {"tile": {i: 5}, "grid": {k: 2}}, {"loop_order": (k, j, i)}]


def beside_its_row_sum(t, A):
    return t[i, k] / ns.sum(t[i, j], over=j) + 1


def twice_in_place(t, A):
    u = ns.let(Dense[i, k], t[i, k] ** 2)
    return u[i, k] - 1


def transposed(t, A):
    return t[i, k] + 2 * t[k, i]


def gathered(t, A):
    return t[i, k] + ns.sum(A[i, j] * t[j, k], over=j)


def shifted(t, A):
    return t[i, k] + ns.pad(t)[i - 1, k + 1]


def read_again_later(t, A):
    u = ns.let(Dense[i, k], t[i, k] + 1)
    return u[k, i] * t[k, i]


CASES = {
    beside_its_row_sum: T / T.sum(axis=1, keepdims=True) + 1,
    twice_in_place: T**2 - 1,
    transposed: T + 2 * T.T,
    gathered: T + A @ T,
    shifted: T + np.pad(T, 1)[:-2, 2:],
    read_again_later: ((T + 1) * T).T,
}


def kernel_around(use, **options):
    @sparse_kernel(**options)
    def kernel(A: CSR, X: Dense) -> Dense[i, k]:
        return use(ns.let(Dense[i, k], A[i, j] * X[j, k]), A)

    return kernel


@pytest.mark.parametrize("options", OPTIONS, ids=str)
@pytest.mark.parametrize("use", CASES, ids=lambda use: use.__name__)
def test_no_temporary_is_overwritten_before_its_last_read(use, options):
    with unjitted(workers=3):
        np.testing.assert_allclose(kernel_around(use, **options)(A, X), CASES[use])


def test_a_fused_stage_may_still_read_other_chunks_of_a_temporary():
    @sparse_kernel
    def kernel(A: CSR, x: Dense) -> tuple[Dense[i], Dense[i]]:
        t = ns.let(Dense[i], A[i, j] * x[j])
        return A[i, j] * t[j], t[i] + 1

    assert [len(launch.stages) for launch in kernel.representative.plan.launches] == [1, 2]
    with unjitted(workers=3):
        np.testing.assert_allclose(kernel(A, X[:, 0]), (A @ T[:, 0], T[:, 0] + 1))


def test_a_chain_of_temporaries_lives_in_the_result():
    kernel = kernel_around(twice_in_place)
    assert len(re.findall(r"= (?:empty|zeros)\(", kernel.source)) == 1
    assert "in the array of out" in str(kernel.explain(A, X))
    large, wide = sp.random_array((900, 900), density=0.02, format="csr", rng=0), np.ones((900, 75))
    np.testing.assert_allclose(kernel(large, wide), (large @ wide) ** 2 - 1)


def test_a_temporary_of_another_dtype_keeps_its_own_array():
    kernel = kernel_around(lambda t, A: t[i, k] > 1)
    assert not kernel.representative.plan.aliases
    with unjitted():
        np.testing.assert_array_equal(kernel(A, X), T > 1)


def test_a_workspace_is_freed_before_the_result_is_compacted():
    @sparse_kernel
    def step(x: SparseVector[i], A: CSR[i, j]) -> SparseVector[j]:
        return x * A

    assert re.search(r"del .*row_vals_all.*\n.*= compact\(", step.source)


@pytest.mark.parametrize("workers", [1, 2, 3, 6])
@pytest.mark.parametrize("format", [CSR, ns.COO], ids=str)
def test_spans_are_closed_up_in_place_or_copied_out(format, workers):
    @sparse_kernel
    def both(A: CSR[i, j], B: CSR[i, j]) -> tuple[format[i, j], format[i, j]]:
        return A + B, A * B

    left, right = (sp.random_array((300, 900), density=0.03, format="csr", rng=seed) for seed in (0, 1))
    with unjitted(workers):
        total, product = both(left, right)
    assert (total != left + right).nnz == 0 and (product != left * right).nnz == 0
    assert (total.data.base is not None) == (workers <= 4) and product.data.base is None


def test_kept_buffers_are_few_and_small():
    spares.drop_spares()
    for count in (*range(2**21 - 9, 2**21), 2**21 + 1):
        spares.keep_spare(np.empty(count))
    assert 0 < sum(spare.nbytes for spare in spares._spares) <= 64 * 2**20
    spares.drop_spares()


def test_a_variance_keeps_no_flags():
    @sparse_kernel
    def variance(A: CSR[i, j]) -> Dense[j]:
        return ns.sum((A - ns.sum(A, over=i) / ns.size(i)) ** 2, over=i) / ns.size(i)

    assert not any(stage.flags for stage in variance.representative.plan.stages)
    with unjitted():
        np.testing.assert_allclose(variance(A[:2]), A[:2].toarray().var(axis=0))


def test_a_temporary_keeps_flags_only_where_absence_shows():
    def kernel_of(use):
        @sparse_kernel
        def kernel(A: CSR[i, j], x: Dense[j]) -> Dense[j]:
            return use(ns.sum(A, over=i), x)

        return kernel

    one_column, x = sp.csr_array(([4.0], ([0], [0])), shape=(2, 2)), np.array([1, np.inf])
    for use, flagged, expected in [
        (lambda t, x: (-t / ns.size(i)) ** 2, False, [4, 0]),
        (lambda t, x: x / (2 * t), False, [1 / 8, np.inf]),
        (lambda t, x: x / -t, True, [-1 / 4, np.inf]),
        (lambda t, x: t * x + np.exp(t), True, [4 + np.exp(4), 1]),
    ]:
        kernel = kernel_of(use)
        assert any(stage.flags for stage in kernel.representative.plan.stages) == flagged
        with unjitted():
            np.testing.assert_allclose(kernel(one_column, x), expected)
    with unjitted():
        assert np.isnan(kernel_of(lambda t, x: t / ns.size(i))(sp.csr_array((0, 2)), x)).all()
