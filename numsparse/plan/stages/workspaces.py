"""Which workspaces compare each row's pattern with the last one's, as a mesh has several unknowns at each node."""

from dataclasses import replace

from numsparse.algebra import neutral_element
from numsparse.notation import expr as e
from numsparse.notation.presence import masks_in, presence
from numsparse.plan.nests import LevelPath, ScheduledFold, paths
from numsparse.plan.plan import Stage
from numsparse.plan.search.cost import CostModel
from numsparse.storage.packed import is_compressed_rows


def _deciding_fibre(fold: ScheduledFold) -> LevelPath | None:
    """The fibre whose coordinates are all that the pattern of a row takes from the loops around."""
    own, needed = {loop.index for loop in fold.loops}, masks_in(presence(fold.body))
    reads = [leaf for leaf in needed if isinstance(leaf, e.Access) and not leaf.tensor.format.has_fill]
    varying = [read for read in reads if not own.issuperset(read.free)]
    if len(reads) < len(needed) or len(varying) != 1:
        return None
    (read,) = varying
    if read.padded or read.tensor.view or not is_compressed_rows(read.tensor.format):
        return None
    top, fibre = paths(read)
    return fibre if top.subscript.bare and top.subscript.bare not in own and fibre.subscript.bare in own else None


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
