"""Functions, masks, reductions, temporaries and affine subscripts."""

import numpy as np
import pytest
from scipy import signal
from support.checks import (
    SQUARE,
    P,
    Q,
    X,
    Y,
    coo,
    csr,
    g,
    gives,
    i,
    j,
    k,
    over_matrices,
    p,
    q,
    refuses,
    with_stored_zero,
)
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, Scalar, Sparse, SparseVector, sparse_kernel

IN_P, IN_Q = P != 0, Q != 0
ROW, COLUMN = np.indices(P.shape)
UFUNCS = sorted(
    {f.__name__ for f in vars(np).values() if isinstance(f, np.ufunc) and f.nout == 1 and not f.signature} - {"isnat"}
)


@pytest.mark.parametrize("name", UFUNCS)
def test_every_element_wise_ufunc(name):
    ufunc = getattr(np, name)
    dtype = float if any(types.startswith("d" * ufunc.nin) for types in ufunc.types) else int
    operands = [P.astype(dtype), (abs(Q) + 1).astype(dtype)][: ufunc.nin]
    with np.errstate(all="ignore"):
        expected = ufunc(*operands)
    kernel = over_matrices((lambda A: ufunc(A)) if ufunc.nin == 1 else (lambda A, B: ufunc(A, B)), Dense[i, j])
    gives(kernel, [csr(operand) for operand in operands], expected, dtype=expected.dtype)


def test_complex_parts():
    z = P + 1j * Q
    kernel = over_matrices(lambda A: (A.real, A.imag, A.conj(), abs(A)), tuple[(CSR[i, j],) * 4])
    gives(kernel, [csr(z)], (P, Q, z.conj(), abs(z)), pattern=z)


def test_casts():
    gives(over_matrices(lambda A: ns.cast(A / 2, np.int8)), [csr(P)], (P / 2).astype(np.int8), P, np.int8)
    bits = over_matrices(lambda A: ns.bitcast(A, np.int64))
    gives(bits, [csr(P)], P.view(np.int64), P, np.int64)
    refuses(bits, [csr(P.astype(np.float32))], TypeError, "width")


def test_an_own_function_keeps_absence_only_if_it_maps_zero_to_zero():
    @ns.elementwise(dtype=np.int16)
    def halvings(value):
        count = 0
        while abs(value) > 1:
            value, count = value / 2, count + 1
        return count

    @ns.elementwise
    def at_least_two(value):
        return value if value > 2 else 2.0

    gives(over_matrices(lambda A: halvings(A)), [csr(P)], [[0, 0, 1, 0], [0] * 4, [0, 2, 2, 0]], P, np.int16)
    gives(over_matrices(lambda A: at_least_two(A), Dense[i, j]), [csr(P)], np.maximum(P, 2))


def test_an_own_function_that_raises_on_zero_does_not_keep_absence():
    @ns.elementwise
    def inverse(value):
        return 1 / value

    with pytest.warns(ns.EfficiencyWarning):
        over_matrices(lambda A: inverse(A))
    masked = over_matrices(lambda A: ns.select(inverse(A), ns.stored(A)))
    gives(masked, [csr(P)], np.divide(1, P, out=0 * P, where=IN_P), P)


def test_a_function_that_numba_cannot_compile_is_a_kernel_error():
    def reads_a_file(value):
        return len(open(str(value)).name)

    with pytest.raises(ns.KernelError, match=r"(?s)reads_a_file.*test_operations"):
        gives(over_matrices(lambda A: ns.elementwise(reads_a_file)(A), Dense[i, j]), [csr(P)], P)


@pytest.mark.parametrize(
    "keep", ["i < j", "i >= j", "i == j", "i != j", "2 * i + 1 > j", "(j > 0) & (j <= i)", "(i == 0) | (j == 1)"]
)
def test_comparisons_of_indices(keep):
    mask = eval(keep, {"i": ROW, "j": COLUMN})
    gives(over_matrices(lambda A: ns.select(A, eval(keep))), [csr(P + Q + 9)], (P + Q + 9) * mask, mask)


