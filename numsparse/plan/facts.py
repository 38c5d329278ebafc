"""What is known for sure about a call. Estimates choose among correct plans; only a fact may shape code."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from numsparse.notation.expr import IndexVar


@dataclass(frozen=True)
class Facts:
    """The largest value that some sizes of a call can have. A size is 0 only if that is its bound."""

    bounds: tuple[tuple[str, int], ...] = ()
    literal: bool = False  # a value is not finite, so sums must be computed as they are written

    @property
    def empty(self) -> frozenset[str]:
        """The indices without a value. Every other one has at least one."""
        return frozenset(name for name, bound in self.bounds if bound == 0)

    def bound(self, index: IndexVar) -> float:
        return dict(self.bounds).get(index.name, math.inf)

    def check(self, sizes: Mapping[str, int]) -> None:
        """Refuse to run code that was made for other sizes: it would give wrong results."""
        bounds = dict(self.bounds)
        for name, size in sizes.items():
            if not (0 < size <= bounds.get(name, size) or size == bounds.get(name)):
                raise AssertionError(f"a fault in numsparse: the plan for this call does not allow {name} = {size}")
