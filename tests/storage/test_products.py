"""A Tensor as an operator: `@`, `T.T`, `T.conj()` and SciPy's solvers."""

import gc
import pickle
import weakref

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import linalg
from support.unjitted import unjitted

import numsparse as ns
from numsparse import BSR, COO, CSC, CSF, CSR, DCSC, DCSR, DIA, SELL, Dense, Format

FORMATS = [CSR, COO, DCSR, BSR(2, 3), DIA, SELL, Dense, Format("compressed", "dense", order=(1, 0))]
pytestmark = pytest.mark.filterwarnings("error::numsparse.EfficiencyWarning")


def sample(*shape, dtype=float):
    rng = np.random.default_rng(shape)
    values = rng.integers(1, 100, shape) + (1j * rng.integers(1, 9, shape) if np.dtype(dtype).kind == "c" else 0)
    return (values * (rng.random(shape) < 0.6)).astype(dtype)


def same(found, expected):
    found = found.toarray() if hasattr(found, "toarray") else found
    np.testing.assert_array_equal(found, expected, strict=True)


M = sample(8, 6)
SYSTEM = sample(20, 20) / 100 + 20 * np.eye(20)


@pytest.fixture
def interpreted():
    with unjitted():
        yield


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_products_with_arrays_both_ways_round(format, interpreted):
    T = ns.tensor(M, format)
    for A, a in ((T, M), (T.T, M.T), (T[::-1, 1::2].T, M[::-1, 1::2].T)):
        for right in (sample(a.shape[1]), sample(a.shape[1], 1), sample(a.shape[1], 2)):
            same(A @ right, a @ right)
    for left in (sample(8), sample(1, 8), sample(2, 8)):
        same(left @ T, left @ M)


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_the_transpose_reads_the_same_arrays(format):
    T = ns.tensor(M, format)
    assert T.T is T.T and np.shares_memory(T.T.values, T.values) and T.T.T.format == T.format
    for found in (T.T, T.T.to_scipy(), ns.tensor(T.T, CSR), pickle.loads(pickle.dumps(T.T))):
        same(found, M.T)
    same(T.T[1::2, ::-1], M.T[1::2, ::-1])
    same(T.T.with_values(2 * T.values), 2 * M.T)


def test_the_formats_of_transposes():
    assert [ns.tensor(M, format).T.format for format in (CSR, CSC, DCSR)] == [CSC, CSR, DCSC]
    assert [ns.tensor(M, format).T.to_scipy().format for format in (BSR(2, 3), DIA, COO)] == ["bsr", "dia", "coo"]
    assert repr(ns.tensor(M, SELL).T).startswith("<transposed SELL Tensor of shape (6, 8)")


def test_a_transposed_tensor_is_freed_without_the_collector():
    T = ns.tensor(M)
    values = weakref.ref(T.T.T.packed.values)
    gc.disable()
    try:
        del T
        assert values() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("shape", [(), (5,), (2, 3, 4)], ids=str)
@pytest.mark.parametrize("format", [CSF, COO, Dense], ids=str)
def test_any_rank_is_transposed_and_conjugated(shape, format):
    array = sample(*shape, dtype=complex)
    T = ns.tensor(array, format)
    same(T.conj().T, array.conj().T)
    same(T, array)


def test_the_adjoint(interpreted):
    array, x = sample(8, 6, dtype=np.complex64), sample(8, dtype=np.complex64)
    T = ns.tensor(array, SELL)
    for right in (x, x[:, None], np.stack([x, 2 * x], 1), x.real):
        same(T.rmatvec(right), array.conj().T @ right)
    same(T[::2].conj(), array[::2].conj())
    assert (real := ns.tensor(M)).conj() is real


@pytest.mark.parametrize(
    "left, right", [("?", "?"), ("i1", "i1"), ("u1", "i2"), ("i4", "f4"), ("f4", "c8"), ("f4", ">f8")]
)
def test_dtypes_are_numpys(left, right, interpreted):
    array, x = sample(8, 6, dtype=left), sample(6, dtype=right)
    same(ns.tensor(array) @ x, array @ x)


def test_vectors_lists_and_stacks(interpreted):
    v, stack = sample(6), sample(2, 6, 3)
    T, V = ns.tensor(M), ns.tensor(v)
    assert type(V @ V) is np.float64 and V @ V == V @ v == v @ V == v @ v
    for found, expected in ((T @ V, M @ v), (V @ T.T, M @ v), (M @ V, M @ v), (T @ v.tolist(), M @ v)):
        same(found, expected)
    same(T @ stack, M @ stack)
    same(T @ ns.tensor(stack), M @ stack)
    same(ns.tensor(M[:, :0]) @ v[:0], np.zeros(8))


def test_sparse_products_are_tensors_unless_scipy_has_a_side(interpreted):
    T, A = ns.tensor(M), sp.csr_array(M.T)
    for format, kept in ((CSR, CSR), (CSC, CSC), (DCSR, DCSR), (SELL, CSR)):
        found = ns.tensor(M, format) @ T.T
        assert found.format == kept
        same(ns.Tensor.from_arrays(kept, found.shape, found.arrays, found.values), M @ M.T)
    for found, kind in ((T @ A, sp.csr_array), (T @ sp.coo_matrix(A), sp.csr_matrix), (A.T @ T.T, sp.csc_array)):
        assert type(found) is kind
        same(found, M @ M.T)


