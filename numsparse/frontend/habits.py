"""What to write in place of the spellings that NumPy, SciPy and Python suggest.

A spelling must be right wherever it is pasted. Where that depends on the rest of the kernel, the message only explains.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from numsparse import algebra
from numsparse.notation.concatenation import Concatenation
from numsparse.notation.expr import Access, Apply, Expr, IndexVar, Select, Stored, distinct, nodes
from numsparse.notation.show import choices, pasteable, show_indices

USUAL_INDICES = "ijklmnpqrstuvwxyz"
# Each is a sum of this, over the same axes.
_SUMMANDS = {"count_nonzero": "{} != 0", "nnz": "ns.stored({})", "getnnz": "ns.stored({})"}
_COMPOSITES = ("mean", "var", "softmax", "logsumexp")
WITH_AXES = {"sum", "prod", "max", "min", "amax", "amin", "any", "all", "argmax", "argmin", *_COMPOSITES, *_SUMMANDS}
METHODS = {*WITH_AXES, "multiply", "maximum", "minimum", "dot"} - {"nnz"}
_BITWISE = (algebra.AND, algebra.OR, algebra.XOR, algebra.INVERT)
_LOGICAL = (algebra.LOGICAL_AND, algebra.LOGICAL_OR, algebra.LOGICAL_XOR, algebra.LOGICAL_NOT)
_TESTS = ("isnan", "isinf", "isfinite", "signbit")
ADVICE = {
    name: advice
    for names, advice in {
        "T transpose": "axes are matched by name: for A: CSR[i, j], A.T is A itself in a result annotated [j, i] and "
        "A[j, i] in one annotated [i, j], and A.T @ x is ns.sum(A * x[i], over=i)",
        "dot matmul": "write a matrix product with subscripts, as in A[i, k] * B[k, j]",
        "diagonal": "repeat the index that it should run along, as in A[i, i] or A[j, j]",
        "mean": "use ns.mean(e, over=j); with where=, a mean of nothing may be absent and not NaN",
        "var std": "use ns.var(e, over=j), and np.sqrt of it for the standard deviation",
        "median": "use ns.median(e, over=j)",
        "quantile percentile": "use ns.quantile(e, q, over=j), with q from 0 to 1",
        "cumsum cumprod": "use a sweep, as in ns.sweep(Dense[i], lambda s: ns.pad(s)[i - 1] + v[i], over=i)",
        "concatenate hstack vstack stack block": "use ns.concatenate(parts, over=i), or ns.block(rows, over=(i, j))",
        "kron": "multiply A[i, j] * B[k, m], and annotate the result CSR[ns.size(k) * i + k, ns.size(m) * j + m]",
        "reshape ravel flatten": "number the places in a subscript, as in x[ns.size(j) * i + j]",
        "power": "use **, which applies to absent entries too",
        "clip": "use np.clip",
        "toarray todense copy": "leave it out, as the result's annotation decides its format",
    }.items()
    for name in names.split()
}


def axes_of(expr: Expr) -> tuple[IndexVar, ...]:
    """The indices in the order that NumPy would number them: that of the read with the most."""
    reads = (node for node in nodes(expr) if isinstance(node, Access | Concatenation))
    orders = [tuple(index for index in read.free if index in expr.free) for read in reads]
    return distinct((*max(orders, key=len, default=()), *expr.free))


def indices_at(expr: Expr, axis: object) -> tuple[IndexVar, ...]:
    """The indices that NumPy's `axis` means, or none if it makes no sense."""
    axes = axes_of(expr)
    numbers = axes if axis is None else axis if isinstance(axis, tuple | list) else (axis,)
    found = [axes[n] if isinstance(n, int | np.integer) and -len(axes) <= n < len(axes) else n for n in numbers]
    return tuple(found) if all(isinstance(index, IndexVar) for index in found) else ()


def reduction(name: str, expr: Expr, over: tuple[IndexVar, ...], options: str = "") -> str:
    """NumPy's reduction `name` in index notation."""
    text, rest = pasteable(expr), f", over={show_indices(over)}{options}"
    if name not in _SUMMANDS:
        return f"ns.{name.replace('am', 'm')}({text}{rest})"
    return f"ns.sum({_SUMMANDS[name].format(text if isinstance(expr, Access) else f'({text})')}{rest})"


def spelling(name: str, expr: Expr, arguments: Sequence[object], keywords: Mapping[str, object]) -> str | None:
    """A method, attribute or function of NumPy or SciPy in index notation. Traced arguments come as expressions."""
    axes, first = axes_of(expr), arguments[0] if arguments else None
    over = indices_at(expr, keywords.get("axis", first))
    options = {key: value for key, value in keywords.items() if key not in ("axis", "keepdims") and value is not None}
    if name in WITH_AXES and over and len(arguments) < 2:
        # With where=, ns.mean and ns.var of nothing may be absent, and NumPy's are NaN.
        taken = {"mean": (), "var": ("ddof",)}.get(name, () if name in _SUMMANDS else ("where", "initial"))
        texts = [f", {key}={pasteable(e)}" for key, e in options.items() if key in taken and isinstance(e, Expr)]
        return reduction(name, expr, over, "".join(texts)) if len(texts) == len(options) else None
    if name == "norm" and over and not arguments and not options:
        return f"np.sqrt(ns.sum(abs({pasteable(expr)}) ** 2, over={show_indices(over)}))"
    if name in ("dot", "matmul") and isinstance(first, Expr):
        shared = tuple(index for index in axes if index in first.free)
        joins = shared and shared == axes[-1:] == axes_of(first)[:1] and len(first.free) < 3
        return reduction("sum", Apply(algebra.MULTIPLY, (expr, first)), shared) if joins else None
    if name == "shape":
        return f"({', '.join(f'ns.size({index.name})' for index in axes)}{',' * (len(axes) == 1)})"
    operands, ufunc = [pasteable(e) for e in (expr, *arguments) if isinstance(e, Expr)], getattr(np, name, None)
    fits = isinstance(ufunc, np.ufunc) and algebra.operation_for(ufunc) and ufunc.nin == len(operands) and not keywords
    return f"np.{name}({', '.join(operands)})" if fits else None


def is_condition(expr: Expr) -> bool:
    """Whether an expression is bool whatever the arguments are."""
    if not isinstance(expr, Apply):
        return isinstance(expr, Stored)
    if expr.operation in _BITWISE:
        return all(map(is_condition, expr.operands))
    return expr.operation in (*algebra.COMPARISONS, *_LOGICAL) or expr.operation.name in _TESTS


def masking(value: Expr, mask: Expr, axis: int | None) -> str:
    """The cure for `value[mask]`, where the mask stands at `axis` among colons."""
    advice = "to reduce over only the entries where a mask holds, pass it as where=; to make the others absent"
    if axis is not None and axes_of(value)[axis:][: len(mask.free)] == axes_of(mask):
        return f"{advice}, {choices(pasteable(Select(value, mask)))}"
    return f"{advice}, use ns.select, and give the mask the indices of the axes that it is for"


def formats_of_rank(rank: int) -> tuple[str, ...]:
    """Formats that take this many subscripts."""
    if rank < 3:
        return (("ns.Scalar",), ("ns.SparseVector", "ns.Dense"), ("ns.CSR", "ns.Dense"))[rank]
    levels = ", ".join(f'"{level}"' for level in ("dense", "compressed", *["dense"] * (rank - 2)))
    return f"ns.Format({levels})", "ns.COO", "ns.Dense"
