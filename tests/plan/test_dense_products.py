"""Large products of dense factors are stages of their own, which BLAS computes."""

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from support.unjitted import unjitted
from support.workloads import call_of

import numsparse as ns
from numsparse import CSR, Dense, sparse_kernel

i, j, k, m = ns.indices("i j k m")
RNG = np.random.default_rng(0)
A = sp.random_array((300, 300), density=0.004, format="csr", rng=0)
W, G, T, x = RNG.random((300, 100)), RNG.random((100, 100)), RNG.random((5, 70, 70)), RNG.random(300)
DATA = {"A": A, "W": W, "G": G, "U": T, "x": x, "rows": RNG.integers(300, size=250)}
CASES = {
    "product": ("Dense[i, m]", "W[i, k] * G[k, m]", W @ G),
    "transposed result": ("Dense[m, i]", "W[i, k] * G[m, k]", G @ W.T),
    "weighted Gram": ("Dense[k, m]", "x[i] * W[i, k] * W[i, m]", W.T * x @ W),
    "masked Gram": ("Dense[k, m]", "ns.select(W[i, k] * W[i, m], x[i] > 0.5)", W.T * (x > 0.5) @ W),
    "stack": ("Dense[e, i, j]", "U[e, i, k] * U[e, k, j]", T @ T),
    "gathered rows": ("Dense[i, m]", "W[rows[i], k] * G[k, m]", W[DATA["rows"]] @ G),
    "layer": ("Dense[i, m]", "np.tanh(ns.sum(A[i, j] * W[j, k] * G[k, m], over=(j, k)))", np.tanh(A @ W @ G)),
    "projection": ("Dense[k, m]", "W[i, k] * A[i, j] * W[j, m]", W.T @ (A @ W)),
    "quadratic forms": ("Dense[i]", "W[i, k] * G[k, m] * W[i, m]", (W @ G * W).sum(axis=1)),
    "best product": ("Dense[i]", "ns.argmax(ns.sum(W[i, k] * G[m, k], over=k), over=m)", (W @ G.T).argmax(axis=1)),
}


def uses_blas(kernel, *args):
    return any(stage.matrices for stage in kernel.variant_for(*args)[0].plan.stages)


@pytest.mark.parametrize("name", CASES)
def test_the_loops_leave_the_multiplications_to_blas(name):
    result, body, expected = CASES[name]
    kernel, arguments, _ = call_of(result, body, DATA)
    with unjitted() as log:
        log.most_reads = 12 * W.size
        np.testing.assert_allclose(kernel(*arguments), expected)
    assert "multiplications in BLAS" in " ".join(str(kernel.explain(*arguments)).split())


@sparse_kernel
def product(P: Dense[i, k], Q: Dense[k, j]) -> Dense[i, j]:
    return P * Q


def test_small_or_integer_products_and_those_with_options_stay_in_loops():
    assert uses_blas(product, W, G)
    assert not uses_blas(product, W[:9, :9], G[:9, :9])
    assert not uses_blas(product, W.astype(int), G.astype(int))
    assert not uses_blas(product.with_options(parallel="none"), W, G)


def test_a_sampled_product_is_not_computed_whole():
    kernel, arguments, _ = call_of("CSR[i, j]", "A[i, j] * ns.sum(W[i, k] * W[j, k], over=k)", DATA)
    assert not uses_blas(kernel, *arguments)


def test_an_infinity_beside_absent_entries_stays_out_of_the_product():
    @sparse_kernel
    def project(A: CSR[i, j], U: Dense[i, k], V: Dense[j, m]) -> Dense[k, m]:
        return U * A * V

    U = np.where(np.diff(A.indptr)[:, None] == 0, np.inf, W)
    V = np.where(A.sum(axis=0)[:, None] == 0, np.nan, W)
    assert uses_blas(project, A, U, V)
    with unjitted():
        np.testing.assert_allclose(project(A, U, V), W.T @ (A @ W))


def test_a_long_float32_product_keeps_its_digits():
    P = np.full((40, 200_000), 0.1, np.float32)
    assert uses_blas(product, P, P.T)
    np.testing.assert_allclose(product(P, P.T), 200_000 * float(P[0, 0]) ** 2, rtol=1e-5)


def test_einsum_and_a_compiled_caller_reach_blas_too(monkeypatch):
    calls, matmul = [], np.matmul
    monkeypatch.setattr(np, "matmul", lambda *args, **kwargs: calls.append(matmul(*args, **kwargs)))
    found = ns.einsum("ik,km->im", W, G), numba.njit(lambda P, Q: product(P, Q))(W, G)
    assert len(calls) == 2
    np.testing.assert_allclose(found, [W @ G] * 2)
