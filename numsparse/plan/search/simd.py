"""Which loops can run in SIMD lanes, and how wide."""

import math

import numpy as np

from numsparse import algebra
from numsparse.ir.statements import VectorHint
from numsparse.notation import expr as e
from numsparse.notation.folds import Fold
from numsparse.plan import precision
from numsparse.plan.nests import ScheduledFold
from numsparse.plan.search.cost import CostModel

EXACT_SIZES = 512  # beyond it, the tail is too small a part of a loop to matter


def _is_float(dtype: np.dtype) -> bool:
    return dtype.kind == "f"


def _runs_in_lanes(node: e.Expr, index: e.IndexVar) -> bool:
    match node:
        case e.Access(tensor, subscripts, padded):
            *outer, last = (subscripts[axis] for axis in tensor.format.order)
            plain = tensor.format.is_dense and not (padded or tensor.view) and tensor.dtype.kind in "fiu"
            return plain and last.coefficient(index) == 1 and not any(index in above.free for above in outer)
        case e.Apply(operation, operands):
            converts = operation == algebra.CAST and isinstance(operands[0], e.Access)
            real = converts or all(_is_float(operand.dtype) for operand in operands)
            own = operation.function or operation in (algebra.BITCAST, algebra.REAL, algebra.IMAG)
            return real and _is_float(node.dtype) and not own
        case e.Select(_, condition) | e.Where(condition):
            return index not in condition.free and _is_float(node.dtype)
        case Fold():
            fills_row = isinstance(node, ScheduledFold) and node.row
            return node.operation == algebra.ADD and _is_float(node.dtype) and not fills_row
    return False


def vectorisable(body: e.Expr, index: e.IndexVar) -> bool:
    """Whether a loop over `index` only does float arithmetic on consecutive elements, with the same control flow."""
    varying = [node for node in e.nodes(body) if index in node.free]
    return bool(varying) and _is_float(body.dtype) and all(_runs_in_lanes(node, index) for node in varying)


def lanes_for(index: e.IndexVar, dtype: np.dtype, model: CostModel) -> VectorHint | None:
    """The tiles for a loop of any size within its bound."""
    machine, bound, itemsize = model.machine, model.facts.bound(index), max(dtype.itemsize, 4)
    if bound == math.inf:
        return VectorHint(machine.any_width_bytes // itemsize)
    if bound < 2:
        return None
    width = machine.tile_bytes // itemsize
    return VectorHint(width, int(bound), machine.whole_tile_bytes // itemsize, bound // width <= precision.BLOCK)


def fittable(lanes: VectorHint | None) -> bool:
    """Whether a loop would gain from code for its exact size."""
    return bool(lanes and not lanes.trips and 0 < lanes.bound <= EXACT_SIZES)
