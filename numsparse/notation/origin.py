"""Where an index comes from. Its name is unique and says so, in a spelling that pickles hold and only this file knows.

i             the user's
A.1           axis 1 of the argument A
place'3       the third index that tracing or Dask made up
i'4'inner     any of those, private to call 4 of the kernel `inner`
"""

import enum
import functools
from dataclasses import dataclass

_RESULT_AXIS = "place"


class Kind(enum.Enum):
    USER = "declared by the user"
    ARGUMENT_AXIS = "an axis of an argument"
    RESULT_AXIS = "an axis of a result or temporary that no one index subscripts"
    AUXILIARY = "made up for a rewrite, such as the number of a block"


@dataclass(frozen=True)
class Origin:
    """`label` is what to call the index, and `owner` the inner kernel that it is private to."""

    kind: Kind
    label: str
    owner: str | None = None

    @property
    def is_public(self) -> bool:
        """Whether a caller can name it, as in `sizes=`."""
        return self.kind is Kind.USER and self.owner is None

    @property
    def argument(self) -> str:
        """The tensor whose axis it is, if any."""
        return self.label.rpartition(".")[0]

    @property
    def identifier(self) -> str:
        """What to call it in generated code."""
        return self.label.replace(".", "_c")

    def __str__(self) -> str:
        """The index in a sentence."""
        if self.kind is Kind.RESULT_AXIS:
            return "an axis"
        return f"{self.owner}'s {self.label}" if self.owner else self.label


@functools.lru_cache(maxsize=4096)
def origin_of(name: str) -> Origin:
    label, *marks = name.split("'")
    owner = next((mark for mark in marks if not mark.isdigit()), None)
    if marks and (len(marks) == 1 or marks[1].isdigit()):  # the number of a call has its kernel's name after it
        return Origin(Kind.RESULT_AXIS if label == _RESULT_AXIS else Kind.AUXILIARY, label, owner)
    return Origin(Kind.ARGUMENT_AXIS if "." in label else Kind.USER, label, owner)


def argument_axis(tensor: str, axis: int) -> str:
    return f"{tensor}.{axis}"


def result_axis(number: int) -> str:
    return auxiliary(_RESULT_AXIS, number)


def auxiliary(label: str, number: int) -> str:
    return f"{label}'{number}"


def private(name: str, call: int, kernel: str) -> str:
    return f"{name}'{call}'{kernel}"
