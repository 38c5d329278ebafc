"""The facts in the table of operations, held against NumPy."""

import numpy as np
import pytest

from numsparse import algebra
from numsparse.notation.constants import gives_zero
from numsparse.notation.expr import INT64, Apply, Const, IndexVar, Size

ROWS = [row for row in algebra._TABLE.values() if isinstance(row.compute, np.ufunc)]
X, Y, Z = np.random.default_rng(0).integers(1, 9, (3, 20))


def rows_with(fact):
    return pytest.mark.parametrize("row", [row for row in ROWS if getattr(row, fact)], ids=repr)


@rows_with("associative")
def test_a_reduction_may_go_in_any_order(row):
    f = row.compute
    np.testing.assert_allclose(f(f(X, Y), Z), f(f(Z, X), Y))
    assert row.idempotent == np.array_equal(f(f(X, Y), Y), f(X, Y)) or row.name in ("gcd", "lcm")


@rows_with("identity")
def test_an_identity_changes_nothing(row):
    values = row.compute(X, Y)
    np.testing.assert_array_equal(row.compute(values, row.identity(values.dtype)), values)
    assert row.associative and row.ignores_zero == (row.identity(INT64) == 0)


@rows_with("linear")
def test_a_sum_passes_through_a_linear_operand(row):
    for number in row.linear:
        x, y, both = (row.compute(*[v if n == number else Z for n in range(row.compute.nin)]) for v in (X, Y, X + Y))
        np.testing.assert_allclose(x + y, both)


@rows_with("signs")
def test_signs_give_the_value(row):
    operands = (X, Y)[: row.compute.nin]
    np.testing.assert_array_equal(row.compute(*operands), np.dot(row.signs, operands))


@rows_with("keeps_zero")
def test_a_kept_zero_has_no_sign(row):
    found = row.compute(*[0.0 if "d" in "".join(row.compute.types) else 0] * row.compute.nin)
    assert found == 0 and not np.signbit(found)


def test_a_probe_that_has_no_value_is_not_zero_and_a_fault_is_not_hidden():
    zero = Const(0, INT64)
    assert not gives_zero(Apply(algebra.POWER, (zero, Const(-1, INT64)), INT64), {}, {})
    assert not gives_zero(Apply(algebra.MULTIPLY, (zero, Size("i")), INT64), {}, {})
    with pytest.raises(AssertionError):
        gives_zero(Apply(algebra.MULTIPLY, (zero, IndexVar("i")), INT64), {}, {})
