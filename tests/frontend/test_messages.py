"""Each spelling that a message suggests is pasted into the kernel, and must be accepted and give the values meant."""

import builtins
import os
import pickle
import re
import subprocess
import sys
import warnings

import numpy as np
import pytest
from support.checks import SQUARE as S
from support.checks import csr, dense
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, sparse_kernel

i, j, k, m, p, q = ns.indices("i j k m p q")
V, B, W = np.array([1.0, -10, 100]), np.array([2.0, -1, 3]), np.arange(9.0).reshape(3, 3) - 3
MASK = np.array([True, False, True])
ARGUMENTS = csr(S), V, B, W, csr(S), MASK
HEADER = "def kernel(A: CSR[i, j], x: Dense[j], b: Dense[i], W: Dense, C: CSR, mask: Dense[i])"


@sparse_kernel
def spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


@sparse_kernel
def row_sums(M: CSR[p, q]) -> Dense[p]:
    return M


@sparse_kernel
def doubled(A: CSR[i, j]) -> CSR[i, j]:
    return 2 * A


@sparse_kernel
def repeated(x: Dense[j]) -> Dense[k, j]:
    return x


@sparse_kernel
def smoothed(x: Dense[i]) -> Dense[i]:
    half = ns.let(Dense[i], x / 2)
    return x + half[i + 1]


def decorated(result, body, header=HEADER):
    """The kernel after `from numsparse import *`. The body's statements have `; ` between them."""
    scope = dict(globals())
    *before, last = body.split("; ")
    lines = ["from numsparse import *", "@sparse_kernel", f"{header} -> {result}:"]
    lines += [f"    {line}" for line in (*before, f"return {last}")]
    exec(compile("\n".join(lines), "<user>", "exec"), scope)
    return scope["kernel"]


def values(result, body, header=HEADER, arguments=ARGUMENTS):
    with warnings.catch_warnings(action="error"), unjitted():
        warnings.simplefilter("ignore", ns.EfficiencyWarning)
        return dense(decorated(result, body, header)(*arguments))


def spellings(message):
    return [line.strip() for line in str(message).splitlines()[1:]]


def refusal(result, body, header=HEADER):
    with pytest.raises(ns.KernelError) as caught:
        decorated(result, body, header)
    assert caught.value.location.file == "<user>"
    return caught.value.message


def check_cures(message, result, context, meant):
    for spelling, expected in zip(spellings(message), meant, strict=True):
        np.testing.assert_allclose(values(result, context.format(spelling)), expected, err_msg=spelling)


