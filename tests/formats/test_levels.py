"""The contract of every level and format: what is packed can be unpacked, converted, viewed and pickled."""

import itertools
import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import numsparse as ns
from numsparse import BSR, COO, CSC, CSF, CSR, DCSC, DCSR, DIA, SELL, Dense, Format, SparseVector
from numsparse.formats.format import LEVELS

HUGE = 2**40
BRANCHING = ("dense", "compressed", "loose_compressed", "compressed(nonordered)", "compressed(nonunique)")
NAMED = [Dense, CSR, CSC, COO, DCSR, DCSC, CSF, BSR(1, 1), BSR(2, 3), BSR(4, 2), DIA, SELL]


def stacks(rank, kinds):
    """Every stack that can hold any tensor: a singleton needs a sparse level above it."""
    for levels in itertools.product((*kinds, "singleton"), repeat=rank):
        if ("dense", "singleton") not in itertools.pairwise(("dense", *levels)):
            yield levels


def formats(rank, kinds=BRANCHING):
    return [Format(*levels, order=order) for levels in stacks(rank, kinds) for order in orders(rank)]


def orders(rank):
    return itertools.permutations(range(rank))


def sample(shape, dtype=float):
    rng = np.random.default_rng(len(shape))
    array = (rng.integers(1, 9, shape) * (rng.random(shape) < 0.4)).astype(dtype)
    array[1:2] = 0
    return array


def assert_holds(tensor, array):
    assert (tensor.shape, tensor.dtype) == (array.shape, array.dtype)
    assert tensor.nnz == (array.size if tensor.format.is_dense else np.count_nonzero(array))
    np.testing.assert_array_equal(tensor.toarray(), array)
    np.testing.assert_array_equal(tensor.to_scipy().toarray(), array)


def test_the_contract_covers_every_level():
    assert {level.kind for format in formats(2) for level in format.levels} == set(LEVELS)


@pytest.mark.parametrize("shape", [(7,), (0,), (4, 6), (0, 3), (3, 0), (1, 1), (3, 4, 5), (2, 0, 2)], ids=str)
def test_any_stack_in_any_order_round_trips(shape):
    array = sample(shape)
    for format in formats(len(shape), BRANCHING[: 3 if len(shape) == 3 else None]):
        tensor = ns.tensor(array, format)
        assert tensor.format == format
        assert_holds(tensor, array)
        assert_holds(pickle.loads(pickle.dumps(tensor)), array)


def test_every_format_converts_to_every_other():
    array, all_formats = sample((4, 6)), NAMED + formats(2, BRANCHING[:3])
    for source, target in itertools.product(all_formats, repeat=2):
        held = ns.tensor(array, source)
        converted, direct = ns.tensor(held, target).packed, ns.tensor(array, target).packed
        for found, wanted in zip((*converted.arrays, converted.values), (*direct.arrays, direct.values), strict=True):
            np.testing.assert_array_equal(found, wanted, f"{source} to {target}")
        assert not np.shares_memory(converted.values, held.packed.values)


@pytest.mark.parametrize("format", NAMED + formats(2, BRANCHING[:3]), ids=str)
def test_duplicates_in_any_order_are_summed(format):
    rng = np.random.default_rng(0)
    listed = sp.coo_array((rng.integers(1, 9, 30) * 1.0, (rng.integers(0, 4, 30), rng.integers(0, 6, 30))), (4, 6))
    assert_holds(ns.tensor(listed, format), listed.toarray())


@pytest.mark.parametrize("dtype", [bool, np.int8, np.uint64, np.float32, np.complex64])
def test_dtypes_are_kept(dtype):
    for format in (COO, DCSC, BSR(2, 3), DIA, SELL, Dense):
        assert_holds(ns.tensor(sample((4, 6), dtype), format), sample((4, 6), dtype))


@pytest.mark.parametrize("format", NAMED + formats(2, BRANCHING[:3]), ids=str)
def test_views_of_views_act_as_numpy_slices(format):
    rng, whole = np.random.default_rng(1), sample((12, 18))
    base = ns.tensor(whole, format)

    def cut():
        ends = [None if rng.random() < 0.7 else int(rng.integers(-20, 20)) for _ in range(2)]
        return slice(*ends, int(rng.choice([1, 1, -1, 2, -2, 3])))

    for _ in range(8):
        view, array = base, whole
        for _ in range(3):
            key = [(cut(), cut()), cut(), (..., cut())][rng.integers(3)]
            view, array = view[key], array[key]
            assert view.packed.values is base.packed.values
            assert_holds(view, array)
        assert_holds(ns.tensor(view, DCSC), array)
        assert_holds(pickle.loads(pickle.dumps(view)), array)


