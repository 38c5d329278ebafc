"""A chunk's range of a list of coordinates, in any order."""

import contextlib
from collections.abc import Generator

from numsparse.ir.intrinsics import WITHIN
from numsparse.ir.statements import Status, Unrolling
from numsparse.ir.values import Value, negate
from numsparse.lower.iterators.fibre import Fibre
from numsparse.lower.scope import Scope
from numsparse.notation.expr import Access, bare
from numsparse.plan.nests import paths


class TestedEntries(Fibre):
    """Tests each entry's coordinates before they are used. Beside a scatter, that costs less than a pass of its own."""

    @contextlib.contextmanager
    def walk(self, scope: Scope, note: str, unrolling: Unrolling) -> Generator[Value, None, None]:
        tensor, frame = self.path.tensor, self.cursors.frame
        with super().walk(scope, note, unrolling) as coordinate:
            position = scope.cursors[self.path].start
            for path in paths(Access(tensor, tuple(map(bare, tensor.dims)))):
                arrays = frame.arrays(path)
                inside = WITHIN(path.level.coordinate(arrays, position, position), 0, arrays.size)
                self.code.leave(Status.SUSPECT, when=negate(inside))
            yield coordinate
