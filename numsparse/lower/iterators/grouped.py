"""The iterator over a row that is taken in a group, whose loops already know where the row lies."""

import contextlib
from collections.abc import Generator

from numsparse.formats.level import RowGroup
from numsparse.ir.statements import Unrolling
from numsparse.ir.values import Value
from numsparse.lower.iterators.fibre import Fibre
from numsparse.lower.scope import Scope


class GroupedFibre(Fibre):
    """Lanes across the rows give the independent steps that a jam would, so rows in lanes are not jammed."""

    def __init__(self, fibre: Fibre, group: RowGroup) -> None:
        super().__init__(fibre.cursors, fibre.path, fibre.parent)
        self.group = group

    @contextlib.contextmanager
    def walk(self, scope: Scope, note: str, unrolling: Unrolling) -> Generator[Value, None, None]:
        if not self.is_whole:
            with super().walk(scope, note, unrolling) as coordinate:
                yield coordinate
            return
        unrolling = Unrolling(short=True) if self.group.in_lanes else unrolling
        with self.group.walk(self.name("p"), note, unrolling) as (address, coordinate):
            scope.cursors[self.path] = self.cursors.at(self.name("at"), address)
            yield coordinate
