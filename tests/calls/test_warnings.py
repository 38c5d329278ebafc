"""The warnings about wasted work and filled results: who gets one, how often, and that their cures cure."""

import re
import warnings
from unittest import mock

import numpy as np
import pytest
import scipy.sparse as sp
from support.unjitted import unjitted
from support.workloads import HONEST, SCANNING, TEXTBOOK, call_of, operands, random_matrix, warning_of

import numsparse as ns
from numsparse.calls import size_estimates, variants
from numsparse.notation.show import pasteable
from numsparse.plan import waste

LARGE, SMALL = operands(random_matrix(30_000, 20)), operands(random_matrix(12, 3), wide=4)
# These have no cheap spelling with the same values, so their cures say what they take to be meant.
NARROWED = {"largest deviation", "phases"}


def value_of(result, body, data):
    with warnings.catch_warnings(action="error"):
        kernel, arguments, keywords = call_of(result, body, data)
    with unjitted():
        found = kernel(*arguments, **keywords)
    return found.toarray() if sp.issparse(found) else found


def cured(kernel, arguments, keywords, message):
    """The kernel's body after each replacement that a message suggests."""
    body = pasteable(kernel.variant_for(*arguments, **keywords)[0].plan.program.results[0].expr)
    cures = re.findall("write `(.*?)` in place of `(.*?)`", message)
    assert cures, message
    for new, old in cures:
        assert old in body
        body = body.replace(old, new)
    return body


@pytest.mark.parametrize("name", HONEST | TEXTBOOK)
def test_honest_work_does_not_warn(name):
    assert warning_of(*(HONEST | TEXTBOOK)[name], LARGE) is None


@pytest.mark.parametrize("name", [name for name in SCANNING if name != "best unseen"])
def test_a_scan_warns_and_its_cure_is_accepted_right_and_quiet(name):
    result, body = SCANNING[name]
    message = warning_of(result, body, LARGE)
    better = cured(*call_of(result, body, LARGE), message)
    assert warning_of(result, better, LARGE) is None
    assert ("only stored entries are meant" in message) == (name in NARROWED)
    found = value_of(result, better, SMALL)
    if name not in NARROWED:
        expected = value_of(result, body, SMALL)
        assert np.allclose(found, expected) and found.dtype == expected.dtype


def test_a_cure_that_narrows_a_sum_keeps_to_the_stored_entries():
    result, body = SCANNING["phases"]
    better = cured(*call_of(result, body, LARGE), warning_of(result, body, LARGE))
    A = SMALL["A"].toarray()
    expected = np.sum(np.cos(A + np.outer(np.arange(12), SMALL["x"])), axis=1, where=A != 0)
    assert np.allclose(value_of(result, better, SMALL), expected)


def test_a_mask_without_a_cheap_spelling_is_named():
    assert "`~ns.stored(A[i, j])` is computed even where" in warning_of(*SCANNING["best unseen"], LARGE)


@pytest.mark.parametrize("condition", ["A[i, j] == 0", "A[i, j] < 1", "A[i, j] >= B[i, j]"])
def test_a_condition_that_holds_at_zero_is_not_confined_to_the_stored_entries(condition):
    message = warning_of("Dense[i]", f"ns.sum(np.cos(i * x[j]), over=j, where={condition})", LARGE)
    assert "is computed even where" in message and "ns.stored" not in message


@pytest.mark.parametrize("body", ["ns.sum((A[i, k] + (i == k)) * B[k, j], over=k)", "A[k, j] * (label[k] == i)"])
def test_a_sparse_result_that_a_false_condition_fills_with_zeros_warns(body):
    better = cured(*call_of("CSR[i, j]", body, LARGE), warning_of("CSR[i, j]", body, LARGE))
    assert warning_of("CSR[i, j]", better, LARGE) is None
    assert np.allclose(value_of("CSR[i, j]", better, SMALL), value_of("CSR[i, j]", body, SMALL))


def test_a_scan_that_an_option_forces_names_the_options():
    assert "options" in warning_of(*HONEST["similar pairs"], LARGE, loop_order=("i", "j", "k"))


