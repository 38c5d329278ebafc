"""Kernels on Dask arrays: each gives what it gives in one piece."""

import os
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose, assert_array_equal
from support.unjitted import unjitted

import numsparse as ns
from numsparse import COO, CSC, CSR, Dense, Scalar, Sparse, sparse_kernel

dask = pytest.importorskip("dask")
da = pytest.importorskip("dask.array")

i, j, k = ns.indices("i j k")
rng = np.random.default_rng(0)
N = 9


def random_matrix():
    """Small integers, so that values tie and cancel, with stored zeros and an empty row and column."""
    kept = rng.random((N, N)) < 0.4
    kept[2] = kept[:, 5] = False
    return sp.csr_array((rng.integers(-3, 4, kept.sum()).astype(float), np.nonzero(kept)), shape=(N, N))


A, B, x = random_matrix(), random_matrix(), rng.integers(-3, 4, N).astype(float)
wild = np.where(np.arange(N) % 3 == 2, np.nan, x)


def lazy(value, chunks):
    return da.from_array(value, chunks=chunks, asarray=False)


def kernel_of(result, body, **options):
    def case(A, B, x, wild, a):
        return body(A, B, x, wild, a)

    case.__annotations__ = {"A": CSR[i, j], "B": CSR, "x": Dense, "wild": Dense, "a": float, "return": result}
    return sparse_kernel(case, **options)


