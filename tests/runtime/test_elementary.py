"""Our own exponentials, logarithms, powers, sines, cosines and `hypot`, against NumPy."""

import functools
from pathlib import Path

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from support.checks import csr, i, j
from support.scripts import output_of, script_process

import numsparse as ns
from numsparse.runtime.intrinsics import elementary
from numsparse.runtime.intrinsics.lanes import load_lanes, store_lanes
from numsparse.runtime.intrinsics.lanewise import each
from numsparse.runtime.jit.body import Body, Slot
from numsparse.runtime.jit.entry import CUTS, LAST, WORKERS

NAMES = [function.__name__ for function in elementary.FUNCTIONS]
LANES = 66  # several calls for a wide vector, and one for a narrow one


@functools.cache
def compiled(name, dtype):
    """A loop that applies a function to scalars, and again in lanes."""
    operands = "xy"[: getattr(np, name).nin]
    source = f"""def body(lo, hi, chunk, worker, alone, together, {", ".join(operands)}):
        for n in range(lo, hi):
            alone[n] = function({", ".join(f"{x}[n]" for x in operands)})
        for n in range(lo, hi, {LANES}):
            store_lanes(together, n, each(function, {", ".join(f"load_lanes({x}, n, {LANES})" for x in operands)}))
        return 0"""
    scope = {own.__name__: own for own in (each, load_lanes, store_lanes)} | {"function": getattr(elementary, name)}
    exec(source, scope)
    slots = [Slot(np.dtype(dtype), True, written) for written in (True, True, *[False] * len(operands))]
    return Body(scope["body"], slots, name + source)


