"""Multiplying out a sum that visits absent points, into sums that factor and corrections at the stored entries.

`sum((A - mu) * X)` becomes `sum(A * X) - sum(mu * X)`. A function that can't be multiplied out is split in the same
way: `f(A)` is `f(0)` everywhere, plus `f(A) - f(0)` where A is stored.
"""

from collections.abc import Callable

import numpy as np

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.dtypes import cast
from numsparse.notation.expr import Absent, Expr, IndexVar
from numsparse.notation.folds import Fold, rename_free
from numsparse.notation.presence import ALWAYS, presence, true_where
from numsparse.plan.precision import total_dtype
from numsparse.plan.search.cost import CostModel
from numsparse.plan.search.term_sums import Adder, is_dense_sum
from numsparse.plan.search.terms import Term, TooManyTermsError, is_one_array
from numsparse.transform.backgrounds import background, compares_labels, equalities_apart
from numsparse.transform.reductions import masked


def _scanned(adder: Adder, body: Expr) -> list[set[IndexVar]]:
    """The indices of each rare value whose absent points the loops would visit."""
    groups = adder.rare_groups(body)
    needed = [own for own in groups if isinstance(background(body, own), Absent)]
    confining = [set(own[0].free) for own in needed if not compares_labels(own[0])]
    others = (set(own[0].free) for own in groups if own not in needed)
    return [indices for indices in others if not any(free >= indices for free in confining)]


def _scans(adder: Adder, term: Term, indices: set[IndexVar]) -> bool:
    """Whether a term too visits all points of some indices, so that multiplying out would only cost digits."""
    factors = term.factors if term.times else [probe for own in term.factors for probe in adder.extremes(own)]
    parts = (part for factor in factors for part in adder.widened(factor) if not is_dense_sum(factor))
    wide = [part for part in parts if indices.issubset(part.free)]
    confined = any(indices.issubset(own.free) for own in term.conditions)
    return bool(wide) and not confined and all(presence(part) is ALWAYS or _scanned(adder, part) for part in wide)


def _spares_a_merge(adder: Adder, body: Expr) -> bool:
    """Whether the body is linear in several rare values. A plain difference of two stays, as it may be exact."""
    if all(sum(isinstance(part, e.Access) for part in group) < 2 for group in adder.rare_groups(body)):
        return False
    signs: dict[frozenset[Expr], bool] = {}
    terms = [term for term in adder.expanded(body) if term.times and not term.conditions]
    for term in terms:
        rare = [factor for factor in term.factors if adder.rare_groups(factor)]
        is_negative = term.times < 0
        if len(rare) != 1 or signs.setdefault(frozenset(term.factors) - {*rare}, is_negative) != is_negative:
            return False
    return len(terms) > 1


def _is_worthwhile(adder: Adder, body: Expr) -> bool:
    """Whether the loops would be spared a merge or the points that a rare value lacks, or a dense sum comes apart."""
    if _spares_a_merge(adder, body):
        return True
    if adder.rare_groups(body):
        scanned = _scanned(adder, body)
        widest = [own for own in scanned if len(own) == max(map(len, scanned))]
        return any(not any(_scans(adder, term, own) for term in adder.expanded(body)) for own in widest)
    if not any(is_dense_sum(node) and not is_one_array(node) for node in e.outermost_of(body, Fold)):
        return False
    terms = adder.expanded(body)
    return len(terms) == 1 and any(map(is_dense_sum, terms[0].factors))


def expanded(node: Fold, model: CostModel, fresh: Callable[[IndexVar], IndexVar]) -> Expr | None:
    """A sum or `any` multiplied out, with the same presence, or None if that is not allowed or could not help.

    Each index that it sums over comes from `fresh`.
    """
    rounds, is_any = node.dtype.kind in "fc", node.operation == algebra.LOGICAL_OR
    if not (node.is_sum or is_any) or e.can_raise(node) or (rounds and not model.assumes_finite):
        return None
    try:
        if not _is_worthwhile(Adder(node.over, node.dtype, model, fresh), equalities_apart(node.body)):
            return None
        over = tuple(map(fresh, node.over))
        body = equalities_apart(rename_free(node.body, dict(zip(node.over, over, strict=True))))
        points = Adder(over, np.dtype(np.float64), model, fresh)  # an integer count could wrap to 0
        present = None if presence(body) is ALWAYS else points.holds_somewhere(presence(body), body.free)
        if is_any:
            return masked(points.holds_somewhere(true_where(body), body.free), present)
        # The parts may nearly cancel, so float32 would not do.
        values = Adder(over, total_dtype(algebra.ADD, node.dtype), model, fresh)
        total = values.tested_total(values.expanded(body))
    except TooManyTermsError:
        return None
    return masked(cast(values.with_sign(total, body), node.dtype), present)