ROW, MATRIX = "Dense[i]", "Dense[i, j]"
PRODUCTS = np.einsum("ij,jk,km->ijkm", S, W, W)
KEPT = np.where(S > 1, S, 0)
REFUSED = [
    *[
        (ROW, habit.format(name), [getattr(np, name)(S, axis=1)])
        for name in ("sum", "prod", "max", "min", "any", "all", "argmax", "argmin")
        for habit in ("ns.{}(A, axis=1)", "np.{}(A, -1)", "A.{}(axis=1, keepdims=True)")
    ],
    ("Dense[j]", "ns.sum(x * A, axis=0)", [(S * V).sum(axis=0)]),
    ("Dense[j]", "np.add.reduce(A)", [S.sum(axis=0)]),
    (ROW, "ns.sum(A, 1)", [S.sum(axis=1)]),
    (ROW, "ns.sum(C, axis=1)", [S.sum(axis=1)]),
    (ROW, "ns.sum(A, over=j, keepdims=True)", [S.sum(axis=1)]),
    (ROW, "np.amax(A, axis=1, where=A < 2, initial=0.5)", [S.max(axis=1, where=S < 2, initial=0.5)]),
    (ROW, "A.mean(axis=1)", [S.mean(axis=1)]),
    (ROW, "ns.mean(A, axis=1)", [S.mean(axis=1)]),
    (ROW, "np.var(A, axis=1, ddof=1)", [S.var(axis=1, ddof=1)]),
    (ROW, "ns.logsumexp(A, 1)", [np.log(np.exp(S).sum(axis=1))]),
    (ROW, "A.sum(axis=1, where=False)", [np.zeros(3)]),
    (ROW, "np.count_nonzero(A, axis=1)", [np.count_nonzero(S, axis=1)]),
    *[("Scalar", body, [S.sum()]) for body in ("A.sum()", "np.sum(A)", "ns.sum(A, axis=(0, 1))", "sum(A, i, j)")],
    ("Scalar", "A.nnz", [5]),
    *[(ROW, body, [S @ V]) for body in ("A @ x", "A.dot(x)", "np.dot(A, x)", "np.matmul(A, x)")],
    (MATRIX, "A.multiply(x)", [S * V]),
    (MATRIX, "A.sign()", [np.sign(S)]),
    (ROW, "np.linalg.norm(A, axis=1)", [np.linalg.norm(S, axis=1)]),
    (ROW, "A[:, 0]", [S[:, 0]]),
    *[
        ("CSR[i, j]", body, [KEPT])
        for body in ("A[A > 1]", "C[C[i, j] > 1]", "A[(A > 1) & ~np.isnan(A)]", "(+A)[A > 1]")
    ],
    (MATRIX, "A[:, x > 0]", [S * (V > 0)]),
    ("Dense[j]", "x[x > 0]", [[1, 0, 100]]),
    *[("CSR[i, j]", body, [S * MASK[:, None]]) for body in ("A[mask]", "A[mask, :]")],
    (MATRIX, "A[A > 1] = 7; A", [np.where(S > 1, 7, S)]),
    (MATRIX, "max(A, x)", [np.maximum(S, V)]),
    (MATRIX, "max(0, A)", [np.maximum(S, 0)]),
    (MATRIX, "min(A, x, b)", [np.minimum(np.minimum(S, V), B[:, None])]),
    (MATRIX, "max([A, 2.5])", [np.maximum(S, 2.5)]),
    (MATRIX, "sum(A**n for n in (1, 2))", [S + S**2]),
    (MATRIX, "any([A > 2, A < 0])", [(S > 2) | (S < 0)]),
    (MATRIX, "all(A > n for n in (0, 2))", [S > 2]),
    (
        "Dense[i, m]",
        "np.maximum(A * W[j, k] * W[k, m] + b, 0)",
        [np.maximum(S @ W @ W + B[:, None], 0), np.maximum(PRODUCTS + B[:, None, None, None], 0).sum(axis=(1, 2))],
    ),
    (
        "Dense[i, m]",
        "np.tanh(A * np.maximum(W[j, k] * W[k, m], 0) / 99)",
        [
            np.tanh(S @ np.maximum(W @ W, 0) / 99),
            np.tanh(np.einsum("ij,jkm->ijkm", S, np.maximum(W[..., None] * W, 0)) / 99).sum(axis=(1, 2)),
        ],
    ),
    (
        ROW,
        "abs(A * x) + b - 2 * (A + b) + x[k]",
        [
            abs(S @ V) + B - 2 * (S.sum(axis=1) + B) + V.sum(),
            abs(S * V).sum(axis=1) + B - 2 * (S.sum(axis=1) + 3 * B) + V.sum(),
        ],
    ),
]


@pytest.mark.parametrize(("result", "body", "meant"), REFUSED, ids=[case[1] for case in REFUSED])
def test_the_cure_of_a_refusal_gives_what_was_meant(result, body, meant):
    check_cures(refusal(result, body), result, "{}", meant)


@pytest.mark.parametrize(
    ("result", "body", "context", "meant"),
    [
        (MATRIX, "(A + A)[j, i]", "{}[j, i]", [2 * S.T] * 2),
        (ROW, "spmv(x * b, x)[i] + spmv(A + W[j, i], x)[i]", "spmv({}, x)[i]", [np.outer(B, V) @ V]),
        (ROW, "ns.reduce(np.add, A, axis=1)", "ns.reduce(np.add, A, {})", [S.sum(axis=1)]),
        (MATRIX, "ns.topk(A, 1, axis=1)", "ns.topk(A, 1, {})", [KEPT]),
        (ROW, "b * A.shape[1]", "b * {}[1]", [3 * B]),
        (ROW, "A.mean(axis=1) ** 2", "{} ** 2", [S.mean(axis=1) ** 2]),
        (MATRIX, "A.multiply(x) ** 2", "{} ** 2", [(S * V) ** 2]),
        (MATRIX, "2 * sum([A, x])", "2 * {}", [2 * (S + V)]),
    ],
)
def test_a_cure_for_a_part_fits_in_its_place(result, body, context, meant):
    check_cures(refusal(result, body), result, context, meant)


