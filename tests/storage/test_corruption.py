"""Seeded mutations of index arrays. Each kernel runs in its own process, so that a crash is a failed test.

NUMSPARSE_MUTATIONS sets the number of mutations for each kernel, format and size, and tries every format everywhere.
"""

import contextlib
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import numsparse as ns
from numsparse import BSR, COO, CSC, CSR, Dense, Scalar, Sparse
from numsparse.runtime.checks import check_rows
from numsparse.runtime.status import SuspectOperandError
from numsparse.runtime.threads.team import THREADED_WORK, Threads

i, j, k = ns.indices("i j k")
MUTATIONS = int(os.environ.get("NUMSPARSE_MUTATIONS", "0"))
HOLDERS = {
    "csr": sp.csr_array,
    "csc": sp.csc_array,
    "coo": sp.coo_array,
    "bsr": lambda matrix: sp.bsr_array(matrix, blocksize=(2, 2)),
}


def spmv(A: Sparse[i, j], B: CSR[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


def add(A: Sparse[i, j], B: CSR[i, j], x: Dense[j]) -> CSR[i, j]:
    return A + B


def rescale(A: Sparse[i, j], B: CSR[i, j], x: Dense[j]) -> CSR[i, j]:
    return A * x


def product(A: Sparse, B: CSR, x: Dense[j]) -> CSR[i, j]:
    return A[i, k] * B[k, j]


def transposed_overlap(A: Sparse, B: CSR[i, j], x: Dense[j]) -> Scalar:
    return A[j, i] * B


def one_row(A: Sparse, B: CSR, x: Dense[j]) -> Dense[j]:
    return A[1, j]


def window(A: Sparse, B: CSR, x: Dense[j]) -> Dense[i]:
    return A[2 * i + 1, j] * x


def unread(A: Sparse[i, j], B: CSR[i, j], x: Dense[j]) -> Dense[j]:
    return x


KINDS = {
    spmv: ("csr", "csc", "coo", "bsr"),
    add: ("csr",),
    rescale: ("csr",),
    product: ("csr",),
    transposed_overlap: ("csr",),
    one_row: ("csr",),
    window: ("csr",),
    unread: ("csr",),
}


def structure(matrix):
    return list(matrix.coords) if matrix.format == "coo" else [matrix.indptr, matrix.indices]


def mutated(clean, rng):
    """A copy with some indices changed, or an array shortened, behind SciPy's back."""
    matrix = clean.copy()
    arrays = structure(matrix)
    for _ in range(rng.choice([1, 1, 1, 3])):
        array = arrays[rng.integers(2)]
        place = rng.choice([0, len(array) - 1, *rng.integers(len(array), size=3)])
        limits, old = np.iinfo(array.dtype), int(array[place])
        choices = [-1, 0, old - 1, old + 1, old + 9, clean.shape[0], len(clean.data) + 1, limits.min, limits.max]
        array[place : place + rng.choice([1, 1, 1, 999])] = np.clip(rng.choice(choices), limits.min, limits.max)
    if rng.random() < 0.1:
        name = rng.choice(["data"] if matrix.format == "coo" else ["data", "indices", "indptr"])
        setattr(matrix, name, getattr(matrix, name)[:-1])
    return matrix


def tidied(matrix):
    """The matrix rebuilt by SciPy, or None if it is corrupt."""
    first, second = (array.astype(np.int64) for array in structure(matrix))
    if matrix.format == "coo":
        inside = all(column.min() >= 0 and column.max() < matrix.shape[0] for column in (first, second))
        if not inside or len(first) != len(matrix.data):
            return None
    else:
        side = matrix.shape[0] // getattr(matrix, "blocksize", (1,))[0]
        if len(first) != side + 1 or first[0] != 0 or (np.diff(first) < 0).any():
            return None
        used = second[: first[-1]]
        if first[-1] > min(len(second), len(matrix.data)) or (used < 0).any() or (used >= side).any():
            return None
    rebuilt = (
        matrix.copy() if matrix.format == "coo" else type(matrix)((matrix.data[: first[-1]], used, first), matrix.shape)
    )
    return rebuilt.tocoo(copy=True).tocsr()


def expected(function, A, B, x):
    return {
        spmv: lambda: A @ x,
        add: lambda: A + B,
        rescale: lambda: A * x,
        product: lambda: A @ B,
        transposed_overlap: lambda: (A.T * B).sum(),
        one_row: lambda: A[[1]].toarray()[0],
        window: lambda: (A @ x)[1::2],
        unread: lambda: x,
    }[function]()


def values_of(result):
    return result.data if sp.issparse(result) else result


def is_partly_read(kernel, *arguments):
    launches = kernel.variant_for(*arguments)[0].plan.launches
    return any(check.by_fibre and check.tensor.name == "A" for launch in launches for check in launch.checks)


def mutate_and_call(function, kind, side, count):
    rng = np.random.default_rng([side, list(HOLDERS).index(kind), *function.__name__.encode()])
    B = sp.random_array((side, side), density=4 / side, format="csr", rng=rng)
    B.data = np.ceil(B.data * 8)
    clean, x = HOLDERS[kind](B), rng.integers(1, 9, side).astype(float)
    kernel, refused = ns.sparse_kernel(function), 0
    out = kernel(clean, B, x)
    out = out if sp.issparse(out) else np.array(out)
    values_of(out)[...] = -7
    for number in range(count):
        print(function.__name__, kind, side, number, flush=True)
        A = mutated(clean, rng)
        before, sound = [array.copy() for array in (*structure(A), A.data)], tidied(A)
        if sound is None and is_partly_read(kernel, clean, B, x):
            with contextlib.suppress(ns.FormatError):  # the fault may lie in a row that nothing reads
                kernel(A, B, x)
            refused += 1
        elif sound is None:
            cold = kernel if refused % 8 else kernel.with_options()  # a first call takes another path
            for called, keywords in ((kernel, {}), (cold, {"out": out})):
                with pytest.raises(ns.FormatError, match=r"A\.(indptr|indices|coords|data)"):
                    called(A, B, x, **keywords)
            assert (values_of(out) == -7).all()
            refused += 1
        else:
            assert abs(kernel(A, B, x) - expected(function, sound, B, x)).max() == 0
        assert all(map(np.array_equal, before, (*structure(A), A.data)))
    assert refused


@pytest.mark.parametrize("function", KINDS)
def test_mutated_indices_give_the_right_result_or_a_format_error(function):
    command = [sys.executable, "-X", "faulthandler", __file__, function.__name__]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"NUMBA_NUM_THREADS": "2"})
    assert done.returncode == 0, f"at {done.stdout.splitlines()[-1:]}\n{done.stderr}"


