"""Typing the strides in subscripts and comparisons: what the call's sizes and scalars let loops do with them."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from numsparse import algebra
from numsparse.errors import ShapeError
from numsparse.notation.affine import as_affine, as_expr
from numsparse.notation.expr import BOOL, INT64, Affine, Apply, Const, Expr, IndexVar, Size, Stride
from numsparse.notation.show import show

_FLOAT = np.dtype(np.float64)
_FAR = Const(2.0**60, _FLOAT)  # a few such terms can be added without overflow
_ZERO = Const(0, INT64)


def _reach(form: Affine, index: IndexVar, dtype: np.dtype) -> Expr:
    """What an index adds to a form at its last value."""
    last = Apply(algebra.MAXIMUM, (Apply(algebra.SUBTRACT, (Size(index.name), Const(1, INT64)), INT64), _ZERO), INT64)
    factors = form.stride(index) or Const(1, INT64), Const(dict(form.terms)[index], INT64), last
    first, second, third = (Apply(algebra.CAST, (own,), dtype) for own in factors)
    return Apply(algebra.MULTIPLY, (Apply(algebra.MULTIPLY, (first, second), dtype), third), dtype)


@dataclass
class Strides:
    """`holds` says whether a constant condition is true for the call. Before any call, none is."""

    holds: Callable[[Expr], bool]

    def _compares(self, operation: algebra.Operation, left: Expr, right: Expr) -> bool:
        return self.holds(Apply(operation, (left, right), BOOL))

    def _signed(self, form: Affine) -> Affine:
        """The form with positive strides. An index whose stride is zero is left out."""
        terms, strides = dict(form.terms), []
        for index, stride in form.strides:
            is_negative, is_zero = (self._compares(own, stride, _ZERO) for own in (algebra.LESS, algebra.EQUAL))
            if is_negative:
                terms[index], stride = -terms[index], Apply(algebra.NEGATIVE, (stride,), INT64)
            if is_zero:
                del terms[index]
            else:
                strides.append((index, Stride(algebra.FILL, (stride,), INT64)))
        return replace(form, terms=tuple(terms.items()), strides=tuple(strides))

    def _leaves(self, form: Affine, dim: IndexVar) -> bool:
        """Each test is made whatever the others say, so that all calls are asked the same."""
        ends = []
        for end in (algebra.MINIMUM, algebra.MAXIMUM):
            reaches = tuple((Apply(end, (_reach(form, x, INT64), _ZERO), INT64), 1) for x, _ in form.terms)
            ends.append(as_expr(Affine((), form.constant, (*form.atoms, *reaches))))
        return self._compares(algebra.LESS, ends[0], _ZERO) | self._compares(
            algebra.GREATER_EQUAL, ends[1], Size(dim.name)
        )

    def subscript(self, form: Affine, dim: IndexVar, padded: bool) -> Affine:
        """One that can leave its axis becomes a gather, since a condition may keep it inside."""
        signed = self._signed(form)
        if form.strides and not (padded or form.gathers) and self._leaves(form, dim):
            return Affine(atoms=((as_expr(form), 1),))
        return signed

    def side(self, side: Expr) -> Expr:
        """A side of a comparison, so that it can bound a loop, unless it may wrap around."""
        form = as_affine(side, any_stride=True)
        if form.gathers or not form.strides:
            return side
        signed, reaches = self._signed(form), (_reach(form, index, _FLOAT) for index, _ in form.strides)
        is_far = [self._compares(algebra.GREATER, Apply(algebra.ABSOLUTE, (own,), _FLOAT), _FAR) for own in reaches]
        if any(is_far) and all(isinstance(stride, Size) for _, stride in form.strides):
            raise ShapeError(f"{show(side)} goes past 2**60")
        return side if any(is_far) else as_expr(signed)
