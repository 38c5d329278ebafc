"""Keeping the digits of long float32 and complex64 sums: at most `BLOCK` terms are added in 32 bits in a row."""

import math

import numpy as np

from numsparse import algebra
from numsparse.notation.folds import Fold
from numsparse.notation.program import Definition
from numsparse.plan.facts import Facts

BLOCK = 128  # each addition can lose 2**-24 of the sum, so a block loses less than 1e-5
_WIDER = {"e": np.dtype(np.float64), "f": np.dtype(np.float64), "F": np.dtype(np.complex128)}


def total_dtype(operation: algebra.Operation | None, dtype: np.dtype) -> np.dtype:
    """The dtype in which any number of values are combined. No operation stands for adding up duplicates."""
    return _WIDER.get(dtype.char, dtype) if operation in (None, algebra.ADD) else dtype


def is_narrow(operation: algebra.Operation | None, dtype: np.dtype) -> bool:
    """Whether combining many values takes a wider total."""
    return total_dtype(operation, dtype) != dtype


def matrix_block(dtype: np.dtype) -> int:
    """How many terms BLAS may add in a row, or 0 for any number. Each part of a complex term is two real ones."""
    return max(BLOCK // (2 if dtype.kind == "c" else 1), 1) if is_narrow(algebra.ADD, dtype) else 0


def has_few_terms(definition: Definition, facts: Facts) -> bool:
    """Whether, duplicate entries aside, at most a block of values are known to meet in each place."""
    return math.prod(map(facts.bound, definition.expr.over) if isinstance(definition.expr, Fold) else ()) <= BLOCK
