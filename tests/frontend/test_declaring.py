"""Declaring, tracing and calling a kernel, and the errors of each step."""

import inspect
import math
from typing import Annotated

import numpy as np
import pytest
from support.checks import SQUARE, P, Q, X, Y, both, csr, gives, i, j, k, over_matrices, refuses
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, Scalar, sparse_kernel


@sparse_kernel
def spmv(A: CSR[i, j], x: Dense[j], scale: float = 1.0) -> Dense[i]:
    return scale * A * x


def test_a_tensor_can_be_read_at_other_subscripts_than_its_annotation():
    gives(over_matrices(lambda A: A + A[j, i]), [csr(SQUARE)], SQUARE + SQUARE.T)


@pytest.mark.parametrize(
    ("kind", "values"),
    [(float, (2.5, 3)), (int, (2, -7)), (complex, (1j, 2)), (bool, (True, False)), (Scalar, (0.5, np.float64(3)))],
    ids=["float", "int", "complex", "bool", "Scalar"],
)
def test_a_new_value_of_a_scalar_parameter_runs_the_same_code(kind, values):
    @sparse_kernel
    def scale(A: CSR[i, j], factor: kind) -> CSR[i, j]:
        return A * factor

    for value in values:
        gives(scale, [csr(P), value], P * value, pattern=P)
    assert len({scale.variant_for(csr(P), value)[0].source.text for value in values}) == 1


def test_several_results_and_a_numpy_scalar():
    kernel = over_matrices(lambda A: (A, A), tuple[Dense[i], Scalar])
    gives(kernel, [csr(P)], (P.sum(axis=1), P.sum()))
    assert [type(total) for _, total in both(kernel, csr(P))] == [np.float64] * 2


def test_the_body_runs_once_and_may_use_loops_closures_and_helpers():
    runs, coefficients = [], [2, 3, 5]

    def polynomial(A):
        runs.append(A)
        return sum(c * A ** (n + 1) for n, c in enumerate(coefficients))

    kernel = over_matrices(polynomial)
    coefficients.clear()
    gives(kernel, [csr(P)], 2 * P + 3 * P**2 + 5 * P**3, pattern=P)
    assert len(runs) == 1


def test_postponed_annotations_find_local_indices_without_a_source_file():
    source = """from __future__ import annotations
def make():
    row, column = ns.indices("row column")
    @ns.sparse_kernel
    def sums(A: ns.CSR[row, column], scale: float) -> ns.Dense[row]:
        return A * scale
    return sums
"""
    names = {"ns": ns}
    exec(source, names)
    gives(names["make"](), [csr(P), 2], 2 * P.sum(axis=1))


def test_annotated_means_its_format():
    @sparse_kernel
    def sums(A: Annotated[object, CSR[i, j]]) -> tuple[Annotated[np.ndarray, Dense[j]], Annotated[float, Scalar]]:
        return A, A

    gives(sums, [csr(P)], (P.sum(axis=0), P.sum()))


UNTRACEABLE = {
    "if": (lambda A: A if A > 0 else -A, "ns.where"),
    "and": (lambda A: (A > 0) and (A < 2), "&"),
    "chain": (lambda A: 0 < A < 2, "&"),
    "max": (lambda A: max(A, 0), "np.maximum"),
    "math": (lambda A: math.exp(A), "np.exp"),
    "captured array": (lambda A: A * X, "parameter"),
    "transpose": (lambda A: A.T, "A[j, i]"),
    "method": (lambda A: A.sum(axis=1), "ns.sum"),
    "np.sum": (lambda A: np.sum(A), "ns.sum"),
    "matmul": (lambda A: A @ A, "["),
    "slice": (lambda A: A[1:, j], "subscript"),
    "rank": (lambda A: A[i], "2 axes"),
    "axis number": (lambda A: ns.sum(A, over=1), "not an index"),
    "subscripted expression": (lambda A: (A + A)[j, i], "ns.let"),
    "padded read": (lambda A: ns.pad(A[i, j]), "ns.pad(x)["),
    "no identity": (lambda A: ns.reduce(np.fmax, A, over=j), "identity="),
    "not associative": (lambda A: ns.reduce(np.subtract, A, over=j, identity=0), "associative"),
}


@pytest.mark.parametrize(("body", "cure"), UNTRACEABLE.values(), ids=UNTRACEABLE)
def test_what_cannot_be_traced_is_refused_with_the_line_and_the_cure(body, cure):
    with pytest.raises(ns.KernelError) as caught:
        over_matrices(body)
    assert cure in caught.value.message
    assert f'"{__file__}", line {body.__code__.co_firstlineno}' in str(caught.value)


