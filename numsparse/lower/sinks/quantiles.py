"""The sink of a quantile, which lists the present values and then selects among them."""

from numsparse.host.statements import Contents, Purpose
from numsparse.ir.intrinsics import QUANTILE
from numsparse.ir.statements import Status
from numsparse.ir.values import Value, cast
from numsparse.lower.expressions import Evaluator
from numsparse.lower.scope import MaybeValue, Scope
from numsparse.lower.sinks.base import Sink
from numsparse.notation.folds import Rank
from numsparse.plan.nests import ScheduledFold


class QuantileSink(Sink):
    """`scope` is the one around the fold."""

    starts_at_zero = False

    def __init__(self, evaluator: Evaluator, node: ScheduledFold, rank: Rank, scope: Scope) -> None:
        frame = evaluator.frame
        self.evaluator, self.code, self.rank, self.scope = evaluator, evaluator.code, rank, scope
        self.room = frame.scalar("hash_capacity") if rank.grows else frame.volume(node.over)
        use = evaluator.stage.target, Purpose.SELECTION, Contents.ANYTHING
        self.values = frame.scratch(
            ("listed", node.over, node.dtype, rank.grows), "listed", self.room, node.dtype, use, indices=False
        )
        self.count = self.code.variable("n_listed", 0)
        self.seen = self.count > 0

    def write(self, point: MaybeValue, scope: Scope, flat: bool) -> None:
        with self.code.when(point.present):
            if self.rank.grows:
                self.code.leave(Status.FULL, when=self.count >= self.room)
            self.code.set(self.values[self.count], point.value)
            self.code.add(self.count, 1)

    def result(self) -> Value:
        numbers = (self.evaluator.value(part, self.scope) for part in self.rank.children)
        return cast(self.code.let("quantile", QUANTILE(self.values, self.count, *numbers)), self.values.dtype)
