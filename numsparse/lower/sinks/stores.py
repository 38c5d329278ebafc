"""The sinks that know each value's address beforehand: dense targets, and those with an operand's pattern."""

from __future__ import annotations

from collections.abc import Callable

from numsparse.ir.builder import Builder
from numsparse.ir.values import TRUE, ZERO, Kind, Load, Value, Var, call, either
from numsparse.lower.expressions import Evaluator
from numsparse.lower.scope import MaybeValue, Scope
from numsparse.lower.sinks.base import Sink
from numsparse.lower.sinks.folds import adds_natively
from numsparse.lower.symbols import Frame
from numsparse.plan.nests import paths
from numsparse.plan.plan import Partition, Stage
from numsparse.plan.search.cost import Chain

_CLEARED_BY_WORKERS = 1 << 22  # larger arrays come zeroed from the system


def is_cleared_by_chunk(stage: Stage, frame: Frame) -> bool:
    """Whether each chunk zeroes its own part of a dense target, which leaves that part in its cache."""
    split = stage.split
    contiguous = split is not None and split.cut is not Partition.CYCLIC and stage.axes[:1] == (split.index,)
    small = not frame.plan.estimates.measured or frame.plan.estimates.volume(stage.axes) <= _CLEARED_BY_WORKERS
    return contiguous and small and not (stage.writes_all_once or stage.is_private)


def flags_of(stage: Stage, frame: Frame) -> Var | None:
    """The array that says which places of a dense target have a value, if anything needs to know."""
    if stage.flags:
        return frame.values(stage.flags)
    if stage.accumulates and stage.operation and not adds_natively(stage.operation, stage.target.dtype):
        return frame.var((stage.target, "seen"), f"{frame.symbols.stem(stage.target)}_seen", bool, Kind.OUTPUT)
    return None


def fold_into(
    code: Builder, stage: Stage, place: Load, seen: Load | None, value: Value, combine: Callable[[Value, Value], Value]
) -> None:
    """Combine a value with what a dense target holds."""
    if stage.operation is None or adds_natively(stage.operation, stage.target.dtype):
        code.add(place, value)
    else:
        assert seen
        code.set(place, either(seen, combine(place, value), value))


class DenseSink(Sink):
    def __init__(self, evaluator: Evaluator, stage: Stage) -> None:
        self.evaluator, self.frame, self.code, self.stage = evaluator, evaluator.frame, evaluator.code, stage
        self.values: Value = self.frame.values(stage.target)
        self.flags: Value | None = flags_of(stage, self.frame)
        self.takes_zeros = self.flags is None

    def begin(self) -> None:
        frame, stage = self.frame, self.stage
        if stage.is_private:
            self.values, self.flags = self._own(self.values), self.flags and self._own(self.flags)
        elif is_cleared_by_chunk(stage, frame):
            row = frame.volume(stage.axes[1:])
            for buffer in filter(None, (self.values, self.flags)):
                self.code.do(call("clear", buffer, frame.lo * row, frame.hi * row))

    def _own(self, buffer: Value) -> Value:
        """The first worker writes to the target itself, and each other one to a copy."""
        assert isinstance(buffer, Var)
        frame, owner = self.frame, self.frame.worker if self.stage.axes else self.frame.chunk
        start = (owner - 1) * frame.of_tensor(self.stage.target, "stride")
        own = either(owner > 0, call("part", frame.partials(buffer, Kind.OUTPUT), start), buffer)
        return self.code.let(f"own_{buffer.name}", own, buffer.dtype, Kind.OUTPUT)

    def address(self, axes: Chain, scope: Scope) -> Value:
        address: Value = ZERO
        for axis in axes:
            address = address * self.frame.size(axis) + scope.indices[axis]
        return address

    def write(self, point: MaybeValue, scope: Scope, flat: bool) -> None:
        code, stage = self.code, self.stage
        with code.when(point.present):
            address = code.temporary("at", self.address(stage.axes, scope))
            place, seen = self.values[address], self.flags[address] if self.flags else None
            if stage.target.dtype != stage.body.dtype:
                code.add(place, point.value, widens=True)
            elif stage.accumulates:
                combine = stage.operation and self.evaluator.combine(stage.operation, stage.target.dtype)
                fold_into(code, stage, place, seen, point.value, combine)  # type: ignore[arg-type]
            else:
                code.set(place, point.value)
            if seen:
                code.set(seen, TRUE)


class PatternSink(Sink):
    def __init__(self, evaluator: Evaluator, stage: Stage) -> None:
        self.evaluator, self.stage = evaluator, stage

    def write(self, point: MaybeValue, scope: Scope, flat: bool) -> None:
        evaluator = self.evaluator
        place = evaluator.cursors.place(paths(self.stage.pattern_reads[0])[-1], scope)
        evaluator.code.set(evaluator.frame.values(self.stage.target)[place.start], point.value)
