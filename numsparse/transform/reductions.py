"""Rewriting a user's reduction, in which absent points count, into folds that visit present points only."""

import functools
from collections.abc import Container, Iterable
from dataclasses import replace

import numpy as np

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.constants import gives_zero
from numsparse.notation.dtypes import cast
from numsparse.notation.expr import BOOL, INT64, Absent, Apply, Const, Expr, Select, Stored, Where
from numsparse.notation.folds import Fold, Rank, operands_of
from numsparse.notation.node import remembered
from numsparse.notation.presence import (
    ALWAYS,
    NEVER,
    fold_formula,
    implies,
    opposite,
    presence,
    simplified,
    true_where,
)
from numsparse.transform.backgrounds import TRUE, background, equalities_apart, is_match, matches, touched
from numsparse.transform.bounds import equalities
from numsparse.transform.counting import bounds_an_index, conjuncts, excluded_by

_FLOAT = np.dtype(np.float64)
_MOST_EXCLUSIONS = 3  # each doubles the counts to make


class Repeat(Expr):
    """`value` combined with itself `count` times, for a positive count."""

    operation: algebra.Operation
    value: Expr
    count: Expr
    typed_like = "value"
    child_fields = "value", "count"


class Count(Apply):
    """A number of points cast to a float. It is finite and not negative, so zero times it is zero."""


def filled(expr: Expr) -> Expr:
    """The expression with zeros in place of absence."""
    if isinstance(expr, Absent):
        return Const(0, expr.dtype)
    return expr if presence(expr) is ALWAYS else Apply(algebra.FILL, (expr,), expr.dtype)


def operate(operation: algebra.Operation, *operands: Expr) -> Expr:
    """An operation on operands of one dtype. Unless it is a product, it is never absent."""
    return simplified(Apply(operation, operands, BOOL if operation in algebra.COMPARISONS else operands[0].dtype))


def combined(operation: algebra.Operation, operands: Iterable[Expr]) -> Expr:
    """One or more operands of one dtype, combined from the left."""
    return functools.reduce(functools.partial(operate, operation), operands)


def united(operation: algebra.Operation, left: Expr, right: Expr) -> Expr:
    """An operation for which zero is neutral; it is absent where both operands are."""
    return simplified(Apply(operation, (left, right), left.dtype, (0, 1)))


def masked(value: Expr, *conditions: Expr | None) -> Expr:
    for keep in conditions:
        value = value if keep is None or keep is TRUE else simplified(Select(value, keep))
    return value


def only_true(expr: Expr) -> Expr:
    """A bool expression that is absent where it is false."""
    inner = expr.body if isinstance(expr, Fold) and expr.operation == algebra.LOGICAL_OR else expr
    return expr if implies(presence(inner), true_where(inner)) else masked(expr, expr)


def volume(indices: tuple[e.IndexVar, ...], dtype: np.dtype) -> Expr:
    """The number of points of some indices."""
    sizes = [cast(e.Size(index.name), dtype) for index in indices] or [Const(1, dtype)]
    return combined(algebra.MULTIPLY, sizes)


def fold(operation: algebra.Operation, body: Expr, over: tuple[e.IndexVar, ...]) -> Expr:
    """A fold, without loops over indices that the body doesn't use."""
    unused = tuple(index for index in over if index not in body.free)
    if operation == algebra.ADD and body.dtype != BOOL and unused:
        used = tuple(index for index in over if index not in unused)
        return operate(algebra.MULTIPLY, fold(operation, body, used), volume(unused, body.dtype))
    if operation.idempotent:
        over = tuple(index for index in over if index not in unused)
    return simplified(Fold(operation, body, over)) if over else body


def _stored(expr: Expr) -> Expr:
    """Where an expression is present. The factors that always are would only add their indices to it."""
    where = presence(expr)
    return Stored(where if isinstance(where, e.Access) else expr)


def _either(hits: Expr, other: Expr, both: Expr) -> Expr:
    """`both` where both are present, else the one that is."""
    if isinstance(hits, Absent):
        return other
    met = both if presence(other) is ALWAYS else Where(Stored(other), both, hits)
    return met if presence(hits) is ALWAYS else simplified(Where(Stored(hits), met, other))


