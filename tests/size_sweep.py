"""Compiled kernels on both sides of each size threshold, against NumPy and SciPy, with arrays at guard pages.

`python tests/size_sweep.py [--quick] [--shard K/N] [--only TEXT] [--list]`. Each case is named before it runs, so the
last line tells which one crashed. Values are small integers, so every result is exact.
"""

import argparse
import faulthandler
import itertools
import math
import sys
import traceback
import warnings

import numpy as np
import scipy.sparse as sp
from support.guard_pages import guarded, guarded_allocation

import numsparse as ns
from numsparse import CSF, CSR, Dense, sparse_kernel
from numsparse.calls import widths
from numsparse.calls.size_estimates import _SMALL_CALL
from numsparse.calls.variants import FIRST_HASH_CAPACITY
from numsparse.plan.estimates import _ALWAYS_AFFORDABLE
from numsparse.plan.machine import CPU
from numsparse.plan.search.simd import EXACT_SIZES
from numsparse.runtime.assembly import _WORTH_KEEPING
from numsparse.runtime.threads import team

i, j, k, l, p, q = ns.indices("i j k l p q")


@sparse_kernel
def _spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


@sparse_kernel
def _spmm(A: CSR[i, j], X: Dense[j, k]) -> Dense[i, k]:
    return A * X


@sparse_kernel
def _transposed_spmm(A: CSR[j, i], X: Dense[j, k]) -> Dense[i, k]:
    return A * X


@sparse_kernel
def _sddmm(A: CSR[i, j], U: Dense[i, k], V: Dense[j, k]) -> CSR[i, j]:
    return A * U * V


@sparse_kernel
def _mttkrp(T: CSF[i, j, l], U: Dense[j, k], V: Dense[l, k]) -> Dense[i, k]:
    return T * U * V


@sparse_kernel
def _dense_sums(X: Dense[i, k], Y: Dense[i, k]) -> tuple[Dense[i], Dense[k]]:
    return X * Y, X


@sparse_kernel
def _total(A: CSR[i, j]) -> ns.Scalar:
    return A


@sparse_kernel
def _add(A: CSR[i, j], B: CSR[i, j]) -> CSR[i, j]:
    return A + B


@sparse_kernel
def _multiply(A: CSR[i, j], B: CSR[i, j]) -> CSR[i, j]:
    return A * B


@sparse_kernel
def _spgemm(A: CSR[i, k], B: CSR[k, j]) -> CSR[i, j]:
    return A * B


@sparse_kernel
def _convolve(I: CSR[i + p, j + q], F: Dense[p, q]) -> Dense[i, j]:
    return I * F


@sparse_kernel
def _convolve_dense(I: Dense[i + p, j + q], F: Dense[p, q]) -> Dense[i, j]:
    return I * F


