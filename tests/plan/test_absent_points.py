"""Sums over absent points and masks on indices cost the entries, and keep the values of the formula as written."""

import warnings

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from support.checks import dense
from support.forcing import forced
from support.random_check import assert_same
from support.unjitted import unjitted
from support.workloads import TEXTBOOK, call_of, operands, random_matrix

import numsparse as ns
from numsparse import CSR, Dense, Scalar, sparse_kernel
from numsparse.calls import size_estimates
from numsparse.plan import waste

i, j, k = ns.indices("i j k")
ROWS = 1500


def narrow(A):
    data = operands(A, wide=1)
    return data | {"X": data["X"][:, :2].copy()}


@pytest.mark.parametrize("name", TEXTBOOK)
def test_reads_follow_the_entries(name):
    kernel, arguments, keywords = call_of(*TEXTBOOK[name], narrow(random_matrix(ROWS, 0.1)))
    with unjitted() as log:
        log.most_reads = 300 * ROWS  # a fifth of all pairs
        found = kernel(*arguments, **keywords)
    assert np.isfinite(found.data if sp.issparse(found) else found).all()


@pytest.mark.parametrize("name", TEXTBOOK)
def test_values_are_those_of_the_formula(name):
    data = narrow(random_matrix(12, 3))
    kernel, arguments, keywords = call_of(*TEXTBOOK[name], data)
    for value in (0.5, np.inf, np.nan):
        data["x"][5] = data["X"][5, 0] = data["z"][5] = value
        with unjitted(), np.errstate(all="ignore"):
            found, expected = (dense(run(*arguments, **keywords)) for run in (kernel, kernel.reference))
        np.testing.assert_allclose(found, expected, atol=1e-12)


@sparse_kernel
def centred(A: CSR[i, j], mu: Dense[j], x: Dense[j]) -> Dense[i]:
    return ns.sum((A - mu) * x, over=j)


def test_calls_with_and_without_infinities_take_turns():
    A, mu, out = random_matrix(600, 3), np.linspace(0, 1, 600), np.empty(600)
    compiled = numba.njit(lambda A, mu, x: centred(A, mu, x))
    for value in (1.0, np.inf, 2.0, np.nan, 1.0):
        x = np.r_[np.ones(599), value]
        with np.errstate(invalid="ignore"):
            expected = ((A.toarray() - mu) * x).sum(axis=1)
        for found in (centred(A, mu, x), centred(A, mu, x, out=out), compiled(ns.tensor(A), mu, x)):
            np.testing.assert_allclose(found, expected)


def test_a_scan_for_the_sake_of_an_infinity_says_so(monkeypatch):
    monkeypatch.setattr(waste, "_FEWEST_STEPS", 0)
    A, x = random_matrix(700, 1), np.ones(700)
    with warnings.catch_warnings(action="error"):
        centred(A, x, x)
    with pytest.warns(ns.EfficiencyWarning, match="infinite or NaN"):
        centred(A, x, x * np.inf)


def test_a_sum_that_gains_nothing_keeps_its_digits(monkeypatch):
    monkeypatch.setattr(size_estimates, "is_small", lambda *_: False)

    @sparse_kernel
    def error(A: CSR[i, j], D: Dense[i, j]) -> Scalar:
        return ns.sum((A - D) ** 2)

    A = random_matrix(40, 1) * 1e9
    with unjitted():
        assert error(A, A.toarray() + 2.0**-10) == pytest.approx(1600 * 2.0**-20, rel=1e-3)


