"""Kernels and tensors inside a user's njit function."""

import gc
import multiprocessing
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal

import numsparse as ns
from numsparse import COO, CSC, CSR, Dense, Scalar, Sparse, sparse_kernel
from numsparse.njit.steps import schedule_of
from numsparse.runtime.jit.entry import RUNNER, WORKERS
from numsparse.runtime.threads.team import new_team

i, j, k = ns.indices("i j k")
rng = np.random.default_rng(0)
A0 = rng.random((9, 7)) * (rng.random((9, 7)) < 0.4)
A, x, y = ns.tensor(A0, CSR), rng.random(7), rng.random(9)


@sparse_kernel
def spmv(A: Sparse[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


@numba.njit(nogil=True)
def product(A, x):
    return spmv(A, x)


@pytest.fixture
def interpreted(monkeypatch):
    """The names of the kernels that Python was asked to call."""
    names, call = [], ns.Kernel.__call__
    monkeypatch.setattr(ns.Kernel, "__call__", lambda self, *a, **k: names.append(self.__name__) or call(self, *a, **k))
    return names


@pytest.fixture(scope="module")
def large():
    matrix = sp.random_array((20_000, 20_000), density=5e-4, format="csr", rng=0)
    return matrix, ns.tensor(matrix), np.random.default_rng(1).random(20_000)


def test_a_plain_plan_never_returns_to_the_interpreter(interpreted, large):
    matrix, tensor, vector = large
    assert_allclose(product(A, x), A0 @ x)
    assert_allclose(product(tensor, vector), matrix @ vector)
    assert not interpreted


def test_views_and_strided_arrays(interpreted):
    assert_allclose(product(A[7:0:-2, 1::2], x[1::2]), A0[7:0:-2, 1::2] @ x[1::2])
    assert not interpreted


def test_coordinate_lists_are_shared_out(interpreted, large):
    matrix, _, vector = large
    assert_allclose(product(ns.tensor(matrix, COO), vector), matrix @ vector)
    assert not interpreted


def test_empty_and_disagreeing_sizes():
    assert_array_equal(product(ns.tensor(np.zeros((3, 0)), CSR), np.zeros(0)), np.zeros(3))
    with pytest.raises(ns.ShapeError, match=r"spmv: j is 7 in A .* but 9 in x"):
        product(A, y)


def test_names_defaults_and_several_results(interpreted, large):
    @sparse_kernel
    def step(A: CSR[i, j], y: Dense[i], zeros: float = 2.0, *, np: int = 3) -> tuple[Dense[j], Scalar]:
        return zeros * A * y, np * y * y

    @numba.njit
    def calls(A, y):
        return step(y=y, A=A, np=5), step(A, y, 5)

    for matrix, tensor, vector in ((A0, A, y), large):
        for (first, second), (scale, count) in zip(calls(tensor, vector), [(2, 5), (5, 3)], strict=True):
            assert_allclose(first, scale * (vector @ matrix))
            assert_allclose(second, count * (vector @ vector))
    assert not interpreted


def test_a_matrix_result_keeps_its_dtype_and_takes_any_layout(interpreted):
    @sparse_kernel
    def spmm(A: CSR[i, j], B: Dense[j, k]) -> Dense[i, k]:
        return A * B

    B = np.asfortranarray(rng.random((7, 3), np.float32))
    result = numba.njit(lambda kernel, A, B: kernel(A, B))(spmm, ns.tensor(A0.astype("f4")), B)
    assert result.dtype == np.float32
    assert_allclose(result, A0 @ B, rtol=1e-5)
    assert not interpreted


def test_a_gather_out_of_range(interpreted):
    @sparse_kernel
    def take(x: Dense[j], places: Dense[i]) -> Dense[i]:
        return x[places[i]]

    run = numba.njit(lambda x, places: take(x, places))
    assert_array_equal(run(x, np.array([6, 0])), x[[6, 0]])
    assert not interpreted
    with pytest.raises(IndexError, match="take"):
        run(x, np.array([0, 7]))


def test_other_calls_take_the_ordinary_path(interpreted):
    @sparse_kernel
    def differences(x: Dense) -> tuple[Dense[i], Scalar]:
        return x[i + 1] - x[i], ns.any(x[i] > 2)

    @sparse_kernel
    def counted(a: int) -> Dense[i]:
        return a * i

    @numba.njit
    def calls(A, x, out):
        return differences(x), counted(2, sizes={"i": 3}), spmv(A, x, out=out)

    out = np.zeros(9)
    (steps, any_large), evens, written = calls(A, x, out)
    assert_allclose(steps, np.diff(x))
    assert any_large is False
    assert_array_equal(evens, [0, 2, 4])
    assert written is out
    assert_allclose(out, A0 @ x)
    assert interpreted == ["differences", "counted", "spmv"]


def test_another_format_is_converted_with_a_warning():
    by_rows = spmv.with_options(formats={"A": CSR})
    with pytest.warns(ns.EfficiencyWarning, match="CSC"):
        assert_allclose(numba.njit(lambda A, x: by_rows(A, x))(ns.tensor(A0, CSC), x), A0 @ x)


def test_mistakes_are_not_typing_errors():
    @sparse_kernel
    def double(A: CSR[i, j]) -> CSR[i, j]:
        return 2 * A

    for function, error, message in (
        (lambda A, x: double(A), TypeError, "Dense or Scalar"),
        (lambda A, x: spmv(A), TypeError, "missing the argument x"),
        (lambda A, x: spmv(A, x, z=1), TypeError, "unexpected keyword"),
        (lambda A, x: spmv(A, 1.0), TypeError, "x must be an ns.Tensor or a NumPy array"),
        (lambda A, x: spmv(x, x), ns.ShapeError, "A must have 2 axes"),
    ):
        with pytest.raises(error, match=message):
            numba.njit(function)(A, x)


def test_a_tensor_can_be_captured_returned_and_is_not_leaked():
    assert_allclose(numba.njit(lambda x: product(A, x))(x), A0 @ x)
    same = numba.njit(lambda T: (T, T.shape, T.ndim))
    tensor = ns.tensor(A0)
    assert same(tensor) == (tensor, (9, 7), 2)
    gc.collect()
    counts = sys.getrefcount(tensor), sys.getrefcount(tensor.packed.values)
    same(tensor)
    product(tensor, x)
    assert (sys.getrefcount(tensor), sys.getrefcount(tensor.packed.values)) == counts


def test_threads_and_prange_give_the_same_bits(large):
    _, tensor, vector = large

    @numba.njit(parallel=True)
    def many(A, x):
        compiled, ordinary = np.empty((4, len(x))), np.empty((4, len(x)))
        for n in numba.prange(4):
            compiled[n] = product(A, x)
            spmv(A, x, out=ordinary[n])
        return compiled, ordinary

    expected = product(tensor, vector)
    with ThreadPoolExecutor(4) as threads:
        results = list(threads.map(lambda _: product(tensor, vector), range(16)))
    compiled, ordinary = many(tensor, vector)
    assert_array_equal([*results, *compiled], [expected] * 20)
    assert_allclose(ordinary, [expected] * 4)


@pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS == 1, reason="needs a second thread")
def test_an_error_inside_prange_is_not_silent(recwarn):
    @numba.njit(parallel=True)
    def last_one_fails(A, x):
        total = 0.0
        for n in numba.prange(2):
            total += product(A, x[n:])[0]
        return total

    try:
        last_one_fails(A, x)
        report = recwarn.pop(RuntimeWarning).message
    except SystemError as error:
        report = error.__cause__
    assert "j is 7 in A" in str(report)


def test_large_work_goes_to_the_threads():
    schedule = numba.njit(lambda work: schedule_of(new_team(work, 1, 0, 0, False, False)))
    assert schedule(1e2)[WORKERS] == 1
    assert schedule(1e7)[WORKERS] == numba.get_num_threads()
    assert bool(schedule(1e7)[RUNNER]) == (numba.get_num_threads() > 1)


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_stays_off_its_parents_threads(large):
    _, tensor, vector = large
    expected = product(tensor, vector)
    child = multiprocessing.get_context("fork").Process(
        target=lambda: assert_array_equal(product(tensor, vector), expected)
    )
    child.start()
    child.join(60)
    assert child.exitcode == 0
