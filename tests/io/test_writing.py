"""`write` round-trips exactly, leaves its argument alone and never leaves half a file."""

import bz2
import gzip
import lzma
import os
import pickle
import stat
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

import numsparse as ns
from numsparse import read, write
from numsparse.errors import FormatError
from numsparse.io import writing

FLOATS = np.array([np.nan, -np.nan, np.inf, -np.inf, -0.0, 0.0, 5e-324, np.finfo(float).max, 0.1, 1 / 3])
VALUES = {
    "float64": (FLOATS, "f8"),
    "float32": (np.float32([0.1, -0.0, 3e38]), "f8"),
    "complex128": (np.stack([FLOATS, FLOATS[::-1]], axis=1).view(complex).ravel(), "c16"),
    "int64": (np.array([-(2**63), 2**63 - 1, 0, 2**53 + 1]), "i8"),
    "uint64": (np.array([2**64 - 1, 2**63, 0], np.uint64), "u8"),
    "uint8": (np.uint8([255, 0]), "i8"),
    "bool": (np.array([True, False]), "i8"),
}
MATRIX = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [3, 4, 0, 0], [0, 0, 5, 0]])


@pytest.fixture(params=["a.mtx", "a.tns"])
def path(request, tmp_path):
    return tmp_path / request.param


def round_trip(path, data):
    before = pickle.dumps(data)
    write(path, data)
    assert pickle.dumps(data) == before
    return read(path)


def dense(array):
    return array.toarray() if sp.issparse(array) else array


@pytest.mark.parametrize("rank", [1, 2, 4])
@pytest.mark.parametrize("kind", VALUES)
def test_sparse_entries_come_back_bit_for_bit(kind, rank, path):
    values, dtype = VALUES[kind]
    coords = np.random.default_rng(0).integers(3, size=(rank, len(values)))
    found = round_trip(path, sp.coo_array((values, tuple(coords)), shape=(5,) * rank))
    assert (found.shape, found.dtype) == ((5,) * rank, dtype)
    assert found.data.tobytes() == values.astype(dtype).tobytes()
    np.testing.assert_array_equal(found.coords, coords)


@pytest.mark.parametrize("kind", VALUES)
def test_dense_values_come_back_bit_for_bit(kind, path):
    values, dtype = VALUES[kind]
    found = round_trip(path, values)
    if path.suffix == ".tns":
        found, entries = np.zeros(found.shape, found.dtype), found
        found[entries.coords] = entries.data
    assert found.tobytes() == values.astype(dtype).tobytes()


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0, 2), (2**40, 2**40), (2**40, 3, 2**40)])
def test_empty_shapes(shape, path):
    found = round_trip(path, sp.coo_array(shape))
    assert (found.shape, found.nnz) == (shape, 0)


OBJECTS = {
    **{name: sp.coo_array(MATRIX).asformat(name) for name in ("coo", "csr", "csc", "dia", "dok", "lil")},
    "bsr": sp.bsr_array(MATRIX[:2], blocksize=(1, 2)),
    "tall bsr": sp.bsr_array(MATRIX, blocksize=(2, 1)),
    "csr_matrix": sp.csr_matrix(MATRIX),
    "wide csc": sp.csc_array(MATRIX[:3]),
    "1-D csr": sp.csr_array(MATRIX[0]),
    "unsorted with duplicates": sp.csr_array(([1.0, 2, 3], [2, 0, 2], [0, 3]), shape=(1, 3)),
    "padded dia": sp.dia_array(([[np.nan, 1.0]], [1]), shape=(2, 2)),
    "np.matrix": sp.csr_matrix(MATRIX).sum(1),
    "strided 3-D": np.arange(48).reshape(2, 4, 6)[:, ::-1, ::2],
    "empty": np.empty((0, 3)),
    "byte-swapped": MATRIX.astype(">f4"),
    "float16": MATRIX.astype(np.float16),
    "longdouble": MATRIX.astype(np.longdouble),
}


@pytest.mark.parametrize("name", OBJECTS)
def test_objects_as_people_hold_them(name, path):
    found, expected = dense(round_trip(path, OBJECTS[name])), dense(OBJECTS[name])
    assert found.shape == expected.shape
    np.testing.assert_array_equal(found, expected)


def test_a_dense_tensor_keeps_its_zeros(path):
    found = round_trip(path, ns.tensor(np.array([-0.0, 1]), ns.Dense))
    assert np.signbit(found.data if sp.issparse(found) else found).tolist() == [True, False]


def test_a_pydata_array(path):
    np.testing.assert_array_equal(dense(round_trip(path, pytest.importorskip("sparse").COO(MATRIX))), MATRIX)


