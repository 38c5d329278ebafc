"""What `read` makes of good files, however they are spelled, and what it says about bad ones."""

import bz2
import gzip
import io
import lzma
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pytest
import scipy.io
import scipy.sparse as sp

from numsparse import read
from numsparse.errors import FormatError
from numsparse.io import decoding, source

REAL = "%%MatrixMarket matrix coordinate real general\n"
INTEGER = REAL.replace("real", "integer")
UNSIGNED = REAL.replace("real", "unsigned-integer")
SYMMETRIC = REAL.replace("general", "symmetric")
ARRAY = REAL.replace("coordinate", "array")
CLEAN = REAL + "2 3 2\n1 3 1500\n2 1 -0.25\n"
EXPECTED = [[0, 0, 1500], [-0.25, 0, 0]]
COMPRESSORS = {"gz": gzip.compress, "bz2": bz2.compress, "xz": lambda data: lzma.compress(data, preset=0)}


@pytest.fixture
def load(tmp_path):
    def load(content, name="a.mtx"):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read(tmp_path / name)

    return load


@pytest.fixture(params=[decoding.CHUNK_BYTES, 7], ids=["one block", "many blocks"])
def any_block_size(request, monkeypatch):
    monkeypatch.setattr(decoding, "CHUNK_BYTES", request.param)
    monkeypatch.setattr(decoding, "_HEAD_BYTES", request.param)


def dense(array):
    return array.toarray() if sp.issparse(array) else array


