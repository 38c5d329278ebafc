"""The sizes that the planner works with: typical ones at decoration, and rounded real ones for a large call."""

import math
from collections.abc import Mapping

from numsparse.notation.program import Program
from numsparse.notation.sizes import SizeRules
from numsparse.plan.estimates import Estimates
from numsparse.storage.packed import Packed

_LONG, _WIDE, _WINDOW, _PER_ROW = 1 << 14, 32, 3, 16
_UNROUNDED = 4096  # sizes up to here are estimated as they are
_SMALL_CALL = 200_000  # points in the whole index space, below which any plan will do


def size_classes(rules: SizeRules) -> dict[str, str]:
    """For each index and axis, the first index that must have its size."""
    names = [*rules.names, *(dim.name for tensor in rules.program.tensors for dim in tensor.dims)]
    leader = {name: name for name in names}
    for read in rules.ties:
        kept, dropped = sorted((leader[read.dim], leader[read.subscript.free[0].name]), key=names.index)
        leader = {name: kept if own == dropped else own for name, own in leader.items()}
    return leader


def typical(program: Program, classes: Mapping[str, str]) -> Estimates:
    """Sparse axes are long, dense-only ones a few dozen wide, and windows small."""
    sizes = dict.fromkeys(classes.values(), _WIDE)
    sparse = [tensor for tensor in program.tensors if not tensor.format.is_dense]
    sizes |= {classes[dim.name]: _LONG for tensor in sparse for dim in tensor.dims}
    axes = {axis for definition in program.definitions() for axis in definition.axes}
    for read in program.reads():
        for subscript, dim in zip(read.subscripts, read.tensor.dims, strict=True):
            if subscript.free and not subscript.bare:
                outer, *window = sorted(subscript.free, key=lambda index: index not in axes)
                sizes |= {classes[index.name]: _WINDOW for index in window}
                sizes |= {classes[outer.name]: _LONG, classes[dim.name]: _LONG}
    sizes |= {classes[axis.name]: _LONG for axis, _ in program.extents}
    sizes |= {classes[name]: size for name, size in program.fixed}
    stored = {}
    for tensor in sparse:
        shape = [sizes[classes[dim.name]] for dim in tensor.dims]
        stored[tensor.name] = min(math.prod(shape) // (2 if len(shape) > 1 else _PER_ROW), _PER_ROW * max(shape))
    return Estimates({name: sizes[leader] for name, leader in classes.items()}, stored)


def is_small(rules: SizeRules, sizes: Mapping[str, int]) -> bool:
    """Whether a call is so small that the typical plan serves it, on one thread."""
    return max(math.prod(max(sizes[name], 1) for name in rules.names), *sizes.values(), 0) <= _SMALL_CALL


def rounded(count: int) -> int:
    """The middle of the power-of-two range that a count lies in."""
    return 3 << count.bit_length() >> 2


def measured(sizes: Mapping[str, int], tensors: Mapping[str, Packed]) -> Estimates:
    """A call's own numbers, rounded so that similar calls share a plan."""
    shifts = {name: (size.bit_length() - 4) * (size > _UNROUNDED) for name, size in sizes.items()}  # to eighths
    near = {name: size >> shifts[name] << shifts[name] for name, size in sizes.items()}
    stored = {}
    for name, tensor in tensors.items():
        if not tensor.format.is_dense:
            share = math.prod(tensor.shape) / max(math.prod(tensor.stored_shape), 1)
            stored[name] = rounded(math.ceil(rounded(len(tensor.values)) * share))
    return Estimates(near, stored, measured=True)
