"""The sinks that know each value's address beforehand: dense targets, and those with an operand's pattern."""

from numsparse.ir.builder import Builder
from numsparse.ir.intrinsics import CLEAR, PART
from numsparse.ir.types import FLAG, Buffer, Use
from numsparse.ir.values import TRUE, ZERO, Load, Value, Var, lazy_select, select
from numsparse.lower.arithmetic import combined, literal
from numsparse.lower.expressions import Evaluator
from numsparse.lower.scope import MaybeValue, Scope
from numsparse.lower.sinks.base import Sink
from numsparse.lower.sinks.folds import adds_natively
from numsparse.lower.symbols import Frame
from numsparse.plan.nests import paths
from numsparse.plan.plan import Stage
from numsparse.plan.search.cost import Chain


def flags_of(stage: Stage, frame: Frame) -> Var | None:
    """The array that says which elements of a dense target have a value, if anything needs to know."""
    if stage.flags:
        return frame.values(stage.flags)
    if stage.accumulates and stage.operation and not stage.operation.ignores_zero:
        return frame.of_tensor(stage.target, "seen", Buffer(FLAG.dtype, Use.OUTPUT))
    return None


def fold_into(code: Builder, stage: Stage, cell: Load, seen: Load | None, value: Value) -> None:
    """Combine a value with what a dense target holds."""
    if stage.operation is None or adds_natively(stage.operation, stage.target.dtype):
        code.add(cell, value)
    elif stage.operation.ignores_zero or stage.start:
        code.set(cell, combined(stage.operation, cell, value))
    else:
        assert seen
        choice = lazy_select if stage.operation in stage.costly else select  # first visits come at random
        value = code.let("value", value)
        code.set(cell, choice(seen, combined(stage.operation, cell, value), value))
    if seen:
        code.set(seen, TRUE)


class DenseSink(Sink):
    def __init__(self, frame: Frame, stage: Stage) -> None:
        self.frame, self.code, self.stage = frame, frame.code, stage
        self.values, self.flags = frame.values(stage.target), flags_of(stage, frame)
        self.takes_zeros = self.flags is None
        # Fill lies among a group's entries at random, so adding zero costs less than a branch.
        self.is_branch_free = self.takes_zeros and stage.accumulates and stage.groups is not None

    def begin(self) -> None:
        frame, stage = self.frame, self.stage
        if stage.is_private:
            self.values, self.flags = self._own(self.values), self.flags and self._own(self.flags)
            if stage.clears_by_chunk:
                with self.code.when(frame.chunk.equals(frame.worker)):  # a worker's first chunk
                    self._clear(ZERO, frame.volume(stage.axes))
        elif stage.clears_by_chunk:
            row = frame.volume(stage.axes[1:])
            self._clear(frame.lo * row, frame.hi * row)

    def _clear(self, start: Value, stop: Value) -> None:
        for buffer in filter(None, (self.values, self.flags)):
            if buffer is self.values and self.stage.start:
                with self.code.count("p", start, stop) as position:
                    self.code.set(buffer[position], literal(self.stage.start, buffer.dtype))
            else:
                self.code.do(CLEAR(buffer, start, stop))

    def _own(self, buffer: Var) -> Var:
        """The first worker writes to the target itself, and each other one to a copy."""
        frame, owner = self.frame, self.frame.worker if self.stage.axes else self.frame.chunk
        start = (owner - 1) * frame.of_tensor(self.stage.target, "stride")
        own = lazy_select(owner > 0, PART(frame.partials(buffer, Use.OUTPUT), start), buffer)
        return self.code.variable(f"own_{buffer.name}", own)

    def address(self, axes: Chain, scope: Scope) -> Value:
        address: Value = ZERO
        for axis in axes:
            address = address * self.frame.size(axis) + scope.indices[axis]
        return address

    def write(self, point: MaybeValue, scope: Scope, flat: bool) -> None:
        code, stage, point = self.code, self.stage, MaybeValue(point.or_zero) if flat else point
        with code.when(point.present):
            address = code.temporary("at", self.address(stage.axes, scope))
            cell, seen = self.values[address], self.flags[address] if self.flags else None
            if stage.accumulates:
                return fold_into(code, stage, cell, seen, point.value)
            code.set(cell, point.value)
            if seen:
                code.set(seen, TRUE)


class PatternSink(Sink):
    def __init__(self, evaluator: Evaluator, stage: Stage) -> None:
        self.evaluator, self.stage = evaluator, stage

    def write(self, point: MaybeValue, scope: Scope, flat: bool) -> None:
        evaluator = self.evaluator
        cursor = evaluator.cursors.resolve(paths(self.stage.pattern_reads[0])[-1], scope)
        evaluator.code.set(evaluator.frame.values(self.stage.target)[cursor.start], point.value)
