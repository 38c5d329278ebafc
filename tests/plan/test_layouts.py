"""Dense operands and results in other layouts, and lists of coordinates that become rows."""

import re

import numpy as np
import pytest
import scipy.sparse as sp
from support.checks import i, j, k
from support.forcing import forced
from support.unjitted import unjitted

import numsparse as ns
from numsparse.calls import probes
from numsparse.lower import host
from numsparse.notation.program import Definition
from numsparse.plan.search.cost import CostModel
from numsparse.runtime import strided as strided_copies
from numsparse.storage import strided

RNG = np.random.default_rng(0)
A = sp.random_array((40, 40), density=0.3, format="csr", rng=RNG)
WHOLE = RNG.random((80, 32))
ARRAYS = {
    "plain": WHOLE[:40],
    "fortran": np.asfortranarray(WHOLE[:40]),
    "rows": WHOLE[::2],
    "columns": WHOLE[:40, 3:11],
    "backwards": WHOLE[:39:-1, ::-3],
    "fortran columns": np.asfortranarray(WHOLE)[1::2, :9],
    "broadcast rows": np.broadcast_to(WHOLE[0], (40, 32)),
    "broadcast columns": np.broadcast_to(WHOLE[:40, :1], (40, 5)),
}
AT_SCALE = {"measured": True, "thresholds": {"launch": 0.0}}


def product(A: ns.CSR, X: ns.Dense) -> ns.Dense[i, k]:
    return A[i, j] * X[j, k]


def turned(A: ns.CSR, X: ns.Dense) -> ns.Dense[k, j]:
    return X[i, k] * A[i, j]


def from_the_left(Y: ns.Dense, A: ns.CSR) -> ns.Dense[k, j]:
    return Y[k, i] * A[i, j]


def picked(X: ns.Dense, rows: ns.Dense) -> ns.Dense[i, k]:
    return X[rows[i], k]


def square(X: ns.Dense) -> ns.Dense[i, j]:
    return X[i, k] * X[j, k]


def unchanged(X: ns.Dense) -> tuple[ns.Dense[k, i], ns.Dense[k, i]]:
    return X[i, k], X[i, k]


@pytest.fixture
def at_any_size(monkeypatch):
    for module in (strided, probes):
        monkeypatch.setattr(module, "FEWEST_IN_PLACE", 1)


def copies(kernel, *arguments):
    return [copy.name for launch in kernel.variant_for(*arguments)[0].plan.launches for copy in launch.copies]


@pytest.mark.usefixtures("at_any_size")
@pytest.mark.parametrize("knobs", [{}, AT_SCALE])
@pytest.mark.parametrize("name", ARRAYS)
def test_any_layout_gives_the_right_values_on_the_fast_path(name, knobs):
    X, rows = ARRAYS[name], np.array([7, 0, 39])
    cases = [(product, (A, X), A @ X), (turned, (A, X), X.T @ A), (from_the_left, (X.T, A), X.T @ A)]
    cases += [(picked, (X, rows), X[rows]), (square, (X[:6],), X[:6] @ X[:6].T)]
    with forced(knobs), unjitted(workers=2):
        for function, arguments, expected in cases:
            kernel = ns.sparse_kernel(function)
            found = kernel(*arguments)
            assert found.flags.c_contiguous and np.allclose(found, expected)
            assert kernel.caller.ready[kernel.caller.probe(arguments, {})[0]]
        first, second = ns.sparse_kernel(unchanged)(X)
    assert np.array_equal(first, X.T) and np.array_equal(second, X.T)
    assert not (np.may_share_memory(first, second) or np.may_share_memory(first, X))


def test_a_large_array_is_copied_only_where_the_loops_come_back_to_it():
    B, X = sp.random_array((5000, 5000), density=0.003, format="csr", rng=RNG), np.zeros((5000, 32))
    assert copies(ns.sparse_kernel(product), B, X) == []
    assert copies(ns.sparse_kernel(product), B, np.asfortranarray(X)) == ["X_T"]
    assert copies(ns.sparse_kernel(product), B, X[:, ::2]) == ["X_copy"]
    assert copies(ns.sparse_kernel(product), B[:10], np.asfortranarray(X)) == []
    assert copies(ns.sparse_kernel(picked), X[:, ::2], np.arange(100)) == []
    assert copies(ns.sparse_kernel(from_the_left), X.T, B) == ["t_T"]
    assert copies(ns.sparse_kernel(from_the_left), X.T.copy(), B) == ["Y_T", "t_T"]