@pytest.mark.parametrize(
    ("body", "words"),
    [
        *[(body, "matched by name") for body in ("A.T", "A.T @ b", "A.transpose()", "np.transpose(A)")],
        ("A * A.diagonal()", "A[j, j]"),
        ("A.power(-1)", "absent entries too"),
        ("A.clip(None, 2)", "np.clip"),
        ("(A + x).toarray() * 2", "leave it out"),
        ("A.mean(axis=1, where=A > 1)", "not NaN"),
        ("A @ (W[j, k] * x[m])", "with subscripts"),
        *[(f"A.max({given})", "over=j") for given in ("axis=1, explicit=True", "axis='i'", "axis=2")],
        *[(f"A.sum({given})", "over=j") for given in ("1, int", "axis=1, dtype=int")],
        ("A[:, -1]", "ns.size(j) - 1"),
        ("A[:, b]", "other subscripts don't use"),
        *[(body, "give the mask the indices") for body in ("A[x > 0]", "A[x]", "A[b > 0, 0]")],
        ("A[x > 0] = 7; A", "ns.where"),
    ],
)
def test_no_spelling_is_offered_that_could_be_wrong_where_it_is_pasted(body, words):
    message = refusal(MATRIX, body)
    assert words in message and not spellings(message)


def test_the_advice_on_transposing_holds():
    assert (values("Dense[j, i]", "A") == S.T).all() and (values(MATRIX, "A[j, i]") == S.T).all()
    assert (values("Dense[j]", "ns.sum(A * x[i], over=i)") == S.T @ V).all()


def test_max_of_a_tensor_and_zero_has_two_readings():
    pairwise, reduced = spellings(refusal(MATRIX, "max(A, 0)"))
    assert (values(MATRIX, pairwise) == np.maximum(S, 0)).all()
    assert (values("Dense[j]", reduced) == S.max(axis=0)).all()
    assert (values(ROW, "max(A, j)") == S.max(axis=1)).all()


@pytest.mark.parametrize(
    "part",
    [
        "ns.cast(b / 2, np.int32)",
        "(-2) ** i * b // 3 % 5",
        "ns.min(A, over=j, where=ns.stored(A), initial=np.inf)",
        "ns.reduce(np.hypot, A, over=j, identity=0)",
        "ns.pad(b)[i - 1] + b[2 * (i % 2)] * ns.size(j)",
        "ns.where(mask, b, np.float32(0.5)).real",
        "ns.let(Dense[i], 2 * b)[i] + spmv(A, 2 * x)[i]",
        "ns.sum(ns.topk(A, 1, over=j), over=j) + ns.argmax(A, over=j)",
    ],
)
def test_a_cure_repeats_the_rest_of_the_expression_faithfully(part):
    inside, _ = spellings(refusal(ROW, f"2 * (A[i, k] * x[k] + ({part}))"))
    np.testing.assert_allclose(values(ROW, inside), 2 * (S @ V + values(ROW, part)))


@pytest.mark.parametrize("subscripts", ["i", "i, j, k", "i, j, k, m"])
@pytest.mark.parametrize("place", ["parameter", "result", "let"])
def test_a_format_of_the_wrong_rank_is_offered_others(place, subscripts):
    def parts(annotation):
        right = f"Dense[{subscripts}]"
        header = f"def kernel(T: {annotation if place == 'parameter' else right})"
        return annotation if place == "result" else right, f"ns.let({annotation}, T)" if place == "let" else "T", header

    message = refusal(*parts(f"CSR[{subscripts}]"))
    data = np.arange(2.0 ** len(subscripts.split())).reshape([2] * len(subscripts.split()))
    assert "ns.Format" in message and len(spellings(message)) >= 2
    for spelling in spellings(message):
        assert (values(*parts(spelling), [data]) == data).all()


def test_a_bare_format_of_the_wrong_rank_is_offered_others():
    message = refusal("Scalar", "T[i, j, k]", "def kernel(T: CSR)")
    assert "ns.Format" in message
    for spelling in spellings(message):
        assert values("Scalar", "T[i, j, k]", f"def kernel(T: {spelling})", [np.ones((2, 2, 2))]) == 8


