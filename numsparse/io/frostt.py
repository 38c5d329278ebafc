"""The FROSTT format: one entry a line, with no header, with our comment, or with two lines of sizes."""

import itertools
import re

import scipy.sparse as sp

from numsparse.io.entries import read_entries
from numsparse.io.header import FIELDS, LARGEST_SIZE, REAL, Field, Layout, check_rank, parse_sizes
from numsparse.io.source import ByteSource, Line, quote

SUFFIXES = (".tns",)
DECLARATION = re.compile(rb"\s*#\s*numsparse-tns\b", re.IGNORECASE)
_VERSION = 1
_DECLARED = re.compile(rb"# ?numsparse-tns \d+ field (\S+) entries (\S+) shape (.*)")


def header_text(field: Field, shape: tuple[int, ...], count: int) -> str:
    """A comment with what the entries alone cannot tell."""
    return f"# numsparse-tns {_VERSION} field {field.name} entries {count} shape {' '.join(map(str, shape))}\n"


def read_frostt(source: ByteSource, declaration: Line | None) -> sp.coo_array:
    layout = _parse_declaration(declaration) if declaration else _infer_layout(source)
    entries = read_entries(source, layout)
    declared = layout.count is not None
    return entries.to_coo(layout.bounds if declared else tuple(int(last) + 1 for last in entries.coords.max(axis=1)))


def _parse_declaration(line: Line) -> Layout:
    text = b" ".join(line.text.lower().split())
    version = text.partition(b"numsparse-tns ")[2].partition(b" ")[0]
    if version != b"%d" % _VERSION:
        raise line.error(f"this numsparse reads version {_VERSION} of the comment, not {quote(version)}")
    declared = _DECLARED.fullmatch(text)
    field = FIELDS.get(declared[1].decode(errors="replace")) if declared else None
    if not (declared and field):
        raise line.error(f"expected a comment like {header_text(REAL, (4, 5, 6), 2).strip()!r}")
    count, *shape = parse_sizes(line, [declared[2], *declared[3].split()])
    check_rank(line, len(shape))
    return Layout(field, tuple(shape), count, line.number)


def _infer_layout(source: ByteSource) -> Layout:
    lines = list(itertools.islice(iter(source.next_data_line, None), 3))
    if not lines:
        raise source.error_at_end("the file has no entries, so its shape is unknown")
    first = lines[0]
    if _starts_with_sizes(lines):
        source.put_back(*lines[2:])
        rank, count = parse_sizes(first, first.fields)
        check_rank(first, rank)
        return Layout(REAL, parse_sizes(lines[1], lines[1].fields), count, first.number)
    if len(first.fields) == 1:
        raise first.error(f"expected coordinates and a value with spaces between them, found {quote(first.fields[0])}")
    source.put_back(*lines)
    check_rank(first, len(first.fields) - 1)
    return Layout(REAL, (LARGEST_SIZE,) * (len(first.fields) - 1), None, first.number)


def _starts_with_sizes(lines: list[Line]) -> bool:
    """Whether this is extended FROSTT: 'rank count', then the shape. No plain file has lines of unequal width."""
    widths = [len(line.fields) for line in lines]
    if len(set(widths)) == 1 or widths[0] != 2:
        return False
    return lines[0].fields[0] == b"%d" % widths[1] and widths[2:] in ([], [widths[1] + 1])
