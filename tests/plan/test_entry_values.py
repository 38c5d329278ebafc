"""A costly function of a matrix's entries is stored where loops would repeat it, and no result changes."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.cases import Case
from support.forcing import forced
from support.random_check import check, kernel_of
from support.random_gradients import assert_gradients
from support.unjitted import unjitted

KNOBS = {"measured": True, "workers": 2, "again": True, "thresholds": {"launch": 0.0}}
WEIGHTS = "ns.softmax(s + t, over=j, where=ns.stored(A))"
# name: the result, its formula, and the functions that are stored
KERNELS = {
    "attention": ("Dense[i, k]", f"{WEIGHTS} * X", ["exp"]),
    "nested": ("Dense[i, k]", "ns.softmax(np.tanh(s + t), over=j, where=ns.stored(A)) * X", ["tanh", "exp"]),
    "beside the values": ("Dense[i, k]", f"{WEIGHTS} * A * X", ["exp"]),
    "sparse result": ("CSR[i, j]", "ns.softmax(A, over=j, where=ns.stored(A))", []),
    "sparse result, nested": ("CSR[i, j]", "ns.softmax(np.tanh(A), over=j, where=ns.stored(A))", ["tanh"]),
    "mask on rows": ("Dense[i, k]", "ns.select(np.tanh(A) * X, s > 0)", []),
    "mask on a softmax": ("Dense[i, k]", f"ns.select({WEIGHTS} * X, s > 0)", []),
    "mask on values": ("Dense[i, k]", "ns.select(np.tanh(A), A > 0) * X", []),
    "mask on labels": ("Dense[i, k]", "ns.select(np.tanh(A), s == t) * X", []),
    "mask on a total": ("Dense[i, k]", "ns.select(np.tanh(A) * X, ns.sum(B, over=j) > 0)", []),
    "mask on one term": ("Dense[i, k]", "(ns.select(np.tanh(A), A > 0) + A) * X", []),
    "in a branch": ("Dense[i, k]", "np.where(A > 0, A, np.tanh(A)) * X", []),
    "in a mask": ("Dense[i, k]", "ns.select(A, np.tanh(A) > 0) * X", ["tanh"]),
    "absent with its operand": ("Dense[i, k]", "np.tanh(A * s) * X", ["tanh"]),
    "by columns": ("Dense[j, k]", "np.tanh(A * s) * Y", ["tanh"]),
    "taken once, in lanes": ("Dense[i]", "np.tanh(A * s) * t", []),
    "in a merge": ("Dense[i, k]", "np.tanh(A * s + B) * X", []),
    "for each feature": ("Dense[i, k]", "ns.sum(np.tanh(A * X), over=j)", []),
}


def case_of(name, layout="csr", knobs=KNOBS, seed=0, options=()):
    rng, (result, formula, _) = np.random.default_rng(seed), KERNELS[name]
    entries = rng.normal(size=(2, 9, 11)) * (rng.random((2, 9, 11)) < 0.5)
    entries[:, 3] = 0
    A, B = (sp.csr_array(own).asformat(layout) for own in entries)
    shapes = {"s": 9, "t": 11, "X": (11, 24), "Y": (9, 24)}
    arguments = {"A": A, "B": B} | {name: rng.normal(size=shape) for name, shape in shapes.items()}
    matrices = f"A: {layout.upper()}[i, j], B: {layout.upper()}[i, j]"
    signature = f"{matrices}, s: Dense[i], t: Dense[j], X: Dense[j, k], Y: Dense[i, k]"
    return Case(f"def kernel({signature}) -> {result}:\n    return {formula}", arguments, {}, dict(options), knobs)


def stored_functions(kernel, *arguments):
    with forced(KNOBS):
        names = [stage.target.name.rstrip("0123456789") for stage in kernel.variant_for(*arguments)[0].plan.stages]
    return [name for name in names if name in ("exp", "tanh")]


@pytest.mark.parametrize("name", KERNELS)
def test_what_is_stored(name):
    case = case_of(name)
    assert check(case)
    assert stored_functions(kernel_of(case), *case.arguments.values()) == KERNELS[name][2]


@pytest.mark.parametrize("layout", ["csc", "coo"])
def test_other_formats(layout):
    assert check(case_of("attention", layout)) and check(case_of("by columns", layout))


def test_rows_that_are_unsorted_and_hold_duplicates():
    case = case_of("absent with its operand")
    A = case.arguments["A"]
    case.arguments["A"] = sp.csr_array((A.data, A.indices * 4 % 6, A.indptr), shape=A.shape)
    assert check(case)


def test_a_backward_pass_takes_the_exponential_once():
    case = case_of("attention")
    kernel, wrt = kernel_of(case), ("s", "t", "X")
    with forced(KNOBS):
        assert assert_gradients(kernel, case.arguments, wrt, running=lambda: unjitted(2))
    assert stored_functions(kernel.vjp(wrt), *case.arguments.values(), case.arguments["Y"]) == ["exp"]


def test_a_loop_order_keeps_its_loops():
    case = case_of("attention", options={"loop_order": ("i", "j", "k")})
    assert check(case) and not stored_functions(kernel_of(case), *case.arguments.values())
