import gc
import os
import tempfile

import pytest
from hypothesis import HealthCheck, settings

from numsparse.calls import stored_plans

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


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
