"""`foreach` over any format."""

import numba
import numpy as np
import pytest
from support.operands import MATRICES, P

import numsparse as ns


@numba.njit
def note(row, column, value, seen, count):
    seen[row, column] += value
    count[0] += 1


@pytest.mark.parametrize(
    ("tensor", "array", "visits"),
    [
        (MATRICES["duplicates"](), P, 6),
        (MATRICES["blocks"](), P, 6),
        (ns.tensor(P, ns.DCSC)[::-1, 1:], P[::-1, 1:], 4),
        (P.T, P.T, 16),
    ],
    ids=["duplicates", "blocks", "view", "dense"],
)
def test_each_stored_entry_is_visited_once(tensor, array, visits):
    seen, count = np.zeros(array.shape), np.zeros(1)
    ns.foreach(note, tensor, seen, count)
    np.testing.assert_array_equal(seen, array)
    assert count == visits


def test_coordinates_are_int64_and_a_scalar_has_none():
    def width(i, j, k, value, found):
        found[0] = np.array([k]).itemsize

    def alone(value, found):
        found[1] = value

    found = np.zeros(2)
    ns.foreach(width, ns.tensor(np.ones((1, 1, 1), np.int8), ns.COO), found)
    ns.foreach(alone, np.array(7), found)
    assert found.tolist() == [8, 7]


def test_mistakes_are_named():
    with pytest.raises(ns.KernelError, match=r"note for 2 coordinates.*0 more arguments"):
        ns.foreach(note, P)
    for function in (P, print):
        with pytest.raises(TypeError, match="function first"):
            ns.foreach(function, P)
