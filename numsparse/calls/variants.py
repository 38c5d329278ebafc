"""The variants of one kernel: a plan and its source for each set of formats, dtypes and class of sizes."""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from numsparse.backend.numba.loader import Loaded, load
from numsparse.backend.numba.printer import PrintedModule
from numsparse.calls import size_estimates, stored_plans
from numsparse.calls.advice import call_warning
from numsparse.calls.binding import SCALAR_DTYPES, Arguments
from numsparse.calls.decoration import check_options, check_order
from numsparse.calls.outs import Outlets
from numsparse.calls.recent import Recent
from numsparse.calls.samples import Samples
from numsparse.compiler import compile_program, fit_to_widths
from numsparse.errors import KernelError
from numsparse.formats.format import Format
from numsparse.frontend.elementwise import UncompilableError
from numsparse.host.signature import Parameter, Role
from numsparse.notation import expr as e
from numsparse.notation.constants import evaluate, gives_zero
from numsparse.notation.dtypes import Typing
from numsparse.notation.node import deep_stack, remembered
from numsparse.notation.program import Definition, Program
from numsparse.notation.show import show
from numsparse.notation.sizes import SizeRules
from numsparse.plan import machine
from numsparse.plan.estimates import Estimates
from numsparse.plan.facts import Facts
from numsparse.plan.options import Options
from numsparse.plan.plan import ArgumentTypes, Plan
from numsparse.plan.search.cost import CostModel
from numsparse.plan.search.simd import fittable
from numsparse.runtime.assembly import NARROW_LIMIT
from numsparse.storage.packed import Packed

FIRST_HASH_CAPACITY, HASH_GROWTH = 1 << 8, 8  # a call whose hashed workspace fills up runs again with a larger one


class TensorType(NamedTuple):
    """What the machine code depends on in a tensor argument. `view` has the sign of each stride of a view."""

    format: Format
    dtype: np.dtype
    index_types: tuple[np.dtype, ...] = ()  # of its index arrays in turn; none if all are int32, as at decoration
    view: tuple[int, ...] = ()

    @staticmethod
    def of(tensor: Packed) -> TensorType:
        signs = tuple(int(np.sign(axis.stride)) for axis in tensor.view)
        widths = tuple(array.dtype for array in tensor.arrays) if tensor.index_type != np.int32 else ()
        return TensorType(tensor.format, tensor.values.dtype, widths, signs)

    def array_types(self) -> dict[str, np.dtype]:
        widths = itertools.chain(self.index_types, itertools.repeat(np.dtype(np.int32)))
        return dict(zip(self.format.array_names, widths, strict=False))


class Signature(NamedTuple):
    tensors: tuple[tuple[str, TensorType], ...]
    scalars: tuple[tuple[str, np.dtype], ...]

    @staticmethod
    def of(arguments: Arguments) -> Signature:
        tensors = ((name, TensorType.of(tensor)) for name, tensor in arguments.tensors.items())
        scalars = ((name, SCALAR_DTYPES[type(value)]) for name, value in arguments.scalars.items())
        return Signature(tuple(tensors), tuple(scalars))


