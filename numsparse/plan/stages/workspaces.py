"""Which workspaces compare each row's pattern with the last one's, as a mesh has several unknowns at each node."""

from dataclasses import replace

from numsparse.algebra import neutral_element
from numsparse.notation import expr as e
from numsparse.notation.presence import Condition, masks_in, presence
from numsparse.plan.nests import LevelPath, ScheduledFold, paths
from numsparse.plan.plan import Stage
from numsparse.plan.search.cost import CostModel
from numsparse.storage.packed import is_compressed_rows


def _deciding_fibre(fold: ScheduledFold) -> LevelPath | None:
    """The fibre whose coordinates, and values if they are flags, are all that a row's pattern takes from outside."""
    own, needed = {loop.index for loop in fold.loops}, masks_in(presence(fold.body))
    varying = [part for part in needed if not own.issuperset(part.free)]
    read = next((part for part in varying if isinstance(part, e.Access)), None)
    if not read or not set(varying) <= {read, Condition(read) if read.dtype == e.BOOL else read}:
        return None
    if read.padded or read.tensor.view or not is_compressed_rows(read.tensor.format):
        return None
    top, fibre = paths(read)
    return fibre if top.subscript.bare in fold.needs and fibre.subscript.bare in own else None


def with_repeating_rows(stage: Stage, model: CostModel) -> Stage:
    estimates = model.estimates

    def rule(node: e.Expr) -> e.Expr:
        if not (isinstance(node, ScheduledFold) and node.row) or node.row.hashed or node.row.distinct:
            return node
        fibre = _deciding_fibre(node) if neutral_element(node.operation, node.dtype) is not None else None
        if fibre and fibre.parent:
            length = estimates.entries(fibre.tensor) / estimates.size(fibre.parent.dim)
            return replace(node, repeats_with=fibre) if length >= model.machine.repeating_fibre else node
        return node

    # A tile fills only part of a row.
    return replace(stage, body=e.rewrite(stage.body, rule)) if estimates.measured and not stage.tilings else stage
