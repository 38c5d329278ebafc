"""Finding functions of dense operands that inner loops would compute again and again, such as `exp(x[j])` in SpMV."""

from collections.abc import Iterator

from numsparse.formats.format import MAX_RANK
from numsparse.notation import expr as e
from numsparse.notation.folds import Fold
from numsparse.notation.presence import Formula
from numsparse.plan.nests import ScheduledFold
from numsparse.plan.search.cost import Chain, CostModel, direct_nodes
from numsparse.transform.backgrounds import is_match
from numsparse.transform.counting import bounds_an_index


def _is_tabulable(node: e.Expr, may_raise: bool) -> bool:
    if isinstance(node, e.Access):
        return node.tensor.format.is_dense
    risky = isinstance(node, e.Apply) and node.can_raise
    return not isinstance(node, ScheduledFold | e.TopK) and (may_raise or not risky)


def worth_tabulating(body: e.Expr, where: Formula, chain: Chain, model: CostModel) -> Iterator[e.Expr]:
    """The largest parts of a body that are cheaper to compute once for each value of their indices."""
    machine, estimates, parts = model.machine, model.estimates, direct_nodes(body)
    if all(not isinstance(node, e.Apply) or set(node.free) == set(chain[: len(node.free)]) for node in parts):
        return
    unconditional = not any(isinstance(node, e.Where | e.Select) for node in parts)

    def pays(node: e.Expr) -> bool:
        if not isinstance(node, e.Apply | e.Where) or node.dtype.kind == "b" or not 0 < len(node.free) <= MAX_RANK:
            return False
        own, depth = direct_nodes(node), max(map(chain.index, node.free)) + 1
        each = sum(part.operation.cost for part in own if isinstance(part, e.Apply) and not part.constant)
        is_cheap = depth == len(node.free) or each < machine.worth_a_table
        if is_cheap or not estimates.affordable(estimates.volume(node.free), body):
            return False
        if not all(_is_tabulable(part, unconditional) for part in own):
            return False
        table = estimates.volume(node.free) * (each + 4 * machine.load) + machine.launch
        return estimates.points(where, chain[:depth]) * each > table

    def stays(node: e.Expr) -> bool:
        return isinstance(node, Fold | e.TopK) or bounds_an_index(node) or is_match(node)  # a table would hide it

    yield from (node for node in e.outermost(body, lambda node: stays(node) or pays(node)) if not stays(node))