@dataclass(frozen=True, eq=False)
class Variant:
    """One plan and its source. `question` is all that they were made from, besides the kernel."""

    signature: Signature
    question: Hashable
    plan: Plan
    source: PrintedModule

    @remembered
    def loaded(self) -> Loaded:
        return load(self.source)

    @remembered
    def outlets(self) -> Outlets:
        with deep_stack():
            return Outlets(self.plan, self.source, load)

    @remembered
    def warning(self) -> str | None:
        """What a caller should hear before the first run."""
        with deep_stack():
            return call_warning(self.plan)

    @remembered
    def width_names(self) -> tuple[str, ...]:
        """The indices in SIMD lanes, for whose exact sizes the plan can get faster code."""
        loops = (loop for stage in self.plan.stages for loop in stage.all_loops())
        return e.distinct(self.plan.model.size_name(loop.index) for loop in loops if fittable(loop.lanes))

    def widths(self, sizes: Mapping[str, int]) -> tuple[int, ...]:
        return tuple([sizes[name] for name in self.width_names])

    @remembered
    def _unit_work(self) -> list[tuple[float, tuple[str, ...]]]:
        """For each launch, the indices that its work is in proportion to, and the work for one of their points."""
        estimates, found = self.plan.model.estimates, []
        for launch in self.plan.launches:
            stage = max(launch.stages, key=lambda stage: stage.work)
            indices = (*stage.shared_indices[:1], *(loop.index for loop in stage.all_loops() if loop.lanes))
            names = {index.name: index for index in indices}
            found.append((float(estimates.measured and launch.work / estimates.volume(names.values())), tuple(names)))
        return found

    def work(self, sizes: Mapping[str, int]) -> list[float]:
        """The expected work of each launch, more nearly than the class tells; nothing, for a small call."""
        return [work * math.prod(sizes[name] for name in names) for work, names in self._unit_work]

    @remembered
    def tail(self) -> Callable[..., tuple[object, ...]]:
        """A function `(sizes, hash_capacity, rows={})` for the host's arguments after the operands.

        `rows` has the row positions of the results that are known. It is printed, as each new shape calls it.
        """
        works = [" * ".join([repr(work), *(f"sizes[{name!r}]" for name in names)]) for work, names in self._unit_work]
        given: dict[Role, Callable[[Parameter], str]] = {
            Role.SIZE: lambda own: f"sizes[{own.name!r}]",
            Role.WORK: lambda own: works[own.number],
            Role.HASH_CAPACITY: lambda own: "capacity",
            Role.KNOWN_ROWS: lambda own: f"rows.get({own.number})",
        }
        parts = (f"{given[own.role](own)}, " for own in self.source.module.parameters if own.role in given)
        return eval(f"lambda sizes, capacity, rows={{}}: ({''.join(parts)})", {"inf": math.inf, "nan": math.nan})


