"""Dtypes, absence, implicit sums and sizes."""

import numpy as np
import pytest
from support.checks import SQUARE, P, Q, X, Y, coo, csr, gives, i, j, k, over_matrices, p, refuses, with_stored_zero
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, Scalar, SparseVector, sparse_kernel

IN_P, IN_Q = P != 0, Q != 0
DTYPES = [bool, np.int8, np.uint8, np.int32, np.uint64, np.int64, np.float32, np.float64, np.complex64]


@pytest.mark.parametrize("second", [np.int8, np.float32])
@pytest.mark.parametrize("first", DTYPES)
def test_promotion_is_numpys(first, second):
    a, b = (abs(P) * 30).astype(first), (Q * 20).astype(second)
    gives(over_matrices(lambda A, B: A * B + A), [csr(a), csr(b)], a * b + a, dtype=(a * b + a).dtype)


def test_numbers_scalar_arguments_and_sizes_do_not_widen_but_an_index_does():
    @sparse_kernel
    def mean(A: CSR[i, j], scale: float) -> Dense[i]:
        return 0.5 * scale * A / ns.size(j)

    A = csr(P.astype(np.float32))
    gives(mean, [A, np.float64(4)], 2 * P.mean(axis=1), dtype=np.float32)
    gives(over_matrices(lambda A: A * j), [A], P * np.arange(4), dtype=np.float64)
    gives(over_matrices(lambda A: A * j), [A.astype(np.int8)], P * np.arange(4), dtype=np.int64)


@pytest.mark.parametrize(("dtype", "wide"), [(bool, np.int64), (np.int8, np.int64), (np.uint8, np.uint64)])
def test_a_sum_widens_its_factors_first(dtype, wide):
    a = (abs(P) * 30).astype(dtype)
    gives(over_matrices(lambda A: A * A, Dense[i]), [csr(a)], (a.astype(int) ** 2).sum(axis=1), dtype=wide)


POWERS = {
    "square": lambda a, p, where: a**2,
    "cube": lambda a, p, where: np.power(a, 3),
    "np.square": lambda a, p, where: np.square(a),
    "parameter": lambda a, p, where: a**p,
    "in a product": lambda a, p, where: 3 * a**2 * a,
    "of a product": lambda a, p, where: (a * a) ** 2,
    "beside a wide factor": lambda a, p, where: a**2 * np.int64(2),
    "branches": lambda a, p, where: where(a > 40, a**2, a * a * a),
    "one branch": lambda a, p, where: where(a > 40, a**2, 0),
}


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint8])
@pytest.mark.parametrize("term", POWERS.values(), ids=POWERS)
def test_a_sum_widens_powers_like_products(term, dtype):
    @sparse_kernel
    def total(A: CSR[i, j], p: int) -> Dense[i]:
        return ns.sum(term(A, p, ns.where), over=j)

    a = (abs(P) * 30).astype(dtype)
    gives(total, [csr(a), 3], term(a.astype(int), 3, np.where).sum(axis=1))


def test_implicit_and_negated_sums_of_powers_are_widened_but_einsum_is_not():
    a = (P * 30).astype(np.int8)
    squares = (a.astype(int) ** 2).sum(axis=1)
    kernel = over_matrices(lambda A: (A**2, ns.sum(-(A**2), over=j)), tuple[Dense[i], Dense[i]])
    gives(kernel, [csr(a)], (squares, -squares), dtype=np.int64)
    np.testing.assert_array_equal(ns.einsum("ij,ij->i", csr(a), a), np.einsum("ij,ij->i", a, a), strict=True)


def test_absent_points_are_counted_exactly_in_float32():
    @sparse_kernel
    def missing(x: SparseVector[i]) -> Scalar:
        return ns.sum(1 - x, over=i)

    size = 2**24 + 3  # as a float32, it is one more
    x = coo((np.ones(3, np.float32), ([0, 1, 2],)), shape=(size,))
    with unjitted():
        assert missing(x) == 2**24
        assert missing(coo((np.ones(4, np.float32), ([0, 1, 2, 3],)), shape=(size,))) == 2**24 - 1


def test_the_reference_rounds_a_float32_sum_once():
    total = over_matrices(lambda A: A, Scalar).reference(csr(np.array([[2**24, 1, 1]], np.float32)))
    assert (total, total.dtype) == (2**24 + 2, np.float32)


def test_nan_wins_a_maximum():
    a = np.where(P == 1, np.nan, P)
    kernel = over_matrices(lambda A: (ns.max(A, over=j), ns.argmax(A, over=j)), tuple[Dense[i], Dense[i]])
    gives(kernel, [csr(a)], (a.max(axis=1), a.argmax(axis=1)))


