"""Gathers along sparse levels as loops over stored coordinates: `A[i, c[j]]` is `A[i, m]` where `m == c[j]`."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import replace

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.affine import as_expr
from numsparse.notation.expr import Absent, Access, Affine, Expr, IndexVar
from numsparse.notation.folds import Fold, operands_of
from numsparse.notation.presence import without
from numsparse.plan.nests import SizeName, paths
from numsparse.transform.reductions import masked, operate


def _is_searched(read: Access, beside: Sequence[Access]) -> bool:
    """Whether a gather makes a read search a sparse level, for more points than the gather has values.

    Where two sparse reads meet only below the gather, their loop may have to come first, over a transposed copy.
    """
    meets = any(
        set(other.free) & set(read.free) and not set(paths(read)[0].subscript.free) & set(other.free)
        for other in beside
    )
    gathers = (path.subscript for path in paths(read) if path.subscript.gathers and (meets or not path.level.full))
    return any(0 < len(gather.free) < len(read.free) for gather in gathers) and not e.can_raise(read)


def _over_coordinates(
    reads: Sequence[Access], fresh: Callable[[IndexVar], IndexVar], size_name: SizeName
) -> tuple[dict[Expr, Expr], list[Expr], tuple[IndexVar, ...]]:
    """Each read with new indices for its gathers, the equalities that tie those to the gathers, and the indices."""
    coordinates: dict[tuple[Affine, str], IndexVar] = {}

    def plain(subscript: Affine, dim: IndexVar) -> Affine:
        if not (subscript.gathers and subscript.free):
            return subscript
        return e.bare(coordinates.setdefault((subscript, size_name(dim)), fresh(dim)))

    moved = {read: replace(read, subscripts=tuple(map(plain, read.subscripts, read.tensor.dims))) for read in reads}
    ties = [operate(algebra.EQUAL, index, as_expr(subscript)) for (subscript, _), index in coordinates.items()]
    return dict(moved.items()), ties, tuple(coordinates.values())


def walking_gathers(node: Expr, fresh: Callable[[IndexVar], IndexVar], size_name: SizeName) -> Expr | None:
    """A fold, or any other expression, that walks the levels which its gathers would search.

    The new loops go around the whole body for the reads that it needs, and around each other read alone.
    """
    body = node.body if isinstance(node, Fold) else node
    direct = operands_of(body)
    sparse = [part for part in direct if isinstance(part, Access) and not part.tensor.format.is_dense]
    reads = [read for read in sparse if _is_searched(read, sparse)]
    if not reads:
        return None
    over_coordinates = functools.partial(_over_coordinates, fresh=fresh, size_name=size_name)
    in_order = isinstance(node, Fold) and node.operation == algebra.FIRST
    needed = [read for read in reads if not in_order and isinstance(without(body, [read], direct), Absent)]
    moved, ties, coordinates = over_coordinates(needed)
    for read in reads:
        if read not in needed:
            own, own_ties, own_coordinates = over_coordinates([read])
            moved[read] = Fold(algebra.ONLY, masked(own[read], *own_ties), own_coordinates)
    body = masked(e.substitute(body, {part: part for part in direct} | moved), *ties)
    if isinstance(node, Fold):
        return replace(node, body=body, over=(*node.over, *coordinates))
    return Fold(algebra.ONLY, body, coordinates) if coordinates else body
