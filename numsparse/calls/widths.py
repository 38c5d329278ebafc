"""When a dense width gets code of its own, in place of the loop for any width. Both give the same bits."""

from collections.abc import Mapping

from numsparse.backend.numba.loader import HostFunction
from numsparse.calls.recent import Recent
from numsparse.calls.variants import Variant, Variants

EARNING_WORK = 1e9  # in the planner's units, about what compiling takes
_CALL_WORK = 5e3  # what a call counts for besides its loops


class Widths:
    """The work that a kernel has yet to do at each width. The first that it meets must be compiled for anyway."""

    def __init__(self, variants: Variants) -> None:
        self.variants = variants
        self._owed: Recent[tuple[int, ...], float] = Recent(self._first_owed)
        self.has_met_one = False

    def _first_owed(self, widths: tuple[int, ...]) -> float:
        owed, self.has_met_one = EARNING_WORK if self.has_met_one else 0.0, True
        return owed

    def chosen(self, variant: Variant, sizes: Mapping[str, int]) -> Variant:
        """What the next call with these sizes will run. Asking is not meeting a width."""
        widths = variant.widths(sizes)
        is_earned = widths and (not self.has_met_one or self._owed[widths] <= 0)
        return self.variants.for_widths(variant, widths) if is_earned else variant

    def running(self, variant: Variant, sizes: Mapping[str, int]) -> Variant:
        """What a call with these sizes runs now; its work is counted."""
        return self._charged(variant, variant.widths(sizes), _CALL_WORK + sum(variant.work(sizes)))

    def host(self, variant: Variant, sizes: Mapping[str, int]) -> HostFunction:
        """A function that runs calls with these sizes, and counts their work until it has earned the change."""
        if not (widths := variant.widths(sizes)):
            return variant.loaded.host
        if self._owed[widths] <= 0:
            return self.variants.for_widths(variant, widths).loaded.host
        work = _CALL_WORK + sum(variant.work(sizes))
        return lambda *arguments: self._charged(variant, widths, work).loaded.host(*arguments)

    def _charged(self, variant: Variant, widths: tuple[int, ...], work: float) -> Variant:
        owed = self._owed[widths]
        self._owed.keep(widths, owed - work)
        return variant if owed > 0 else self.variants.for_widths(variant, widths)
