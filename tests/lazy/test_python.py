"""The Python around the operations: control flow, writes, other code and errors."""

import functools
import threading
import traceback

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse import diags_array as diagonal_matrix
from support.random_programs import all_large, assert_alike, assert_same, function_of, operands

import numsparse as ns
from numsparse.lazy.kernels import kernel_of

SHIFT = np.ones(6)


def scaled(A, by):
    return diagonal_matrix(by) @ A


def test_helpers_and_other_import_names_are_followed():
    explanation = assert_same(lambda A, x: functools.partial(scaled, by=x)(2 * A).sum(), strict=True)
    assert len(explanation.kernels) == 1


def test_much_of_pythons_syntax():
    class Box:
        def __init__(self, value):
            self.value = value

    def program(A, B, x, *more, scale=2, **options):
        first, *rest = [A @ x, B @ x, A.T @ x]
        table = {n: (n * A).sum() for n in range(3)}
        box, total = Box(A + B), 0
        while (size := abs(first).max()) > 0.5:
            first = first / 2
            total += size
        try:
            wrong = A @ x[:2]
        except ValueError:
            wrong = None
        finally:
            kept = scale * B
        with np.errstate(divide="ignore"):
            inverse = 1 / (A @ x)
        match A @ x:
            case np.ndarray(ndim=1) as vector:
                text = f"{vector[0]:.3f}"
        doubled = (lambda: kept * 2)()
        is_small = 0 <= abs(A).sum() < 1e9
        return first, rest, table, box.value, total, wrong, inverse, text, doubled, is_small, sum(v.sum() for v in rest)

    assert_same(program)


@pytest.mark.parametrize(
    "body",
    [
        "r = A @ x; v = x[1:]; v += 1; r, A @ x",
        "r = 2 * A; A.data *= 3; r",
        "r = A @ x; np.add(x, 1, out=x); r",
        "r = A @ x; np.negative(x, x); r",
        "r = A @ x; x.sort(); r",
        "r = A @ x; np.random.default_rng(0).shuffle(x); r",
        "r = A @ x; v = r[1:]; r *= 2; v",
        "r = A @ x; s = r; r += 1; s",
        "C = 2 * A; T = C.T; C.data[:] = 1; T",
        "x += A @ x; x",
        "r = A @ x; memoryview(x)[0] = 5.0; r",
    ],
)
def test_a_write_does_not_reach_back_and_views_alias(body):
    with all_large():
        assert_same(function_of(body))


def test_one_array_as_two_arguments():
    x = np.arange(6.0)
    assert_same(function_of("r = A @ x; y *= 2; r + A @ x"), x=x, y=x)


def test_a_global_is_never_stale(monkeypatch):
    fast, A = ns.jit(lambda A: A @ SHIFT), operands()["A"]
    fast(A)
    monkeypatch.setitem(globals(), "SHIFT", np.arange(6.0))
    assert_alike(fast(A), A @ np.arange(6.0))


def test_other_code_gets_real_objects():
    seen = []
    assert_same(lambda A, x: (seen.append(A @ x), sp.linalg.spsolve(A @ A.T + sp.eye_array(6), x))[1])
    assert {type(value) for value in seen} == {np.ndarray}


@pytest.mark.parametrize(
    ("mistake", "error"), [("A @ x[:2]", ValueError), ("A[rows + 9]", IndexError), ("A + 1", NotImplementedError)]
)
def test_a_mistake_is_raised_at_its_line(mistake, error):
    scope = {}
    exec(f"def program(A, x, rows):\n    A = 2 * A\n    wrong = {mistake}\n    return 1 + wrong", scope)
    given = operands()
    with pytest.raises(error) as caught:
        ns.jit(scope["program"])(given["A"], given["x"], given["rows"])
    assert [frame.lineno for frame in traceback.extract_tb(caught.tb) if frame.name == "program"] == [3]


def test_numpy_may_be_told_to_raise():
    @ns.jit
    def inverse(A):
        with np.errstate(divide="raise"):
            return 1 / (0 * A).sum(axis=1)

    with pytest.raises(FloatingPointError):
        inverse(operands()["A"])


def test_new_numbers_shapes_and_steps_make_no_new_kernels():
    @ns.jit
    def iterate(A, x, rate, steps):
        for _ in range(steps):
            x = x + rate * (A @ x)
        return x

    def run(n, rate, steps):
        given = operands(n=n)
        args = given["A"], given["x"], rate, steps
        assert_alike(iterate(*args), iterate.function(*args))
        return kernel_of.cache_info().misses

    assert run(6, 0.01, 3) == run(9, 0.02, 40)


def test_threads_record_apart(compiled):
    fast, A, found = ns.jit(lambda A, n: (n * A) @ SHIFT), operands()["A"], {}

    def work(n):
        found[n] = [fast(A, n) for _ in range(200)]

    threads = [threading.Thread(target=work, args=(n,)) for n in range(3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for n in range(3):
        assert_alike(found[n], [n * A @ SHIFT] * 200)
