"""A file as numbered lines with one spelling of line ends and blanks."""

import functools
import io
import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from numsparse.errors import FormatError
from numsparse.io.decoding import UndecodableError, decoded_chunks

LONGEST_LINE = 1 << 24
_LONGEST_QUOTE = 40
_END_OF_DOS_FILE = b"\x1a"
_COMMENT = re.compile(rb"(?<!\S)[%#]")
# What word processors and web pages put in place of the plain characters.
_LOOKALIKES = {"\ufeff": " ", "\xa0": " ", "\u2212": "-", "\u2028": "\n", "\u2029": "\n"}


def quote(text: bytes) -> str:
    """A short piece of a file that is safe to show on one line."""
    return repr(text[:_LONGEST_QUOTE].decode(errors="replace")) + ("..." if len(text) > _LONGEST_QUOTE else "")


@dataclass(frozen=True)
class Line:
    file: str
    number: int
    text: bytes

    @property
    def fields(self) -> list[bytes]:
        """The words before any comment."""
        return _COMMENT.split(self.text, maxsplit=1)[0].split()

    def error(self, problem: str) -> FormatError:
        return FormatError(f"{self.file}, line {self.number}: {problem}")


@dataclass(frozen=True)
class Lines:
    """Whole lines. The text ends in a newline, which the compiled scanner relies on to stay inside it."""

    file: str
    first_line: int
    text: bytes

    @functools.cached_property
    def line_count(self) -> int:
        # Several times faster than `bytes.count`.
        return int(np.count_nonzero(np.frombuffer(self.text, np.uint8) == ord("\n")))

    def line_of_entry(self, entry: int) -> Line:
        lines = (Line(self.file, number, text) for number, text in enumerate(self.text.split(b"\n"), self.first_line))
        return [line for line in lines if line.fields][entry]


class ByteSource:
    """Hands out the header line by line, then the rest in blocks."""

    def __init__(self, name: str, file: BinaryIO) -> None:
        self.name = name if name.isprintable() else repr(name)
        self.lines_read = 0
        self._blocks = self._cut_into_blocks(decoded_chunks(file))
        self._returned: deque[Line] = deque()
        self._unread = io.BytesIO()
        self._line_number = 0

    def error_at_end(self, problem: str) -> FormatError:
        return Line(self.name, max(self.lines_read, 1), b"").error(problem)

    def next_line(self) -> Line | None:
        if self._returned:
            return self._returned.popleft()
        if not (text := self._unread.readline()):
            block = next(self._blocks, None)
            if block is None:
                return None
            self._unread = io.BytesIO(block.text)
            text = self._unread.readline()
        self._line_number += 1
        return Line(self.name, self._line_number, text)

    def next_data_line(self) -> Line | None:
        """The next line that is neither blank nor a comment."""
        return next((line for line in iter(self.next_line, None) if line.fields), None)

    def put_back(self, *lines: Line) -> None:
        self._returned.extendleft(reversed(lines))

    def remaining_blocks(self) -> Iterator[Lines]:
        for line in self._returned:
            yield Lines(self.name, line.number, line.text)
        if rest := self._unread.read():
            yield Lines(self.name, self._line_number + 1, rest)
        yield from self._blocks

    def _cut_into_blocks(self, chunks: Iterator[str]) -> Iterator[Lines]:
        unfinished = b""
        try:
            for chunk in chunks:
                for lookalike, plain in _LOOKALIKES.items():
                    chunk = chunk.replace(lookalike, plain)
                text = unfinished + chunk.encode()
                end = text.rfind(b"\n") + 1
                if end:
                    yield self._block(text[:end])
                unfinished = text[end:]
                if len(unfinished) > 3 * LONGEST_LINE:  # a byte that can't be decoded has become three
                    raise UndecodableError(f"the line is longer than {LONGEST_LINE} bytes")
        except UndecodableError as error:
            raise Line(self.name, self.lines_read + 1, b"").error(str(error)) from None
        if unfinished := unfinished.rstrip(_END_OF_DOS_FILE):
            yield self._block(unfinished + b"\n")

    def _block(self, text: bytes) -> Lines:
        block = Lines(self.name, self.lines_read + 1, text)
        self.lines_read += block.line_count
        return block
