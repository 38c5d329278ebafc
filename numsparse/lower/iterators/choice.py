"""Stacking the iterator and wrappers that a stream needs."""

from typing import NamedTuple

from numsparse.ir.values import ONE, ZERO, Value, ceil_div, greatest, least
from numsparse.lower.cursors import Cursors
from numsparse.lower.iterators.base import Iterator
from numsparse.lower.iterators.fibre import Dedup, Fibre, Mirrored, MirroredDedup
from numsparse.lower.iterators.strided import Strided
from numsparse.lower.scope import Scope
from numsparse.notation.expr import IndexVar
from numsparse.plan.nests import LevelPath


class Range(NamedTuple):
    """The values [low, high) of a loop's index, where low <= high, and the index's size."""

    low: Value
    high: Value
    size: Value

    @property
    def limits(self) -> tuple[Value | None, Value | None]:
        """The bounds, or None on a side where the whole index is taken."""
        return None if self.low == ZERO else self.low, None if self.high == self.size else self.high


def _inside_axis(cursors: Cursors, path: LevelPath, index: IndexVar, rest: Value, span: Range) -> tuple[Value, Value]:
    """The part of a range for which the subscript, with the `rest` of it given, stays on the axis."""
    scale, step = path.subscript.coefficient(index), cursors.step(path.subscript, index)
    last = cursors.frame.size(path.dim) - 1
    below, above = (-rest, last - rest) if scale > 0 else (rest - last, rest)
    low = cursors.code.let(cursors.label(path, "lo"), least(greatest(span.low, ceil_div(below, step)), span.high))
    return low, cursors.code.let(cursors.label(path, "hi"), greatest(least(span.high, above // step + 1), low))


def level_iterator(
    cursors: Cursors, path: LevelPath, index: IndexVar, scope: Scope, span: Range, raw: bool
) -> Iterator:
    """The values of `index` in a range for which a level has an entry. A `raw` level repeats what it stores twice."""
    code, view, scale = cursors.code, path.tensor.view, path.subscript.coefficient(index)
    repeats = path.tensor.format.repeats(path.number) and not raw
    backwards = scale * (view[path.axis] if view else 1) < 0
    kind = (MirroredDedup if repeats else Mirrored) if backwards else (Dedup if repeats else Fibre)
    fibre = kind(cursors, path, cursors.above(path, scope))
    if cursors.spans_axis(path) and not view:
        fibre.narrow(*span.limits)
        return fibre
    rest = cursors.affine(path.subscript.without(index), scope, clamped=True)
    # A padded view must not see the entries around it.
    low, high = _inside_axis(cursors, path, index, rest, span) if view and path.padded else span[:2]
    step = (
        (cursors.frame.view(path.tensor, path.axis)[2] if view else ONE) * cursors.stride(path.subscript, index) * scale
    )
    offset = cursors.stored(path, rest)
    if backwards:
        step, offset = -step, -offset
    step, offset = code.let(cursors.label(path, "step"), step), code.let(cursors.label(path, "shift"), offset)
    strided = Strided(code, fibre, step, offset)
    strided.narrow(low, high)
    return strided
