"""Other ways to write a fold: factored, distributed, in two passes, or scattered over the stored coordinates."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.affine import as_expr
from numsparse.notation.expr import Absent, Access, Affine, Apply, Const, Expr, IndexVar, Select
from numsparse.notation.folds import Fold, rename_free
from numsparse.notation.presence import ALWAYS, presence, without
from numsparse.plan.nests import SizeName, paths
from numsparse.transform.counting import conjuncts
from numsparse.transform.reductions import combined, filled, fold, masked, operate

Part = tuple[Expr, bool]  # a factor, or (when flagged) a condition


def parts_of(expr: Expr, room: int = 5) -> Iterator[Part]:
    """The factors and conditions of a product. `room` keeps repeated squaring from unfolding."""
    if isinstance(expr, Select):
        yield from parts_of(expr.value, room)
        yield from ((condition, True) for condition in conjuncts(expr.keep))
    elif isinstance(expr, Apply) and expr.operation == algebra.MULTIPLY and room:
        left, right = expr.operands
        shared = expr.depth > 8 and bool(set(e.accesses(left)) & set(e.accesses(right)))
        for operand in expr.operands:
            yield from parts_of(operand, room - shared)
    elif isinstance(expr, Apply) and expr.operation == algebra.NEGATIVE and expr.dtype.kind in "if":
        yield Const(-1, expr.dtype), False
        yield from parts_of(expr.operands[0], room)
    elif isinstance(expr, Apply) and expr.operation == algebra.DIVIDE and expr.operands[1].constant:
        first, *rest = parts_of(expr.operands[0], room)
        yield operate(algebra.DIVIDE, first[0], expr.operands[1]), False
        yield from rest
    else:
        yield expr, False


def product_of(parts: Sequence[Part], like: Expr) -> Expr:
    factors = [part for part, is_condition in parts if not is_condition] or [Const(1, like.dtype)]
    return masked(combined(algebra.MULTIPLY, factors), *(part for part, is_condition in parts if is_condition))


def factorings(node: Fold, is_fast: Callable[[Expr], bool] = lambda _: False) -> list[tuple[Expr, Expr]]:
    """Each way to move one group of summed indices inward, past factors that lack it, with the inner sum.

    If that still spans every index, all that moves out is a multiplication, so it must be one that `is_fast` apart.
    """
    if not node.is_sum:
        return []
    parts = [part for part in parts_of(node.body) if not (isinstance(part[0], Const) and part[0].value == 1)]
    groups: dict[tuple[int, ...], list[IndexVar]] = {}
    for index in node.over:
        groups.setdefault(tuple(n for n, (part, _) in enumerate(parts) if index in part.free), []).append(index)
    found = []
    for users, group in groups.items():
        outside = [part for n, part in enumerate(parts) if n not in users]
        spans_all = {x for n in users for x in parts[n][0].free} >= set(node.body.free)
        if any(not is_condition for _, is_condition in outside):
            inner = fold(algebra.ADD, product_of([parts[n] for n in users], node), tuple(group))
            rest = tuple(index for index in node.over if index not in group)
            if not spans_all or is_fast(inner):
                found.append((fold(algebra.ADD, product_of([*outside, (inner, False)], node), rest), inner))
    return found


def distributed(node: Fold) -> Expr | None:
    """A sum of a sum as two sums, where one side would make the other's loops dense."""
    body = node.body
    if not (node.is_sum and isinstance(body, Apply)):
        return None
    if len(body.operation.signs) < 2:
        return None
    left, right = body.operands
    if set(left.free) == set(right.free) and (presence(left) is ALWAYS) == (presence(right) is ALWAYS):
        return None
    return body.mapped(lambda side: fold(algebra.ADD, side, node.over))


def flattened(node: Fold) -> Fold | None:
    """A sum of a sum as one, if that lets a factor move out."""
    inner = node.body
    if not (isinstance(inner, Fold) and inner.operation == node.operation == algebra.ADD):
        return None
    whole = Fold(algebra.ADD, inner.body, (*node.over, *inner.over))
    return whole if factorings(whole) else None


def in_two_passes(node: Fold, fresh: Callable[[IndexVar], IndexVar]) -> Expr | None:
    """argmax or argmin as the lowest place that has the best value. Unlike one pass, both may go in any order."""
    # The second time, an inner sum might round differently, and a user's function might draw another number.
    repeatable = not any(
        part.operation.function or (isinstance(part, Fold) and part.operation == algebra.ADD)
        for part in e.nodes(node.body)
        if isinstance(part, Apply | Fold)
    )
    if node.operation not in algebra.EXTREME_OF or not (node.arg_index and node.free and repeatable):
        return None
    names = {index: fresh(index) for index in node.over}
    extreme = algebra.EXTREME_OF[node.operation]
    best, value = fold(extreme, rename_free(node.body, names), tuple(names.values())), filled(node.body)
    wins = operate(algebra.OR, operate(algebra.EQUAL, value, best), operate(algebra.NOT_EQUAL, value, value))
    return Fold(algebra.MINIMUM, Select(Select(node.arg_index, e.Stored(node.body)), wins), node.over)


def _is_window(subscript: Affine) -> bool:
    return len(subscript.terms) > 1 and not subscript.gathers


def _scatter_one(
    body: Expr, fresh: Callable[[IndexVar], IndexVar], size_name: SizeName
) -> tuple[Expr, IndexVar, Affine] | None:
    """The body with its innermost window subscript replaced by a new index."""
    direct = e.outermost(body, lambda part: isinstance(part, Access | Fold))
    # A top-k ranks a whole row of its reads, not just the one entry that the new index would name.
    ranked = {read for part in e.nodes(body) if isinstance(part, e.TopK) for read in e.accesses(part)}
    reads = [r for r in direct if isinstance(r, Access) and not r.tensor.format.is_dense and r not in ranked]
    for path in (path for read in reads for path in reversed(paths(read)) if _is_window(path.subscript)):
        wanted = path.subscript, size_name(path.dim)
        axes = {read: list(zip(read.subscripts, map(size_name, read.tensor.dims), strict=True)) for read in reads}
        group = [read for read in reads if wanted in axes[read]]
        if isinstance(without(body, group), Absent):
            coordinate = fresh(path.dim)
            moved = {
                read: replace(read, subscripts=tuple(e.bare(coordinate) if a == wanted else a[0] for a in axes[read]))
                for read in group
            }
            solves = operate(algebra.EQUAL, coordinate, as_expr(path.subscript))
            return Select(e.substitute(body, moved), solves), coordinate, path.subscript
    return None


def scatterings(
    node: Fold, fresh: Callable[[IndexVar], IndexVar], size_name: SizeName
) -> list[tuple[Fold, IndexVar, Affine]]:
    """The fold with compound subscripts replaced by loops over stored coordinates, for which an index is solved.

    Each variant replaces one more level, and comes with its new index and the subscript that this stands for.
    """
    found = []
    while step := _scatter_one(node.body, fresh, size_name):
        body, coordinate, subscript = step
        node = replace(node, body=body, over=(*node.over, coordinate))
        found.append((node, coordinate, subscript))
    return found


def needs_scattering(node: Fold) -> bool:
    """Whether a sparse level of the fold has a window subscript."""
    levels = (path for read in e.accesses(node.body) for path in paths(read))
    return any(not path.level.full and _is_window(path.subscript) for path in levels)
