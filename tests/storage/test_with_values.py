"""`Tensor.with_values` with NumPy's arrays; tests/autograd has it with torch's."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from support.operands import P, X, spmv
from support.unjitted import unjitted

import numsparse as ns


def test_it_shares_the_structure_and_the_values():
    T = ns.tensor(P, ns.CSR)
    values = 2 * sp.csr_array(P).data
    doubled = T.with_values(values)
    assert all(new is old for new, old in zip(doubled.packed.arrays, T.packed.arrays, strict=True))
    with unjitted():
        np.testing.assert_array_equal(spmv(doubled, X), 2 * P @ X)
        values *= 2
        np.testing.assert_array_equal(spmv(doubled, X), 4 * P @ X)
    np.testing.assert_array_equal(T.toarray(), P)
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(doubled)).toarray(), 4 * P)


@pytest.mark.parametrize("format", [ns.CSC, ns.COO, ns.DCSR, ns.BSR(2, 2), ns.DIA, ns.SELL, ns.Dense], ids=str)
def test_values_come_in_storage_order(format):
    T = ns.tensor(P, format)
    changed = T.with_values((3 * T.packed.values).astype(np.float32))
    assert (changed.format, changed.dtype) == (T.format, np.float32)
    np.testing.assert_array_equal(changed.toarray(), 3 * P)


def test_what_does_not_fit_is_refused():
    T = ns.tensor(P, ns.CSR)
    with pytest.raises(ns.ShapeError, match=rf"shape \(2,\).*needs \({T.nnz},\): one for each stored entry"):
        T.with_values([1, 2])
    with pytest.raises(ns.ShapeError, match="zeros that pad it"):
        ns.tensor(P, ns.BSR(2, 2)).with_values(np.ones(T.nnz))
    with pytest.raises(TypeError, match="dtype <U1"):
        T.with_values(["a"] * T.nnz)
    with pytest.raises(TypeError, match=r"\.data"):
        T.with_values(sp.csr_array(P))
    with pytest.raises(TypeError, match="take the view afterwards"):
        T[1:].with_values(np.ones(T.nnz))
