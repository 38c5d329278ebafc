"""Multiplying out a sum that visits absent points, into sums that factor and corrections at the stored entries.

`sum((A - mu) * X)` becomes `sum(A * X) - sum(mu * X)`. A function that can't be multiplied out is split in the same
way: `f(A)` is `f(0)` everywhere, plus `f(A) - f(0)` where A is stored.

Integers wrap alike in both forms. Floats agree only while they are finite, and no product is dropped, not even one
with zero: so a total that is not finite shows each infinity or NaN that counted, and stops the call.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.dtypes import cast
from numsparse.notation.expr import BOOL, Absent, Apply, Const, Expr, IndexVar, Select
from numsparse.notation.folds import Fold, rename_free
from numsparse.notation.presence import (
    ALWAYS,
    NEVER,
    Condition,
    Formula,
    Leaf,
    fold_formula,
    implies,
    presence,
    some_of,
    true_where,
)
from numsparse.plan.nests import ScheduledFold
from numsparse.plan.precision import total_dtype
from numsparse.plan.search.cost import Chain, CostModel
from numsparse.transform.backgrounds import background, equalities_apart, is_index_condition, is_match, touched
from numsparse.transform.counting import conjuncts
from numsparse.transform.intervals import interval
from numsparse.transform.reductions import combined, filled, fold, masked, operate

_MOST_TERMS = 24
_HIGHEST_POWER = 4


class _Term(NamedTuple):
    """A product, where all its conditions hold, a whole number of times."""

    factors: tuple[Expr, ...]
    conditions: tuple[Expr, ...] = ()
    times: int = 1


class _TooManyTermsError(Exception):
    pass


def _collected(terms: Iterable[_Term]) -> list[_Term]:
    found: dict[object, _Term] = {}
    for term in terms:
        key = frozenset(collections.Counter(term.factors).items()), frozenset(term.conditions)
        found[key] = found[key]._replace(times=found[key].times + term.times) if key in found else term
    if len(found) > _MOST_TERMS:
        raise _TooManyTermsError
    return list(found.values())


def _product(left: list[_Term], right: list[_Term]) -> list[_Term]:
    return _collected(
        _Term(a.factors + b.factors, e.distinct(a.conditions + b.conditions), a.times * b.times)
        for a in left
        for b in right
    )


def _whole_power(node: Apply) -> int:
    """The exponent of a small power, or 0."""
    last = node.operands[-1]
    if node.operation == algebra.POWER and isinstance(last, Const) and last.value in range(_HIGHEST_POWER + 1):
        return int(last.value.real)
    return 2 * (node.operation == algebra.SQUARE)


def _is_never_negative(node: Expr) -> bool:
    if isinstance(node, Select):
        return _is_never_negative(node.value)
    if not isinstance(node, Apply) or node.dtype.kind != "f":
        return False
    squares = _whole_power(node) in (2, 4) or (node.operation == algebra.MULTIPLY and len(set(node.operands)) == 1)
    return squares or node.operation == algebra.ABSOLUTE


def _is_dense_sum(node: Expr) -> bool:
    plain = isinstance(node, Fold) and not isinstance(node, ScheduledFold)
    return plain and isinstance(node, Fold) and node.operation == algebra.ADD and presence(node) is ALWAYS


def _is_one_array(node: Expr) -> bool:
    """Whether a value has no more points than one of its reads, so that nothing is gained by taking it apart."""
    return len(node.free) < 2 or any(set(read.free) >= set(node.free) for read in e.accesses(node))


class _Expansion:
    def __init__(self, over: Chain, dtype: np.dtype, model: CostModel, fresh: Callable[[IndexVar], IndexVar]) -> None:
        self.over, self.dtype, self.model, self.fresh = over, dtype, model, fresh

    def is_rare(self, node: Expr) -> bool:
        """Whether a read or fold is mostly absent along the sum, or a condition on indices mostly false."""
        if set(self.over).isdisjoint(node.free) or not (isinstance(node, e.Access | Fold) or is_index_condition(node)):
            return False
        where = true_where(node) if is_index_condition(node) else presence(node)
        chance = self.model.estimates.chance(where, frozenset(node.free))
        return is_match(node) or (where is not ALWAYS and chance <= self.model.machine.mostly_absent)

    def rare_groups(self, expr: Expr) -> list[list[Expr]]:
        """The rare values in an expression, by their indices."""
        groups: dict[frozenset[IndexVar], list[Expr]] = {}
        for node in e.outermost(expr, lambda part: isinstance(part, e.Access | Fold | e.TopK) or self.is_rare(part)):
            if self.is_rare(node):
                groups.setdefault(frozenset(node.free), []).append(node)
        return sorted(groups.values(), key=lambda group: -len(group[0].free))

    def scanned(self, body: Expr) -> list[set[IndexVar]]:
        """The indices of each rare value whose absent points the loops would visit."""
        groups = self.rare_groups(body)
        confining = [set(own[0].free) for own in groups if isinstance(background(body, own), Absent)]
        return [set(own[0].free) for own in groups if not any(free >= set(own[0].free) for free in confining)]

    def scans(self, term: _Term, indices: set[IndexVar]) -> bool:
        """Whether a term too visits all points of some indices, so that multiplying out would only cost digits."""
        factors = term.factors if term.times else [probe for own in term.factors for probe in self.extremes(own)]
        parts = (part for factor in factors for part in self.widened(factor) if not _is_dense_sum(factor))
        wide = [part for part in parts if indices.issubset(part.free)]
        confined = any(indices.issubset(own.free) for own in term.conditions)
        return bool(wide) and not confined and all(presence(part) is ALWAYS or self.scanned(part) for part in wide)

    def is_worthwhile(self, body: Expr) -> bool:
        """Whether the loops would be spared the points that a rare value lacks, or a dense sum could come apart."""
        if self.rare_groups(body):
            scanned = self.scanned(body)
            widest = [own for own in scanned if len(own) == max(map(len, scanned))]
            return any(not any(self.scans(term, own) for term in self.terms(body)) for own in widest)
        if not any(_is_dense_sum(node) and not _is_one_array(node) for node in e.outermost_of(body, Fold)):
            return False
        terms = self.terms(body)  # a difference of dense values keeps its digits only as it is written
        return len(terms) == 1 and any(map(_is_dense_sum, terms[0].factors))

    def terms(self, node: Expr) -> list[_Term]:
        if isinstance(node, Absent):
            return []
        if isinstance(node, Const) and node.value in (0, 1, -1):
            return [_Term((), times=int(node.value.real))]
        if node.constant or (_is_one_array(node) and not self.rare_groups(node)):
            return [_Term((node,))]
        if isinstance(node, Select):
            kept = tuple(conjuncts(node.keep))
            if all(true_where(background(keep, own)) is NEVER for keep in kept for own in self.rare_groups(keep)):
                return _product(self.terms(node.value), [_Term((), kept)])
        found = self.of_operation(node) if isinstance(node, Apply) and node.dtype != BOOL else None
        return self.split(node) if found is None else found

    def of_operation(self, node: Apply) -> list[_Term] | None:
        operation, first, last = node.operation, node.operands[0], node.operands[-1]
        widens = operation == algebra.CAST and first.dtype.kind in "fc" and np.can_cast(first.dtype, node.dtype)
        if operation.signs or operation == algebra.FILL or widens:
            signed = zip(node.operands, operation.signs or (1,), strict=True)
            terms = [term._replace(times=sign * term.times) for own, sign in signed for term in self.terms(own)]
            # Where only the node is present, its zero can still meet an infinity.
            fills = not implies(presence(node), some_of(map(presence, node.operands)))
            return _collected([*terms, *[_Term((), times=0)] * fills])
        if operation == algebra.MULTIPLY:
            return _product(self.terms(first), self.terms(last))
        if power := _whole_power(node):
            terms = base = self.terms(first)
            for _ in range(power - 1):
                terms = _product(terms, base)
            return terms
        if operation == algebra.DIVIDE:
            terms = self.terms(first)
            parts = last.children if isinstance(last, Apply) and last.operation == algebra.MULTIPLY else (last,)
            for part in parts:
                terms = _product(terms, self.split(operate(algebra.DIVIDE, Const(1, part.dtype), filled(part))))
            return terms
        return None

    def split(self, node: Expr) -> list[_Term]:
        """A value as what it is without a group of rare values, and the difference where those are."""
        for group in self.rare_groups(node):
            rest = background(node, group)
            if not isinstance(rest, Absent):
                change = operate(algebra.SUBTRACT, *(cast(filled(own), self.dtype) for own in (node, rest)))
                is_condition = isinstance(node, Apply) and node.operation == algebra.CAST and node.children == (*group,)
                return _collected([*self.terms(rest), _Term(() if is_condition else (change,), (touched(group),))])
        return [_Term((node,))]

    def holds_somewhere(self, where: Formula, indices: Chain) -> Expr:
        """Whether a formula over some indices holds at any point of the sum, by counting."""

        def of_leaf(leaf: Leaf) -> list[_Term]:
            keep = leaf.condition if isinstance(leaf, Condition) else e.Stored(leaf)
            inner = not set(leaf.free) <= set(indices)  # the leaf of its fold says more
            return [_Term(())] if inner else self.terms(Select(Const(1, self.dtype), keep))

        def conjoin(parts: list[list[_Term]]) -> list[_Term]:
            return functools.reduce(_product, parts, [_Term(())])

        terms = fold_formula(where, of_leaf, conjoin, lambda parts: _collected(itertools.chain(*parts)))
        return operate(algebra.GREATER, self.total([term for term in terms if term.times]), Const(0, self.dtype))

    def summed(self, term: _Term) -> Expr:
        """The sum of one product. Dense sums among its factors join it, so that it can factor in other ways."""
        over, inside, outside = self.over, list[Expr](), list[Expr]()
        for factor in term.factors:
            if isinstance(factor, Fold) and _is_dense_sum(factor) and not _is_one_array(factor):
                names = {index: self.fresh(index) for index in factor.over}
                over, factor = (*over, *names.values()), rename_free(factor.body, names)
            (outside if set(over).isdisjoint(factor.free) else inside).extend(self.widened(factor))
        body = masked(combined(algebra.MULTIPLY, inside or [Const(1, self.dtype)]), *term.conditions)
        times = [Const(abs(term.times), self.dtype)] * (abs(term.times) != 1)
        return combined(algebra.MULTIPLY, [*times, *outside, fold(algebra.ADD, body, over)])

    def widened(self, factor: Expr) -> list[Expr]:
        if isinstance(factor, Apply) and factor.operation == algebra.MULTIPLY and not _is_one_array(factor):
            return [part for operand in factor.operands for part in self.widened(operand)]
        return [cast(factor, self.dtype)]

    def extremes(self, factor: Expr) -> tuple[Expr, ...]:
        """Values that are all finite only if a factor is everywhere: its bounds, where it has too many points."""
        whole = _is_one_array(factor) or any(isinstance(node, Fold) for node in e.nodes(factor))
        return (None if whole else interval(factor, self.over)) or (factor,)

    def total(self, terms: list[_Term]) -> Expr:
        """The sum of some terms, which is never absent."""
        total: Expr = Const(0, self.dtype)
        for number, term in enumerate(terms):
            part = filled(self.summed(term))
            operation = algebra.SUBTRACT if term.times < 0 else algebra.ADD
            total = operate(operation, total, part) if number or term.times < 0 else part
        return total

    def tested_total(self, terms: list[_Term]) -> Expr:
        """The same, with a test that whatever was regrouped or dropped is finite."""
        kept = [term for term in terms if term.times]
        if self.dtype.kind not in "fc":
            return self.total(kept)
        # A product with zero is finite if each of its factors is, and those are cheaper to add up alone.
        zeros = e.distinct(
            _Term((probe,), tuple(c for c in term.conditions if set(c.free) <= set(probe.free)), 0)
            for term in terms
            for factor in (() if term.times else term.factors)
            for probe in self.extremes(factor)
        )
        if len(kept) == 1 and kept[0].conditions and zeros and len(kept[0].factors) < 2:  # only masked, so exact
            return operate(algebra.ADD, self.total(kept), operate(algebra.FINITE, self.total([*zeros])))
        return operate(algebra.FINITE, self.total([*kept, *zeros]))


def expanded(node: Fold, model: CostModel, fresh: Callable[[IndexVar], IndexVar]) -> Expr | None:
    """A sum or `any` multiplied out, with the same presence, or None if that is not allowed or could not help.

    Each index that it sums over comes from `fresh`.
    """
    rounds, is_any = node.dtype.kind in "fc", node.operation == algebra.LOGICAL_OR
    is_sum = node.operation == algebra.ADD and node.dtype != BOOL
    if not (is_sum or is_any) or e.can_raise(node) or (rounds and model.facts.literal):
        return None
    try:
        if not _Expansion(node.over, node.dtype, model, fresh).is_worthwhile(equalities_apart(node.body)):
            return None
        over = tuple(map(fresh, node.over))
        body = equalities_apart(rename_free(node.body, dict(zip(node.over, over, strict=True))))
        points = _Expansion(over, np.dtype(np.float64), model, fresh)  # an integer count could wrap to 0
        present = None if presence(body) is ALWAYS else points.holds_somewhere(presence(body), body.free)
        if is_any:
            return masked(points.holds_somewhere(true_where(body), body.free), present)
        # The parts may nearly cancel, so float32 would not do.
        values = _Expansion(over, total_dtype(algebra.ADD, node.dtype), model, fresh)
        total = values.tested_total(values.terms(body))
    except _TooManyTermsError:
        return None
    if _is_never_negative(body):  # rounding must not hand a square root a negative distance
        total = operate(algebra.MAXIMUM, total, Const(0, total.dtype))
    return masked(cast(total, node.dtype), present)
