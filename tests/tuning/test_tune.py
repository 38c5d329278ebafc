import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import scipy.sparse as sp

import numsparse as ns
from numsparse import CSR, Dense, sparse_kernel
from numsparse.tuning import comparing, winners
from numsparse.tuning import tuner as tuning
from numsparse.tuning.timing import Timing

i, j = ns.indices("i j")
A = sp.random_array((30, 20), density=0.2, format="csr", rng=0)
x = np.arange(20.0)


@sparse_kernel
def spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


@pytest.fixture
def searches(monkeypatch, tmp_path):
    """One item for each search. Winners go to an empty folder, and the clock says that the last variant is fastest."""
    made = []

    def time_calls(calls, seconds):
        made.append(len(calls))
        return [Timing.of([1 / (number + 1)]) for number in range(len(calls))]

    monkeypatch.setattr(comparing, "time_calls", time_calls)
    monkeypatch.setattr(winners, "cache_folder", lambda: tmp_path / "cache")
    return made


def tune(*args, **options):
    return ns.tune(spmv, *(args or (A, x)), parallel=["auto", "none"], **options)


def test_the_winner_is_remembered(searches):
    first, second = tune(), tune(2 * A, x + 1)
    assert first.options.parallel == second.options.parallel == "none"
    assert searches == [2]
    np.testing.assert_allclose(second(A, x), A @ x)
    tune(refresh=True)
    assert searches == [2, 2]


def test_a_record_of_version_1_is_used(searches, tmp_path):
    """A record's name depends on the generated code and the machine, so the stored one takes a new one's place."""
    ns.tune(spmv, A, x, parallel=["none", "auto"])
    (path,) = tmp_path.rglob("*.json")
    assert json.loads(path.read_bytes())["winner"] == "parallel=auto"
    path.write_bytes(record := (Path(__file__).parents[1] / "stored" / "version1" / "winner.json").read_bytes())
    assert ns.tune(spmv, A, x, parallel=["none", "auto"]).options.parallel == "none"
    assert searches == [2] and path.read_bytes() == record


def test_a_gain_within_noise_changes_nothing(searches, monkeypatch):
    monkeypatch.setattr(comparing, "time_calls", lambda calls, seconds: [Timing.of([1.0]), Timing.of([0.99])])
    assert tune().options == spmv.options


def key(kernel=spmv, A=A, x=x):
    return tuning._key(kernel, {"A": A, "x": x}, ["as written"])


def test_what_the_key_depends_on(monkeypatch):
    def scaled(factor):
        @ns.elementwise
        def scale(a):
            return a * factor

        @sparse_kernel
        def spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
            return scale(A) * x

        return spmv

    assert key(scaled(2)) == key(scaled(2))
    assert key(A=A[:-1]) == key()
    others = [key(scaled(2)), key(scaled(3)), key(spmv.with_options(merge="guarded")), key(x=x.astype(np.float32))]
    others += [key(A=A.tocsc()), key(A=sp.vstack([A] * 4)), key(A=sp.csr_array(np.ones(A.shape))), key()]
    monkeypatch.setattr(tuning, "thread_count", lambda: 999)
    assert len({*others, key()}) == len(others) + 1


def test_the_key_is_the_same_in_another_process():
    script = f"import runpy; print(runpy.run_path({__file__!r})['key']())"
    environment = os.environ | {"PYTHONHASHSEED": "123"}
    ended = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, timeout=120)
    assert ended.stdout.strip() == key(), ended.stderr


@pytest.mark.parametrize("content", [b"", b'{"version": 1, "win', b"\xff\xfe\x00", b"[1]", b"[" * 100_000])
def test_a_damaged_file_is_set_aside(searches, tmp_path, content):
    tune()
    (path,) = tmp_path.rglob("*.json")
    path.write_bytes(content)
    assert tune().options.parallel == tune().options.parallel == "none"
    assert len(searches) == 2
    assert path.with_suffix(".damaged").read_bytes() == content


@pytest.mark.parametrize(("version", "kept"), [(winners.VERSION + 1, True), (winners.VERSION, False)])
def test_a_record_that_means_nothing_here_is_not_used(searches, tmp_path, version, kept):
    tune()
    (path,) = tmp_path.rglob("*.json")
    record = {"version": version, "winner": "parallel=auto" if kept else {"no": "label"}}
    path.write_text(json.dumps(record))
    assert tune().options.parallel == "none"
    assert (json.loads(path.read_text()) == record) == kept


def test_an_unwritable_folder_only_means_tuning_again(searches, tmp_path):
    (tmp_path / "cache").write_text("a file, and not a folder")
    assert tune().options.parallel == tune().options.parallel == "none"
    assert len(searches) == 2
    assert (tmp_path / "cache").read_text() == "a file, and not a folder"
