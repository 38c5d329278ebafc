"""`vjp`, `grad` and `value_and_grad`. Most kernels are interpreted, as compiling each would take seconds."""

import inspect
import pickle
import re

import numba
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse as sp
from support import random_gradients
from support.random_gradients import assert_gradients
from support.random_kernels import draw
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, Scalar, Sparse, algebra, sparse_kernel

i, j, k, p = ns.indices("i j k p")
RNG = np.random.default_rng(0)
A, B = (sp.csr_array(RNG.uniform(0.5, 2, (5, 5)) * (RNG.random((5, 5)) < 0.5)) for _ in "AB")
OPERANDS = {"A": A, "B": B, "x": RNG.uniform(0.5, 2, 5), "X": RNG.normal(size=(5, 3)), "F": RNG.normal(size=2)}
OPERANDS |= {"t": 0.7, "W": np.eye(3), "rows": np.array([4, 0, 4, 1, 1])}
ANNOTATIONS = {"A": "CSR", "B": "CSR", "t": "float"}


@sparse_kernel
def spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


@sparse_kernel
def square(A: CSR) -> CSR[i, j]:
    return A[i, k] * A[k, j]


@sparse_kernel
def loss(U: Dense[i, k], V: Dense[j, k], R: CSR[i, j]) -> Scalar:
    return ns.sum((R - ns.sum(U * V, over=k)) ** 2, where=ns.stored(R))


@ns.elementwise(derivative=lambda v: logistic(v) * (1 - logistic(v)))
def logistic(v):
    return 1 / (1 + np.exp(-v))


def kernel_of(result, body):
    """The kernel of a body, and the operands that it names."""
    used = {name: value for name, value in OPERANDS.items() if name in re.findall(r"\w+", body)}
    *statements, last = body.split("; ")
    parameters = ", ".join(f"{name}: {ANNOTATIONS.get(name, 'Dense')}" for name in used)
    scope = dict(globals())
    exec(f"def kernel({parameters}) -> {result}: {'; '.join([*statements, f'return {last}'])}", scope)
    return sparse_kernel(scope["kernel"]), used


def gradient(body, wrt, **operands):
    kernel, used = kernel_of("Scalar", body)
    with unjitted():
        found = kernel.grad(wrt)(**used | operands)
    return (found.data if sp.issparse(found) else found).tolist()


KERNELS = [
    ("CSR[i, j]", "A[i, k] * B[k, j] + t * A[j, i]"),
    ("Dense[i]", "ns.sum(np.exp(A[i, j] + t) * x[j], over=j)"),
    ("CSR[i, j]", "A[i, j] ** t / ns.sum(A[i, j] * x[j], over=j)"),
    ("CSR[i, j]", "ns.binary(A[i, j], B[i, j], overlap=np.hypot, left=np.log, right=lambda b: b * x[i])"),
    ("Dense[i, k]", "ns.max(A[i, j] * X[j, k], over=j, where=ns.stored(A[i, j]), initial=t - 1)"),
    ("Dense[i]", "ns.min(ns.sum((X[i, k] - t * X[j, k]) ** 2, over=k), over=j)"),
    ("Dense[i]", "ns.prod(1 + A[i, j] * x[j], over=j, initial=t)"),
    ("Dense[i]", "ns.reduce(np.logaddexp, A[i, j] * x[j], over=j, identity=-np.inf)"),
    ("CSR[i, j]", "ns.topk(A[i, j] * x[j], 2, over=j)"),
    ("Dense[i, k]", "A[rows[i], j] * X[j, k] * x[rows[j]]"),
    ("Dense[j, k]", "ns.sum(ns.select(X[i, k] * x[i], rows[i] == j), over=i) * x[j]"),
    ("Dense[i, j]", "ns.pad(A)[2 * i + p - 1, j] * F[p] * x[i]"),
    ("Dense[i + p]", "x[i] * F[p]"),
    ("Dense[i]", "(x[i + 1] - x[i]) * x[i] * x[0]"),
    ("Dense[i]", "A[i, i] * ns.where(rows[i] > 0, x[rows[i] - 1] * x[i], 0)"),
    ("Dense[i]", "d = ns.let(Dense[i], ns.sum(A[i, j], over=j) + x[i]); A[i, j] * x[j] / np.sqrt(d[i] * d[j])"),
    ("Dense[i]", "S = ns.let(CSR[i, j], np.tanh(A[i, j] * x[j])); S[i, j] * S[j, i]"),
    ("Dense[i]", "y = spmv(A, x); spmv(B, np.sin(y[i]))[i] * y[i]"),
    ("Scalar", "square(A)[i, j] * B[i, j]"),
    ("tuple[Dense[i], Dense[i], Scalar]", "A[i, j] * x[j], ns.argmax(A[i, j], over=j), x[i] * x[i]"),
    ("Dense[i]", "w = np.exp(X[i, k] - ns.max(X[i, k], over=k)); ns.sum(w * w / ns.sum(w, over=k), over=k)"),
    ("Dense[i]", "w = np.exp(X[i, k] - ns.max(X[i, k], over=k)); ns.sum(w / ns.sum(w, over=i), over=k)"),
    ("Dense[i]", "w = np.exp(X[i, k] - ns.max(X[i, k], over=k)); ns.sum(np.sin(w / ns.sum(w, over=k)), over=k)"),
    ("Dense[i, k]", "w = ns.select(np.exp(x[i] * x[j]), ns.stored(A[i, j])); w / ns.sum(w, over=j) * X[j, k]"),
]


