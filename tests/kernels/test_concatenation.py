"""`ns.concatenate` and `ns.block`, against NumPy's."""

import pickle

import numpy as np
import pytest
import scipy.sparse as sp
from support.checks import both, dense
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, Sparse, sparse_kernel

i, j, k = ns.indices("i j k")
RNG = np.random.default_rng(0)
K, C = (RNG.integers(1, 9, shape) * (RNG.random(shape) < 0.5) * 1.0 for shape in [(4, 4), (2, 4)])
SADDLE, X = np.block([[K, C.T], [C, np.zeros((2, 2))]]), RNG.random(6)
OPERANDS = sp.csr_array(K), sp.csr_array(C)


@pytest.fixture(autouse=True)
def in_python():
    with unjitted():
        yield


def saddle(K, C):
    return ns.block([[K[i, j], C[j, i]], [C[i, j], None]], over=(i, j))


def kernel_of(body, result=CSR[i, j]):
    def kernel(K: Sparse[i, j], C: Sparse[i, j]) -> result:
        return body(K, C)

    return sparse_kernel(kernel)


def gives(kernel, args, expected, **keywords):
    for found in both(kernel, *args, **keywords):
        np.testing.assert_allclose(dense(found), expected)


@pytest.mark.parametrize("result", [CSR, ns.CSC, ns.COO, ns.DCSR, Dense], ids=str)
def test_a_block_matrix_in_any_format(result):
    gives(pickle.loads(pickle.dumps(kernel_of(saddle, result[i, j]))), OPERANDS, SADDLE)


def test_a_product_builds_no_matrix():
    @sparse_kernel
    def times(K: CSR, C: CSR, x: Dense[j]) -> Dense[i]:
        return saddle(K, C) * x

    gives(times, (*OPERANDS, X), SADDLE @ X)
    assert "reserve(" not in times.source and "transposed(" not in times.source


@pytest.mark.parametrize("name", ["sum", "max", "argmax", "median", "mean"])
def test_reductions_along_a_joined_index(name):
    gives(
        kernel_of(lambda *own: getattr(ns, name)(saddle(*own), over=j), Dense[i]),
        OPERANDS,
        getattr(np, name)(SADDLE, 1),
    )


def test_each_part_has_its_own_size_also_in_its_reductions_and_temporaries():
    def body(K, C):
        twice = ns.let(CSR[i, j], 2 * C)
        return ns.concatenate([K / ns.size(i), ns.concatenate([twice, C * ns.sum(C, over=i)], over=i)], over=i)

    gives(kernel_of(body), OPERANDS, np.vstack([K / 4, 2 * C, C * C.sum(axis=0)]))


def test_left_over_indices_are_summed_part_by_part():
    @sparse_kernel
    def stacked(K: CSR[i, j], x: Dense[j], b: Dense[i]) -> Dense[i]:
        return ns.concatenate([K * x, b], over=i)

    gives(stacked, (OPERANDS[0], X[:4], X), [*K @ X[:4], *X])


def test_a_part_without_the_index_takes_one_place():
    bordered = kernel_of(lambda K, C: ns.block([[K, ns.sum(K, over=j)], [1, None]], over=(i, j)), Dense[i, j])
    gives(bordered, (OPERANDS[0], sp.csr_array((5, 5))), np.block([[K, K.sum(1)[:, None]], [np.ones(4), 0]]))


def test_an_identity_stays_sparse_and_may_take_what_is_left():
    kernel = kernel_of(lambda K, C: ns.concatenate([ns.concatenate([K, C], over=i), i == j], over=j))
    gives(kernel, OPERANDS, np.hstack([np.vstack([K, C]), np.eye(6, 3)]), sizes={j: 7})
    assert kernel(*OPERANDS, sizes={j: 7}).nnz == np.count_nonzero(K) + np.count_nonzero(C) + 3


def test_a_part_that_fills_in_is_warned_of():
    with pytest.warns(ns.EfficiencyWarning, match=r"stores every entry.*ns.select\(True, i == j\)"):
        kernel_of(lambda K, C: ns.concatenate([K + (i == j), C], over=i))(*OPERANDS)


def test_parts_share_a_dtype_and_may_be_empty():
    kernel = kernel_of(lambda K, C: ns.concatenate([K, C], over=i))
    assert kernel(OPERANDS[0].astype(np.int8), OPERANDS[1].astype(np.float32)).dtype == np.float32
    gives(kernel, (sp.csr_array((0, 4)), OPERANDS[1]), C)


def test_sizes_that_disagree_are_both_named():
    with pytest.raises(ns.ShapeError, match=r"j is 4 in K \(axis 1\) but 3 in C"):
        kernel_of(lambda K, C: ns.concatenate([K, C], over=i))(OPERANDS[0], OPERANDS[1][:, :3])
    with pytest.raises(ns.ShapeError, match=r"7 in sizes= but 6 in its parts \(4 \+ 2\)"):
        kernel_of(saddle)(*OPERANDS, sizes={i: 7})


@pytest.mark.parametrize(
    ("body", "words"),
    [
        (lambda K, C: ns.concatenate(K, over=i), "list of parts"),
        (lambda K, C: ns.concatenate([K, C], over=(i, j)), "one index"),
        (lambda K, C: ns.concatenate([K, C[k, j]], over=i), r"C\[k, j\] has k where it needs i"),
        (lambda K, C: ns.block([[K, None], [None, C[k, j]]], over=(i, j)), "has k where it needs i"),
        (lambda K, C: ns.concatenate([K[k, j], C[k, j]], over=i), "summed into one place"),
        (lambda K, C: ns.block([[K, C], [C]], over=(i, j)), "1 blocks and another 2"),
        (lambda K, C: ns.block([[K, None], [C, None]], over=(i, j)), "column 1 .* only None"),
    ],
)
def test_refusals(body, words):
    with pytest.raises(ns.KernelError, match=words):
        kernel_of(body)


def test_dask_blocks_along_another_index():
    da = pytest.importorskip("dask.array")

    @sparse_kernel
    def beside(P: Dense[i, j], Q: Dense[i, j]) -> Dense[i, j]:
        return ns.concatenate([P, 2 * Q], over=j)

    found = beside(da.from_array(K, chunks=(2, 4)), C.T).compute(scheduler="sync")
    np.testing.assert_array_equal(found, np.hstack([K, 2 * C.T]))


def test_an_empty_part_leaves_an_absent_sum_absent():
    kernel = kernel_of(lambda K, C: ns.sum(ns.concatenate([K, C], over=j), over=j) / 0.0, Dense[i])
    gives(kernel, (sp.csr_array((2, 3)), sp.csr_array((2, 0))), [0, 0])