def assert_same(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    if sp.issparse(expected):
        result, expected = result.tocsr().sorted_indices(), expected.tocsr()
        assert_array_equal(result.indptr, expected.indptr)
        assert_array_equal(result.indices, expected.indices)
        result, expected = result.data, expected.data
    assert_allclose(result, expected, atol=1e-12)


@pytest.fixture
def in_plain_python():
    with unjitted(), dask.config.set(scheduler="synchronous"):
        yield


@sparse_kernel
def spmv(A: Sparse[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


def two_steps(A, B, x, wild, a):
    first = ns.let(Dense[i], A * x[j])
    return B[i, j] * first[j]


def sparse_temporary(A, B, x, wild, a):
    return ns.let(CSR[i, j], A[i, k] * B[k, j])[j, i] * wild[i]


CASES = {
    "terms": (Dense[i], lambda A, B, x, wild, a: a * A * x[j] + x[i]),
    "transposed": (Dense[j], lambda A, B, x, wild, a: A * x[i]),
    "element-wise": (CSC[i, j], lambda A, B, x, wild, a: A - B[j, i]),
    "product": (CSR[i, j], lambda A, B, x, wild, a: A[i, k] * B[k, j]),
    "masked product": (CSR[i, j], lambda A, B, x, wild, a: A * ns.sum(B[i, k] * x[k] * B[j, k], over=k)),
    "trace": (Scalar, lambda A, B, x, wild, a: A[i, i]),
    "nested": (Scalar, lambda A, B, x, wild, a: ns.max(np.sqrt(ns.sum(A * A, over=j)), over=i)),
    "normalised": (CSR[i, j], lambda A, B, x, wild, a: A / ns.sum(abs(A) + 1, over=j)),
    "variance": (Dense[i], lambda A, B, x, wild, a: ns.sum((A - ns.sum(A, over=j) / ns.size(j)) ** 2, over=j)),
    "absent times NaN": (Dense[i], lambda A, B, x, wild, a: ns.sum(A, over=j) * wild[i]),
    "absent scalar": (Dense[i], lambda A, B, x, wild, a: ns.sum(A, where=i == 2) * wild[i]),
    "stored False": (Dense[i], lambda A, B, x, wild, a: ns.stored(ns.any(A > 2, over=j))),
    "absent zeros": (Dense[i], lambda A, B, x, wild, a: ns.max(-abs(A), over=j)),
    "semiring": (Dense[i], lambda A, B, x, wild, a: ns.min(A + x[j], over=j, where=ns.stored(A))),
    "sparse semiring": (
        CSR[i, j],
        lambda A, B, x, wild, a: ns.min(A[i, k] + B[k, j], over=k, where=ns.stored(A[i, k] * B[k, j])),
    ),
    "initial once": (Dense[i], lambda A, B, x, wild, a: ns.sum(A, over=j, initial=x[i] + a)),
    "initial widens": (Scalar, lambda A, B, x, wild, a: ns.prod(ns.cast(x[i], "i1"), where=x[i] != 0, initial=0.5)),
    "small integers": (Dense[i], lambda A, B, x, wild, a: ns.cast(A * 40, "i1") * ns.cast(x[j], "i1")),
    "own reduction": (Dense[i], lambda A, B, x, wild, a: ns.reduce(np.hypot, A, over=j, identity=0.0)),
    "offsets": (CSR[i, j], lambda A, B, x, wild, a: ns.select(A * i + B[i, j] * j * ns.size(i), i < j)),
    "argmax": (Dense[i], lambda A, B, x, wild, a: ns.argmax(A, over=j)),
    "argmin of stored": (Dense[i], lambda A, B, x, wild, a: ns.argmin(A, over=j, where=ns.stored(A))),
    "argmax of NaN": (Scalar, lambda A, B, x, wild, a: ns.argmax(wild[i], over=i)),
    "flat argmin": (Scalar, lambda A, B, x, wild, a: ns.argmin(A * x[i], over=(j, i))),
    "sparse argmax": (CSR[i, j], lambda A, B, x, wild, a: ns.argmax(A[i, k] * B[k, j], over=k)),
    "gather": (Dense[i], lambda A, B, x, wild, a: A * wild[ns.cast(abs(x[j]), int)]),
    "padded": (Dense[i], lambda A, B, x, wild, a: A * ns.pad(wild)[j - i]),
    "affine result": (Dense[i + j], lambda A, B, x, wild, a: A),
    "temporary": (Dense[i], two_steps),
    "sparse temporary": (CSR[i, j], sparse_temporary),
}


@pytest.mark.parametrize("name", CASES)
def test_blocks_give_what_one_piece_gives(name, in_plain_python):
    kernel = kernel_of(*CASES[name])
    result = kernel(lazy(A, (5, 4)), lazy(B, ((3, 6), (4, 5))), lazy(x, 6), wild, 0.5)
    expected = kernel.reference(A, B, x, wild, 0.5)
    assert isinstance(result, da.Array)
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert_same(result.compute(), expected)


@pytest.mark.parametrize("name", ["terms", "sparse semiring", "initial once", "flat argmin"])
def test_a_tree_of_several_levels(name, in_plain_python, monkeypatch):
    monkeypatch.setattr("numsparse.dask.layers.FAN_IN", 2)
    kernel = kernel_of(*CASES[name])
    result = kernel(lazy(A, (N, 2)), B, x, wild, 0.5)
    assert max(map(len, dask.core.get_deps(dict(result.dask))[0].values())) <= 4
    assert_same(result.compute(), kernel.reference(A, B, x, wild, 0.5))


def test_several_results_and_lazy_scalars(in_plain_python):
    @sparse_kernel
    def step(x: Dense[i], a: float) -> tuple[Dense[i], Scalar]:
        return a * x, x * x

    _, squares = step(lazy(x, 4), 1.0)
    scaled, _ = step(x, squares)
    assert_same(scaled.compute(), x * (x @ x))
    assert_same(step(lazy(x, 4), 3.0)[0].compute(), 3 * x)


def test_other_kinds_of_operand(in_plain_python):
    for matrix in (A.tocoo(), A.tocsc(), A.tobsr((3, 3)), ns.tensor(A, ns.DCSR), A.toarray().tolist()):
        assert_same(spmv(matrix, lazy(x, 4)).compute(), A @ x)
    as_coo = lazy(A, 5).map_blocks(sp.coo_array, meta=sp.coo_array((0, 0)))
    assert_same(spmv(as_coo, lazy(x, ((2, 0, 7),))).compute(), A @ x)
    assert_same(spmv(A[:, :0], lazy(x[:0], 1)).compute(), np.zeros(N))
    assert_same(ns.einsum("ij,jk", lazy(A, 5), B).compute().toarray(), (A @ B).toarray())


def test_nothing_is_computed_early_and_blocks_use_one_thread(in_plain_python, monkeypatch):
    from numsparse.calls.caller import Caller
    from numsparse.runtime.threads.count import thread_count

    seen, call = [], Caller.call
    result = spmv(lazy(A, 5), x)
    monkeypatch.setattr(Caller, "call", lambda *a, **k: seen.append(thread_count()) or call(*a, **k))
    assert spmv(lazy(A, 5), x).name == result.name
    seen.clear()
    result.compute()
    assert seen == [1] * 6


def test_a_block_kernel_is_planned_once(in_plain_python, monkeypatch):
    spmv(lazy(A, 5), x).compute()
    monkeypatch.setattr(ns.Kernel, "__init__", None)
    assert_same(spmv(lazy(B, 4), 2 * x).compute(), B @ (2 * x))


@pytest.mark.parametrize(
    ("result", "body", "message"),
    [
        (COO[i, j], lambda A, B, x, wild, a: A, "COO result"),
        (CSR[i, j], lambda A, B, x, wild, a: ns.topk(A, 2, over=j), "ns.topk can't run in blocks of j"),
        (Dense[k], lambda A, B, x, wild, a: x[k + 1] - x[k], "axis 0 of x"),
        (Dense[i], lambda A, B, x, wild, a: x[ns.cast(wild[i], int)], "axis 0 of x"),
    ],
)
def test_what_cannot_run_in_blocks(result, body, message):
    with pytest.raises(TypeError, match=message):
        kernel_of(result, body)(lazy(A, 5), B, lazy(x, 5), wild, 0.5)


def test_top_k_and_shifts_run_along_whole_axes(in_plain_python):
    kernel = kernel_of(CSR[i, j], lambda A, B, x, wild, a: ns.topk(A * ns.pad(x)[i + 1], 2, over=j))
    assert_same(kernel(lazy(A, (4, N)), B, lazy(x, N), wild, 0.5).compute(), kernel.reference(A, B, x, wild, 0.5))


def test_bad_arguments_are_refused_at_the_call():
    vector = lazy(x, 4)
    with pytest.raises(ns.ShapeError, match="j is 9 in A"):
        spmv(A, vector[:5])
    with pytest.raises(ns.ShapeError, match="must have 2 axes"):
        spmv(vector, vector)
    with pytest.raises(TypeError, match="compute_chunk_sizes"):
        spmv(A, vector[vector > 0])
    with pytest.raises(TypeError, match="out="):
        spmv(A, vector, out=np.zeros(N))


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        yield client


def test_a_cluster(client):
    assert_same(spmv(lazy(A, (5, 4)), lazy(x, 6)).compute(), A @ x)


def test_a_worker_that_dies_mid_run(client, tmp_path):
    witness = str(tmp_path / "died")

    def die_once(block, block_id=None):
        if block_id == (1,) and not os.path.exists(witness):
            Path(witness).write_text(str(os.getpid()))
            os._exit(1)
        return block

    before = set(client.run(os.getpid).values())
    matrix = lazy(A, (5, 4))
    halfway = spmv(matrix, x).map_blocks(die_once, meta=np.empty(0))
    assert_same(spmv(matrix, halfway).compute(), A @ (A @ x))
    assert int(Path(witness).read_text()) in before