@pytest.mark.parametrize(("result", "body"), KERNELS, ids=[body for _, body in KERNELS])
def test_first_and_second_derivatives_match_differences(result, body):
    kernel, used = kernel_of(result, body)
    wrt = [name for name in used if name != "rows"]
    vjp, given = assert_gradients(kernel, used, wrt, running=unjitted)
    if not any(slow in body for slow in ("ns.pad", "ns.min", "B[k, j]")):  # their plans take seconds
        assert assert_gradients(vjp, given, [wrt[-1], list(given)[-1]], running=unjitted)


ROWS = [row for row in algebra._TABLE.values() if isinstance(row.compute, np.ufunc)]


@pytest.mark.parametrize("row", [row for row in ROWS if any(own[-1] == "d" for own in row.compute.types)], ids=repr)
def test_the_table_has_each_slope(row):
    operands = [np.array([1.7 if row.name == "arccosh" else 0.7]), np.array([2 if row.name == "ldexp" else 0.3])]
    operands = operands[: row.compute.nin]
    for number, slope in enumerate(row.derivative or [None] * len(operands)):
        if operands[number].dtype.kind == "f":
            before, at, after = operands[:number], operands[number], operands[number + 1 :]
            low, high = (row.compute(*before, at + step, *after) for step in (-1e-6, 1e-6))
            found = slope(3.0, row.compute(*operands), *operands) if slope else 0
            np.testing.assert_allclose(found, 3 * (high - low) / 2e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("body", "x", "expected"),
    [
        ("ns.max(x[i])", [3.0, 1, 3], [0.5, 0, 0.5]),
        ("ns.min(x[i], initial=1)", [3.0, 1, 1, 1], [0, 0.25, 0.25, 0.25]),
        ("ns.sum(np.maximum(x[i], 1) + 2 * np.minimum(1, x[i]))", [0.0, 1, 2], [2, 1.5, 1]),
        ("ns.max(x[i])", [1.0, np.nan], [np.inf, np.inf]),
        ("ns.sum(np.logaddexp(x[i], 0))", [np.inf, -np.inf, 0], [1, 0, 0.5]),
        ("y = ns.let(Dense[i], np.sqrt(x[i])); z = ns.let(Dense[i], 2 * y); ns.select(z, x[i])", [0.0, 4], [0, 0.5]),
        ("abs(x[i])", [-2.0, 0, 2], [-1, 0, 1]),
        ("ns.prod(x[i])", [2.0, 0, 3], [0, 6, 0]),
        ("ns.prod(x[i])", [0.0, 0, 3], [0, 0, 0]),
        ("ns.sum(x[i] ** 0 + x[i] ** 2)", [0.0, 1], [0, 2]),
        ("ns.where(x[i] > 0, np.sqrt(x[i]), 0)", [4.0, 0, -1], [0.25, 0, 0]),
        ("y = ns.let(Dense[i], np.log(x[i])); ns.where(x[i] > 0, y, 0)", [4.0, 0, np.nan], [0.25, 0, 0]),
        ("ns.max(ns.sum(x[i] * F[p], over=p))", [2.0, 2], [OPERANDS["F"].sum() / 2] * 2),
    ],
)
def test_ties_zeros_and_branches(body, x, expected):
    assert gradient(body, "x", x=np.array(x)) == pytest.approx(expected)


def test_a_second_derivative_at_a_zero_cotangent():
    kernel, _ = kernel_of("Scalar", "y = ns.let(Dense[i], 2 * x[i]); ns.sum(ns.where(y < 9, y * y, 0))")
    with unjitted():
        assert kernel.grad("x").vjp("x")(np.zeros(2), np.ones(2)).tolist() == [8, 8]


