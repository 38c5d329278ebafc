"""The sink protocol."""

import contextlib
from contextlib import AbstractContextManager

from numsparse.ir.values import FALSE, Value
from numsparse.lower.scope import MaybeValue, Scope


class Sink:
    """One nest is lowered against interchangeable sinks: count, fill, store, accumulate."""

    is_branch_free = False  # it can take a point that may be absent, without a branch
    takes_zeros = False  # a zero does what an absent point does
    takes_any_order = True  # of the innermost loop's coordinates
    is_full: Value = FALSE  # it needs no more points

    @property
    def minds_rows(self) -> bool:
        """Whether it emits anything around the inside of a loop."""
        return type(self).at_depth is not Sink.at_depth

    def begin(self) -> None:
        """Emit what comes before a chunk's loops."""

    def at_depth(self, loops_left: int, scope: Scope) -> AbstractContextManager[object]:
        """Emit what surrounds the inside of a loop."""
        return contextlib.nullcontext()

    def write(self, point: MaybeValue, scope: Scope, flat: bool) -> None:
        """Take one point, without a branch if `flat`."""
        raise NotImplementedError

    def end(self) -> None:
        """Emit what comes after a chunk's loops."""
