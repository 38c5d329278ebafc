"""Reading an integer expression as a linear combination, and writing one back."""

import collections
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from numsparse.algebra import ADD, MULTIPLY
from numsparse.notation.expr import INT64, UNTYPED, Affine, Apply, Const, Expr, IndexVar, Stride

_Part = tuple[Expr | None, Expr | None]  # what is added, or None for 1; and the stride that multiplies it


def _integer(expr: Expr) -> int | None:
    return int(expr.value) if isinstance(expr, Const) and isinstance(expr.value, int | np.integer) else None


def _product(left: Expr | None, right: Expr | None) -> Expr:
    if left and right:
        return Apply(MULTIPLY, (left, right), UNTYPED if left.dtype is None or right.dtype is None else INT64)
    return left or right or Const(1, INT64)


def _times(scale: int, part: Expr) -> Expr:
    return part if scale == 1 else Apply(MULTIPLY, (Const(scale, INT64), part), INT64)


def total(parts: Sequence[Expr]) -> Expr:
    """The sum of some integers."""
    return functools.reduce(lambda left, right: Apply(ADD, (left, right), INT64), parts or [Const(0, INT64)])


def _parts(expr: Expr, scale: int, stride: Expr | None, any_stride: bool) -> Iterator[tuple[_Part, int]]:
    operation = expr.operation if isinstance(expr, Apply) and (expr.dtype is None or expr.dtype == INT64) else None
    factors = (expr.children, expr.children[::-1]) if operation == MULTIPLY else ()
    if (number := _integer(expr)) is not None:
        yield (None, stride), scale * number
        return
    if operation and operation.signs:
        for operand, sign in zip(expr.children, operation.signs, strict=True):
            yield from _parts(operand, scale * sign, stride, any_stride)
        return
    for factor, rest in factors:
        if (number := _integer(factor)) is not None:
            yield from _parts(rest, scale * number, stride, any_stride)
            return
    for factor, rest in factors:
        if isinstance(factor, Stride) or (any_stride and factor.constant and rest.free):
            found = list(_parts(rest, scale, _product(stride, factor), any_stride))
            if any(isinstance(part, IndexVar) for (part, _), _ in found):
                yield from found
                return
    yield (expr, stride), scale


def as_affine(expr: Expr, minus: Expr | None = None, any_stride: bool = False) -> Affine:
    """An expression, or the difference of two, as a subscript. What is not linear in the indices becomes an atom.

    A coefficient is a number or a `Stride`. With `any_stride` it may be any constant, whose sign is then still open.
    """
    totals: dict[_Part, int] = collections.defaultdict(int)
    for part, scale in (*_parts(expr, 1, None, any_stride), *(_parts(minus, -1, None, any_stride) if minus else ())):
        totals[part] += scale
    constant = totals.pop((None, None), 0)
    uses: dict[IndexVar, list[tuple[Expr | None, int]]] = collections.defaultdict(list)
    atoms, terms, strides = [], [], []
    for (own, stride), scale in totals.items():
        if scale and isinstance(own, IndexVar):
            uses[own].append((stride, scale))
        elif scale:
            atoms.append((_product(stride, own), scale))
    for index in sorted(uses, key=lambda index: (index.name, index.tag)):
        if len(uses[index]) > 1:
            stride, scale = total([_times(scale, _product(stride, None)) for stride, scale in uses[index]]), 1
        else:
            ((stride, scale),) = uses[index]
        if stride and not (any_stride or isinstance(stride, Stride)):
            atoms.append((_product(stride, index), scale))
        else:
            terms.append((index, scale))
            strides += [(index, stride)] if stride else []
    return Affine(tuple(terms), constant, tuple(atoms), tuple(strides))


def as_expr(subscript: Affine) -> Expr:
    terms = [(_product(subscript.stride(index), index), scale) for index, scale in subscript.terms]
    parts = [_times(scale, part) for part, scale in (*terms, *subscript.atoms)]
    return total([*parts, Const(subscript.constant, INT64)] if subscript.constant else parts)
