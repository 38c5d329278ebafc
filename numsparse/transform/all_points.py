"""Reductions over every point, in the forms whose masks and absent points the planner can take apart."""

from dataclasses import replace

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.expr import BOOL, Apply, Const, Expr, Reduce
from numsparse.notation.folds import Fold
from numsparse.notation.presence import ALWAYS, opposite, presence
from numsparse.transform.backgrounds import is_match
from numsparse.transform.counting import factors_as_masks, factors_of
from numsparse.transform.reductions import combined, expand, filled, fold, masked, operate


def with_solved_factors(node: Reduce) -> Reduce:
    """A sum or `any` with the same values, whose loops skip the points where a comparison of indices is false."""
    if node.operation not in (algebra.ADD, algebra.LOGICAL_OR):
        return node
    return replace(node, body=factors_as_masks(node.body, of_products=node.dtype.kind in "iu"))


def _label_factor(product: Expr) -> tuple[Expr, Expr] | None:
    """The match in a product such as `x * (label == k)`, and the other factors."""
    factors = factors_of(product)
    casts = (own for own in factors if isinstance(own, Apply) and own.operation == algebra.CAST)
    mask = next((own for own in casts if is_match(own.operands[0]) and presence(own) is ALWAYS), None)
    if mask is None or len(factors) < 2 or e.can_raise(product):
        return None
    return mask.operands[0], combined(algebra.MULTIPLY, (factor for factor in factors if factor is not mask))


def _if_finite(value: Expr, factors: Expr, over: tuple[e.IndexVar, ...]) -> Expr:
    """A value that took factors times zero for zero, with a test that they are finite."""
    if factors.dtype.kind in "iu":
        return value
    zeros = filled(fold(algebra.ADD, operate(algebra.MULTIPLY, factors, zero := Const(0, factors.dtype)), over))
    return masked(value, operate(algebra.EQUAL, operate(algebra.FINITE, zeros), zero))


def _by_label(node: Reduce, assumes_finite: bool) -> Expr | None:
    """Such as `max(x * (label == k))`, with a plain zero where the labels differ."""
    if not (found := _label_factor(node.body)) or not (assumes_finite or node.body.dtype.kind in "iu"):
        return None
    match, rest = found
    return filled(_if_finite(expand(replace(node, body=filled(masked(rest, match))), ()), rest, node.over))


def with_inner_labels_solved(node: Reduce) -> Reduce:
    """A reduction over labels of sums by label, as in a vote among neighbours, which then skips the unused labels."""

    def solved(inner: Fold) -> Expr:
        found = _label_factor(inner.body) if inner.is_sum else None
        labels = {index for index in found[0].free if index in node.over} if found else set()
        if not (found and labels and labels.isdisjoint(found[1].free)):
            return inner
        match, rest = found
        value = _if_finite(filled(replace(inner, body=masked(rest, match))), rest, inner.over)
        return masked(value, None if presence(inner) is ALWAYS else e.Stored(fold(algebra.ADD, rest, inner.over)))

    return replace(node, body=e.substitute(node.body, {own: solved(own) for own in e.outermost_of(node.body, Fold)}))


def _joins_sparse_operands(node: Reduce) -> bool:
    """Whether its factors are stored at different points, as in a covariance, so that counting would pair them all."""
    sparse = (
        {read.free for read in e.accesses(own) if not read.tensor.format.is_dense} for own in factors_of(node.body)
    )
    return len({frozenset(map(frozenset, reads)) for reads in sparse if reads}) > 1


def over_all_points(node: Reduce, assumes_finite: bool) -> Expr | None:
    """A reduction without a mask, of a body that is never absent, if it has a better form than `expand` gives."""
    if (solved := with_solved_factors(node)) is not node:
        return filled(expand(solved, ()))
    if node.initial:
        return None
    if node.operation == algebra.LOGICAL_AND:
        return opposite(filled(expand(Reduce(algebra.LOGICAL_OR, opposite(node.body), node.over, dtype=BOOL), ())))
    if node.operation == algebra.ADD:
        return fold(algebra.ADD, node.body, node.over) if assumes_finite and _joins_sparse_operands(node) else None
    return None if node.operation.ignores_zero else _by_label(node, assumes_finite)
