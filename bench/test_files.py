"""`read` and `write` beside SciPy's, on generated matrices of a million entries."""

import pytest

from bench.cases import cases_of

CASES = cases_of("files")


@pytest.mark.benchmark(max_time=0.25, min_rounds=3)
def test_file(time_case, case, contender):
    time_case(case, contender)
