"""The sizes that the planner works with: typical ones at decoration, and those of its class for a large call."""

import bisect
import math
from collections.abc import Mapping

from numsparse.notation.program import Program
from numsparse.notation.sizes import SizeRules
from numsparse.plan.estimates import Estimates
from numsparse.plan.facts import Facts
from numsparse.runtime.assembly import NARROW_LIMIT
from numsparse.storage.packed import Packed

_LONG, _WIDE, _WINDOW, _PER_ROW = 1 << 14, 32, 3, 16
_SMALL_CALL = 200_000  # points in the whole index space, below which any plan will do
_COARSE = 512, 2048, 8192  # these classes span a factor of four, as their calls are too quick to repay more plans
_LARGE_BOUNDS = (32, 64, 128, *_COARSE, *(1 << bits for bits in range(14, 64)), NARROW_LIMIT)
_BOUNDS = (*range(-1, 5), 8, 16, *sorted(_LARGE_BOUNDS))  # no plan is for -1, the class of a corrupt shape
_WINDOW_BOUNDS = (*range(-1, 17), *sorted(_LARGE_BOUNDS))  # for a program with compound subscripts
ROW_BOUNDS = (0.0, *(2 ** (power + 0.5) for power in range(-64, 64)))  # of the classes of mean row lengths
_WIDEST = 128  # up to here, a class is planned for its bound, as widths tend to be powers of two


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
    places = [pair for read in program.reads() for pair in zip(read.tensor.dims, read.subscripts, strict=True)]
    for axis, subscript in (*places, *program.extents):
        if subscript.strides:
            sizes |= {classes[x.name]: _LONG if subscript.stride(x) else _WINDOW for x, _ in subscript.terms}
            sizes[classes[axis.name]] = _LONG * _WINDOW
    sizes |= {classes[name]: size for name, size in program.fixed}
    stored = {}
    for tensor in sparse:
        shape = [sizes[classes[dim.name]] for dim in tensor.dims]
        stored[tensor.name] = min(math.prod(shape) // (2 if len(shape) > 1 else _PER_ROW), _PER_ROW * max(shape))
    return Estimates({name: sizes[leader] for name, leader in classes.items()}, stored)


def is_small(rules: SizeRules, sizes: Mapping[str, int]) -> bool:
    """Whether a call is so small that the typical plan serves it, on one thread."""
    points = 1
    for name in rules.spanning:
        points *= sizes[name] or 1
    for tensor in rules.program.tensors if points <= _SMALL_CALL else ():  # a few points may be picked from a large one
        if not tensor.format.is_dense:
            points = max(points, math.prod([sizes[dim.name] for dim in tensor.dims]))
    return points <= _SMALL_CALL and max(0, 0, *sizes.values()) <= _SMALL_CALL


def class_bounds(rules: SizeRules) -> tuple[int, ...]:
    """The largest size of each class, ascending."""
    return _WINDOW_BOUNDS if rules.ranged or rules.padded else _BOUNDS


def _usual(bound: int) -> float:
    """The size that stands for a class."""
    return bound if bound <= _WIDEST else bound / 2 if bound <= max(_COARSE) else 0.75 * bound


def entry_count(tensor: Packed) -> float:
    """The stored entries, of which a view is taken to have its share."""
    return len(tensor.values) * math.prod(tensor.shape) / max(math.prod(tensor.stored_shape), 1)


def _row_length(entries: float, rows: int) -> float:
    """The entries for each coordinate of the outermost level, to the nearest power of two."""
    bound = ROW_BOUNDS[bisect.bisect_left(ROW_BOUNDS, entries / (rows or 1))]
    return bound and 2.0 ** math.floor(math.log2(bound))


def facts(rules: SizeRules, sizes: Mapping[str, int]) -> Facts:
    """Small calls share one plan, so it knows only which of their indices are empty."""
    bounds = class_bounds(rules)
    known = sorted((name, bounds[bisect.bisect_left(bounds, size)]) for name, size in sizes.items())
    return Facts(tuple(pair for pair in known if pair[1] == 0) if is_small(rules, sizes) else tuple(known))


def measured(facts: Facts, tensors: Mapping[str, Packed], program: Program) -> Estimates:
    """The numbers of a large call's class, so that similar calls share a plan."""
    sizes, stored = {name: _usual(bound) for name, bound in facts.bounds}, {}
    for operand in program.tensors:
        tensor, shape = tensors[operand.name], [sizes[dim.name] for dim in operand.dims]
        if not tensor.format.is_dense:
            outer = tensor.format.order[0]
            entries = shape[outer] * _row_length(entry_count(tensor), tensor.shape[outer])
            stored[operand.name] = min(entries, math.prod(shape))
    return Estimates(sizes, stored, measured=True)
