"""Kernels and jobs beside SciPy. The cases of gigabytes, and the sweep of convolutions, are left to the report."""

import pytest

from bench.cases import cases_of

CASES = cases_of("race", "float32", "contention", "jobs")


@pytest.mark.benchmark(max_time=0.25, min_rounds=3)
def test_case(time_case, case, contender):
    time_case(case, contender)
