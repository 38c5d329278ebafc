"""What a host takes, and in which order."""

import enum
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

from numsparse.formats.format import Format
from numsparse.ir.values import Var

Field = TypeVar("Field")


class Role(enum.Enum):
    """What a parameter is given. The operands come first, in the order of the kernel's own parameters."""

    FIELD = "one of the `tensor_fields` of the tensor argument of this name"
    SCALAR = "the scalar argument of this name"
    SIZE = "the size of the index of this name"
    WORK = "the work that this launch is expected to be"
    HASH_CAPACITY = "the slots of each hashed workspace"
    KNOWN_ROWS = "the row positions that this result must have, or None"
    OUT = "the array for this result's values"


class Parameter(NamedTuple):
    """`name` or `number` says which argument, index, field, launch or result it is for."""

    var: Var
    role: Role
    name: str = ""
    number: int = 0


def tensor_fields(
    format: Format, buffers: Sequence[Field], checked: Field, view: Sequence[Sequence[Field]]
) -> tuple[Field, ...]:
    """A tensor's index arrays and values, then each axis of a view, or else whether a SciPy object is checked."""
    return *buffers, *(field for axis in view for field in axis), *[checked] * (format.is_scipy and not view)
