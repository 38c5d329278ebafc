"""Reductions that cross blocks. Each block reduces its own points, and the same reduction combines the results.

Partial results are stacked along a new index, so each level of the tree is again a reduction in index notation, and
means what it does in one piece.
"""

import enum
from dataclasses import replace

import dask.array as da
import numpy as np

from numsparse import algebra
from numsparse.dask.layers import edges_of, grouped
from numsparse.dask.stages import BlockSource, Grid, Job, is_cut, length_of, stage, start_of
from numsparse.formats.format import Dense, Sparse
from numsparse.frontend.traced import Traced
from numsparse.notation import expr as e
from numsparse.notation.constants import at_zeros, gives_zero
from numsparse.notation.dtypes import never_absent
from numsparse.notation.origin import auxiliary
from numsparse.notation.program import Definition
from numsparse.notation.show import show_indices
from numsparse.transform.counting import conjuncts
from numsparse.transform.reductions import combined

_UNIT = e.IndexVar(auxiliary("unit", 0))  # the one axis of a scalar that can be absent
_NOWHERE = np.iinfo(np.int64).max


class _Stake(enum.IntEnum):
    """What depends on where a value is absent, and not just zero."""

    NOTHING = 0
    PATTERN = 1
    VALUES = 2


def _with_false(flags: e.Expr) -> e.Expr:
    """A sparse bool would drop False."""
    return e.Apply(algebra.CAST, (flags,), np.dtype(np.uint8))


def _partial(node: e.Reduce) -> e.Expr:
    """A function with no identity of its own starts from the user's; any other `initial` counts once, at the end."""
    return replace(node, initial=None if node.operation.identity else node.initial)