SPELLINGS = {
    "clean": CLEAN,
    "utf-8 mark": "\ufeff" + CLEAN,
    **{encoding: CLEAN.encode(encoding) for encoding in ("utf-16", "utf-16-le", "utf-16-be", "utf-32")},
    "utf-16-be mark": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "latin-1 comment": CLEAN.replace("2 3 2", "% Gauß\n2 3 2").encode("latin-1"),
    "cr": CLEAN.replace("\n", "\r"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr cr lf": CLEAN.replace("\n", "\r\r\n"),
    "upper case": CLEAN.upper(),
    "lower case": CLEAN.lower(),
    "one percent sign": CLEAN[1:],
    "double": CLEAN.replace("real", "double"),
    "tabs": CLEAN.replace(" ", "\t"),
    "indented": CLEAN.replace("\n", "  \n  "),
    "typeset": CLEAN.replace(" ", "\xa0").replace("-", "\u2212"),
    "fortran": CLEAN.replace("1500", "1.5D+03").replace("-0.25\n", "-2.5d-01"),
    "plus signs": REAL + "+2 +3 +2\n+1 +3 +1500.\n2 1 -.25\n",
    "whole floats": REAL + "2.0 3e+00 2\n1.000000000000000000e+00 3.0 15e2\n002 1 -0.25\n",
    "open end": CLEAN[:-1] + " ",
    "open end cr": CLEAN[:-1] + "\r",
    "dos end": CLEAN + "\x1a",
    "comments": "\n% MatrixMarket export\n" + CLEAN.replace("\n", " % note\n\n# more\n") + "% end",
    **{suffix: compress(CLEAN.encode()) for suffix, compress in COMPRESSORS.items()},
    **{
        f"two padded {suffix} streams": compress(CLEAN[:60].encode()) + compress(CLEAN[60:].encode()) + b"\0" * 8
        for suffix, compress in COMPRESSORS.items()
    },
    "compressed twice": gzip.compress(gzip.compress(CLEAN.encode("utf-16"))),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_spellings_read_as_the_clean_file(spelling, load, any_block_size):
    assert load(SPELLINGS[spelling]).toarray().tolist() == EXPECTED


@pytest.mark.parametrize("name", ["a.mtx.gz", "A.MTX", "a.tns", "download"])
def test_content_outranks_the_name(name, load):
    assert load(CLEAN, name).toarray().tolist() == EXPECTED


@pytest.mark.parametrize(
    ("text", "expected", "dtype"),
    [
        ("matrix coordinate pattern symmetric\n2 2 2\n2 1\n2 2", [[0, 1], [1, 1]], "f8"),
        ("matrix coordinate real symmetric\n2 2 2\n1 1 4\n1 2 5", [[4, 5], [5, 0]], "f8"),
        ("matrix coordinate integer skew-symmetric\n2 2 2\n2 1 5\n2 2 7", [[0, -5], [5, 7]], "i8"),
        ("matrix coordinate complex hermitian\n2 2 1\n2 1 1 2", [[0, 1 - 2j], [1 + 2j, 0]], "c16"),
        ("matrix coordinate integer general\n1 2 2\n1 1 1e+05\n1 2 -3.0", [[100000, -3]], "i8"),
        ("matrix coordinate real general\n1 1 2\n1 1 1\n1 1 2", [[3]], "f8"),
        ("matrix coordinate real general\n1 2 0", [[0, 0]], "f8"),
        ("vector coordinate unsigned-integer general\n2 1\n2 18446744073709551615", [0, 2**64 - 1], "u8"),
        ("tensor coordinate real general\n1 2 2 1\n1 2 1 5", [[[0, 0], [5, 0]]], "f8"),
        ("vector array integer general\n2\n7\n8", [7, 8], "i8"),
        ("matrix array real general\n2 2\n1\n2\n3\n4", [[1, 3], [2, 4]], "f8"),
        ("matrix array real symmetric\n3 3\n1\n2\n3\n4\n5\n6", [[1, 2, 3], [2, 4, 5], [3, 5, 6]], "f8"),
        ("matrix array real skew-symmetric\n3 3\n1\n2\n3", [[0, -1, -2], [1, 0, -3], [2, 3, 0]], "f8"),
        ("matrix array complex hermitian\n2 2\n1 0\n2 3\n4 0", [[1, 2 - 3j], [2 + 3j, 4]], "c16"),
        ("tensor array real general\n2 1 2\n1\n2\n3\n4", [[[1, 3]], [[2, 4]]], "f8"),
    ],
)
def test_matrix_market_kinds(text, expected, dtype, load, any_block_size):
    found = load("%%MatrixMarket " + text)
    assert type(found) is (np.ndarray if " array " in text else sp.coo_array)
    assert (dense(found).tolist(), found.dtype) == (expected, dtype)


def test_a_tensor_array_with_values_to_spare_warns(load):
    with pytest.warns(UserWarning, match="line 5: more entries than the 2") as caught:
        assert load(ARRAY.replace("matrix", "tensor") + "1 1 2\n1\n2\n3\n4\n").tolist() == [[[1, 2]]]
    assert [warning.filename for warning in caught] == [__file__]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("# note\n1 2 1 1.5\n\n2 1 1 -2", [[[0], [1.5]], [[-2], [0]]]),
        ("1 5\n3 6\n", [5, 0, 6]),
        ("2 1\n3 3\n", [0, 1, 3]),
        ("2 1\n1 3\n1 2 7\n", [[0, 7, 0]]),
        ("1 1\n3\n2 7\n", [0, 7, 0]),
        ("3 0\n1 1 2\n", [[[0, 0]]]),
        ("# numsparse-tns 1 field integer entries 1 shape 1 3\n1 2 7\n", [[0, 7, 0]]),
    ],
)
def test_frostt_kinds(text, expected, load, any_block_size):
    assert load(text, "a.TNS.gz").toarray().tolist() == expected


@pytest.mark.parametrize(("size", "dtype"), [(2**31 - 1, np.int32), (2**31, np.int64), (2**63 - 1, np.int64)])
def test_coordinates_are_as_narrow_as_the_shape_allows(size, dtype, load):
    for found in load(f"{REAL}{size} 1 1\n{size} 1 5"), load(f"{size} 1 5", "a.tns"):
        assert (found.shape, found.coords[0].dtype, found.coords[0][0]) == ((size, 1), dtype, size - 1)