@pytest.mark.parametrize(
    ("result", "body"),
    [
        ("Dense[k]", "ns.sum((x[i] - y[k]) ** 2 * (label[i] == k), over=i)"),
        ("Dense[i]", "ns.sum((A[i, j] + (i == j)) * (x[i] - y[j]) ** 2, over=j)"),
        ("Dense[i]", "ns.sum((x[i] - x[j]) ** 2 * (i != j), over=j)"),
        ("Dense[i]", "ns.sum((x[i] - x[j]) ** 2 * (few[i] == few[j]), over=j)"),
    ],
)
@pytest.mark.parametrize("knobs", [{}, {"measured": True, "rewritten": True}], ids=["small", "rewritten"])
def test_a_difference_of_dense_values_beside_a_mask_keeps_its_digits(result, body, knobs):
    data = narrow(random_matrix(40, 3))
    with forced(knobs), unjitted():
        kernel, arguments, keywords = call_of(result, body, data | {name: data[name] + 1.7e9 for name in "xy"})
        np.testing.assert_allclose(kernel(*arguments, **keywords), kernel.reference(*arguments, **keywords))


@pytest.mark.parametrize("term", ["x[j] * (A[i, j] - X[j, k]) ** 2", "(A[i, j] - X[j, k]) ** 2 / x[j]"])
@pytest.mark.parametrize("sign", [1, -1])
def test_a_weighted_distance_has_the_sign_of_its_weights(term, sign):
    A = random_matrix(40, 8)
    data = {"A": A, "X": A.toarray().T.copy(), "x": sign * np.linspace(0.3, 3, 40)}
    kernel, arguments, _ = call_of("Dense[i, k]", f"ns.sum({term}, over=j)", data)
    with unjitted():
        found = kernel(*arguments)
    np.testing.assert_allclose(found, kernel.reference(*arguments), atol=1e-12)
    assert sign < 0 or found.min() >= 0


@pytest.mark.parametrize(
    ("result", "body"),
    [
        ("Dense[i]", "ns.argmax(label[i] == label[j], over=j, where=ns.stored(A[i, j]) | (i == j))"),
        ("Dense[i]", "ns.sum((ns.pad(X)[few[i] - 1, k] - X[0, k]) ** 2, over=k)"),
        ("Dense[i]", "ns.max(ns.pad(X)[few[i] - 1, k] + X[0, k], over=k)"),
        ("SparseVector[i]", "ns.max((v[i] != A[0, j]) * 2.0, over=j)"),
    ],
)
def test_a_rewrite_keeps_what_is_absent_and_what_is_not(result, body):
    data = narrow(random_matrix(9, 0.5))
    with forced({"measured": True, "rewritten": True}), unjitted():
        kernel, arguments, _ = call_of(result, body, data)
        assert_same(kernel(*arguments), kernel.reference(*arguments))


def test_an_infinity_is_no_fault_of_a_sparse_out():
    @sparse_kernel
    def far(A: CSR[i, j], C: Dense[k, j]) -> CSR[i, k]:
        distance = ns.sum((A - C) ** 2, over=j)
        return ns.select(distance, distance > 1)

    A, C = random_matrix(30, 4), np.array([[np.inf], [1.0]]).repeat(30, axis=1)
    with unjitted(), np.errstate(invalid="ignore"):
        out = far(A, C)
        assert far(A, C, out=out) is out and np.isinf(out.data[::2]).all()


def test_a_function_of_all_pairs_is_not_stored():
    data = narrow(random_matrix(20_000, 1)) | {"X": np.ones((20_000, 8))}
    kernel, arguments, _ = call_of("Dense[i, k]", "ns.sum(np.exp(-((x[i] - y[j]) ** 2)) * X[j, k], over=j)", data)
    assert all(len(stage.axes) < 2 for stage in kernel.variant_for(*arguments)[0].plan.stages[:-1])


def test_a_compiled_caller_sums_by_label_at_any_size():
    @sparse_kernel
    def peers(x: Dense, label: Dense) -> Dense[i]:
        return ns.sum(x[j] * (label[j] == i), over=j) / x[i] + ns.sum(x[j] * (label[i] == label[j]), over=j)

    compiled = numba.njit(lambda x, label: peers(x, label))
    for size in (5, 3000):
        x, label = np.linspace(1, 2, size), np.arange(size) % 3
        sums = np.bincount(label, x, size)
        np.testing.assert_allclose(compiled(x, label), sums / x + sums[label])
