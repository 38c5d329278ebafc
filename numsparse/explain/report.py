"""`Report`: what `kernel.explain()` gives."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

from numsparse.calls.binding import Arguments
from numsparse.calls.variants import Variant
from numsparse.compiler import PLAIN_PASSES, generate
from numsparse.explain.cards import kernel_summary
from numsparse.explain.document import Block, Heading, Listing, as_html, as_text
from numsparse.explain.forecast import Forecast
from numsparse.explain.stages import stage_blocks
from numsparse.explain.wording import Labels
from numsparse.notation.node import deep_stack, remembered


class Report:
    """A plan with its reasons. Print it in a terminal, or let a notebook display it.

    `source`, `loop_order` and `parallel_loop` are as on a kernel, but for the plan that is explained.
    """

    def __init__(
        self, variant: Variant, arguments: Arguments | None = None, sizes: Mapping[str, int] | None = None
    ) -> None:
        self._variant, self._labels = variant, Labels(variant.plan)
        self.source: str = variant.source.text
        self.loop_order: tuple[str, ...] = variant.plan.loop_order
        self.parallel_loop: str | None = variant.plan.parallel_loop
        # Made now, since the arguments and the thread count can change before the report is shown.
        with deep_stack():
            self._forecast = Forecast(variant, arguments, sizes or {}, self._labels) if arguments else None

    @remembered
    def plain_loops(self) -> str:
        """The loop nests before the tuning passes unroll and vectorise them."""
        with deep_stack():
            source = generate(self._variant.plan, PLAIN_PASSES)
        return "\n\n".join(source.bodies.values())

    def _sections(self) -> Iterator[Block]:
        plan, forecast = self._variant.plan, self._forecast
        yield from kernel_summary(plan, self._labels, forecast.sizes if forecast else None)
        yield from forecast.blocks() if forecast else ()
        yield from stage_blocks(plan, self._labels, forecast.estimates if forecast else None)
        yield Heading("Source")
        yield Listing("The loops, before the tuning passes", self.plain_loops, main=True)
        yield Listing("The generated module", self.source)

    @remembered
    def _blocks(self) -> list[Block]:
        with deep_stack():
            return list(self._sections())

    def __str__(self) -> str:
        return as_text(self._blocks)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(self._blocks)
