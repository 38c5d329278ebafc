"""`out=` is written in place where nothing can refuse the call afterwards, and no overlap changes a result."""

import threading
import tracemalloc

import numpy as np
import pytest
import scipy.sparse as sp
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSC, CSR, Dense, Scalar, sparse_kernel

i, j, k = ns.indices("i j k")
SIDE = 30_000


@sparse_kernel
def update(y: Dense[i], A: CSR[i, j], x: Dense[j]) -> Dense[i]:
    return y + ns.sum(A * x, over=j)


@sparse_kernel
def scatter(A: CSC[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


@sparse_kernel
def shares(A: CSR[i, j]) -> CSR[i, j]:
    return A / ns.sum(A, over=j)


@sparse_kernel
def turn(z: Dense[i]) -> Dense[i]:
    return 1j * z


def band(side):
    return sp.diags_array([1.0, 2.0, 5.0], offsets=(-1, 0, 1), shape=(side, side), format="csr")


def peak_of(call):
    call()
    tracemalloc.start()
    call()
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak


def test_no_temporary_is_made():
    A, x, y, z = band(SIDE), np.arange(float(SIDE)), np.ones(SIDE), np.full(SIDE, 1 + 2j)
    B, out = A.copy(), np.empty(SIDE)
    assert peak_of(lambda: update(y, A, x, out=out)) < SIDE and (out == 1 + A @ x).all()
    assert peak_of(lambda: update(y, A, x, out=y)) < SIDE and (y == 1 + 2 * (A @ x)).all()
    assert peak_of(lambda: turn(z, out=z)) < SIDE and (z == -1 - 2j).all()
    assert peak_of(lambda: shares(A, out=B)) < 9 * SIDE  # it may keep the sums of the rows
    assert peak_of(lambda: shares(A, out=A)) < 9 * SIDE
    assert np.allclose(A.data, B.data) and B[[5]].data.tolist() == [1 / 8, 2 / 8, 5 / 8]


@pytest.mark.parametrize("workers", [None, 3])
@pytest.mark.parametrize(
    "body",
    [
        "y[i] + ns.sum(A[i, j] * y[j], over=j)",
        "y[i] + ns.sum(A[j, i] * x[j], over=j)",
        "A[j, i] * y[j]",
        "y[i] / ns.sum(y[j], over=j)",
        "y[i] - y[0]",
        "y[at[i]]",
        "x[i] + ns.select(y[i], i > 2)",
        "ns.sum(y[j] * (at[j] == i), over=j) + y[i]",
        "y[i] + A[i, i]",
    ],
)
def test_an_out_that_is_also_an_input_gives_the_same_result(body, workers):
    scope = {"ns": ns, "i": i, "j": j}
    head = "def f(y: ns.Dense, A: ns.CSR, x: ns.Dense[i], at: ns.Dense[i]) -> ns.Dense[i]"
    exec(f"{head}:\n    return {body}", scope)
    kernel, x, at = sparse_kernel(scope["f"]), np.arange(1.0, 10), np.arange(9)[::-1] // 2
    unsorted = band(9)[:, ::-1]
    with unjitted(workers):
        for A, y in ((band(9), x + 1), (unsorted, x + 1), (band(9), np.where(x == 4, np.inf, x))):
            expected = kernel(y, A, x, at)
            assert kernel(y, A, x, at, out=y) is y
            np.testing.assert_array_equal(y, expected)


def test_views_that_are_shifted_against_each_other():
    room = np.arange(10) * (1 + 0j)
    expected = 1j * room[:-1]
    turn(room[:-1], out=room[1:])
    np.testing.assert_array_equal(room[1:], expected)


def test_several_results_may_each_overwrite_what_the_other_reads():
    @sparse_kernel
    def step(x: Dense[i], y: Dense[i]) -> tuple[Dense[i], Dense[i], Scalar]:
        return x + y, x - y, x * y

    with unjitted(2):
        for swapped in (False, True):
            x, y = np.arange(6.0), np.ones(6)
            plus, minus, total = step(x, y, out=(y, x, None) if swapped else (x, y, None))
            assert (plus.tolist(), minus.tolist(), total) == ([1, 2, 3, 4, 5, 6], [-1, 0, 1, 2, 3, 4], 15)


@pytest.mark.parametrize("workers", [None, 2])
def test_a_fault_in_the_last_row_comes_before_the_first_write(workers):
    x, y, A = np.ones(12), np.full(12, 9.0), band(12)
    C, B = A.tocsc(), A.copy()
    with unjitted(workers):
        update(x, A, x), scatter(C, x), shares(A)
        A.indices[-1] = C.indices[-1] = 12
        for call in (lambda: update(y, A, x, out=y), lambda: scatter(C, x, out=y), lambda: shares(A, out=A)):
            with pytest.raises(ns.FormatError, match="is 12"):
                call()
    assert (y == 9).all() and (A.data == B.data).all()


def test_a_value_that_raises_leaves_out_alone():
    @sparse_kernel
    def power(x: Dense[i], n: Dense[i]) -> tuple[Dense[i], Dense[i]]:
        return x + 1, x**n

    x, out = np.arange(4), (np.full(4, 9), np.full(4, 9))
    with unjitted(2), pytest.raises(ValueError, match="negative"):
        power(x, np.array([1, 1, 1, -1]), out=out)
    assert (np.array(out) == 9).all()


def test_a_dirty_out_is_cleared_before_a_scatter():
    with unjitted(2):
        out = scatter(band(7).tocsc(), np.ones(7), out=np.full(7, np.nan))
    assert out.tolist() == [7, 8, 8, 8, 8, 8, 3]


def test_another_thread_keeps_its_operands_until_it_is_done():
    z, peaks = np.full(SIDE, 1 + 2j), []
    thread = threading.Thread(target=lambda: peaks.append(peak_of(lambda: turn(z, out=z))))
    thread.start()
    thread.join()
    assert peaks[0] >= z.nbytes and (z == -1 - 2j).all()
