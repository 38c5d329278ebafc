import math
import sys
import types
from xml.etree import ElementTree

import numpy as np
import pytest
import scipy.sparse as sp

import numsparse as ns
from numsparse import CSC, CSR, Dense, Scalar, sparse_kernel
from numsparse.calls.variants import Variant
from numsparse.tuning import chart, choices, comparing
from numsparse.tuning.agreement import difference
from numsparse.tuning.progress import progress_bar
from numsparse.tuning.timing import show_seconds, time_calls

i, j, p = ns.indices("i j p")
A = sp.random_array((30, 20), density=0.2, format="csr", rng=0)
x = np.arange(20.0)


@sparse_kernel
def spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


def compare(kernel, *args, **options):
    return ns.compare(kernel, *args, **{"seconds": 1e-3} | options)


@pytest.fixture(scope="module")
def table():
    return compare(spmv, A, x, baseline=lambda A, x: A @ x)


def test_rows_are_sorted_and_the_baseline_is_apart(table):
    seconds = [row["seconds"] for row in table.rows]
    assert seconds == sorted(seconds)
    assert len(seconds) == len(choices.sensible(spmv))
    assert all(0 < row["seconds"] <= row["median"] <= row["upper"] < math.inf for row in [*table.rows, table.baseline])
    assert all(row["compile_seconds"] >= 0 for row in table.rows)
    assert table.agree
    assert table.best is table.rows[0]["kernel"]
    np.testing.assert_allclose(table.best(A, x), A @ x)


def test_variants_with_one_plan_are_timed_once(monkeypatch):
    timed = []
    monkeypatch.setattr(
        comparing, "time_calls", lambda calls, seconds: timed.extend(calls) or time_calls(calls, seconds)
    )
    rows = {row["label"]: row for row in compare(spmv, A, x, loop_order=["auto", (i, j), ("j", "i")]).rows}
    assert len(timed) == 2
    assert rows["loop_order=(i, j)"]["same_as"] == "loop_order=auto"
    assert rows["loop_order=(i, j)"]["seconds"] == rows["loop_order=auto"]["seconds"]
    assert rows["loop_order=(j, i)"]["same_as"] is None
    assert rows["loop_order=(j, i)"]["options"] == {"loop_order": ("j", "i")}


@pytest.mark.filterwarnings("error")
def test_formats_are_converted_before_the_call():
    found = compare(
        spmv, A, kwargs={"x": x}, parallel=["none", "auto"], formats={"A": [CSR, CSC]}, baseline=lambda: A @ x
    )
    tried = {(row["options"]["parallel"], row["options"]["formats"]["A"]) for row in found.rows if row["agrees"]}
    assert tried == {(parallel, format) for parallel in ("none", "auto") for format in (CSR, CSC)}


@pytest.mark.parametrize(
    ("lists", "labels"),
    [
        ({"loop_order": (j, i)}, ["loop_order=(j, i)"]),
        ({"loop_order": ("j", "i")}, ["loop_order=(j, i)"]),
        ({"loop_order": ("auto", "dense-outer")}, ["loop_order=auto", "loop_order=dense-outer"]),
        ({"parallel": "none", "tile": {i: [2, 4]}}, ["parallel=none, tile={i: 2}", "parallel=none, tile={i: 4}"]),
        ({"grid": [None, {i: (2, 3)}]}, ["grid={}", "grid={i: (2, 3)}"]),
    ],
)
def test_ways_to_list_values(lists, labels):
    assert [choices.label(options) for options in choices.listed(spmv, lists)] == labels


def test_the_sensible_set_follows_the_kernel():
    @sparse_kernel
    def blur(I: CSR[i + p, j], F: Dense[p]) -> Dense[i, j]:
        return I * F

    @sparse_kernel
    def add(A: CSR[i, j], B: CSR[i, j]) -> CSR[i, j]:
        return A + B

    varied = [{name for options in choices.sensible(kernel) for name in options} for kernel in (spmv, blur, add)]
    assert [own - {"loop_order", "parallel"} for own in varied] == [set(), {"affine"}, {"merge"}]


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"order": ["auto"]}, ns.KernelError, "the options are loop_order"),
        ({"parallel": ["none", "fast"]}, ns.KernelError, "the values are auto"),
        ({"loop_order": ["dense_outer"]}, ns.KernelError, "dense-outer"),
        ({"loop_order": [("i", "z")]}, ns.KernelError, "names z"),
        ({"formats": {"B": [CSR]}}, ns.KernelError, "names B"),
        ({"formats": {"A": ["csr"]}}, ns.KernelError, "must be a format"),
        ({"merge": []}, ns.KernelError, "no values"),
        ({"baseline": x}, TypeError, "baseline takes a function"),
        ({"kwargs": {"out": np.empty(30)}}, TypeError, "out="),
        ({"time_limit": 0}, ValueError, "time_limit"),
        ({"seconds": math.inf}, ValueError, "seconds"),
    ],
)
def test_a_mistake_is_raised(options, error, words):
    with pytest.raises(error, match=words):
        compare(spmv, A, x, **options)


def test_a_mistake_in_the_call_is_raised():
    with pytest.raises(ns.ShapeError, match="spmv"):
        compare(spmv, A, x[:-1])
    with pytest.raises(TypeError, match="sparse_kernel"):
        compare(np.dot, A, x)
    corrupt = A.copy()
    corrupt.indices[0] = 99
    with pytest.raises(ns.FormatError):
        compare(spmv, corrupt, x)


def test_a_variant_that_fails_is_a_row():
    *_, last = (found := compare(spmv, A, x, loop_order=[("i",), "auto"])).rows
    assert (last["seconds"], last["agrees"]) == (math.inf, None)
    assert "leaves out j" in last["note"]
    assert last["note"] in str(found)
    assert found.best.options.loop_order == "auto"


