"""Products of sparse matrices on their tuned paths: rounds beside a table of values, and rows that repeat a pattern."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.forcing import forced
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense

i, j, k = ns.indices("i j k")
SIZE = 48


@pytest.fixture
def rng():
    with forced({"measured": True, "thresholds": {"repeating_fibre": 2}}):
        yield np.random.default_rng(0)


def _matrix(rng, stored, dtype, odd):
    """Small whole numbers, and each of `odd` once."""
    A = sp.csr_array(stored).astype(dtype)
    A.data[:] = rng.integers(1, 4, A.nnz) * (1 - 1j if A.dtype.kind == "c" else 1)
    A.data[rng.choice(A.nnz, len(odd), replace=False)] = odd
    return A


def _in_numpy(reduce, terms, stored, **where):
    """The reduction of the stored terms, and zero where there are none."""
    masked = reduce(np.ma.array(terms, mask=~stored), **where)
    return masked.filled(0), ~np.ma.getmaskarray(masked)


SEMIRINGS = [
    ("sum", np.multiply, np.float64, [0, -0.0, np.inf, np.nan]),
    ("sum", np.multiply, np.complex128, [0]),
    ("sum", np.multiply, np.int64, [0, 0]),
    ("min", np.add, np.float32, [0, 0, np.inf]),
    ("max", np.multiply, np.int8, [0, -5]),
    ("any", np.multiply, np.bool_, [False] * 5),
]


def check_masked_product(rng, name, times, dtype, odd):
    @ns.sparse_kernel(loop_order=("i", "k", "j"))
    def kernel(M: CSR[i, j], A: CSR[i, k], B: CSR[k, j]) -> Dense[i]:
        stored = ns.stored(M) & ns.stored(A) & ns.stored(B)
        return getattr(ns, name)(times(times(M, A), B), over=(j, k), where=stored)

    lengths = rng.integers(0, 10, (3, SIZE, 1))
    lengths[2, 5], lengths[0, :4] = SIZE, 1  # a hub, and rows that gallop along it
    m, a, b = stored = rng.random((3, SIZE, SIZE)).argsort() < lengths
    a[:4, 5] = a[4:9, -1] = True
    M, A, B = (_matrix(rng, own, dtype, odd) for own in stored)
    with np.errstate(invalid="ignore"):
        terms = times(times(M.toarray()[:, None], A.toarray()[:, :, None]), B.toarray())
        expected, has = _in_numpy(getattr(np.ma, name), terms, m[:, None] & a[:, :, None] & b, axis=(1, 2))
    assert "in rounds of 4" in kernel.variant_for(M, A, B)[0].source.text
    np.testing.assert_array_equal(kernel(M, A, B)[has], expected[has])


def check_repeating_rows(rng, name, times, dtype, odd):
    @ns.sparse_kernel
    def kernel(A: CSR[i, k], B: CSR[k, j]) -> CSR[i, j]:
        return getattr(ns, name)(times(A, B), over=k, where=ns.stored(A) & ns.stored(B))

    patterns = rng.random((SIZE, SIZE)).argsort() < 5  # rows of equal length differ too
    patterns[[0, 7]] = False
    a, b = patterns.repeat(rng.integers(1, 4, SIZE), axis=0), rng.random((SIZE, SIZE)) < 0.2
    A, B = _matrix(rng, a, dtype, odd), _matrix(rng, b, dtype, odd)
    with np.errstate(invalid="ignore"):
        terms = times(A.toarray()[:, :, None], B.toarray())
        expected, has = _in_numpy(getattr(np.ma, name), terms, a[:, :, None] & b, axis=1)
    assert "row_repeats" in kernel.variant_for(A, B)[0].source.text
    found = kernel(A, B)
    has &= expected if name == "any" else True  # it keeps no false entries
    np.testing.assert_array_equal(found.indices, has.nonzero()[1])
    np.testing.assert_array_equal(found.data, expected[has])


@pytest.mark.parametrize("check", [check_masked_product, check_repeating_rows])
@pytest.mark.parametrize(("name", "times", "dtype", "odd"), SEMIRINGS)
def test_each_semiring(rng, check, name, times, dtype, odd):
    with unjitted():
        check(rng, name, times, dtype, odd)


@pytest.mark.parametrize("check", [check_masked_product, check_repeating_rows])
def test_compiled(rng, check):
    check(rng, *SEMIRINGS[0])