@pytest.mark.parametrize(
    "other, error, message",
    [
        (np.ones(8), ns.ShapeError, r"\(8, 6\) and \(8,\).* 6 on the left, but 8"),
        (np.ones((5, 1)), ns.ShapeError, r"\(8, 6\) and \(5, 1\)"),
        (sp.eye_array(5), ns.ShapeError, r"\(8, 6\) and \(5, 5\)"),
        (2.0, ns.ShapeError, "each side needs an axis"),
        (np.array(list("abcdef")), TypeError, "operand of @ has dtype <U1"),
        (np.ma.masked_equal(np.arange(6), 2), TypeError, "masked"),
        (None, TypeError, "unsupported operand"),
    ],
)
def test_bad_operands(other, error, message):
    with pytest.raises(error, match=message):
        ns.tensor(M) @ other


def test_numpy_still_refuses_to_make_it_dense():
    T, x = ns.tensor(M), M.copy()
    for attempt in (
        np.asarray,
        np.exp,
        np.add.reduce,
        x.__add__,
        x.__eq__,
        x.__iadd__,
        x.dot,
        sp.csr_array(M).multiply,
    ):
        with pytest.raises(TypeError, match="not made dense"):
            attempt(T)
    with pytest.raises(TypeError, match="write x = x @ T"):
        x @= ns.tensor(np.eye(6))
    same(x, M)


@pytest.mark.parametrize("solver", ["cg", "gmres", "bicgstab", "minres"])
def test_solvers_take_it_as_matrix_and_preconditioner(solver):
    array, b = SYSTEM + SYSTEM.T, sample(20)
    inverse = ns.tensor(np.diag(1 / array.diagonal()))
    solution, status = getattr(linalg, solver)(ns.tensor(array), b, rtol=1e-13, M=inverse)
    assert status == 0
    np.testing.assert_allclose(solution, np.linalg.solve(array, b), atol=1e-9)


def test_least_squares_and_spectra():
    array, b = SYSTEM + SYSTEM.T, sample(20)
    T, tall, largest = ns.tensor(array), ns.tensor(SYSTEM[:, :9]), np.linalg.eigvalsh(array)[-1]
    for solver in (linalg.lsqr, linalg.lsmr):
        found = solver(tall, b, atol=1e-14, btol=1e-14)[0]
        np.testing.assert_allclose(found, np.linalg.lstsq(SYSTEM[:, :9], b)[0], atol=1e-9)
    np.testing.assert_allclose(linalg.svds(tall, 1, rng=0)[1], np.linalg.norm(SYSTEM[:, :9], 2))
    for found in (linalg.eigsh(T, 1), linalg.eigs(T, 1), linalg.lobpcg(T, np.ones((20, 1)), maxiter=100)):
        np.testing.assert_allclose(found[0], largest)


def test_what_scipy_takes_beside_plain_products():
    array, b = SYSTEM + SYSTEM.T, sample(20)
    T, whole = ns.tensor(array), array.astype(np.int64)
    wrapped, other = linalg.aslinearoperator(T), linalg.aslinearoperator(SYSTEM)
    with unjitted():
        np.testing.assert_allclose(whole @ linalg.tfqmr(ns.tensor(whole), b, rtol=1e-12)[0], b, atol=1e-6)
        for found in (T @ other, wrapped @ other):
            np.testing.assert_allclose(found @ b, array @ SYSTEM @ b)
        np.testing.assert_allclose(T.astype(complex).rmatmat(other) @ b, array @ SYSTEM @ b)
        with pytest.warns(UserWarning, match="dense eigensolver"):
            np.testing.assert_allclose(linalg.lobpcg(wrapped, sample(20, 5))[0], np.linalg.eigvalsh(array)[:-6:-1])
        small = array / array.max()
        T = ns.tensor(small)
        found = linalg.expm_multiply(linalg.aslinearoperator(T), b, traceA=T.diagonal().sum())
        np.testing.assert_allclose(found, linalg.expm_multiply(small, b))
    for misfit in (T[:, :3], ns.tensor(b)):
        with pytest.raises(ns.ShapeError, match="shape"):
            misfit @ other


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_casts_and_diagonals(format):
    array = sample(6, 6)
    T = ns.tensor(array, format)
    assert T.astype(float) is T
    same(T[1:].astype("int8"), array[1:].astype("int8"))
    with unjitted():
        same(T.diagonal(), array.diagonal())
        for k in (-9, -2, 0, 3):
            same(T.astype("int8")[1:].diagonal(k), array[1:].astype("int8").diagonal(k))


def test_a_cast_or_diagonal_that_cannot_be():
    with pytest.raises(TypeError, match="astype has dtype object"):
        ns.tensor(M).astype(object)
    with pytest.raises(ns.ShapeError, match="for a matrix"):
        ns.tensor(sample(6)).diagonal()


def test_inside_njit():
    same(numba.njit(lambda x, T: x @ T)(sample(6), ns.tensor(M).T), M @ sample(6))
