"""`@sparse_kernel`, and the object that it makes."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, overload

from numsparse.calls.advice import fill_warning
from numsparse.calls.binding import Arguments, bind, in_order, named_sizes
from numsparse.calls.caller import RUN_ERRORS, Caller, naming
from numsparse.calls.probes import PROBE_ERRORS, PROBES
from numsparse.calls.reference_call import reference_results
from numsparse.calls.variants import Variant, Variants
from numsparse.errors import KernelError, warn_inefficient
from numsparse.frontend.nesting import call_inside_kernel
from numsparse.frontend.serial import dump_program, load_program
from numsparse.frontend.trace import trace_function
from numsparse.frontend.traced import Traced
from numsparse.notation.node import deep_stack
from numsparse.notation.program import NoDefault, Program
from numsparse.plan.options import Options
from numsparse.storage.padding import PADDED_CLASSES, stored_like
from numsparse.transform.gradients import programs as gradients
from numsparse.transform.gradients.programs import Names

if TYPE_CHECKING:
    from numsparse.explain.report import Report

Values = tuple[object, ...]


class Kernel:
    """A function in index notation, compiled. Call it on SciPy arrays, NumPy arrays and `Tensor`s.

    Besides its own parameters, a call takes `out=` and `sizes=`.
    """

    def __init__(self, program: Program, options: Options, warn: bool = True) -> None:
        self.program, self.options = program, options
        self.__name__ = self.__qualname__ = program.name
        self.__doc__ = program.doc
        with deep_stack():
            self.variants = Variants(program, options)
            self.representative = self.variants.representative()
            if warn and self.representative.plan.fills:
                warn_inefficient(fill_warning(self.representative.plan.program))
        self.caller = Caller(self.variants, self.representative.plan.fills, warn_inefficient)
        self._names = frozenset(parameter.name for parameter in program.parameters)
        self._arity = -1 if any(parameter.keyword_only for parameter in program.parameters) else len(self._names)
        self._only_out = {"out"} - self._names or None

    @staticmethod
    def quiet(function: Callable[..., object]) -> Kernel:
        """A kernel for generated notation, whose warnings would speak of code that the user has not written."""
        with deep_stack():
            kernel = Kernel(trace_function(function), Options(), warn=False)
        kernel.caller.warn = lambda message: None
        return kernel

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        caller, given, out = self.caller, None, None
        if kwargs or len(args) != self._arity:
            if len(args) == self._arity and kwargs.keys() == self._only_out:
                out = kwargs["out"]
            else:
                args, given, out = self.split_call(args, kwargs)
        try:
            if given or caller.sensitive:
                key, buffers = caller.probe(args, given or {})
            else:
                # `Caller.probe`, spelled out: a tiny call can't afford another frame.
                key = buffers = ()
                for value in args:
                    own, arrays = PROBES[type(value)](value)
                    key += (own,)
                    buffers += arrays
            ready = caller.ready[key]
        except PROBE_ERRORS as error:
            stop: type[Exception] = type(error)
        else:
            try:
                if out is None:
                    return ready.finish(ready.run(*(buffers + ready.tail)), ready.sizes)
                return caller.run(ready, buffers, caller.listed(out))
            except RUN_ERRORS as error:
                stop = caller.cause_of(error, ready, buffers)
        return self._call_slowly(args, given or {}, out, stop)

    def split_call(self, args: Values, kwargs: Mapping[str, object]) -> tuple[Values, dict[str, int], object]:
        """A call's values in the order of the parameters, its `sizes=` by name, and its `out=`."""
        own = dict(kwargs)
        sizes, out = (None if name in self._names else own.pop(name, None) for name in ("sizes", "out"))
        return tuple(in_order(self.program, args, own)), named_sizes(sizes), out

    def _call_slowly(self, values: Values, given: dict[str, int], out: object, stop: type[Exception]) -> object:
        if any(isinstance(value, Traced) for value in values):
            if out is not None:
                raise KernelError("a kernel that is called inside a kernel takes no out=; use what it returns")
            return call_inside_kernel(self.program, values, given)
        dask = sys.modules.get("dask.array")
        if dask and any(isinstance(value, dask.Array) for value in values):
            from numsparse.dask.call import call_in_blocks

            return call_in_blocks(self.variants, values, given, out)
        return self.caller.call(values, given, out, stop)

    def variant_for(self, /, *args: object, **kwargs: object) -> tuple[Variant, Arguments, dict[str, int]]:
        """The variant that a call would run, with its bound arguments and the size of each index."""
        values, given, out = self.split_call(args, kwargs)
        with naming(self.__name__):
            arguments = bind(self.program, self.variants.formats, values, warn=False)
            sizes = self.caller.sizes(arguments, given, out if isinstance(out, tuple) else (out,))
            return self.caller.widths.chosen(self.variants.for_call(arguments, sizes), sizes), arguments, sizes

    @property
    def source(self) -> str:
        """The generated module, for float64 values and int32 indices."""
        return self.representative.source.text

    @property
    def loop_order(self) -> tuple[str, ...]:
        """The index names of the main nest, outermost first."""
        return self.representative.plan.loop_order

    @property
    def parallel_loop(self) -> str | None:
        """The index that threads share, or None."""
        return self.representative.plan.parallel_loop

    def with_options(self, **options: object) -> Kernel:
        """A new kernel with some options changed."""
        return type(self)(self.program, self.options.updated(options), warn=False)

    def vjp(self, wrt: Names) -> Kernel:
        """The kernel for the gradient with respect to a parameter, or for a tuple of them with respect to several.

        It has one more last parameter for each result: the cotangent, in that result's format.
        """
        with deep_stack():
            return GradientKernel.derived(gradients.vjp(self.program, wrt), self.options)

    def grad(self, wrt: Names) -> Kernel:
        """As `vjp` for a `Scalar` result, without the cotangent."""
        with deep_stack():
            return GradientKernel.derived(gradients.grad(self.program, wrt), self.options)

    def value_and_grad(self, wrt: Names) -> Kernel:
        """The kernel for the pair of the value and what `grad` gives, as `scipy.optimize.minimize(jac=True)` takes."""
        with deep_stack():
            return GradientKernel.derived(gradients.value_and_grad(self.program, wrt), self.options)

    def reference(self, /, *args: object, **kwargs: object) -> Any:
        """The result by plain dense NumPy, for small inputs."""
        values, given, _ = self.split_call(args, kwargs)
        with naming(self.__name__), deep_stack():
            arguments = bind(self.program, self.variants.formats, values, warn=False).checked()
            return reference_results(self.variants, arguments, self.caller.sizes(arguments, given))

    def explain(self, /, *args: object, **kwargs: object) -> Report:
        """The plan with its reasons. Arguments are optional, and add sizes, conversions, predicted work and memory."""
        from numsparse.explain.report import Report

        if not (args or kwargs):
            return Report(self.representative)
        variant, arguments, sizes = self.variant_for(*args, **kwargs)
        return Report(variant, (arguments, self.variant_for(*args, **kwargs)[1]), sizes)

    @property
    def _numba_type_(self) -> object:
        from numsparse.njit import kernel_type

        return kernel_type(self, self.variants)

    def _repr_html_(self) -> str:
        from numsparse.explain.cards import kernel_card

        return kernel_card(self.representative)

    @functools.cached_property
    def __signature__(self) -> inspect.Signature:
        kinds = inspect.Parameter.POSITIONAL_OR_KEYWORD, inspect.Parameter.KEYWORD_ONLY
        parameters = self.program.parameters
        defaults = {p.name: inspect.Parameter.empty if p.default is NoDefault else p.default for p in parameters}
        listed = [inspect.Parameter(p.name, kinds[p.keyword_only], default=defaults[p.name]) for p in parameters]
        return inspect.Signature(listed, __validate_parameters__=False)  # a cotangent may follow a default

    def __repr__(self) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self.options.as_keywords().items())
        return f"<sparse kernel {self.__name__}{self.__signature__}{options}>"

    def __reduce__(self) -> tuple[object, ...]:
        with deep_stack():
            return _restore_kernel, (dump_program(self.program), self.options.as_keywords())


