"""Running sums and triangular solves."""

import functools
import warnings
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve_triangular

from numsparse.lazy.forms import LABELS, Formula, Work, cast, listed, pays
from numsparse.lazy.kinds import Kind, Value
from numsparse.lazy.operations import kind_and_operand, record
from numsparse.lazy.recording import StandIn, real
from numsparse.lazy.tables import Operation, arguments_of, by_value, rule

_CONVERTS = "CSC or CSR matrix format is required. Converting to CSC matrix."  # SciPy's words, which filters may name


@rule(np.cumsum, "cumsum")
def _cumsum(result: Kind, a: Kind, axis: int | None = None, dtype: object = None) -> Formula:
    pays(a.cls is np.ndarray and a.ndim == result.ndim and np.can_cast(a.dtype, result.dtype) and result.dtype != bool)
    labels = tuple(LABELS[: a.ndim])
    along, places = labels[axis or 0], listed(labels[::-1] if result.fortran else labels)[1:-1]
    before, term = places.replace(f"{{{along}}}", f"{{{along}}} - 1"), cast("{0}", a, result.dtype)
    step = f"ns.pad(total)[{before}] + {term}"
    if result.is_inexact:  # adding to 0.0 would change a first -0.0
        step = f"np.where({{{along}}} > 0, {step}, {term})"
    text = f"ns.sweep(ns.Dense[{places}], lambda total: {step}, over={{{along}}})"
    return Formula(text, labels, (labels,), Work.MAP, is_sweep=True)


@by_value(np.cumsum, "cumsum")
def _running_sum(operation: Operation, *args: Value, **kwargs: Value) -> Value:
    pays(args and type(args[0]) is StandIn and args[0].node.is_pending)  # else there is nothing to fuse
    return record(operation, *args, **kwargs)


def solve_triangular(matrix: Value, right: np.ndarray, key: tuple[bool, bool]) -> np.ndarray:
    return spsolve_triangular(matrix, right, lower=key[0], unit_diagonal=key[1])


@rule(solve_triangular)
def _solve(result: Kind, a: Kind, right: Kind, key: tuple[bool, bool]) -> Formula:
    """A zero pivot gives no finite value. Nor does an entry in the other triangle, as it meets a NaN."""
    is_lower, has_unit_diagonal = key
    axes, entry = ("a", "c")[: right.ndim], cast("{0}", a, result.dtype)
    places, known = (listed((row, *axes[1:]))[1:-1] for row in "ab")
    step = f"{cast('{1}', right, result.dtype)} - ns.sum({entry} * solution[{known}], over={{b}}, where={{b}} != {{a}})"
    if not has_unit_diagonal:
        step = f"({step}) / ns.sum({entry}, over={{b}}, where={{b}} == {{a}})"
    options = "over={a}, initial=np.nan" + ", reverse=True" * (not is_lower)
    text = f"ns.sweep(ns.Dense[{places}], lambda solution: {step}, {options})"
    return Formula(text, axes, (("a", "b"), axes), Work.REDUCTION, is_sweep=True, gives_up=True)


def _solved(solution: StandIn, warns: bool) -> Value:
    """It is computed at its line, where SciPy would raise."""
    try:
        if warns:
            warnings.warn(_CONVERTS, sp.SparseEfficiencyWarning, stacklevel=2)
        return real(solution)
    finally:
        solution.node.drop_operands()  # a traceback keeps the stand-in, which must not be computed again


@by_value(spsolve_triangular, writes=True, deferred=True)
def _triangular_solve(solve: Callable[..., Value], *args: Value, **kwargs: Value) -> Callable[[], Value]:
    given = arguments_of(solve, args, kwargs)
    matrix, right = given["A"], given["b"]
    is_lower, has_unit_diagonal, overwrites = (bool(given[name]) for name in ("lower", "unit_diagonal", "overwrite_A"))
    if type(right) in (list, tuple):
        right = np.asarray(right)
    (kind, a), (right_kind, b) = kind_and_operand(matrix), kind_and_operand(right)
    pays(right_kind and right_kind.cls is np.ndarray and right_kind.ndim <= 2, "its right-hand side is of a rare kind")
    pays((kind or sp.issparse(a)) and getattr(a, "shape", ()) == (b.shape[0],) * 2, "the shapes disagree")
    warns = not kind or kind.format not in ("csr", "csc")
    if warns:
        matrix = record(sp.csc_array, matrix) if kind and kind.format != "bsr" else sp.csc_array(real(matrix))
    else:
        pays(not (overwrites and has_unit_diagonal), "SciPy writes to the matrix's diagonal")
    return functools.partial(_solved, record(solve_triangular, matrix, right, (is_lower, has_unit_diagonal)), warns)
