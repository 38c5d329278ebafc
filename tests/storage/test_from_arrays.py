"""`T.values`, `T.arrays` and `Tensor.from_arrays`."""

import contextlib
import copy
import itertools
import pickle

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from support.unjitted import unjitted

import numsparse as ns
from numsparse import BSR, COO, CSC, CSF, CSR, DCSR, DIA, SELL, Dense, Format, Tensor

M = np.array([[1.0, 2, 0, 0], [0, 0, 0, 0], [3, 0, 4, 5], [0, 0, 0, 6]])
TALL = np.tile(M, (9, 1))  # enough equal rows for SELL to have slices
LOOSE = Format("dense", "loose_compressed")
FORMATS = [CSR, CSC, COO, DCSR, BSR(2, 2), DIA, SELL, Dense, LOOSE, Format("compressed", "dense")]


def again(T, **changes):
    parts = {"shape": T.shape, "values": T.values, **T.arrays, **changes}
    shape, values = parts.pop("shape"), parts.pop("values")
    return Tensor.from_arrays(T.format, shape, {name: own for name, own in parts.items() if own is not None}, values)


def assert_copies_exactly(T):
    for twin in (copy.deepcopy(T), pickle.loads(pickle.dumps(T))):
        assert (twin.format, twin.shape, [*twin.arrays]) == (T.format, T.shape, [*T.arrays])
        for found, own in zip((twin.values, *twin.arrays.values()), (T.values, *T.arrays.values()), strict=True):
            np.testing.assert_array_equal(found, own, strict=True)


def assert_round_trips(T):
    assert_copies_exactly(T)
    assert_copies_exactly(T.with_values(0 * T.values))
    found = again(T, values=2 * T.values)
    assert (found.format, found.dtype) == (T.format, T.dtype)
    for name, array in T.arrays.items():
        np.testing.assert_array_equal(found.arrays[name], array, strict=True)
    np.testing.assert_array_equal(found.toarray(), 2 * T.toarray())
    np.testing.assert_array_equal(T.with_values(found.values).toarray(), found.toarray())


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_matrices_round_trip(format):
    for array in (M, TALL, np.tile(M, (600, 1)), 0 * M, M[:0], M[:, :0]):
        assert_round_trips(ns.tensor(array, format))
        assert_round_trips(ns.tensor(array, format).T)


def test_any_stack_of_levels_round_trips():
    array = np.stack([M, 0 * M, M.T])
    for levels in itertools.product(["dense", "compressed", "loose_compressed", "singleton"], repeat=3):
        with contextlib.suppress(ns.FormatError):  # a singleton under a dense level can't hold this
            T = ns.tensor(array, Format(*levels, order=(2, 0, 1)))
        assert_round_trips(T)
    for T in (ns.tensor(3.0), ns.tensor(M[2]), ns.tensor(np.eye(3), Format("dense", "singleton"))):
        assert_round_trips(T)


def test_scipys_padding_and_wide_indices_round_trip():
    assert_round_trips(ns.tensor(sp.dia_array((np.ones((3, 6)), [1, 9, -2]), shape=(4, 4)), DIA))
    T = Tensor.from_arrays(CSF, [2**40], {"pos0": np.int32([0, 1]), "crd0": np.uint8([7])}, [2.5])
    assert T.to_scipy().coords[0].tolist() == [7] and {own.dtype for own in T.arrays.values()} == {np.dtype("i8")}


def test_a_copy_keeps_a_listed_row_without_entries():
    arrays = {"pos0": [0, 2], "crd0": [0, 2], "pos1": [0, 0, 1], "crd1": [1]}
    assert_copies_exactly(Tensor.from_arrays(DCSR, (3, 3), arrays, [1.0]))


def test_the_arrays_alone_can_be_copied():
    T = ns.tensor(M, DCSR)
    for arrays in (copy.deepcopy(T.arrays), pickle.loads(pickle.dumps(T.arrays))):
        np.testing.assert_array_equal(Tensor.from_arrays(DCSR, M.shape, arrays, T.values).toarray(), M)


def test_nothing_is_copied_or_writable():
    T = ns.tensor(M, DCSR)
    assert T.values.tolist() == [1, 2, 3, 4, 5, 6]
    assert {name: own.tolist() for name, own in T.arrays.items()} == {
        "pos0": [0, 3], "crd0": [0, 2, 3], "pos1": [0, 2, 5, 6], "crd1": [0, 1, 0, 2, 3, 3],
    }  # fmt: skip
    for shown, own in zip((*T.arrays.values(), T.values), (*T.packed.arrays, T.packed.values), strict=True):
        assert np.shares_memory(shown, own)
        with pytest.raises(ValueError, match="read-only"):
            shown[0] = 9
        with pytest.raises(ValueError, match="WRITEABLE"):
            shown.flags.writeable = True
    with pytest.raises(TypeError):
        T.arrays["crd0"] = np.zeros(3)


def test_later_writes_to_the_callers_arrays_do_not_show():
    A = sp.csr_array(M)
    T = Tensor.from_arrays(CSR, A.shape, {"crd1": A.indices, "pos1": A.indptr}, A.data)
    A.indices[:], A.indptr[:], A.data[:] = 99, 99, 99
    np.testing.assert_array_equal(T.toarray(), M)


@pytest.mark.parametrize("name", ["values", "arrays"])
def test_a_view_has_no_storage_order(name):
    view = ns.tensor(M)[1:]
    with pytest.raises(TypeError, match=r"no storage order.*ns\.tensor\(view\)"):
        getattr(view, name)
    assert not hasattr(view, name)


