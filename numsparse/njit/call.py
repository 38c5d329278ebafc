"""Typing a kernel's call inside `numba.njit`, and choosing how it runs."""

import functools
import sys
import warnings
from collections.abc import Callable, Mapping

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import NativeValue, models, overload, register_model, unbox

from numsparse.calls.binding import SCALAR_DTYPES, in_order, scalar_value
from numsparse.calls.caller import naming
from numsparse.calls.variants import Signature, TensorType, Variants
from numsparse.errors import ShapeError
from numsparse.formats.format import Dense, Format, Host
from numsparse.njit.host import compiled_call
from numsparse.njit.interpreter import through_interpreter
from numsparse.njit.tensor import NumbaTensor
from numsparse.notation.program import Parameter
from numsparse.runtime.compat import UnboxContext, as_dtype, templates_of
from numsparse.storage.arrays import machine_dtype
from numsparse.storage.packed import Packed
from numsparse.storage.tensor import as_packed_view, format_for

Kernel = Callable[..., np.ndarray | tuple[np.ndarray, ...]]  # here its results are dense
_NUMBERS = (types.Number, types.Boolean)


class _Call:
    """One call's types. `passed` has those of the arguments that are given, `sizes` and `out` too, by name.

    `is_direct` says that each argument reaches the loops as it is, with no conversion and no test of its value.
    """

    def __init__(self, kernel: Kernel, variants: Variants, passed: Mapping[str, types.Type]) -> None:
        self.kernel, self.variants, self.passed = kernel, variants, passed
        parameters = variants.program.parameters
        self.extra = {name: kind for name, kind in passed.items() if name not in [p.name for p in parameters]}
        self.is_direct = not self.extra
        self.defaults: dict[str, complex] = {}
        tensors = tuple((p.name, self._tensor(p, p.tensor.format, len(p.tensor.dims))) for p in parameters if p.tensor)
        scalars = tuple((p.name, self._scalar(p)) for p in parameters if p.format is None)
        self.signature = Signature(tensors, scalars)

    def _held(self, parameter: Parameter) -> TensorType:
        name, kind = parameter.name, self.passed.get(parameter.name)
        if isinstance(kind, NumbaTensor):
            return kind.kind
        if isinstance(kind, types.Array) and isinstance(kind.dtype, _NUMBERS):
            self.is_direct &= kind.aligned
            return TensorType(Dense.of_rank(kind.ndim), as_dtype(kind.dtype))
        if kind is not None:
            raise TypeError(f"inside njit, {name} must be an ns.Tensor or a NumPy array of numbers, but is {kind}")
        self.is_direct = False
        default = as_packed_view(parameter.default, name)
        return TensorType(default.format, default.values.dtype)

    def _tensor(self, parameter: Parameter, annotated: Format, rank: int) -> TensorType:
        held = self._held(parameter)
        if held.format.rank != rank:
            raise ShapeError(f"{parameter.name} must have {rank} axes, but has {held.format.rank}")
        declared = self.variants.formats.get(parameter.name, annotated)
        wanted = format_for(None, Packed(held.format, (0,) * rank, (), np.empty(0)), declared)
        if wanted.layout == held.format.layout:
            return held
        self.is_direct = False
        return TensorType(wanted, held.dtype)

    def _scalar(self, parameter: Parameter) -> np.dtype:
        name, kind = parameter.name, self.passed.get(parameter.name)
        if kind is None:
            self.defaults[name] = scalar_value(parameter, parameter.default)
            return SCALAR_DTYPES[type(self.defaults[name])]
        number = kind.dtype if isinstance(kind, types.Array) and not kind.ndim else kind
        if not isinstance(number, _NUMBERS):
            raise TypeError(f"{name} must be one number, but is {kind}")
        own = as_dtype(number)
        dtype = SCALAR_DTYPES[type(scalar_value(parameter, own.type(0)))]
        self.is_direct &= number is kind and np.can_cast(own, dtype)
        return dtype

    def result_type(self) -> types.Type:
        program, _ = self.variants.typing(self.signature)
        out, kinds = self.extra.get("out"), []
        for number, result in enumerate(program.results):
            if result.format.host is not Host.NUMPY:
                raise TypeError(f"inside njit a kernel's results must be Dense or Scalar, but one is {result.format}")
            given = out[number] if isinstance(out, types.BaseTuple) and number < len(out) else out
            element = numba.from_dtype(machine_dtype(result.expr.dtype))
            fresh = types.Array(element, len(result.axes), "C") if result.axes else element
            kinds.append(given if isinstance(given, types.Array) else fresh)
        return types.Tuple(kinds) if program.returns_tuple else kinds[0]

    def in_python(self, *values: object) -> object:
        """The ordinary call."""
        try:
            result = self.kernel(**dict(zip(self.passed, values, strict=True)))
        except Exception as error:
            if sys._getframe().f_back is None:  # one of Numba's own threads, with no Python caller to raise to
                message = f"a prange loop stopped early, and Numba drops its error: {type(error).__name__}: {error}"
                warnings.warn(message, RuntimeWarning, stacklevel=1)
            raise
        parts = result if isinstance(result, tuple) else (result,)
        typed = tuple(part.astype(np.float32) if part.dtype == np.float16 else part for part in parts)
        return typed if isinstance(result, tuple) else typed[0]

    def runner(self) -> object:
        """What compiled code calls with the tuple of passed arguments."""
        interpreted = through_interpreter(self.in_python, self.result_type())
        if not self.is_direct:
            return interpreted
        return compiled_call(self.variants, self.signature, self.passed, self.defaults, interpreted) or interpreted


def _implementations(kernel: Kernel, variants: Variants) -> Callable[..., object]:
    """For Numba's `overload`: a function from a call's types to the Python function that is compiled for it."""
    names = [parameter.name for parameter in variants.program.parameters]
    extras = [name for name in ("sizes", "out") if name not in names]

    @functools.cache
    def implementation(passed: tuple[tuple[str, types.Type], ...]) -> object:
        with naming(variants.program.name):
            scope = {"run__": _Call(kernel, variants, dict(passed)).runner(), "__name__": __name__}
        # Numba tells calls apart by their types in the order of the parameters, so each of them is listed.
        parameters = ", ".join(f"{name}=None" for name in (*names, *extras))
        exec(f"def call({parameters}):\n    return run__(({''.join(f'{name}, ' for name, _ in passed)}))", scope)
        return scope["call"]

    def for_types(*args: types.Type, **kwargs: types.Type) -> object:
        in_order(variants.program, args, {name: kind for name, kind in kwargs.items() if name not in extras})
        given = dict(zip(names, args, strict=False)) | kwargs
        passed = tuple((name, types.unliteral(given[name])) for name in (*names, *extras) if name in given)
        return implementation(passed)

    return for_types


class KernelType(types.Function):
    """Each kernel has a type of its own, so its value holds nothing."""


register_model(KernelType)(models.OpaqueModel)


@unbox(KernelType)
def _unbox(kind: KernelType, boxed: ir.Value, c: UnboxContext) -> NativeValue:
    return NativeValue(c.context.get_dummy_value())


@functools.cache
def kernel_type(kernel: Kernel, variants: Variants) -> KernelType:
    """The Numba type of a kernel: a function that is compiled for the types of each call."""

    def stand_in() -> None: ...

    stand_in.__name__ = stand_in.__qualname__ = variants.program.name
    overload(stand_in, strict=False)(_implementations(kernel, variants))
    return KernelType(templates_of(stand_in))
