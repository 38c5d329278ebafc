"""A kernel as a node of torch's graph, whose backward pass is another such node."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch.autograd.function import FunctionCtx

from numsparse.autograd.operands import Operand, argument_of, operand_of, result_of
from numsparse.autograd.patterns import Pattern, realigned
from numsparse.autograd.sparse_tensors import put_together
from numsparse.calls.caller import naming
from numsparse.kernel import GradientKernel, Kernel
from numsparse.runtime.threads import openmp
from numsparse.runtime.threads.count import limits
from numsparse.storage.packed import Packed

_HAS_OPENMP = torch.backends.openmp.is_available() and openmp.link_to(torch._C.__file__)
_HALVES = (torch.float16, torch.bfloat16)
Result = tuple[torch.Tensor, Pattern]


@dataclass(slots=True)
class _Call:
    """All of one call but its torch tensors. The forward pass fills in the `patterns` of the results."""

    function: TorchKernel
    held: Sequence[object]
    sizes: Mapping[str, int]
    patterns: Sequence[Pattern] = ()

    def run(self, tensors: Sequence[torch.Tensor | None]) -> tuple[torch.Tensor, ...]:
        kernel, parameters = self.function.kernel, self.function.kernel.program.parameters
        arguments = list(map(argument_of, tensors, self.held, parameters))
        last = self.function.positional
        named = {own.name: value for own, value in zip(parameters[last:], arguments[last:], strict=True)}
        if self.sizes:
            named["sizes"] = self.sizes
        limits.openmp_threads = torch.get_num_threads() if _HAS_OPENMP else 0
        try:
            found = Kernel.__call__(kernel, *arguments[:last], **named)  # which nests no tuples
        finally:
            limits.openmp_threads = 0
        values, self.patterns = zip(*map(result_of, found if kernel.program.returns_tuple else [found]), strict=True)
        return values


class _Node(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, call: _Call, *tensors: torch.Tensor | None) -> tuple[torch.Tensor, ...]:
        ctx.call = call
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return call.run(tensors)

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: FunctionCtx, *cotangents: torch.Tensor | None) -> tuple[torch.Tensor | None, ...]:
        call: _Call = ctx.call
        gradients: list[torch.Tensor | None] = [None] * len(call.held)
        used = tuple([number for number, cotangent in enumerate(cotangents) if cotangent is not None])
        if used:
            wanted = tuple([number for number, needed in enumerate(ctx.needs_input_grad[1:]) if needed])
            operands: list[Operand] = list(zip(ctx.saved_tensors, call.held, strict=True))
            last = call.function.positional
            operands[last:last] = [(_dense(cotangents[number]), call.patterns[number]) for number in used]
            found = call.function.backward(wanted, used).apply(operands, call.sizes)
            for number, (values, pattern) in zip(wanted, found, strict=True):
                gradients[number] = _in_storage_order(values, pattern, call.held[number])
        return None, *gradients


def _dense(cotangent: torch.Tensor) -> torch.Tensor:
    return cotangent.to_dense() if cotangent.is_sparse else cotangent  # as from an embedding with sparse=True


def _in_storage_order(gradient: torch.Tensor, pattern: Pattern, operand: object) -> torch.Tensor:
    """A gradient has the pattern that the kernel read, which may be a sorted or converted copy of the operand's."""
    own = operand if isinstance(operand, Packed) else None
    if pattern and own and own.checked and own.format.layout == pattern.format.layout:
        format = own.format
        if not (own.view or format.has_fill or format.levels[-1].moves_values):
            return gradient
    return realigned(gradient, pattern, own)


def _with_results(kernel: Kernel, used: tuple[int, ...]) -> Kernel:
    """A cotangent of zeros for the others would cost work, and give NaN where their slopes are infinite."""
    program = kernel.program
    if len(used) == len(program.results):
        return kernel
    kept = tuple(program.results[number] for number in used)
    fewer = replace(program, results=kept, primal=program.with_primal.results)  # all still decide the sizes
    return GradientKernel.derived(fewer, kernel.options)


def _narrow_dtype(operands: Sequence[Operand]) -> torch.dtype | None:
    """The half dtype that torch's promotion would give a result that is computed in float32."""
    found = {values.dtype for values, _ in operands if values is not None and values.ndim}
    floats = [dtype for dtype in found if dtype.is_floating_point]
    if len(floats) != 1 or floats[0] not in _HALVES:
        return None
    others = [held for values, held in operands if values is None and not np.isscalar(held)]
    return None if any(getattr(held, "dtype", None) == "float32" for held in others) else floats[0]


class TorchKernel:
    """What `ns.to_torch` returns. It has the parameters of its `kernel`, and takes `sizes=`."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel
        self.__name__, self.__doc__, self.__signature__ = kernel.__name__, kernel.__doc__, kernel.__signature__
        self.positional = sum(not parameter.keyword_only for parameter in kernel.program.parameters)
        self._backward: dict[tuple[tuple[int, ...], tuple[int, ...]], TorchKernel] = {}

    @torch.compiler.disable
    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        kernel, parameters = self.kernel, self.kernel.program.parameters
        sizes: Mapping[str, int] = {}
        if kwargs or not len(args) == len(parameters) == self.positional:
            args, sizes, out = kernel.split_call(args, kwargs)
            if out is not None:
                raise TypeError(f"{self.__name__}: under ns.to_torch a kernel takes no out=; use what it returns")
        try:
            operands = list(map(operand_of, args, parameters))
        except Exception:
            with naming(self.__name__):
                raise
        results = self.apply(operands, sizes)
        if narrow := _narrow_dtype(operands):
            results = [(values.to(narrow) if values.dtype == torch.float32 else values, own) for values, own in results]
        return kernel.program.grouped([put_together(*result) for result in results])

    def apply(self, operands: Sequence[Operand], sizes: Mapping[str, int]) -> list[Result]:
        tensors, held = zip(*operands, strict=True) if operands else ((), ())
        call = _Call(self, held, sizes)
        values = _Node.apply(call, *tensors)  # even without gradients, or tracing and forward mode would miss it
        return list(zip(values, call.patterns, strict=True))

    def backward(self, wanted: tuple[int, ...], used: tuple[int, ...]) -> TorchKernel:
        """The function for the gradients of some parameters, from the cotangents of some results."""
        if (wanted, used) not in self._backward:
            names = tuple(self.kernel.program.parameters[number].name for number in wanted)
            self._backward[wanted, used] = TorchKernel(_with_results(self.kernel, used).vjp(names))
        return self._backward[wanted, used]

    def __repr__(self) -> str:
        return f"to_torch({self.kernel!r})"

    def __reduce__(self) -> tuple[object, ...]:
        return TorchKernel, (self.kernel,)
