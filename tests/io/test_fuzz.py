"""Seeded fuzzing of the reader against Python's own number parsers. NUMSPARSE_FUZZ_FILES sets the number of files."""

import bz2
import gzip
import math
import os
import random
import re
import struct
from decimal import Decimal, localcontext

import numpy as np
import pytest

from numsparse import read
from numsparse.errors import FormatError
from numsparse.io import decoding

FILES = int(os.environ.get("NUMSPARSE_FUZZ_FILES", "1000"))
DECIMAL = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([edq][+-]?\d+)?|[+-]?(\d+\.\d*|\.\d+)[+-]0*[1-9]\d\d", re.IGNORECASE)
SPECIAL = re.compile(r"[+-]?(nan|inf|infinity)", re.IGNORECASE)
NOISE = [*"0123456789.+-eEdD,%# \t\n\r\0x", "nan", "inf", "e-400", "-100", "9" * 20, "0" * 20]
EDGES = [
    *(f"1.79769313486231{digits}e308" for digits in ("57", "58", "5807", "5808", "59")),
    *(f"2.47032822920623{digits}e-324" for digits in ("27", "28")),
    *(f"{digits}e{power}" for digits in (1, 2**64 - 1) for power in (-343, -342, -23, -22, 22, 23, 308, 309)),
    "2.2250738585072011e-308",
    str(2**53 + 1),
]
SEEDS = [
    "%%MatrixMarket matrix coordinate real symmetric\n% note\n3 3 3\n1 1 1.5\n3 1 -2e3\n3 2 nan\n",
    "%%MatrixMarket matrix array integer skew-symmetric\n3 3\n1\n-2\n3\n",
    "%%MatrixMarket matrix array complex general\n1 2\n1 2\n3 4\n",
    "%%MatrixMarket tensor coordinate pattern general\n2 3 4 2\n1 1 1\n2 3 4\n",
    "# numsparse-tns 1 field complex entries 1 shape 2 3\n1 2 0.5 -1\n",
    "3 1\n2 2 2\n1 2 1 7\n",
    "1 2 3 4.5\n2 2 2 1\n",
]


def python_spelling(word):
    return re.sub(r"(?<=[\d.])([dq]|(?=[+-]))", "e", word.lower())


def awkward_float(rng):
    any_bits = abs(struct.unpack("d", rng.randbytes(8))[0])
    number = rng.choice([any_bits, 10 ** rng.uniform(-25, 25), 10 ** rng.uniform(-325, -305)])
    if not number < 1e308:
        return rng.choice(["NaN", "-inf", "Infinity", "1e999", "-1e-999", "0e999999999999999999999"])
    with localcontext(prec=800):
        halfway = (Decimal(number) + Decimal(math.nextafter(number, math.inf))) / 2
    digits = str(rng.getrandbits(rng.randint(1, 90)))
    return rng.choice(
        [
            repr(-number),
            f"{number:.{rng.randint(0, 25)}E}".replace("E", "D"),
            f"{halfway:.{rng.randint(15, 30)}e}",
            f"{halfway:f}" + rng.choice(["", "1"]),
            f"{digits}e{rng.randint(-370, 310)}",
            f"0.{digits}{rng.choice('+-')}{rng.randint(100, 330)}",
            f"{2**64 + rng.randint(-9, 9)}{digits[: rng.randint(0, 3)]}",
        ]
    )


def mutate(text, rng):
    for _ in range(rng.randint(1, 3)):
        at = rng.randrange(len(text) + 1)
        text = text[:at] + rng.choice([rng.choice(NOISE), ""]) + text[at + rng.choice([0, 0, 1, 2]) :]
    return text


def reference_number(word, whole):
    """The value of a word, or None where the reader has to refuse it."""
    if not DECIMAL.fullmatch(word):
        return float(word) if SPECIAL.fullmatch(word) and not whole else None
    rounded = float(python_spelling(word))
    if not whole:
        return rounded
    if not 0.5 < abs(rounded) < 1e19:
        return None if re.match(r"[+-]?[0.]*[1-9]", word) else 0
    exact = Decimal(python_spelling(word))
    return int(exact) if exact == int(exact) and -(2**63) <= exact < 2**63 else None


def reference_entries(body, whole):
    """The entries of a vector of size 50, and the first bad line of the body."""
    entries = []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", body), 1):
        words = re.split(r"(?<!\S)[%#]", line)[0].split()
        if not words:
            continue
        position, value = reference_number(words[0], True), reference_number(words[-1], whole)
        if len(words) != 2 or position not in range(1, 51) or value is None:
            return entries, number
        entries.append((position - 1, value))
    return entries, None


def test_floats_are_correctly_rounded(tmp_path):
    for seed in range(FILES // 1000 + 1):
        rng = random.Random(seed)
        words = EDGES + [awkward_float(rng) for _ in range(10_000)]
        (tmp_path / "a.tns").write_text("".join(f"1 {word}\n" for word in words))
        expected = np.array([float(python_spelling(word)) for word in words])
        wrong = np.flatnonzero(read(tmp_path / "a.tns").data.view(np.uint64) != expected.view(np.uint64))
        assert [words[position] for position in wrong] == []


def test_mutated_entries_agree_with_a_plain_parser(tmp_path):
    path = tmp_path / "a.mtx"
    for seed in range(FILES):
        rng = random.Random(seed)
        whole = rng.random() < 0.5
        values = [rng.randrange(-(2**63), 2**63) >> rng.randrange(64) if whole else awkward_float(rng) for _ in "ab"]
        body = mutate("".join(f"{rng.randint(1, 50)} {value}\n" for value in values), rng)
        entries, bad_line = reference_entries(body, whole)
        header = f"%%MatrixMarket vector coordinate {'integer' if whole else 'real'} general\n50 {len(entries)}\n"
        path.write_bytes((header + body).encode())
        if bad_line:
            with pytest.raises(FormatError, match=f"line {bad_line + 2}: "):
                read(path)
        else:
            found = read(path)
            assert repr(list(zip(found.coords[0].tolist(), found.data.tolist(), strict=True))) == repr(entries), body


def outcome(path):
    try:
        found = read(path)
    except FormatError as error:
        assert re.fullmatch(rf"{re.escape(str(path))}, line \d+: .{{10,250}}", str(error))
        return None
    if isinstance(found, np.ndarray):
        return found.shape, found.tobytes()
    return found.shape, np.array(found.coords).tolist(), found.data.tobytes()


def test_mutated_files_read_or_raise_format_error_at_any_block_size(tmp_path, monkeypatch):
    path = tmp_path / "a.tns"
    for seed in range(FILES):
        rng = random.Random(seed)
        content = mutate(rng.choice(SEEDS), rng).encode(rng.choice(["utf-8", "utf-8", "utf-16"]))
        content = bytearray(rng.choice([bytes, bytes, gzip.compress, bz2.compress])(content))
        if rng.random() < 0.2:
            content[rng.randrange(len(content))] = rng.randrange(256)
        path.write_bytes(content)
        at_once = outcome(path)
        with monkeypatch.context() as patch:
            patch.setattr(decoding, "CHUNK_BYTES", rng.randint(1, 40))
            patch.setattr(decoding, "_HEAD_BYTES", 8)
            assert outcome(path) == at_once, seed
