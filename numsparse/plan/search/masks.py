"""Pushing masks into a fold that is computed apart, so that it never computes what its reader would discard."""

from collections.abc import Iterable

from numsparse.notation import expr as e
from numsparse.notation.folds import Fold
from numsparse.notation.node import per_node
from numsparse.notation.presence import Condition, Mask, Or, leaves, masks_in, presence, required, true_where
from numsparse.notation.sweeps import StateRead
from numsparse.plan.nests import reads_flags
from numsparse.plan.search.cost import direct_nodes


def _is_plain(mask: Mask) -> bool:
    """Whether a mask is cheap enough to test twice, and can be tested beforehand."""
    parts = (part for leaf in leaves(mask) for part in e.nodes(leaf.condition if isinstance(leaf, Condition) else leaf))
    return not any(isinstance(part, Fold | e.TopK | StateRead) or reads_flags(part) for part in parts)


@per_node
def masks_of_folds(expr: e.Expr) -> dict[e.Expr, tuple[Mask, ...]]:
    """For each outermost fold, the masks that must hold wherever its value matters."""
    masks: dict[e.Expr, tuple[Mask, ...]] = {expr: ()}
    for node in reversed(direct_nodes(expr)):
        if not isinstance(node, Fold):
            # A top-k looks at a whole row, whatever is kept of it afterwards.
            around = () if isinstance(node, e.TopK) else (*masks[node], *masks_in(presence(node)))
            for number, child in enumerate(node.children):
                chosen = masks_in(true_where(node.condition)) if isinstance(node, e.Where) and number == 1 else ()
                here = e.distinct((*around, *chosen))
                masks[child] = tuple(leaf for leaf in masks[child] if leaf in here) if child in masks else here
    return {node: tuple(filter(_is_plain, found)) for node, found in masks.items() if isinstance(node, Fold)}


def with_masks(node: Fold, masks: Iterable[Mask]) -> Fold:
    """The fold, skipping the points where a leaf over its free indices fails."""
    body = node.body
    for leaf in masks:
        if isinstance(leaf, Or):
            continue
        if leaf.free and set(leaf.free) <= set(node.free) and leaf not in required(presence(body)):
            body = e.Select(body, leaf.condition if isinstance(leaf, Condition) else e.Stored(leaf))
    return node if body is node.body else Fold(node.operation, body, node.over, node.arg_index)
