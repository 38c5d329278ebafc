"""Gradients of sweeps, concatenations, strides and quantiles, against differences."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.random_gradients import assert_gradients
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, Scalar, sparse_kernel

i, j, k, m = ns.indices("i j k m")
RNG = np.random.default_rng(0)
A = sp.csr_array(RNG.random((4, 4)) * (RNG.random((4, 4)) < 0.7) + 2 * np.eye(4))
V, X = RNG.random(4), RNG.random((4, 4))


def solve(A: CSR, v: Dense[i]) -> Dense[i]:
    return ns.sweep(Dense[i], lambda x: (v - ns.sum(A[i, j] * x[j], over=j, where=j < i)) / A[i, i], over=i)


def solve_many_backwards(A: CSR, X: Dense[i, k]) -> Scalar:
    def step(x):
        return (X - ns.sum(A[i, j] * x[j, k], over=j, where=i < j)) / A[i, i]

    return ns.sweep(Dense[i, k], step, over=i, reverse=True) ** 2


def network(A: CSR, X: Dense[i, k]) -> Dense[i, k]:
    def step(h):
        return np.tanh(ns.sum(A[k, m] * ns.let(Dense[i, m], ns.pad(h)[i - 1, m]), over=m) + X)

    return ns.sweep(Dense[i, k], step, over=i)


def blocks(A: CSR, X: Dense, v: Dense) -> Dense[i]:
    whole = ns.block([[A[i, j], X[j, i]], [2 * A[j, i], None]], over=(i, j))
    return ns.sum(whole**2 * ns.concatenate([v[j], v[j] ** 2], over=j), over=j)


def of_totals(A: CSR, X: Dense, v: Dense) -> Scalar:
    joined = ns.concatenate([v[j], X[0, j]], over=j)
    residual = ns.sum(ns.concatenate([A[i, j], X[i, j]], over=j) * joined, over=j) - v[i]
    return ns.sum(residual**2) + ns.logsumexp(joined) + ns.max(joined)


def bordered(A: CSR[i, j], v: Dense[i]) -> CSR[i, j]:
    return ns.concatenate([A, v], over=j)


def kron(A: CSR[i, j], X: Dense[k, m]) -> CSR[ns.size(k) * i + k, ns.size(m) * j + m]:
    return A * X


def quantiles(A: CSR[i, j], X: Dense[j, k], q: float) -> tuple[Dense[i], Dense[k], Dense[i]]:
    stored = ns.median(A, over=j, where=ns.stored(A))
    return ns.quantile(A, q, over=j), ns.median(ns.sum(A * X, over=j), over=i), stored


@pytest.mark.parametrize(
    "function", [solve, solve_many_backwards, network, blocks, of_totals, bordered, kron, quantiles]
)
def test_gradients_match_differences(function):
    kernel, given = sparse_kernel(function), {"A": A, "v": V, "X": X, "q": 0.8}
    arguments = {name: given[name] for name in function.__annotations__ if name in given}
    found = assert_gradients(kernel, arguments, list(arguments), running=unjitted)
    assert found
    if function is solve:
        assert assert_gradients(*found, list(found[1]), running=unjitted)


def test_tied_points_share_a_median():
    @sparse_kernel
    def median(v: Dense[i]) -> Scalar:
        return ns.median(v)

    with unjitted():
        assert median.grad("v")([1.0, 2, 2, 3, 4, 5]).tolist() == [0, 0.25, 0.25, 0.5, 0, 0]
        assert median.grad("v")(np.ones(3)).tolist() == [1 / 3] * 3


@pytest.mark.parametrize("where", [None, j != i, j <= i])
def test_a_sweep_that_may_read_initial_values_is_refused(where):
    @sparse_kernel
    def relax(A: CSR, v: Dense[i]) -> Dense[i]:
        return ns.sweep(Dense[i], lambda x: v - ns.sum(A[i, j] * x[j], over=j, where=where), over=i)

    with pytest.raises(ns.KernelError, match=r"sweep has a gradient only if .* x\[j\] may be"):
        relax.vjp("v")
