import gc
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from numsparse.calls import stored_plans

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")

# Each takes over ten seconds. Without them, the suite stays well within a quarter of an hour on two cores.
LONG = (
    "test_a_notebook_runs[2_strategies]",
    "test_a_notebook_runs[4_real_jobs]",
    "test_a_notebook_runs[5_training]",
    "test_a_theme_matches_the_reference_on_each_of_its_paths[gathers-50]",
    "test_a_theme_matches_the_reference_on_each_of_its_paths[textbook-90]",
    "test_each_of_numbas_names_can_be_missing",
    "test_eight_processes_fill_one_cache_at_once",
    "test_random_kernels_are_explained_with_all_their_arrays[100]",
    "test_the_typed_spelling_passes_in_a_users_project[mypy]",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption("--long", action="store_true", help="also run the longest tests")


def pytest_collection_modifyitems(config: pytest.Config, items: list[pytest.Item]) -> None:
    for item in items:
        if item.name in LONG and not config.getoption("--long", False):
            item.add_marker(pytest.mark.skip(reason="it runs with --long"))


def pytest_configure(config: pytest.Config) -> None:
    # Keep the tests out of the user's own cache. Workers inherit the folder, and so share compiled code.
    if "NUMSPARSE_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="numsparse-tests-", ignore_cleanup_errors=True)
        os.environ["NUMSPARSE_CACHE_DIR"] = folder.name
        config.add_cleanup(folder.cleanup)


def pytest_collection_finish() -> None:
    # The collector would otherwise walk all of Numba again and again.
    gc.freeze()
    gc.set_threshold(50_000)


@pytest.fixture(autouse=True)
def _fresh_plans(request, monkeypatch):
    """Many tests tamper with the planner, which a plan on disk would hide, or pass on to others."""
    if "plans_on_disk" not in request.fixturenames:
        monkeypatch.setattr(stored_plans, "stored", lambda program, model, question, make: make())


@pytest.fixture
def plans_on_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMSPARSE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache" / "code"
