"""Estimates of when a kernel gains more than it costs. They only choose among ways to the same result."""

import math
from collections.abc import Mapping, Sequence

from numsparse.lazy.forms import Form, Work
from numsparse.lazy.kinds import Value
from numsparse.lazy.memory import Matrix
from numsparse.runtime.threads.count import thread_count

LARGE = 2**16  # elements
_THREADED_DOT = 10_000  # elements, above which OpenBLAS uses its threads
_FEW_FIBRES = 2**16
_LONG_ROW = 32  # entries, from which lanes make a product with a vector faster than SciPy's


def is_large(elements: float) -> bool:
    return elements >= LARGE


def are_large(matrices: Sequence[Matrix]) -> bool:
    return is_large(sum(matrix.data.size for matrix in matrices))


def is_hypersparse(fibres: int, entries: int) -> bool:
    """Whether a position for each row or column would cost more than the entries do."""
    return fibres > max(4 * entries, _FEW_FIBRES)


def wakes_blas(form: Form, operands: Sequence[Value]) -> bool:
    """Whether NumPy would wake threads that then spin, for some milliseconds, on the cores that kernels need."""
    return form.formula.is_dot and math.prod(operands[0].shape) > _THREADED_DOT and thread_count() > 1


def _is_quick_in_scipy(form: Form) -> bool:
    """Whether SciPy calls its loop for a sparse operation with less ado than it takes to record it."""
    work = form.formula.work
    return work in (Work.FREE, Work.GATHER) or (work is Work.PRODUCT and form.result.ndim == 1)


class Estimate:
    """For a kernel of these operations, by their positions in a graph, each with the positions of its operands."""

    def __init__(self, operations: Mapping[int, tuple[Form, Sequence[int]]]) -> None:
        sparse = {position: form for position, (form, _) in operations.items() if not form.is_dense}
        working = [form for form, _ in operations.values() if form.formula.work is not Work.FREE]
        self._result = max(operations)
        self._gathers = {n: operations[n][1][0] for n, form in sparse.items() if form.formula.work is Work.GATHER}
        self._always_gains = not sparse or not all(map(_is_quick_in_scipy, sparse.values()))
        self._least_threads = working[0].formula.least_threads if len(working) == 1 else 1

    def _share(self, nodes: Sequence[Value]) -> float:
        """How much of a matrix its gathers take."""
        return math.prod(
            math.prod(nodes[n].shape) / math.prod(nodes[whole].shape) for n, whole in self._gathers.items()
        )

    def lacks_threads(self, nodes: Sequence[Value]) -> bool:
        if self._least_threads == 1:
            return False
        passes_over_most = self._share(nodes) < 1 / 8  # which SciPy's branches foresee
        return thread_count() < self._least_threads * (1 + passes_over_most)

    def gains(self, nodes: Sequence[Value], matrices: Sequence[Matrix]) -> bool:
        """Whether it saves more than it costs to record and call."""
        if self._always_gains:
            return True
        entries = sum(matrix.data.size for matrix in matrices) * self._share(nodes)
        result = nodes[self._result]
        if result.kind.format:
            return is_large(entries)
        has_lanes = entries >= _LONG_ROW * math.prod(result.shape)
        return is_large(math.prod(result.shape)) or (is_large(entries) and (has_lanes or thread_count() > 1))
