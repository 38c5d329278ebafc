"""`ns.sweep`, against loops in Python."""

import pickle

import numba
import numpy as np
import pytest
import scipy.linalg
import scipy.sparse as sp
from support.checks import both
from support.forcing import forced
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, Sparse, sparse_kernel

i, j, k, m = ns.indices("i j k m")
RNG = np.random.default_rng(0)
M = RNG.random((9, 9)) * (RNG.random((9, 9)) < 0.6) + 9 * np.eye(9)
A, B, V = sp.csr_array(M), RNG.random((9, 5)), RNG.random(9)


@pytest.fixture(autouse=True)
def in_python(request):
    if "compiled" in request.node.name:
        yield
    else:
        with unjitted():
            yield


def solver(lower=True, **options):
    @sparse_kernel(**options)
    def solve(T: Sparse, b: Dense[i, k]) -> Dense[i, k]:
        def step(x):
            return (b - ns.sum(T[i, j] * x[j, k], over=j, where=j < i if lower else j > i)) / T[i, i]

        return ns.sweep(Dense[i, k], step, over=i, reverse=not lower)

    return solve


@sparse_kernel
def gauss_seidel(A: CSR, b: Dense[i], start: Dense[i]) -> Dense[i]:
    return ns.sweep(Dense[i], lambda x: (b - ns.sum(A[i, j] * x[j], over=j, where=j != i)) / A[i, i], i, start)


def relaxed(start):
    return scipy.linalg.solve_triangular(M, V - np.triu(M, 1) @ start, lower=True)


def over_vector(step, **keywords):
    @sparse_kernel
    def kernel(v: Dense[i]) -> Dense[i]:
        return ns.sweep(Dense[i], lambda x: step(x, v), over=i, **keywords)

    return kernel


def gives(kernel, args, expected, dtype=None):
    for found in both(kernel, *args):
        np.testing.assert_allclose(found, expected, rtol=1e-5 if dtype is np.float32 else 1e-12)
        assert dtype in (None, found.dtype)


@pytest.mark.parametrize("lower", [True, False])
@pytest.mark.parametrize("format", [CSR, ns.CSC, ns.COO, ns.DCSR, ns.DIA, ns.SELL, ns.BSR(3, 3), Dense], ids=str)
def test_a_triangular_solve_ignores_the_other_triangle(format, lower):
    gives(solver(lower), (ns.tensor(M, format), B), scipy.linalg.solve_triangular(M, B, lower=lower))


@pytest.mark.parametrize("length", [0, 99])
def test_the_diagonal_is_picked_up_in_short_and_long_rows(length):
    kernel = gauss_seidel.with_options()
    with forced({"measured": True, "thresholds": {"paired_fibre": length}}):
        gives(kernel, (A, V, B[:, 0].copy()), relaxed(B[:, 0]))
    assert "search(" not in kernel.source and "picks up the diagonal of A" in str(kernel.explain())


def test_a_zero_pivot_divides_as_numpy_does():
    singular = sp.csr_array([[1.0, 0, 0], [1, 0, 0], [0, 0, 0]])
    with np.errstate(all="ignore"):
        gives(gauss_seidel, (singular, np.array([1.0, 3, 0]), np.zeros(3)), [1, np.inf, np.nan])


def test_an_initial_value_that_is_never_read_is_warned_of():
    with pytest.warns(UserWarning, match=r"ns.where\(i == 0, 1, ns.pad\(x\)\[i - 1\]\)"):
        over_vector(lambda x, v: ns.pad(x)[i - 1] * v, initial=1)
    gives(over_vector(lambda x, v: ns.where(i == 0, 1, ns.pad(x)[i - 1]) * v), (V,), V.cumprod())


def test_a_step_of_bools_gives_bools():
    independent = over_vector(lambda x, v: ns.all(~x[j], over=j, where=j < i) & v)
    assert [found.tolist() for found in both(independent, np.ones(3, bool))] == [[True, False, False]] * 2
    assert independent(np.ones(3, bool)).dtype == bool


def test_the_start_may_be_the_out():
    x = V.copy()
    assert gauss_seidel(A, V, x, out=x) is x
    np.testing.assert_allclose(x, relaxed(V))


def test_a_read_that_lacks_the_index_still_follows_the_steps():
    gives(over_vector(lambda x, v: x[0] + v, initial=10), (np.arange(1, 4),), [11, 13, 14])
    gives(over_vector(lambda x, v: ns.sum(x[j]) + v), (np.ones(4),), [1, 2, 4, 8])
    gives(over_vector(lambda x, v: ns.sum(x, over=i) + v, reverse=True), (np.ones(4),), [8, 4, 2, 1])


def test_places_of_the_same_step_keep_their_initial_values():
    @sparse_kernel
    def mirror(X: Dense[i, k]) -> Dense[i, k]:
        return ns.sweep(Dense[i, k], lambda x: x[i, ns.size(k) - 1 - k] + ns.pad(x)[i - 1, k], over=i, initial=X)

    gives(mirror, (B,), B[:, ::-1].cumsum(axis=0))


def test_a_dense_recurrence_with_a_kernel_in_its_step():
    @sparse_kernel
    def layer(W: Dense[k, m], h: Dense[m]) -> Dense[k]:
        return np.tanh(ns.sum(W * h, over=m))

    @sparse_kernel
    def network(W: Dense, X: Dense[i, k]) -> Dense[i, k]:
        def step(h):
            last = ns.let(Dense[i, m], ns.pad(h)[i - 1, m])
            return np.tanh(ns.sum(W[k, m] * last, over=m)) + X + 0 * layer(W, h[0, m])[k]

        return ns.sweep(Dense[i, k], step, over=i)

    expected = B.copy()
    for row in range(1, 9):
        expected[row] += np.tanh(B[:5] @ expected[row - 1])
    gives(network, (B[:5], B), expected)