def test_an_equality_groups_and_ignores_labels_out_of_range():
    @sparse_kernel
    def group(A: CSR[i, j], label: Dense[i]) -> CSR[g, j]:
        return ns.select(A, label == g)

    gives(group, [csr(Q), [1, 7, 1]], [0 * Q[0], Q[0] + Q[2]], sizes={g: 2})


def test_gathers_are_checked():
    @sparse_kernel
    def pick(A: CSR, rows: Dense[i]) -> CSR[i, j]:
        return A[rows[i], j]

    gives(pick, [csr(P), [2, 1, 2, 0]], P[[2, 1, 2, 0]], P[[2, 1, 2, 0]])
    refuses(pick, [csr(P), [0, 3]], IndexError)
    refuses(pick, [csr(P), [-1]], IndexError)
    refuses(pick, [csr(P), [0.0]], TypeError, "rows", "integer")


def test_stored_sees_stored_zeros_and_select_keeps_the_dtype():
    stored = IN_P | ((ROW == 1) & (COLUMN == 3))
    gives(over_matrices(lambda A: ns.stored(A)), [with_stored_zero()], stored, stored, bool)
    outside = over_matrices(lambda A, B: ns.select(A, ~ns.stored(B)))
    gives(outside, [csr(P.astype(np.int8)), csr(Q)], P * ~IN_Q, IN_P & ~IN_Q, np.int8)


def test_cases_by_presence():
    gives(over_matrices(lambda A: ns.unary(A, present=np.cos)), [csr(P)], np.cos(P) * IN_P, IN_P)
    gives(over_matrices(lambda A: ns.unary(A, absent=7)), [csr(P)], 7 * ~IN_P, ~IN_P)
    each = over_matrices(lambda A, B: ns.binary(A, B, overlap=np.multiply, left=np.negative, right=lambda b: b + 1))
    gives(each, [csr(P), csr(Q)], np.select([IN_P & IN_Q, IN_P, IN_Q], [P * Q, -P, Q + 1]), IN_P | IN_Q)
    gives(over_matrices(lambda A, B: ns.binary(A, B, left=abs)), [csr(P), csr(Q)], abs(P) * ~IN_Q, IN_P & ~IN_Q)


@pytest.mark.parametrize(("over", "kept", "axis"), [(j, Dense[i], 1), (i, Dense[j], 0), ((i, j), Scalar, None)])
@pytest.mark.parametrize("name", ["sum", "prod", "max", "min", "any", "all", "argmax", "argmin"])
def test_absent_points_take_part_as_zeros(name, over, kept, axis):
    a = np.vstack([P[:, :3], [-1, -2, -1], [5, 5, 1]])
    expected = getattr(np, name)(a, axis=axis)
    gives(over_matrices(lambda A: getattr(ns, name)(A, over=over), kept), [csr(a)], expected, dtype=expected.dtype)


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("sum", {}, [3, 0, 1]),
        ("sum", {"initial": 10}, [13, 10, 11]),
        ("prod", {}, [2, 1, -12]),
        ("max", {}, [2, -np.inf, 4]),
        ("max", {"initial": 3}, [3, 3, 4]),
        ("min", {}, [1, np.inf, -3]),
        ("any", {}, [True, False, True]),
        ("all", {}, [True, True, True]),
        ("argmax", {}, [2, -1, 2]),
        ("argmin", {}, [0, -1, 1]),
    ],
)
def test_a_reduction_over_no_points_gives_its_initial_value_or_no_entry(name, options, expected):
    def body(A):
        return getattr(ns, name)(A, over=j, where=ns.stored(A), **options)

    gives(over_matrices(body, Dense[i]), [csr(P)], expected)
    gives(over_matrices(body, SparseVector[i]), [csr(P)], [expected[0], 0, expected[2]], pattern=[1, 0, 1])


