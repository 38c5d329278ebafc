"""Reading an integer expression as a linear combination, and writing one back."""

import functools
from collections.abc import Iterator

import numpy as np

from numsparse.algebra import ADD, MULTIPLY
from numsparse.notation.expr import INT64, Affine, Apply, Const, Expr, IndexVar


def _integer(expr: Expr) -> int | None:
    return int(expr.value) if isinstance(expr, Const) and isinstance(expr.value, int | np.integer) else None


def _parts(expr: Expr, scale: int) -> Iterator[tuple[Expr | None, int]]:
    operation = expr.operation if isinstance(expr, Apply) and (expr.dtype is None or expr.dtype == INT64) else None
    numbers = [_integer(child) for child in expr.children]
    if (number := _integer(expr)) is not None:
        yield None, scale * number
    elif operation and operation.signs:
        for operand, sign in zip(expr.children, operation.signs, strict=True):
            yield from _parts(operand, scale * sign)
    elif operation == MULTIPLY and numbers[0] is not None:
        yield from _parts(expr.children[1], scale * numbers[0])
    elif operation == MULTIPLY and numbers[1] is not None:
        yield from _parts(expr.children[0], scale * numbers[1])
    else:
        yield expr, scale


def as_affine(expr: Expr, minus: Expr | None = None) -> Affine:
    """An expression, or the difference of two, as a subscript. What is not linear in the indices becomes an atom."""
    totals: dict[Expr | None, int] = {}
    for part, scale in (*_parts(expr, 1), *(_parts(minus, -1) if minus else ())):
        totals[part] = totals.get(part, 0) + scale
    kept = [(part, scale) for part, scale in totals.items() if part is not None and scale]
    terms = sorted(((x, n) for x, n in kept if isinstance(x, IndexVar)), key=lambda term: (term[0].name, term[0].tag))
    return Affine(tuple(terms), totals.get(None, 0), tuple(pair for pair in kept if not isinstance(pair[0], IndexVar)))


def as_expr(subscript: Affine) -> Expr:
    parts = [
        part if scale == 1 else Apply(MULTIPLY, (Const(scale, INT64), part), INT64)
        for part, scale in (*subscript.terms, *subscript.atoms)
    ]
    if subscript.constant or not parts:
        parts.append(Const(subscript.constant, INT64))
    return functools.reduce(lambda left, right: Apply(ADD, (left, right), INT64), parts)
