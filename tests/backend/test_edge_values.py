"""Machine code against NumPy on the values where arithmetic overflows, traps or rounds."""

import itertools

import numpy as np
import pytest

import numsparse as ns
from numsparse import Dense, sparse_kernel

(i,) = ns.indices("i")
ON_INTEGERS = "floor_divide remainder fmod gcd lcm left_shift right_shift multiply subtract sign absolute bitwise_count"
CASES = {
    "i1": (ON_INTEGERS, [-128, -7, -1, 0, 1, 2, 9, 127]),
    "i8": (ON_INTEGERS, [-(2**63), -7, -1, 0, 1, 2, 64, 2**63 - 1]),
    "u8": (ON_INTEGERS, [0, 1, 2, 6, 64, 2**63, 2**64 - 1]),
    "f4": ("floor_divide remainder fmod maximum heaviside", [-np.inf, -7, -0.1, 0, 0.1, 1, 2, np.inf, np.nan]),
    "f8": ("floor_divide remainder fmod minimum divide", [-np.inf, -7, -0.1, 0, 0.1, 1, 2, np.inf, np.nan]),
    "c16": ("tanh tan arccosh expm1", [1e-30, 400, 400j, -4, 0, 1 + 1j]),
}


@pytest.mark.parametrize("dtype", CASES)
def test_ufuncs_on_edge_values(dtype):
    ufuncs = [getattr(np, name) for name in CASES[dtype][0].split()]

    @sparse_kernel
    def each(a: Dense[i], b: Dense[i]) -> tuple[(Dense[i],) * len(ufuncs)]:
        return tuple(ufunc(*(a, b)[: ufunc.nin]) for ufunc in ufuncs)

    a, b = np.array(list(itertools.product(CASES[dtype][1], repeat=2)), dtype).T
    for ufunc, found in zip(ufuncs, each(a, b), strict=True):
        with np.errstate(all="ignore"):
            expected = ufunc(*(a, b)[: ufunc.nin])
        assert found.dtype == expected.dtype
        compare = np.testing.assert_array_equal if dtype[0] in "iu" else np.testing.assert_allclose
        compare(found, expected, err_msg=ufunc.__name__)


def test_complex_division_by_zero_raises_nothing():
    index = ns.Index("i")

    @ns.sparse_kernel
    def ratio(x: ns.Dense[index], y: ns.Dense[index]) -> ns.Dense[index]:
        return x / y

    found = ratio(np.array([1 + 1j, 0, 4j]), np.array([0, 0, 2j]))
    assert np.isinf(found[0]) and np.isnan(found[1]) and found[2] == 2
