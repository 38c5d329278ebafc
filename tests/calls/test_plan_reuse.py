"""New shapes and widths take the plans and code that a kernel has, and a second process takes them from disk."""

from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp

import numsparse as ns
from numsparse import CSR, Dense, sparse_kernel
from numsparse.calls import caller, recent, variants, widths
from numsparse.calls.recent import Recent

i, j, k = ns.indices("i j k")
RNG = np.random.default_rng(0)


def matrix(rows, columns):
    return sp.random_array((rows, columns), density=8 / columns, format="csr", rng=rows)


def spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


def spmm(A: CSR[i, j], X: Dense[j, k]) -> Dense[i, k]:
    return A * X


def dots(A: CSR[i, j], X: Dense[j, k]) -> Dense[i]:
    return A * X * X


def counting(module, name):
    return mock.patch.object(module, name, wraps=getattr(module, name))


def test_new_shapes_of_one_class_are_neither_planned_nor_bound():
    kernel = sparse_kernel(spmv)
    kernel(matrix(1000, 1000), np.ones(1000))
    with counting(variants, "compile_program") as planned, counting(caller, "bind") as bound:
        for rows, columns in RNG.integers(600, 2048, (40, 2)).tolist():
            A, x = matrix(rows, columns), RNG.random(columns)
            np.testing.assert_allclose(kernel(A, x), A @ x)
    assert planned.call_count == bound.call_count == 0


def test_a_new_shape_is_still_checked():
    kernel, A = sparse_kernel(spmv), matrix(1100, 1200)
    kernel(matrix(1000, 1000), np.ones(1000))
    with pytest.raises(ns.ShapeError, match="1201"):
        kernel(A, np.ones(1201))
    A.indices[-1] = 1200
    with pytest.raises(ns.FormatError):
        kernel(A, np.ones(1200))


def test_computed_sizes_follow_each_new_shape():
    @sparse_kernel
    def differences(A: CSR) -> Dense[i]:
        return ns.sum(A[i + 1, j] - A[i, j], over=j)

    for rows in (1000, 1001, 1500, 700, 1001):
        A = matrix(rows, 900)
        np.testing.assert_allclose(differences(A), np.diff(A.sum(axis=1)), atol=1e-12)


def test_a_size_that_changes_the_types_of_a_program_gets_its_own_plan():
    @sparse_kernel
    def floor(A: CSR[i, j]) -> Dense[i, j]:
        return np.maximum(A, ns.size(j) - 6)

    assert [floor(sp.eye_array(size, format="csr")).sum() for size in (6, 7, 5, 8)] == [6, 49, 5, 128]


def test_calls_that_a_recipe_classes_together_get_one_plan_on_the_general_path():
    kernel, plans = sparse_kernel(spmm), {}
    kernel(matrix(9, 9), np.ones((9, 2)))
    (recipe,) = kernel.caller.recipes.values()
    edges = [0, 1, 4, 5, 128, 129, 512, 513, 2048, 2049]
    for rows, columns, width in RNG.choice(edges, (60, 3)).tolist():
        A = sp.random_array((rows, columns), density=RNG.choice([0, 0.01, 0.014]), format="csr", rng=0)
        values = A, np.ones((columns, width))
        _, arguments, sizes = kernel.variant_for(*values)
        solved, found = recipe.classify(kernel.caller.probe(values, {})[0])
        variant = kernel.variants.for_call(arguments, sizes)
        assert solved == sizes and plans.setdefault(found, variant) is variant
    assert len(plans) < 60


def test_a_table_keeps_what_is_in_use(monkeypatch):
    monkeypatch.setattr(recent, "GENERATION", 4)
    table, made = Recent(), []
    for key in [key for other in range(1, 50) for key in (0, other)] + [1]:
        table.find(key, lambda key=key: made.append(key))
    assert made == [*range(50), 1] and len(table) <= 4


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("function", [spmm, dots])
def test_a_width_gets_its_own_code_once_it_has_earned_it_and_keeps_its_bits(function, dtype, monkeypatch):
    kernel, A = sparse_kernel(function), matrix(700, 700).astype(dtype)
    kernel(A, RNG.random((700, 32), dtype))
    operands = [RNG.random((700, width), dtype) for width in range(17, 32)]
    with counting(variants, "fit_to_widths") as fitted:
        first = [kernel(A, X) for X in operands]
        assert fitted.call_count == 0
        monkeypatch.setattr(widths, "_CALL_WORK", widths.EARNING_WORK / 2)
        kernel.caller.ready.clear()
        again = [kernel(A, operands[4]) for _ in range(4)]
        assert fitted.call_count == 1
    assert {result.tobytes() for result in again} == {first[4].tobytes()}
    np.testing.assert_allclose(first[4], A @ operands[4] if function is spmm else A @ (operands[4] ** 2).sum(1), 1e-5)


def test_a_plan_on_disk_is_neither_planned_nor_printed_again(plans_on_disk):
    A, X = matrix(900, 900), RNG.random((900, 5))
    expected = sparse_kernel(spmm)(A, X)
    with counting(variants, "compile_program") as planned, counting(variants, "fit_to_widths") as fitted:
        kernel = sparse_kernel(spmm)
        np.testing.assert_array_equal(kernel(A, X), expected)
        assert "predicted work" in str(kernel.explain(A, X))
    assert planned.call_count == fitted.call_count == 0


def test_a_damaged_plan_is_made_again(plans_on_disk):
    source = sparse_kernel(spmv).source
    (path,) = plans_on_disk.glob("*.plan")
    path.write_bytes(path.read_bytes()[:-9])
    assert sparse_kernel(spmv).source == source
    ns.clear_cache()
    assert not list(plans_on_disk.glob("*.plan"))


def test_kernels_that_differ_a_little_do_not_share_a_plan_on_disk(plans_on_disk):
    def scaled(factor, function, **options):
        inner = ns.elementwise(function)

        def kernel(x: Dense[i]) -> Dense[i]:
            return inner(x * factor)

        return sparse_kernel(kernel, **options)

    x = np.arange(3)
    for _ in range(2):
        assert scaled(2, lambda v: v + 1)(x).tolist() == [1, 3, 5]
        assert scaled(2, lambda v: v - 1)(x).tolist() == [-1, 1, 3]
        assert scaled(2.0, lambda v: v + 1)(x).dtype == np.float64
        assert scaled(2, lambda v: v + 1, parallel="none").parallel_loop is None
