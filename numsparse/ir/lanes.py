"""Which operations every back end has in SIMD lanes."""

from collections.abc import Sequence

import numpy as np

from numsparse import algebra as a

_RING = {a.ADD, a.SUBTRACT, a.MULTIPLY, a.NEGATIVE, a.ABSOLUTE, a.SQUARE, a.CONJUGATE, a.EQUAL, a.NOT_EQUAL}
_BITS = {a.AND, a.OR, a.XOR, a.INVERT, a.MAXIMUM, a.MINIMUM, *a.COMPARISONS}
_BY_KIND = {
    "b": _BITS | {a.ADD, a.MULTIPLY, a.LOGICAL_AND, a.LOGICAL_OR, a.LOGICAL_XOR, a.LOGICAL_NOT},
    "i": _RING | _BITS,
    "u": _RING | _BITS,
    "c": _RING | {a.DIVIDE, a.REAL, a.IMAG},
}


def has_lanes(operation: a.Operation, operands: Sequence[np.dtype], result: np.dtype) -> bool:
    """None of these can raise or trap, so a lane that is not active may compute them too."""
    first, *others = operands
    if operation in (a.CAST, a.FILL, a.FINITE):  # a float that is out of range gives another integer in lanes
        return first.kind in "biu" or result.kind not in "iu"
    if operation.function or operation == a.BITCAST or any(other != first for other in others):
        return False
    return first.kind == "f" or operation in _BY_KIND[first.kind]