class GradientKernel(Kernel):
    """What `vjp` and its kin return."""

    def __init__(self, program: Program, options: Options, warn: bool = False) -> None:
        super().__init__(program, options, warn)
        self.caller.warn = lambda message: None  # it would quote code that the user has not written
        self._operands = gradients.operands_of(program)

    @staticmethod
    def derived(program: Program, forward: Options) -> GradientKernel:
        """The other options are about the loops of the forward kernel."""
        parallel = "none" if forward.parallel == "none" else "auto"
        return GradientKernel(program, Options(parallel=parallel, formats=forward.formats))

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._arranged(super().__call__(*args, **kwargs), args, kwargs)

    def reference(self, /, *args: object, **kwargs: object) -> Any:
        return self._arranged(super().reference(*args, **kwargs), args, kwargs)

    def _arranged(self, returned: Any, args: Values, kwargs: Mapping[str, object]) -> object:
        results = list(returned) if self.program.returns_tuple else [returned]
        for number, position in self._operands:
            if isinstance(results[number], PADDED_CLASSES) and "out" not in kwargs:
                results[number] = stored_like(results[number], self.split_call(args, kwargs)[0][position])
        return self.program.grouped(results)


def _restore_kernel(stored: tuple[int, object], options: dict[str, object]) -> Kernel:
    with deep_stack():
        program = load_program(stored)
        return (GradientKernel if program.primal else Kernel)(program, Options().updated(options), warn=False)


@overload
def sparse_kernel(function: Callable[..., object], /, **options: object) -> Kernel: ...
@overload
def sparse_kernel(**options: object) -> Callable[[Callable[..., object]], Kernel]: ...
def sparse_kernel(function: Callable[..., object] | None = None, /, **options: object) -> object:
    """Compile a function written in index notation.

    Its annotations give formats and subscripts, and its body is traced once, here. The options are `loop_order`,
    `parallel`, `partition`, `tile`, `grid`, `affine`, `merge` and `formats`; none changes the values, beyond rounding.
    """
    checked = Options().updated(options)

    def decorate(function: Callable[..., object]) -> Kernel:
        with deep_stack():
            kernel = Kernel(trace_function(function), checked)
        kernel.__module__, kernel.__qualname__ = function.__module__, function.__qualname__
        return kernel

    return decorate if function is None else decorate(function)
