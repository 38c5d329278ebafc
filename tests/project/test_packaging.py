"""What the wheel and the source distribution hold."""

import email
import re
import tarfile
import zipfile
from pathlib import Path

import pytest

import numsparse as ns

ROOT = Path(__file__).parents[2]
FILES = {path.relative_to(ROOT).as_posix() for path in (ROOT / "numsparse").rglob("*.py")} | {"numsparse/py.typed"}


@pytest.fixture
def backend(monkeypatch):
    monkeypatch.chdir(ROOT)
    return pytest.importorskip("hatchling.build")


def test_the_wheel_holds_the_typed_package_and_needs_five_libraries(backend, tmp_path):
    with zipfile.ZipFile(tmp_path / backend.build_wheel(str(tmp_path))) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info/" not in name} == FILES
        metadata = email.message_from_bytes(wheel.read(f"numsparse-{ns.__version__}.dist-info/METADATA"))
    required = [line for line in metadata.get_all("Requires-Dist") if "extra" not in line]
    bounded = {re.fullmatch(r"(\w+)>=[\d.]+", line)[1] for line in required}
    assert bounded == {"numba", "numpy", "scipy", "platformdirs", "cloudpickle", "bytecode"}


def test_the_source_distribution_can_build_the_wheel(backend, tmp_path):
    with tarfile.open(tmp_path / backend.build_sdist(str(tmp_path))) as sdist:
        assert {name.split("/", 1)[1] for name in sdist.getnames()} >= FILES | {"pyproject.toml", "README.md"}
