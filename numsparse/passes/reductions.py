"""Recognising the statements whose terms may be combined in any order."""

from typing import NamedTuple

import numpy as np

from numsparse import algebra
from numsparse.ir.statements import Assign
from numsparse.ir.values import TRUE, Literal, Op, Value, subvalues, typed_literal


class Reduction(NamedTuple):
    operation: algebra.Operation
    term: Value


def reduction_of(statement: Assign) -> Reduction | None:
    """The step of a reduction that an assignment takes, if it has a neutral element. Setting a flag is one."""
    if statement.adds:
        return Reduction(algebra.ADD, statement.value)
    match statement.value:
        case Op(algebra.Operation(associative=True) as operation, (total, term)) if total == statement.target:
            can_pad = algebra.neutral_element(operation, total.dtype) is not None
            return Reduction(operation, term) if can_pad and total not in subvalues(term) else None
    return Reduction(algebra.OR, TRUE) if statement.value == TRUE else None


def neutral(operation: algebra.Operation, dtype: np.dtype) -> Literal:
    """The term that pads a `Reduction`."""
    element = algebra.neutral_element(operation, dtype)
    assert element is not None
    return typed_literal(element, dtype)
