"""Sums that BLAS can compute: writing one as a product of two dense sides, and seeing those as matrices."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.expr import Access, Apply, Expr
from numsparse.notation.folds import Fold
from numsparse.notation.presence import ALWAYS, presence
from numsparse.plan import precision
from numsparse.plan.nests import paths
from numsparse.plan.search.cost import Chain, CostModel
from numsparse.plan.search.rewrites import parts_of
from numsparse.transform.reductions import TRUE, combined, filled, fold, masked, operate


class DenseProduct(Fold):
    """A sum of the product of two sides that are never absent. It is always computed apart, by BLAS."""

    def order(self, wanted: Chain) -> Chain:
        """The free indices as a stack of matrices would store them, and otherwise as in `wanted`."""
        left, right = (set(side.free) for side in self.body.children)
        own = [index for index in wanted if index in self.free]
        stacked = [index for index in own if index in left & right]
        last = next(index for index in reversed(own) if index not in stacked)
        columns = [index for index in own if index not in stacked and (index in left) == (last in left)]
        return (*stacked, *(index for index in own if index not in (*stacked, *columns)), *columns)


@dataclass(frozen=True)
class Matrices:
    """`left` is rows by terms and `right` is terms by columns, at each value of the `stacked` indices.

    Each of the three is one index, or several that lie together in memory. BLAS adds `block` terms in a row, or all.
    """

    left: Expr
    right: Expr
    stacked: Chain
    rows: Chain
    terms: Chain
    columns: Chain
    block: int

    @property
    def order(self) -> Chain:
        return *self.stacked, *self.rows, *self.terms, *self.columns


def _any_present(expr: Expr, model: CostModel) -> Expr:
    """A condition for where a factor is present, without the indices that only its dense operands have."""
    partial = [child for child in expr.children if presence(child) is not ALWAYS]
    if isinstance(expr, Fold):
        inner = _any_present(expr.body, model)
        over = tuple(index for index in expr.over if index in inner.free)
        return e.Stored(Fold(algebra.LOGICAL_OR, inner, over)) if over else inner
    if isinstance(expr, Access) and expr.tensor.format.is_dense:
        # A gather, or a padded read: an index that spans its axis never leaves it.
        whole = {path.axis for path in paths(expr) if path.whole_index(model.size_name)}
        subscripts = tuple(e.Affine() if axis in whole else own for axis, own in enumerate(expr.subscripts))
        return e.Stored(replace(expr, subscripts=subscripts))
    if isinstance(expr, Apply) and expr.operation == algebra.MULTIPLY:
        return combined(algebra.AND, (_any_present(child, model) for child in partial))
    same = next((child for child in partial if presence(child) is presence(expr)), None)
    return _any_present(same, model) if same else e.Stored(expr)


def _is_run(group: Chain, order: Chain) -> bool:
    start = order.index(group[0])
    return order[start : start + len(group)] == group


class Products:
    """The dense products of one program. None takes a temporary of more than `room` cells."""

    def __init__(self, model: CostModel, room: float) -> None:
        self.model, self.estimates, options = model, model.estimates, model.options
        is_free = options.loop_order == options.parallel == "auto" and not (options.tile or options.grid)
        self.allowed = is_free and self.estimates.measured  # loops finish a small call before BLAS has started
        self.room = room

    def cells(self, expr: Expr) -> float:
        return self.estimates.volume(expr.free)

    def can_take(self, node: Expr) -> bool:
        return isinstance(node, Fold) and bool(self.variants(node))

    def variants(self, node: Fold) -> list[Expr]:
        """A sum as a `DenseProduct`, with the factors that lack its indices applied afterwards, or else first."""
        if not (self.allowed and node.operation == algebra.ADD and node.dtype.char in "fdFD" and len(node.free) > 1):
            return []
        parts, summed = list(parts_of(node.body)), set(node.over)
        conditions = [part for part, is_condition in parts if is_condition]
        inside = [part for part, is_condition in parts if not is_condition and summed.intersection(part.free)]
        outside = [part for part, is_condition in parts if not is_condition and summed.isdisjoint(part.free)]
        # A side has zeros where it is absent, and 0 * inf is NaN, so whole rows of the product are then masked.
        conditions += [_any_present(part, self.model) for part in inside if presence(part) is not ALWAYS]
        if len(inside) < 2:
            return []
        on_terms = [condition for condition in conditions if summed.intersection(condition.free)]
        if on_terms:
            kept = masked(TRUE, *on_terms)
            conditions = [own for own in conditions if own not in on_terms]
            conditions.append(e.Stored(fold(algebra.LOGICAL_OR, kept, node.over)))
        dense = [part for part in outside if presence(part) is ALWAYS]
        found = []
        for first in e.distinct(((), tuple(dense))):
            if product := self._product(inside, first, on_terms, node.over):
                factors = [product, *(part for part in outside if part not in first)]
                found.append(masked(combined(algebra.MULTIPLY, factors), *conditions))
        return found

    def _product(
        self, factors: Sequence[Expr], scales: Sequence[Expr], masks: Sequence[Expr], over: Chain
    ) -> DenseProduct | None:
        """The largest factor is one side, and what has other indices is the other. The rest joins the smaller.

        Both sides get zeros for the terms that `masks` leave out.
        """
        spans = [set(max(factors, key=self.cells).free)]
        spans.append({index for part in factors if not spans[0].issuperset(part.free) for index in part.free})
        spans.sort(key=self.estimates.volume)
        sides: tuple[list[Expr], list[Expr]] = [], []
        for part in (*factors, *scales):
            homes = [side for side, span in zip(sides, spans, strict=True) if span.issuperset(part.free)]
            if not homes:
                return None
            homes[0].append(part)
        common = spans[0] & spans[1]
        if common in spans or not common.issuperset((*over, *(index for mask in masks for index in mask.free))):
            return None
        small, large = (filled(masked(combined(algebra.MULTIPLY, side), *masks)) for side in sides)
        product = DenseProduct(algebra.ADD, operate(algebra.MULTIPLY, large, small), over)
        # The sides and the product are computed everywhere, even where a mask around the sum would spare them.
        fits = max(map(self.cells, (small, large, product))) <= self.room
        return product if fits and not e.can_raise(product) else None

    def matrices(self, node: DenseProduct, axes: Chain) -> Matrices | None:
        """The product as matrices, if a target with its axes in this order is a stack of them."""
        large, small = node.body.children
        left, right = (large, small) if axes[-1] in small.free else (small, large)
        runs = [
            (sides, tuple(run)) for sides, run in itertools.groupby(axes, lambda x: (x in left.free, x in right.free))
        ]
        if runs[-1][0] != (False, True):
            return None
        rows, columns = dict(runs)[True, False], runs[-1][1]
        stacked = tuple(index for index in axes if index not in (*rows, *columns))
        terms = tuple(index for index in self._layout(large) or large.free if index in node.over)
        block = precision.matrix_block(node.dtype)
        return Matrices(left, right, stacked, rows, terms, columns, block)

    def _layout(self, side: Expr) -> Chain:
        """The indices of a read of a whole array, in the order of its levels; nothing for any other expression."""
        if not isinstance(side, Access) or side.tensor.view:
            return ()
        order = e.distinct(filter(None, (path.whole_index(self.model.size_name) for path in paths(side))))
        return order if len(order) == len(side.subscripts) else ()

    def to_store(self, matrices: Matrices) -> Iterator[tuple[Expr, Chain]]:
        """Each side that BLAS can't read in place, with an order of its indices in which it could."""
        for side, own in ((matrices.left, matrices.rows), (matrices.right, matrices.columns)):
            order, groups = self._layout(side), (own, matrices.terms)
            if not (order and order[-1] not in matrices.stacked and all(_is_run(group, order) for group in groups)):
                first, second = groups if side.free[-1] not in own or side.free[0] in own else groups[::-1]
                yield side, (*(index for index in matrices.stacked if index in side.free), *first, *second)

    def cost(self, matrices: Matrices) -> float:
        machine, dtype = self.model.machine, matrices.left.dtype
        groups = matrices.stacked, matrices.rows, matrices.terms, matrices.columns
        count, rows, terms, columns = map(self.estimates.volume, groups)
        arithmetic = rows * terms * columns * machine.blas_term * (2 if dtype.kind == "c" else 1)
        memory = (rows + columns) * terms * machine.blas_read + rows * columns * machine.blas_write
        return machine.blas_start + count * (machine.blas_matrix + (arithmetic + memory) * dtype.itemsize / 8)
