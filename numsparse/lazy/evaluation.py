"""Computing a node: its graph finds a list of steps, each a kernel or a few operations of NumPy or SciPy."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, Protocol

import numpy as np

from numsparse.errors import Location
from numsparse.kernel import Kernel
from numsparse.lazy.estimates import Estimate, are_large
from numsparse.lazy.forms import Work
from numsparse.lazy.fusion import VIEW, Stage, stages
from numsparse.lazy.graphs import Entry, Graph, graph_of
from numsparse.lazy.kernels import is_finite, kernel_of, least_magnitude
from numsparse.lazy.kinds import NUMBERS, PYTHON_NUMBERS, SPARSE, Value
from numsparse.lazy.memory import Matrix
from numsparse.lazy.nodes import Node
from numsparse.lazy.tidiness import without_flags
from numsparse.lazy.writing import Source, kernel_source

# To what a kernel takes. A NumPy number has had its say in the dtypes already.
_CONVERSIONS: dict[type, Callable[..., Value]] = dict.fromkeys(NUMBERS - PYTHON_NUMBERS, np.generic.item)
_CONVERSIONS[np.matrix] = np.asarray
_UNSORTED = (Work.PRODUCT, Work.GATHER)
_ALONE = "alone, it is as fast in SciPy as on so few threads"


class Log(Protocol):
    """Who is told how each node was computed."""

    def ran_kernel(self, text: str, kernel: Kernel, args: list[Value], sizes: dict, nodes: list[Node]) -> None: ...
    def ran_outside(self, node: Node, reason: str) -> None: ...
    def note(self, what: str, reason: str, location: Location) -> None: ...


class Target(NamedTuple):
    """The array that a result goes into, and the operation that puts it there without a kernel."""

    array: np.ndarray
    update: Callable[..., object]


def _value(item: Value) -> Value:
    return item.value if type(item) is Node else item


def _is_finite(value: Value) -> bool:
    return is_finite(np.ravel(value.data if type(value) in SPARSE else value, "K"))


def _sort_as_promised(node: Node) -> None:
    """The nodes that read it were recorded for a tidy matrix, and SciPy's products and gathers are not."""
    if node.kind.format in ("csr", "csc") and not node.kind.untidy and node.form.formula.work in _UNSORTED:
        node.value.sort_indices()
        without_flags(node.value)


class _Step:
    def __init__(self, graph: Graph, stage: Stage, last_read: tuple[int, ...]) -> None:
        self.graph, self.stage, self.last_read = graph, stage, last_read
        self.source = None if stage.reason else kernel_source(graph, stage, exact=False)
        self.estimate = Estimate({n: (entry.form, entry.operands) for n in stage.fused if (entry := graph.entries[n])})

    @functools.cached_property
    def exact_source(self) -> Source:
        return kernel_source(self.graph, self.stage, exact=True)

    def matrices(self, items: list[Value]) -> list[Matrix]:
        values = [_value(items[position]) for position in self.source.parameters] if self.source else []
        return [value for value in values if type(value) in SPARSE]

    def run(self, items: list[Value], target: Target | None, log: Log | None) -> None:
        node, source = items[self.stage.position], self.source
        is_alone = node is items[-1] and node.uses == 1  # no node was recorded for what a kernel would give
        if not source:
            self._outside(self.stage.reason, items, target, log)
        elif is_alone and self.estimate.lacks_threads(items) and are_large(self.matrices(items)):
            self._outside(_ALONE, items, target, log)
        elif not source.finite or all(_is_finite(_value(items[position])) for position in source.finite):
            node.value = self._compiled(source, items, target, log)
            if node.form.formula.gives_up and not _is_finite(node.value):
                self._outside("the kernel met a zero pivot, a misplaced entry, a NaN or an infinity", items, None, log)
        else:
            self._outside("SciPy has its own way with a NaN or infinity here", items, target, log)
        node.drop_operands()
        for position in self.last_read:
            items[position] = None

    @np.errstate(all="ignore")  # as in a kernel; and the user's own `errstate` may have ended by now
    def _outside(self, reason: str, items: list[Value], target: Target | None, log: Log | None) -> None:
        for position in self.stage.fused:
            node = items[position]
            if node.is_pending:  # else an earlier step has computed it in the same way
                run = target.update if target and position == self.stage.position else node.form.run
                node.value = run(*map(_value, node.operands))
                node.drop_operands()
                if reason is not _ALONE:
                    _sort_as_promised(node)
                if log and reason is not VIEW:
                    log.ran_outside(node, reason)
            if position in self.last_read:
                items[position] = None

    def _compiled(self, source: Source, items: list[Value], target: Target | None, log: Log | None) -> Value:
        node, args = items[self.stage.position], []
        for position in source.parameters:
            value = items[position]
            if type(value) is Node:
                value = value.value
            if type(value) in _CONVERSIONS:
                value = _CONVERSIONS[type(value)](value)
            args.append(value.T if position in source.transposed else value)
        kernel, kind, sizes = kernel_of(source.text), node.kind, {}
        for name, position, axis in source.sizes:
            sizes[name] = 1 if axis is None else items[position].shape[axis]
        options: dict[str, object] = {"sizes": sizes} if sizes else {}
        if target and not source.may_hold_nan and "" not in node.form.formula.axes:
            options["out"], target = np.asarray(target.array.T if kind.fortran else target.array), None
        result = kernel(*args, **options)
        if (source.may_hold_zeros or source.may_hold_nan) and not _drop_zeros(source, node, result):
            del result
            return self._compiled(self.exact_source, items, target, log)
        if log:
            log.ran_kernel(source.text, kernel, args, sizes, [items[position] for position in self.stage.fused])
        if kind.format:
            result = result if type(result) is kind.cls else kind.cls(result)
            if not node.form.is_flagged:
                without_flags(result)
            return result
        if not kind.ndim:
            return kind.cls(result)
        result = result.T if kind.fortran else result
        if kind.cls is np.matrix or result.shape != node.shape:
            result = np.asarray(result).reshape(node.shape).view(kind.cls)
        if target:
            np.copyto(target.array, result)
        return result


def _drop_zeros(source: Source, node: Node, result: Value) -> bool:
    """Drop the zeros that SciPy would have; False if it takes the exact kernel to tell what it gives."""
    least = least_magnitude(result.data if node.kind.format else np.ravel(result))
    if least > 0:
        return True
    is_nan = math.isnan(least)
    if is_nan and source.may_hold_nan:
        return False
    if source.may_hold_zeros and node.form.formula.drops_zeros:
        result.eliminate_zeros()
    return node.form.formula.drops_zeros or not source.may_hold_zeros


@functools.lru_cache(4096)
def _steps(plain: tuple[tuple, tuple[int, ...]]) -> list[_Step]:
    graph = Graph(tuple(Entry(*entry) if entry else None for entry in plain[0]), plain[1])
    found, last = stages(graph), dict[int, Stage]()
    for stage in found:
        for position in stage.fused:
            last |= dict.fromkeys((position, *plain[0][position][1]), stage)
    return [_Step(graph, stage, tuple(position for position in last if last[position] is stage)) for stage in found]


def evaluate(node: Node, log: Log | None, target: Target | None, weighs: bool) -> bool:
    """Give a node its value, and those that later code can still use theirs.

    If it `weighs`, it tells whether a kernel was worth its call.
    """
    graph, items = graph_of(node)
    steps, gains = _steps(graph), False
    for step in steps:
        if weighs and step.source and not gains:
            gains = step.estimate.gains(items, step.matrices(items))
        step.run(items, target if step is steps[-1] else None, log)
    return gains
