"""Threads, fork, spawn and joblib under each of Numba's threading layers."""

import os
import platform
import sys
import textwrap

import pytest
from support.scripts import SKIP, output_of, script_process

PRELUDE = """
import concurrent.futures, multiprocessing, threading
import numba, numpy as np, scipy.sparse as sp
import numsparse as ns
i, j = ns.indices("i j")

@ns.sparse_kernel(parallel="any-storage-outer-loop")
def scatter(A: ns.CSR[i, j], x: ns.Dense[i]) -> tuple[ns.Dense[j], ns.Scalar]:
    return A * x, A * x

A = sp.random_array((3000, 3000), density=0.05, format="csr", rng=0)
x = np.random.default_rng(0).normal(size=3000)

def bits(kernel=scatter):
    y, total = kernel(A, x)
    assert np.allclose(y, x @ A)
    return y.tobytes() + total.tobytes()
"""


def run(folder, main, **environment):
    script = f"{PRELUDE}\nif __name__ == '__main__':{textwrap.indent(textwrap.dedent(main), '    ')}"
    return output_of(script_process(folder, script, **environment))


@pytest.mark.parametrize("layer", ["omp", "workqueue", "tbb"])
def test_every_way_of_calling_gives_the_same_bits(layer, tmp_path):
    main = f"""
        try:
            numba.get_num_threads()
        except ValueError:
            print("Numba's {layer} layer does not load here")
            raise SystemExit({SKIP})
        first = bits()
        assert numba.threading_layer() == "{layer}"
        assert all(bits() == first for _ in range(20))
        with concurrent.futures.ThreadPoolExecutor(4) as threads:
            assert set(threads.map(bits, [scatter] * 200)) == {{first}}
        for method in set(multiprocessing.get_all_start_methods()) - {{"forkserver"}}:
            with multiprocessing.get_context(method).Pool(1) as pool:
                assert set(pool.map_async(bits, [scatter] * 3).get(200)) == {{first}}, method
        assert bits() == first

        import joblib
        with joblib.parallel_config("loky", inner_max_num_threads=2):
            assert joblib.Parallel(2)([joblib.delayed(bits)(scatter)]) == [first]

        @ns.elementwise
        def picky(value):
            if value > 0.9999:
                raise ValueError("too large", value)
            return value

        @ns.sparse_kernel(parallel="dense-outer-loop")
        def sums(A: ns.CSR[i, j]) -> ns.Dense[i]:
            return picky(A)

        out = np.zeros(3000)
        for keywords in ({{}}, {{}}, {{"out": out}}):
            try:
                sums(A, **keywords)
            except ValueError as error:
                assert error.args[0] == "too large" and error.args[1] > 0.9999 and not out.any()
            else:
                raise AssertionError("the exception was lost")
            assert np.allclose(sums(A / 2), A.sum(axis=1) / 2)
    """
    pytest.importorskip("joblib")
    # The tbb wheel puts its library beside the environment's own, where the loader does not look.
    libraries = os.pathsep.join(filter(None, (os.environ.get("LD_LIBRARY_PATH"), os.path.join(sys.prefix, "lib"))))
    run(tmp_path, main, NUMBA_THREADING_LAYER=layer, **{"LD_LIBRARY_PATH": libraries} if layer == "tbb" else {})


OPENMP = """
        import ctypes
        try:
            from numba.np.ufunc import omppool
        except ImportError:
            print("Numba's OpenMP layer does not load here")
            raise SystemExit(77)
        openmp = ctypes.CDLL(omppool.__file__)
        both = scatter.with_options(parallel="auto"), scatter
"""


def test_other_libraries_keep_their_thread_count(tmp_path):
    main = """
        openmp.omp_set_num_threads(7)
        bits(both[0])
        assert not numba.np.ufunc.parallel._is_initialized
        bits(both[1])
        assert numba.threading_layer() == "omp" and openmp.omp_get_max_threads() == 7
    """
    run(tmp_path, OPENMP + main, NUMBA_THREADING_LAYER="omp")


