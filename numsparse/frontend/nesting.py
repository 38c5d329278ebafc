"""A kernel called inside a kernel: its arguments bind by axis, and its indices stay private."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from numsparse import algebra
from numsparse.errors import KernelError, caller_location, user_frames
from numsparse.formats.format import Dense, Sparse
from numsparse.frontend.traced import Temporary, Trace, Traced, TracedTensor, argument_text, current_trace, expr_of
from numsparse.notation.affine import as_affine, as_expr
from numsparse.notation.expr import (
    Access,
    Affine,
    Apply,
    Const,
    Expr,
    IndexVar,
    Operand,
    Param,
    Select,
    Size,
    accesses,
    bare,
)
from numsparse.notation.origin import private, result_axis
from numsparse.notation.program import Definition, Parameter, Program, rewriter
from numsparse.notation.show import call_text, choices, pasteable, show, written_name
from numsparse.notation.sizes import SizeRules

_UNCLEAR = "the order of {}'s axes is unclear"


class _Private(dict[IndexVar, IndexVar]):
    """Gives each index of the callee a name that no user can write."""

    def __init__(self, call: int, kernel: str) -> None:
        self.call, self.kernel = call, kernel

    def get(self, index: IndexVar, default: object = None) -> IndexVar:  # type: ignore[override]
        return IndexVar(private(index.name, self.call, self.kernel))


def _refuse_transposed(name: str, expr: Expr, trace: Trace) -> None:
    """An argument's axes come in the order of its subscripts, so `A[j, i]` would be A and not its transpose."""
    annotated = {read.tensor: read.free for read in trace.declared}
    for read in accesses(expr):
        usual = annotated.get(read.tensor, read.free)
        if set(usual) == set(read.free) == set(expr.free) and usual != read.free:
            transposed = _let(read.tensor.format.is_dense, [index.name for index in usual], read)
            cure = f"pass {read.tensor.name} without subscripts, or to transpose it, {transposed}"
            raise KernelError(f"{_UNCLEAR.format(name)}; {cure}")


def _let(is_dense: bool, axes: Sequence[str], expr: Expr) -> str:
    return f"ns.let({Dense if is_dense else Sparse}[{', '.join(axes)}], {pasteable(expr)})"


def _warn_if_untransposed(callee: Program, parameter: Parameter, expr: Expr, trace: Trace) -> None:
    """Warn if an argument's subscripts come in another order than the one that a reader knows them in."""
    assert parameter.format
    given, tensors = [index.name for index in expr.free], [read.tensor for read in accesses(expr)]
    inside = (*callee.declared, *callee.reads())
    # From the strongest evidence to the weakest.
    for orders in (
        [read.free for read in trace.declared if read.tensor in tensors] + [t.dims for t in tensors if t.producer],
        [read.free for read in inside if read.tensor is parameter.tensor],
        [read.free for read in trace.declared],
        [(IndexVar("i"), IndexVar("j"))],
    ):
        named = ([name for name in map(show, order) if name in given] for order in orders)
        usual = [order for order in named if sorted(order) == sorted(given)]
        if given in usual:
            return
        if usual:
            is_whole = isinstance(expr, Access) and tuple(s.bare for s in expr.subscripts) == expr.free
            kept, moved = (_let(parameter.format.is_dense, axes, expr) for axes in (given, usual[0]))
            cures = choices(written_name(tensors[-1].name) if is_whole else kept, moved)
            message = (
                f"{show(expr)} is not transposed for {callee.name}: an argument's axes come in the order of its "
                f"subscripts; to pass it as it is, or to transpose it, {cures}"
            )
            trace.warnings.append((message, caller_location()))
            return


