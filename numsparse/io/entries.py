"""The body of a file: runs the scanner over its blocks, words the errors and joins the pieces."""

import itertools
import re
import warnings
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass

import numba
import numpy as np
import scipy.sparse as sp

from numsparse.io import scanner
from numsparse.io.header import INTEGER, LARGEST_SIZE, UNSIGNED, Layout
from numsparse.io.source import ByteSource, Line, Lines, quote
from numsparse.storage.packed import index_type_for

_MOST_THREADS = 8
_READINGS = {INTEGER: scanner.AS_SIGNED, UNSIGNED: scanner.AS_UNSIGNED}
_FLOAT = re.compile(rb"([+-]?[\d.]+)[a-zA-Z]?([+-]?\d+)?")
_ZERO = re.compile(rb"[+-]?[0.]+(?:[a-zA-Z]?[+-]\d+|[a-zA-Z]\d+)?")


@dataclass(frozen=True)
class Entries:
    """`coords[axis, entry]`, counted from 0, and `values[entry]`."""

    coords: np.ndarray
    values: np.ndarray

    def to_coo(self, shape: tuple[int, ...]) -> sp.coo_array:
        coords = self.coords.astype(index_type_for(*shape), copy=False)
        return sp.coo_array((self.values, tuple(coords)), shape=shape)


def read_entries(source: ByteSource, layout: Layout, check: Callable[[Lines, Entries], None] | None = None) -> Entries:
    """All remaining lines. Memory follows what the file holds, never what its header claims."""
    coords = [np.empty((len(layout.bounds), 0), np.int32)]
    values = [np.empty(0, layout.field.dtype)]
    found = 0
    with closing(_parse_blocks(source, layout)) as parsed:
        for block, entries in parsed:
            if layout.count is not None and found <= layout.count < found + len(entries.values):
                surplus = f"more entries than the {layout.count} that line {layout.declared_on} declares"
                error = block.line_of_entry(layout.count - found).error(surplus)
                if not layout.tolerates_surplus:
                    raise error
                warnings.warn(f"{error}; the rest are ignored", stacklevel=5)
            if check:
                check(block, entries)
            coords.append(entries.coords)
            values.append(entries.values)
            found += len(entries.values)
    if layout.count is not None and found < layout.count:
        raise source.error_at_end(
            f"the file ends after {found} of the {layout.count} entries that line {layout.declared_on} declares"
        )
    return Entries(np.concatenate(coords, axis=1), np.concatenate(values)[: layout.count])


def _parse_blocks(source: ByteSource, layout: Layout) -> Generator[tuple[Lines, Entries], None, None]:
    blocks = source.remaining_blocks()
    # The first block compiles the scanner, which must not happen in the background. Small files end here.
    for block in itertools.islice(blocks, 1):
        yield _parse_block(layout, block)
    threads = min(numba.config.NUMBA_DEFAULT_NUM_THREADS, _MOST_THREADS)  # the cores that this process may use
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[tuple[Lines, Entries]]] = deque()
        for block in blocks:
            running.append(pool.submit(_parse_block, layout, block))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()


def _parse_block(layout: Layout, block: Lines) -> tuple[Lines, Entries]:
    rank, parts = len(layout.bounds), layout.field.parts
    # A field takes at least two bytes with its separator; the extra entry is for a line that breaks off.
    capacity = min(block.line_count, len(block.text) // (2 * (rank + parts)) + 1)
    coords = np.empty((rank, capacity), np.int64)
    bits = np.empty((capacity, parts), np.uint64)
    undecided = np.empty(capacity * parts, np.int64)
    text, bounds = np.frombuffer(block.text, np.uint8), np.array(layout.bounds, np.uint64)
    reading = _READINGS.get(layout.field, scanner.AS_FLOAT)
    status, count, field, undecided_count = scanner.scan_entries(text, bounds, reading, coords, bits, undecided)
    if status != scanner.DONE:
        line = block.line_of_entry(count)
        raise line.error(_describe(status, line, field, layout))
    found, slots = bits[:count].reshape(-1), undecided[:undecided_count]
    found.view(np.float64)[slots] = [_exact_float(block.text, start) for start in found[slots].tolist()]
    coords = coords[:, :count]
    largest = max(layout.bounds, default=0)
    if largest == LARGEST_SIZE:  # Plain FROSTT declares no shape.
        largest = int(coords.max(initial=0))
    values = found.view(layout.field.dtype) if parts else np.ones(count)
    return block, Entries(coords.astype(index_type_for(largest)), values)


def _exact_float(text: bytes, start: int) -> float:
    number = _FLOAT.match(text, start)
    assert number, "the scanner has checked this field"
    return float(number[1] + b"e" + (number[2] or b"0"))


def _describe(status: int, line: Line, field: int, layout: Layout) -> str:
    rank, words = len(layout.bounds), line.fields
    if status == scanner.WRONG_FIELD_COUNT:
        return (
            f"expected {rank + layout.field.parts} numbers ({rank} for the position, {layout.field.parts} for the "
            f"{layout.field.name} value) as line {layout.declared_on} sets out, found {len(words)}"
        )
    word = quote(words[field])
    if status == scanner.NOT_A_NUMBER:
        if b"," in words[field] or b";" in words[field]:
            return f"{word} is not a number; use '.' for decimals, no thousands separators, and spaces between numbers"
        if b"%" in words[field] or b"#" in words[field]:
            return f"{word} is not a number; write inf and nan as such, and put a space before a comment"
        return f"{word} is not a {'whole ' if field < rank or layout.field in _READINGS else ''}number"
    if field < rank:
        if status == scanner.NOT_WHOLE:
            return f"the coordinate {word} is not a whole number"
        last = "the size of its axis" if layout.bounds[field] == LARGEST_SIZE else layout.bounds[field]
        fault = f"the coordinate {word} in column {field + 1} is outside 1 to {last}"
        if _ZERO.fullmatch(words[field]):
            return f"{fault}; coordinates start at 1, so if the file counts from zero, add 1 to each"
        return fault
    if status == scanner.NOT_WHOLE:
        return f"{word} is not a whole number, but the header says '{layout.field.name}'"
    return f"{word} does not fit {layout.field.dtype}, the type of '{layout.field.name}' values"