@sparse_kernel
def pairs(a: Dense[i], b: Dense[j]) -> Scalar:
    return ns.max(np.sin(a * b), over=(i, j))


def test_a_variant_that_outruns_its_prediction_is_stopped(monkeypatch):
    monkeypatch.setattr(Variant, "work", lambda *_: [1e8])
    (row,) = compare(pairs, np.arange(2e4), np.arange(2e4), parallel=["none"], time_limit=0.11).rows
    assert row["note"].startswith("stopped")
    assert row["seconds"] == math.inf


def test_a_variant_that_would_take_too_long_is_a_row():
    found = compare(pairs, np.ones(10**6), np.ones(10**6))
    assert all("would take about" in row["note"] for row in found.rows)
    assert "none ran" in found._repr_html_()
    with pytest.raises(RuntimeError, match="time_limit"):
        _ = found.best


def test_a_different_result_is_reported():
    with pytest.warns(RuntimeWarning, match="baseline differs"):
        found = compare(spmv, A, x, parallel=["none"], baseline=lambda A, x: A @ x + 1)
    assert not found.agree
    assert "THE RESULTS DIFFER" in str(found)


def test_a_variant_that_differs_never_wins(table):
    wrong = table.rows[-1] | {"seconds": 1e-12, "agrees": False, "kernel": None}
    assert type(table)("spmv", [wrong, *table.rows], None, 1).best is table.best


def test_html_is_well_formed_and_takes_the_page_colour(table):
    page = ElementTree.fromstring(table._repr_html_())
    svg = page.find("{*}svg")
    assert svg.get("fill") == "currentColor"
    assert len(page.findall("table/tbody/tr")) == len(table.rows) + 1
    assert len(svg.findall("{*}text")) == 2 * (1 + sum(not row["same_as"] for row in table.rows))


def test_an_outlier_does_not_flatten_the_chart():
    bars = [chart.Bar("a<b", value, 1.2 * value, "") for value in (1, 2, 1e6)]
    widths = [float(bar.get("width")) for bar in ElementTree.fromstring(chart.svg_bars(bars, "")).findall("{*}rect")]
    assert widths[0] > 50
    assert widths == pytest.approx([widths[0], 2 * widths[0]], rel=0.01)


def test_pandas_and_matplotlib(table):
    frame = table.to_pandas()
    assert list(frame["seconds"]) == [row["seconds"] for row in table.rows]
    assert frame.loc["parallel=none", "parallel"] == "none"
    assert frame.loc["loop_order=dense-outer", "loop_order"] == "dense-outer"
    axes = table.plot(pytest.importorskip("matplotlib.figure").Figure().subplots())
    assert axes.patches[0].get_width() == table.rows[0]["seconds"]


@pytest.mark.parametrize(("module", "method"), [("pandas", "to_pandas"), ("matplotlib.pyplot", "plot")])
def test_a_missing_extra_gives_the_cure(table, monkeypatch, module, method):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(ImportError, match=r'^this needs \w+: pip install "numsparse\[notebook\]"$'):
        getattr(table, method)()


def test_progress_shows_in_a_terminal_only(monkeypatch, capsys):
    for terminal in (False, True):
        monkeypatch.setattr(sys.stderr, "isatty", lambda terminal=terminal: terminal)
        with progress_bar(4) as show:
            show(1, "compiling")
        assert ("1/4 compiling" in capsys.readouterr().err) == terminal


def test_progress_in_a_notebook_erases_itself(monkeypatch):
    updates = []
    handle = types.SimpleNamespace(update=lambda bundle, raw: updates.append(bundle["text/html"]))
    display = types.SimpleNamespace(display=lambda *args, **options: handle)
    shell = types.SimpleNamespace(kernel=object())
    monkeypatch.setitem(sys.modules, "IPython", types.SimpleNamespace(get_ipython=lambda: shell, display=display))
    with progress_bar(4) as show:
        show(1, "a<b")
    assert updates == ['<progress value="1" max="4"></progress> a&lt;b', ""]


def entries(*triples):
    rows, columns, values = zip(*triples, strict=True)
    return sp.coo_array((values, (rows, columns)), shape=(2**40, 2**40))


@pytest.mark.parametrize(
    ("first", "second", "same"),
    [
        (A, A.tocsc(), True),
        (A, A.toarray(), True),
        (ns.tensor(A, ns.DCSC), A * (1 + 1e-12), True),
        (A, A * 1.001, False),
        (A, A.T, False),
        (entries((5, 2**39, 1.0), (0, 0, 0.0)), entries((5, 2**39, 1.0)), True),
        (entries((5, 2**39, 1.0)), entries((5, 7, 1.0)), False),
        (np.array([np.nan, np.inf, 1]), np.array([np.nan, np.inf, 1]), True),
        (np.array([np.inf, 2]), np.array([np.inf, 1]), False),
        (np.array([np.nan]), np.array([1.0]), False),
        (np.int64(2**60), np.int64(2**60 + 1), False),
        (np.float32(0.1), 0.1, True),
        (sp.csr_matrix(A).sum(axis=1), A.sum(axis=1), True),
        ((x, 1.0), (x, 2.0), False),
        ((x, 1.0), x, False),
        (None, x, False),
    ],
)
def test_agreement(first, second, same):
    assert (difference(first, second) is None) == same


def test_durations():
    shown = [show_seconds(seconds) for seconds in (2.5e-7, 9.999e-4, 0.0123, 1.5, 12345, math.inf)]
    assert shown == ["0.25 us", "1 ms", "12.3 ms", "1.5 s", "12,345 s", ""]
