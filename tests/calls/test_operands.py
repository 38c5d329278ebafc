"""Operands as people hold them, on a kernel's first call and on later ones, which take the fast path."""

import copy
import pickle
import warnings

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from numba.core import event
from support.operands import (
    LAYOUTS,
    MATRICES,
    SCIPY_FORMATS,
    P,
    Q,
    X,
    add,
    arrays_of,
    dot,
    each_array,
    edited,
    i,
    j,
    read_only,
    spmv,
    squares,
    state,
    strided,
)

import numsparse as ns
from numsparse import BSR, COO, CSC, CSR, Dense, sparse_kernel

pytestmark = pytest.mark.filterwarnings("ignore::numsparse.EfficiencyWarning")


@sparse_kernel
def scale(x: Dense[i], factor: float, negate: bool = False) -> Dense[i]:
    return ns.where(negate, -x, x) * factor


VECTORS = {
    **{layout.__name__: lambda layout=layout: layout(X) for layout in LAYOUTS},
    "list": X.tolist,
    "tuple": lambda: tuple(X),
    "column matrix": lambda: sp.csr_matrix(np.diag(X)).sum(1),
    "row matrix": lambda: sp.csr_matrix(np.diag(X)).sum(0),
    "float16": lambda: X.astype(np.float16),
    "empty mask": lambda: np.ma.array(X),
    "series": lambda: pd.Series(X, index=list("dcba")),
    "nullable series": lambda: pd.Series(X, dtype="Float64"),
    "nullable array": lambda: pd.array(X, dtype="Float64"),
    "sparse series": lambda: pd.Series(X).astype(pd.SparseDtype(float, 0)),
    "1-D csr": lambda: sp.csr_array(X),
    "1-D coo": lambda: sp.coo_array(X),
    "1-D dok": lambda: sp.dok_array(X),
}
UNUSABLE = {
    "masked": (lambda: np.ma.masked_equal(X, 2), "filled"),
    "masked in a list": (lambda: list(np.ma.masked_equal(X, 2)), "filled"),
    "date column": (lambda: pd.DataFrame({"a": X, "b": pd.to_datetime(X)}), "select_dtypes"),
    "text": (lambda: X.astype(str), "astype"),
    "object": (lambda: X.astype(object), "astype"),
    "dates": (lambda: X.astype(int).astype("M8[s]"), "astype"),
    "none": (lambda: None, "NumPy"),
    "dict": (lambda: {0: 1.0}, "NumPy"),
    "ragged": (lambda: [1.0, [2.0], 3.0, 4.0], "NumPy"),
    "missing": (lambda: pd.Series([1, None, 3, 4], dtype="Int64"), "fillna"),
    "missing in an array": (lambda: pd.array([1, None, 3, 4], dtype="Int64"), "fillna"),
    "nan fill": (lambda: pd.Series(pd.arrays.SparseArray(X)), "SparseDtype"),
}


def first_and_later(kernel, *clean):
    """A kernel that was never called, twice, and then one that clean arguments have prepared."""
    fresh, warm = kernel.with_options(), kernel.with_options()
    warm(*clean)
    assert warm.caller.ready
    return fresh, fresh, warm


@pytest.mark.parametrize("name", MATRICES)
def test_a_matrix_gives_the_result_of_a_clean_one(name):
    A, B = MATRICES[name](), sp.csr_array(Q)
    before = state(A)
    for kernel in first_and_later(spmv, sp.csr_array(P), X):
        np.testing.assert_array_equal(kernel(A, X), P @ X)
    for kernel in first_and_later(squares, (sp.coo_array if "coo" in name else sp.csr_array)(P)):
        np.testing.assert_array_equal(kernel(A), (P**2).sum(1))
    for kernel in first_and_later(add, sp.csr_array(P), B):
        total = kernel(A, B)
        np.testing.assert_array_equal(total.toarray(), P + Q)
        assert total.indices.tolist() == [0, 1, 2, 0, 1, 2, 3, 0]
    assert state(A) == before


@pytest.mark.parametrize("name", VECTORS)
def test_a_vector_gives_the_result_of_a_clean_one(name):
    x = VECTORS[name]()
    before = state(x)
    for kernel in first_and_later(spmv, sp.csr_array(P), X):
        np.testing.assert_array_equal(kernel(sp.csr_array(P), x), P @ X)
    for kernel in first_and_later(dot, sp.coo_array(X), X):
        assert kernel(x, X) == X @ X
    assert state(x) == before


@pytest.mark.parametrize("change", [read_only, strided])
def test_read_only_and_strided_arrays_compile_nothing_new(change):
    spmv(sp.csr_array(P), X)
    with event.install_recorder("numba:compile") as compiles:
        np.testing.assert_array_equal(spmv(each_array(change), change(X.copy())), P @ X)
    assert not compiles.buffer


@pytest.mark.parametrize("name", UNUSABLE)
def test_an_unusable_operand_is_named_with_its_cure(name):
    make, cure = UNUSABLE[name]
    for kernel in first_and_later(spmv, sp.csr_array(P), X):
        with pytest.raises(TypeError, match=f"spmv: x .*{cure}"):
            kernel(sp.csr_array(P), make())


