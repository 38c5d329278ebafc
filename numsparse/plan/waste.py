"""Finding a loop that scans a whole axis for the sake of a few points, in work that dwarfs operands and results.

Heavy work alone is no waste: a loop over stored entries doesn't scan, and a scan of dense operands needs every point.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from numsparse import algebra
from numsparse.notation.expr import Access, Apply, Expr, IndexVar, Operand, Select, accesses, nodes, rewrite
from numsparse.notation.presence import Condition, Formula, leaves, presence, required
from numsparse.plan.estimates import Estimates
from numsparse.plan.nests import ScheduledFold
from numsparse.plan.plan import Plan
from numsparse.plan.sites import Site, sites_of
from numsparse.transform.backgrounds import is_index_condition, is_match
from numsparse.transform.normalise import Gather

_FEWEST_STEPS = 2e7  # some tens of milliseconds
_STEPS_PER_ENTRY = 50
_SCANNED_SHARE = 0.25  # of an axis; a triangle of it is still a scan
_RARE_SHARE = 0.05
_LONG_AXIS = 128  # a shorter one, such as a filter's, is cheaper to scan than to search


@dataclass(frozen=True)
class Waste:
    """A scan of `index` that takes `steps`, with the loops inside it, for `entries` in operands and results.

    `rare` are the sparse values that are mostly absent there, and the comparisons that are mostly false. If there
    are none, the scan only tests the range of a `gather`.
    """

    index: IndexVar
    rare: tuple[Expr, ...]
    steps: float
    entries: float
    gather: Gather | None = None


def absent_where_false(expr: Expr) -> Expr:
    """The expression if conditions on indices were absent where false, and nothing filled absence with zeros."""

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Apply) or node.constant:
            return node
        if is_index_condition(node):
            return Select(node, node)
        if node.operation == algebra.FILL:
            return node.operands[0]
        if node.operation.keeps_zero or node.operation.signs:  # typing names no operand that can't be absent
            return replace(node, presence_operands=tuple(range(len(node.operands))))
        return node

    return rewrite(expr, rule)


def _rare(site: Site, estimates: Estimates) -> Iterator[Expr]:
    """What is absent or false at nearly all coordinates of a loop."""
    index, outer = site.loop.index, frozenset(site.outer)
    bound = outer | {index}

    def is_rare(where: Formula) -> bool:
        return estimates.chance(where, bound) < _RARE_SHARE * estimates.chance(where, outer)

    for node in nodes(site.body) if estimates.size(index) >= _LONG_AXIS else ():
        if isinstance(node, Access | ScheduledFold) and index in node.free and is_rare(presence(node)):
            yield node
    # Only a condition that makes the body zero counts: beside all pairs of dense operands it saves nothing.
    for leaf in leaves(presence(absent_where_false(site.body))):
        tested = index in leaf.free and bound.issuperset(leaf.free)
        if tested and isinstance(leaf, Condition) and (is_match(leaf.condition) or is_rare(leaf)):
            yield leaf.condition


def _scans_on_condition(site: Site, estimates: Estimates) -> bool:
    """Whether a loop is dense only for a case that ordinary numbers don't meet, which it tests for as it runs."""
    where = presence(site.body)
    optional = (leaf for leaf in leaves(where) if leaf.free and leaf not in required(where))
    return any(estimates.points(leaf, leaf.free) <= 1 for leaf in optional)


def _sure_entries(result: Operand, estimates: Estimates) -> float:
    """A result's entries, or none if a comparison of values picks them, which the estimates take to be always true.

    Zeros that are stored only because a condition on indices is false don't count.
    """
    conditions = (leaf.condition for leaf in leaves(presence(result.definition.expr)) if isinstance(leaf, Condition))
    parts = (part for condition in conditions for part in nodes(condition) if isinstance(part, Apply))
    picked = any(part.operation in algebra.COMPARISONS and accesses(part) for part in parts)
    if result.format.is_dense:
        return estimates.entries(result)
    return 0.0 if picked else estimates.present(absent_where_false(result.definition.expr), result.dims)


def waste_of(plan: Plan) -> Waste | None:
    """The plan's worst scan, if it has one that matters."""
    estimates = plan.model.estimates
    if not estimates.measured:
        return None
    entries = sum(map(estimates.entries, plan.program.tensors))
    entries += sum(_sure_entries(result, estimates) for result in plan.results)
    own_work = sum(launch.work for launch in plan.launches if launch.gather is None)
    tests = {
        launch.stages[0].target: plan.gathers[launch.gather]
        for launch in plan.launches
        if launch.gather is not None and _RARE_SHARE * launch.work > own_work
    }
    found = []
    for stage in plan.stages:
        sites = [site for site in sites_of(stage) if not site.ends_early]
        chains = [(*site.outer, site.loop.index) for site in sites]
        visits = [site.step(plan.model).visits for site in sites]
        for site, chain, own in zip(sites, chains, visits, strict=True):
            steps = max(count for inner, count in zip(chains, visits, strict=True) if inner[: len(chain)] == chain)
            scans = own >= _SCANNED_SHARE * site.entrances(estimates) * estimates.size(site.loop.index)
            matters = steps >= max(_FEWEST_STEPS, _STEPS_PER_ENTRY * entries)
            if matters and stage.target in tests:
                found.append(Waste(site.loop.index, (), steps, entries, tests[stage.target]))
            elif matters and scans and not _scans_on_condition(site, estimates):
                found.append(Waste(site.loop.index, tuple(_rare(site, estimates)), steps, entries))
    return max((waste for waste in found if waste.rare or waste.gather), key=lambda waste: waste.steps, default=None)
