"""How the values inside a loop differ between neighbouring steps, which SIMD lanes would take at once."""

import enum
from collections.abc import Set

from numsparse import algebra
from numsparse.ir.statements import Assign, Block, For, If, walk
from numsparse.ir.values import Load, Op, Value, Var, subvalues
from numsparse.passes.reductions import reduction_of


class Spread(enum.IntEnum):
    UNIFORM = 0
    CONSECUTIVE = 1  # an index that is one more in each lane
    VARYING = 2


class Variation:
    """`outer` are the variables that have a value before the loop."""

    def __init__(self, loop: For, outer: Set[Var]) -> None:
        self.loop, self.outer = loop, outer
        self._spreads = {loop.variable: Spread.CONSECUTIVE}
        before = None
        while before != self._spreads:
            before = dict(self._spreads)
            self._visit(loop.body, 0, {})

    def _visit(self, block: Block, masks: int, defined: dict[Var, int]) -> None:
        """`defined` says under how many masks each variable of the blocks around got its first value."""
        for statement in block:
            match statement:
                case Assign(Var() as target, value) if target not in self.outer:
                    spread = max(self.of(value), self.of(target))
                    if target in defined and (spread or defined[target] < masks):
                        spread = Spread.VARYING
                    self._spreads[target] = spread
                    defined.setdefault(target, masks)
            is_mask = isinstance(statement, If) and bool(self.of(statement.condition))
            for inner in statement.blocks:
                self._visit(inner, masks + is_mask, dict(defined))

    def of(self, value: Value) -> Spread:
        if isinstance(value, Var):
            return self._spreads.get(value, Spread.UNIFORM)
        spreads = list(map(self.of, value.operands))
        if sum(spreads) == Spread.CONSECUTIVE and isinstance(value, Op):
            shifts = value.operator == algebra.ADD or (value.operator == algebra.SUBTRACT and spreads[0])
            return Spread.CONSECUTIVE if shifts else Spread.VARYING
        return Spread.VARYING if any(spreads) else Spread.UNIFORM

    @property
    def steps_are_independent(self) -> bool:
        """Whether no step reads what another has written, other than to reduce into it."""
        written: list[Var | Load] = []
        read: list[Value] = []
        for statement in walk(self.loop.body):
            values = statement.values
            if isinstance(statement, Assign):
                target, step = statement.target, reduction_of(statement)
                if isinstance(target, Load):
                    written.append(target)
                    values = target.index, statement.value
                elif target in self.outer:
                    if not step:
                        return False
                    written.append(target)
                    values = (step.term,)
            read += subvalues(*values)
        stores = [own for own in written if isinstance(own, Load) and self.of(own.index)]
        buffers = {own.buffer for own in stores}
        rewritten = {own for own in stores if self.of(own.index) is Spread.CONSECUTIVE}
        others = (own for own in read if isinstance(own, Load) and own.buffer in buffers and own not in rewritten)
        return not any(others) and {own for own in written if isinstance(own, Var)}.isdisjoint(read)