def test_objects_with_to_scipy(path):
    write(path, SimpleNamespace(to_scipy=lambda: sp.csr_array(MATRIX)))
    np.testing.assert_array_equal(read(path).toarray(), MATRIX)


def test_stored_zeros_stay_and_spare_capacity_goes(path):
    matrix = sp.csr_array(([0.0, 1.0], [0, 1], [0, 2]), shape=(1, 2))
    matrix.data = np.array([0.0, 1.0, 9.0])
    assert round_trip(path, matrix).data.tolist() == [0, 1]


@pytest.mark.parametrize(("suffix", "module"), [(".gz", gzip), (".bz2", bz2), (".XZ", lzma)])
def test_the_suffix_compresses(suffix, module, path):
    packed = path.with_name(path.name + suffix)
    write(path, MATRIX)
    write(packed, MATRIX)
    assert module.decompress(packed.read_bytes()) == path.read_bytes()


def test_other_readers_understand_the_files(tmp_path):
    matrix = sp.random_array((300, 300), density=0.5, rng=0)
    write(tmp_path / "a.mtx", matrix)
    write(tmp_path / "b.ttx", MATRIX)
    write(tmp_path / "a.tns", matrix)
    np.testing.assert_array_equal(scipy.io.mmread(tmp_path / "a.mtx", spmatrix=False).toarray(), matrix.toarray())
    np.testing.assert_array_equal(scipy.io.mmread(tmp_path / "b.ttx"), MATRIX)
    np.testing.assert_array_equal(np.loadtxt(tmp_path / "a.tns").T, [matrix.row + 1, matrix.col + 1, matrix.data])


@pytest.mark.parametrize("data", [None, 1.5, np.array(["a"]), np.array([None]), np.ma.masked_equal(MATRIX, 1)])
def test_unusable_data(data, path):
    with pytest.raises(TypeError, match="data"):
        write(path, data)
    assert not path.exists()


def test_an_object_that_is_no_array_is_refused_before_it_is_walked(path):
    class Annotated:
        shape, X = (10**6, 10**4), MATRIX

        def __len__(self):
            return self.shape[0]

        def __getitem__(self, row):
            raise AssertionError("it was walked")

    with pytest.raises(TypeError, match=r"data is an object of type Annotated.*pass data\.X"):
        write(path, Annotated())


@pytest.mark.skipif(np.finfo(np.longdouble).nmant == 52, reason="longdouble is float64 here")
def test_precision_is_never_dropped(path):
    with pytest.raises(TypeError, match="cannot hold"):
        write(path, np.ones(1, np.longdouble) / 3)


@pytest.mark.parametrize(
    ("name", "array"),
    [
        ("indptr", [0, 3, 2, 4, 5]),
        ("indptr", [0, 2, 2, 4, 500]),
        ("indptr", [0, 5]),
        ("indices", [0, 2, 0, 1, 4]),
        ("indices", [0, 2, 0, 1, -1]),
    ],
)
def test_corrupt_index_arrays(name, array, path):
    matrix = sp.csr_array(MATRIX)
    setattr(matrix, name, np.int32(array))
    with pytest.raises(FormatError, match=f"data.{name}"):
        write(path, matrix)


@pytest.mark.parametrize("name", ["a.txt", "a.gz", "a.mtx.zip"])
def test_unknown_suffixes(name, tmp_path):
    with pytest.raises(ValueError, match=r"must end in \.mtx"):
        write(tmp_path / name, MATRIX)


@pytest.mark.parametrize("failure", [OSError, KeyboardInterrupt])
def test_a_failure_leaves_the_old_file_and_nothing_else(failure, path, monkeypatch):
    def fail_midway(*_):
        yield b"1 1 1\n"
        raise failure

    path.write_text("old")
    monkeypatch.setattr(writing, "_entry_lines", fail_midway)
    with pytest.raises(failure):
        write(path, MATRIX)
    assert (path.read_text(), list(path.parent.iterdir())) == ("old", [path])


def test_errors_name_the_target(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"a\.mtx"):
        write(tmp_path / "missing" / "a.mtx", MATRIX)
    (tmp_path / "b.mtx").mkdir()
    with pytest.raises(IsADirectoryError, match=r"b\.mtx"):
        write(tmp_path / "b.mtx", MATRIX)


@pytest.mark.skipif(os.name != "posix", reason="needs symbolic links and modes")
def test_replacing_keeps_links_and_modes(path):
    path.touch(0o600)
    link = path.with_stem("link")
    link.symlink_to(path)
    write(link, MATRIX)
    assert link.is_symlink()
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
    np.testing.assert_array_equal(dense(read(path)), MATRIX)