def test_work_and_memory_follow_the_entries():
    n = 100_000
    large = {"A": sp.random_array((n, n), density=16 / n, format="csr", rng=0), "X": np.ones((n, 32)), "x": np.ones(n)}
    large |= {"B": large["A"], "rows": np.arange(n), "W": np.ones((32, 32))}
    for result, body in [
        ("Dense[i, k]", "A[rows[i], j] * X[j, k]"),
        ("Scalar", "square(A)[i, j] * B[i, j]"),
        ("Dense[i]", "ns.max(A[i, j] * x[j], over=j)"),
        ("Dense[i, p]", "ns.sum(np.tanh(ns.sum((X[j, k] - X[i, k]) * W[k, p], over=k)) * A[i, j], over=j)"),
        ("Dense[i, k]", "ns.max(X[rows[j], k], over=j, where=rows[j] == i) * x[i]"),
        KERNELS[-1],
    ]:
        kernel, used = kernel_of(result, body)
        cotangent = {"Scalar": 1.0, "Dense[i]": large["x"]}.get(result, large["X"])
        vjp = kernel.vjp(tuple(name for name in used if name != "rows"))
        args = [large[name] for name in used]
        (forward, _, sizes), (backward, _, own) = kernel.variant_for(*args), vjp.variant_for(*args, cotangent)
        assert sum(backward.work(own)) < 20 * sum(forward.work(sizes))
        assert float(re.search(r"about ([\d.]+) MiB allocated", str(vjp.explain(*args, cotangent)))[1]) < 300


def test_a_scalar_counts_absent_points_even_where_it_is_zero():
    assert gradient("ns.sum(A[i, j] + t)", "t", t=0.0) == 25


@pytest.mark.parametrize("format", [ns.CSR, ns.CSC, ns.COO, ns.DCSR, ns.SELL, ns.BSR(2, 2), ns.DIA], ids=repr)
def test_a_gradient_has_its_operands_format_pattern_and_dtype(format):
    @sparse_kernel
    def weighted(A: Sparse[i, j], x: Dense[j]) -> Scalar:
        return A * x

    matrix = sp.csr_array(([2, 0, 1, 4], [0, 1, 3, 2], [0, 3, 3, 3, 4]), dtype="f4")
    held = ns.tensor(matrix, format)
    with unjitted():
        found = weighted.grad("A")(held, np.array([0.0, 0, 7, 9]))
    packed = found.packed if isinstance(found, ns.Tensor) else ns.tensor(found, format).packed
    assert found.dtype == np.float32 and found.toarray()[[0, 3], [3, 2]].tolist() == [9, 7]
    assert type(found) is (type(held.to_scipy()) if format.of_rank(2).is_scipy else ns.Tensor)
    if not format.has_fill:
        assert [array.tolist() for array in packed.arrays] == [array.tolist() for array in held.packed.arrays]


def test_blocks_and_diagonals_of_zeros_keep_their_places():
    @sparse_kernel
    def squares(A: Sparse[i, j]) -> Scalar:
        return A**2

    blocks = sp.bsr_array((np.arange(-1.0, 2).repeat(4).reshape(3, 2, 2), [0, 1, 1], [0, 2, 3]))
    diagonals = sp.dia_array(([[0.0, 1, 2], [0, 0, 0], [3, 4, 0]], [1, 0, -1]), shape=(3, 3))
    for matrix in (blocks, diagonals):
        with unjitted():
            assert squares.grad("A")(matrix).data.tolist() == (2 * matrix.data).tolist()


def test_minimize_takes_value_and_grad():
    @sparse_kernel
    def misfit(x: Dense[j], A: CSR[i, j], b: Dense[i]) -> Scalar:
        return ns.sum((ns.sum(A * x, over=j) - b) ** 2)

    system = A + 3 * sp.eye_array(5)
    found = scipy.optimize.minimize(misfit.value_and_grad("x"), np.zeros(5), (system, system @ np.ones(5)), jac=True)
    np.testing.assert_allclose(found.x, 1, atol=1e-5)


def test_several_gradients_beside_the_value_share_their_work():
    both, U = loss.value_and_grad(("U", "V")), OPERANDS["X"]
    residual = A.toarray() - (U @ U.T) * (A.toarray() != 0)
    for run in (both, both.reference, pickle.loads(pickle.dumps(both)), both.with_options(parallel="none")):
        with unjitted():
            value, (for_U, for_V) = run(U, U, A)
        np.testing.assert_allclose([*for_U, *for_V], [*(-2 * residual @ U), *(-2 * residual.T @ U)])
        assert value == pytest.approx((residual**2).sum())
    assert loss.grad(("U", "V")).source.count("def compute_slope") == 1