@pytest.mark.filterwarnings("ignore::numsparse.EfficiencyWarning")
def test_an_expression_around_an_empty_reduction_is_present():
    kernel = over_matrices(lambda A: 2 * ns.min(A, over=j, where=ns.stored(A)), SparseVector[i])
    gives(kernel, [csr(P)], [2, np.inf, -6], pattern=[1, 1, 1])


def test_a_sum_in_a_chosen_dtype():
    a = (abs(P) * 50).astype(np.uint8)
    kernel = over_matrices(lambda A: ns.sum(A, over=j, dtype=np.uint8), Dense[i])
    gives(kernel, [csr(a)], a.sum(axis=1, dtype=np.uint8), dtype=np.uint8)


def test_any_associative_function_reduces():
    def either(a, b):
        return a + b - a * b

    kernel = over_matrices(lambda A: ns.reduce(either, A / 8, over=j, identity=0.0), Dense[i])
    gives(kernel, [csr(P)], 1 - (1 - P / 8).prod(axis=1))
    kernel = over_matrices(lambda A: ns.reduce(np.logaddexp, A, over=j, identity=-np.inf), Dense[i])
    gives(kernel, [csr(P)], np.logaddexp.reduce(P, axis=1))


def test_absent_points_of_a_variance_are_counted_not_visited():
    @sparse_kernel
    def variance(A: CSR[i, j]) -> Dense[i]:
        return ns.sum((A - ns.sum(A, over=j) / ns.size(j)) ** 2, over=j) / ns.size(j)

    gives(variance, [csr(P)], P.var(axis=1))
    wide = csr(([3.0, 4.0], [5, 2**39], [0, 2]), shape=(1, 2**40))
    with unjitted():
        np.testing.assert_allclose(variance(wide), [25 / 2**40])


def test_a_step_of_shortest_paths():
    @sparse_kernel
    def relax(A: CSR[i, j], d: Dense[j]) -> Dense[i]:
        return np.minimum(d[i], ns.min(A + d[j], over=j, where=ns.stored(A)))

    gives(relax, [csr(abs(SQUARE)), [np.inf, np.inf, 0]], [1, 3, 0])


def test_top_k_skips_absent_entries_and_prefers_the_lower_index():
    @sparse_kernel
    def best(A: CSR[i, j], count: int) -> CSR[i, j]:
        return ns.topk(A, count, over=j)

    a = np.array([[2.0, 5, 2, 2], [0, 0, 0, -1], [-3, -1, 0, -2]])
    kept = [[2, 5, 0, 0], [0, 0, 0, -1], [0, -1, 0, -2]]
    for count, expected in [(2, kept), (0, 0 * a), (9, a)]:
        gives(best, [csr(a), count], expected, expected)
    by_column = [[2, 5, 2, 2], [0] * 4, [0] * 4]
    gives(over_matrices(lambda A: ns.topk(A, 1, over=i)), [csr(a)], by_column, by_column)


def test_let_is_read_at_other_subscripts():
    def normalised(A):
        degree = ns.let(Dense[i], ns.sum(abs(A), over=j))
        square = ns.let(CSR[i, j], A[i, k] * A[k, j])
        return square[j, i] / (degree * degree[j])

    degree = abs(SQUARE).sum(axis=1)
    gives(over_matrices(normalised), [csr(SQUARE)], (SQUARE @ SQUARE).T / np.outer(degree, degree))


