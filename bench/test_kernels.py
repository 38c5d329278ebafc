"""Each benchmark kernel beside SciPy, on each of its matrices."""

import pytest

from bench.contests import CONTESTS
from numsparse.tuning.agreement import difference

CASES = [(name, source) for name, contest in CONTESTS.items() for source in contest.data]


@pytest.mark.benchmark(max_time=0.25, min_rounds=3)
@pytest.mark.parametrize("contender", ["numsparse", "scipy"])
@pytest.mark.parametrize(("name", "source"), CASES)
def test_kernel(benchmark, data, name, source, contender):
    contest = CONTESTS[name]
    operands = contest.operands(data.load(source))
    calls = {"numsparse": contest.numsparse(*operands), "scipy": contest.scipy(*operands)}
    assert difference(*(contest.digest(call()) for call in calls.values())) is None
    benchmark.group = f"{contest.title}, {data.label(source)}"
    benchmark(calls[contender])