@pytest.mark.skipif(sys.platform != "linux", reason="needs GNU OpenMP")
def test_a_fork_after_another_library_used_openmp(tmp_path):
    main = """
        region = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda data: None)
        openmp.GOMP_parallel(region, None, 2, 0)
        for kernel in both:
            child = multiprocessing.get_context("fork").Process(target=bits, args=(kernel,), daemon=True)
            child.start()
            child.join(100)
            assert child.exitcode == 0
    """
    run(tmp_path, OPENMP + main, NUMBA_THREADING_LAYER="omp")


def test_kernels_beside_a_parallel_function_under_workqueue(tmp_path):
    main = """
        own, done = numba.njit(parallel=True, nogil=True)(lambda x: (2 * x).sum()), threading.Event()
        own(x)
        def keep_calling():
            while not done.is_set():
                own(np.ones(10**6))
        threading.Thread(target=keep_calling).start()
        try:
            for kernel in (scatter.with_options(parallel="auto"), scatter):
                assert len({bits(kernel) for _ in range(100)}) == 1
        finally:
            done.set()
    """
    run(tmp_path, main, NUMBA_THREADING_LAYER="workqueue")


def test_many_callers_and_changing_thread_counts_lose_no_work(tmp_path):
    main = """
        kernel = scatter.with_options(parallel="auto")
        def with_threads(count):
            numba.set_num_threads(count)
            return count, bits(kernel)
        with concurrent.futures.ThreadPoolExecutor(3) as callers:
            assert len(set(callers.map(with_threads, [1, 2, 3, 7, 8] * 100))) == 5
    """
    run(tmp_path, main, NUMBA_NUM_THREADS="8")


@pytest.mark.skipif(sys.platform != "linux" or platform.machine() != "x86_64", reason="needs glibc's FE_UPWARD")
def test_helpers_round_as_their_caller_does(tmp_path):
    main = """
        import ctypes
        kernel = scatter.with_options(parallel="auto")
        nearest = bits(kernel)
        ctypes.CDLL(None).fesetround(0x800)
        assert len({bits(kernel) for _ in range(100)} - {nearest}) == 1
    """
    run(tmp_path, main)


def test_an_njit_caller_compiles_while_another_thread_decorates(tmp_path):
    main = """
        import faulthandler, itertools
        faulthandler.dump_traceback_later(100, exit=True)
        done = threading.Event()
        def decorate():
            for shift in itertools.takewhile(lambda _: not done.is_set(), itertools.count(x[0])):
                shifted = ns.elementwise(lambda value: value * shift)
                @ns.sparse_kernel
                def kernel(A: ns.CSR[i, j]) -> ns.Dense[i]:
                    return shifted(A)
        threading.Thread(target=decorate).start()
        try:
            y, _ = numba.njit(lambda T, x: scatter(T, x))(ns.tensor(A), x)
        finally:
            done.set()
        assert np.allclose(y, x @ A)
    """
    run(tmp_path, main)


def test_import_and_decoration_leave_the_pool_alone(tmp_path):
    main = """
        scatter.source, scatter.with_options(parallel="auto")
        assert not numba.np.ufunc.parallel._is_initialized and threading.active_count() == 1
        multiprocessing.set_start_method("spawn")
    """
    run(tmp_path, main)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("lock", ["numba.core.compiler_lock.global_compiler_lock", "deep_stack()"])
def test_a_fork_while_another_thread_compiles(lock, tmp_path):
    main = f"""
        import time
        from numsparse.notation.node import deep_stack
        inside = threading.Event()
        def compile_slowly():
            with {lock}:
                inside.set()
                time.sleep(0.3)
        threading.Thread(target=compile_slowly).start()
        inside.wait()
        child = multiprocessing.get_context("fork").Process(target=bits, daemon=True)
        child.start()
        child.join(60)
        assert child.exitcode == 0
    """
    run(tmp_path, main)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells that a process is a fork")
def test_a_forked_child_that_is_the_first_to_import_numsparse(tmp_path):
    script = f"""
import multiprocessing, numba, numpy as np
numba.njit(parallel=True)(lambda x: (2 * x).sum())(np.ones(9))
child = multiprocessing.get_context("fork").Process(target=exec, args=({PRELUDE + "bits()"!r}, {{}}))
child.start()
child.join(200)
print(child.exitcode)
"""
    assert output_of(script_process(tmp_path, script)) == "0"
