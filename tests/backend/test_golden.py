"""Generated source is a product that people read. After a deliberate change, run with NUMSPARSE_UPDATE_GOLDEN=1."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from support.golden import assert_golden
from support.scripts import TESTS
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, DCSR, Dense, sparse_kernel

i, j, k, p, q = ns.indices("i j k p q")
M = np.array([[1.0, 0, 2], [0, 0, 0], [0, 3, 4]])


@sparse_kernel
def spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


@sparse_kernel
def add(A: CSR[i, j], B: CSR[i, j]) -> CSR[i, j]:
    return A + B


@sparse_kernel
def matmul(A: CSR[i, k], B: CSR[k, j]) -> CSR[i, j]:
    return A * B


@sparse_kernel(affine="slice", loop_order=(i, j, p, q))
def conv(I: DCSR[i + p, j + q], F: Dense[p, q]) -> CSR[i, j]:
    return I * F


CALLS = {
    spmv: ((sp.csr_array(M), M[0]), M @ M[0]),
    add: ((sp.csr_array(M), sp.csr_array(M.T)), M + M.T),
    matmul: ((sp.csr_array(M),) * 2, M @ M),
    conv: ((ns.tensor(M, DCSR), np.ones((2, 2))), [[1, 2], [3, 7]]),
}


@pytest.mark.parametrize("kernel", CALLS, ids=lambda kernel: kernel.__name__)
def test_golden_source(kernel):
    assert_golden(kernel.source, Path(__file__).parent / "golden" / f"{kernel.__name__}.txt")
    arguments, expected = CALLS[kernel]
    with unjitted():
        result = kernel(*arguments)
    np.testing.assert_array_equal(result.toarray() if sp.issparse(result) else result, expected)


def test_source_does_not_depend_on_hash_order():
    script = (
        "import warnings; warnings.simplefilter('ignore')\n"
        "from support.cases import *; from support.random_check import *\n"
        "for path in REGRESSIONS: print(kernel_of(Case.read(path.read_text())).source)"
    )

    def run(seed):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output([sys.executable, "-c", script], cwd=TESTS, env=environment)

    assert run("1") == run("2") != b""