def test_the_cotangent_comes_last_but_before_keywords():
    @sparse_kernel
    def scaled(x: Dense[i], by: float = 2.0, *, shift: float = 0.0) -> Dense[i]:
        return by * x + shift

    vjp = scaled.vjp("by")
    assert list(inspect.signature(vjp).parameters) == ["x", "by", "cotangent", "shift"]
    assert list(inspect.signature(vjp.vjp("x")).parameters)[3] == "cotangent_2"
    with unjitted():
        assert vjp([1.0, 2], cotangent=[1.0, 1]) == vjp([1.0, 2], 5.0, [1.0, 1], shift=1) == 3


def test_a_gradient_is_called_in_a_kernel_and_in_njit():
    backward = spmv.vjp("x")

    @sparse_kernel
    def normal(A: CSR[i, j], x: Dense[j]) -> Dense[j]:
        return backward(A, x, spmv(A, x))[j]

    x = OPERANDS["x"]
    with unjitted():
        np.testing.assert_allclose(normal(A, x), A.T @ (A @ x))
    np.testing.assert_allclose(numba.njit(lambda T, x: backward(T, x, x))(ns.tensor(A), x), A.T @ x)


def test_the_forward_kernel_decides_sizes_and_ranges():
    differences, _ = kernel_of("Dense[i]", "x[i + 1] - x[i]")
    gather, _ = kernel_of("Dense[i]", "x[rows[i]]")
    with unjitted():
        assert differences.vjp("x")(np.ones(3), np.ones(2)).tolist() == [-1, 0, 1]
        with pytest.raises(ns.ShapeError, match="cotangent"):
            differences.vjp("x")(np.ones(4), np.ones(2))
        for run in (gather.vjp("x"), gather.vjp("x").reference):
            with pytest.raises(IndexError):
                run(np.ones(2), [0, 2], np.ones(2))


def test_a_users_derivative_pickles_and_may_have_its_own():
    kernel, used = kernel_of("Dense[i]", "logistic(x[i])")
    assert assert_gradients(pickle.loads(pickle.dumps(kernel)), used, ["x"], running=unjitted)
    wave = ns.elementwise(lambda v, w: np.sin(v), derivative=(ns.elementwise(lambda v, w: np.cos(v)), None))
    sine = ns.elementwise(lambda v: np.sin(v), derivative=np.cos)
    first = sparse_kernel(_mapping(sine)).vjp("x")
    assert assert_gradients(first, used | {"cotangent": used["x"]}, ["x"], running=unjitted)
    with pytest.raises(ns.KernelError, match="has no derivative"):
        sparse_kernel(_mapping(lambda v: wave(v, v))).vjp("x").vjp("x")
    with pytest.raises(ns.KernelError, match="a tuple of 2 functions"):
        ns.elementwise(lambda v, w: v, derivative=np.cos)


def _mapping(function):
    def mapped(x: Dense[i]) -> Dense[i]:
        return function(x)

    return mapped


@pytest.mark.parametrize(
    ("body", "wrt", "changed", "error", "message"),
    [
        ("x[i]", "y", {}, ns.KernelError, "not 'y'; they are 'x'"),
        ("ns.reduce(lambda a, b: a + b, x[i], identity=0.0)", "x", {}, ns.KernelError, "ns.reduce with lambda"),
        ("x[rows[i]]", "rows", {}, ns.KernelError, "rows is int64, so it has no gradient"),
        ("x[i]", "x", {"x": np.arange(3)}, TypeError, r"pass x.astype\(float\)"),
        ("abs(x[i])", "x", {"x": np.ones(3, complex)}, TypeError, "x is complex"),
        ("ns.sum(abs(t * x[i]))", "t", {"x": np.ones(3, complex)}, TypeError, "t meets complex values"),
    ],
)
def test_what_has_no_gradient_is_named(body, wrt, changed, error, message):
    with pytest.raises(error, match=message):
        gradient(body, wrt, **changed)


def test_grad_needs_a_scalar():
    with pytest.raises(ns.KernelError, match=r"use vjp\('x'\)"):
        spmv.grad("x")


def test_random_kernels():
    themes = ["language", "textbook", "gathers", "products"]
    assert sum(random_gradients.check(draw(seed, themes)) for seed in range(24)) >= 8
