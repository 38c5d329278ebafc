"""Random expressions, formats, dtypes, options and data against the reference. `long_run.py` runs many more."""

import dataclasses

import numpy as np
import pytest
import scipy.sparse as sp
from hypothesis import given, settings
from support.cases import REGRESSIONS, Case
from support.random_check import check
from support.random_kernels import THEMES, cases, draw
from support.tuned_paths import PATHS, recording
from support.unjitted import unjitted

import numsparse as ns
from numsparse.ir.statements import ExactSize
from numsparse.plan import planner
from numsparse.plan.search import search, simd


@pytest.mark.parametrize("themes", [THEMES, ["tuned"]], ids=["all", "tuned"])
def test_kernels_that_hypothesis_draws_match_the_reference(themes):
    accepted = []

    @settings(max_examples=60, report_multiple_bugs=False)
    @given(cases(themes))
    def run(case):
        accepted.append(check(case))

    run()
    assert sum(accepted) >= 0.7 * len(accepted)  # a refused kernel brings its variations along


def test_seeded_kernels_match_the_reference():
    # Hypothesis spends half its cases on variations of the one before, so seeds cover more ground in the same time.
    assert sum(check(draw(seed)) for seed in range(150)) >= 0.85 * 150


@pytest.mark.parametrize(("theme", "count"), {"tuned": 300, "textbook": 90, "gathers": 50, "dense": 40}.items())
def test_a_theme_matches_the_reference_on_each_of_its_paths(theme, count):
    with recording() as reached:
        accepted = [check(draw(seed, [theme])) for seed in range(count)]
    assert sum(accepted) >= 0.85 * len(accepted)
    assert [path for path in PATHS[theme] if path not in reached] == []


@pytest.mark.parametrize(("theme", "count"), {"solvers": 60, "costly": 30}.items())
def test_a_theme_matches_the_reference(theme, count):
    assert sum(check(draw(seed, [theme])) for seed in range(count)) >= 0.8 * count


def test_the_tuned_share_catches_a_rounded_size_taken_as_exact(monkeypatch):
    def trusting(body, index, model):
        lanes = simd.lanes_for(body, index, model)
        return lanes and dataclasses.replace(lanes, trips=ExactSize(index.name, int(model.estimates.size(index))))

    monkeypatch.setattr(search, "lanes_for", trusting)
    with pytest.raises(AssertionError, match=r"subscript|Not equal"):
        for seed in range(300):
            check(draw(seed, ["tuned"]))


@pytest.mark.parametrize("path", REGRESSIONS, ids=lambda path: path.stem)
def test_kernels_that_once_failed(path):
    assert check(Case.read(path.read_text()))


def test_a_case_is_read_back_from_its_text():
    def held(value):
        if isinstance(value, ns.Tensor):
            return value.format, value.shape, value.packed.view, *map(held, (*value.packed.arrays, value.packed.values))
        if sp.issparse(value):
            indices = [getattr(value, name) for name in ("indptr", "indices", "offsets") if hasattr(value, name)]
            indices = indices or value.coords
            return type(value), value.shape, *map(held, (*indices, value.data))
        return (value.dtype, value.shape, value.tobytes()) if isinstance(value, np.ndarray) else (type(value), value)

    def whole(case):
        return vars(case) | {"arguments": {name: held(value) for name, value in case.arguments.items()}}

    for case in map(draw, range(300)):
        assert whole(Case.read(str(case))) == whole(case)


@pytest.mark.parametrize("first", [0, 6])
def test_jitted_kernels_match_the_reference(first):
    assert sum(check(draw(seed), jitted=True) for seed in range(first, first + 6)) >= 5


@pytest.mark.parametrize("size", [3, 1000])
def test_a_call_does_not_refuse_a_large_lattice(monkeypatch, size):
    i, j = ns.indices("i j")

    @ns.sparse_kernel(merge="lattice")
    def add(A: ns.CSR[i, j], B: ns.CSR[i, j]) -> ns.CSR[i, j]:
        return A + B

    monkeypatch.setitem(planner._MOST_BODIES, "lattice", 1)
    A = sp.eye_array(size, format="csr", dtype=np.float32)
    with unjitted():
        assert abs(add(A, A) - 2 * A).max() == 0
