"""`out=` in all its forms, and untouched after any refusal."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.operands import LAYOUTS, MATRICES, P, Q, X, add, dot, edited, read_only, spmv, state

import numsparse as ns
from numsparse import BSR, CSR, DCSC, Dense, Scalar, sparse_kernel

i, j = ns.indices("i j")
A, B = sp.csr_array(P), sp.csr_array(Q)


@sparse_kernel
def both(A: CSR[i, j], x: Dense[j]) -> tuple[Dense[i], CSR[i, j]]:
    return A * x, A * x


@pytest.fixture(params=["first call", "later call"])
def prepared(request):
    def prepare(kernel, *args):
        kernel = kernel.with_options()
        if request.param == "later call":
            kernel(*args)
        return kernel

    return prepare


def union(kind=sp.csr_array):
    return kind(9.0 * ((P != 0) | (Q != 0)))


@pytest.mark.parametrize("layout", [np.copy, np.complex128, np.float32, *(f for f in LAYOUTS if f is not read_only)])
def test_a_dense_out_of_any_layout(prepared, layout):
    out = layout(np.full(4, 9.0))
    assert prepared(spmv, A, X)(A, X, out=out) is out
    np.testing.assert_array_equal(out, P @ X)


def test_out_may_be_an_input_or_overlap_one(prepared):
    x = X.copy()
    np.testing.assert_array_equal(prepared(spmv, A, X)(A, x, out=x), P @ X)
    x = X.copy()
    np.testing.assert_array_equal(prepared(spmv, A, X)(A, x, out=x[::-1]), P @ X)
    for name in ("csr_array", "stale flags", "slack"):
        M = MATRICES[name]()
        assert prepared(add, A, A)(M, M, out=M) is M
        np.testing.assert_array_equal(M.toarray(), 2 * P)


def test_a_scalar_out(prepared):
    v, out = sp.coo_array(X), np.zeros(())
    assert prepared(dot, v, X)(v, X, out=out) is out
    assert out == 30


@pytest.mark.parametrize("kind", [sp.csr_array, sp.csr_matrix, sp.csc_array, sp.coo_array])
def test_a_sparse_out_in_any_format(prepared, kind):
    out = union(kind)
    assert prepared(add, A, B)(A, B, out=out) is out
    np.testing.assert_array_equal(out.toarray(), P + Q)


@pytest.mark.parametrize(
    ("format", "make"),
    [
        (ns.Format("dense", "dense", order=(1, 0)), np.copy),
        (Dense, np.asfortranarray),
        (DCSC, sp.csr_array),
        (BSR(2, 2), lambda P: sp.bsr_array(P, blocksize=(2, 2))),
    ],
    ids=["by columns", "fortran", "DCSC", "BSR"],
)
def test_out_for_other_result_formats(prepared, format, make):
    @sparse_kernel
    def double(A: CSR[i, j]) -> format[i, j]:
        return 2 * A

    out = prepared(double, A)(A, out=make(P))
    np.testing.assert_array_equal(out.toarray() if sp.issparse(out) else out, 2 * P)


def test_none_in_a_tuple_stands_for_a_new_result(prepared):
    y, M = np.zeros(4), A.copy()
    for out in ((y, M), (y, None), (None, M), (None, None)):
        found = prepared(both, A, X)(A, X, out=out)
        assert all(given is None or given is result for given, result in zip(out, found, strict=True))
        np.testing.assert_array_equal(found[0], P @ X)
        np.testing.assert_array_equal(found[1].toarray(), P * X)
    np.testing.assert_array_equal(prepared(spmv, A, X)(A, X, out=(None,)), P @ X)


@pytest.mark.parametrize(
    ("out", "error"),
    [
        (np.full(5, 9.0), ns.ShapeError),
        (np.full((4, 1), 9.0), ns.ShapeError),
        (np.full(4, 9), TypeError),
        (np.full(4, "9" * 40), TypeError),
        (np.full(4, 9, object), TypeError),
        (read_only(X), TypeError),
        (np.ma.masked_equal(X, 2), TypeError),
        ([9.0] * 4, TypeError),
        (sp.coo_array(X), TypeError),
        (ns.tensor(X, Dense), TypeError),
    ],
    ids=range(10),
)
def test_an_unfit_dense_out_is_untouched(prepared, out, error):
    before = state(out)
    with pytest.raises(error, match="out"):
        prepared(spmv, A, X)(A, X, out=out)
    assert state(out) == before


@pytest.mark.parametrize(
    ("out", "error"),
    [
        (sp.csr_array(Q), ns.ShapeError),
        (sp.csr_array(np.ones((4, 4))), ns.ShapeError),
        (sp.csr_array(P[:, ::-1]), ns.ShapeError),
        (sp.csr_array(P[::-1]), ns.ShapeError),
        (sp.csr_array((4, 4)), ns.ShapeError),
        (sp.csc_array(P.T), ns.ShapeError),
        (MATRICES["duplicates"](), ns.ShapeError),
        (edited(indptr=np.int32([0, 2, 900, 5, 6])), ns.FormatError),
        (edited(data=read_only), TypeError),
        (sp.lil_array(P), TypeError),
        (P.copy(), TypeError),
    ],
    ids=range(11),
)
def test_an_unfit_sparse_out_leaves_all_outs_untouched(prepared, out, error):
    before, y = state(out), np.full(4, 9.0)
    with pytest.raises(error, match="out"):
        prepared(add, A, A)(A, A, out=out)
    with pytest.raises(error, match="out"):
        prepared(both, A, X)(A, X, out=(y, out))
    assert state(out) == before
    assert y.tolist() == [9] * 4


def test_out_is_untouched_when_a_loop_fails(prepared):
    @sparse_kernel
    def gather(x: Dense[j], at: Dense[i]) -> tuple[Dense[i], Scalar]:
        return x[at[i]], x

    out = np.full(2, 9.0), np.full((), 9.0)
    with pytest.raises(IndexError):
        prepared(gather, X, np.array([0, 1]))(X, np.array([0, 4]), out=out)
    assert (out[0].tolist(), out[1]) == ([9, 9], 9)


def test_several_results_need_a_tuple():
    with pytest.raises(TypeError, match="tuple of 2"):
        both(A, X, out=np.zeros(4))


def test_outs_that_overlap_themselves_or_each_other_are_refused():
    @sparse_kernel
    def signs(x: Dense[i]) -> tuple[Dense[i], Dense[i]]:
        return x, -x

    room = np.zeros(8)
    for out in ((room[:4], room[3:7]), (np.lib.stride_tricks.as_strided(room, (4,), (0,)), None)):
        with pytest.raises(TypeError, match=r"out\[0\]"):
            signs(X, out=out)
    assert not room.any()
    signs(X, out=(room[::2], room[1::2]))
    np.testing.assert_array_equal(room.reshape(4, 2).T, [X, -X])