def corrupt_lists():
    for change in (lambda A: A.rows[0].append(9), lambda A: A.rows[0].__setitem__(0, -1), lambda A: A.data[1].clear()):
        change(A := sp.lil_array(np.eye(4)))
        yield A
    for key in ((4, 0), (0, -1), (0.5, 1), (0, 1, 2)):
        (A := sp.dok_array(np.eye(4)))._dict[key] = 1.0
        yield A
    for kind, name, value in (
        (sp.dia_array, "offsets", np.array([0, 1])),
        (sp.dia_array, "data", np.ones(4)),
        (sp.bsr_array, "data", np.ones((4, 3, 3))),
        (sp.csr_array, "data", np.ones((4, 1))),
        (sp.csr_array, "indices", np.arange(4.0)),
        (sp.csr_array, "indptr", None),
        (sp.csr_array, "indices", np.uint64([0, 1, 2, 2**63])),
        (sp.coo_array, "coords", (np.arange(4),)),
    ):
        setattr(A := kind(np.eye(4)), name, value)
        yield A


@pytest.mark.filterwarnings("ignore::numsparse.EfficiencyWarning")
@pytest.mark.parametrize("A", list(corrupt_lists()), ids=lambda A: A.format)
def test_malformed_objects_are_refused_on_every_way_in(A):
    B, x = sp.csr_array(np.eye(4)), np.ones(4)
    for format in (Sparse, CSR, CSC, COO, BSR, Dense):
        with pytest.raises(ns.FormatError, match="spmv: A"):
            ns.sparse_kernel(spmv, formats={"A": format})(A, B, x)
        with pytest.raises(ns.FormatError, match="data"):
            ns.tensor(A, format)
    with pytest.raises(ns.FormatError, match="the tensor"):
        ns.foreach(lambda i, j, value: None, A)


if __name__ == "__main__":
    warnings.simplefilter("ignore", ns.EfficiencyWarning)
    function = globals()[sys.argv[1]]
    for kind in HOLDERS if MUTATIONS else KINDS[function]:
        mutate_and_call(function, kind, 8, MUTATIONS or 40)
        mutate_and_call(function, kind, THREADED_WORK // 2, MUTATIONS or 12)


@pytest.mark.parametrize("index_type", ["i4", "i8"])
def test_the_check_of_order_sees_every_place_of_its_blocks(index_type):
    """Rows are empty, short, or longer than a block, and each may start below the end of the last."""
    lengths = np.array([0, 1, 0, 4095, 1, 0, 0, 9000, 3, 2, 0])
    pos = np.concatenate([[0], np.cumsum(lengths)]).astype(index_type)
    crd = np.concatenate([np.arange(length) for length in lengths]).astype(index_type)
    check_rows(pos, crd, 9000, True, Threads.NEVER)
    inside = [2, 4095, 4098, 8192, 8193, 8194, len(crd) - 1]
    for place, value in [*((p, crd[p - 1]) for p in inside), (0, -1), (0, 9000), (4096, -1), (len(crd) - 1, 9000)]:
        damaged = crd.copy()
        damaged[place] = value
        with pytest.raises(SuspectOperandError):
            check_rows(pos, damaged, 9000, True, Threads.NEVER)