class Variants:
    def __init__(self, program: Program, options: Options) -> None:
        self.program, self.options, self.formats = program, options, dict(options.formats)
        self.rules = SizeRules(program)
        check_options(options, self.rules)
        self.classes = self.rules.classes
        self._typings: Recent[Hashable, tuple[Program, Typing]] = Recent()
        self._variants: Recent[Hashable, Variant] = Recent()
        self._samples = Samples()

    def typing(self, signature: Signature, filling: frozenset[e.Expr] = frozenset()) -> tuple[Program, Typing]:
        """The typed program, if only the probes in `filling` find that a scalar argument fills in absent entries."""

        @deep_stack()
        def make() -> tuple[Program, Typing]:
            kinds = dict(signature.tensors)
            tensors = {
                tensor: replace(tensor, format=kind.format, dtype=kind.dtype, view=kind.view)
                for tensor in self.program.tensors
                for kind in [kinds[tensor.name]]
            }
            typing = Typing(tensors, dict(signature.scalars), format_of, lambda probe: probe not in filling)
            return typing.program(self.program), typing

        def format_of(definition: Definition) -> Format:
            return definition.format.for_operands((kind.format for _, kind in signature.tensors), len(definition.axes))

        return self._typings.find((signature, filling), make)

    def typed(self, signature: Signature, scalars: Mapping[str, complex], sizes: Mapping[str, int]) -> Program:
        _, typing = self.typing(signature)
        for scalar, dtype in typing.narrowed:
            if not np.iinfo(dtype).min <= (value := int(evaluate(scalar, scalars, sizes).real)) <= np.iinfo(dtype).max:
                raise TypeError(f"{show(scalar)} is {value}, which does not fit {dtype}; widen with ns.cast")
        filling = frozenset(probe for probe in typing.probes if not gives_zero(probe, scalars, sizes))
        return self.typing(signature, filling)[0]

    def _asked(self, signature: Signature) -> list[e.Expr]:
        """The nodes of all that `typed` evaluates."""
        _, typing = self.typing(signature)
        return [node for part in (*typing.probes, *(scalar for scalar, _ in typing.narrowed)) for node in e.nodes(part)]

    def sensitive_scalars(self, signature: Signature) -> set[str]:
        """The scalar arguments whose values, and not just types, can change the sizes or the plan."""
        return self.rules.scalars | {node.name for node in self._asked(signature) if isinstance(node, e.Param)}

    def has_plain_sizes(self, signature: Signature) -> bool:
        """Whether any sizes will do, with the same typed program, as long as those that are tied are equal."""
        return not (self.rules.computes_sizes or any(isinstance(node, e.Size) for node in self._asked(signature)))

    def build(
        self,
        signature: Signature,
        program: Program,
        facts: Facts = Facts(),
        wide: bool = False,
        estimates: Estimates | None = None,
        at_decoration: bool = False,
    ) -> Variant:
        """The variant for a typed program; without estimates, for typical sizes."""

        @deep_stack()
        def make() -> Variant:
            arrays = {name: kind.array_types() for name, kind in signature.tensors}
            widths = (width for _, kind in signature.tensors for width in kind.index_types)
            index = np.result_type(np.int64 if wide else np.int32, *widths)
            types = ArgumentTypes(dict(signature.scalars), arrays, index)
            numbers = estimates or size_estimates.typical(program, self.classes)
            model = CostModel(machine.CPU, numbers, facts, self.options, self.classes)
            compile = functools.partial(compile_program, program, model, types, strict=at_decoration)
            return Variant(signature, question, *stored_plans.stored(program, model, question, compile))

        known = estimates and (*estimates.sizes.items(), *estimates.stored.items(), estimates.statistics)
        question = signature, program.results, facts, wide, known
        return self._variants.find(question, make)

    def for_widths(self, variant: Variant, widths: tuple[int, ...]) -> Variant:
        """The same plan, with code for exactly these sizes of its `width_names`."""

        def make() -> Variant:
            plan, question = variant.plan, (variant.question, widths)
            compile = functools.partial(fit_to_widths, plan, dict(zip(variant.width_names, widths, strict=True)))
            with deep_stack():
                compiled = stored_plans.stored(plan.program, plan.model, question, compile)
            return Variant(variant.signature, question, *compiled)

        return self._variants.find((variant, widths), make)

    def for_call(
        self, arguments: Arguments, sizes: Mapping[str, int], wide: bool = False, literal: bool = False
    ) -> Variant:
        """The variant that suits a call. `wide` asks it to build int64 indices, `literal` for sums as written."""
        signature = Signature.of(arguments)
        program = self.typed(signature, arguments.scalars, sizes)
        facts, is_small = size_estimates.facts(self.rules, sizes), size_estimates.is_small(self.rules, sizes)
        tensors = arguments.unchecked or arguments.tensors
        estimates = None if is_small else size_estimates.measured(facts, tensors, program)
        estimates = estimates and self._samples.refined(estimates, program, tensors)
        wide = wide or max(sizes.values(), default=0) > NARROW_LIMIT
        return self.build(signature, program, replace(facts, literal=literal), wide, estimates)

    def _signature_with(self, dtype: str) -> Signature:
        """A signature in which values have one dtype, apart from those used as subscripts."""
        reads = self.program.with_primal.reads()
        inside = [node for read in reads for atom in read.children for node in e.nodes(atom)]
        integers = {node.tensor.name for node in inside if isinstance(node, e.Access)} | self.rules.scalars
        tensors, scalars = [], []
        for parameter in self.program.parameters:
            name = parameter.name
            own = np.dtype(np.int64 if name in integers else dtype)
            if parameter.tensor:
                format = self.formats.get(name, parameter.tensor.format).of_rank(len(parameter.tensor.dims))
                tensors.append((name, TensorType(format, own)))
            elif parameter.format is None:
                scalars.append((name, SCALAR_DTYPES[parameter.scalar or type(own.type(0).item())]))
        return Signature(tuple(tensors), tuple(scalars))

    def representative(self) -> Variant:
        """The variant shown before any call: float64 values, or else the first dtype that the kernel allows."""
        failures = []
        for dtype in ("float64", "int64", "float32", "int32", "int16", "int8", "bool", "complex128"):
            signature = self._signature_with(dtype)
            try:
                program, _ = self.typing(signature)
            except TypeError as error:
                failures.append(error)
            else:
                variant = self.build(signature, program, at_decoration=True)
                check_order(self.options, variant.plan.loop_order)
                return variant
        first = failures[0]
        if isinstance(first, UncompilableError):
            raise KernelError(first.message, first.location)
        raise KernelError(str(first), self.program.location)
