"""What a compiled loop returns to say why it stopped."""

from collections.abc import Callable

from numsparse.runtime.memory import in_bytes, memory_ceiling

DONE = 0
SUSPECT = 1  # an operand is unsorted or corrupt
FULL = 2  # a hashed workspace needs more room
MISCOUNTED = 3  # a sparse result has other entries than were counted
INTERRUPTED = 4  # Ctrl-C was pressed
TOO_MANY = 5  # a count has passed what memory could ever hold
NOT_FINITE = 6  # a sum that was multiplied out has met an infinity or a NaN


class StoppedError(Exception):
    """The loops stopped, and the caller must run them again or explain why."""


class SuspectOperandError(StoppedError):
    """The quick check failed; the caller finds the operand, and sorts a copy of it or reports it."""


class WorkspaceFullError(StoppedError):
    """The caller runs again with larger hashed workspaces."""


class BystanderError(StoppedError):
    """The loops stopped for a Ctrl-C that was meant for another thread, so this caller too runs again."""


class MiscountedError(StoppedError):
    """A result does not fit the room reserved for it."""


class NarrowIndexError(StoppedError):
    """A count needs more than 32 bits; the caller runs again with wide indices."""


class NotFiniteError(StoppedError):
    """The caller runs again with sums as they are written."""


class GatherError(StoppedError):
    """Gather number `args[0]` met a value out of range."""


ERRORS: dict[int, Callable[[], Exception]] = {
    SUSPECT: SuspectOperandError,
    FULL: WorkspaceFullError,
    MISCOUNTED: MiscountedError,
    INTERRUPTED: BystanderError,
    NOT_FINITE: NotFiniteError,
    TOO_MANY: lambda: MemoryError(f"the result needs more than {in_bytes(memory_ceiling())}, which is all there is"),
}


def refuse_out_of_range(found: bool, gather: int) -> None:
    """Stop before a gather whose values leave their axis."""
    if found:
        raise GatherError(gather)
