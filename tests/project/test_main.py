import subprocess
import sys

import pytest

import numsparse.__main__ as command
from numsparse.tuning import examples
from numsparse.tuning.timing import time_calls

BANNER = "%%MatrixMarket matrix "
FILES = {
    "rectangular.mtx": (BANNER + "coordinate real general\n2 5 3\n1 5 1.5\n2 1 -2\n1 5 1\n", "2 x 5"),
    "complex.mtx": (BANNER + "coordinate complex hermitian\n3 3 2\n1 1 2 0\n3 1 1 -4\n", "complex128"),
    "integer.mtx": (BANNER + "coordinate integer general\n3 2 2\n1 1 -7\n3 2 4\n", "int64"),
    "not_finite.mtx": (BANNER + "coordinate real general\n2 2 3\n1 1 nan\n2 1 inf\n2 2 1\n", "3 stored"),
    "no_entries.mtx": (BANNER + "coordinate real general\n4 3 0\n", "0 stored"),
    "no_rows.mtx": (BANNER + "coordinate real general\n0 0 0\n", "0 x 0"),
    "huge.mtx": (BANNER + f"coordinate real general\n{2**40} {2**41} 2\n1 {2**41} 1\n{2**40} 7 2\n", "it is 2 x 2"),
    "array.mtx": (BANNER + "array real general\n2 2\n1\n0\n3\n4\n", "3 stored"),
    "vector.mtx": ("%%MatrixMarket vector coordinate real general\n9 2\n2 1.5\n9 -1\n", "shape 9,"),
    "tensor.tns": (f"1 1 2 1.5\n2 {2**40} 1 -2.5\n1 1 2 1.0\n", "it is 2 x 2 x 2"),
}


@pytest.fixture(autouse=True)
def brief_timing(monkeypatch):
    monkeypatch.setattr(command, "time_calls", lambda calls: time_calls(calls, 1e-3))


def test_a_generated_matrix(capsys):
    assert command.main([]) == 0
    shown = capsys.readouterr().out
    assert "@sparse_kernel\n    def spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:" in shown
    assert "for i in range(" in shown
    assert shown.count("agrees") == 4


@pytest.mark.parametrize("name", FILES)
def test_each_kind_of_file(name, tmp_path, capsys):
    text, described = FILES[name]
    (tmp_path / name).write_text(text)
    status, shown = command.main([str(tmp_path / name)]), capsys.readouterr()
    assert (status, shown.err) == (0, "")
    assert described in shown.out
    assert shown.out.count("agrees") == (2 if name in ("vector.mtx", "tensor.tns") else 4)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("missing.mtx", None, "No such file"),
        ("short.mtx", BANNER + "coordinate real general\n2 2 2\n1 1 1\n", "short.mtx"),
        ("words.txt", "no matrix\n", "line 1"),
        ("deep.tns", "1 " * 13 + "1.0\n", "12"),
    ],
)
def test_an_error_is_one_line(name, text, cause, tmp_path, capsys):
    if text:
        (tmp_path / name).write_text(text)
    assert command.main([str(tmp_path / name)]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("numsparse: ")
    assert cause in line


def test_a_wrong_result_fails_the_run(monkeypatch, capsys):
    def wrong(data):
        return [examples.examples_for(data)[0]._replace(scipy=lambda: data.sum(axis=1))]

    monkeypatch.setattr(command, "examples_for", wrong)
    assert command.main([]) == 1
    assert "A @ x differs from SciPy" in capsys.readouterr().err


def test_the_status_reaches_the_shell(tmp_path):
    ended = subprocess.run([sys.executable, "-m", "numsparse", tmp_path], capture_output=True, text=True, timeout=120)
    assert ended.returncode == 1
    assert len(ended.stderr.splitlines()) == 1
