"""Turning an annotation and an expression into a result or a temporary."""

import functools

from numsparse import algebra
from numsparse.errors import KernelError, Location, caller_location
from numsparse.formats.format import MAX_RANK, Annotation, Dense, Format, Scalar
from numsparse.frontend.habits import USUAL_INDICES, axes_of, formats_of_rank
from numsparse.frontend.summation import broadcast_warning, sum_left_over
from numsparse.frontend.traced import PYTHON_NUMBERS, Trace, Traced, subscript_of
from numsparse.notation.affine import as_expr
from numsparse.notation.expr import Affine, Apply, Expr, IndexVar, Reduce, Select, distinct
from numsparse.notation.origin import result_axis
from numsparse.notation.program import Definition
from numsparse.notation.show import choices


def annotated_subscripts(annotation: Annotation, what: str) -> tuple[Affine, ...]:
    """The subscripts of an annotation, checked against its format."""
    for subscript in annotation.subscripts:
        if not isinstance(subscript, Traced):
            raise KernelError(
                f"{what} is annotated {annotation!r}, but {subscript!r} is not an index. If a loop overwrote it, make "
                "it again with ns.indices; to read one row, write it in the body, as in A[2, j]"
            )
    rank = len(annotation.subscripts)
    if rank > MAX_RANK:
        raise KernelError(f"a tensor has at most {MAX_RANK} axes, but {what} has {rank}")
    if annotation.format.rank not in (None, rank):
        brackets = f"[{', '.join(map(repr, annotation.subscripts))}]" if rank else ""
        raise KernelError(
            f"{annotation.format} has {annotation.format.rank} axes, but {what} has {rank} subscripts; ns.Format makes "
            f"a format with a level for each, so {choices(*(format + brackets for format in formats_of_rank(rank)))}"
        )
    return tuple(map(subscript_of, annotation.subscripts))


def define(annotation: object, expr: Expr, trace: Trace, what: str, location: Location | None = None) -> Definition:
    """`expr` in the annotated format, with its left-over indices summed."""
    if annotation is Scalar or annotation in PYTHON_NUMBERS:
        return Definition(Scalar, (), sum_left_over(expr, ()))
    if not isinstance(annotation, Annotation):
        format = annotation if isinstance(annotation, Format) else Dense
        names = [index.name for index in axes_of(expr)] or ["i"]
        rank = format.rank or len(names)
        example = f"{format}[{', '.join(distinct((*names, *USUAL_INDICES))[:rank])}]"
        raise KernelError(f"{what} needs a format with subscripts, such as {example}, or Scalar; it has {annotation!r}")
    subscripts = annotated_subscripts(annotation, what)
    if any(subscript.gathers for subscript in subscripts):
        raise KernelError(f"the subscripts of {what} must be affine; to scatter, write ns.select(e, label == g)")
    used = distinct(index for subscript in subscripts for index in subscript.free)
    written, expr = expr, sum_left_over(expr, used)
    if warning := broadcast_warning(written, used):
        trace.warnings.append((warning, location or caller_location()))
    axes: list[IndexVar] = []
    conditions = []
    for subscript in subscripts:
        if subscript.bare and subscript.bare not in axes:
            axes.append(subscript.bare)
        else:
            # The axis gets an index of its own, which the loops solve for.
            axes.append(IndexVar(result_axis(next(trace.serial))))
            trace.extents.append((axes[-1], subscript))
            conditions.append(Apply(algebra.EQUAL, (axes[-1], as_expr(subscript))))
    added = tuple(index for index in used if index not in axes)
    match expr:
        case Reduce(algebra.ADD, body, over, where=None, initial=None, dtype=None):
            if added and set(used).isdisjoint(over):
                added, expr = (*added, *over), body
    expr = functools.reduce(Select, conditions, expr)
    return Definition(annotation.format, tuple(axes), Reduce(algebra.ADD, expr, added) if added else expr)
