"""Adding up the terms of a sum that was multiplied out, with the tests that its regrouping needs.

Integers wrap alike in both forms. Floats agree only while they are finite, and no product is dropped, not even one
with zero: so a total that is not finite shows each infinity or NaN that counted, and stops the call.
"""

import functools
import itertools
from collections.abc import Callable

import numpy as np

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.dtypes import cast
from numsparse.notation.expr import BOOL, Apply, Const, Expr, IndexVar, Select
from numsparse.notation.folds import Fold, rename_free
from numsparse.notation.presence import ALWAYS, Condition, Formula, Leaf, fold_formula, presence
from numsparse.plan.search.cost import Chain, CostModel
from numsparse.plan.search.terms import Multiplier, Term, collected, is_one_array, product, whole_power
from numsparse.transform.counting import factors_of
from numsparse.transform.reductions import combined, filled, fold, masked, operate


def is_dense_sum(node: Expr) -> bool:
    return type(node) is Fold and node.is_sum and presence(node) is ALWAYS


def _is_square(node: Expr) -> bool:
    """Whether a float is an even power or a magnitude."""
    if not isinstance(node, Apply) or node.dtype.kind != "f":
        return False
    squares = whole_power(node) in (2, 4) or (node.operation == algebra.MULTIPLY and len(set(node.operands)) == 1)
    return squares or node.operation == algebra.ABSOLUTE


class Adder(Multiplier):
    def __init__(self, over: Chain, dtype: np.dtype, model: CostModel, fresh: Callable[[IndexVar], IndexVar]) -> None:
        super().__init__(over, dtype, model)
        self.fresh = fresh

    def holds_somewhere(self, where: Formula, indices: Chain) -> Expr:
        """Whether a formula over some indices holds at any point of the sum, by counting."""

        def of_leaf(leaf: Leaf) -> list[Term]:
            keep = leaf.condition if isinstance(leaf, Condition) else e.Stored(leaf)
            inner = not set(leaf.free) <= set(indices)  # the leaf of its fold says more
            return [Term(())] if inner else self.expanded(Select(Const(1, self.dtype), keep))

        def conjoin(parts: list[list[Term]]) -> list[Term]:
            return functools.reduce(product, parts, [Term(())])

        terms = fold_formula(where, of_leaf, conjoin, lambda parts: collected(itertools.chain(*parts)))
        return operate(algebra.GREATER, self.total([term for term in terms if term.times]), Const(0, self.dtype))

    def summed(self, term: Term) -> Expr:
        """The sum of one product. Dense sums among its factors join it, so that it can factor in other ways."""
        over, inside, outside = self.over, list[Expr](), list[Expr]()
        for factor in term.factors:
            if isinstance(factor, Fold) and is_dense_sum(factor) and not is_one_array(factor):
                names = {index: self.fresh(index) for index in factor.over}
                over, factor = (*over, *names.values()), rename_free(factor.body, names)
            (outside if set(over).isdisjoint(factor.free) else inside).extend(self.widened(factor))
        body = masked(combined(algebra.MULTIPLY, inside or [Const(1, self.dtype)]), *term.conditions)
        if abs(term.times) != 1:
            outside.insert(0, Const(abs(term.times), self.dtype))
        return combined(algebra.MULTIPLY, [*outside, fold(algebra.ADD, body, over)])

    def widened(self, factor: Expr) -> list[Expr]:
        return [cast(part, self.dtype) for part in factors_of(factor, lambda own: not is_one_array(own))]

    def extremes(self, factor: Expr) -> tuple[Expr, ...]:
        """Values that are all finite only if a factor is everywhere."""
        return self.bounds(factor) or (factor,)

    def total(self, terms: list[Term]) -> Expr:
        """The sum of some terms, which is never absent."""
        total: Expr = Const(0, self.dtype)
        for number, term in enumerate(terms):
            part = filled(self.summed(term))
            operation = algebra.SUBTRACT if term.times < 0 else algebra.ADD
            total = operate(operation, total, part) if number or term.times < 0 else part
        return total

    def tested_total(self, terms: list[Term]) -> Expr:
        """The same, with a test that whatever was regrouped or dropped is finite."""
        kept = [term for term in terms if term.times]
        if self.dtype.kind not in "fc":
            return self.total(kept)
        # A product with zero is finite if each of its factors is, and those are cheaper to add up alone.
        zeros = e.distinct(
            Term((probe,), tuple(c for c in term.conditions if set(c.free) <= set(probe.free)), 0)
            for term in terms
            for factor in (() if term.times else term.factors)
            for probe in self.extremes(factor)
        )
        is_only_masked = len(kept) == 1 and kept[0].conditions and len(kept[0].factors) < 2
        if is_only_masked and zeros:  # nothing is regrouped, so the total is right even if it overflows
            return operate(algebra.ADD, self.total(kept), operate(algebra.FINITE, self.total([*zeros])))
        return operate(algebra.FINITE, self.total([*kept, *zeros]))

    def _signs(self, node: Expr) -> list[Expr] | None:
        """The dense values that keep a float from being negative, if none of them is; None if there are no such."""
        if isinstance(node, Select):
            return self._signs(node.value)
        if _is_square(node):
            return []
        if isinstance(node, Apply) and node.dtype.kind == "f":
            operation = node.operation
            if operation in (algebra.ADD, algebra.MULTIPLY, algebra.DIVIDE) and not self._is_plain(node):
                left, right = map(self._signs, node.operands)
                return None if left is None or right is None else left + right
            if operation == algebra.CAST and node.operands[0].dtype == BOOL:
                return []
        return [node] if self._is_plain(node) else None

    def _is_plain(self, node: Expr) -> bool:
        return node.dtype.kind == "f" and is_one_array(node) and not self.rare_groups(node)

    def with_sign(self, total: Expr, body: Expr) -> Expr:
        """A sum of squares with weights that are not negative: rounding must not hand a square root a negative one."""
        weights = self._signs(body)
        if weights is None or not any(map(_is_square, e.nodes(body))):
            return total
        clamped = operate(algebra.MAXIMUM, total, Const(0, total.dtype))
        least = (filled(fold(algebra.MINIMUM, filled(weight), self.over)) for weight in e.distinct(weights))
        tests = [operate(algebra.GREATER_EQUAL, own, Const(0, own.dtype)) for own in least]
        return e.Where(combined(algebra.AND, tests), clamped, total) if tests else clamped
