"""Merges in SIMD lanes, compiled, on arrays that end at guard pages."""

import functools

import numpy as np
import pytest
import scipy.sparse as sp

import numsparse as ns
from numsparse import CSR, Dense, SparseVector
from tests.support.forcing import forced
from tests.support.guard_pages import guarded, guarded_allocation
from tests.support.unjitted import unjitted

i, j = ns.indices("i j")
SMALL_BATCHES = {"batch_entries": 70, "batch_piece": 16, "batch_rows": 9, "worth_a_batch": 0}
WIDTH = 400


@pytest.fixture(autouse=True)
def small_batches():
    with forced({"measured": True, "thresholds": SMALL_BATCHES}, jitted=True), guarded_allocation():
        yield


def matrix(seed, dtype=float, index=np.int32):
    """Empty, short and long rows. All seeds have the same pattern in the first twenty."""
    rng, common = np.random.default_rng(seed), np.random.default_rng(0)
    shares = [own.choice([0, 0.002, 0.01, 0.03, 0.1, 0.5, 1], (n, 1)) for own, n in ((common, 20), (rng, 80))]
    stored = np.vstack([common.random((20, WIDTH)) < shares[0], rng.random((80, WIDTH)) < shares[1]])
    found = sp.csr_array((stored * rng.integers(1, 9, stored.shape)).astype(dtype))
    found.indices, found.indptr = found.indices.astype(index), found.indptr.astype(index)
    return guarded(found)


@functools.cache
def kernel_for(result, body, format="CSR"):
    parameters = ", ".join(f"{name}: ns.{format}" for name in "ABCD" if f"{name}[" in body)
    scope = {"ns": ns, "np": np, "i": i, "j": j}
    exec(f"@ns.sparse_kernel\ndef kernel({parameters}) -> ns.{result}:\n    return {body}", scope)
    return scope["kernel"]


def in_lanes(kernel, *arguments):
    return "merged in lanes" in kernel.variant_for(*arguments)[0].source.text


def assert_stores(found, values, stored):
    assert found.has_canonical_format
    np.testing.assert_array_equal(found.toarray(), values)
    np.testing.assert_array_equal(np.transpose(found.tocoo().coords), np.argwhere(stored))


def test_a_union_lines_up_values_of_every_width():
    kernel = kernel_for("CSR[i, j]", "A[i, j] + B[i, j] - C[i, j] + D[i, j]")
    kinds = (np.int8, np.int32), (np.float32, np.int64), (float, np.int32), (complex, np.int64)
    for seeds in ((1, 2, 3, 4), (1, 2, 1, 1), (1, 2, 2, 2), (5, 5, 5, 5)):
        operands = [matrix(seed, *kind) for seed, kind in zip(seeds, kinds, strict=True)]
        a, b, c, d = (own.toarray() for own in operands)
        assert in_lanes(kernel, *operands)
        assert_stores(kernel(*operands), a + b - c + d, (a != 0) | (b != 0) | (c != 0) | (d != 0))


def test_an_intersection_of_three_is_summed_by_rows():
    kernel = kernel_for("Dense[i]", "A[i, j] * B[i, j] * C[i, j]")
    for seeds in ((1, 2, 3), (4, 4, 4), (4, 4, 5)):
        operands = [matrix(seed) for seed in seeds]
        assert in_lanes(kernel, *operands)
        np.testing.assert_array_equal(kernel(*operands), np.prod([own.toarray() for own in operands], 0).sum(1))


def test_a_mixed_formula_with_a_test_of_values_meets_no_absent_infinity():
    kernel = kernel_for("CSR[i, j]", "ns.select((A[i, j] + B[i, j]) * C[i, j], A[i, j] < 7)")
    A, B, C = matrix(1, np.int16), matrix(2, bool), matrix(3)
    C.data[::5] = np.inf
    a, b, c = A.toarray(), B.toarray(), C.toarray()
    stored = ((a != 0) | b) & (c != 0) & (a < 7)
    assert in_lanes(kernel, A, B, C)
    assert_stores(kernel(A, B, C), (a + b) * np.where(stored, c, 0), stored)


@pytest.mark.parametrize(("size", "fits"), [(2**28, True), (2**28 + 1, False)])
def test_vectors_take_lanes_while_a_key_holds_their_last_coordinate(size, fits):
    @ns.sparse_kernel
    def add(u: SparseVector[i], v: SparseVector[i]) -> SparseVector[i]:
        return u + v

    u, v = (sp.coo_array((np.ones(150), (size - 1 - step * np.arange(150),)), shape=(size,)) for step in (2, 3))
    with unjitted():
        found = add(u, v)
    places, counts = np.unique(np.concatenate([u.coords[0], v.coords[0]]), return_counts=True)
    assert in_lanes(add, u, v) == fits
    np.testing.assert_array_equal([found.coords[0], found.data], [places, counts])


