"""Whether a gather leaves its axis, written so that the usual answer, no, costs only a pass over its arrays."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from numsparse import algebra
from numsparse.algebra import Operation
from numsparse.notation import expr as e
from numsparse.notation.affine import as_expr
from numsparse.notation.dtypes import cast
from numsparse.notation.expr import BOOL, Access, Affine, Apply, Const, Expr, IndexVar, Reduce
from numsparse.notation.folds import rename_free
from numsparse.transform.backgrounds import rarely
from numsparse.transform.intervals import Interval, at_corners, hull, outside
from numsparse.transform.reductions import TRUE, combined, filled, masked, operate

_FLOAT = np.dtype(np.float64)
_ZERO, _ONE = Const(0.0, _FLOAT), Const(1.0, _FLOAT)
_EXACT = 2**44  # floats tell integers up to here apart, and their logarithms too


def _over_all(operation: Operation, body: Expr, tags: Iterator[int]) -> Expr:
    names = {index: IndexVar(index.name, next(tags)) for index in body.free}
    return Reduce(operation, rename_free(body, names), tuple(names.values()), dtype=body.dtype)


class _Bounds:
    """Bounds on an integer, from the extremes of its parts with fewer than `rank` indices.

    They hold unless one of the `doubts` is true: a value wraps around, or an operand has the wrong sign.
    """

    def __init__(self, rank: int, tags: Iterator[int]) -> None:
        self.rank, self.tags = rank, tags
        self.doubts: list[Expr] = []

    def of(self, value: Expr) -> Interval | None:
        if value.dtype.kind not in "iu":
            return (_ZERO, _ONE) if value.dtype == BOOL else None
        if found := self._extremes(value) if len(value.free) < self.rank else self._from_operands(value):
            limits = np.iinfo(value.dtype)
            start, stop = float(max(limits.min, -_EXACT)), float(min(limits.max + 1, _EXACT))
            self.doubts.append(outside(found, Const(start, _FLOAT), Const(stop, _FLOAT)))
        return found

    def _extremes(self, value: Expr) -> Interval:
        number = filled(cast(value, _FLOAT))
        if not value.free:
            return number, number
        least, greatest = (_over_all(own, number, self.tags) for own in (algebra.MINIMUM, algebra.MAXIMUM))
        return filled(least), filled(greatest)

    def _at_least(self, least: Expr, value: Expr) -> Interval | None:
        if found := self.of(value):
            self.doubts.append(operate(algebra.LESS, found[0], least))
        return found

    def _from_operands(self, value: Expr) -> Interval | None:
        match value:
            case Access(tensor, subscripts) if tensor.format.is_dense and len(subscripts) < self.rank:
                return hull((_ZERO, *self._extremes(Access(tensor, tuple(map(e.bare, tensor.dims))))))
            case Apply(algebra.FILL | algebra.CAST, (operand,)):
                return self.of(operand)
            case e.Where(_, yes, no) if (first := self.of(yes)) and (last := self.of(no)):
                return hull((*first, *last))
            case Apply(algebra.ABSOLUTE, (operand,)) if first := self.of(operand):
                return _ZERO, operate(algebra.MAXIMUM, operate(algebra.NEGATIVE, first[0]), first[1])
            case Apply(algebra.REMAINDER, (_, divisor)) if last := self._at_least(_ONE, divisor):
                return _ZERO, operate(algebra.SUBTRACT, last[1], _ONE)
            case Apply(algebra.FLOOR_DIVIDE as operation, (left, right)):
                first, last = self.of(left), self._at_least(_ONE, right)
                return first and last and at_corners(operation, (first, last), _FLOAT)
            case Apply(algebra.AND | algebra.OR | algebra.XOR as operation, (left, right)):
                first, last = self._at_least(_ZERO, left), self._at_least(_ZERO, right)
                return first and last and (_ZERO, _most_of_bits(operation, first[1], last[1]))
            case Apply(operation, operands) if operation.monotone and operation.turns_at_zero is None:
                ends = list(filter(None, map(self.of, operands)))
                if len(ends) == len(operands):
                    return at_corners(operation, ends, _FLOAT)
        return None


def _most_of_bits(operation: Operation, left: Expr, right: Expr) -> Expr:
    """The most that a bitwise operation makes of two numbers from 0 up to these."""
    if operation == algebra.AND:
        return operate(algebra.MINIMUM, left, right)
    power = operate(algebra.ADD, operate(algebra.MAXIMUM, left, right), _ONE)
    for name in ("log2", "ceil", "exp2"):
        power = operate(algebra.operation_named(name), power)
    return operate(algebra.SUBTRACT, power, _ONE)


def leaves_axis(subscript: Affine, dim: IndexVar, guards: tuple[Expr, ...], tags: Iterator[int]) -> Expr:
    """A bool scalar: whether a subscript is out of range anywhere that all `guards` hold. No index has `tags` yet."""
    subscript = replace(subscript, atoms=tuple((filled(atom), scale) for atom, scale in subscript.atoms))
    place, size = filled(as_expr(subscript)), e.Size(dim.name)
    leaves = outside((place, place), Const(0, place.dtype), size)
    if any(index not in place.free for guard in guards for index in guard.free):
        # As a mask, it skips the guards' further loops.
        leaves = masked(TRUE, rarely(leaves))
    bounds = _Bounds(len(place.free), tags)
    if len(place.free) > 1 and not e.can_raise(place) and (extremes := bounds.of(place)):
        doubts = e.distinct((*bounds.doubts, outside(extremes, _ZERO, cast(size, _FLOAT))))
        guards = (*guards, rarely(combined(algebra.OR, doubts)))
    return _over_all(algebra.LOGICAL_OR, masked(leaves, *guards), tags)
