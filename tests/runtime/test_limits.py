"""Limits: of a kernel's size, of memory, of 32-bit counts, and of a user's patience."""

import functools
import operator
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from support.scripts import output_of, script_process

import numsparse as ns
from numsparse import COO, CSR, DCSR, Dense, Scalar, SparseVector, sparse_kernel
from numsparse.calls.decoration import MAX_INDICES
from numsparse.formats.format import MAX_RANK
from numsparse.frontend.trace import MAX_PARAMETERS, MAX_READS
from numsparse.frontend.traced import MAX_DEPTH, MAX_OPERATIONS
from numsparse.runtime import memory

i, j, k = ns.indices("i j k")
GIB = 2**30


def of_rank(rank):
    axes = ns.indices(" ".join(f"a{n}" for n in range(rank)))

    @sparse_kernel
    def total(T: COO[axes]) -> Scalar:
        return T

    return lambda: total(sp.coo_array(np.ones((2,) * rank))) == 2**rank


def with_parameters(count):
    names = [f"v{n}" for n in range(count)]
    text = f"def total({', '.join(f'{name}: V' for name in names)}) -> V: return {' + '.join(names)}"
    exec(text, namespace := {"V": Dense[i]})
    total = sparse_kernel(namespace["total"])
    return lambda: total(*[np.array([1.0, 0, 2])] * count).tolist() == [count, 0, 2 * count]


def with_reads(count):
    @sparse_kernel
    def smooth(x: Dense) -> Dense[i]:
        return functools.reduce(operator.add, (x[i + n] for n in range(count)))

    return lambda: smooth(np.ones(count + 1)).tolist() == [count, count]


def of_depth(depth):
    def nested(x):
        return functools.reduce(lambda value, _: np.sin(value), range(depth), x)

    @sparse_kernel
    def deep(x: Dense[i]) -> Dense[i]:
        return nested(x)

    return lambda: np.allclose(deep(np.ones(2)), nested(1.0))


def with_indices(count):
    axes = ns.indices(" ".join(f"a{n}" for n in range(count)))

    @sparse_kernel
    def tangled(x: Dense) -> Scalar:
        return ns.sum(np.sin(functools.reduce(operator.add, (x[axis] for axis in axes))), over=axes)

    return lambda: np.isclose(tangled(np.array([0.0, 1])), ((1 + np.exp(1j)) ** count).imag)