def _global_place(local: Traced, over: tuple[e.IndexVar, ...]) -> Traced:
    """A flat place within a block as one in the whole space of `over`."""
    outer, last = over[:-1], over[-1]
    if outer:
        length = Traced(length_of(last))
        local = _global_place(local // length, outer) * Traced(e.Size(last.name)) + local % length
    return local + Traced(start_of(last))


class Splitter:
    """Rewrites one definition so that no reduction in it crosses a block. It adds indices to `grid`.

    A `mask` holds wherever the value is needed.
    """

    def __init__(self, job: Job, grid: Grid, definition: Definition) -> None:
        self.job, self.grid, self.definition = job, grid, definition
        grid[_UNIT.name] = (0, 1)
        self._known = {name: value for name, value in job.scalars.items() if not isinstance(value, da.Array)}
        self._done: dict[tuple[e.Expr, _Stake, e.Expr | None], e.Expr] = {}

    def split(self) -> Definition:
        expr = self._visit(self.definition.expr, _Stake.NOTHING if self.definition.format.is_dense else _Stake.PATTERN)
        return replace(self.definition, expr=expr)

    def _crosses(self, node: e.Expr) -> bool:
        if isinstance(node, e.TopK) and is_cut(self.grid, node.over):
            raise TypeError(
                f"ns.topk can't run in blocks of {node.over.name}, since it ranks all entries along that index; pass "
                "each axis that it subscripts in one chunk"
            )
        if isinstance(node, e.Quantile) and is_cut(self.grid, *node.over):
            raise TypeError(
                f"a median or quantile can't run in blocks of {show_indices(node.over)}, since it ranks all values "
                "there; pass each axis that it is over in one chunk"
            )
        # With an index of size 0 there are no points, so one block gives the result.
        has_points = all(self.grid[index.name][-1] for index in node.binds)
        return isinstance(node, e.Reduce) and has_points and is_cut(self.grid, *node.over)

    def _is_local(self, node: e.Expr) -> bool:
        return not any(map(self._crosses, e.nodes(node)))

    def _visit(self, node: e.Expr, stake: _Stake, mask: e.Expr | None = None) -> e.Expr:
        key = node, stake, mask
        if key not in self._done:
            self._done[key] = node if self._is_local(node) else self._rewritten(node, stake, mask)
        return self._done[key]

    def _rewritten(self, node: e.Expr, stake: _Stake, mask: e.Expr | None) -> e.Expr:
        if isinstance(node, e.Apply):
            mask = self._sparse_factor(node) or mask
            stake = _Stake.VALUES if self._tells_absent_from_zero(node) else stake
            return node.mapped(lambda operand: self._visit(operand, stake, mask))
        if isinstance(node, e.Select):
            keep = self._visit(node.keep, _Stake.NOTHING)
            return e.Select(self._visit(node.value, stake, keep), keep)
        below = _Stake.VALUES if isinstance(node, e.Stored | e.TopK) else stake
        inner = node.mapped(lambda child: self._visit(child, below))
        if not (isinstance(node, e.Reduce) and isinstance(inner, e.Reduce) and self._crosses(node)):
            return inner
        typed = self.job.typing.visit(node)
        is_root = node is self.definition.expr
        if node.operation in algebra.PLACE_REDUCTIONS:
            return self._place(inner, typed.children[0].dtype, stake, is_root)
        if not (mask and len(node.free) > 1 and set(mask.free) <= set(node.free)):
            mask = None
        is_full = never_absent(typed.children[0]) and not node.where
        dense = not mask and (is_full or (not stake and (is_root or len(node.free) < 2)))
        inner = replace(inner, dtype=typed.dtype)
        if stake is _Stake.VALUES and not dense:
            return self._fold_with_empty(node, inner, mask)
        return self._fold(inner, dense, mask)

    def _fold_with_empty(self, node: e.Reduce, inner: e.Reduce, mask: e.Expr | None) -> e.Expr:
        """A reduction whose zero of no points must be present. Its last level is masked as the whole of it is."""
        partial = _partial(inner)
        conditions = [node.where] if node.where else []
        if node.where and self.job.typing.visit(node.where).dtype == e.BOOL:
            conditions = list(conjuncts(node.where))
        varying = [condition for condition in conditions if not set(condition.free).isdisjoint(node.over)]
        met = self._met(combined(algebra.AND, varying), node.over) if varying else None
        if met and mask and set(mask.free) <= set(met.free):
            met = e.Select(met, mask)
        last = self._tree(inner, e.Select(partial, mask) if mask else partial, met, False, keeps_false=True)
        rest = [self._visit(condition, _Stake.VALUES) for condition in conditions if condition not in varying]
        rest += [e.Apply(algebra.CAST, (last.where,), e.BOOL)] if last.where else []
        last = replace(last, where=combined(algebra.AND, rest) if rest else None)
        if not any(isinstance(part, e.Reduce) and part.where for part in e.nodes(node.body)):
            return last
        # Sparse partial results leave out the zeros of the reductions inside them.
        stored = e.Reduce(algebra.LOGICAL_OR, e.Stored(inner.body), inner.over, inner.where, None, e.BOOL)
        return e.Where(self._fold(stored, len(node.free) < 2, mask), e.Apply(algebra.FILL, (last,)), last)

    def _met(self, where: e.Expr, over: tuple[e.IndexVar, ...]) -> e.Expr:
        """Whether a block has a point that `where` admits; absent if `where` is absent throughout."""
        local = self._visit(where, _Stake.VALUES)
        if not never_absent(self.job.typing.visit(where)):
            return e.Reduce(algebra.LOGICAL_OR, local, over)
        # A sum of absent values is present only over no points, which the planner finds without a search.
        absent = e.Where(e.Const(True), e.Const(0), e.Const(0))
        return e.Apply(algebra.LOGICAL_NOT, (e.Stored(e.Reduce(algebra.ADD, absent, over, local)),))

    def _sparse_factor(self, node: e.Apply) -> e.Expr | None:
        """Where a product can be present. It keeps `S * sum(U * V)` to the entries of `S`."""
        for factor in node.operands if node.operation.absence is algebra.Absence.EITHER else ():
            if self._is_local(factor) and not never_absent(self.job.typing.visit(factor)):
                return e.Stored(factor)
        return None

    def _tells_absent_from_zero(self, node: e.Apply) -> bool:
        """Absent times NaN is absent, so a product tells, unless the other factor is known to be harmless."""
        if not node.operation.needs:
            return False
        varying = sum(not operand.constant for operand in node.operands)
        return varying > 1 or not gives_zero(at_zeros(self.job.typing.visit(node)), self._known, self.job.sizes)

    def _fold(self, node: e.Reduce, dense: bool, mask: e.Expr | None = None) -> e.Expr:
        """A typed reduction as the last level of its tree."""
        partial = _partial(node)
        # In a sparse partial result, a block with no points would look like one with only zeros.
        needs_met = not dense and (node.initial or not node.operation.ignores_zero)
        met = e.Reduce(algebra.LOGICAL_OR, node.where, node.over) if node.where and needs_met else None
        return self._tree(node, e.Select(partial, mask) if mask else partial, met, dense)

    def _tree(
        self, node: e.Reduce, partial: e.Expr, met: e.Expr | None, dense: bool, keeps_false: bool = False
    ) -> e.Reduce:
        """Combine each block's `partial`, where it has `met` a point, with the operation of `node`."""
        number, over = next(self.job.serial), node.over
        block = e.IndexVar(auxiliary("block", number))
        while True:
            if node.dtype == e.BOOL and not dense:
                partial = _with_false(partial)
            body = self._stacked(f"parts{number}", partial, over, block, dense)
            met = _with_false(met) if met and keeps_false else met
            where = met and self._stacked(f"met{number}", met, over, block, len(met.free) < 2 and not keeps_false)
            self.grid[block.name] = edges_of(self.job.sources[body.tensor].value)[0]
            level = replace(node, body=body, over=(block,), where=where)
            if not is_cut(self.grid, block):
                return level
            partial = _partial(level)
            met, over = where and e.Reduce(algebra.LOGICAL_OR, where, (block,)), (block,)
            number = next(self.job.serial)

    def _stacked(
        self, name: str, partial: e.Expr, over: tuple[e.IndexVar, ...], block: e.IndexVar, dense: bool
    ) -> e.Access:
        """A read of the partial results, in which `block` stands for the blocks of `over`."""
        axes = tuple(index for index in e.distinct((*self.definition.axes, *partial.free)) if index in partial.free)
        subscripts = tuple(map(e.bare, (block, *axes)))
        if not (axes or dense):
            axes, subscripts = (_UNIT,), (*subscripts, e.Affine())
        format = Dense if dense else Sparse
        parts = stage(self.job, self.grid, Definition(format, axes, partial), over)
        tensor = e.Operand(name, (block, *axes), format)
        self.job.sources[tensor] = BlockSource(grouped(parts, len(over)), format)
        return e.Access(tensor, subscripts)

    def _place(self, node: e.Reduce, dtype: np.dtype, stake: _Stake, is_root: bool) -> e.Expr:
        """`argmax` or `argmin`: the lowest place that any block with the best value offers."""
        own_best = e.Reduce(algebra.EXTREME_OF[node.operation], node.body, node.over, node.where, None, dtype)
        top, best = Traced(own_best), Traced(self._fold(own_best, True))
        local = Traced(replace(node, initial=None))
        wins = (local >= 0) & ((top == best) | (top != top))
        offer = e.Where(wins.expr, _global_place(local, node.over).expr, e.Const(_NOWHERE))
        first = self._tree(e.Reduce(algebra.MINIMUM, offer, node.over, None, None, e.INT64), offer, None, True)
        found = Traced(first) != _NOWHERE
        place = e.Where(found.expr, first, e.Apply(algebra.CAST, (node.initial or e.Const(-1),), e.INT64))
        if not stake:
            return place
        any_stored = e.Reduce(algebra.LOGICAL_OR, e.Stored(node.body), node.over, node.where, None, e.BOOL)
        present = (Traced(place) != 0) | Traced(self._fold(any_stored, True))
        if node.where and node.initial and stake is _Stake.VALUES:
            has_mask = e.Reduce(algebra.LOGICAL_OR, e.Stored(node.where), node.over, dtype=e.BOOL)
            present |= ~found & Traced(self._fold(has_mask, True))
        return e.Select(place, (present & found if is_root else present).expr)