def test_a_call_too_small_to_matter_does_not_warn():
    assert warning_of(*SCANNING["phases"], operands(random_matrix(2000, 3), wide=1)) is None


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("A[i, j] + (i == j)", lambda A, x, eye: A + eye),
        ("x[i] * (i == j) - A[i, j]", lambda A, x, eye: x * eye - A),
        ("(A[i, j] > 0) | (i == j)", lambda A, x, eye: (A > 0) | eye),
        ("A[i, j] + (i == j) - (j == i + 1)", lambda A, x, eye: A + eye - np.eye(12, k=1)),
        ("A[i, j] + ((i <= j) & (j < i + 2))", lambda A, x, eye: A + eye + np.eye(12, k=1)),
        ("np.exp(A[i, j]) + (i == j)", lambda A, x, eye: (np.exp(A) + eye) * ((A != 0) | eye)),
        ("np.exp(A[i, j] + B[i, j])", lambda A, x, eye: np.exp(A + A.T) * (A + A.T != 0)),
        ("np.maximum(x[i] - x[j], 0)", lambda A, x, eye: np.maximum(x[:, None] - x, 0)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_cure_for_a_filled_result_keeps_what_was_meant(body, expected, dtype):
    data = SMALL | {name: SMALL[name].astype(dtype) for name in "ABx"}
    with pytest.warns(ns.EfficiencyWarning, match="never absent") as caught:
        call = call_of("CSR[i, j]", body, data)
    found = value_of("CSR[i, j]", cured(*call, str(caught[0].message)), data)
    assert np.allclose(found, expected(data["A"].toarray(), data["x"], np.eye(12, dtype=bool)))
    assert found.dtype == call[0].variant_for(*call[1], **call[2])[0].plan.results[0].dtype


@pytest.fixture
def scanning(monkeypatch):
    """A wasteful call that is quick to run."""
    monkeypatch.setattr(waste, "_FEWEST_STEPS", 0)
    return call_of(*SCANNING["phases"], operands(random_matrix(600, 1), wide=1))[:2]


def test_as_an_error_the_warning_stops_each_call_before_it_runs(scanning):
    kernel, arguments = scanning
    with unjitted() as log, warnings.catch_warnings(action="error"):
        for _ in range(3):
            with pytest.raises(ns.EfficiencyWarning, match=r"`A\[i, j\] \+ i \* x\[j\]`"):
                kernel(*arguments)
    assert not log.launches


def test_repeated_calls_warn_once_and_judge_the_plan_once(scanning):
    kernel, (A, x) = scanning
    counting = mock.patch.object(variants, "call_warning", wraps=variants.call_warning)
    with counting as judged, warnings.catch_warnings(record=True, action="always") as caught:
        for vector in (x, x, list(x), list(x)):  # a list takes the slow path each time
            kernel(A, vector)
    assert [warning.filename for warning in caught] == [__file__] and judged.call_count == 1


def test_blocks_warn_once_between_them(scanning, monkeypatch):
    da = pytest.importorskip("dask.array")
    monkeypatch.setattr(size_estimates, "is_small", lambda *_: False)
    kernel, (A, x) = scanning
    result = kernel(da.from_array(A, chunks=((150, 200, 250), 600), asarray=False), x)
    with unjitted():
        for _ in range(2):
            with warnings.catch_warnings(action="error"), pytest.raises(ns.EfficiencyWarning):
                result.compute(scheduler="synchronous")
        with pytest.warns(ns.EfficiencyWarning) as caught:
            result.compute(scheduler="synchronous")
    assert len(caught) == 1


def test_a_filled_result_gets_only_its_own_warning():
    with pytest.warns(ns.EfficiencyWarning):
        kernel, arguments, _ = call_of("CSR[i, j]", "A[i, j] + x[i]", LARGE)
    message = kernel.variant_for(*arguments)[0].warning
    assert "never absent" in message and "scans" not in message


def test_compare_does_not_warn_for_its_variants(scanning):
    kernel, arguments = scanning
    with warnings.catch_warnings(action="error"):
        found = ns.compare(kernel, *arguments, merge=["auto", "lattice"], seconds=0.001, progress=False)
    assert [row["note"] for row in found.rows] == ["", ""]
