"""What `ns.jit` compiles, and that it then gives SciPy's results."""

import numpy as np
import pytest
import scipy.sparse as sp
from support import random_programs
from support.random_programs import all_large, assert_same, function_of, operands

import numsparse as ns
from numsparse.lazy import estimates

COMPILED = """
A @ x | x @ A | A.dot(U) | A.T @ B | A + B | A - 2 * B | A / 3 | A > B | A != 0 | A.multiply(B)
A.multiply(x[:, None]) | A.power(2) | A.maximum(B) | A.minimum(0) | np.sin(A) | abs(A).sqrt()
A.astype(np.float32) | A.sum() | A.sum(axis=0)
A.mean(axis=1) | A.max(axis=1) | A.min() | A.argmax(axis=1) | A.count_nonzero() | sp.linalg.norm(A, axis=1)
A.diagonal(1) | A.trace() | sp.diags_array(x) @ A | sp.eye_array(6) - A | sp.tril(A, -1) | sp.triu(A)
A.tocsc() | (A + B).toarray() | A[1:5, ::2]
A[::-1] | A[rows] | A[:, rows] | A[x > 0.5] | A[:, x > 0.5] | A[np.ix_(rows, rows)] | A.nonzero()
A[A > 0] | A.toarray(order="F") | sp.diags([x], [0]) @ A
np.where(A @ x > 0, x, -1) | np.einsum("ik,ik->i", U, U) + 1 | np.add.reduce(A @ U) | (x[A.indices] * A.data).sum()
C = A + B; C.data[C.data < 0] = 0; C.eliminate_zeros(); C | C = A.tocoo(); (U[C.row] * U[C.col]).sum(axis=1)
A.data = 2 * A.data + 1; A | y += A @ x; y | (A @ x) / (np.diff(A.indptr) + 1)
"""


@pytest.mark.parametrize("family", [sp.csr_array, sp.csr_matrix])
@pytest.mark.parametrize("body", COMPILED.strip().replace("\n", " | ").split(" | "))
def test_an_operation_becomes_a_kernel(body, family, monkeypatch):
    monkeypatch.setattr(estimates, "thread_count", lambda: 8)
    with all_large():
        assert assert_same(function_of(body), strict=True, **operands(family)).kernels


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("d = A.sum(axis=1); (A @ A).multiply(A).sum(axis=1) / (1 + d * d)", 1),
        ("A.multiply(U @ U.T).sum()", 1),
        ("(A @ B.T).diagonal()", 1),
        ("A.T @ (A @ x)", 1),
        ("(sp.eye_array(6) + 0.1 * A - 0.2 * B) @ x", 1),
        ("C = A @ B; C.sum(axis=0), C @ x", 3),
    ],
)
def test_a_chain_is_fused_and_a_shared_value_is_computed_once(body, count):
    explanation = assert_same(function_of(body))
    assert sum(kernel.calls for kernel in explanation.kernels) == count
    assert not explanation.outside


@pytest.mark.parametrize("body", ["A[:, rows]", "2 * A", "A.T.tocsr()", "sp.linalg.norm(A)"])
def test_a_lone_operation_that_needs_threads_stays_in_scipy(body, monkeypatch):
    monkeypatch.setattr(estimates, "thread_count", lambda: 1)
    with all_large():
        assert not assert_same(function_of(body), strict=True).kernels


def test_a_matrix_from_scipy_is_in_the_order_of_those_made_from_it():
    body = "C = (A != 0)[:, rows]; D = C * np.float32(2); sp.csr_array((D.data * C.indices, D.indices, D.indptr))"
    assert_same(function_of(body))


def test_a_dense_product_stays_in_blas():
    explanation = assert_same(function_of("A @ (U @ (U.T @ U))"))
    assert [reason for _, _, reason in explanation.outside] == ["dense products stay in BLAS"]


@pytest.mark.parametrize(
    "body", ["A - A", "(A - A) * 2", "(A - A) @ x", "(A - A).nnz", "A.multiply(B)", "(A @ B).multiply(A)"]
)
@pytest.mark.parametrize("special", [np.inf, np.nan])
def test_zeros_are_dropped_and_infinities_spread_as_in_scipy(body, special):
    given = operands()
    given["x"][2] = given["B"].data[0] = special
    assert_same(function_of(body), **given)


@pytest.mark.parametrize(
    "body",
    [
        "C = (25 * A).astype(np.int8); C.multiply(C).sum(axis=0), (C * 2).sum(), C.power(2).astype(np.int32).sum()",
        "v = (200 * x).astype(np.uint8); (v * v).sum()",
        "(sp.coo_array(([3.0, 3.0], ([0, 0], [0, 0]))) * 0.2).astype(int)",
        "sp.coo_array((np.int8([100, 100]), ([0, 0], [0, 0]))).max(axis=0).toarray() + 0.0",
        "x[0] = 0; y[0] = np.inf; sp.diags_array(x) @ y, (2 * sp.diags_array(x)) @ y, sp.diags_array(x) @ A @ y",
        "y[0] = np.inf; (2 * A).todia() @ y, (A.todia() * 0.1).astype(int).tocsr(), sp.diags(x).astype(int).tocsr()",
        "A.data[1] = np.nan; A.argmax(axis=1), A.argmin()",
    ],
)
def test_overflow_repeats_and_nan_are_as_in_scipy(body):
    with all_large():
        assert_same(function_of(body))


def test_only_a_written_exponent_shapes_the_kernel():
    assert "** 2" in assert_same(function_of("A.power(2) @ x")).kernels[0].notation
    assert "** 2" not in assert_same(function_of("p = 2; A.power(p) @ x")).kernels[0].notation


def test_a_nan_does_not_change_later_calls():
    program = function_of("(A - B) @ x")
    before = assert_same(program).kernels[0].notation
    assert_same(program, x=np.full(6, np.inf))
    assert assert_same(program).kernels[0].notation == before


def test_a_stored_false_stays():
    assert_same(function_of("C = (A != 0).multiply(x > 0.5); C.data[:] = True; C"))


def test_a_sum_of_scaled_matrices_is_not_merged_but_a_plain_difference_is():
    def loops(body):
        large = sp.random_array((3000, 3000), density=0.003, format="csr", rng=0)
        given = operands() | {"A": large, "B": large.T.tocsr(), "x": np.ones(3000)}
        return str(ns.jit(function_of(body)).explain(**given).kernels[0].report)

    assert "merge" not in loops("(A - 0.5 * B) @ x")
    assert "merge" in loops("(A - B) @ x")


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_random_programs(first):
    for seed in range(first, first + 100):
        random_programs.check(random_programs.draw(seed))


def test_random_programs_as_machine_code(compiled):
    for seed in range(1000, 1006):
        random_programs.check(random_programs.draw(seed), jitted=True)