@pytest.mark.parametrize("symmetry", ["general", "symmetric", "skew-symmetric", "hermitian"])
def test_large_files_from_scipy(symmetry, tmp_path):
    half = sp.tril(sp.random_array((500, 500), density=0.2, dtype=complex, rng=0), k=-1)
    matrix = half + {"skew-symmetric": -half.T, "hermitian": half.conj().T}.get(symmetry, half.T)
    scipy.io.mmwrite(tmp_path / "a.mtx", matrix, symmetry=symmetry)
    np.testing.assert_array_equal(read(tmp_path / "a.mtx").toarray(), matrix.toarray())


BROKEN_MATRIX_MARKET = [
    ("", 1, "ends without a banner"),
    ("0 1\n1 2\n", 1, "expected a banner"),
    ("%%MatrixMarket matrix coordinate real\n1 1 0", 1, "four words"),
    (REAL.replace("real", "rael") + "1 1 0", 1, "unknown field 'rael'"),
    (ARRAY.replace("real", "pattern") + "1 1", 1, "cannot be a pattern"),
    (UNSIGNED.replace("general", "skew-symmetric") + "1 1 0", 1, "cannot be skew"),
    (REAL + "% only this\n", 2, "before the line of sizes"),
    (REAL + "2 2\n", 2, "2 sizes and the number of entries"),
    (REAL + "-2 2 0\n", 2, "'-2' is not a size"),
    (REAL + "2 1.5e0 0\n", 2, "not a size"),
    (REAL + f"{2**63} 2 0\n", 2, "not a size"),
    (REAL + "9" * 5000 + " 2 0\n", 2, "not a size"),
    (REAL.replace("matrix", "tensor") + "1 " * 66, 2, "65 axes"),
    (ARRAY + f"0 {2**62}\n", 2, "too large"),
    (SYMMETRIC + "2 3 0\n", 2, "square"),
    (CLEAN.replace("0.25", "0,25"), 4, "use '.' for decimals"),
    (CLEAN.replace("0.25", "0,25").replace("\n", "\r\n"), 4, "use '.' for decimals"),
    *[(CLEAN.replace("1500", word), 3, "a space before a comment") for word in ("1.#INF", "-1.#IND00", "50%")],
    (CLEAN.replace("1500", "1 500"), 3, "expected 3 numbers"),
    (CLEAN.replace(" 1500", ""), 3, "found 2"),
    *[
        (CLEAN.replace("1500", word), 3, "is not a number")
        for word in ("1e", "1e+", ".", "-", "1.2.3", "1-2", "0x10", "1_0", "--1", ".nan", "infinityy", "1\0")
    ],
    (CLEAN + "\n% note\n1 1 1\n", 7, "more entries than the 2 that line 2"),
    (CLEAN.replace("2 3 2", "2 3 3"), 4, "after 2 of the 3 entries"),
    (ARRAY + "1 1\n1\n2\n", 4, "more entries"),
    (ARRAY + "2 2\n1 2\n3 4\n", 3, "found 2"),
    *[(CLEAN.replace("2 1 ", f"{word} 1 "), 4, "outside 1 to 2") for word in ("0", "3", "-1", 2**64 + 1, "1e99")],
    (CLEAN.replace("2 1 ", "1.5 1 "), 4, "coordinate '1.5' is not a whole"),
    *[(f"{INTEGER}1 1 1\n1 1 {word}", 3, "not a whole") for word in ("1.5", "1e-1", "nan", "1." + "0" * 30 + "1")],
    *[(f"{INTEGER}1 1 1\n1 1 {word}", 3, "does not fit int64") for word in (2**63, -(2**63) - 1, "1e19")],
    *[(f"{UNSIGNED}1 1 1\n1 1 {word}", 3, "does not fit uint64") for word in (2**64, -1, "2e19")],
    (INTEGER.replace("general", "skew-symmetric") + f"2 2 1\n2 1 {-(2**63)}", 3, "negative of this value"),
    (SYMMETRIC + "2 2 3\n2 1 5\n2 2 1\n1 2 5\n", 5, "both sides of the diagonal"),
]
BROKEN_FROSTT = [
    ("# nothing\n", 1, "no entries"),
    ("1,2,3.5\n", 1, "spaces between"),
    *[(CLEAN.replace("2 1 ", f"2 {word} "), 4, "start at 1") for word in ("0", "-0", "0.0", "0e+00")],
    ("1 1 1\n0 1 1\n", 2, "outside 1 to the size of its axis; coordinates start at 1"),
    ("2 1\n3 3\n0 1 1\n", 3, "start at 1"),
    ("# numsparse-tns 1 field real entries 1 shape 2\n0 1\n", 2, "start at 1"),
    ("1 1 1\n1 1 1\n\n1 1\n", 4, "as line 1 sets out"),
    ("1 " * 66, 1, "65 axes"),
    ("3 2\n2 2 2\n1 1 1 1\n", 3, "after 1 of the 2"),
    ("# numsparse-tns 2 anything\n1 1\n", 1, "version 1"),
    ("# numsparse-tns 1 shape 2\n1 1\n", 1, "expected a comment like"),
    ("# numsparse-tns 1 field real entries 1 shape 2\n3 1\n", 2, "outside 1 to 2"),
]