def test_a_called_kernel_binds_by_axis_and_needs_subscripts():
    @sparse_kernel
    def spmv(M: CSR[j, i], x: Dense[i]) -> Dense[j]:
        return M * x

    @sparse_kernel
    def twice(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
        return spmv(A, spmv(A, x))[i]

    gives(twice, [csr(SQUARE), Y], SQUARE @ SQUARE @ Y)
    with pytest.raises(ns.KernelError, match="subscripts"):
        over_matrices(lambda A: spmv(A, ns.sum(A, over=i)), Dense[i])


IMAGE = np.arange(42.0).reshape(6, 7) % 5 * (np.arange(42).reshape(6, 7) % 3 == 1)
READS = {
    "A[2 * i + 1, 3 * j]": IMAGE[1::2, ::3],
    "A[5 - i, j + 2]": IMAGE[::-1, 2:],
    "A[j, i]": IMAGE.T,
    "A[i, i + 1]": IMAGE.diagonal(1),
    "A[i + n, i]": IMAGE.diagonal(-2),
    "A[3, i]": IMAGE[3],
    "A[i, n]": IMAGE[:, 2],
    "A[4, 0]": IMAGE[4, 0],
}


@pytest.mark.parametrize("format", [Dense, CSR, ns.DCSC, ns.COO], ids=str)
@pytest.mark.parametrize(("read", "expected"), READS.items(), ids=READS)
def test_affine_reads_are_numpys_slices(read, expected, format):
    @sparse_kernel
    def kernel(A: format, n: int) -> Dense[(i, j)[: expected.ndim]] if expected.ndim else Scalar:
        return eval(read, globals(), {"A": A, "n": n})

    gives(kernel, [ns.tensor(IMAGE, format), 2], expected)


@pytest.mark.parametrize("read", ["A[i - 1, j]", "A[6, j]", "A[-1, j]", "A[i - n, j]"])
def test_a_read_that_can_leave_its_array_is_refused(read):
    @sparse_kernel
    def kernel(A: CSR, n: int) -> Dense[j]:
        return eval(read, globals(), {"A": A, "n": n})

    refuses(kernel, [csr(IMAGE), 2], ns.ShapeError, "ns.size" if "-1" in read else "ns.pad", "A")


def test_a_padded_read_is_absent_outside_even_on_a_dense_array():
    @sparse_kernel
    def shift(x: Dense[i], by: int) -> SparseVector[i]:
        return ns.pad(x)[i - by]

    for by, expected in [(1, [0, 1, 10, 100]), (-3, [1000, 0, 0, 0]), (4, [0, 0, 0, 0])]:
        gives(shift, [X, by], expected, expected)


def test_convolution_stores_the_windows_that_hold_an_entry():
    @sparse_kernel
    def convolve(I: CSR[i + p, j + q], F: Dense[p, q]) -> CSR[i, j]:
        return I * F

    F = np.array([[1.0, 0], [2, -1]])
    touched = signal.correlate2d(IMAGE, np.ones((2, 2)), "valid")
    gives(convolve, [csr(IMAGE), F], signal.correlate2d(IMAGE, F, "valid"), touched)


def test_three_terms_and_a_negative_coefficient():
    @sparse_kernel
    def twice(x: SparseVector[i + p - q + 2], v: Dense[p], w: Dense[q]) -> Dense[i]:
        return x * v * w

    x = IMAGE.ravel()
    gives(twice, [coo(x), X, Y], np.convolve(np.correlate(x, X), Y, "valid"))


@pytest.mark.parametrize("format", [Dense, Sparse], ids=str)
def test_an_affine_result_adds_into_its_place_and_is_as_long_as_needed(format):
    @sparse_kernel
    def upsample(x: SparseVector[i], w: Dense[p]) -> format[2 * i + p]:
        return x * w

    gives(upsample, [coo(P[2]), Y], signal.upfirdn(Y, P[2], up=2))


def test_the_main_diagonal_needs_a_square():
    @sparse_kernel
    def diagonal(A: CSR[i, i]) -> SparseVector[i]:
        return A

    gives(diagonal, [csr(SQUARE)], [2, 0, 0], pattern=[1, 0, 0])
    refuses(diagonal, [csr(P)], ns.ShapeError, "i", "3", "4")


@pytest.mark.parametrize("affine", ["auto", "scatter", "slice", "filter"])
def test_a_top_k_of_a_window_ranks_the_whole_row(affine):
    @sparse_kernel(affine=affine)
    def peaks(x: ns.SparseVector[i + p], weights: Dense[p]) -> Dense[i]:
        return ns.topk(x, 1, over=i) * weights

    gives(peaks, (coo(np.array([5.0, 1, 0, 7])), np.array([1.0, 10])), [5, 0, 70])