class Data:
    """Positive values, so that nothing cancels and a missed entry shows."""

    def __init__(self, dtype):
        self.dtype, self.random = np.dtype(dtype), np.random.default_rng(0)

    def dense(self, *shape):
        return self.random.integers(1, 4, shape, np.int8).astype(self.dtype)

    def rows(self, count, columns, length):
        """A CSR array with rows of one `length` on average. Its last entry is in the last row and column."""
        length = min(length, columns)
        lengths = np.full(count, length)
        if 0 < length < columns and count > 3:
            lengths[:3] += -1, 0, 1
        pos = np.append(0, np.cumsum(lengths))
        place, gap = np.arange(pos[-1]) - np.repeat(pos[:-1], lengths), max(columns // (length + 1), 1)
        crd = place * gap + self.random.integers(0, min(gap, 3), pos[-1]) * (gap // 3 or 1)
        crd[-1:] = columns - 1
        return sp.csr_array((self.dense(pos[-1]), crd.astype("i4"), pos.astype("i4")), shape=(count, columns))


def _side(width, axes=2):
    """The length of the other axes that makes a call large."""
    return max(math.ceil((_SMALL_CALL / max(width, 1)) ** (1 / axes)) + 1, 9)


# Each of these gives a kernel, its operands and the right result.


def spmv(data, rows=600, columns=600, length=6):
    A, x = data.rows(rows, columns, length), data.dense(columns)
    return _spmv, (A, x), A @ x


def total(data, rows=600, columns=600, length=6):
    A = data.rows(rows, columns, length)
    return _total, (A,), A.sum()


def spmm(data, width=9, rows=None, columns=None, length=6):
    A = data.rows(rows or _side(width), columns or max(_side(width), 2 * length), length)
    X = data.dense(A.shape[1], width)
    return _spmm, (A, X), A @ X


def transposed_spmm(data, width=9, length=6):
    A = data.rows(_side(width), max(_side(width), 2 * length), length)
    X = data.dense(A.shape[0], width)
    return _transposed_spmm, (A, X), A.T @ X


def sddmm(data, width=9, length=6):
    A = data.rows(_side(width), max(_side(width), 2 * length), length)
    U, V = (data.dense(side, width) for side in A.shape)
    return _sddmm, (A, U, V), sp.csr_array(A.multiply(U @ V.T))


def mttkrp(data, width=9, length=3):
    side = _side(width, 3)
    T = data.rows(side * side, max(side, 2 * length), length).toarray().reshape(side, side, -1)
    U, V = (data.dense(count, width) for count in T.shape[1:])
    return _mttkrp, (ns.tensor(T, CSF), U, V), ((T @ V) * U).sum(axis=1, dtype=data.dtype)


def dense_sums(data, width, rows=None):
    X, Y = (data.dense(rows or _side(width, 1), width) for _ in range(2))
    return _dense_sums, (X, Y), ((X * Y).sum(axis=1), X.sum(axis=0))


def add(data, rows=300, columns=3000, length=6, other=None):
    A, B = data.rows(rows, columns, length), data.rows(rows, columns, other or length)
    return _add, (A, B), A + B


def multiply(data, rows=300, columns=3000, length=6, other=None):
    A, B = data.rows(rows, columns, length), data.rows(rows, columns, other or length)
    return _multiply, (A, B), A.multiply(B)


def spgemm(data, rows=60, columns=3000, length=6, terms=1):
    """With one term, the result's rows are as long as those of B."""
    A, B = data.rows(rows, 60, terms), data.rows(60, columns, length)
    return _spgemm, (A, B), A @ B


def convolve(data, width=200, length=6, dense=False):
    rows = _side(9 * width, 1)
    I, F = data.rows(rows + 2, width + 2, length), data.dense(3, 3)
    image = I.toarray()
    right = sum(image[a : a + rows, b : b + width] * F[a, b] for a in range(3) for b in range(3))
    return (_convolve_dense, (image, F), right) if dense else (_convolve, (I, F), right)


def convolve_dense(data, width):
    return convolve(data, width, length=width + 2, dense=True)


def _around(*limits):
    return sorted({size for limit in limits for size in (limit - 1, limit, limit + 1) if size > 0})


def _around_counts(*limits):
    """Row lengths are rounded to a power of two, so the plan changes half way to the one on either side."""
    return _around(*limits, *(int(2 ** (int(limit).bit_length() - down)) for limit in limits for down in (0.5, 1.5)))


def _widths(dtype):
    tiles = 16, 32, CPU.any_width_bytes, CPU.tile_bytes, CPU.whole_tile_bytes
    lanes = [count // np.dtype(dtype).itemsize for count in tiles]
    return _around(1, *lanes, 2 * lanes[3], 3 * lanes[3], EXACT_SIZES, EXACT_SIZES + lanes[3], 2048, 8192)


def _cases_of(dtype):
    by_width = (spmm, transposed_spmm, sddmm, mttkrp, dense_sums, convolve_dense)
    for width in _widths(dtype):
        yield from ((make, {"width": width}) for make in (*by_width, convolve))
        if width < 200:  # small calls share a plan for any width
            yield spmm, {"width": width, "rows": 7, "columns": 8}
            yield dense_sums, {"width": width, "rows": 3}
    for length in _around_counts(2, CPU.tiny_fibre, CPU.medium_fibre, CPU.long_fibre):
        by_length = (spmv, total, spmm, transposed_spmm, sddmm, mttkrp, add, multiply, convolve)
        yield from ((make, {"length": length}) for make in by_length)
    for other, make in itertools.product(_around_counts(2 * CPU.gallop_ratio, 8 * CPU.gallop_ratio), (add, multiply)):
        yield make, {"length": 2, "other": other}
        yield make, {"length": other, "other": 2}
    # A row is sorted by a network of 8 to 64 keys, by merging those, or in a bitmap.
    hashed_from = _ALWAYS_AFFORDABLE + 4 * 2048
    for columns in (*_around(2**6, 2**12, CPU.huge_size), _ALWAYS_AFFORDABLE, hashed_from, 2 * hashed_from):
        for length in _around(8, 16, 32, 64):
            yield spgemm, {"columns": columns, "length": length}
        yield spgemm, {"columns": columns, "length": 20, "terms": 5}
        yield add, {"columns": columns}
    for length in _around(
        FIRST_HASH_CAPACITY // 2, FIRST_HASH_CAPACITY, 4 * FIRST_HASH_CAPACITY, 8 * FIRST_HASH_CAPACITY
    ):
        yield spgemm, {"columns": 2**22, "length": length}
    for rows in _around(_SMALL_CALL // 100):
        yield from ((make, {"rows": rows, "columns": 100}) for make in (spmv, total, add, multiply))
        yield spmm, {"rows": rows, "columns": 10, "width": 10}
        yield dense_sums, {"rows": rows, "width": 100}
    for rows in _around(_WORTH_KEEPING // 8, *(2**power for power in range(9, team.THREADED_WORK.bit_length()))):
        yield from ((make, {"rows": rows, "length": 4}) for make in (spmv, total, add, multiply, spmm, spgemm))
    for rows in _around(CPU.cleared_by_workers // 64, CPU.cleared_by_workers * 9 // 8 // 64):
        yield spmm, {"rows": rows, "columns": 50, "width": 64, "length": 2}
    for power in range(team._WATCHED_WORK.bit_length() - 2, team._LONG_WORK.bit_length() + 2):
        yield spmm, {"rows": 2 ** (power - 14), "columns": 600, "width": 257, "length": 255}
        yield spgemm, {"rows": 2 ** (power - 14), "columns": 300, "length": 200, "terms": 40}


FULL = [(make, dtype, sizes) for dtype in ("float64", "float32", "int64") for make, sizes in _cases_of(dtype)]
QUICK = [
    *((make, "float64", {"width": width}) for make in (spmm, sddmm) for width in (33, 512, 513, 8191)),
    *((spmm, "float32", {"width": width}) for width in (112, 113)),
    *((spmm, "float32", {"width": width, "rows": 7, "columns": 8}) for width in _around(16, 32)),
    (mttkrp, "float32", {"width": 4097}),
    (dense_sums, "float64", {"width": 4099}),
    (convolve_dense, "float32", {"width": 4097}),
    (convolve, "int64", {"width": 57}),
    *((spmv, "float64", {"length": length}) for length in (1, 3, 4, 7, 33)),
    *((add, "float64", {"rows": rows, "length": 4}) for rows in (300, 2049, 16384)),
    (multiply, "float64", {"length": 2, "other": 257}),
    *((spgemm, "int64", {"columns": 4097, "length": length}) for length in _around(8, 32)),
    *(
        (spgemm, "int64", {"columns": 2**22, "length": length})
        for length in _around(FIRST_HASH_CAPACITY // 2, FIRST_HASH_CAPACITY)
    ),
    *((spmm, "float32", {"rows": rows, "columns": 50, "width": 64, "length": 2}) for rows in (2**16, 2**16 + 2**13)),
]


def _assert_equal(found, right):
    if isinstance(right, tuple):
        for pair in zip(found, right, strict=True):
            _assert_equal(*pair)
    elif sp.issparse(right):
        right.sort_indices()
        assert found.shape == right.shape
        _assert_equal((found.indptr, found.indices, found.data), (right.indptr, right.indices, right.data))
    elif not np.array_equal(found, right):
        np.testing.assert_array_equal(found, right)


def run(make, dtype, sizes):
    kernel, operands, right = make(Data(dtype), **sizes)
    operands = [guarded(operand) for operand in operands]
    with guarded_allocation():
        for _ in range(2):  # the second call takes the fast path, the spare buffers, and its width's own code
            _assert_equal(kernel(*operands), right)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the share that the suite runs")
    parser.add_argument("--shard", default="1/1", metavar="K/N", help="the Kth of N runs of consecutive cases")
    parser.add_argument("--only", default="", metavar="TEXT", help="the cases whose names hold this text")
    parser.add_argument("--list", action="store_true", help="name the cases, and run none")
    options = parser.parse_args()
    faulthandler.enable()
    widths.EARNING_WORK = 1
    warnings.simplefilter("ignore", ns.EfficiencyWarning)
    named = {f"{case[0].__name__} {case[1]} {case[2]}": case for case in (QUICK if options.quick else FULL)}
    names, (shard, shards) = [name for name in named if options.only in name], map(int, options.shard.split("/"))
    names, failed = names[len(names) * (shard - 1) // shards : len(names) * shard // shards], []
    for name in names:
        print(name, flush=True)
        try:
            if not options.list:
                run(*named[name])
        except Exception:
            failed.append(name)
            traceback.print_exc(limit=-2, file=sys.stdout)
    summary = "listed" if options.list else f"passed, {len(failed)} failed"
    print(f"{len(names) - len(failed)} {summary}", *failed, sep="\n")
    return bool(failed) or not names


if __name__ == "__main__":
    sys.exit(main())
