"""`Report`: what `kernel.explain()` gives."""

from collections.abc import Mapping, Sequence

from numsparse.calls.binding import Arguments
from numsparse.calls.variants import Variant
from numsparse.compiler import PLAIN_PASSES, generate
from numsparse.explain.document import Block, as_html, as_text, heading, listing
from numsparse.explain.dry_run import DryRun
from numsparse.explain.forecast import forecast
from numsparse.explain.stages import stage_blocks
from numsparse.explain.summary import kernel_summary
from numsparse.explain.wording import Labels
from numsparse.lower.host import as_lowered
from numsparse.notation.node import deep_stack, remembered


class Report:
    """A plan with its reasons. Print it in a terminal, or let a notebook display it.

    `source`, `loop_order` and `parallel_loop` are as on a kernel, but for the plan that is explained.
    """

    def __init__(self, variant: Variant, bindings: Sequence[Arguments] = (), sizes: Mapping[str, int] = {}) -> None:
        self._variant, self._labels = variant, Labels(variant.plan)
        self.source: str = variant.source.text
        self.loop_order: tuple[str, ...] = variant.plan.loop_order
        self.parallel_loop: str | None = variant.plan.parallel_loop
        # Made now, since the arguments and the thread count can change before the report is shown.
        with deep_stack():
            run = DryRun(variant, bindings[0], sizes) if bindings else None
            self._call = forecast(run, bindings[1], self._labels) if run else []
        self._sizes, self._model = sizes, run.model if run else None

    @remembered
    def plain_loops(self) -> str:
        """The loop nests before the tuning passes unroll and vectorise them."""
        with deep_stack():
            return "\n\n".join(generate(self._variant.plan, PLAIN_PASSES).bodies.values())

    @remembered
    def _blocks(self) -> list[Block]:
        plan, model = self._variant.plan, self._model
        with deep_stack():
            head = kernel_summary(plan, self._labels, self._sizes)
            blocks = [*head, *self._call, *stage_blocks(as_lowered(plan), self._labels, model), heading("Source")]
        loops = listing("The loops, before the tuning passes", self.plain_loops, main=True)
        module = listing("The generated module", self.source, main=not self.plain_loops)
        return [*blocks, loops, module] if self.plain_loops else [*blocks, module]

    def __str__(self) -> str:
        return as_text(self._blocks)

    __repr__ = __str__

    def _repr_html_(self) -> str:
        return as_html(self._blocks)