@pytest.mark.parametrize(
    "format, changes, message",
    [
        (CSR, {"crd1": None, "indices": [0]}, "lacks 'crd1' and has 'indices', but CSR has the arrays pos1, crd1"),
        (CSR, {"crd1": np.zeros(6)}, "crd1 must be a 1-D array of integers"),
        (CSR, {"values": list("abcdef")}, "values has dtype <U1"),
        (CSR, {"values": np.ones((2, 3))}, "values must be 1-D"),
        (CSR, {"values": np.ones(5)}, "values has 5 elements, but needs 6"),
        (CSR, {"pos1": [0, 2, 6]}, "pos1 has 3 elements, but needs 5"),
        (CSR, {"pos1": [1, 2, 2, 5, 6]}, r"pos1\[0\] is 1, but must be 0"),
        (CSR, {"pos1": [0, 2, 1, 5, 6]}, r"pos1\[2\] is 1, after 2"),
        (CSR, {"pos1": [0, 2, 2, 5, 7]}, "pos1 ends at 7, but crd1 has 6"),
        (CSR, {"crd1": [0, 1, 0, 2, 3, -1]}, r"crd1\[5\] is -1, outside"),
        (CSR, {"crd1": [0, 1, 0, 2, 3, 2**32]}, r"crd1\[5\] is 4294967296, outside"),
        (CSR, {"crd1": [0, 1, 2, 0, 3, 3]}, r"crd1\[3\] is 0, out of order after 2"),
        (CSR, {"crd1": [1, 1, 0, 2, 3, 3]}, r"crd1\[1\] is 1, a duplicate"),
        (DCSR, {"shape": (4, 2)}, "outside an axis of length 2"),
        (DCSR, {"crd0": [0, 2, 2]}, r"crd0\[2\] is 2, a duplicate"),
        (COO, {"crd1": [0, 1, 0, 2, 2, 3]}, r"crd0\[4\], crd1\[4\] are 2, 2, a duplicate"),
        (COO, {"crd0": [0, 0, 2, 2, 1, 3]}, "out of order"),
        (COO, {"crd1": [0, 1]}, "crd1 has 2 elements, but crd0 has 6"),
        (LOOSE, {"pos1": [0, 2, 2, 2, 3, 5, 5, 6]}, r"fibre 2 the span \[3, 5\) after 2.*without gaps"),
        (BSR(2, 2), {"shape": (4, 5)}, "do not tile"),
        (BSR(2, 2), {"crd1": [0, 0, 2]}, r"crd1\[2\] is 2, outside an axis of length 2"),
        (BSR(2, 2), {"values": np.ones(6)}, "needs 12: one for each place"),
        (DIA, {"offsets1": [-2, 1, 0]}, "must ascend"),
        (DIA, {"offsets1": [-4, 0, 1]}, r"offsets1\[0\] is -4.* from -3 to 3"),
        (DIA, {"bands1": [0, 1, 1]}, r"bands1\[2\] is 1, a duplicate"),
        (DIA, {"values": np.ones(8)}, "whole rows of 4, and at least 3"),
        (SELL, {"before1": [0, 5]}, r"before1\[1\] is 5, but SELL has 6"),
        (SELL, {"singles1": [40]}, "put row 0 at 42 in pos1"),
        (SELL, {"crd1": [3, 1, 0, 0, 2, 3]}, r"crd1\[2\] is 0, out of order after 1"),
        (Dense, {"pos0": [0]}, "has no index arrays"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_named(format, changes, message):
    with pytest.raises(ns.FormatError, match=message):
        again(ns.tensor(M, format), **changes)


def test_other_mistakes():
    T = ns.tensor(M)
    for shape in ((4,), (4, -1)):
        with pytest.raises(ns.ShapeError, match="shape is"):
            again(T, shape=shape)
    with pytest.raises(TypeError, match="tuple of integers"):
        again(T, shape=(4.0, 4))
    with pytest.raises(TypeError, match=r"dict by name.*pos1, crd1"):
        Tensor.from_arrays(CSR, T.shape, list(T.arrays.values()), T.values)
    with pytest.raises(TypeError, match=r"such as ns\.CSR"):
        Tensor.from_arrays("csr", T.shape, T.arrays, T.values)


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_a_changed_element_is_refused_or_leaves_a_sound_tensor(format):
    T, x, rng = ns.tensor(TALL, format), np.arange(1.0, 5), np.random.default_rng(0)
    for name, own in T.arrays.items():
        for change in (-(2**31), -1, -1, -1, 1, 1, 1, 1024, 2**20):
            array = own.astype(np.int64)
            array[rng.integers(len(array))] += change
            with contextlib.suppress(ns.FormatError), unjitted():
                found = again(T, **{name: array})
                np.testing.assert_array_equal(found @ x, found.toarray() @ x)


def test_inside_njit():
    T = ns.tensor(M)
    total, lengths, crd = numba.njit(lambda T: (T.values.sum(), T.arrays["pos1"][-1], T.arrays["crd1"]))(T)
    assert (total, lengths, crd.tolist()) == (21, 6, [0, 1, 0, 2, 3, 3])
    assert np.shares_memory(crd, T.arrays["crd1"]) and not crd.flags.writeable

    def write(T):
        T.values[0] = 0

    for function, given, message in (
        (write, T, "setitem.*readonly"),
        (lambda T: T.arrays["pos0"], T, r"arrays are \['pos1', 'crd1'\]"),
        (lambda T: T.values, T[1:], "no storage order"),
    ):
        with pytest.raises(numba.TypingError, match=message):
            numba.njit(function)(given)
