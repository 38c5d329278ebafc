"""The parts of the benchmark report that decide what gets published."""

import importlib
import sys
import time
from pathlib import Path

import numpy as np
import pytest

ROOT = Path(__file__).parents[2]
pytest.importorskip("resource")


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(ROOT)
    return lambda module: importlib.import_module(f"bench.{module}")


def test_a_section_rewrites_only_its_own_parts(bench, tmp_path):
    section, page = bench("report.section"), tmp_path / "performance.md"
    settings = section.Settings(bench("data").Data(), 1, True)
    page.write_text((ROOT / "docs" / "performance.md").read_text())
    names = list(bench("report.__main__").SECTIONS)
    for name in names:
        bench("report.page").publish(page, name, section.Section(f"old {name}\n", [f"lost {name}"]), settings)
    before = page.read_text()
    bench("report.page").publish(page, "race", section.Section("new race\n", [], {"chart.svg": "<svg/>"}), settings)
    assert all(f"old {name}\n" in before and f"- lost {name}\n" in before for name in names)
    assert page.read_text() == before.replace("old race", "new race").replace("\n- lost race\n\n", "")
    assert (tmp_path / "chart.svg").read_text() == "<svg/>\n"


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
