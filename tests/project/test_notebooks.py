"""The notebooks run from top to bottom, and are saved with outputs that suit any reader."""

import re
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

FOLDER = Path(__file__).resolve().parents[2] / "notebooks"
each_notebook = pytest.mark.parametrize("path", sorted(FOLDER.glob("*.ipynb")), ids=lambda path: path.stem)
LOCAL_PATH = re.compile(r"(?<![\w<:/])/(?:home|root|tmp|usr|var|opt|work|Users)/|[A-Z]:\\\\|site-packages")


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def complaints(notebook):
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    errors = [output for output in outputs if output.output_type == "error" or output.get("name") == "stderr"]
    shown = [output.get("data", {}).get("text/plain", "") for output in outputs]
    return errors + [text for text in shown if text in ("False", "np.False_") or "RESULTS DIFFER" in text]


@each_notebook
def test_a_notebook_is_saved_after_one_clean_run(path):
    notebook = nbformat.read(path, as_version=4)
    nbformat.validate(notebook)
    cells = code_cells(notebook)
    assert [cell.execution_count for cell in cells] == list(range(1, len(cells) + 1))
    assert any(cell.outputs for cell in cells)
    assert not complaints(notebook)
    assert not LOCAL_PATH.findall(path.read_text(encoding="utf-8"))
    for target in re.findall(r"\]\(([\w.]+\.ipynb)\)", "".join(cell.source for cell in notebook.cells)):
        assert (FOLDER / target).exists()


@each_notebook
def test_a_notebook_runs(path, tmp_path):
    notebook = nbformat.read(path, as_version=4)
    if any("import torch" in cell.source for cell in code_cells(notebook)):
        pytest.importorskip("torch")
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert not complaints(notebook)
