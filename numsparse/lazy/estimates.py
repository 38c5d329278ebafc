"""Estimates of when a kernel gains more than it costs. They only choose among ways to the same result."""

import math
from collections.abc import Mapping, Sequence

from numsparse.lazy.forms import Form, Work
from numsparse.lazy.kinds import Value
from numsparse.lazy.memory import Matrix
from numsparse.runtime.threads.count import thread_count

LARGE = 2**16  # elements
_THREADED_DOT = 10_000  # elements, above which OpenBLAS uses its threads
_LONG_ROW = 32  # entries, from which lanes make a product with a vector faster than SciPy's


def is_large(elements: float) -> bool:
    return elements >= LARGE


def are_large(matrices: Sequence[Matrix]) -> bool:
    return is_large(sum(matrix.data.size for matrix in matrices))


def wakes_blas(form: Form, operands: Sequence[Value]) -> bool:
    """Whether NumPy would wake threads that then spin, for some milliseconds, on the cores that kernels need."""
    return form.formula.is_dot and math.prod(operands[0].shape) > _THREADED_DOT and thread_count() > 1


def _is_quick_in_scipy(form: Form) -> bool:
    """Whether SciPy calls its loop for a sparse operation with less ado than it takes to record it."""
    work = form.formula.work
    return work in (Work.FREE, Work.GATHER) or (work is Work.PRODUCT and form.result.ndim == 1)


class Estimate:
    """For a kernel of these forms, by their positions in a graph. The last one is its result's."""

    def __init__(self, forms: Mapping[int, Form]) -> None:
        sparse = {position: form for position, form in forms.items() if not form.is_dense}
        working = [form for form in forms.values() if form.formula.work is not Work.FREE]
        self._result = max(forms)
        self._gathers = [position for position, form in sparse.items() if form.formula.work is Work.GATHER]
        self._always_gains = not sparse or not all(map(_is_quick_in_scipy, sparse.values()))
        self._least_threads = working[0].formula.least_threads if len(working) == 1 else 1

    def lacks_threads(self) -> bool:
        return self._least_threads > 1 and thread_count() < self._least_threads

    def gains(self, nodes: Sequence[Value], matrices: Sequence[Matrix]) -> bool:
        """Whether it saves more than it costs to record and call."""
        if self._always_gains:
            return True
        entries: float = sum(matrix.data.size for matrix in matrices)
        for position in self._gathers:
            entries *= math.prod(nodes[position].shape) / math.prod(nodes[position].operands[0].shape)
        result = nodes[self._result]
        if result.kind.format:
            return is_large(entries)
        has_lanes = entries >= _LONG_ROW * math.prod(result.shape)
        return is_large(math.prod(result.shape)) or (is_large(entries) and (has_lanes or thread_count() > 1))
