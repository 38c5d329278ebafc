"""A kernel called inside a kernel: its arguments bind by axis, and its indices stay private."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numsparse import algebra
from numsparse.errors import KernelError
from numsparse.formats.format import Dense, Sparse
from numsparse.notation.definitions import temporary
from numsparse.notation.expr import Access, Apply, Const, Expr, IndexVar, Operand, Param, Select, Size, accesses, bare
from numsparse.notation.program import Definition, Parameter, Program, rewriter
from numsparse.notation.show import show
from numsparse.notation.sizes import SizeRules
from numsparse.notation.traced import Trace, Traced, TracedTensor, current_trace, expr_of


class _Private(dict[IndexVar, IndexVar]):
    """Gives each index of the callee a name that no user can write."""

    def __init__(self, call: int) -> None:
        self.call = call

    def get(self, index: IndexVar, default: Any = None) -> IndexVar:  # type: ignore[override]
        return IndexVar(f"{index.name}'{self.call}")


def _refuse_transposed(name: str, expr: Expr, trace: Trace) -> None:
    """An argument's axes come in the order of its subscripts, so `A[j, i]` would be A and not its transpose."""
    annotated = {read.tensor: read.free for read in trace.declared}
    for read in accesses(expr):
        usual = annotated.get(read.tensor, read.free)
        if set(usual) == set(read.free) == set(expr.free) and usual != read.free:
            axes = ", ".join(index.name for index in usual)
            raise KernelError(
                f"the order of {name}'s axes is unclear; pass {read.tensor.name} without subscripts, or to transpose "
                f"it, ns.let(Sparse[{axes}], {show(read)})"
            )


def _as_tensor(parameter: Parameter, value: Any, trace: Trace) -> Operand:
    assert parameter.tensor and parameter.format
    rank, wants_dense = len(parameter.tensor.dims), parameter.format.is_dense
    name = f"{parameter.name}{next(trace.serial)}"
    if isinstance(value, TracedTensor):
        tensor = value.operand(rank)
        if parameter.format is Sparse or wants_dense == tensor.format.is_dense:
            return tensor
        axes = tuple(IndexVar(f"{name}'{axis}") for axis in range(rank))
        expr: Expr = Access(tensor, tuple(map(bare, axes)))
        expr = expr if wants_dense else Select(expr, expr)  # converting a dense array drops its zeros
    else:
        expr = expr_of(value)
        axes = expr.free
        if len(axes) != rank:
            raise KernelError(f"{parameter.name} has {rank} axes, but its argument has {len(axes)} indices")
        orders = {tuple(index for index in read.free if index in axes) for read in accesses(expr)}
        if rank > 1 and {order for order in orders if len(order) > 1} != {axes}:
            raise KernelError(f"the order of {parameter.name}'s axes is unclear; pass ns.let(CSR[i, j], ...) instead")
        _refuse_transposed(parameter.name, expr, trace)
    stored = temporary(name, Definition(Dense if wants_dense else Sparse, axes, expr, fusible=True))
    return stored.operand(rank)


def _as_scalar(parameter: Parameter, expr: Expr) -> Expr:
    if expr.free:
        raise KernelError(f"{parameter.name} is a scalar, but its argument still has indices")
    kind = parameter.scalar
    if isinstance(expr, Const):
        number = expr.value.item() if isinstance(expr.value, np.generic) else expr.value
        if kind and not np.can_cast(type(number), kind, "same_kind") and not (kind is bool and number in (0, 1)):
            raise KernelError(f"{parameter.name} must be one {kind.__name__}, but is {number!r}")
        return Const(kind(number) if kind else number)
    expr = expr if expr.constant else Apply(algebra.FILL, (expr,))
    # Adding a Python zero widens an integer as a direct call would, and leaves float32 beside it alone.
    return Apply(algebra.ADD, (expr, Const(kind(0)))) if kind in (float, complex) else expr


def call_inside_kernel(callee: Program, arguments: Sequence[Any], sizes: Mapping[str, int]) -> Any:
    """The callee's results as tensors of the kernel that is being traced."""
    trace = current_trace("calling a kernel on traced values")
    names = _Private(next(trace.serial))
    tensors, scalars = {}, {}
    for parameter, value in zip(callee.parameters, arguments, strict=True):
        if parameter.tensor:
            tensors[parameter.tensor] = _as_tensor(parameter, value, trace)
        elif parameter.format is None:
            scalars[parameter.name] = _as_scalar(parameter, expr_of(value))

    def localise(node: Expr) -> Expr:
        if isinstance(node, Param):
            return scalars[node.name]
        return Size(names.get(IndexVar(node.name)).name) if isinstance(node, Size) else node.renamed(names)

    localised = rewriter(localise, tensors, names.get)
    for name in sizes:
        if name not in SizeRules(callee).names:
            raise KernelError(f"sizes= names {name}, which is not an index of {callee.name}")
    for name, size in (*callee.fixed, *sizes.items()):
        trace.fix(names.get(IndexVar(name)).name, size)
    trace.declared += [localised(Definition(Dense, (), read)).expr for read in callee.declared]
    for axis, subscript in callee.extents:
        carrier = Access(Operand("", (axis,), Dense), (subscript,))
        trace.extents.append((names.get(axis), localised(Definition(Dense, (), carrier)).expr.subscripts[0]))
    results = [_result(callee.name, localised(result)) for result in callee.results]
    return tuple(results) if callee.returns_tuple else results[0]


def _result(name: str, definition: Definition) -> Traced:
    if not definition.axes:
        return Traced(Apply(algebra.FILL, (definition.expr,)))
    return temporary(f"{name}_result", replace(definition, fusible=True))