@pytest.mark.parametrize(
    ("parameter", "result", "cause"),
    [
        (CSR[2, j], Scalar, "overwrote"),
        (CSR[i, j], Dense[0], "overwrote"),
        (CSR[i, j, k], Scalar, "2 axes"),
        (CSR[i, j], CSR, "subscripts"),
        (CSR, Scalar, "subscripts"),
        (np.ndarray, Scalar, "format"),
        (CSR[i, j], tuple[Scalar, Scalar], "2 are annotated"),
    ],
    ids=range(7),
)
def test_a_bad_annotation_is_refused_at_decoration(parameter, result, cause):
    def identity(A: parameter) -> result:
        return A

    with pytest.raises(ns.KernelError, match=cause):
        sparse_kernel(identity)


def test_a_mistake_that_depends_on_dtypes_shows_at_the_call():
    shift = over_matrices(lambda A: A << 1)
    gives(shift, [csr(P.astype(int))], 2 * P)
    refuses(shift, [csr(P)], TypeError, "left_shift", "float64")


def test_indices_are_their_names():
    assert isinstance(ns.indices("i"), tuple) and {i: 1}[ns.Index("i")] == 1
    assert bool(i == ns.Index("i")) and not bool(i == j) and bool(i != j)
    gives(over_matrices(lambda A: A, Dense[ns.Index("j")]), [csr(P)], P.sum(axis=0))
    assert spmv.with_options(loop_order=("j", i)).loop_order == ("j", "i")


def test_arguments_go_by_position_name_or_default():
    gives(spmv, [csr(P), X], P @ X)
    gives(spmv, [], 2 * P @ X, scale=2, x=X, A=csr(P))
    assert list(inspect.signature(spmv).parameters) == ["A", "x", "scale"]


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "words"),
    [
        ([csr(P)], {}, TypeError, ["missing", "x"]),
        ([csr(P), X], {"x": X}, TypeError, ["two values", "x"]),
        ([csr(P), X], {"alpha": 1}, TypeError, ["alpha"]),
        ([csr(P), X, 1j], {}, TypeError, ["scale", "float"]),
        ([csr(P), X, X], {}, TypeError, ["scale", "float"]),
        ([csr(P), "text"], {}, TypeError, ["x", "pass"]),
        ([csr(P), X.astype(object)], {}, TypeError, ["x", "astype"]),
        ([csr(P), Y], {}, ns.ShapeError, ["j", "4 in A", "3 in x"]),
        ([csr(P), Q], {}, ns.ShapeError, ["x", "(3, 4)"]),
        ([csr(P), X], {"sizes": {"j": 5}}, ns.ShapeError, ["j", "4", "5"]),
        ([csr(P), X], {"sizes": {"z": 5}}, ns.ShapeError, ["z", "i"]),
    ],
)
def test_a_bad_call_names_its_cause(args, kwargs, error, words):
    refuses(spmv, args, error, *words, **kwargs)


def test_corrupt_indices_name_the_argument_and_the_array():
    A = csr(P)
    A.indices[1] = 9
    refuses(spmv, [A, X], ns.FormatError, "A", "indices")
    assert issubclass(ns.FormatError, ValueError) and issubclass(ns.ShapeError, ValueError)


def test_a_result_that_cannot_fit_names_its_size():
    @sparse_kernel
    def table(scale: float) -> Dense[i, j]:
        return scale * i * j

    with unjitted(), pytest.raises(MemoryError, match=r"\d"):
        table(1.0, sizes={i: 2**25, j: 2**25})


def test_out_is_returned_and_may_be_an_input():
    x, totals = Y.copy(), (np.empty(3), np.empty(4))
    with unjitted():
        assert spmv(csr(SQUARE), x, out=x) is x
        found = over_matrices(lambda A: (A, A), tuple[Dense[i], Dense[j]])(csr(P), out=totals)
    assert x.tolist() == (SQUARE @ Y).tolist()
    assert found[0] is totals[0] and found[1] is totals[1]
    assert [total.tolist() for total in totals] == [[3, 0, 1], [1, -3, 6, 0]]


def test_a_sparse_out_needs_the_pattern_and_survives_a_refusal():
    add, fitting, other = over_matrices(lambda A, B: A + B), csr(abs(P) + abs(Q)), csr(P)
    with unjitted():
        assert add(csr(P), csr(Q), out=fitting) is fitting
        with pytest.raises(ns.ShapeError, match="pattern"):
            add(csr(P), csr(Q), out=other)
    assert np.array_equal(fitting.toarray(), P + Q) and np.array_equal(other.toarray(), P)


def test_own_parameters_win_over_out_and_sizes():
    @sparse_kernel
    def weigh(out: Dense[i], sizes: Dense[i]) -> Dense[i]:
        return out * sizes

    first = Y.copy()
    gives(weigh, [], Y * Y, out=first, sizes=Y)
    assert np.array_equal(first, Y)
