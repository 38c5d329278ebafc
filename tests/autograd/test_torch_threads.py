"""Compiled kernels beside torch's own threads, in a process of their own."""

import sys

import pytest
from support.scripts import output_of, script_process

pytest.importorskip("torch")

SCRIPT = """
import concurrent.futures, multiprocessing, os
import numpy as np, scipy.sparse as sp, torch
import numsparse as ns
from numsparse.runtime.threads import pool
i, j = ns.indices("i j")

@ns.sparse_kernel
def scatter(A: ns.CSR[i, j], x: ns.Dense[i]) -> ns.Dense[j]:
    return A * x

A = sp.random_array((3000, 3000), density=0.1, format="csr", rng=0)
x, layer = np.random.default_rng(0).normal(size=3000), ns.to_torch(scatter)

def bits(_=None):
    return layer(A, torch.from_numpy(x)).numpy().tobytes()

torch.set_num_threads(3)
first = bits()
assert np.allclose(np.frombuffer(first), x @ A)
assert pool._state[pool.HELPERS] == 0, "it ran on torch's threads"
assert scatter(A, x).tobytes() == first and pool._state[pool.HELPERS] == 1
assert torch.get_num_threads() == 3
assert set(concurrent.futures.ThreadPoolExecutor(2).map(bits, range(8))) == {first}
with multiprocessing.get_context("fork").Pool(1) as children:
    assert children.apply_async(bits).get(60) == first
if torch.set_flush_denormal(True):  # for this thread alone
    x *= 1e-306
    assert bits() == scatter(A, x).tobytes()
    torch.set_flush_denormal(False)
threaded = bits()
torch.set_num_threads(1)
assert bits() == threaded
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it forks")
def test_torchs_threads_give_the_same_bits_and_survive_a_fork(tmp_path):
    output_of(script_process(tmp_path, SCRIPT))
