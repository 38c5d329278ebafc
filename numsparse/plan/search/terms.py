"""An expression as a sum of products, in which each value that is mostly absent is a factor or a mask."""

import collections
import functools
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.dtypes import cast
from numsparse.notation.expr import BOOL, Absent, Apply, Const, Expr, IndexVar, Select
from numsparse.notation.folds import Fold, operands_of
from numsparse.notation.presence import ALWAYS, NEVER, implies, presence, remaining_term, some_of, true_where
from numsparse.plan.search.cost import Chain, CostModel
from numsparse.transform.backgrounds import background, compares_labels, is_index_condition, is_match, touched
from numsparse.transform.counting import conjuncts, factors_of
from numsparse.transform.intervals import Interval, interval
from numsparse.transform.reductions import filled, operate

_MOST_TERMS = 24
_HIGHEST_POWER = 4


class Term(NamedTuple):
    """A product, where all its conditions hold, a whole number of times."""

    factors: tuple[Expr, ...]
    conditions: tuple[Expr, ...] = ()
    times: int = 1


class TooManyTermsError(Exception):
    pass


def collected(terms: Iterable[Term]) -> list[Term]:
    found: dict[object, Term] = {}
    for term in terms:
        key = frozenset(collections.Counter(term.factors).items()), frozenset(term.conditions)
        found[key] = found[key]._replace(times=found[key].times + term.times) if key in found else term
    if len(found) > _MOST_TERMS:
        raise TooManyTermsError
    return list(found.values())


def product(left: list[Term], right: list[Term]) -> list[Term]:
    return collected(
        Term(a.factors + b.factors, e.distinct(a.conditions + b.conditions), a.times * b.times)
        for a in left
        for b in right
    )


def whole_power(node: Apply) -> int:
    """The exponent of a small power, or 0."""
    last = node.operands[-1]
    if node.operation == algebra.POWER and isinstance(last, Const) and last.value in range(_HIGHEST_POWER + 1):
        return int(last.value.real)
    return 2 * (node.operation == algebra.SQUARE)


def is_one_array(node: Expr) -> bool:
    """Whether a value has no more points than one of its reads, so that nothing is gained by taking it apart."""
    return len(node.free) < 2 or any(set(read.free) >= set(node.free) for read in e.accesses(node))


def _reciprocal(value: Expr) -> Expr:
    return operate(algebra.DIVIDE, Const(1, value.dtype), filled(value))


def _separated(node: Expr) -> list[Expr]:
    """A dense value as factors with fewer indices. A root of a negative one is NaN, which stops the call."""
    if not isinstance(node, Apply) or is_one_array(node) or presence(node) is not ALWAYS or node.dtype.kind not in "fc":
        return [node]
    if rest := remaining_term(node):
        return _separated(rest)
    operation, first, last = node.operation, node.operands[0], node.operands[-1]
    if operation in (algebra.MULTIPLY, algebra.DIVIDE):
        return [*_separated(first), *map(_reciprocal if operation == algebra.DIVIDE else filled, _separated(last))]
    if operation == algebra.NEGATIVE:
        return [Const(-1, node.dtype), *_separated(first)]
    is_root = operation == algebra.SQRT or (operation == algebra.POWER and last.constant)
    if operation == algebra.ABSOLUTE or (is_root and first.dtype.kind == "f"):
        return [Apply(operation, (part, *node.operands[1:]), node.dtype) for part in _separated(first)]
    return [node]