def _as_tensor(callee: Program, parameter: Parameter, value: object, trace: Trace) -> Operand:
    assert parameter.tensor and parameter.format
    rank, wants_dense = len(parameter.tensor.dims), parameter.format.is_dense
    name, what = None, f"{callee.name}'s {parameter.name}"
    if isinstance(value, TracedTensor):
        if value.rank not in (None, rank):
            raise KernelError(f"{what} has {rank} axes, but its argument {value.name} has {value.rank}")
        tensor = value.operand(rank)
        if parameter.format is Sparse or wants_dense == tensor.format.is_dense:
            return tensor
        axes = tuple(IndexVar(result_axis(next(trace.serial))) for _ in range(rank))
        expr: Expr = Access(tensor, tuple(map(bare, axes)))
        expr = expr if wants_dense else Select(expr, expr)  # converting a dense array drops its zeros
    else:
        expr = expr_of(value)
        axes, name = expr.free, trace.variable_name(value, user_frames(trace.frame))
        if len(axes) != rank:
            raise KernelError(f"{what} has {rank} axes, but its argument {show(expr)} has {len(axes)} indices")
        orders = {tuple(index for index in read.free if index in axes) for read in accesses(expr)}
        if rank > 1 and {order for order in orders if len(order) > 1} != {axes}:
            cure = choices(_let(wants_dense, sorted(map(show, axes)), expr))
            raise KernelError(f"{_UNCLEAR.format(parameter.name)}; with them in the order you mean, {cure}")
        _refuse_transposed(parameter.name, expr, trace)
        _warn_if_untransposed(callee, parameter, expr, trace)
    definition = Definition(Dense if wants_dense else Sparse, axes, expr, fusible=True)
    name = name or call_text(callee.name, f"{parameter.name}={argument_text(value)}")
    return Operand(name, axes, definition.format, producer=definition)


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


def _with_arguments(subscript: Affine) -> Affine:
    """A scalar argument that comes from data is no stride, so its term becomes a gather."""
    return as_affine(as_expr(subscript), any_stride=True) if subscript.strides else subscript


def call_inside_kernel(
    callee: Program, arguments: Sequence[object], sizes: Mapping[str, int]
) -> Traced | tuple[Traced, ...]:
    """The callee's results as tensors of the kernel that is being traced."""
    trace = current_trace("calling a kernel on traced values")
    names = _Private(next(trace.serial), callee.name)
    tensors, scalars = {}, {}
    for parameter, value in zip(callee.parameters, arguments, strict=True):
        if parameter.tensor:
            tensors[parameter.tensor] = _as_tensor(callee, parameter, value, trace)
        elif parameter.format is None:
            scalars[parameter.name] = _as_scalar(parameter, expr_of(value))

    arguments_as_tensors = set(tensors.values())

    def localise(node: Expr) -> Expr:
        if isinstance(node, Param):
            return scalars[node.name]
        if isinstance(node, Access):
            if node.tensor.producer and node.tensor not in arguments_as_tensors:
                node = replace(node, tensor=replace(node.tensor, name=f"{callee.name}.{node.tensor.name}"))
            return replace(node, subscripts=tuple(_with_arguments(own.renamed(names)) for own in node.subscripts))
        return Size(names.get(IndexVar(node.name)).name) if isinstance(node, Size) else node.renamed(names)

    localised = rewriter(localise, tensors, names.get)
    for name in sizes:
        if name not in SizeRules(callee).names:
            raise KernelError(f"sizes= names {name}, which is not an index of {callee.name}")
    for name, size in (*callee.fixed, *sizes.items()):
        trace.fix(names.get(IndexVar(name)).name, size)

    def localised_read(read: Access) -> Access:
        return accesses(localised(Definition(Dense, (), read)).expr)[-1]

    trace.declared += map(localised_read, callee.declared)
    trace.primal += map(localised, callee.primal)
    for axis, subscript in callee.extents:
        carrier = Access(Operand("", (axis,), Dense), (subscript,))
        trace.extents.append((names.get(axis), localised_read(carrier).subscripts[0]))
    passed = zip(callee.parameters, arguments, strict=True)
    call = call_text(callee.name, *(f"{p.name}=" * p.keyword_only + argument_text(value) for p, value in passed))
    results = [
        _result(f"{call}[{number}]" if callee.returns_tuple else call, localised(result), trace)
        for number, result in enumerate(callee.results)
    ]
    return tuple(results) if callee.returns_tuple else results[0]


def _result(call: str, definition: Definition, trace: Trace) -> Traced:
    if not definition.axes:
        return Traced(Apply(algebra.FILL, (definition.expr,)))
    return Temporary(call, replace(definition, fusible=True), trace)
