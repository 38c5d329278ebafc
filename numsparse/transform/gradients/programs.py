"""The programs of `vjp`, `grad` and `value_and_grad`: their parameters and results."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

from numsparse import algebra
from numsparse.errors import KernelError
from numsparse.formats.format import Scalar
from numsparse.notation import expr as e
from numsparse.notation.expr import Access, Apply, Const, Expr, IndexVar, Operand, Param, bare
from numsparse.notation.origin import argument_axis
from numsparse.notation.program import Definition, Parameter, Program
from numsparse.transform.gradients.backward import Backward
from numsparse.transform.gradients.forward import inlined_and_padded
from numsparse.transform.gradients.sharing import on_pattern, with_masks_from_temporaries

Names = str | Sequence[str]


def _chosen(program: Program, wrt: Names) -> list[Parameter]:
    by_name = {parameter.name: parameter for parameter in program.parameters}
    names = list(wrt) if isinstance(wrt, tuple | list) else [wrt]
    for name in names or [wrt]:
        if not (isinstance(name, str) and name in by_name):
            known = ", ".join(map(repr, by_name))
            raise KernelError(f"wrt takes a parameter's name or a tuple of them, not {name!r:.60}; they are {known}")
        own = by_name[name]
        if own.scalar not in (None, float):
            raise KernelError(f"{name} is annotated {own.scalar.__name__}, so it has no gradient; annotate it as float")
        if own.format and not own.tensor:
            raise KernelError(f"{program.name} never reads {name}, so its rank is unknown; annotate it with subscripts")
    return [by_name[str(name)] for name in names]


def _gradient(parameter: Parameter, backward: Backward) -> Definition:
    if not (parameter.tensor and parameter.format):
        own = Param(parameter.name)
        total = with_masks_from_temporaries(backward.of_scalar(own) or Const(0.0))
        return Definition(Scalar, (), Apply(algebra.GRADIENT, (total, own)))
    read, found = backward.of_tensor(parameter.tensor)
    value: Expr = found or Const(0.0)
    if not parameter.format.is_dense:  # an entry that nothing depends on is a stored zero
        value = on_pattern(value, read)
    return Definition(parameter.format, read.free, Apply(algebra.GRADIENT, (with_masks_from_temporaries(value), read)))


def _differentiated(program: Program, wrt: Names, cotangents: Sequence[Expr], with_value: bool = False) -> Program:
    chosen = _chosen(program, wrt)
    forward = inlined_and_padded(program)
    backward = Backward(program, {parameter.name for parameter in chosen})
    backward.run(forward, cotangents)
    results = tuple(_gradient(parameter, backward) for parameter in chosen)
    return replace(
        program,
        results=(*forward, *results) if with_value else results,
        returns_tuple=with_value or not isinstance(wrt, str),
        returns_pair=with_value and not isinstance(wrt, str),
        declared=e.distinct((*program.declared, *backward.declared)),
        doc=f"The gradient of {program.name} with respect to {', '.join(own.name for own in chosen)}.",
        primal=program.with_primal.results,
    )


def _cotangent(name: str, result: Definition) -> tuple[Parameter, Expr]:
    if not result.axes:
        return Parameter(name, scalar=float, is_cotangent=True), Param(name)
    tensor = Operand(name, tuple(IndexVar(argument_axis(name, n)) for n in range(len(result.axes))), result.format)
    return Parameter(name, result.format, tensor, is_cotangent=True), Access(tensor, tuple(map(bare, result.axes)))


def operands_of(program: Program) -> list[tuple[int, int]]:
    """The number of each result that is the gradient for a tensor, with that of its parameter."""
    tensors = [parameter.tensor for parameter in program.parameters]
    found = []
    for number, result in enumerate(program.results):
        match result.expr:
            case Apply(algebra.GRADIENT, (_, Access(tensor))) if tensor in tensors:
                found.append((number, tensors.index(tensor)))
    return found


def vjp(program: Program, wrt: Names) -> Program:
    taken = {parameter.name for parameter in program.parameters}
    first = ["cotangent"] * (len(program.results) == 1)
    names = itertools.chain(first, (f"cotangent_{number}" for number in itertools.count(len(first) * 2)))
    unused = (name for name in names if name not in taken)
    added, cotangents = zip(*(_cotangent(next(unused), result) for result in program.results), strict=True)
    found = _differentiated(program, wrt, cotangents)
    return replace(
        found,
        name=f"{program.name}_vjp",
        parameters=tuple(sorted((*program.parameters, *added), key=lambda parameter: parameter.keyword_only)),
        declared=(*found.declared, *(read for read in cotangents if isinstance(read, Access))),
    )


def _of_scalar(method: str, program: Program, wrt: Names, with_value: bool) -> Program:
    if len(program.results) > 1 or program.results[0].axes:
        raise KernelError(f"{method} needs one Scalar result, which {program.name} lacks; use vjp({wrt!r})")
    return replace(_differentiated(program, wrt, [Const(1.0)], with_value), name=f"{program.name}_{method}")


def grad(program: Program, wrt: Names) -> Program:
    return _of_scalar("grad", program, wrt, with_value=False)


def value_and_grad(program: Program, wrt: Names) -> Program:
    return _of_scalar("value_and_grad", program, wrt, with_value=True)
