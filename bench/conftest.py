from pathlib import Path

import pytest

from bench.data import Data
from bench.measure import peak_bytes


def pytest_addoption(parser):
    about = "a folder with matrices/, tensors/ and images/; without it, the data is generated"
    parser.addoption("--data", type=Path, metavar="FOLDER", help=about)


def pytest_configure(config):
    folder = config.getoption("--data", None)
    if folder and not folder.is_dir():
        raise pytest.UsageError(f"--data: {folder} is not a folder")


def pytest_generate_tests(metafunc):
    """A test module names its `CASES`."""
    pairs = [(case, name) for case in metafunc.module.CASES for name in case.ways]
    ids = [f"{case.section}-{case.title}-{case.source.rpartition('/')[2]}-{name}" for case, name in pairs]
    metafunc.parametrize(("case", "contender"), pairs, ids=ids)


@pytest.fixture(scope="session")
def data(pytestconfig, tmp_path_factory):
    return Data(pytestconfig.getoption("--data", None), tmp_path_factory.mktemp("data"))


@pytest.fixture
def time_case(benchmark, data):
    """Check one contender of a case, and hand its call to pytest-benchmark."""

    def run(case, contender):
        calls = case.calls(data)
        case.check(calls, [contender])
        benchmark.group = f"{case.section}: {case.title}, {data.label(case.source)}"
        if case.section == "jobs":
            benchmark.extra_info["peak_bytes"] = peak_bytes(calls[contender])
        with case.beside():
            benchmark(calls[contender])

    return run
