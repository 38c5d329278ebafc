"""The Matrix Market format, with the `vector` and `tensor` objects."""

import math
import re
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from numsparse.io.entries import read_entries
from numsparse.io.header import FIELDS, PATTERN, UNSIGNED, Field, Layout, check_rank, parse_sizes
from numsparse.io.source import ByteSource, Line, quote
from numsparse.io.symmetry import GENERAL, SKEW, SYMMETRIES, Triangle

SUFFIXES = (".mtx", ".ttx")
BANNER = re.compile(rb"\s*%+\s*MatrixMarket\s+(?=\S+\s+(?:coordinate|array)\b)|\s*%%MatrixMarket\b", re.IGNORECASE)
EXAMPLE_BANNER = "%%MatrixMarket matrix coordinate real general"
_RANKS = {"vector": 1, "matrix": 2, "tensor": None}


@dataclass(frozen=True)
class _Banner:
    object: str
    dense: bool
    field: Field
    symmetry: str


def header_text(field: Field, shape: tuple[int, ...], count: int | None) -> str:
    """The header of a `coordinate` file, or of an `array` file where `count` is None."""
    kind = next((name for name, rank in _RANKS.items() if rank == len(shape)), "tensor")
    storage, sizes = ("array", shape) if count is None else ("coordinate", (*shape, count))
    return f"%%MatrixMarket {kind} {storage} {field.name} {GENERAL}\n{' '.join(map(str, sizes))}\n"


def read_matrix_market(source: ByteSource, banner_line: Line) -> sp.coo_array | np.ndarray:
    banner = _parse_banner(banner_line)
    line = source.next_data_line()
    if line is None:
        raise source.error_at_end("the file ends before the line of sizes")
    sizes = parse_sizes(line, line.fields)
    shape = sizes if banner.dense else sizes[:-1]
    rank = _RANKS[banner.object]
    if rank not in (None, len(shape)):
        expected = f"{rank} size{'' if rank == 1 else 's'}{'' if banner.dense else ' and the number of entries'}"
        raise line.error(f"a {banner.object} needs {expected}, found {quote(line.text.strip())}")
    check_rank(line, len(shape))
    if banner.symmetry != GENERAL and shape != (shape[0], shape[0]):
        raise line.error(f"only a square matrix can be {banner.symmetry}")
    if banner.dense:
        return _read_array(source, banner, shape, line)
    layout = Layout(banner.field, shape, sizes[-1], line.number)
    if banner.symmetry == GENERAL:
        return read_entries(source, layout).to_coo(shape)
    triangle = Triangle(banner.symmetry)
    return triangle.mirror_entries(read_entries(source, layout, triangle.check)).to_coo(shape)


def _read_array(source: ByteSource, banner: _Banner, shape: tuple[int, ...], line: Line) -> np.ndarray:
    # NumPy applies this limit to empty arrays too.
    if math.prod(filter(None, shape)) * banner.field.dtype.itemsize > np.iinfo(np.intp).max:
        raise line.error("the sizes are too large for an array")
    if banner.symmetry != GENERAL:
        triangle = Triangle(banner.symmetry)
        layout = Layout(banner.field, (), triangle.packed_length(shape[0]), line.number)
        return triangle.mirror_packed(read_entries(source, layout, triangle.check).values, shape[0])
    # TACO, where the `tensor` object comes from, publishes an array file with values to spare.
    layout = Layout(banner.field, (), math.prod(shape), line.number, tolerates_surplus=banner.object == "tensor")
    return np.ascontiguousarray(read_entries(source, layout).values.reshape(shape, order="F"))


def _parse_banner(line: Line) -> _Banner:
    words = Line(line.file, line.number, line.text.lower().partition(b"matrixmarket")[2]).fields
    if len(words) != 4:
        raise line.error(f"the banner needs four words after its name, as in '{EXAMPLE_BANNER}'")

    def choose(word: bytes, what: str, choices: Collection[str]) -> str:
        choice = word.decode(errors="replace")
        if choice not in choices:
            raise line.error(f"unknown {what} {quote(word)}; expected one of {', '.join(choices)}")
        return choice

    banner = _Banner(
        choose(words[0], "object", _RANKS),
        choose(words[1], "format", ("coordinate", "array")) == "array",
        FIELDS[choose(words[2], "field", FIELDS)],
        choose(words[3], "symmetry", SYMMETRIES),
    )
    if banner.dense and banner.field == PATTERN:
        raise line.error("an array file lists values, so it cannot be a pattern")
    if banner.symmetry == SKEW and banner.field == UNSIGNED:
        raise line.error("unsigned values cannot be skew-symmetric")
    return banner
