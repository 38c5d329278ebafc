"""The iterator protocol."""

from contextlib import AbstractContextManager

from numsparse.ir.statements import Ascending, Unrolling
from numsparse.ir.values import Value, Var
from numsparse.lower.scope import Scope


class Iterator:
    """Gives ascending coordinates of one loop.

    Every iterator can `seek`, which is all that a guarded merge needs. The plan asks for a lattice only of those that
    can `step`. One that `walks` can drive a `for` loop on its own.
    """

    label: str
    walks = False

    def narrow(self, low: Value | None, high: Value | None) -> None:
        """Keep to the coordinates in [low, high); None leaves a side open."""
        raise NotImplementedError

    def open(self) -> None:
        """Declare the variables that a merge changes."""
        raise NotImplementedError

    def seek(self, target: Value, end: Value) -> Value:
        """Move to the first coordinate that is at least `target`, and give it; `end` if there is none."""
        raise NotImplementedError

    def arrive(self, scope: Scope, coordinate: Value, hit: Value, safe: bool = False) -> None:
        """Tell the scope where the iterator stands. `hit` says whether that is at `coordinate`."""
        raise NotImplementedError

    def step(self, front: Var, hit: Value, reads_ahead: bool) -> Ascending:
        """Its part in a co-iteration."""
        raise NotImplementedError

    def prepare(self, coordinate: Value) -> Value | None:
        """Compute what all cases at a coordinate share. Gives the position after it, if that may not be the next."""
        return None

    def walk(self, scope: Scope, note: str, unrolling: Unrolling) -> AbstractContextManager[Value]:
        """A `for` loop over the remaining coordinates."""
        raise NotImplementedError
