"""Sums over absent points and masks on indices cost the entries, and keep the values of the formula as written."""

import warnings

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from support.checks import dense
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


@pytest.mark.parametrize("odd", [None, np.inf, np.nan])
@pytest.mark.parametrize("name", TEXTBOOK)
def test_values_are_those_of_the_formula(name, odd):
    data = narrow(random_matrix(12, 3))
    for operand in (data["x"], data["X"][:, 0], data["z"]) if odd else ():
        operand[5] = odd
    kernel, arguments, keywords = call_of(*TEXTBOOK[name], data)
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
