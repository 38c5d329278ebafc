"""The loop orders worth costing for one nest."""

import itertools
from collections.abc import Mapping

from numsparse.notation.expr import Access, Affine, Expr, IndexVar, distinct, outermost_of
from numsparse.notation.folds import Fold
from numsparse.notation.presence import Mask, presence
from numsparse.plan.nests import paths, shown_name
from numsparse.plan.search.cost import Chain, CostModel
from numsparse.plan.search.graph import explicit_rank, strategy_order
from numsparse.plan.search.inverses import inverted
from numsparse.plan.search.simd import vectorisable
from numsparse.plan.streams import iterables
from numsparse.transform.bounds import equalities


def requested_order(
    model: CostModel,
    body: Expr,
    result: Access | None,
    indices: Chain,
    reductions: Chain,
    coordinates: Mapping[IndexVar, Affine],
) -> Chain:
    """The order that the user asked for. Indices that the compiler made up go where they can be solved for."""
    request = model.options.loop_order
    own = [index for index in indices if shown_name(index)]
    if isinstance(request, str):
        weight = model.estimates.entries
        order = list(strategy_order(request, body, result, own, reductions, lambda read: weight(read.tensor)))
    else:
        order = sorted(own, key=lambda index: explicit_rank(request, index))
    for index in reversed(indices):
        if index not in own:
            solved = [order.index(x) for x in coordinates.get(index, Affine()).free if x in order]
            order.insert(max(solved, default=len(order)), index)
    return tuple(order)


def _beam(
    model: CostModel, body: Expr, masks: tuple[Mask, ...], start: Chain, indices: Chain, width: int
) -> list[Chain]:
    """Extend `start` one loop at a time, keeping the cheapest few chains."""
    beam = [(0.0, 0.0, start)]
    for _ in indices:
        longer = []
        for _, spent, chain in beam:
            for index in indices:
                if index not in chain:
                    suited, copying = model.transposed(body, (*chain, index), iterables(body))
                    suited, inverting = inverted(model, suited, (*chain, index), (*start, *indices))
                    step = model.step(suited, masks, (*chain, index))
                    total = spent + step.cost
                    longer.append((total + copying + inverting + 2 * step.points, total, (*chain, index)))
        beam = sorted(longer, key=lambda state: state[0])[:width]
    return [chain for _, _, chain in beam]


def _down_the_levels(body: Expr, reductions: Chain) -> Chain:
    """The reductions in the order of the levels that they subscript, each followed by those it helps to solve."""
    tied = [equality.form.free for equality in equalities(presence(body))]
    levels = (path for read in iterables(body) if isinstance(read, Access) for path in paths(read))
    order = [y for path in levels for x in path.subscript.free for free in ((x,), *tied) if x in free for y in free]
    return distinct(index for index in (*order, *reductions) if index in reductions)


def promising_orders(
    model: CostModel, body: Expr, masks: tuple[Mask, ...], outer: Chain, axes: Chain, reductions: Chain, width: int
) -> list[Chain]:
    """All orders of a few loops; for more, the best by a beam search, and those that follow the result's levels."""
    indices = (*axes, *reductions)
    if len(indices) <= (3 if width > 1 else 2):
        return list(itertools.permutations(indices))
    # The search can't see what SIMD saves, so a loop that can run in lanes is placed afterwards.
    lanes = next((index for index in (*axes[-1:], *reductions[::-1]) if vectorisable(body, index)), None)
    found = [(*axes[:-1], *_down_the_levels(body, reductions), *axes[-1:])]
    for inner in outermost_of(body, Fold):  # it runs in place only if its own loops come first
        if len(inner.free) > 2 and set(inner.free) < set(indices):
            first = _down_the_levels(inner.body, inner.free)
            found.append((*first, *(index for index in indices if index not in first)))
    for fixed in dict.fromkeys((axes, axes[:-1], axes[:1], ())):
        start = (*outer, *(index for index in fixed if index is not lanes))
        rest = tuple(index for index in indices if index is not lanes and index not in fixed)
        for chain in _beam(model, body, masks, start, rest, width)[: max(width // 2, 1)]:
            order = chain[len(outer) :]
            found.append((*order, lanes) if lanes else order)
            if lanes and lanes in axes:
                after = max((n + 1 for n, index in enumerate(order) if index in axes), default=0)
                found.append((*order[:after], lanes, *order[after:]))
    return list(dict.fromkeys(found))