def with_operations(count):
    @sparse_kernel
    def wide(x: Dense[i]) -> Dense[i]:
        terms = [x * (n + 2.0) for n in range(count // 3 - 2)]  # a constant, a product and a sum each
        while len(terms) > 1:
            terms = [functools.reduce(operator.add, terms[n : n + 2]) for n in range(0, len(terms), 2)]
        return terms[0]

    return lambda: wide.reference(np.ones(1)) == sum(range(2, count // 3))


LIMITS = {
    of_rank: (MAX_RANK, 1),
    with_parameters: (MAX_PARAMETERS, 1),
    with_reads: (MAX_READS, 1),
    of_depth: (MAX_DEPTH - 2, 3),  # the read and its subscript count too
    with_indices: (MAX_INDICES, 1),
    with_operations: (MAX_OPERATIONS, 12),
}


@pytest.mark.parametrize("make", LIMITS)
def test_a_kernel_at_a_limit_works(make):
    assert make(LIMITS[make][0])()


@pytest.mark.parametrize("make", LIMITS)
def test_a_kernel_beyond_a_limit_is_refused_at_decoration(make):
    limit, step = LIMITS[make]
    for size in (limit + step, 10 * limit):
        with pytest.raises(ns.KernelError, match=r"(at most|more than) \d+"):
            make(size)


def test_the_manual_states_the_limits():
    manual = (Path(__file__).parents[2] / "docs" / "trust.md").read_text()
    stated = [int(number) for number in re.findall(r"^\| [a-z ]+ \| (\d+) \|$", manual, re.MULTILINE)]
    assert stated == [MAX_RANK, MAX_INDICES, MAX_PARAMETERS, MAX_READS, MAX_DEPTH, MAX_OPERATIONS]


@pytest.fixture(params=["cgroup v1", "cgroup v2"])
def container(request, tmp_path, monkeypatch):
    """Mock files for a process whose parent group has 1 GiB, of which 200 MiB are free or only page cache."""
    new = request.param == "cgroup v2"
    group = tmp_path / ("" if new else "memory") / "pod"
    limit, usage = ("memory.max", "memory.current") if new else ("memory.limit_in_bytes", "memory.usage_in_bytes")
    (group / "job").mkdir(parents=True)
    for folder, most in ((group, GIB), (group / "job", "max" if new else 2**63 - 4096)):
        (folder / limit).write_text(f"{most}\n")
        (folder / usage).write_text(f"{GIB - 150 * 2**20}\n")
        (folder / "memory.stat").write_text(f"{'' if new else 'total_'}inactive_file {50 * 2**20}\n")
    (tmp_path / "own").write_text("0::/pod/job\n" if new else "5:cpu:/\n4:memory:/pod/job\n")
    (tmp_path / "meminfo").write_text("MemAvailable: 99999999 kB\nSwapFree: 0 kB\n")
    for name, path in (("_CGROUPS", tmp_path), ("_OWN_CGROUPS", tmp_path / "own"), ("_MEMINFO", tmp_path / "meminfo")):
        monkeypatch.setattr(memory, name, path)


def test_a_containers_limit_counts(container):
    @sparse_kernel
    def outer(x: SparseVector[i], y: SparseVector[j]) -> CSR[i, j]:
        return x * y

    @sparse_kernel
    def twice(x: Dense[i], y: Dense[j]) -> tuple[Dense[i, j], Dense[i, j]]:
        return x * y, x + y

    assert memory.available_bytes() == 200 * 2**20
    with pytest.raises(MemoryError, match=r"outer: .* need 286 MiB, but 200 MiB"):
        outer(*[sp.coo_array(np.ones(5000))] * 2)
    with pytest.raises(MemoryError, match=r"twice: .* need 244 MiB"):
        twice(np.ones(4000), np.ones(4000))  # each alone would fit
    with pytest.raises(MemoryError, match="need"):
        twice(np.broadcast_to(1, 2**26), np.ones(0))  # integers are copied


def test_a_system_that_does_not_tell_its_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "_OWN_CGROUPS", tmp_path / "missing")
    monkeypatch.setattr(memory, "_MEMINFO", tmp_path / "missing")
    memory.require(2**30, 8)
    with pytest.raises(MemoryError):
        memory.zeros(2**80, np.float64)


@pytest.mark.filterwarnings("ignore::numsparse.EfficiencyWarning")
@pytest.mark.parametrize("format", [Dense, CSR, COO, DCSR], ids=str)
def test_a_result_that_is_never_absent_is_refused_without_counting_it(format):
    @sparse_kernel
    def everywhere(A: COO[i, j]) -> format[i, j]:
        return np.exp(A)

    with pytest.raises(MemoryError, match="need"):
        everywhere(sp.coo_array(([1.0], ([0], [0])), shape=(2**40, 2**40)))


@pytest.fixture
def narrow_limit_of_30(monkeypatch):
    for name, module in list(sys.modules.items()):
        if name.startswith("numsparse.") and hasattr(module, "NARROW_LIMIT"):
            monkeypatch.setattr(module, "NARROW_LIMIT", 30)


@pytest.mark.parametrize("format", [CSR, COO], ids=str)
def test_a_count_past_the_narrow_limit_widens_the_indices(narrow_limit_of_30, format):
    @sparse_kernel
    def gram(A: CSR) -> format[i, j]:
        return A[i, k] * A[j, k]

    for rows, width in ((5, np.int32), (6, np.int64), (6, np.int64)):
        found = gram(sp.csr_array(np.ones((rows, 1))))
        arrays = found.coords if format is COO else (found.indptr, found.indices)
        assert [array.dtype for array in arrays] == [width, width]
        np.testing.assert_array_equal(found.toarray(), np.ones((rows, rows)))


def test_packing_widens_the_indices(narrow_limit_of_30):
    widths = [ns.tensor(np.ones(shape), DCSR).packed.index_type for shape in ((5, 6), (6, 6), (1, 31))]
    assert widths == [np.int32, np.int64, np.int64]


LONG_CALL = """
import os, signal, sys, threading, time, traceback
import numpy as np, scipy.sparse as sp
import numsparse as ns
from numsparse import COO, CSR, Dense, Scalar
i, j, k = ns.indices("i j k")
ones = np.ones

def star(n):
    spokes, hub = np.arange(n), np.zeros(n, int)
    return sp.csr_array((ones(2 * n), (np.r_[spokes, hub], np.r_[hub, spokes])))

@ns.elementwise
def settle(value, steps):
    for _ in range(steps):
        value = np.cos(value)
    return value

@ns.sparse_kernel({options})
def long{signature}:
    return {body}

def call(n):
    return long({arguments})

def press_ctrl_c_inside_the_loops():
    streak = 0
    while streak < 10:
        time.sleep(0.03)
        module = sys._current_frames()[threading.main_thread().ident].f_globals["__name__"]
        streak = streak + 1 if module.startswith("numsparse.runtime") else 0
    os.kill(os.getpid(), signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
if {interrupt}:
    threading.Thread(target=press_ctrl_c_inside_the_loops, daemon=True).start()
try:
    call(10**6)
except (KeyboardInterrupt, MemoryError) as error:
    call(10)
    # Python's own handler would raise elsewhere, once the loops had ended by themselves.
    heard = traceback.extract_tb(error.__traceback__)[-1].name == "watching_for_interrupts"
    print(type(error).__name__, *["inside the loops"] * heard)
"""
PAIRS = "(x: Dense[i], y: Dense[j]) -> "
LONG_CALLS = {
    "serial scalar": (f"{PAIRS}Scalar", "ns.sum(np.sin(x * y), over=(i, j))", "ones(n), ones(n)", "parallel='none'"),
    "few rows": (f"{PAIRS}Dense[i]", "ns.sum(np.sin(x * y + y[k] * j), over=(j, k))", "ones(2), ones(n)", ""),
    "skewed graph": ("(A: CSR) -> Scalar", "ns.sum(np.sin(A[i, k] * A[k, j]), over=(i, j, k))", "star(n)", ""),
    "little work expected": (
        "(A: CSR) -> Scalar",
        "ns.sum(np.sin(A[i, k] * A[k, j]), over=(i, j, k))",
        "star(n // 12 + 1)",
        "",
    ),
    "slow function": ("(x: Dense[i], steps: int) -> Dense[i]", "settle(x, steps)", "ones(20_000), n", ""),
}


def long_call(folder, signature, body, arguments, options="", interrupt=True):
    script = LONG_CALL.format(signature=signature, body=body, arguments=arguments, options=options, interrupt=interrupt)
    return output_of(script_process(folder, script), seconds=240)


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
@pytest.mark.parametrize("name", LONG_CALLS)
def test_ctrl_c_stops_a_call_that_would_run_for_hours(name, tmp_path):
    assert long_call(tmp_path, *LONG_CALLS[name]) == "KeyboardInterrupt inside the loops"


@pytest.mark.skipif(os.name != "posix", reason="needs signals")
def test_a_programs_own_handler_runs_between_batches(tmp_path):
    signature, body, arguments, options = LONG_CALLS["serial scalar"]
    script = LONG_CALL.format(signature=signature, body=body, arguments=arguments, options=options, interrupt=True)
    script = script.replace("signal.default_int_handler", "lambda *_: sys.exit(print('handled'))")
    assert output_of(script_process(tmp_path, script.replace("call(10**6)", "call(3 * 10**5)"))) == "handled"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells its free memory")
def test_counting_stops_once_the_result_cannot_fit(tmp_path):
    assert (
        long_call(tmp_path, "(A: CSR) -> CSR[i, j]", "A[i, k] * A[k, j]", "star(n)", interrupt=False) == "MemoryError"
    )