@pytest.mark.parametrize("value", [np.nan, np.inf, 0.0])
def test_absent_absorbs_anything_but_a_stored_or_dense_zero_does_not(value):
    @sparse_kernel
    def sparse(A: CSR[i, j], x: Dense[j]) -> tuple[CSR[i, j], CSR[i, j]]:
        return A * x, A / x

    stored = IN_P.copy()
    stored[1, 3] = True
    with np.errstate(all="ignore"):
        product, quotient = P * value, P / value
    x = np.full(4, value)
    gives(sparse, [with_stored_zero(), x], (np.where(stored, product, 0), np.where(stored, quotient, 0)), stored)

    @sparse_kernel
    def full(A: Dense[i, j], x: Dense[j]) -> Dense[i, j]:
        return A * x

    gives(full, [P, x], product)


PATTERNS = {
    "a * b": IN_P & IN_Q,
    "a & b": IN_P & IN_Q,
    "a / b": IN_P,
    "a // b": IN_P,
    "a << abs(b)": IN_P,
    "a >> abs(b)": IN_P,
    "a + b": IN_P | IN_Q,
    "a - b": IN_P | IN_Q,
    "a | b": IN_P | IN_Q,
    "a ^ b": IN_P | IN_Q,
    "np.minimum(a, b)": IN_P | IN_Q,
    "np.arctan2(a, b)": IN_P | IN_Q,
    "a - a": IN_P,
    "-a": IN_P,
    "a % 2": IN_P,
    "a ** 2": IN_P,
    "np.sqrt(abs(a))": IN_P,
    "np.sign(a)": IN_P,
    "np.clip(a, -1, 2)": IN_P,
    "a > 1": P > 1,
    "a != b": P != Q,
    "a < b": P < Q,
    "np.where(a > 1, b, 0)": (P > 1) & IN_Q,
    "np.where(a > 1, a, b)": (P > 1) | IN_Q,
}


@pytest.mark.parametrize(("text", "pattern"), PATTERNS.items(), ids=PATTERNS)
def test_values_and_pattern_of_each_operator(text, pattern):
    body, a, b = eval(f"lambda a, b: {text}"), P.astype(int), Q.astype(int)
    with np.errstate(all="ignore"):
        expected = body(a, b)
    expected[~pattern] = 0
    gives(over_matrices(body), [csr(a), csr(b)], expected, pattern, expected.dtype)


@pytest.mark.parametrize("body", [lambda a: np.exp(a), lambda a: a + 1, lambda a: a**0], ids=range(3))
def test_a_sparse_result_that_is_never_absent_warns_at_decoration(body):
    with pytest.warns(ns.EfficiencyWarning, match=r"ns\.stored"):
        kernel = over_matrices(body)
    gives(kernel, [csr(P)], body(P), pattern=np.ones(P.shape))


def test_a_scalar_argument_decides_absence_at_the_call():
    @sparse_kernel
    def count(A: CSR[i, j], power: float, limit: float) -> tuple[Scalar, Scalar]:
        return ns.stored(A**power), limit < A

    for power, limit, expected in [(2, 1, (4, 2)), (0, -1, (12, 11)), (3, 0, (4, 3))]:
        gives(count, [csr(P), power, limit], expected)


def test_only_the_chosen_branch_counts_or_raises():
    @sparse_kernel
    def lookup(x: Dense, place: Dense[i]) -> SparseVector[i]:
        return ns.where(place >= 0, x[place], 0)

    gives(lookup, [X, np.array([3, -1, 0])], [1000, 0, 1], pattern=[1, 0, 1])


def test_a_reduction_is_absent_where_it_met_nothing():
    gives(over_matrices(lambda A: ns.sum(A, over=j), SparseVector[i]), [csr(P)], [3, 0, 1], pattern=[1, 0, 1])
    gives(over_matrices(lambda A: ns.min(A, over=j), SparseVector[i]), [csr(P)], [0, 0, -3], pattern=[1, 0, 1])


def summing(body):
    @sparse_kernel
    def kernel(A: CSR[i, j], x: Dense, b: Dense[i]) -> Dense[i]:
        return body(A, x, b)

    return kernel


S, V = SQUARE, np.array([1.0, 10, 100])


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (lambda A, x, b: A * x[j] + b, S @ V + Y),
        (lambda A, x, b: b - A * x[j] - b * x[k], Y - S @ V - Y * V.sum()),
        (lambda A, x, b: b - (A * x[j] + 1), Y - S @ V - 1),
        (lambda A, x, b: abs(A), abs(S).sum(axis=1)),
        (lambda A, x, b: A * (x[i] - x[j]) ** 2, (S * (V[:, None] - V) ** 2).sum(axis=1)),
        (lambda A, x, b: ns.select(A * x[j], b > 0), S @ V * (Y > 0)),
        (lambda A, x, b: A * x[j] / b, S @ V / Y),
    ],
    ids=range(7),
)
def test_left_over_indices_are_summed_term_by_term(body, expected):
    gives(summing(body), [csr(S), V, Y], expected)


