"""Taking concatenations apart. A reduction is done part by part, in each part's own indices, as if on its own."""

import functools
from collections.abc import Container, Iterator
from dataclasses import dataclass, replace

from numsparse.formats.format import CSR, Dense, Format
from numsparse.notation import expr as e
from numsparse.notation.concatenation import Concatenation, all_as_cases, as_cases
from numsparse.notation.dtypes import never_absent
from numsparse.notation.expr import Access, Expr, IndexVar, Reduce
from numsparse.notation.folds import rename_free
from numsparse.notation.places import placed
from numsparse.notation.program import Definition, stored_as
from numsparse.notation.sweeps import Sweep
from numsparse.transform.reductions import united

Indices = tuple[IndexVar, ...]


def _concatenations(expr: Expr) -> list[Concatenation]:
    """Outer ones first."""
    return [node for node in e.nodes(expr)[::-1] if isinstance(node, Concatenation)]


def _reduces_along(expr: Expr, indices: Indices) -> bool:
    """Whether a reduction or a top-k is needed for each value of one of the indices."""
    return any(isinstance(node, Reduce | e.TopK) and not set(indices).isdisjoint(node.free) for node in e.nodes(expr))


def _is_plain_array(node: Expr) -> bool:
    """Whether a concatenation is as large as dense arrays that it reads, and may be computed wherever."""
    if not isinstance(node, Concatenation):
        return never_absent(node) and not (e.can_raise(node) or any(read.children for read in e.accesses(node)))
    is_read = any(len(read.free) == len(node.free) for read in e.accesses(node))
    return is_read and all(map(_is_plain_array, node.parts))


def _stored(expr: Expr, axes: Indices, format: Format) -> Access:
    return stored_as("part", Definition(format, axes, expr))


@dataclass
class _Splitter:
    tags: Iterator[int]
    empty: Container[str]
    may_store: bool

    def leader(self, expr: Expr, indices: Indices) -> Concatenation | None:
        """The concatenation with the most indices among those along one of these."""
        ranked = {node.over for node in e.nodes(expr) if isinstance(node, e.TopK)}
        found = (node for node in _concatenations(expr) if node.over in indices and node.over not in ranked)
        return max(found, key=lambda node: len(node.free), default=None)

    def pieces(self, expr: Expr, leader: Concatenation) -> Iterator[tuple[Expr, IndexVar]]:
        """An expression within each part of a concatenation, with the index that runs over that part."""
        for number, own in enumerate(leader.owns):
            index, picked = IndexVar(own.name, next(self.tags)), expr
            while node := next((node for node in _concatenations(picked) if node.over is leader.over), None):
                part = rename_free(node.parts[number], {own: index}) if node.owns == leader.owns else as_cases(node)
                picked = e.substitute(picked, {node: part})
            yield placed(picked, leader.over, leader.shifted(index, number)), index

    def with_arrays_stored(self, expr: Expr) -> Expr:
        """A dense concatenation that a reduction reads many times over is joined once."""
        bodies = [node.body for node in e.nodes(expr) if isinstance(node, Reduce) and self.may_store]
        repeated = (node for body in bodies for node in _concatenations(body) if set(node.free) < set(body.free))
        arrays = {own: _stored(own, own.free, Dense.of_rank(len(own.free))) for own in repeated if _is_plain_array(own)}
        return e.substitute(expr, arrays)

    def by_parts(self, expr: Expr, axes: Indices, format: Format) -> Expr:
        """A definition's value as a concatenation of temporaries, where its parts have reductions."""
        leader = self.leader(expr, axes)
        if leader is None:
            return _stored(expr, axes, format) if _reduces_along(expr, axes) else expr
        parts, owns = zip(*self.pieces(expr, leader), strict=True)
        inner = (tuple(own if axis is leader.over else axis for axis in axes) for own in owns)
        return Concatenation(tuple(map(self.by_parts, parts, inner, [format] * len(parts))), owns, leader.over)

    def sums_by_parts(self, node: Expr) -> Expr:
        if isinstance(node, Reduce) and node.operation.ignores_zero and (leader := self.leader(node, node.over)):
            over, sums = tuple(index for index in node.over if index is not leader.over), list[Expr]()
            pieces = list(self.pieces(replace(node, over=over), leader))
            # The sum of an empty part would be a zero that is present, where the whole sum is absent.
            for piece, own in [pair for pair in pieces if pair[1].name not in self.empty] or pieces:
                assert isinstance(piece, Reduce)
                sums.append(
                    self.sums_by_parts(replace(piece, over=(*over, own), initial=None if sums else node.initial))
                )
            return functools.reduce(functools.partial(united, node.operation), sums)
        return node.mapped(self.sums_by_parts) if _concatenations(node) else node


def has_concatenations(expr: Expr) -> bool:
    return bool(_concatenations(expr))


def taken_apart(expr: Expr, of: Definition, tags: Iterator[int], empty: Container[str]) -> Expr:
    """A definition's expression, whose reductions have private indices, without concatenations."""
    splitter = _Splitter(tags, empty, may_store=not isinstance(of.expr, Sweep))
    expr = splitter.with_arrays_stored(expr)
    joined = tuple(x for node in _concatenations(expr) if node.over in of.axes for x in (node.over, *node.owns))
    if splitter.may_store and splitter.leader(expr, of.axes) and _reduces_along(expr, joined):
        expr = splitter.by_parts(expr, of.axes, CSR if of.format.has_fill else of.format)
    expr = splitter.sums_by_parts(expr)
    return all_as_cases(expr)
