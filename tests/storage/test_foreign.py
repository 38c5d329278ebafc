"""Operands from pydata/sparse and PyTorch."""

import subprocess
import sys

import numpy as np
import pytest
from support.operands import P, X, arrays_of, dot, spmv, squares

import numsparse as ns

pytestmark = pytest.mark.filterwarnings("ignore::numsparse.EfficiencyWarning", "ignore:.*[Ss]parse.*:UserWarning")
ROWS, COLUMNS = np.nonzero(P)
VALUES = P[ROWS, COLUMNS]


@pytest.fixture
def sparse():
    return pytest.importorskip("sparse")


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def assert_reads_as_p(A):
    for _ in range(2):
        np.testing.assert_array_equal(spmv(A, X), P @ X)
        np.testing.assert_array_equal(squares(A), (P**2).sum(1))


def gcxs(sparse, array, major):
    """Built by hand, since the library's own conversions take seconds to compile."""
    minor = [axis for axis in range(array.ndim) if axis not in major]
    rows = array.transpose(*major, *minor).reshape(np.prod([array.shape[axis] for axis in major]), -1)
    pos = np.cumsum([0, *np.count_nonzero(rows, axis=1)])
    return sparse.GCXS((rows[rows != 0], np.nonzero(rows)[1].copy(), pos), shape=array.shape, compressed_axes=major)


def test_pydata_coo_is_read_in_place(sparse):
    A = sparse.COO(np.array([ROWS, COLUMNS]), VALUES, shape=P.shape, sorted=True, has_duplicates=False)
    assert_reads_as_p(A)
    assert all(map(np.shares_memory, arrays_of(A)[1:], (A.coords, A.coords, A.data)))


@pytest.mark.parametrize("axis", [0, 1])
def test_pydata_gcxs_is_read_in_place(sparse, axis):
    A = gcxs(sparse, P, (axis,))
    assert_reads_as_p(A)
    assert all(map(np.shares_memory, arrays_of(A), (A.indptr, A.indices, A.data)))


@pytest.mark.parametrize("major", [(0,), (2,), (0, 2), (1, 2)])
def test_pydata_gcxs_with_three_axes_is_checked(sparse, major):
    array = np.arange(24.0).reshape(2, 3, 4) % 5
    A = gcxs(sparse, array, major)
    np.testing.assert_array_equal(ns.tensor(A).toarray(), array)
    A.indptr[1] = 10**9
    with pytest.raises(ns.FormatError, match="indptr"):
        ns.tensor(A)


def test_pydata_dok_and_vectors(sparse):
    assert_reads_as_p(sparse.DOK.from_numpy(P))
    v = sparse.COO.from_numpy(P[2])
    assert dot(v, X) == dot(sparse.GCXS(v), X) == P[2] @ X


def test_pydata_fill_values_are_refused(sparse):
    with pytest.raises(TypeError, match=r"A has the fill value 1.*todense"):
        spmv(sparse.COO.from_numpy(P, fill_value=1.0), X)


def test_torch_tensors_are_read_in_place(torch):
    dense = torch.tensor(P)
    for A in (dense, dense.to_sparse_coo(), dense.to_sparse_csr(), dense.to_sparse_csc()):
        assert_reads_as_p(A)
        assert np.shares_memory(arrays_of(A)[-1], (A if A is dense else A.values()).numpy())
    A = dense.to_sparse_csr()
    assert all(map(np.shares_memory, arrays_of(A), (A.crow_indices().numpy(), A.col_indices().numpy())))


def test_untidy_torch_tensors(torch):
    coords = np.array([ROWS, COLUMNS])
    assert_reads_as_p(torch.sparse_coo_tensor(np.tile(coords, 2), np.tile(VALUES / 2, 2), P.shape))
    assert_reads_as_p(torch.tensor(P.T.copy()).T)
    assert ns.tensor(torch.tensor(X, dtype=torch.bfloat16)).toarray().tolist() == X.tolist()
    assert ns.tensor(torch.tensor([1j, 2]).conj()).toarray().tolist() == [-1j, 2]


def test_unusable_torch_tensors_are_named_with_their_cure(torch):
    for A, cure in (
        (torch.tensor(P, requires_grad=True), r"A\.detach"),
        (torch.empty(4, 4, device="meta"), r"A\.cpu"),
        (torch.tensor(P).to_sparse(1), "COO, CSR or CSC"),
        (torch.tensor(P).to_sparse_bsr((2, 2)), "COO, CSR or CSC"),
    ):
        with pytest.raises(TypeError, match=cure):
            spmv(A, X)


def test_no_optional_library_is_imported_for_the_user():
    script = (
        "import sys, numsparse as ns; ns.tensor([[1.0]], ns.Dense)\n"
        "print(*{'torch', 'sparse', 'pandas', 'dask', 'matplotlib'} & set(sys.modules))"
    )
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, check=True).stdout.strip() == b""