@pytest.mark.parametrize(
    ("body", "inside", "outside"),
    [
        (lambda A, x, b: (A - b) ** 2, (S.sum(axis=1) - Y) ** 2, ((S - Y[:, None]) ** 2).sum(axis=1)),
        (lambda A, x, b: 2 * (A * x[j] + b), 2 * (S @ V + Y), 2 * (S @ V + 3 * Y)),
        (lambda A, x, b: (r := A * x[j] - b) * r, (S @ V - Y) ** 2, ((S * V - Y[:, None]) ** 2).sum(axis=1)),
        (lambda A, x, b: np.maximum(A * x[j], 0), np.maximum(S @ V, 0), np.maximum(S * V, 0).sum(axis=1)),
        (lambda A, x, b: (A * x[j]) ** 2, (S @ V) ** 2, ((S * V) ** 2).sum(axis=1)),
        (lambda A, x, b: b / (A * x[j]), Y / (S @ V), Y * np.inf),
    ],
    ids=range(6),
)
def test_an_unclear_sum_is_refused_with_two_spellings_that_run(body, inside, outside):
    with pytest.raises(ns.KernelError, match="sum over j") as caught:
        summing(body)
    for spelling, expected in zip(caught.value.message.splitlines()[1:], (inside, outside), strict=True):
        gives(summing(eval(f"lambda A, x, b: {spelling}")), [csr(S), V, Y], expected)


def test_reads_in_the_body_tie_sizes():
    refuses(summing(lambda A, x, b: A * x[j]), [csr(P), Y, Y], ns.ShapeError, "j", "A", "x", "3", "4")


def test_a_plain_read_beside_a_shifted_one_does_not_fix_the_size_but_an_annotation_does():
    @sparse_kernel
    def free(x: Dense) -> Dense[i]:
        return x[i + 1] - x[i]

    @sparse_kernel
    def tied(x: Dense[i]) -> Dense[i]:
        return x[i + 1] - x

    gives(free, [X], np.diff(X))
    gives(free, [X], np.diff(X)[:2], sizes={i: 2})
    refuses(free, [X], ns.ShapeError, "ns.pad", sizes={"i": 4})
    refuses(tied, [X], ns.ShapeError, "ns.pad")


def test_a_size_that_is_unbounded_or_not_unique_must_be_given():
    @sparse_kernel
    def repeat(x: Dense[j]) -> Dense[i, j]:
        return x

    @sparse_kernel
    def windows(x: SparseVector[i + p]) -> Dense[i]:
        return x

    refuses(repeat, [X], ns.ShapeError, "sizes=", "i")
    gives(repeat, [X], [X, X], sizes={"i": 2})
    refuses(windows, [coo(X)], ns.ShapeError, "sizes=")
    gives(windows, [coo(X)], [11, 110, 1100], sizes={p: 2})
    gives(windows, [coo(X)], [111, 1110], sizes={i: 2})


def test_an_index_of_fixed_size_checks_its_axis():
    three = ns.Index("three", size=3)

    @sparse_kernel
    def total(x: Dense[three]) -> Scalar:
        return x

    gives(total, [Y], Y.sum())
    refuses(total, [X], ns.ShapeError, "three", "3", "4")


def test_an_own_function_keeps_float32_unless_told_otherwise():
    for dtype, expected in ((None, np.float32), (np.float64, np.float64)):
        half = ns.elementwise(lambda value, by: value * by, dtype=dtype)
        gives(over_matrices(lambda A, *, half=half: half(A, 0.5)), (csr(P.astype("f4")),), P / 2, dtype=expected)


def test_an_own_function_that_asks_for_float64_keeps_it():
    table = np.array([0, 1e40])
    for function in (lambda value: np.float64(value) * 1e40, lambda value: table[int(value)]):
        own = ns.elementwise(function)
        ones = csr(np.eye(2, dtype="f4"))
        gives(over_matrices(lambda A, *, own=own: own(A)), (ones,), 1e40 * np.eye(2), dtype=np.float64)


def test_a_negative_count_of_a_top_k_is_named():
    @sparse_kernel
    def top(A: CSR[i, j], count: int) -> CSR[i, j]:
        return ns.topk(A, count, over=j)

    with pytest.raises(ns.ShapeError, match=r"top: the count of ns\.topk is -1"):
        top(csr(P), -1)


def test_an_unclear_sum_points_at_the_return():
    with pytest.raises(ns.KernelError, match=r"line \d+\n    return shifted"):

        @sparse_kernel
        def unclear(A: CSR[i, j], mean: Dense[i]) -> Dense[i]:
            shifted = (A - mean) ** 2
            return shifted
