"""Loops in SIMD lanes, in machine code: each kind of number, other semirings, masks and flat loops."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.forcing import forced
from support.guard_pages import guarded
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, Scalar, sparse_kernel

i, j, k = ns.indices("i j k")
RNG = np.random.default_rng(0)
PATTERN = sp.random_array((500, 400), density=0.03, format="csr", rng=0)


def numbers(shape, dtype):
    """Small whole numbers, so that no order of summing rounds."""
    real, imaginary = RNG.integers(0 if np.dtype(dtype).kind in "ub" else -9, 10, (2, *shape))
    return real < 2 if dtype == "?" else (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def matrix(dtype, like=PATTERN):
    return sp.csr_array((numbers((like.nnz,), dtype), like.indices, like.indptr), like.shape)


def in_lanes(kernel, *args):
    assert " lanes" in kernel.variant_for(*args)[0].source.text
    return kernel(*args)


@pytest.mark.parametrize(
    "reduce,ufunc,dtype,width",
    [
        (ns.max, np.max, "f8", 37),
        (ns.min, np.min, "f4", 7),
        (ns.max, np.max, "u1", 131),
        (ns.sum, np.sum, "i4", 11),
        (ns.sum, np.sum, "c16", 19),
        (ns.sum, np.sum, "c8", 3),
        (ns.any, np.any, "?", 70),
    ],
)
def test_register_tiles_in_any_semiring(reduce, ufunc, dtype, width):
    @sparse_kernel
    def both(A: CSR[i, j], X: Dense[j, k], U: Dense[i, k]) -> tuple[Dense[i, k], CSR[i, j]]:
        return reduce(A * X, over=j), ns.select(reduce(U * X, over=k), ns.stored(A))

    A, stored = matrix(dtype), PATTERN.toarray() != 0
    for columns in (width, width + 1):  # the second has no code for its exact width
        X, U = numbers((400, columns), dtype), numbers((500, columns), dtype)
        if dtype[0] == "f":
            X[3, -1] = np.nan
        products, sampled = in_lanes(both, A, X, U)
        terms = np.where(stored[:, :, None], A.toarray()[:, :, None] * X, X.dtype.type(0))
        np.testing.assert_array_equal(products, ufunc(terms, axis=1))
        np.testing.assert_array_equal(sampled.toarray()[stored], ufunc(U[:, None] * X, axis=2)[stored])


def test_conditions_become_masks():
    @sparse_kernel
    def chosen(A: CSR[i, j], X: Dense[j, k], keep: Dense[i, k]) -> tuple[Dense[i, k], Dense[i, k], Dense[i, k]]:
        leaky = ns.sum(A * np.where(X > 0, X, X / 4), over=j)
        return leaky, ns.max(A * X, over=j, where=ns.stored(A) & (X < 3)), ns.select(ns.sum(A * X, over=j), keep)

    A, X, keep = matrix("f8"), numbers((400, 21), "f8"), numbers((500, 21), "?")
    leaky, largest, kept = in_lanes(chosen, A, X, keep)
    np.testing.assert_array_equal(leaky, A @ np.where(X > 0, X, X / 4))
    counted = (PATTERN.toarray() != 0)[:, :, None] & (X < 3)
    np.testing.assert_array_equal(largest, np.max(A.toarray()[:, :, None] * X, 1, where=counted, initial=-np.inf))
    np.testing.assert_array_equal(kept, (A @ X) * keep)


@pytest.mark.parametrize("dtype", ["f4", "i2", "c16"])
def test_work_that_needs_no_row_is_one_loop_in_lanes(dtype):
    @sparse_kernel
    def flat(A: CSR[i, j]) -> tuple[CSR[i, j], Scalar, Scalar]:
        return A * A - A, ns.sum(A), ns.max(abs(A))

    A = matrix(dtype, sp.vstack([PATTERN] * 9, format="csr"))
    assert flat.variant_for(A)[0].source.text.count("all fibres as one, ") == 3
    mapped, total, largest = in_lanes(flat, A)
    np.testing.assert_array_equal(mapped.data, A.data * A.data - A.data)
    assert total == A.data.sum() and largest == pytest.approx(abs(A.data).max())


@pytest.mark.parametrize("density", [0.03, 0.3])
def test_costly_functions_run_in_lanes_along_a_row(density):
    @sparse_kernel(loop_order=(i, j))  # else the three results would share one stored exp
    def shifted(A: CSR[i, j], x: Dense[j], y: Dense[i]) -> tuple[CSR[i, j], Dense[i], Dense[j]]:
        value = ns.select(np.exp(A * x - y), ns.stored(A))
        return value, value, value

    A, x, y = sp.random_array((2000, 400), density=density, format="csr", rng=1), RNG.random(400), RNG.random(2000)
    assert "gather(x" in shifted.variant_for(A, x, y)[0].source.text
    expected = np.exp(A.toarray() * x - y[:, None]) * (A.toarray() != 0)
    values, rows, columns = shifted(A, x, y)
    np.testing.assert_allclose(values.toarray(), expected)
    np.testing.assert_allclose(rows, expected.sum(1))
    np.testing.assert_allclose(columns, expected.sum(0))


def test_a_scattered_extreme_starts_from_its_identity():
    @sparse_kernel(loop_order=(i, j))
    def columns(A: CSR[i, j], x: Dense[i]) -> tuple[Dense[j], Dense[j]]:
        return ns.max(A, over=i), ns.min(A + x, over=i, where=ns.stored(A))

    full, x = numbers((600, 400), "f8") * (RNG.random((600, 400)) < 0.003), numbers((600,), "f8")
    full[:, 0], full[:, 1], full[7, 2] = -1, -np.inf, np.nan
    largest, least = columns(sp.csr_array(full), x)
    np.testing.assert_array_equal(largest, full.max(0))
    np.testing.assert_array_equal(least, np.min(full + x[:, None], 0, where=full != 0, initial=np.inf))


def test_a_complex_product_takes_no_padding_that_would_spoil_an_infinity():
    @sparse_kernel
    def products(Z: Dense[i, j], A: CSR[i, j], X: Dense[j, k]) -> tuple[Dense[i], Dense[i, k]]:
        return ns.prod(Z, over=j), ns.prod(A * X, over=j, where=ns.stored(A) & (X != 2))

    Z, X = np.ones((2000, 40), complex), np.ones((40, 16), complex)
    Z[:, -1], X[-2], X[-1] = np.inf, np.inf, 2
    along, across = products(Z, sp.csr_array(np.ones(Z.shape)), X)
    with np.errstate(invalid="ignore"):
        np.testing.assert_array_equal(along.view(float), Z.prod(axis=1).view(float))
        np.testing.assert_array_equal(across[0].view(float), (1.0 * X[:-1]).prod(axis=0).view(float))


@pytest.mark.parametrize("dtype", ["f8", "f4", "c16", "i2"])
def test_the_last_tile_of_a_row_drops_what_it_reads_of_the_next(dtype):
    @sparse_kernel
    def totals(A: CSR[i, j], x: Dense[j]) -> tuple[Dense[i], Dense[i]]:
        return A * x, ns.max(abs(A + x), over=j, where=ns.stored(A))

    A, x = guarded(matrix(dtype)), numbers((400,), dtype)
    if dtype != "i2":
        A.data[A.indptr[1:-1:2]] = np.nan
    with forced({"measured": True}, jitted=True):
        assert totals.variant_for(A, x)[0].source.text.count("the tail runs on") == 2
        sums, maxima = totals(A, x)
    np.testing.assert_array_equal(sums, A @ x)
    np.testing.assert_allclose(maxima, np.maximum.reduceat(abs(A.data + x[A.indices]), A.indptr[:-1]))


def test_a_last_tile_reads_no_row_that_another_chunk_has_yet_to_check():
    @sparse_kernel
    def spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
        return A * x

    A, x = PATTERN[:24], RNG.random(400)
    with forced({"measured": True}):
        with unjitted():
            alone = spmv(A, x)
        with unjitted(workers=3):
            np.testing.assert_array_equal(spmv(A, x), alone)
            for first in A.indptr[:-1]:
                damaged = A.copy()
                damaged.indices[first] = 400
                with pytest.raises(ns.FormatError, match="400"):
                    spmv(damaged, x)


def test_lanes_that_scatter_keep_their_row():
    @sparse_kernel
    def spread_out(A: CSR[i, j]) -> Dense[i, j]:
        return np.expm1(A)

    with forced({"measured": True}), unjitted():
        np.testing.assert_allclose(in_lanes(spread_out, PATTERN), np.expm1(PATTERN.toarray()))