@pytest.mark.parametrize(
    "call",
    [
        *(
            f"{name}({given})"
            for name in ("max", "min")
            for given in ("1, 2", "1.5, 2, 3", "'a', 'b'", "[], default=0")
        ),
        *(
            f"{name}({given})"
            for name in ("max", "min", "sum", "any", "all")
            for given in ("[1, 2]", "(1, 2)", "n for n in (1, 2)", "range(3)", "np.ones(2)")
        ),
        "sum([[1]], [])",
    ],
)
def test_a_shadowed_builtin_says_how_to_get_it_back(call):
    scope = {"np": np}
    exec("from numsparse import *", scope)
    with pytest.raises(ns.KernelError, match="shadows the builtin") as caught:
        eval(call, scope)
    exec(*spellings(caught.value.message), scope)
    assert eval(call, scope) == eval(call, {"np": np, **vars(builtins)})


T = S.T @ V
WARNED = [
    (ROW, "x - A * x", "{}", [V - S @ V, V.sum() - S @ V]),
    (ROW, "A * x + 2 * x * x + b", "{}", [S @ V + 2 * V * V + B, S @ V + 2 * V @ V + B]),
    (ROW, "(x - A * x) / b", "{}", [(V - S @ V) / B, (V.sum() - S @ V) / B]),
    (ROW, "b + x * ns.sum(A, over=i)", "{}", [B + V * S.sum(axis=0), B + V @ S.sum(axis=0)]),
    ("Dense[i, k]", "W[j, k] - A * W[j, k]", "{}", [W - S @ W, W.sum(axis=0) - S @ W]),
    (ROW, "ns.let(Dense[i], x - A * x)", "ns.let(Dense[i], {})", [V - S @ V, V.sum() - S @ V]),
    (ROW, "spmv(C[j, i], x)[i]", "spmv({}, x)[i]", [S @ V, T]),
    (ROW, "row_sums(C[j, i])[i]", "row_sums({})[i]", [S.sum(axis=1), S.sum(axis=0)]),
    (ROW, "spmv(2 * W[j, i], x)[i]", "spmv({}, x)[i]", [2 * W @ V, 2 * W.T @ V]),
    (ROW, "spmv(doubled(A)[j, i], x)[i]", "spmv({}, x)[i]", [2 * S @ V, 2 * T]),
    (
        ROW,
        "t = ns.let(CSR[k, m], A[k, m]); spmv(t[m, k], x)[i]",
        "t = ns.let(CSR[k, m], A[k, m]); spmv({}, x)[i]",
        [S @ V, T],
    ),
]


@pytest.mark.parametrize(("result", "body", "context", "meant"), WARNED, ids=[case[1] for case in WARNED])
def test_a_surprise_warns_once_at_its_line_and_keeps_its_value(result, body, context, meant):
    with pytest.warns(UserWarning) as caught:
        kernel = decorated(result, body)
    (warning,) = caught
    assert (warning.category, warning.filename, warning.lineno) == (UserWarning, "<user>", 4 + body.count("; "))
    check_cures(warning.message, result, context, meant)
    with warnings.catch_warnings(action="error"), unjitted():
        copy = pickle.loads(pickle.dumps(kernel.with_options(parallel="none")))
        np.testing.assert_allclose(copy(*ARGUMENTS), meant["transpose" not in str(warning.message)])


@pytest.mark.parametrize(
    ("result", "body", "expected"),
    [
        ("Scalar", "x - A * x", V.sum() - (S @ V).sum()),
        (ROW, "b * x", B * V.sum()),
        (ROW, "A * (x[i] - x[j])", (S * (V[:, None] - V)).sum(axis=1)),
        ("Dense[i, k]", "A * W[j, k] + x[k]", S @ W + V),
        (ROW, "spmv(C[i, j], x)[i] + spmv(A[k, j], x)[i] + spmv(A[j, k], x)[i]", 3 * S @ V),
    ],
)
def test_what_has_one_reading_does_not_warn(result, body, expected):
    np.testing.assert_allclose(values(result, body), expected)