@pytest.mark.skipif(np.dtype(np.longdouble).itemsize == 8, reason="longdouble is float64 here")
def test_longdouble_is_refused():
    with pytest.raises(TypeError, match=r"A has dtype float\d+.*astype"):
        spmv(sp.csr_array(P.astype(np.longdouble)), X)


def test_the_cure_for_a_nan_fill_works():
    x = pd.Series(pd.arrays.SparseArray([1, np.nan, 3, np.nan]))
    assert dot(x.astype(pd.SparseDtype(float, 0)).fillna(0), X) == 10


@pytest.mark.parametrize("kind", [sp.csr_array, sp.coo_array])
def test_a_mask_on_stored_values_is_never_dropped(kind):
    for kernel in first_and_later(squares, kind(P)):
        with pytest.raises(TypeError, match="masked"):
            kernel(edited(kind, data=lambda a: np.ma.masked_equal(a, 2)))


def test_memory_mapped_arrays_are_read_in_place(tmp_path):
    names = (tmp_path / f"{n}.npy" for n in range(9))

    def mapped(array):
        np.save(path := next(names), array)
        return np.load(path, mmap_mode="r")

    A, x = each_array(mapped), mapped(X)
    for kernel in first_and_later(spmv, sp.csr_array(P), X):
        np.testing.assert_array_equal(kernel(A, x), P @ X)
    assert all(map(np.shares_memory, arrays_of(A), (A.indptr, A.indices, A.data)))


def test_nothing_is_remembered_about_an_operand():
    A = sp.csr_array(P)
    for _ in range(2):
        add(A, A)
    A.indices[:2], A.data[:2] = [2, 0], [20, 10]
    assert add(A, A)[[0]].toarray().tolist() == [[20, 0, 40, 0]]
    A.indices[0] = 4
    with pytest.raises(ns.FormatError):
        add(A, A)


def test_a_one_dimensional_csr_array_is_checked_on_every_call():
    v, kernel = sp.csr_array(X), dot.with_options()
    assert kernel(v, X) == kernel(v, X) == 30
    v.indptr[1] = 10**6
    with pytest.raises(ns.FormatError, match="indptr"):
        kernel(v, X)


def test_a_huge_coordinate_list_with_narrow_indices():
    @sparse_kernel
    def square(A: COO[i, j]) -> COO[i, j]:
        return A**2

    A = sp.coo_array(([1.0, 2, 3], ([5, 1, 5], [7, 2, 7])), shape=(2**40, 2**40))
    A.coords = tuple(column.astype(np.int32) for column in A.coords)
    for _ in range(2):
        found = square(A)
        assert (found.shape, found.coords[0].tolist(), found.data.tolist()) == (A.shape, [1, 5], [4, 16])


@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (0, 0), (3, 3)])
@pytest.mark.parametrize("name", SCIPY_FORMATS)
def test_matrices_without_entries(name, shape):
    A = getattr(sp, f"{name}_array")(shape)
    assert spmv(A, np.ones(shape[1])).tolist() == [0] * shape[0]
    assert (add(A, A).shape, add(A, A).nnz) == (shape, 0)


def test_a_conversion_warns_on_every_call_and_the_declared_format_never():
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        spmv(edited(indices=strided), X)
    for _ in range(2):
        with pytest.warns(ns.EfficiencyWarning, match=r"A is CSC but is declared CSR.*ns\.tensor"):
            spmv(sp.csc_array(P), X)


def test_scalars_are_judged_alike_on_every_call():
    kernel = scale.with_options()
    for factor in (2, 2.0, np.float32(2), np.int64(2), np.array(2.0), np.uint8(2)):
        for _ in range(2):
            np.testing.assert_array_equal(kernel(X, factor, 1), -2 * X)
    assert kernel(X, 2**70, False)[0] == 2.0**70
    for factor, negate in ((2, 2), (10**400, False), (2j, False), ("2", False), (X, False)):
        with pytest.raises(TypeError, match=r"scale: (factor|negate)"):
            kernel(X, factor, negate)


def test_matrix_classes_come_back_only_if_all_arguments_are():
    for _ in range(2):
        assert type(add(sp.csr_matrix(P), sp.csr_matrix(Q))) is sp.csr_matrix
        assert type(add(sp.csr_matrix(P), sp.csr_array(Q))) is sp.csr_array


@pytest.mark.parametrize("format", [CSR, CSC, COO, BSR(2, 2), Dense], ids=str)
def test_results_own_their_memory_and_work_as_usual(format):
    @sparse_kernel
    def same(A: format[i, j]) -> format[i, j]:
        return A

    held = ns.tensor(P, format)
    usual = P.copy() if format is Dense else held.to_scipy()
    for A in (usual, usual, held, held):
        found = same(A)
        assert not any(np.shares_memory(a, b) for a in arrays_of(found) for b in arrays_of(A))
        assert all(array.flags.writeable for array in arrays_of(found))
        assert type(found) is type(usual)
        if format is not Dense:
            assert found.has_canonical_format
            for twin in (copy.deepcopy(found), pickle.loads(pickle.dumps(found)), found.T.T, found.tolil()):
                np.testing.assert_array_equal((twin @ twin).toarray(), P @ P)
            found *= 2
            found.eliminate_zeros()
            found = found.tocsr()
            found.resize((5, 5))
            found.check_format(full_check=True)
            assert found.sum() == 2 * P.sum()