@pytest.mark.parametrize(
    ("name", "text", "line", "problem"),
    [("a.mtx", *case) for case in BROKEN_MATRIX_MARKET] + [("a.tns", *case) for case in BROKEN_FROSTT],
    ids=lambda value: ascii(value)[-30:],
)
def test_broken_files_name_the_line_and_the_problem(name, text, line, problem, load, any_block_size):
    with pytest.raises(FormatError) as caught:
        load(text, name)
    message = str(caught.value)
    assert f"{name}, line {line}: " in message
    assert problem in message
    assert message.isprintable()


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_cut_or_damaged_compression(suffix, load):
    whole = COMPRESSORS[suffix](b"1 1 1\n2 2 2\n")
    for length in range(6, len(whole)):
        with pytest.raises(FormatError, match=r"a\.tns, line \d+: the compressed data is cut short"):
            load(whole[:length], "a.tns")
    with pytest.raises(FormatError, match="damaged"):
        load(whole + b"X" + whole[1:], "a.tns")


def test_archives_are_named(load):
    zipped, tarred = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(zipped, "w") as archive:
        archive.writestr("a.mtx", CLEAN)
    with tarfile.open(fileobj=tarred, mode="w:gz") as archive:
        archive.addfile(tarfile.TarInfo("a.mtx"))
    for kind, content in ("zip", zipped), ("tar", tarred):
        with pytest.raises(FormatError, match=f"a {kind} archive; unpack it"):
            load(content.getvalue())


def test_an_endless_line_is_refused(load, monkeypatch):
    monkeypatch.setattr(source, "LONGEST_LINE", 1000)
    with pytest.raises(FormatError, match="line 2: the line is longer"):
        load(REAL + "1" * 4000)


@pytest.mark.parametrize(
    "header",
    [
        REAL + "9 9 1000000000\n1 1 1",
        ARRAY + "30000 30000\n1",
        ARRAY.replace("general", "symmetric") + "30000 30000\n1",
    ],
)
def test_a_boastful_header_allocates_nothing(header, load):
    load(CLEAN)  # Compiling allocates.
    tracemalloc.start()
    try:
        with pytest.raises(FormatError, match="ends after 1 of"):
            load(header)
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


def test_a_missing_file_is_not_a_format_error(tmp_path):
    with pytest.raises(FileNotFoundError):
        read(tmp_path / "a.mtx")
