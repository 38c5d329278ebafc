"""The sink of a float32 target to which whole rows are added, in 32 bits for a block of terms at a time."""

import contextlib
from collections.abc import Generator

import numpy as np

from numsparse.host.statements import Contents, Purpose
from numsparse.ir.values import ONE, ZERO, Value, cast, lazy_select
from numsparse.lower.arithmetic import combined, literal
from numsparse.lower.scope import Scope
from numsparse.lower.sinks.stores import DenseSink
from numsparse.lower.symbols import Frame
from numsparse.plan.plan import Stage
from numsparse.plan.precision import total_dtype


class BlockedSink(DenseSink):
    """A full block moves to a row of 64-bit totals, which short sums never touch.

    A worker with a private copy meets its rows in any order, and keeps totals for all. Any other has one row at a time.
    """

    def __init__(self, frame: Frame, stage: Stage) -> None:
        super().__init__(frame, stage)
        self.width, self.rows = frame.size(stage.axes[-1]), frame.volume(stage.axes[:-1]) if stage.is_private else ONE
        self.dtype, self.wide = self.values.dtype, total_dtype(None, self.values.dtype)

        def scratch(name: str, length: Value, dtype: np.dtype, contents: Contents) -> Value:
            use = stage.target, Purpose.TOTALS, contents
            return frame.scratch((stage.target, name), name, length, dtype, use, indices=dtype.kind == "i")

        self.totals = scratch("totals", self.rows * self.width, self.wide, Contents.ANYTHING)
        self.terms = scratch("terms", self.rows, np.dtype(np.int64), Contents.ZEROS)

    def _move(self, row: Value, slot: Value, is_last: bool) -> None:
        """Add a row to its totals. The last time, the row takes their sum."""
        code, is_first = self.code, self.terms[slot].equals(self.stage.block)
        with code.count("column", 0, self.width) as column:
            own, total = self.values[row * self.width + column], self.totals[slot * self.width + column]
            value = cast(own, self.wide)
            both = combined(None, value, total)
            code.set(total, both if is_last else lazy_select(is_first, value, both))
            code.set(own, cast(total, self.dtype) if is_last else literal(0, self.dtype))

    def _finish(self, row: Value, slot: Value) -> None:
        with self.code.when(self.terms[slot] >= self.stage.block):
            self._move(row, slot, is_last=True)

    @contextlib.contextmanager
    def at_depth(self, loops_left: int, scope: Scope) -> Generator[None, None, None]:
        code, stage = self.code, self.stage
        yield
        if loops_left == 1:
            row = code.let("row", self.address(stage.axes[:-1], scope))
            slot = row if stage.is_private else ZERO
            code.add(self.terms[slot], 1)
            with code.when((self.terms[slot] % stage.block).equals(0)):
                self._move(row, slot, is_last=False)
        elif loops_left == len(stage.loops) - len(stage.axes) + 1 and not stage.is_private:
            self._finish(self.address(stage.axes[:-1], scope), ZERO)
            code.set(self.terms[ZERO], 0)

    def end(self) -> None:
        frame = self.frame
        if self.stage.is_private:
            is_workers_last = frame.chunk + frame.scalar("copies") + 1 >= frame.scalar("chunks")
            with self.code.when(is_workers_last), self.code.count("row", 0, self.rows) as row:
                self._finish(row, row)
