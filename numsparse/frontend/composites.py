"""Words that are formulas in the rest of the language, written so that they and their gradients keep their digits."""

import functools
import operator
from typing import Any

import numpy as np

from numsparse import algebra
from numsparse.errors import KernelError
from numsparse.frontend import functions as ns
from numsparse.frontend.traced import Traced, apply, expr_of, is_number
from numsparse.notation.expr import Const, Quantile


def _inexact(value: object) -> Traced:
    """Integers and bools as float64. Floats keep their width."""
    return apply(algebra.MULTIPLY, value, 1.0)


def _indices(value: object, over: object) -> list[Traced]:
    return [Traced(index) for index in ns.bound_indices(value, over)]


def count_of(value: object, over: object, where: object) -> Traced:
    """How many points a reduction has, as a number that widens no float."""
    indices = _indices(value, over)
    if where is None:
        return functools.reduce(operator.mul, map(ns.size, indices)) if indices else Traced(expr_of(1))
    return apply(algebra.WEAK, ns.sum(1, indices, where=where))


def _squared(value: Traced) -> Traced:
    return (value * value.conj()).real  # abs would have no second derivative at 0


def _peak(value: Traced, over: object, where: object) -> Traced:
    """The shift that keeps `exp` in range. It cancels, so its gradient would be work for nothing."""
    return apply(algebra.DETACH, ns.max(value, over, where=where))


@ns.over_indices
def mean(value: object, over: object = None, *, where: object = None) -> Any:
    """The mean over `over`. Absent points count as zeros, unless `where` leaves them out."""
    return ns.sum(_inexact(value), over, where=where) / count_of(value, over, where)


@ns.over_indices
def var(value: object, over: object = None, *, where: object = None, ddof: object = 0) -> Any:
    """The variance over `over`, in two passes: the squared distances from `ns.mean`, over their count less `ddof`."""
    if expr_of(ddof).free:
        raise KernelError("ddof= takes a number or a scalar parameter")
    indices, centre, count = _indices(value, over), mean(value, over, where=where), count_of(value, over, where)
    # Absent points are counted here. Under some masks the planner would multiply the square out, which loses digits.
    present = ns.stored(value) if where is None else ns.stored(value) & ns.cast(where, bool)
    absent = apply(algebra.WEAK, count - count_of(value, over, present))
    total = ns.sum(_squared(_inexact(value) - centre), indices, where=present)
    total += ns.select(absent * _squared(centre), absent > 0)
    return total / (count if is_number(ddof) and ddof == 0 else apply(algebra.WEAK, np.maximum(count - ddof, 0)))


@ns.over_indices
def softmax(value: object, over: object = None, *, where: object = None) -> Any:
    """`exp(value)` over its sum along `over`; absent outside `where`, and zeros where every point is `-inf`.

    Absent points count as zeros unless `where` leaves them out, so `where=ns.stored(A)` keeps it sparse.
    """
    value = _inexact(value)
    indices = _indices(value, over)
    peak = _peak(value, indices, where)
    weight = np.exp(value - ns.where(peak == -np.inf, 1, peak))
    weight = weight if where is None else ns.select(weight, where)
    total = ns.sum(weight, indices)
    return weight / ns.where(total == 0, 1, total)


@ns.over_indices
def logsumexp(value: object, over: object = None, *, where: object = None) -> Any:
    """`log(sum(exp(value)))` over `over`, without overflow; `-inf` for no points.

    Absent points count as zeros, unless `where` leaves them out.
    """
    value = _inexact(value)
    indices = _indices(value, over)
    peak = _peak(value, indices, where)
    return ns.where(np.isinf(peak), peak, np.log(ns.sum(np.exp(value - peak), indices, where=where)) + peak)


@ns.over_indices
def quantile(value: object, q: object, over: object = None, *, where: object = None) -> Any:
    """The value below which the share `q` of the points lie, as NumPy's `linear` method has it; NaN wins.

    Absent points count as zeros, unless `where` leaves them out.
    """
    bound, level = ns.bound_indices(value, over), expr_of(q)
    if not set(level.free).isdisjoint(bound):
        raise KernelError("q can't use an index that the quantile is over; write ns.quantile(value, q, over=j)")
    if isinstance(level, Const) and (np.iscomplexobj(level.value) or not 0 <= level.value.real <= 1):
        raise KernelError(f"q must lie between 0 and 1, but is {q}")
    if not bound:
        return mean(value, over, where=where)
    mask = None if where is None else expr_of(where)
    return Traced(Quantile(algebra.QUANTILE, expr_of(value), bound, mask, level=level))


@ns.over_indices
def median(value: object, over: object = None, *, where: object = None) -> Any:
    """The median over `over`; NaN wins. Absent points count as zeros, unless `where` leaves them out."""
    return quantile(value, 0.5, over, where=where)


def _expit(value: object) -> Traced:
    value = _inexact(value)
    small = np.exp(ns.where(value < 0, value, -value))  # abs would have no slope at 0
    return ns.where(value < 0, small, 1) / (1 + small)


Traced.numpy_functions["scipy.special.expit"] = _expit
