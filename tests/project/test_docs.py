"""Every Python block of the README and the manual runs, page by page, in one namespace for each page."""

import contextlib
import doctest
import re
import runpy
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp
from support.unjitted import unjitted

import numsparse as ns

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# These pages hold many small kernels, and compiling each would take most of the suite's time.
INTERPRETED = {"language.md", "from-scipy.md", "pytorch.md"}


def python_blocks(page):
    """Each block, padded so that a traceback gives its line in the page."""
    text = page.read_text(encoding="utf-8")
    return ["\n" * text.count("\n", 0, block.start(1)) + block[1] for block in BLOCK.finditer(text)]


def anchors(page):
    prose = re.sub(r"^```.*?^```$", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)
    titles = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles}


@pytest.mark.parametrize("page", [page for page in PAGES if python_blocks(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    if any("import torch" in block for block in python_blocks(page)):
        pytest.importorskip("torch")
    module = types.ModuleType(f"page_{page.stem.replace('-', '_')}")
    monkeypatch.setitem(sys.modules, module.__name__, module)
    monkeypatch.chdir(tmp_path)
    with unjitted() if page.name in INTERPRETED else contextlib.nullcontext():
        for block in python_blocks(page):
            exec(compile(block, str(page), "exec"), vars(module))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(encoding="utf-8"), flags=re.DOTALL)
    for path, anchor in re.findall(r"\]\((?!\w+:)([^)#\s]*)#?([^)\s]*)\)", prose):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def translations():
    rows = re.findall(r"^\| `(.*)` \| `(.*)` \| `(.*)` \|$", (ROOT / "docs/from-scipy.md").read_text(), re.MULTILINE)
    assert len(rows) > 30
    return [pytest.param(*row, id=row[0]) for row in rows]


@pytest.fixture(scope="module")
def scipy_page():
    names = {}
    with unjitted():
        exec(python_blocks(ROOT / "docs/from-scipy.md")[0], names)
    return names


@pytest.mark.parametrize(("scipy_way", "result", "body"), translations())
def test_a_translation_from_scipy(scipy_page, scipy_way, result, body):
    used = sorted(set(re.findall(r"\b(A|B|x|X|rows)\[", body)))
    parameters = ", ".join(f"{name}: {'CSR' if name in 'AB' else 'Dense'}" for name in used)
    exec(f"@sparse_kernel\ndef kernel({parameters}) -> {result}:\n    return {body}", scipy_page)
    with unjitted():
        pair = eval(f"kernel({', '.join(used)}), {scipy_way}", scipy_page)
    found, expected = (value.toarray() if sp.issparse(value) else value for value in pair)
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, atol=1e-12)


def test_the_api_reference_is_current_and_complete():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    assert page == runpy.run_path(str(ROOT / "docs/make_api.py"))["render"](), "run python docs/make_api.py"
    # Not `__all__`, which leaves out the names that would hide NumPy's.
    public = [name for name, value in vars(ns).items() if name[0] != "_" and not isinstance(value, types.ModuleType)]
    assert {"median", "block", *ns.__all__} - {*public} == {"__version__"}
    assert not [name for name in public if not re.search(rf"`ns\.{name}\b", page)]


@pytest.mark.parametrize(
    "command",
    [["ruff", "check", "--isolated", "--extend-select=E,F,B,N,UP"], ["mypy", "--strict", "--follow-imports=silent"]],
    ids=["ruff", "mypy"],
)
def test_the_typed_spelling_passes_in_a_users_project(command, tmp_path, monkeypatch):
    pytest.importorskip(command[0])
    example = BLOCK.search((ROOT / "docs/language.md").read_text().split("<!-- typed example -->")[1])[1]
    (tmp_path / "project.py").write_text(example)
    # mypy can't follow an editable install. It keeps quiet about an installed package's own code, as it does here.
    monkeypatch.setenv("MYPYPATH", str(ROOT))
    run = subprocess.run([sys.executable, "-m", *command, "project.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr


def test_the_example_in_the_help_runs():
    failed, tried = doctest.testmod(ns)
    assert tried and not failed
