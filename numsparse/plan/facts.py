"""What is known exactly about a call. Estimates choose among correct plans; only a fact may shape code."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from numsparse.ir.statements import ExactSize
from numsparse.notation.expr import IndexVar

EXACT_SIZES = 4096  # a large call is planned with the exact value of each size up to here


@dataclass(frozen=True)
class Facts:
    """Some sizes of a call, among them all that are 0."""

    sizes: tuple[ExactSize, ...] = ()
    literal: bool = False  # a value is not finite, so sums must be computed as they are written

    @staticmethod
    def of(sizes: Mapping[str, int], is_small: bool) -> Facts:
        """Small calls share one plan, so it knows only which of their indices are empty."""
        limit = 0 if is_small else EXACT_SIZES
        return Facts(tuple(ExactSize(name, size) for name, size in sizes.items() if size <= limit))

    @property
    def empty(self) -> frozenset[str]:
        """The indices without a value. Every other one has at least one."""
        return frozenset(size.name for size in self.sizes if size.value == 0)

    def size(self, index: IndexVar) -> ExactSize | None:
        return next((size for size in self.sizes if size.name == index.name), None)

    def check(self, sizes: Mapping[str, int]) -> None:
        """Refuse to run code that was made for other sizes: it would leave its arrays."""
        known = {size.name: size.value for size in self.sizes}
        for name, size in sizes.items():
            if size != known.get(name, size or None):
                raise AssertionError(f"a fault in numsparse: the plan for this call does not allow {name} = {size}")