@pytest.mark.parametrize("format", [COO, CSF, DCSC, *formats(2, ["compressed", "loose_compressed"])], ids=str)
def test_huge_shapes_cost_their_entries(format):
    listed = sp.coo_array(([1.0, 2, 3], ([HUGE - 1, 0, 6], [4, HUGE - 1, 2**33])), shape=(HUGE, HUGE))
    tensor = pickle.loads(pickle.dumps(ns.tensor(listed, format)))
    found = tensor[::-1, ::2].to_scipy()
    assert found.shape == (HUGE, HUGE // 2)
    assert [*map(list, found.coords), list(found.data)] == [[0, HUGE - 7], [2, 2**32], [1, 3]]
    with pytest.raises(MemoryError):
        tensor.toarray()


@pytest.mark.parametrize("format", [CSR, CSC, Dense, BSR(2, 2), DIA, SELL, Format("compressed", "dense")], ids=str)
def test_a_dense_level_over_a_huge_axis_is_refused(format):
    with pytest.raises(MemoryError, match="need"):
        ns.tensor(sp.coo_array(([1.0], ([0], [0])), shape=(HUGE, HUGE)), format)


def test_a_stored_zero_is_kept_and_fill_is_not():
    listed = sp.coo_array(([0.0, 1], ([0, 1], [0, 1])), shape=(2, 2))
    assert [ns.tensor(listed, format).nnz for format in (CSR, COO, DCSC, SELL, BSR(2, 2), DIA)] == [2, 2, 2, 2, 1, 1]
    assert ns.tensor(ns.tensor(listed, Format("compressed", "dense")), CSR).nnz == 1


def test_a_singleton_under_a_dense_level_holds_one_entry_per_row():
    format, array = Format("dense", "singleton"), np.array([[0, 2.0], [0, 0], [3, 0]])
    assert_holds(ns.tensor(array, format), array)
    with pytest.raises(ns.FormatError, match="one entry per parent"):
        ns.tensor(np.ones((2, 2)), format)


@pytest.mark.parametrize("make", [np.array, sp.csr_array, sp.coo_array, sp.bsr_array])
def test_a_tensor_owns_its_arrays(make):
    array = sample((4, 6))
    source = make(array)
    tensor = ns.tensor(source, Dense if make is np.array else None)
    for held in (source, tensor.to_scipy(), tensor.toarray()):
        (held.data if sp.issparse(held) else held)[...] = 9
    assert_holds(tensor, array)
    assert not any(part.flags.writeable for part in (*tensor.packed.arrays, tensor.packed.values))


def test_default_formats():
    sources = np.eye(2), np.ones(2), np.ones((2, 2, 2)), sp.csc_array(np.eye(2)), sp.eye_array(2)
    assert [ns.tensor(source).format for source in sources] == [CSR, COO, COO, CSC, CSR]
    assert ns.tensor(3.0).toarray() == 3


@pytest.mark.parametrize(
    ("mistake", "error", "message"),
    [
        (lambda: ns.tensor(np.eye(2), "csr"), TypeError, "ns.CSR"),
        (lambda: ns.tensor(np.eye(2), SparseVector), ns.ShapeError, "1 axes, but data has 2"),
        (lambda: ns.tensor(np.eye(3), BSR(2, 2)), ns.ShapeError, "do not tile"),
        (lambda: ns.tensor(np.ones((1,) * 13)), ns.ShapeError, "limit is 12"),
        (lambda: ns.tensor(sp.coo_array(np.ones((1,) * 13))), ns.ShapeError, "limit is 12"),
        (lambda: ns.tensor(np.eye(2))[0], TypeError, "slices only"),
        (lambda: ns.tensor(np.eye(2))[:, :, :], IndexError, "3 slices"),
        (lambda: np.asarray(ns.tensor(np.eye(2))), TypeError, "toarray"),
        (lambda: Format("packed"), ns.KernelError, "the levels are"),
        (lambda: Format("dense(nonunique)"), ns.KernelError, "properties"),
        (lambda: Format("dense", "dense", order=(0, 0)), ns.KernelError, "each axis"),
        (lambda: BSR(0, 2), ns.KernelError, "positive"),
    ],
)
def test_mistakes_are_named(mistake, error, message):
    with pytest.raises(error, match=message):
        mistake()