class _Reduction:
    def __init__(self, node: e.Reduce, empty: Container[str]) -> None:
        self.node, self.empty = node, empty
        self.operation, self.body, self.over, self.where = node.operation, node.body, node.over, node.where
        parts = operands_of(node.body)
        self.varying = [part for part in parts if presence(part) is not ALWAYS and self.varies(part)]
        if not node.operation.ignores_zero:  # in a sum, the planner solves them
            self.body = equalities_apart(node.body)
            self.varying += filter(self.varies, matches(self.body))
        self.background = background(self.body, self.varying)
        mask = true_where(node.where) if node.where else ALWAYS
        self.all_present = implies(mask, presence(node.body))
        sparse_mask = not fold_formula(mask, lambda leaf: not self.is_sparse(leaf), all, any)
        skips = any(self.is_sparse(part) or is_match(part) or self.is_by_label(part) for part in self.varying)
        self.countable = skips and not (sparse_mask or self.varies(self.background))

    def is_sparse(self, leaf: object) -> bool:
        """Whether a leaf lets the reduction's loops skip points."""
        reads = e.accesses(leaf) if isinstance(leaf, Expr) else ()
        return any(not read.tensor.format.is_dense and self.varies(read) for read in reads)

    def is_by_label(self, part: Expr) -> bool:
        """Whether an inner fold is present at only the labels that each of many outer points meets."""
        needed = equalities(presence(part)) if isinstance(part, Fold) and not set(part.free) <= set(self.over) else ()
        return any(self.varies(equality.condition) for equality in needed)

    def varies(self, expr: Expr) -> bool:
        return any(index in self.over for index in expr.free)

    @remembered
    def differs(self) -> Expr:
        """The points at which the body is not just the background."""
        return _stored(self.body) if isinstance(self.background, Absent) else touched(self.varying)

    @remembered
    def visited(self) -> Expr:
        return masked(self.differs, self.where)

    def skipped(self, dtype: np.dtype) -> Expr:
        """How many points are not visited."""
        count = fold(algebra.ADD, Select(Const(1, INT64), self.visited), self.over)
        if self.where is None:
            # A float32 can't hold every count, and the volume of several huge axes would overflow an integer.
            exact = _FLOAT if len(self.over) > 1 and dtype.kind in "fc" else INT64
            return cast(operate(algebra.SUBTRACT, volume(self.over, exact), cast(count, exact)), dtype)
        return cast(operate(algebra.SUBTRACT, self.points(list(conjuncts(self.where))), count), dtype)

    def points(self, conditions: list[Expr]) -> Expr:
        """How many points meet some conditions. A denied equality is counted by the few points that it rules out."""
        for number, condition in enumerate(conditions[:_MOST_EXCLUSIONS]):
            if equality := excluded_by(condition):
                rest = conditions[:number] + conditions[number + 1 :]
                return operate(algebra.SUBTRACT, self.points(rest), self.points([equality, *rest]))
        bounds = [condition for condition in conditions if bounds_an_index(condition)]
        others = [condition for condition in conditions if condition not in bounds]
        one = cast(combined(algebra.AND, others), INT64) if others else Const(1, INT64)
        return expand(e.Reduce(algebra.ADD, masked(one, *bounds), self.over, dtype=INT64), self.empty)

    @property
    def skips_some(self) -> Expr:
        dtype = INT64 if len(self.over) == 1 else _FLOAT
        return operate(algebra.GREATER, self.skipped(dtype), Const(0, dtype))

    def of_skipped(self) -> Expr:
        """The reduction of the points that are not visited, if there are any."""
        operation, value, dtype = self.operation, self.background, self.body.dtype
        if operation == algebra.ADD and dtype != BOOL:
            count = self.skipped(dtype)
            if isinstance(count, Apply) and count.operation == algebra.CAST and dtype.kind == "f":
                count = Count(count.operation, count.operands, dtype, count.presence_operands)
            return operate(algebra.MULTIPLY, value, count)
        if operation.idempotent or (operation == algebra.MULTIPLY and isinstance(value, Absent)):
            return value
        return Repeat(operation, filled(value), self.skipped(INT64))

    def numbering(self) -> Expr:
        def flatten(place: Expr, index: e.IndexVar) -> Expr:
            return operate(algebra.ADD, operate(algebra.MULTIPLY, place, e.Size(index.name)), index)

        first: Expr = self.over[0] if self.over else Const(0, INT64)
        return functools.reduce(flatten, self.over[1:], first)

    def best_place(self) -> Expr:
        operation, place = self.operation, self.numbering()
        if not self.countable:
            return simplified(Fold(operation, masked(filled(self.body), self.where), self.over, place))
        larger = operation == algebra.ARGMAX
        seen, rest = self.visited_values, filled(self.background)
        best = fold(algebra.EXTREME_OF[operation], seen, self.over)
        found = simplified(Fold(operation, seen, self.over, place))
        first = Fold(algebra.FIRST, masked(TRUE, opposite(self.differs), self.where), self.over, place)
        gap = filled(first)
        rest_is_nan, best_is_nan = (operate(algebra.NOT_EQUAL, value, value) for value in (rest, best))
        ties = operate(algebra.OR, operate(algebra.EQUAL, rest, best), operate(algebra.AND, rest_is_nan, best_is_nan))
        wins = operate(algebra.OR, operate(algebra.GREATER if larger else algebra.LESS, rest, best), rest_is_nan)
        both = Where(ties, operate(algebra.MINIMUM, found, gap), Where(wins, gap, found))
        return _either(found, first, both)

    @property
    def visited_values(self) -> Expr:
        if isinstance(self.background, Absent):
            return masked(self.body, self.where)
        return Select(filled(self.body), self.visited)

    def quantile(self, level: Expr) -> Expr:
        """The fold selects among the visited points, and is told how many there are in all."""
        zero = Const(0.0, _FLOAT)
        if not self.countable:
            body = masked(self.body if self.all_present else filled(self.body), self.where)
            return simplified(Fold(self.operation, body, self.over, Rank(level, zero, zero)))
        points = cast(self.points(list(conjuncts(self.where))), _FLOAT) if self.where else volume(self.over, _FLOAT)
        rest = filled(self.background)
        hits = simplified(Fold(self.operation, self.visited_values, self.over, Rank(level, points, cast(rest, _FLOAT))))
        is_fraction = operate(
            algebra.AND, *(operate(algebra.LESS_EQUAL, *own) for own in ((zero, level), (level, Const(1.0, _FLOAT))))
        )
        if level.constant and isinstance(self.background, Absent) and self.where is None:
            return hits
        alone = rest if level.constant else Where(is_fraction, rest, Const(np.nan, rest.dtype))
        return _either(hits, Select(alone, operate(algebra.GREATER, points, zero)), hits)

    def of_all_points(self) -> Expr:
        """The reduction without `initial`; it is absent only where there are no points."""
        if self.operation in algebra.PLACE_REDUCTIONS:
            return self.best_place()
        if isinstance(self.node, e.Quantile):
            return self.quantile(self.node.level)
        if not self.countable:
            body = self.body if self.all_present else filled(self.body)
            return fold(self.operation, masked(body, self.where), self.over)
        hits = fold(self.operation, self.visited_values, self.over)
        rest = Select(filled(self.of_skipped()), self.skips_some)
        return _either(hits, rest, operate(self.operation, hits, rest))

    def of_present_points(self) -> Expr:
        """`of_all_points` for an idempotent operation, absent where all of them are. It reads its fold only once."""
        operation, dtype = self.operation, self.body.dtype
        assert operation.identity
        rest = Where(self.skips_some, Const(0, dtype), Const(operation.identity(dtype), dtype))
        return simplified(Apply(operation, (fold(operation, self.visited_values, self.over), rest), dtype, (0,)))

    def met_present(self) -> Expr | None:
        """Whether a point was present; None if one always is."""
        if self.where is None and presence(self.body) is ALWAYS:
            return None
        return expand(e.Reduce(algebra.LOGICAL_OR, Stored(self.body), self.over, self.where, None, BOOL), self.empty)

    def ignoring_zeros(self, left_out: bool) -> Expr:
        """The reduction for an operation that absent points don't change."""
        if self.countable and not isinstance(self.background, Absent):
            hits = fold(self.operation, Select(self.body, self.visited), self.over)
            rest = masked(self.of_skipped(), self.skips_some)
            if self.operation != algebra.ADD:
                rest = masked(rest, Stored(self.background))
            return united(self.operation, hits, rest)
        # A sparse result stores only True, so `any` may skip the false points.
        body = only_true(self.body) if left_out and self.operation == algebra.LOGICAL_OR else self.body
        return fold(self.operation, masked(body, self.where), self.over)

    def zero_for_zeros(self) -> bool:
        """Whether points that are all absent give zero."""
        if self.operation in algebra.PLACE_REDUCTIONS:
            return self.where is None
        if isinstance(self.node, e.Quantile):
            return self.node.level.constant
        zero, initial = Const(0, self.node.dtype), self.node.initial
        if initial and not (isinstance(initial, Const) and gives_zero(operate(self.operation, zero, initial), {}, {})):
            return False
        return gives_zero(operate(self.operation, zero, zero), {}, {})

    def with_start(self, raw: Expr) -> Expr:
        """`initial` folded into a reduction, where that is present."""
        initial, identity = self.node.initial, self.operation.identity
        neutral = identity and isinstance(initial, Const) and initial.value == identity(self.node.dtype)
        if initial is None or neutral or self.operation in algebra.PLACE_REDUCTIONS:
            return raw
        return masked(filled(operate(self.operation, filled(initial), filled(raw))), Stored(raw))

    def expanded(self, left_out: bool) -> Expr:
        start = self.node.start
        starts_at_zero = isinstance(start, Const) and start.value == 0
        no_points = self.where is not None and true_where(self.where) is NEVER
        if no_points or any(index.name in self.empty for index in self.over):
            return Absent(self.node.dtype) if left_out or starts_at_zero else unless_zero(start, None)
        if self.operation.ignores_zero and starts_at_zero:
            return self.ignoring_zeros(left_out)
        if self.operation.ignores_zero and not (left_out and self.where):
            rest = self.ignoring_zeros(left_out=False)
            total = operate(self.operation, filled(start), filled(rest))
            return total if presence(rest) is ALWAYS else unless_zero(total, Stored(rest))
        points_suffice = left_out or starts_at_zero or self.where is None
        skips_zeros = self.countable and isinstance(self.background, Absent) and not self.all_present
        idempotent = self.operation.idempotent and self.operation.identity
        if skips_zeros and points_suffice and idempotent and self.zero_for_zeros():
            return self.with_start(self.of_present_points())
        value = self.with_start(self.of_all_points())
        if self.all_present and points_suffice:
            return value
        total = value if left_out or self.where is None else _either(value, filled(start), value)
        if self.all_present and isinstance(start, Const):
            return total
        met = self.met_present()
        if met is None:
            return total
        return masked(total, met) if points_suffice and self.zero_for_zeros() else unless_zero(total, met)


def unless_zero(value: Expr, met: Expr | None) -> Expr:
    """A value that is absent where it is zero, except where `met` holds."""
    if isinstance(value, Const) and met is None:
        return value
    nonzero = operate(algebra.NOT_EQUAL, value, Const(0, value.dtype))
    return masked(value, operate(algebra.OR, met, nonzero) if met else nonzero)


def expand(node: e.Reduce, empty: Container[str], left_out: bool = False) -> Expr:
    """A reduction in terms of folds. With `left_out` it is absent over no points, as a sparse result is."""
    reduction = _Reduction(node, empty)
    splits = node.where is None and node.initial is None and node.operation not in algebra.PLACE_REDUCTIONS
    splits &= not isinstance(node, e.Quantile)
    if splits and reduction.varying and not any(index.name in empty for index in node.over):
        # The background may vary along only some of the indices; the others can still be counted.
        outer = tuple(index for index in node.over if index in reduction.background.free)
        inner = replace(node, over=tuple(index for index in node.over if index not in outer))
        if outer and inner.over and _Reduction(inner, empty).countable:
            return expand(replace(node, body=expand(inner, empty), over=outer), empty, left_out)
    return reduction.expanded(left_out)
