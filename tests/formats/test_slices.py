"""SELL: slices and singles hold the matrix between them, in little more than CSR's memory."""

import numpy as np
import pytest
import scipy.sparse as sp

import numsparse as ns
from numsparse import CSR, SELL
from numsparse.formats.levels.sliced import _LONG, HEIGHT, WINDOW


def with_rows(lengths, dtype=float):
    pos = np.append(0, np.cumsum(lengths)).astype(np.int32)
    columns = np.arange(pos[-1], dtype=np.int32) - np.repeat(pos[:-1], lengths)
    return sp.csr_array(((np.arange(pos[-1]) % 7).astype(dtype), columns, pos), (len(lengths), max(lengths) + 1))


SKEWED = {
    "one giant row": [0] * 5000 + [300],
    "a giant row among short ones": [20000] + [1] * 5000,
    "a handful of rows": [1, 900, 2],
    "no two alike": range(300),
    "a power law": np.random.default_rng(0).zipf(1.8, 3 * WINDOW + 5) % 4000,
}


@pytest.mark.parametrize("dtype", [bool, float])
@pytest.mark.parametrize("lengths", SKEWED.values(), ids=SKEWED)
def test_skewed_rows_keep_their_entries_in_little_memory(lengths, dtype):
    A = with_rows(lengths, dtype)
    held = ns.tensor(A, SELL)
    rows = ns.tensor(held, CSR).packed
    for found, wanted in zip((*rows.arrays, rows.values), (A.indptr, A.indices, A.data), strict=True):
        np.testing.assert_array_equal(found, wanted)
    needed = sum(array.nbytes for array in (*held.packed.arrays, held.packed.values))
    assert needed <= 1.5 * (A.indptr.nbytes + A.indices.nbytes + A.data.nbytes)


@pytest.mark.parametrize(
    ("lengths", "slices"),
    [
        ([2] * (HEIGHT - 1), [0, 0]),
        ([2, 3] * HEIGHT + [2], [0, 2]),
        ([1] * (WINDOW + HEIGHT), [0, WINDOW // HEIGHT, WINDOW // HEIGHT + 1]),
        ([_LONG - 1] * HEIGHT, [0, 1]),
        ([_LONG, _LONG + 1] * HEIGHT, [0, 0]),
    ],
)
def test_rows_of_equal_length_form_slices(lengths, slices):
    held = ns.tensor(A := with_rows(lengths), SELL)
    assert held.packed.arrays[SELL.array_names.index("slices1")].tolist() == slices
    np.testing.assert_array_equal(held.toarray(), A.toarray())
