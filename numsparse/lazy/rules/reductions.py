"""Sums, extremes, counts and norms, of all entries or along axes."""

from collections.abc import Callable

import numpy as np
import scipy.sparse.linalg

from numsparse.lazy.forms import LABELS, Formula, NoGainError, Work, cast, listed, require, require_dense, summed
from numsparse.lazy.kinds import Kind, Value
from numsparse.lazy.tables import RULES, rule, rules

Axis = int | tuple[int, ...] | None
_EXTREMES = {name: name for name in ("max", "min", "argmax", "argmin", "any", "all", "prod")}
_REDUCERS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_REDUCERS |= {"any": np.logical_or, "all": np.logical_and}


def _reduction(result: Kind, a: Kind, axis: Axis, spell: Callable[[list[str]], str], **traits: Value) -> Formula:
    """`spell` gives the text from the labels that are reduced."""
    require(a.ndim, "its operand is a number")
    labels = LABELS[: a.ndim]
    chosen = range(a.ndim) if axis is None else axis if isinstance(axis, tuple) else (axis,)
    inner = [labels[number] for number in chosen]
    require(inner, "it reduces no axis")
    axes = tuple("" if label in inner else label for label in labels)
    axes = axes if result.ndim == a.ndim else tuple(filter(None, axes))
    return Formula(spell(inner), axes, (tuple(labels),), Work.REDUCTION, drops_zeros=True, **traits)


def _total(result: Kind, a: Kind, inner: list[str]) -> str:
    require(np.can_cast(a.dtype, result.dtype), "it sums in a narrower dtype")
    return summed(cast("{0}", a, result.dtype), inner, result.dtype)


@rule(np.sum, "sum")
def _sum(result: Kind, a: Kind, axis: Axis = None, dtype: object = None, *, keepdims: bool = False) -> Formula:
    return _reduction(result, a, axis, lambda inner: _total(result, a, inner), least_threads=1 if result.ndim else 2)


@rule(np.mean, "mean")
def _mean(result: Kind, a: Kind, axis: Axis = None, dtype: object = None, *, keepdims: bool = False) -> Formula:
    def spell(inner: list[str]) -> str:
        require(result.is_inexact, "it rounds to integers")
        return " / ".join([_total(result, a, inner), *(f"ns.size({{{label}}})" for label in inner)])

    return _reduction(result, a, axis, spell)


@rules(_EXTREMES | {getattr(np, name): name for name in _EXTREMES} | {np.amax: "max", np.amin: "min"})
def _extreme(
    name: str, result: Kind, a: Kind, axis: Axis = None, *, keepdims: bool = False, explicit: bool = False
) -> Formula:
    require(not explicit, "it is given explicit=True")
    require(a.dtype.kind != "c", "it orders complex numbers")
    is_value = name in ("max", "min", "prod")
    text = cast("{0}", a, result.dtype) if is_value else "{0}"
    traits = {"hides_nan": not is_value, "needs_finite": name.startswith("arg") and bool(a.format)}
    return _reduction(result, a, axis, lambda own: f"ns.{name}({text}, over={listed(own)})", is_extreme=True, **traits)


@rules({ufunc.reduce: name for name, ufunc in _REDUCERS.items()})
def _by_ufunc(name: str, result: Kind, a: Kind, axis: Axis = 0, *, keepdims: bool = False) -> Formula:
    require_dense(a)
    return RULES[name](result, a, axis)


def _count(result: Kind, a: Kind, axis: Axis, test: str, **traits: Value) -> Formula:
    def spell(inner: list[str]) -> str:
        total = f"ns.sum({test}, over={listed(inner)})"
        return total if result.dtype == np.int64 else f"ns.cast({total}, np.{result.dtype.name})"

    return _reduction(result, a, axis, spell, **traits)


@rule("count_nonzero")
def _count_nonzero(result: Kind, a: Kind, axis: Axis = None) -> Formula:
    return _count(result, a, axis, "{0} != 0")


@rule(np.count_nonzero)
def _count_dense(result: Kind, a: Kind, axis: Axis = None, *, keepdims: bool = False) -> Formula:
    require_dense(a)
    return _count_nonzero(result, a, axis)


def nnz(matrix: Value) -> int:
    return matrix.nnz


@rule(nnz, "getnnz")
def _stored(result: Kind, a: Kind, axis: Axis = None) -> Formula:
    if a.untidy or a.format == "dia":
        raise NoGainError("it counts repeated entries, or zeros on a diagonal")
    is_known = axis is None or (a.format, axis) in (("csr", 1), ("csc", 0))
    return _count(result, a, axis, "ns.stored({0})", reads_pattern=True, only_fused=is_known)


@rules({np.linalg.norm: False, scipy.sparse.linalg.norm: True})
def _norm(
    is_sparse: bool, result: Kind, a: Kind, ord: object = None, axis: Axis = None, keepdims: bool = False
) -> Formula:
    require(bool(a.format) == is_sparse, "NumPy is given a sparse array")
    require(a.is_inexact or not (is_sparse and (axis is not None or ord not in (None, "fro"))), "SciPy keeps integers")
    value = "{0}" if a.is_inexact else cast("{0}", a, result.dtype)

    def spell(inner: list[str]) -> str:
        if ord in (None, "fro") or (ord == 2 and len(inner) == 1):
            square = f"{value}.real ** 2 + {value}.imag ** 2" if a.dtype.kind == "c" else f"{value} ** 2"
            return f"np.sqrt(ns.sum({square}, over={listed(inner)}))"
        require(ord in (1, np.inf), f"ord={ord!r} has no formula here")
        if len(inner) == 1:
            return f"ns.{'sum' if ord == 1 else 'max'}(abs({value}), over={listed(inner)})"
        along, across = inner if ord == 1 else inner[::-1]
        return f"ns.max(ns.sum(abs({value}), over={{{along}}}), over={{{across}}})"

    is_dot = not result.ndim and ord in (None, "fro", 2)
    is_extreme = ord == np.inf and (a.ndim == 1 or (axis is not None and np.size(axis) == 1))
    return _reduction(result, a, axis, spell, is_dot=is_dot, is_extreme=is_extreme, least_threads=8 if is_dot else 1)
