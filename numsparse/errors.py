"""Error types, and the user's line that an error points at."""

import linecache
import os
import sys
import warnings
from dataclasses import dataclass
from itertools import takewhile
from traceback import walk_stack
from types import FrameType, TracebackType

_PACKAGE = os.path.dirname(__file__) + os.sep


@dataclass(frozen=True)
class Location:
    """A line of the user's code."""

    file: str
    line: int
    columns: tuple[int, int] | None = None

    def __str__(self) -> str:
        text = linecache.getline(self.file, self.line).rstrip()
        shown = f'  File "{self.file}", line {self.line}'
        if text:
            indent = len(text) - len(text.lstrip())
            shown += f"\n    {text.lstrip()}"
            if self.columns and indent <= self.columns[0] < self.columns[1]:
                shown += "\n    " + " " * (self.columns[0] - indent) + "^" * (self.columns[1] - self.columns[0])
        return shown


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith(_PACKAGE) and frame.f_globals.get("__name__") != "__main__"


def _locate(frame: FrameType, instruction: int, line: int) -> Location:
    for number, (first, last, start, stop) in enumerate(frame.f_code.co_positions()):
        if number == instruction // 2 and first == last == line and start is not None and stop is not None:
            return Location(frame.f_code.co_filename, line, (start, stop))
    return Location(frame.f_code.co_filename, line)


def _user_frame() -> tuple[FrameType, int]:
    frame, depth = sys._getframe(1), 1
    while frame.f_back and _is_ours(frame):
        frame, depth = frame.f_back, depth + 1
    return frame, depth


def user_frames(below: FrameType | None) -> list[FrameType]:
    """The running frames outside this package that `below` has called, outermost first."""
    running = takewhile(lambda frame: frame is not below, (frame for frame, _ in walk_stack(sys._getframe(1))))
    return [frame for frame in running if not _is_ours(frame)][::-1]


def caller_location() -> Location:
    """The innermost running line outside this package."""
    frame, _ = _user_frame()
    return _locate(frame, frame.f_lasti, frame.f_lineno)


def raised_location(traceback: TracebackType | None) -> Location | None:
    """The innermost line of a traceback outside this package."""
    found = None
    while traceback:
        if not _is_ours(traceback.tb_frame):
            found = _locate(traceback.tb_frame, traceback.tb_lasti, traceback.tb_lineno)
        traceback = traceback.tb_next
    return found


class KernelError(Exception):
    """A kernel or one of its options makes no sense. Raised at decoration, with the user's line."""

    def __init__(self, message: str, location: Location | None = None) -> None:
        self.message = message
        self.location = location or caller_location()
        super().__init__(message, self.location)

    def __str__(self) -> str:
        return f"{self.message}\n{self.location}"


class ShapeError(ValueError):
    """Sizes or ranks disagree, or a read would leave its array."""


class StrideError(ShapeError, IndexError):
    """A subscript such as `n * i` leaves its axis, which is a fault of the sizes and of a scalar's value alike."""


class FormatError(ValueError):
    """Index arrays or a file are corrupt."""


class EfficiencyWarning(UserWarning):
    """The result is right, but there is a much cheaper way to get it."""


def warn_inefficient(message: str) -> None:
    """Issue an `EfficiencyWarning` that points at the user's line."""
    warnings.warn(message, EfficiencyWarning, stacklevel=_user_frame()[1])
