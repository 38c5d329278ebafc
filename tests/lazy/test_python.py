"""The Python around the operations: control flow, writes, other code and errors."""

import contextlib
import functools
import logging
import threading
import traceback
import warnings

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
        "r = A @ x; np.multiply(x, 2, x); r",
        "r = A @ x; np.multiply(x, np.array(2.0), x); r",
        "r = A @ x; np.clip(x, 0, 0.5, x); r",
        "r = A @ x; np.add.reduceat(y, np.arange(6), 0, None, x); r",
        "X = Y = np.ones((6, 6)); X += 2 * A; X, Y",
        "A *= np.array(2.0); 0",
        "Y = A.tocsc().toarray(); Y.ravel()[0] = 99; Y, Y.ravel('K')",
        "r = A @ x; A.indices //= 2; A.sum_duplicates(); r, A.nnz",
        "C = 2 * A; C.indices = 5 - C.indices; C.sort_indices(); C.indices",
        "r = A @ x; A.indices[:] = 5 - A.indices; r, (2 * A).data",
        "r = A @ x; x.sort(); r",
        "r = A @ x; np.random.default_rng(0).shuffle(x); r",
        "r = A @ x; v = r[1:]; r *= 2; v",
        "r = A @ x; s = r; r += 1; s",
        "C = 2 * A; T = C.T; C.data[:] = 1; T",
        "x += A @ x; x",
        "r = A @ x; memoryview(x)[0] = 5.0; r",
    ],
)
@pytest.mark.parametrize("scale", [all_large, contextlib.nullcontext])
def test_a_write_does_not_reach_back_and_views_alias(body, scale):
    with scale():
        assert_same(function_of(body))


class Meddler:
    """Doubles an array whenever it is used."""

    def __init__(self, array):
        vars(self)["array"] = array

    def _use(self, *args):
        self.array[:] *= 2
        return True

    __enter__ = __exit__ = __bool__ = __len__ = __contains__ = __setattr__ = __getattr__ = __call__ = _use
    size, kept = property(_use), functools.cached_property(_use)

    def __iter__(self):
        yield self._use()


@pytest.mark.parametrize(
    "statement",
    [
        "with m: s = A @ x",
        "with m: s = A @ x; raise ValueError",
        "@m\n    def g(): pass",
        *"m.size; m.kept; m.other; m.other = 1; len(m); 1 in m; not m; m and 1; 1 if m else 2".split("; "),
        *"a, = m; [*m]; [].extend(m); max(0, *m); [0].__iadd__(m)".split("; "),
    ],
)
def test_code_that_runs_without_a_call_may_write(statement):
    scope = {"Meddler": Meddler}
    exec(f"def program(A, x):\n    m, s = Meddler(x), 0\n    r = A @ x\n    {statement}\n    return r, s", scope)
    assert_same(scope["program"])


def test_no_stand_in_escapes():
    def program(A, x):
        method, y, z = (A @ x).sum, A @ x, A.T @ x
        try:
            assert z.shape == (), z
        except AssertionError as error:
            kept = error.args
        return max(*(A @ x)), method.__name__, type(method).__name__, eval("2 * y", None), y, len(kept)

    assert_same(program)
    scope = {}
    exec("def program(A, x): y = A @ x; assert y.shape == (), y", scope)  # which pytest does not rewrite
    with pytest.raises(AssertionError) as caught:
        ns.jit(scope["program"])(operands()["A"], SHIFT)
    assert type(caught.value.args[0]) is np.ndarray


def test_a_callee_sees_its_caller(caplog):
    def program():
        logging.getLogger().warning("here")
        warnings.warn("here", stacklevel=1)

    with pytest.warns(UserWarning, match="here") as caught:
        ns.jit(program)()
    assert (caplog.records[0].funcName, caught[0].filename) == ("program", __file__)


def test_recursion_may_be_deep():
    def depth(n):
        return n and 1 + depth(n - 1)

    assert ns.jit(depth)(400) == 400


def test_a_loop_of_small_steps_goes_on_without_hooks():
    def program(A, x):
        y, T, total, n = A @ x, A.T, 0, 0
        for row in range(40):
            for place in range(A.indptr[row % 6], A.indptr[row % 6 + 1]):
                if place % 5 == 0:
                    continue
                total += A.data[place] * y[row % 6]
            if row == 30:
                late = T @ y
                break
        while n < 9:
            n += 1
            y = y + (T @ y) / 9
        return total, late, [(k * y).sum() for k in range(9)], (A + A) @ y

    explanation = assert_same(program)
    assert sum(what == "the rest of the loop" for _, what, _ in explanation.outside) >= 3
    assert "A[i, j] + A[i, j]" in explanation.kernels[-1].notation


def test_a_loop_of_large_steps_stays_compiled():
    def program(A, x):
        for _ in range(20):
            x = (A @ x) / 9
        return x

    with all_large():
        assert assert_same(program).kernels[0].calls == 20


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


def test_a_chain_of_products_in_a_loop_makes_few_kernels():
    def series(A, steps):
        term = total = A
        for _ in range(steps):
            term = 0.1 * (term @ A)
            total = total + term
        return total[::steps, ::-steps]

    counts = []
    for steps in range(2, 10):
        assert_alike(ns.jit(series)(A := operands(n=12)["A"], steps), series(A, steps))
        counts.append(kernel_of.cache_info().misses)
    assert counts[3] == counts[-1]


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
