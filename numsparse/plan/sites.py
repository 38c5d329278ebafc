"""A stage's loops in the order of the source, each with what surrounds it."""

from collections.abc import Iterator
from dataclasses import dataclass

from numsparse.algebra import FIRST
from numsparse.notation import expr as e
from numsparse.notation.presence import Mask, all_of, presence
from numsparse.plan.estimates import Estimates
from numsparse.plan.lattice import Point, lattice
from numsparse.plan.nests import Loop, ScheduledFold
from numsparse.plan.plan import Assembly, Stage
from numsparse.plan.search.cost import Chain, CostModel, Step
from numsparse.plan.search.masks import masks_of_folds
from numsparse.plan.streams import streams_of


@dataclass(frozen=True)
class Site:
    """A loop around `body`, inside the `outer` loops and their `masks`. `fold` is the reduction it belongs to."""

    loop: Loop
    body: e.Expr
    outer: Chain
    masks: tuple[Mask, ...]
    fold: ScheduledFold | None

    @property
    def ends_early(self) -> bool:
        """Whether the loop only looks for its first point."""
        return self.fold is not None and self.fold.operation == FIRST

    def lattice(self, most: int) -> list[Point]:
        """The loop's cases when all outer operands are present. TooManyCasesError beyond `most`."""
        return lattice(self.body, lambda case: streams_of(case, self.loop, self.outer), most=most)

    def entrances(self, estimates: Estimates) -> float:
        """How often the loop starts in a whole call."""
        return estimates.points(all_of((presence(self.body), *self.masks)), self.outer)

    def step(self, model: CostModel) -> Step:
        """What the loop takes in a whole call."""
        return model.step(self.body, self.masks, (*self.outer, self.loop.index), self.loop)


def _sites(
    loops: tuple[Loop, ...], body: e.Expr, outer: Chain, masks: tuple[Mask, ...], fold: ScheduledFold | None
) -> Iterator[Site]:
    chain = (*outer, *(loop.index for loop in loops))
    inner = list(e.outermost_of(body, ScheduledFold))
    for depth in range(len(loops) + 1):
        bound = chain[: len(outer) + depth]
        # A fold runs as soon as the indices that it needs are bound.
        for node in [node for node in inner if set(node.needs) <= set(bound) or bound == chain]:
            inner.remove(node)
            around = (*masks, *masks_of_folds(body).get(node, ()))
            yield from _sites(node.loops, node.body, bound, tuple(m for m in around if set(m.free) <= set(bound)), node)
        if depth < len(loops):
            yield Site(loops[depth], body, bound, masks, fold)


def sites_of(stage: Stage) -> list[Site]:
    has_loops = not (stage.matrices or stage.method is Assembly.COPY)
    return list(_sites(stage.loops, stage.body, (), (), None)) if has_loops else []