def test_a_kept_copy_is_never_a_result_or_an_argument(monkeypatch):
    monkeypatch.setattr(strided_copies, "_FEWEST_BLOCKED", 1)
    operands = [RNG.random((32, 40)) for _ in range(3)]
    expected = [Y @ A for Y in operands]
    with forced(AT_SCALE), unjitted():
        kernel = ns.sparse_kernel(from_the_left)
        found = [kernel(Y, A) for Y in operands]
        assert kernel.variant_for(operands[0], A)[0].source.text.count("keep_spare(") == 2
    assert all(map(np.allclose, found, expected)) and all(map(np.allclose, (Y @ A for Y in operands), expected))


def test_small_arrays_and_integers_are_copied_at_once():
    large = np.zeros((2, strided.FEWEST_IN_PLACE // 2)).T
    assert strided.as_it_lies(large) and not strided.as_it_lies(large[1:]) and not strided.as_it_lies(large.astype(int))


def test_a_list_with_duplicates_is_added_up_before_a_map_and_twice_for_two_results():
    @ns.sparse_kernel
    def as_rows(B: ns.COO) -> tuple[ns.CSR[i, j], ns.CSR[i, j], ns.CSC[i, j], ns.CSR[j, i]]:
        return B[i, j], B[i, j], B[i, j] ** 2, B[i, j]

    B = sp.coo_array((RNG.random(50), RNG.integers(0, 6, (2, 50), np.int32)), shape=(6, 9))
    with unjitted(workers=2):
        first, second, squares, swapped = as_rows(B)
        for found, expected in zip((first, second, squares, swapped.T), (1, 1, 2, 1), strict=True):
            assert found.nnz == B.tocsr().nnz and np.allclose(found.toarray(), B.toarray() ** expected)
        assert not np.may_share_memory(first.data, second.data)
        B.coords[1][3] = 9
        with pytest.raises(ns.FormatError, match=r"B.coords\[1\]\[3\] is 9"):
            as_rows(B)


@pytest.mark.parametrize("workers", [None, 2])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_list_that_is_tested_in_its_loop_leaves_out_unchanged(axis, workers):
    @ns.sparse_kernel
    def matvec(B: ns.COO, x: ns.Dense) -> ns.Dense[i]:
        return B[i, j] * x[j]

    B, x, out = A.tocoo(copy=True), WHOLE[:40, 0].copy(), np.zeros(40)
    with unjitted(workers):
        for _ in range(2):
            assert np.allclose(matvec(B, x, out=out), A @ x)
        B.coords[axis][-1], out[:] = 40, 7
        for given in (None, out):
            with pytest.raises(ns.FormatError, match=rf"B.coords\[{axis}\]"):
                matvec(B, x, out=given)
    assert (out == 7).all()


@pytest.mark.usefixtures("at_any_size")
@pytest.mark.filterwarnings("ignore::numsparse.EfficiencyWarning")
@pytest.mark.parametrize("declared", [ns.Format("dense", "dense"), ns.Format("dense", "dense", order=(1, 0)), ns.CSR])
def test_later_calls_agree_with_the_first_whatever_format_is_declared(declared):
    @ns.sparse_kernel
    def row_sums(X: declared[i, k]) -> ns.Dense[i]:
        return X

    with unjitted():
        for X in (*ARRAYS.values(), *ARRAYS.values()):
            assert np.allclose(row_sums(X), X.sum(axis=1))


def test_a_temporary_with_two_copies_is_kept_once(monkeypatch):
    def both_ways(A: ns.CSR, Y: ns.Dense) -> ns.Dense[i, k]:
        T = ns.let(ns.Dense[i, j, k], Y[i, j, k] + 1)
        return A[i, j] * T[k, i, j] * T[i, k, j]

    monkeypatch.setattr(CostModel, "copying", lambda *_: 0.0)
    monkeypatch.setattr(host, "Intermediate", Definition)  # as if the planner had made T
    with forced(AT_SCALE):
        source = ns.sparse_kernel(both_ways).variant_for(A, np.zeros((40, 40, 40)))[0].source.text
    kept = re.findall(r"keep_spare\((\w+)", source)
    assert len(kept) == len(set(kept)) == 3