@pytest.mark.parametrize(
    ("body", "error", "words"),
    [
        ("total = ns.let(Dense[i], A); total[i, j]", ns.KernelError, "total has 1 axes"),
        ("y = spmv(A, x); y", ns.KernelError, "y has no subscripts here; give it some, as in y[i]"),
        ("spmv(A, x)", ns.KernelError, "as in spmv(A, x)[i]"),
        ("total = ns.let(Dense[i], A); total[i + 1] * b", ns.ShapeError, "write ns.pad(total)[i + 1] to"),
        ("u, v = ns.let(Dense[i], A), ns.let(Dense[i], b); u + v[i + 1]", ns.ShapeError, "axis 0 of v,"),
        (
            "b = ns.let(Dense[i], 2 * b); b[i + 1]",
            ns.ShapeError,
            "of b', which has length 3 (i is 3); write ns.pad(b)[",
        ),
        ("t = ns.let(Dense[i - 1], b); t[i]", ns.ShapeError, "t's subscript i - 1"),
        ("total = ns.let(Dense[i], A); total[i * i]", IndexError, "axis 0 of total"),
        ("y = spmv(A, x); y[i * i]", IndexError, "axis 0 of y"),
        ("ns.let(Dense[i], 2 * b)[i * i]", IndexError, "axis 0 of ns.let(Dense[i], 2 * b[i])"),
        ("spmv(A, x)[i * i]", IndexError, "axis 0 of spmv(A, x)"),
        ("short = x[k + 1]; spmv(A, short)[i]", ns.ShapeError, "spmv's j is 3 in A (axis 1) but 2 in short"),
        ("spmv(A, x[k + 1])[i]", ns.ShapeError, "but 2 in spmv(x=x[k + 1])"),
        ("smoothed(b)[i]", ns.ShapeError, "axis 0 of smoothed.half"),
        ("repeated(b)[0, i]", ns.ShapeError, 'pass sizes={"k": n} where the kernel calls repeated'),
        ("b[mask]", TypeError, "ns.select(..., mask[i])"),
    ],
)
def test_an_error_uses_the_names_that_the_user_knows(body, error, words):
    with pytest.raises(error, match=re.escape(words)):
        values(ROW, body)


@pytest.mark.parametrize(
    ("context", "wrong", "cure", "expected"),
    [
        ("t = ns.let(Dense[i], 2 * b); {} + b", "t[i + 1]", r"write (.*) to make", [0, 5, 3]),
        ("b = ns.let(Dense[i], 2 * b); {}", "b[i - 1]", r"write (.*) to make", [0, 4, -2]),
        ("y = spmv(A, x); {}", "y", r"as in (.*)", S @ V),
        ("{}", "A[i, -1]", r"A\[i, j\] is (.*)", S[:, -1]),
        ("{}", "A[0]", r"as in (.*)", S.sum(axis=1)),
        ("spmv(2 * {}, x)[i]", "A[j, i]", r"to transpose it, (.*)", 2 * T),
    ],
)
def test_a_cure_within_a_sentence_can_be_pasted(context, wrong, cure, expected):
    with pytest.raises((ns.KernelError, ns.ShapeError)) as caught:
        values(ROW, context.format(wrong))
    np.testing.assert_allclose(values(ROW, context.format(re.search(cure, str(caught.value))[1])), expected)


def test_clip_takes_numpys_keywords():
    assert (values(MATRIX, "np.clip(A, min=0) + np.clip(A, a_min=None, a_max=1)") == S.clip(0) + S.clip(None, 1)).all()


def test_a_temporary_may_take_the_name_of_a_parameter_or_another_temporary():
    body = "A = ns.let(Dense[i, j], 2 * A); x = spmv(A, x); x = spmv(A, x); x[i]"
    np.testing.assert_allclose(values(ROW, body), 4 * S @ S @ V)


def test_dask_with_query_planning_is_told_the_setting():
    pytest.importorskip("dask.array._array_expr")
    program = "import dask.array as da, numsparse as ns; ns.einsum('ij->i', da.ones((4, 4), chunks=2))"
    environment = os.environ | {"DASK_ARRAY__QUERY_PLANNING": "True"}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert re.search(r"TypeError: einsum: .*array\.query-planning", done.stderr)
