"""The sinks of folds: a scalar, the index of the best value, and a row workspace."""

import contextlib
from collections.abc import Iterator

import numpy as np

from numsparse import algebra
from numsparse.ir.intrinsics import OUTRANKS, UNDERBIDS
from numsparse.ir.values import FALSE, OR_ELSE, TRUE, ZERO, Value, any_of, cast, lazy_select, negate, select
from numsparse.lower.arithmetic import combined, literal
from numsparse.lower.expressions import Evaluator
from numsparse.lower.iterators.workspace import DistinctRow, Workspace
from numsparse.lower.scope import MaybeValue, Scope
from numsparse.lower.sinks.base import Sink
from numsparse.plan.nests import ScheduledFold
from numsparse.plan.precision import total_dtype
from numsparse.storage.arrays import machine_dtype


def adds_natively(operation: algebra.Operation | None, dtype: np.dtype) -> bool:
    """Whether `+=` is the step of a reduction. The IR's doesn't wrap integers of less than 64 bits."""
    return operation == algebra.ADD and (dtype.kind in "fc" or dtype.itemsize == 8)


class Accumulator(Sink):
    def __init__(self, evaluator: Evaluator, node: ScheduledFold) -> None:
        self.evaluator, self.code, self.node = evaluator, evaluator.code, node
        identity = node.operation.identity
        start = identity(node.dtype) if identity else 0
        self.starts_at_zero = start == 0
        self.adds = adds_natively(node.operation, node.dtype)
        self.neutral = algebra.neutral_element(node.operation, node.dtype)
        self.is_branch_free = self.neutral is not None
        self.dtype = machine_dtype(node.dtype)
        held = self.dtype if node.block else total_dtype(node.operation, self.dtype)
        self.total = self.code.variable("acc", literal(start, held))
        self.seen = self.code.variable("seen", FALSE)

    def add(self, value: Value) -> None:
        self.code.add(self.total, value)

    def write(self, point: MaybeValue, scope: Scope, flat: bool) -> None:
        code, node = self.code, self.node
        if flat:
            if self.adds:
                self.add(point.or_zero)
            else:
                assert self.neutral is not None
                term = select(point.present, point.value, literal(self.neutral, node.dtype))
                code.set(self.total, combined(node.operation, self.total, term))
            code.set(self.seen, any_of(self.seen, point.present))
            return
        with code.when(point.present):
            if self.adds:
                self.add(point.value)
            else:
                both = combined(node.operation, self.total, point.value)
                code.set(self.total, both if node.operation.identity else lazy_select(self.seen, both, point.value))
            code.set(self.seen, TRUE)

    @contextlib.contextmanager
    def partial(self) -> Iterator["Accumulator"]:
        """A total of some of the points, which then joins this one. The operation must have an identity."""
        part = Accumulator(self.evaluator, self.node)
        if self.neutral is not None:  # adding to -0.0 takes no instruction
            self.code.set(part.total, literal(self.neutral, part.total.dtype))
        yield part
        if self.adds:
            self.add(part.total)
        else:
            self.code.set(self.total, combined(self.node.operation, self.total, part.total))
        self.code.set(self.seen, any_of(self.seen, part.seen))

    def result(self) -> Value:
        return cast(self.total, self.dtype)


class BlockedSum(Accumulator):
    """For a float32 sum in SIMD lanes, where converting each term would halve the speed. A short sum converts none."""

    def __init__(self, evaluator: Evaluator, node: ScheduledFold) -> None:
        super().__init__(evaluator, node)
        self.blocks = self.code.variable("acc_blocks", literal(0, total_dtype(node.operation, self.dtype)))
        self.terms = self.code.variable("terms", 0)

    def add(self, value: Value) -> None:
        code = self.code
        code.add(self.total, value)
        code.add(self.terms, 1)
        with code.when((self.terms % self.node.block).equals(0)):
            code.add(self.blocks, self.total)
            code.set(self.total, literal(0, self.dtype))

    def result(self) -> Value:
        with self.code.when(self.terms >= self.node.block):
            self.code.add(self.blocks, self.total)
            self.code.set(self.total, cast(self.blocks, self.dtype))
        return self.total


class BestIndex(Sink):
    """For argmax, argmin, and the first index of all."""

    starts_at_zero = True

    def __init__(self, evaluator: Evaluator, node: ScheduledFold) -> None:
        self.evaluator, self.code, self.node = evaluator, evaluator.code, node
        self.total, self.seen = self.code.variable("place", ZERO), self.code.variable("seen", FALSE)
        self.best = self.code.variable("best", literal(0, node.body.dtype))
        if node.operation == algebra.FIRST:
            self.takes_any_order, self.is_full = False, self.seen

    def write(self, point: MaybeValue, scope: Scope, flat: bool) -> None:
        code, node = self.code, self.node
        assert node.arg_index
        with code.when(point.present):
            index = self.evaluator.value(node.arg_index, scope.child())
            if node.operation == algebra.FIRST:
                code.set(self.total, lazy_select(self.seen, self.total, index))
            else:
                beats = OUTRANKS if node.operation == algebra.ARGMAX else UNDERBIDS
                with code.when(OR_ELSE(negate(self.seen), beats(point.value, index, self.best, self.total))):
                    code.set(self.best, point.value)
                    code.set(self.total, index)
            code.set(self.seen, TRUE)

    def result(self) -> Value:
        return self.total


class RowSink(Sink):
    """If the coordinates are `known`, the workspace lists them already."""

    def __init__(self, workspace: Workspace, known: bool = False) -> None:
        self.workspace, self.update = workspace, workspace.update_known if known else workspace.update

    def write(self, point: MaybeValue, scope: Scope, flat: bool) -> None:
        with self.workspace.code.when(point.present):
            self.update(scope.indices[self.workspace.row.own], point.value)


class DistinctRowSink(Sink):
    is_branch_free = True

    def __init__(self, row: DistinctRow) -> None:
        self.row = row

    def write(self, point: MaybeValue, scope: Scope, flat: bool) -> None:
        self.row.append(scope.indices[self.row.row.own], point)
