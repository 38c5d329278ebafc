"""Reducing once for each key, where a fold depends on an index only through a label or a gathered subscript."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.affine import as_expr
from numsparse.notation.expr import INT64, Access, Const, Expr, IndexVar
from numsparse.notation.folds import Fold, operands_of
from numsparse.notation.presence import without
from numsparse.plan.nests import SizeName
from numsparse.plan.search.rewrites import parts_of, product_of
from numsparse.transform.backgrounds import Rare, compares_labels, rarely
from numsparse.transform.intervals import outside
from numsparse.transform.reductions import filled, fold, masked, operate, united

_ONE = Const(1, INT64)


def _through(node: Fold, body: Expr, key: Expr, number: IndexVar) -> Expr | None:
    """A fold in which `number` stands for `key` in the body, with an inner one that lacks the key's indices."""
    solves = operate(algebra.EQUAL, number, key)
    if not node.is_sum:
        apart = set(key.free).isdisjoint((*body.free, *node.over))
        return Fold(algebra.ONLY, masked(replace(node, body=body), solves), (number,)) if apart else None
    parts = list(parts_of(body))
    outer = [part for part in parts if not set(key.free).isdisjoint(part[0].free)]
    inside = [part for part in parts if part not in outer]
    around = {*key.free, *(index for part, _ in outer for index in part.free)}
    own = tuple(index for index in node.over if index not in around)
    if not any(number in part.free and not set(own).isdisjoint(part.free) for part, _ in inside):
        return None
    inner = fold(algebra.ADD, product_of(inside, node), own)
    body = masked(product_of([*outer, (inner, False)], node), solves)
    return Fold(algebra.ADD, body, (*(index for index in node.over if index in around), number))


def _with_rest(tabled: Expr | None, node: Fold, body: Expr, key: Expr, number: IndexVar) -> Expr | None:
    """A look-up, with the fold of `body` for the keys that are no value of `number`."""
    if tabled is None or isinstance(body, e.Absent):
        return tabled
    rest = replace(node, body=masked(body, rarely(outside((key, key), Const(0, INT64), e.Size(number.name)))))
    return united(algebra.ADD, tabled, rest) if node.is_sum else e.Where(e.Stored(tabled), tabled, rest)


def _by_subscripts(node: Fold, fresh: Callable[[IndexVar], IndexVar], size_name: SizeName) -> Iterator[Expr | None]:
    for read in operands_of(node.body):
        if not (isinstance(read, Access) and read.tensor.format.is_dense):
            continue
        axes = list(zip(read.subscripts, read.tensor.dims, strict=True))
        gathered = [(own, dim) for own, dim in axes if not (own.bare and size_name(own.bare) == size_name(dim))]
        if len(axes) > 1 and gathered and all(own.gathers for own, _ in gathered):
            subscript, dim = gathered[0]
            number = fresh(dim)
            whole = tuple(e.bare(number) if axis == gathered[0] else axis[0] for axis in axes)
            body = e.substitute(node.body, {read: replace(read, subscripts=whole, padded=len(gathered) > 1)})
            key = filled(as_expr(subscript))
            yield _with_rest(_through(node, body, key, number), node, without(node.body, [read]), key, number)


def _by_labels(node: Fold, fresh: Callable[[IndexVar], IndexVar]) -> Iterator[Expr | None]:
    """Labels from -1 up to about the number of things labelled go through a table. Others are compared as written."""
    for match, is_condition in parts_of(node.body):
        if not (is_condition and compares_labels(match)) or any(side.dtype != INT64 for side in match.children):
            continue
        key, label = sorted(map(filled, match.children), key=lambda side: set(side.free) <= set(node.over))
        key, label, number = operate(algebra.ADD, key, _ONE), operate(algebra.ADD, label, _ONE), fresh(label.free[0])
        tabled = _through(node, e.substitute(node.body, {match: operate(algebra.EQUAL, label, number)}), key, number)
        yield _with_rest(tabled, node, node.body, key, number)


def by_keys(node: Fold, fresh: Callable[[IndexVar], IndexVar], size_name: SizeName) -> list[Expr]:
    """The fold as a look-up in a table, for its first key if it has any."""
    if node.operation in (algebra.FIRST, algebra.ONLY) or e.can_raise(node):
        return []
    if any(isinstance(part, Rare) for part, _ in parts_of(node.body)):  # what a table has left over
        return []
    return list(filter(None, (*_by_labels(node, fresh), *_by_subscripts(node, fresh, size_name))))[:1]
