"""Which loops can run in SIMD lanes, and how wide."""

import math

from numsparse import algebra
from numsparse.ir.lanes import has_lanes
from numsparse.ir.statements import VectorHint
from numsparse.notation import expr as e
from numsparse.notation.folds import Fold
from numsparse.notation.sweeps import reads_state
from numsparse.plan import precision
from numsparse.plan.nests import paths
from numsparse.plan.search.cost import CostModel
from numsparse.storage.arrays import machine_dtype

EXACT_SIZES = 512  # beyond it, the tail is too small a part of a loop to matter


def _is_consecutive(read: e.Access, index: e.IndexVar) -> bool:
    *outer, last = (read.subscripts[axis] for axis in read.tensor.format.order)
    return last.is_consecutive(index) and not any(index in above.free for above in outer)


def _runs_in_lanes(node: e.Expr, index: e.IndexVar, walked: object, gathers: bool) -> bool:
    match node:
        case e.Access(tensor, _, padded):
            is_plain = tensor.format.is_dense and not (padded or tensor.view)
            return (gathers or _is_consecutive(node, index)) if is_plain else paths(node)[-1] is walked
        case e.Apply(algebra.POWER, (base, e.Const(2))):
            return has_lanes(algebra.SQUARE, [base.dtype], node.dtype)
        case e.Apply(operation, operands):
            return has_lanes(operation, [operand.dtype for operand in operands], node.dtype)
        case Fold():
            return reduces_in_lanes(node) and not node.fills_row
    return isinstance(node, e.Select | e.Where | e.Stored)


def reduces_in_lanes(fold: Fold) -> bool:
    return fold.operation.associative and has_lanes(fold.operation, [fold.dtype] * 2, fold.dtype)


def spreads_over_lanes(fold: Fold) -> bool:
    """Whether the terms of one total can be dealt out to the lanes, of which some may get none."""
    return reduces_in_lanes(fold) and algebra.neutral_element(fold.operation, fold.dtype) is not None


def _varying(body: e.Expr, index: e.IndexVar) -> list[e.Expr]:
    return [node for node in e.nodes(body) if index in node.free]


def vectorisable(body: e.Expr, index: e.IndexVar, walked: object = None, gathers: bool = False) -> bool:
    """Whether the steps of a loop over `index` can share their inner loops, and all that differs has a form in lanes.

    They read the level that is `walked`, and consecutive elements of dense operands, or with `gathers`, any.
    """
    varying = _varying(body, index)
    if reads_state(body):  # such as j < i, which bounds the loop
        varying = [node for node in varying if e.accesses(node)]
    return bool(varying) and all(_runs_in_lanes(node, index, walked, gathers) for node in varying)


def lane_bytes(body: e.Expr, index: e.IndexVar) -> int:
    """The size of the widest value in a lane."""
    return max(machine_dtype(node.dtype).itemsize for node in _varying(body, index))


def lanes_for(body: e.Expr, index: e.IndexVar, model: CostModel) -> VectorHint | None:
    """The tiles for a loop of any size within its bound."""
    machine, bound, itemsize = model.machine, model.facts.bound(index), max(lane_bytes(body, index), 4)
    if bound == math.inf:
        return VectorHint(machine.any_width_bytes // itemsize)
    if bound < 2:
        return None
    width = machine.tile_bytes // itemsize
    return VectorHint(width, int(bound), machine.whole_tile_bytes // itemsize, bound // width <= precision.BLOCK)


def fittable(lanes: VectorHint | None) -> bool:
    """Whether a loop would gain from code for its exact size."""
    return bool(lanes and not lanes.trips and 0 < lanes.bound <= EXACT_SIZES)
