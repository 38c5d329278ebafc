"""The parts of the benchmark report that decide what gets published."""

import importlib.util
import shutil
import sys
import time
import types
from pathlib import Path

import numpy as np
import pytest
from support.unjitted import unjitted

ROOT = Path(__file__).parents[2]
pytest.importorskip("resource")


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return lambda module: importlib.import_module(f"bench.{module}")


@pytest.fixture
def pages(bench, tmp_path, monkeypatch):
    """The report, writing to copies of the README and the performance page."""
    report = bench("report")
    for name in ("PAGE", "README"):
        monkeypatch.setattr(report, name, Path(shutil.copy(getattr(report, name), tmp_path)))
    return report


def test_a_section_rewrites_only_its_own_parts(bench, pages, tmp_path):
    findings, settings = bench("sections").Findings, bench("measure").Settings(bench("data").Data(None, tmp_path), 1)
    names = [name for name, section in pages.SECTIONS.items() if not section.own_page]
    for name in names:
        headline = f"old {name}\n" * (name in ("race", "peers"))
        pages.write(name, findings(f"old {name}\n", [f"lost {name}"], headline), settings, pages.PAGE, True)
    before, readme = pages.PAGE.read_text(), pages.README.read_text()
    assert all(f"old {name}\n" in before and f"- lost {name}\n" in before for name in names)
    pages.write("race", findings("new race\n", [], "new race\n", "<svg/>"), settings, pages.PAGE, True)
    assert pages.PAGE.read_text() == before.replace("old race", "new race").replace("\n- lost race\n\n", "")
    assert pages.README.read_text() == readme.replace("old race", "new race") != readme
    assert (tmp_path / "performance.svg").read_text() == "<svg/>\n"


def test_each_page_has_the_markers_of_its_section(bench):
    for page in (section.own_page for section in bench("report").SECTIONS.values() if section.own_page):
        assert "new figures" in bench("publish").with_part(page, "measurements", "new figures")


def test_generated_data_rewrites_the_page_but_not_the_readme(bench, pages, monkeypatch):
    tiny = [case for case in bench("cases").CASES if case.source == "10x10"]
    monkeypatch.setitem(pages.SECTIONS, "race", pages.SECTIONS["race"]._replace(cases=tiny))
    monkeypatch.setattr(sys, "argv", ["report", "--race", "--threads", "1"])
    readme = pages.README.read_text()
    assert pages.main() == 0
    rows = pages.PAGE.read_text().split("<!-- race begin -->")[1].split("<!-- race end -->")[0]
    assert "| SpMV on 10x10 |" in rows and "SpMM" not in rows
    assert pages.README.read_text() == readme


def test_a_wrong_result_is_not_timed(bench, tmp_path):
    measure = bench("measure")
    ways = {measure.OURS: measure.Way(lambda A: 2 * A), measure.SCIPY: measure.Way(lambda A: A)}
    case, data = measure.Case("race", "Copy", "10x10", lambda A: (A,), ways), bench("data").Data(None, tmp_path)
    with pytest.raises(RuntimeError, match="Copy on 10x10 by numsparse differs from SciPy"):
        measure.Settings(data, 1).time(case, case.calls(data))


def test_a_process_that_fails_keeps_what_it_measured(bench):
    found, failure = bench("isolated").isolated(map, int, ["1", "2", "three"], threads=1)
    assert found == [1, 2]
    assert failure.startswith("ValueError")


def test_a_process_that_hangs_is_ended(bench):
    assert bench("isolated").isolated(map, time.sleep, [0, 600], threads=1, step_limit=2)[1] == "over 2 s"


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux counts mapped memory")
def test_a_process_has_a_memory_limit(bench):
    found, failure = bench("isolated").isolated(map, np.empty, [9 << 27], threads=1)
    assert not found
    assert "MemoryError" in failure


def test_a_missing_peer_has_no_version(bench):
    assert bench("peers").Peer(("scipy", "not-installed-anywhere"), dict).versions() is None


def test_generated_matrices_are_sound(bench):
    A, B = (bench("data").banded(10_000, seed=seed) for seed in (0, 1))
    A.check_format(full_check=True)
    assert (A.nnz, A.has_canonical_format) == (10_000, True)
    assert 0.45 < A.multiply(B).nnz / A.nnz < 0.55


def test_the_everyday_table_holds_each_library_against_scipy(bench, tmp_path, monkeypatch):
    sections, measure = bench("sections"), bench("measure")
    cases = [next(case for case in bench("cases").CASES if case.title == title) for title in ("Scale", "Total")]
    rival = {cases[0]: [4.0, 0.5], cases[1]: "over 30 s"}
    monkeypatch.setattr(sections, "PEERS", {"Rival": bench("peers").Peer(("scipy",), dict)})
    monkeypatch.setattr(sections, "_EVERYDAY_PEERS", ["Rival"])
    monkeypatch.setattr(sections, "_in_own_process", lambda *_: rival)
    monkeypatch.setattr(sections, "_best_times", lambda case, *_: [1, 1, 2, 2] if case is cases[0] else [4, 1, 2, 2])
    found = sections.everyday(cases, measure.Settings(bench("data").Data(None, tmp_path), 2))
    assert "| Scale | 2.00 / 2.00 | 0.50 / 4.00 |\n| Total | 0.50 / 2.00 | failed |" in found.text
    assert "1.00 times SciPy's speed on 1 thread, with 1 slower" in found.headline
    assert found.losses == ["Scale is faster in Rival on 2 threads.", "Total is faster in SciPy on 1 thread."]


def test_the_parts_of_a_solver_agree_with_their_rivals(bench):
    grid, A = np.arange(12, dtype=np.int32).reshape(3, 4), bench("data").banded(400, per_row=2)[:20, :20]
    data = types.SimpleNamespace(load=lambda source: grid if source.startswith("grids/") else A)
    cases = {case.title: case for case in bench("cases").cases_of("solvers")}
    assert ("Gauss-Seidel" in cases) == bool(importlib.util.find_spec("pyamg"))
    with unjitted():
        for case in cases.values():
            case.check(case.calls(data), case.ways)


def test_the_solvers_section_says_that_pyamg_is_missing(bench, tmp_path):
    settings = bench("measure").Settings(bench("data").Data(None, tmp_path), 1)
    assert "pyamg is not installed" in bench("sections").solvers([], settings).text
