"""What to write in place of the spellings that NumPy, SciPy and Python suggest."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from numsparse import algebra
from numsparse.notation.expr import Access, Apply, Expr, IndexVar, Select, Stored, accesses, distinct, rename
from numsparse.notation.show import choices, pasteable, show_indices

USUAL_INDICES = "ijklmnpqrstuvwxyz"
_REDUCTIONS = {name: name for name in ("sum", "prod", "max", "min", "any", "all", "argmax", "argmin")}
_REDUCTIONS |= {"amax": "max", "amin": "min"}
# Each is a sum of this, over the same axes.
_SUMMANDS = {"count_nonzero": "{} != 0", "nnz": "ns.stored({})", "getnnz": "ns.stored({})"}
WITH_AXES = {*_REDUCTIONS, *_SUMMANDS, "mean"}
_METHODS = {"multiply": algebra.MULTIPLY, "power": algebra.POWER}
_METHODS |= {"maximum": algebra.MAXIMUM, "minimum": algebra.MINIMUM}
_BITWISE = (algebra.AND, algebra.OR, algebra.XOR, algebra.INVERT)
_LOGICAL = (algebra.LOGICAL_AND, algebra.LOGICAL_OR, algebra.LOGICAL_XOR, algebra.LOGICAL_NOT)
_TESTS = ("isnan", "isinf", "isfinite", "signbit")

METHODS = frozenset(
    {*WITH_AXES, *_METHODS, "clip", "dot", "transpose", "diagonal", "toarray", "todense", "copy"} - {"nnz"}
)


def _axes(expr: Expr) -> tuple[IndexVar, ...]:
    """The indices in the order that NumPy would number them: that of the read with the most."""
    orders = [tuple(index for index in read.free if index in expr.free) for read in accesses(expr)]
    return distinct((*max(orders, key=len, default=()), *expr.free))


def indices_at(expr: Expr, axis: object) -> tuple[IndexVar, ...]:
    """The indices that NumPy's `axis` means. For one that makes no sense, the last index serves as an example."""
    axes = _axes(expr)
    if axis is None:
        return axes
    numbers = axis if isinstance(axis, tuple | list) else (axis,)
    found = [axes[n] if isinstance(n, int | np.integer) and -len(axes) <= n < len(axes) else n for n in numbers]
    return tuple(found) if all(isinstance(index, IndexVar) for index in found) else axes[-1:]  # type: ignore[arg-type]


def reduction(name: str, expr: Expr, axis: object, keywords: Mapping[str, str]) -> str:
    """NumPy's reduction `name` along `axis`, in index notation."""
    over, text = indices_at(expr, axis), pasteable(expr)
    rest = "".join(f", {key}={value}" for key, value in keywords.items())
    rest = f", over={show_indices(over)}{rest}" if over else rest
    if name in _REDUCTIONS:
        return f"ns.{_REDUCTIONS[name]}({text}{rest})"
    if name in _SUMMANDS:
        return f"ns.sum({_SUMMANDS[name].format(text if isinstance(expr, Access) else f'({text})')}{rest})"
    if "where" in keywords:
        return f"ns.sum({text}{rest}) / ns.sum(1{rest})"
    return f"ns.sum({text}{rest})" + "".join(f" / ns.size({index.name})" for index in over)


def matrix_product(left: Expr, right: Expr) -> str | None:
    """`left @ right`, if the axes that it joins have one index and no others do."""
    shared = tuple(index for index in _axes(left) if index in right.free)
    if len(shared) != 1 or not shared == _axes(left)[-1:] == _axes(right)[:1]:
        return None
    return f"ns.sum({pasteable(Apply(algebra.MULTIPLY, (left, right)))}, over={shared[0].name})"


def spelling(name: str, expr: Expr, arguments: Sequence[object], keywords: Mapping[str, object]) -> str | None:
    """A method, attribute or function of NumPy or SciPy in index notation. Traced arguments come as expressions."""
    axes, first = _axes(expr), arguments[0] if arguments else None
    if name in WITH_AXES:
        kept = {key: pasteable(value) for key, value in keywords.items() if isinstance(value, Expr)}
        kept = {key: text for key, text in kept.items() if key in ("where", "initial")}
        if keywords.get("dtype") and name in ("sum", "mean"):
            kept["dtype"] = f"np.{np.dtype(keywords['dtype']).type.__name__}"  # type: ignore[call-overload]
        return reduction(name, expr, keywords.get("axis", first), kept)
    if name == "norm" and not arguments and keywords.get("ord") is None:
        squares = Apply(algebra.SQUARE, (Apply(algebra.ABSOLUTE, (expr,)),))
        return f"np.sqrt({reduction('sum', squares, keywords.get('axis'), {})})"
    if name == "clip" and len(arguments) == 2:
        bounds = (pasteable(bound) if isinstance(bound, Expr) else "None" for bound in arguments)
        return f"np.clip({pasteable(expr)}, {', '.join(bounds)})"
    if name in _METHODS and isinstance(first, Expr):
        return pasteable(Apply(_METHODS[name], (expr, first)))
    if name in ("dot", "matmul") and isinstance(first, Expr):
        return matrix_product(expr, first)
    if name in ("T", "transpose") and not arguments and not keywords:
        return pasteable(rename(expr, dict(zip(axes, reversed(axes), strict=True))))
    if name == "diagonal" and isinstance(expr, Access) and len(axes) == 2 and not arguments and not keywords:
        return pasteable(rename(expr, {axes[1]: axes[0]}))
    if name in ("toarray", "todense", "copy"):
        return pasteable(expr)
    if name == "shape":
        return f"({', '.join(f'ns.size({index.name})' for index in axes)}{',' * (len(axes) == 1)})"
    ufunc = algebra.operation_for(getattr(np, name, None))
    return f"np.{name}({pasteable(expr)})" if ufunc and getattr(np, name).nin == 1 else None


def is_condition(expr: Expr) -> bool:
    """Whether an expression is bool whatever the arguments are."""
    if not isinstance(expr, Apply):
        return isinstance(expr, Stored)
    if expr.operation in _BITWISE:
        return all(map(is_condition, expr.operands))
    return expr.operation in (*algebra.COMPARISONS, *_LOGICAL) or expr.operation.name in _TESTS


def masking(value: Expr, mask: Expr) -> str:
    """The cure for `value[mask]`."""
    return f"to keep the entries where a mask holds, {choices(pasteable(Select(value, mask)))}"


def formats_of_rank(rank: int) -> tuple[str, ...]:
    """Formats that take this many subscripts."""
    if rank < 3:
        return (("ns.Scalar",), ("ns.SparseVector", "ns.Dense"), ("ns.CSR", "ns.Dense"))[rank]
    levels = ", ".join(f'"{level}"' for level in ("dense", "compressed", *["dense"] * (rank - 2)))
    return f"ns.Format({levels})", "ns.COO", "ns.Dense"
