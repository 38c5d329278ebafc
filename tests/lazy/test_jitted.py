"""The object that `ns.jit` makes."""

import inspect
import pickle
import threading

import numpy as np
import pytest
import scipy.sparse as sp
from support.random_programs import assert_alike, assert_same, function_of, operands

import numsparse as ns

A, x = (operands()[name] for name in "Ax")
i, j = ns.indices("i j")


@ns.jit
def energy(A, x):
    """The quadratic form."""
    return x @ (A @ x)


class Model:
    def __init__(self, A):
        self.A = A

    @ns.jit
    def predict(self, x):
        return 2 * (self.A @ x)


def test_it_looks_like_its_function():
    assert (energy.__name__, energy.__doc__) == ("energy", "The quadratic form.")
    assert_alike(energy(x=x, A=A), x @ A @ x)


def test_a_method():
    model = Model(A)
    for predict in (model.predict, pickle.loads(pickle.dumps(model.predict)), ns.jit(model.predict)):
        assert_alike(predict(x), 2 * (A @ x))


def test_a_method_is_bound_as_pythons_are():
    model = Model(A)
    assert model.predict == model.predict != Model(A).predict and len({model.predict, model.predict}) == 1
    assert list(inspect.signature(model.predict).parameters) == ["x"]


def test_an_object_that_cannot_be_copied_is_explained():
    model = Model(A)
    model.lock = threading.Lock()
    assert len(model.predict.explain(x).kernels) == 1


def test_a_recursive_function_pickles():
    @ns.jit
    def power(A, x, n):
        return power(A, A @ x, n - 1) if n else x

    assert_alike(pickle.loads(pickle.dumps(power))(A, x, 2), A @ A @ x)


def test_strict_holds_within_a_lax_caller():
    inner = ns.jit(lambda x: np.sort(x), strict=True)
    with pytest.raises(ns.KernelError, match="sort is not compiled"):
        ns.jit(lambda x: inner(x))(x)
    assert_same(lambda x: np.sort(ns.jit(lambda x: x, strict=True)(x)))


def test_pickles():
    assert pickle.loads(pickle.dumps(energy)) is energy
    copy = pickle.loads(pickle.dumps(ns.jit(lambda A: (A + A).sum(), strict=True)))
    assert copy.strict and copy(A) == 2 * A.sum()


def test_it_calls_kernels_and_fuses_with_its_like():
    @ns.sparse_kernel
    def spmv(A: ns.CSR[i, j], x: ns.Dense[j]) -> ns.Dense[i]:
        return A * x

    assert len(assert_same(lambda A, B, x: energy(A + B, spmv(A, x)), strict=True).kernels) == 1


def test_explain_gives_notation_that_runs_and_what_ran_outside():
    def program(A, x):
        y = A @ x
        x[:] = 0
        return np.sort(y)

    given = x.copy()
    explanation = ns.jit(program).explain(A, given)
    scope = {"np": np, "ns": ns}
    exec(explanation.kernels[0].notation, scope)
    assert_alike(scope["fused"](A, x), A @ x)
    assert_alike(given, x)
    ((place, what, _),) = explanation.outside
    assert (place.line, what) == (program.__code__.co_firstlineno + 3, "sort")
    assert "for " in explanation.source and "np.sort(y)" in str(explanation) and "<table" in explanation._repr_html_()


def test_strict_names_the_operation():
    with pytest.raises(ns.KernelError, match="expm is not compiled"):
        ns.jit(function_of("sp.linalg.expm(A.tocsc())"), strict=True)(**operands())


def test_compare_times_both_and_checks_them():
    assert [row["agrees"] for row in ns.compare(energy, A, x, seconds=0.001).rows] == [True]
    with pytest.warns(RuntimeWarning, match="differs"):
        ns.compare(energy, A, x, baseline=lambda A, x: 1e9, seconds=0.001)


def test_only_a_function_is_decorated():
    with pytest.raises(TypeError, match="directly on a Python function"):
        ns.jit(sp.csr_array)