def computed(name, *operands):
    """The function's values, which must have the same bits in any lane and beside any neighbours."""
    count = len(operands[0])
    order = np.random.default_rng(0).permutation(-(-count // LANES) * LANES) % count
    schedule = np.zeros(CUTS + 2, np.int64)
    schedule[[WORKERS, LAST, -1]] = 1, 1, len(order)
    alone, together = np.empty((2, len(order)), operands[0].dtype)
    compiled(name, alone.dtype).entry(schedule, len(order), alone, together, *(x[order] for x in operands))
    assert_close(together, alone, 0, [x[order] for x in operands])
    return alone[np.unique(order, return_index=True)[1]]


def assert_close(found, expected, ulps, operands):
    signed = f"i{found.itemsize}"
    steps = abs(abs(found).view(signed) - abs(expected).view(signed))
    right = (steps <= np.where(np.isinf(found) | np.isinf(expected), 0, ulps)) & ~np.isnan(found)
    right = np.where(np.isnan(expected), np.isnan(found), right & (np.signbit(found) == np.signbit(expected)))
    assert right.all(), [values[~right][:5] for values in (*operands, found, expected)]


def edges(dtype):
    """Where a result or a method changes, with both neighbours and both signs."""
    info = np.finfo(dtype)
    limits = [info.smallest_subnormal, info.tiny, info.eps, 1 / info.eps, 2 / info.eps, info.max / 8, info.max]
    plain = [0, 0.5, 0.5**0.5, 1, 2**0.5, 2, 3, 10, 2**17, 2**30, 1 / info.eps + 1, np.inf, np.nan]
    points = np.array([*plain, *limits, *np.log(limits), *np.log2(limits), np.log(info.max / 2)], dtype)
    points = np.concatenate([points, np.nextafter(points, 0), np.nextafter(points, np.inf)])
    return np.concatenate([points, -points])


def arguments(name, dtype, count=20_000):
    rng, info = np.random.default_rng(1), np.finfo(dtype)
    reach = 1.1 * np.log(info.max)
    any_bits = rng.integers(0, 256, count * info.bits // 8, np.uint8).view(dtype)
    any_bits[np.isnan(any_bits)] = np.nan  # NumPy's power of a signalling one depends on the processor
    near_axes = np.pi / 2 * np.floor(2 ** rng.uniform(0, 32, count))
    x = np.concatenate([any_bits, near_axes, *(rng.uniform(-end, end, count) for end in (2, 20, 1.5 * reach))])
    if getattr(np, name).nin == 1:
        return [np.concatenate([edges(dtype), x], dtype=dtype)]
    grid = np.meshgrid(edges(dtype), edges(dtype))
    if name == "hypot":
        pairs = (grid[0].ravel(), x, x), (grid[1].ravel(), x[::-1], x * rng.uniform(-2, 2, len(x)))
        return [np.concatenate(parts, dtype=dtype) for parts in pairs]
    any_size, halves = rng.uniform(-reach, reach, len(x)) / np.log(abs(x)), rng.integers(-30, 30, len(x)) / 2
    pairs = (grid[0].ravel(), abs(x), x), (grid[1].ravel(), any_size, halves)
    return [np.concatenate(parts, dtype=dtype) for parts in pairs]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("name", NAMES)
@np.errstate(all="ignore")
def test_within_four_ulps_of_numpy(name, dtype):
    operands = arguments(name, dtype)
    assert_close(computed(name, *operands), getattr(np, name)(*operands), 4, operands)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_results_that_are_floats_are_exact(dtype):
    info, whole = np.finfo(dtype), np.arange(11, dtype=dtype)
    exponents = np.arange(info.minexp - info.nmant, info.maxexp)
    twos, tens = np.ldexp(dtype(1), exponents), np.array([10**n for n in range(11)], dtype)
    assert (computed("exp2", exponents.astype(dtype)) == twos).all()
    assert (computed("log2", twos) == exponents).all()
    assert (computed("power", np.full_like(twos, 2), exponents.astype(dtype)) == twos).all()
    assert (computed("log10", tens) == whole).all()
    cases = [(x, y, x**y) for x in range(-999, 1000) for y in range(54) if abs(x**y) < 2 ** (info.nmant + 1)]
    x, y, powers = np.array(cases, dtype).T
    assert (computed("power", x, y) == powers).all()
    assert (computed("power", x * x, np.full_like(x, 0.5)) == abs(x)).all()
    assert [computed(name, whole)[0] for name in ("exp", "cos", "expm1", "log1p", "tanh", "sin")] == [1, 1, 0, 0, 0, 0]


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
@np.errstate(all="ignore")
def test_the_magnitude_of_a_complex_number_is_the_same_in_small_and_large_calls(dtype):
    @ns.sparse_kernel
    def magnitudes(A: ns.CSR[i, j]) -> ns.CSR[i, j]:
        return abs(A)

    parts = arguments("hypot", np.finfo(dtype).dtype.type, 1000)
    z, expected = np.stack(parts, 1).view(dtype).ravel(), computed("hypot", *parts)
    for width in len(z), 10**6:
        assert_close(magnitudes(sp.csr_array((z, range(len(z)), [0, len(z)]), (1, width))).data, expected, 0, parts)


def test_a_processor_that_cannot_fuse(tmp_path):
    script = f"""
import sys
sys.path[:0] = {[str(folder) for folder in Path(__file__).parents[:2]]}
import numpy as np, test_elementary as tests
assert not tests.elementary.can_fuse()
for name, dtype in zip("exp expm1 tanh log1p log10 power power cos".split(), "dffdfdff"):
    tests.test_within_four_ulps_of_numpy(name, np.dtype(dtype))
"""
    assert output_of(script_process(tmp_path, script, NUMBA_CPU_NAME="generic")) == ""


def test_kernels_use_them_even_for_a_caller_with_fastmath():
    @ns.sparse_kernel
    def exp(log: ns.CSR[i, j], power: ns.Dense[j]) -> ns.Dense[i]:
        return np.expm1(log) * power**-1

    x = np.linspace(-9, 9, 40)
    A, expected = csr(np.diag(x)), computed("expm1", x) / 4
    assert (numba.njit(lambda A, y: exp(A, y), fastmath=True)(ns.tensor(A, ns.CSR), np.full(40, 4.0)) == expected).all()
    assert (exp(A, np.full(40, 4.0)) == expected).all()