class Multiplier:
    """Multiplies out the body of a sum `over` some indices. The differences that it forms have `dtype`."""

    def __init__(self, over: Chain, dtype: np.dtype, model: CostModel) -> None:
        self.over, self.dtype, self.model = over, dtype, model

    def is_rare(self, node: Expr) -> bool:
        """Whether a read or fold is mostly absent along the sum, or a condition on indices mostly false."""
        if set(self.over).isdisjoint(node.free) or not (isinstance(node, e.Access | Fold) or is_index_condition(node)):
            return False
        where = true_where(node) if is_index_condition(node) else presence(node)
        chance = self.model.estimates.chance(where, frozenset(node.free))
        return is_match(node) or (where is not ALWAYS and chance <= self.model.machine.mostly_absent)

    def rare_groups(self, expr: Expr) -> list[list[Expr]]:
        """The rare values in an expression, by their indices. Matches of labels, which are less rare, come apart."""
        groups: dict[tuple[frozenset[IndexVar], bool], list[Expr]] = {}
        for node in operands_of(expr, self.is_rare):
            if self.is_rare(node):
                groups.setdefault((frozenset(node.free), compares_labels(node)), []).append(node)
        return sorted(groups.values(), key=lambda group: (-len(group[0].free), compares_labels(group[0])))

    def expanded(self, body: Expr) -> list[Term]:
        """The terms of a body. A function of dense values stays whole, and keeps its digits, wherever it can."""
        is_sparse = any(not isinstance(part, Apply) for group in self.rare_groups(body) for part in group)
        return collected(own for term in self.terms(body) for own in self._opened(term, is_sparse))

    def _opened(self, term: Term, takes_differences: bool) -> list[Term]:
        """A term in which the dense factors whose points nothing thins out are multiplied out too."""
        rare = (part for part in (*term.factors, *term.conditions) if self.rare_groups(part))
        thinning = [set(part.free) for part in rare if not compares_labels(part)]
        terms = [term._replace(factors=())]
        for factor in term.factors:
            parts, own = [Term((factor,))], set(factor.free)
            is_thinned = any(indices <= own or own <= indices for indices in thinning)
            if not (is_thinned or self.rare_groups(factor) or (not term.times and self.bounds(factor))):
                opened = self.terms(factor, eagerly=True)
                parts = opened if takes_differences or len(opened) == 1 or not term.times else parts
            terms = product(terms, parts)
        return terms

    def bounds(self, factor: Expr) -> Interval | None:
        """Bounds on a factor along the sum, if it has more points than its reads."""
        whole = is_one_array(factor) or any(isinstance(node, Fold) for node in e.nodes(factor))
        return None if whole else interval(factor, self.over)

    def terms(self, node: Expr, eagerly: bool = False) -> list[Term]:
        """Only `eagerly` does it take apart what holds no rare value."""
        if isinstance(node, Absent):
            return []
        if isinstance(node, Const) and node.value in (0, 1, -1):
            return [Term((), times=int(node.value.real))]
        if node.constant or not (self.rare_groups(node) or (eagerly and not is_one_array(node))):
            return [Term((node,))]
        if isinstance(node, Select):
            kept = tuple(conjuncts(node.keep))
            if all(true_where(background(keep, own)) is NEVER for keep in kept for own in self.rare_groups(keep)):
                return product(self.terms(node.value, eagerly), [Term((), kept)])
        found = self.of_operation(node, eagerly) if isinstance(node, Apply) and node.dtype != BOOL else None
        return self.split(node) if found is None else found

    def of_operation(self, node: Apply, eagerly: bool) -> list[Term] | None:
        operation, first, last = node.operation, node.operands[0], node.operands[-1]
        terms_of = functools.partial(self.terms, eagerly=eagerly)
        widens = operation == algebra.CAST and first.dtype.kind in "fc" and np.can_cast(first.dtype, node.dtype)
        if operation.signs or operation == algebra.FILL or widens:
            signed = zip(node.operands, operation.signs or (1,), strict=True)
            terms = [term._replace(times=sign * term.times) for own, sign in signed for term in terms_of(own)]
            if not implies(presence(node), some_of(map(presence, node.operands))):
                terms.append(Term((), times=0))  # where only the node is present, its zero can still meet an infinity
            return collected(terms)
        if operation == algebra.MULTIPLY:
            return product(terms_of(first), terms_of(last))
        if power := whole_power(node):
            return functools.reduce(product, [terms_of(first)] * power)
        if operation == algebra.DIVIDE:
            parts = _separated(last) if eagerly else factors_of(last, lambda own: bool(self.rare_groups(own)))
            return functools.reduce(product, (self.split(_reciprocal(part)) for part in parts), terms_of(first))
        if eagerly and operation == algebra.LOG and node.dtype.kind == "f" and len(parts := _separated(first)) > 1:
            return collected(Term((operate(operation, part),)) for part in parts)
        return [Term(tuple(_separated(node)))] if eagerly else None

    def split(self, node: Expr) -> list[Term]:
        """A value as what it is without a group of rare values, and the difference where those are."""
        for group in self.rare_groups(node):
            rest = background(node, group)
            if not isinstance(rest, Absent):
                change = operate(algebra.SUBTRACT, *(cast(filled(own), self.dtype) for own in (node, rest)))
                is_condition = isinstance(node, Apply) and node.operation == algebra.CAST and node.children == (*group,)
                return collected([*self.terms(rest), Term(() if is_condition else (change,), (touched(group),))])
        return [Term((node,))]
