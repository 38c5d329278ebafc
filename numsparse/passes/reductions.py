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
    """The step of a reduction that an assignment takes, if the operation has an identity. Setting a flag is one."""
    if statement.adds:
        return Reduction(algebra.ADD, statement.value)
    match statement.value:
        case Op(algebra.Operation(associative=True) as operation, (total, term)) if total == statement.target:
            return Reduction(operation, term) if operation.identity and total not in subvalues(term) else None
    return Reduction(algebra.OR, TRUE) if statement.value == TRUE else None


def neutral(operation: algebra.Operation, dtype: np.dtype) -> Literal:
    """What leaves every value as it is, so that LLVM may drop it. For a sum of floats that is -0.0."""
    assert operation.identity
    if operation == algebra.ADD and dtype.kind in "fc":
        return typed_literal(complex(-0.0, -0.0) if dtype.kind == "c" else -0.0, dtype)
    return typed_literal(operation.identity(dtype), dtype)
