"""Estimates of the sizes from which a kernel gains more than it costs to call."""

import math
from collections.abc import Sequence

from numsparse.lazy.forms import Form
from numsparse.lazy.kinds import Value
from numsparse.runtime.threads.count import thread_count

LARGE = 2**16  # elements
_THREADED_DOT = 10_000  # elements, above which OpenBLAS uses its threads


def is_large(elements: float) -> bool:
    return elements >= LARGE


def wakes_blas(form: Form, operands: Sequence[Value]) -> bool:
    """Whether NumPy would wake threads that then spin, for some milliseconds, on the cores that kernels need."""
    return form.formula.is_dot and math.prod(operands[0].shape) > _THREADED_DOT and thread_count() > 1
