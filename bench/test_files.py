"""`read` and `write` beside SciPy's, on generated matrices of a million entries."""

import gzip

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from numsparse.io import read, write

READERS = {"numsparse": read, "scipy": lambda path: scipy.io.mmread(path, spmatrix=False)}
WRITERS = {"numsparse": write, "scipy": scipy.io.mmwrite}


@pytest.fixture(scope="module")
def matrix():
    return sp.random_array((100_000, 100_000), density=1e-4, format="csr", rng=0).tocoo()


@pytest.fixture(scope="module", params=["real", "integer", "pattern"])
def plain_file(request, matrix, tmp_path_factory):
    path = tmp_path_factory.mktemp("files") / f"{request.param}.mtx"
    scipy.io.mmwrite(path, matrix if request.param == "real" else (matrix * 1000).astype(int), field=request.param)
    path.with_suffix(".mtx.gz").write_bytes(gzip.compress(path.read_bytes(), compresslevel=6))
    return path


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("suffix", [".mtx", ".mtx.gz"])
def test_read(benchmark, plain_file, matrix, suffix, reader):
    path = plain_file.with_suffix(suffix)
    benchmark.group = f"read {path.name}"
    found = benchmark.pedantic(READERS[reader], (path,), rounds=7, warmup_rounds=1)
    np.testing.assert_array_equal(found.coords, matrix.coords)


@pytest.mark.parametrize("writer", WRITERS)
def test_write(benchmark, matrix, tmp_path, writer):
    benchmark.group = "write real.mtx"
    benchmark.pedantic(WRITERS[writer], (tmp_path / "real.mtx", matrix), rounds=3)
    np.testing.assert_array_equal(read(tmp_path / "real.mtx").data, matrix.data)