@pytest.mark.parametrize(("width", "fits"), [(2**18, True), (2**18 + 1, True), (2**24, True), (2**24 + 1, False)])
def test_wide_matrices_have_fewer_rows_in_a_batch(width, fits):
    @ns.sparse_kernel
    def add(A: CSR[i, j], B: CSR[i, j]) -> CSR[i, j]:
        return A + B

    A, B = (sp.csr_array((np.ones(40), width - 1 - np.arange(40) % n, np.arange(41)), (40, width)) for n in (2, 3))
    with forced({"thresholds": {"worth_a_batch": 16}}), unjitted():
        assert in_lanes(add, A, B) == fits
        assert (add(A, B) != A + B).nnz == 0


@pytest.fixture(scope="module")
def add():
    @ns.sparse_kernel
    def add(A: CSR[i, j], B: CSR[i, j]) -> CSR[i, j]:
        return A + B

    return add


def damaged(change):
    """Pairs of matrices, in one of which `change(indices, position)` has altered an entry of a short or a long row."""
    for seed, position in ((1, 1), (1, 1000), (2, 69), (2, 70), (2, 2222), (2, -1)):
        for which in (0, 1):
            pair = [matrix(1, index=np.int64), matrix(seed, index=np.int64)]
            change(pair[which].indices, position)
            yield pair


@pytest.mark.parametrize("offset", [WIDTH, -WIDTH, 2**32])
def test_a_coordinate_out_of_range_is_refused_though_no_pass_looked_for_it(add, offset):
    for A, B in damaged(lambda indices, position: np.add.at(indices, position, offset)):
        with pytest.raises(ns.FormatError, match=r"outside|range"):
            add(A, B)
    assert "rows_untidy" not in add.variant_for(A, B)[0].source.text


@pytest.mark.parametrize("change", ["repeat", "swap", "reverse"])
def test_untidy_rows_are_found_while_they_are_merged(add, change):
    def untidy(indices, position):
        if change == "reverse":
            indices[:] = indices[::-1].copy()
        else:
            pair = [position - 1, position]
            indices[pair] = indices[pair[::-1] if change == "swap" else position]

    for A, B in damaged(untidy):
        expected = A.toarray() + B.toarray()
        assert_stores(add(A, B), expected, expected)


def test_a_row_that_a_dense_operand_scales_needs_no_loop_of_its_own():
    @ns.sparse_kernel
    def scaled(A: CSR[i, j], B: CSR[i, j], x: Dense[i]) -> ns.COO[i, j]:
        return x * A - B

    A, B, x = matrix(1), matrix(2), np.arange(100.0)
    with unjitted(workers=3):
        found = scaled(A, B, x)
    assert "first_row + key //" in scaled.variant_for(A, B, x)[0].source.text
    assert_stores(found.tocsr(), x[:, None] * A.toarray() - B.toarray(), (A + B).toarray())


@pytest.mark.parametrize(
    ("lengths", "takes_lanes"),
    [((1 / 16, 1 / 16), True), ((1 / 32, 1 / 32), False), ((16, 1), True), ((32, 1), False)],
    ids=["full batches", "nearly empty batches", "uneven", "lopsided"],
)
def test_the_plan_takes_lanes_where_there_is_enough_to_merge(lengths, takes_lanes):
    @ns.sparse_kernel
    def add(A: CSR[i, j], B: CSR[i, j]) -> CSR[i, j]:
        return A + B

    A, B = (sp.random_array((512, 512), density=length / 512, format="csr", rng=0) for length in lengths)
    with forced({"thresholds": {"worth_a_batch": 96, "batch_rows": 1024}}):
        assert in_lanes(add, A, B) == takes_lanes


@pytest.mark.parametrize("body", ["ns.select(A[i, j] + B[i, j], ns.stored(A[i, j]))", "A[i, j] * (B[i, j] + 1)"])
def test_a_merge_into_the_pattern_of_one_operand_stores_each_value_in_its_place(body):
    kernel, A, B = kernel_for("CSR[i, j]", body), matrix(1), matrix(2)
    a, b = A.toarray(), B.toarray()
    with unjitted(workers=2):
        assert_stores(kernel(A, B), (a + b) * (a != 0) if "select" in body else a * (b + 1), a)


@pytest.mark.parametrize(
    ("result", "body"),
    [
        ("Dense[j]", "A[i, j] * B[i, j]"),
        ("Dense[i]", "ns.sum(A[i, j] + B[i, j], over=j) + ns.argmax(A[i, j], over=j)"),
        ("CSR[i, j]", "ns.select(A[i, j] + B[i, j], j < i)"),
        ("CSR[i, j]", "A[i, j] + B[i, j] + ns.select(1, i == j)"),
    ],
)
def test_whatever_else_reads_a_merged_operand_meets_no_bad_coordinate(result, body):
    kernel = kernel_for(result, body)
    with unjitted():
        for A, B in damaged(lambda indices, position: np.add.at(indices, position, WIDTH)):
            with pytest.raises(ns.FormatError, match=r"outside|range"):
                kernel(A, B)
    A, B = matrix(1), matrix(2)
    assert ("a merge in SIMD lanes" in str(kernel.explain(A, B))) == in_lanes(kernel, A, B)
