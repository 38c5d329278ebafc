"""Random expressions, formats, dtypes, options and data against the reference. `long_run.py` runs many more."""

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from hypothesis import strategies as st
from random_check import check
from unjitted import unjitted

import numsparse as ns
from numsparse.plan import planner

# Each of these once found a fault.
REGRESSIONS = [226, 357, 391, 552, 986, 1014, 1249, 1278, 200_998, 15_548_303_159]


@pytest.mark.parametrize("share", range(4))
def test_unjitted_kernels_match_the_reference(share):
    accepted = []

    @settings(max_examples=120)
    @given(st.sampled_from(range(250 * share, 250 * (share + 1))))
    def run(seed):
        accepted.append(check(seed))

    run()
    assert sum(accepted) >= 0.85 * len(accepted)


@pytest.mark.parametrize("seed", REGRESSIONS)
def test_kernels_that_once_failed(seed):
    assert check(seed)


@pytest.mark.parametrize("first", [0, 10])
def test_jitted_kernels_match_the_reference(first):
    assert sum(check(seed, jitted=True) for seed in range(first, first + 10)) >= 8


@pytest.mark.parametrize("size", [3, 1000])
def test_a_call_does_not_refuse_a_large_lattice(monkeypatch, size):
    i, j = ns.indices("i j")

    @ns.sparse_kernel(merge="lattice")
    def add(A: ns.CSR[i, j], B: ns.CSR[i, j]) -> ns.CSR[i, j]:
        return A + B

    monkeypatch.setitem(planner._MOST_BODIES, "lattice", 1)
    A = sp.eye_array(size, format="csr", dtype=np.float32)
    with unjitted():
        assert abs(add(A, A) - 2 * A).max() == 0
