"""Plans that depend on how the entries lie, and `explain`'s predictions beside the steps that the loops take."""

import itertools

import numpy as np
import pytest
import scipy.sparse as sp
from support.checks import dense
from support.forcing import forced
from support.steps import calling_at_each_step, predicted_steps
from support.unjitted import unjitted
from support.workloads import call_of, operands, random_matrix

import numsparse as ns
from numsparse import CSR, sparse_kernel

i, j, k, m = ns.indices("i j k m")
SIZE = 1200


def with_hub(place):
    spokes = sp.coo_array((np.ones(SIZE), (np.full(SIZE, place), np.arange(SIZE))), (SIZE, SIZE))
    return sp.csr_array(spokes + spokes.T + sp.eye_array(SIZE, k=1) + sp.eye_array(SIZE, k=-1))


def clustered(size, width):
    return sp.kron(sp.eye_array(size // width), np.ones((width, width)), format="csr")


@pytest.mark.parametrize("place", [0, SIZE // 2, SIZE - 1])
@pytest.mark.parametrize(
    ("result", "body", "finish"),
    [
        ("Scalar", "A[i, j] * A[i, k] * A[j, k]", np.sum),
        ("Dense[i]", "A[i, j] * A[j, k] * A[k, i]", lambda paths: paths.sum(axis=1)),
        ("CSR[i, j]", "A[i, j] * ns.sum(A[i, k] * A[k, j], over=k)", np.asarray),
    ],
    ids=["total", "by row", "by entry"],
)
def test_a_hub_does_not_make_triangles_quadratic(result, body, finish, place):
    A = with_hub(place)
    kernel, arguments, _ = call_of(result, body, {"A": A, "x": ()})
    with unjitted() as log:
        log.most_reads = SIZE**2 / 4
        found = dense(kernel(*arguments))
    np.testing.assert_allclose(found, finish((A @ A * A).toarray()))


def test_a_triple_product_of_clusters_is_taken_two_at_a_time():
    @sparse_kernel
    def galerkin(R: CSR[i, k], A: CSR[k, m], P: CSR[m, j]) -> CSR[i, j]:
        return R * A * P

    A = clustered(384, 12)
    with unjitted() as log:
        log.most_reads = 2 * 12**2 * A.nnz  # each product of three would take several reads
        np.testing.assert_allclose(galerkin(A, A, A).toarray(), (A @ A @ A).toarray())


def test_data_of_one_size_share_a_plan_only_if_they_are_alike():
    kernel, *_ = call_of("CSR[i, j]", "A[i, k] * A[k, m] * A[m, j]", {"A": None, "x": ()})
    spread, again, close = (random_matrix(3000, 16), random_matrix(3100, 16), clustered(3200, 16))
    assert kernel.variant_for(spread)[0] is kernel.variant_for(again)[0] is not kernel.variant_for(close)[0]


def test_a_kronecker_product_of_identities_costs_its_entries():
    @sparse_kernel
    def kron(A: CSR[i, j], B: CSR[k, m]) -> CSR[60 * i + k, 60 * j + m]:
        return A * B

    A, B = sp.eye_array(70, format="csr"), sp.eye_array(60, format="csr")
    with unjitted() as log:
        log.most_reads = 60 * 70 * 60
        assert abs(kron(A, B) - sp.eye_array(4200)).max() == 0


KERNELS = {
    "SpMV": ("Dense[i]", "A[i, j] * x[j]"),
    "SpMM": ("Dense[i, k]", "A[i, j] * W[j, k]"),
    "SDDMM": ("CSR[i, j]", "A[i, j] * ns.sum(W[i, k] * W[j, k], over=k)"),
    "sum": ("CSR[i, j]", "A[i, j] + B[i, j]"),
    "product": ("CSR[i, j]", "A[i, j] * B[i, j]"),
    "SpGEMM": ("CSR[i, j]", "A[i, k] * A[k, j]"),
    "triangles": ("Scalar", "A[i, j] * A[i, k] * A[j, k]"),
    "MTTKRP": ("Dense[i, k]", "T[i, j, m] * W[j, k] * W[m, k]"),
    "convolution": ("CSR[i, j]", "A[i + a, j + b] * K[a, b]"),
}


def skewed(size):
    ends = (size * np.random.default_rng(0).random((2, 3 * size)) ** 3).astype(int)
    return sp.csr_array((np.ones(6 * size), (ends.ravel(), ends[::-1].ravel())), (size, size))


@pytest.mark.parametrize("A", [random_matrix(500, 5), clustered(480, 8), skewed(500)], ids=["even", "blocks", "skewed"])
@pytest.mark.parametrize("name", KERNELS)
def test_the_predicted_steps_are_within_a_factor_of_three(name, A):
    kernel, arguments, _ = call_of(*KERNELS[name], operands(A, wide=4) | {"K": np.ones((3, 3))})
    steps = itertools.count()
    unbatched = forced({"thresholds": {"permutes_lanes": False}})  # a batch takes its steps out of sight
    with unbatched, calling_at_each_step(steps.__next__), unjitted():
        kernel(*arguments)
    assert 1 / 3 < predicted_steps(kernel, *arguments) / next(steps) < 3


def test_a_crowded_product_under_a_top_k_is_not_stored():
    words = (300 * np.random.default_rng(0).random((3000, 20)) ** 3).astype(int)
    A = sp.csr_array((np.ones(words.size), words.ravel(), np.arange(0, words.size + 1, 20)), (3000, 300))
    body = "ns.topk(ns.select(ns.sum(A[i, k] * A[j, k], over=k) / (x[i] * x[j]), i != j), 9, over=j)"
    kernel, arguments, _ = call_of("CSR[i, j]", body, {"A": A, "x": np.ones(3000)})
    assert len(kernel.variant_for(*arguments)[0].plan.stages) == 1


def test_ordered_triangles_of_a_skewed_graph_need_no_transposition():
    body = "ns.select(A[i, j] * A[j, k] * A[i, k], (k < j) & (j < i))"
    kernel, arguments, _ = call_of("Scalar", body, {"A": skewed(30_000), "x": ()})
    assert kernel.variant_for(*arguments)[0].plan.loop_order == ("i", "j", "k")
