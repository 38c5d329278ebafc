"""`ns.concatenate` and `ns.block`. Indices of one name have one size, so each part renames the joined ones.

They give `Any` for the reason that those of `functions.py` do.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from numsparse.algebra import COMPARISONS
from numsparse.errors import KernelError
from numsparse.frontend.functions import bound_indices
from numsparse.frontend.traced import Trace, Traced, current_trace, expr_of
from numsparse.notation.affine import as_affine, as_expr
from numsparse.notation.concatenation import Concatenation
from numsparse.notation.expr import (
    Access,
    Apply,
    Const,
    Expr,
    IndexVar,
    Operand,
    Select,
    Size,
    accesses,
    nodes,
    rewrite,
)
from numsparse.notation.origin import auxiliary
from numsparse.notation.show import pasteable, show_indices
from numsparse.notation.sweeps import sources, sweep_of

Names = Mapping[IndexVar, IndexVar]


class _Parts:
    def __init__(self, trace: Trace, joined: tuple[IndexVar, ...]) -> None:
        self.trace, self.joined = trace, joined

    def fresh(self, index: IndexVar) -> IndexVar:
        return IndexVar(auxiliary(index.name, next(self.trace.serial)))

    def fresh_names(self) -> Names:
        return {index: self.fresh(index) for index in self.joined}

    def own_index(self, index: IndexVar, parts: Sequence[Expr]) -> IndexVar:
        """What stands for `index` in some parts. If none of them has it, they take one place."""
        own = self.fresh(index)
        if not any(index in part.free for part in parts):
            self.trace.fix(own.name, 1)
        return own

    def part(self, expr: Expr, names: Names) -> Expr:
        """The annotation of a tensor in a part doesn't size the joined indices either."""
        if isinstance(expr, Apply) and expr.operation in COMPARISONS and expr.free and not accesses(expr):
            expr = Select(Const(True), expr)  # so that `i == j` is a sparse identity
        read, declared = sources(expr), self.trace.declared
        for number, own in enumerate(declared):
            if own.tensor in read:
                fresh = self.fresh_names()
                declared[number] = replace(own, subscripts=tuple(axis.renamed(fresh) for axis in own.subscripts))
        # In a part that lacks an index, a reduction over it is free to have any size.
        bound = {index for node in nodes(expr) for index in node.binds} - set(expr.free)
        return self.renamed(expr, {x: self.fresh(x) if x in bound else own for x, own in names.items()})

    def renamed(self, expr: Expr, names: Names) -> Expr:
        def rule(node: Expr) -> Expr:
            if isinstance(node, Size):
                return Size(names.get(index := IndexVar(node.name), index).name)
            if isinstance(node, Access) and node.tensor.producer:
                node = replace(node, tensor=self.temporary(node.tensor))
            return node.renamed(names)

        return rewrite(expr, rule)

    def temporary(self, tensor: Operand, names: Names | None = None) -> Operand:
        """A temporary may be read transposed, or in several parts, so it has names of its own too."""
        trace = self.trace
        if (tensor, self.joined) not in trace.in_parts:
            if tensor in trace.states and not names:  # its sweep is around the concatenation
                return tensor
            names, definition = names or self.fresh_names(), tensor.definition
            if sweep := sweep_of(tensor):
                self.temporary(sweep.state.tensor, names)
            axes = tuple(names.get(axis, axis) for axis in definition.axes)
            trace.extents[:] = [
                (axis, as_affine(self.renamed(as_expr(own), names), any_stride=True) if axis in axes else own)
                for axis, own in trace.extents
            ]
            producer = replace(definition, axes=axes, expr=self.renamed(definition.expr, names))
            trace.in_parts[tensor, self.joined] = replace(tensor, dims=axes, producer=producer)
        return trace.in_parts[tensor, self.joined]


def _listed(items: object, what: str) -> list[object]:
    if not (isinstance(items, list | tuple) and items):
        raise KernelError(f"{what}, not {items!r}")
    return list(items)


def _require_joined(parts: Sequence[Expr], joined: tuple[IndexVar, ...]) -> None:
    """A part that has another index in place of a joined one would be summed over that, and take one place."""
    whole = [part for part in parts if set(joined) <= set(part.free)]
    for number, part in enumerate(parts):
        others = whole or [*parts[:number], *parts[number + 1 :]] or [part]
        known = {*joined, *(index for other in others for index in other.free)}
        if extra := [index for index in part.free if index not in known]:
            lacking = [index for index in joined if index not in part.free]
            raise KernelError(
                f"the part {pasteable(part)} has {show_indices(extra)} where it needs {show_indices(lacking)}; write "
                "it with the joined indices, for which each part has its own size, or reduce the others with ns.sum"
            )


def concatenate(parts: object, over: object = None, *, axis: None = None) -> Any:
    """The parts one after another along `over`, for which each has a size of its own; 1, if it lacks that index."""
    trace = current_trace("ns.concatenate")
    exprs = list(map(expr_of, _listed(parts, "ns.concatenate takes a list of parts, as in [A[i, j], B[i, j]]")))
    joined = () if over is None else bound_indices(0, over)
    if len(joined) != 1 or axis is not None:
        raise KernelError("ns.concatenate joins along one index, as in over=i, and not an axis; for two, see ns.block")
    _require_joined(exprs, joined)
    made, (index,) = _Parts(trace, joined), joined
    owns = tuple(made.own_index(index, [expr]) for expr in exprs)
    renamed = (made.part(expr, {index: own}) for expr, own in zip(exprs, owns, strict=True))
    return Traced(Concatenation(tuple(renamed), owns, index))


def block(rows: object, over: object) -> Any:
    """A matrix of blocks along `over=(i, j)`, as in `[[K[i, j], C[j, i]], [C[i, j], None]]`; `None` is empty."""
    trace = current_trace("ns.block")
    what = "ns.block takes a list of rows, each a list of blocks"
    grid = [_listed(row, what) for row in _listed(rows, what)]
    if len(lengths := sorted(set(map(len, grid)))) > 1:
        raise KernelError(
            f"one row of ns.block has {lengths[0]} blocks and another {lengths[-1]}; None is an empty one"
        )
    joined = () if over is None else bound_indices(0, over)
    if len(joined) != 2:
        raise KernelError("ns.block joins along two indices, as in over=(i, j)")
    _require_joined([expr_of(own) for row in grid for own in row if own is not None], joined)
    made, owns = _Parts(trace, joined), []
    for index, lines, kind in zip(joined, (grid, zip(*grid, strict=True)), ("row", "column"), strict=True):
        given = [[expr_of(own) for own in line if own is not None] for line in lines]
        if [] in given:
            raise KernelError(f"{kind} {given.index([])} of ns.block has only None, so nothing gives it a size")
        owns.append(tuple(made.own_index(index, line) for line in given))

    def part(value: object, *place: IndexVar) -> Expr:
        return Const(False) if value is None else made.part(expr_of(value), dict(zip(joined, place, strict=True)))

    bands = (
        Concatenation(tuple(part(value, row, x) for value, x in zip(line, owns[1], strict=True)), owns[1], joined[1])
        for line, row in zip(grid, owns[0], strict=True)
    )
    return Traced(Concatenation(tuple(bands), owns[0], joined[0]))
