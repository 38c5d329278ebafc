"""A recorded operation."""

import math
from collections.abc import Iterator

import numpy as np

from numsparse.errors import Location
from numsparse.lazy import estimates
from numsparse.lazy.forms import Form
from numsparse.lazy.kinds import NUMBERS, Shape, Value

_DEEPEST = 16


class Node:
    """`operands` are nodes, arrays and numbers; it `is_pending` until there is a `value`, or nothing wants one."""

    __slots__ = (
        "depth", "form", "is_carried", "is_large", "is_pending", "is_viewed", "kind", "location", "may_grow",
        "operands", "shape", "spreads", "uses", "value",
    )  # fmt: skip

    def __init__(self, form: Form, operands: list[Value], shape: Shape, location: Location | None) -> None:
        self.form, self.shape, self.location = form, shape, location
        self.operands, self.is_pending = operands, True
        self.kind = form.result.with_shape(shape) if 1 in shape else form.result
        self.value: Value = None
        self.uses = depth = 0  # stand-ins, and nodes without a value
        self.is_viewed = self.is_carried = False  # it is carried if a step of a loop left it pending
        spreads = form.spreads
        large = math.prod(shape) >= estimates.LARGE if shape else estimates.wakes_blas(form, operands)
        for operand in operands:
            if type(operand) is Node:
                operand.uses += 1
                if form.is_view:
                    operand.is_viewed = True
                if operand.depth > depth:
                    depth = operand.depth
                large = large or (operand.is_large and form.is_dense)
                spreads = spreads or (operand.spreads and form.passes_spread)
            elif not large and type(operand) is np.ndarray:
                large = operand.size >= estimates.LARGE
        self.depth: int = depth + 1
        self.may_grow = bool(shape) and self.depth < _DEEPEST  # whether other nodes may read it while it is pending
        self.is_large: bool = large
        self.spreads: bool = spreads

    def release(self) -> None:
        self.uses -= 1
        if not self.uses:
            self.drop_operands()

    def drop_operands(self) -> None:
        operands, self.operands, self.is_pending = self.operands, [], False
        for operand in operands:
            if type(operand) is Node:
                operand.release()

    def reads_carried(self) -> bool:
        pending = [operand for operand in self.operands if type(operand) is Node and operand.is_pending]
        return any(operand.is_carried or operand.reads_carried() for operand in pending)

    def leaves(self, seen: set[int]) -> Iterator[Value]:
        """The arrays that computing it would read."""
        for operand in self.operands:
            if type(operand) not in NUMBERS and id(operand) not in seen:
                seen.add(id(operand))
                if type(operand) is not Node:
                    yield operand
                else:
                    yield from operand.leaves(seen) if operand.is_pending else (operand.value,)