def test_a_gather_is_tested_with_the_values_of_its_step():
    @sparse_kernel
    def automaton(moves: Dense, symbols: Dense[i]) -> Dense[i]:
        return ns.sweep(Dense[i], lambda s: moves[ns.pad(s)[i - 1], symbols], over=i)

    moves = np.array([[1, 0], [2, 0], [7, 1]])
    gives(automaton, (moves, np.array([0, 0, 1, 0, 0])), [1, 2, 1, 2, 7])
    with pytest.raises(IndexError, match="axis 0 of moves"):
        automaton(moves, np.array([0, 0, 0, 0]))


@pytest.mark.parametrize(
    ("step", "initial", "given", "dtype"),
    [
        (lambda x, v: ns.max(x[j], over=j, where=j < i, initial=0) + v, 0, np.float32, np.float32),
        (lambda x, v: ns.pad(x)[i - 1] + v, 0, np.int32, np.int32),
        (lambda x, v: ns.pad(x)[i - 1] + v, 0, np.bool_, np.int64),
        (lambda x, v: ns.pad(x)[i - 1] + v, 0.0, np.int32, np.float64),
        (lambda x, v: ns.pad(x)[i - 1] / 1 + v, 0, np.int64, np.float64),
        (lambda x, v: ns.pad(x)[i - 1] + v, np.float64(0), np.float32, np.float64),
    ],
)
def test_the_dtype_holds_the_initial_value_and_the_steps(step, initial, given, dtype):
    gives(over_vector(step, initial=initial), (np.ones(3, given),), [1, 2, 3], dtype)


@pytest.mark.parametrize(
    "options", [{"grid": {k: 2}}, {"tile": {i: 2, k: 2}}, {"loop_order": (k, i, j)}, {"parallel": "dense-any-loop"}]
)
def test_other_indices_may_be_shared_and_reordered(options):
    with unjitted(workers=2):
        gives(solver(False, **options), (A, B), scipy.linalg.solve_triangular(M, B))


@pytest.mark.parametrize("options", [{"grid": {i: 2}}, {"loop_order": (j, i, k)}])
def test_an_option_that_would_reorder_the_steps_is_refused(options):
    with pytest.raises(ns.KernelError, match="reorder the sweep over i"):
        solver(**options)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda v: ns.sweep(ns.SparseVector[i], lambda x: v, i), "dense format"),
        (lambda v: ns.sweep(Dense[i], lambda x: v, j), "over=i"),
        (lambda v: ns.sweep(Dense[i], v, i), "function of one tensor"),
        (lambda v: ns.sweep(Dense[i], lambda x: ns.topk(x, 1, i), i), "rank x anew"),
        (lambda v: ns.sweep(Dense[i], lambda x: ns.sweep(Dense[i], lambda y: x, i), i), "inside the step of another"),
        (lambda v: ns.sweep(Dense[i], lambda x: ns.let(Dense[i], x + v)[0], i), "plain indices"),
        (lambda v: ns.sweep(Dense[i], lambda x: ns.let(Dense[i, j], x[j] + v)[i, i], i), "different plain"),
    ],
)
def test_refusals(body, words):
    def kernel(v: Dense[i]) -> Dense[i]:
        return body(v)

    with pytest.raises(ns.KernelError, match=words):
        sparse_kernel(kernel)


def test_dask_is_refused():
    da = pytest.importorskip("dask.array")
    with pytest.raises(TypeError, match="sweep can't run on Dask"):
        gauss_seidel(A, da.from_array(V), V)


def test_compiled_after_pickling_and_from_njit():
    kernel = pickle.loads(pickle.dumps(gauss_seidel))
    np.testing.assert_allclose(numba.njit(lambda T, b: kernel(T, b, b))(ns.tensor(A), V), relaxed(V))


def test_a_sweep_that_a_concatenation_copies_has_a_state_of_its_own():
    @sparse_kernel
    def twice(A: Dense[k, j], v: Dense) -> tuple[Dense[k, j], Dense[k]]:
        s = ns.sweep(Dense[k], lambda x: x[k] + ns.sum(A[k, j], over=j), over=k, initial=v[k])
        return ns.concatenate([s[k] * v[j]], over=j), s[k]

    joined, alone = twice(M, V)
    np.testing.assert_allclose(alone, V + M.sum(axis=1))
    np.testing.assert_allclose(joined, np.outer(alone, V))


@pytest.mark.parametrize("lay_out", [np.asfortranarray, lambda X: X.repeat(2, axis=1)[:, ::2]])
def test_large_initial_values_in_any_layout(lay_out):
    @sparse_kernel
    def running(X: Dense[i, k]) -> Dense[i, k]:
        return ns.sweep(Dense[i, k], lambda x: x + ns.pad(x)[i - 1, k], over=i, initial=X)

    with forced(
        {"measured": True, "lying": "fortran", "estimates": {"sizes": [1e5, 64], "fibres": [1], "untied": False}}
    ):
        out = np.empty_like(B)
        for found in (running(lay_out(B)), running(lay_out(B), out=out)):
            np.testing.assert_allclose(found, B.cumsum(axis=0))
