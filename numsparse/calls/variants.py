"""The variants of one kernel: a plan and its source for each set of formats, dtypes and rough sizes."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, TypeVar

import numpy as np

from numsparse.backend.numba.loader import Loaded, load
from numsparse.backend.numba.printer import PrintedModule
from numsparse.calls import size_estimates
from numsparse.calls.advice import call_warning
from numsparse.calls.binding import SCALAR_DTYPES, Arguments
from numsparse.calls.decoration import check_options, check_order
from numsparse.compiler import compile_program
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
from numsparse.plan.joins import Statistics
from numsparse.plan.options import Options
from numsparse.plan.plan import ArgumentTypes, Plan
from numsparse.plan.sampling import sample_for_planning
from numsparse.plan.search.cost import CostModel
from numsparse.runtime.assembly import NARROW_LIMIT
from numsparse.storage.packed import Packed

FIRST_HASH_CAPACITY, HASH_GROWTH = 1 << 8, 8  # a call whose hashed workspace fills up runs again with a larger one
_MOST_KEPT = 256
Kept = TypeVar("Kept")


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


@dataclass(frozen=True)
class Variant:
    signature: Signature
    plan: Plan
    source: PrintedModule

    @remembered
    def loaded(self) -> Loaded:
        return load(self.source)

    @remembered
    def warning(self) -> str | None:
        """What a caller should hear before the first run."""
        with deep_stack():
            return call_warning(self.plan)

    @remembered
    def work(self) -> tuple[float, ...]:
        """The expected work of each launch; nothing, for a small call."""
        return tuple(launch.work * self.plan.model.estimates.measured for launch in self.plan.launches)

    def tail(self, sizes: Mapping[str, int], capacity: int, rows: Mapping[int, np.ndarray] = {}) -> tuple[object, ...]:
        """The host's arguments after the operands. `rows` has the row positions of the results that are known."""
        given: dict[Role, Callable[[Parameter], object]] = {
            Role.SIZE: lambda own: sizes[own.name],
            Role.WORK: lambda own: self.work[own.number],
            Role.HASH_CAPACITY: lambda own: capacity,
            Role.KNOWN_ROWS: lambda own: rows.get(own.number),
        }
        return tuple([given[own.role](own) for own in self.source.module.parameters if own.role in given])


def _remembered(table: dict[Hashable, Kept], key: Hashable, make: Callable[[], Kept]) -> Kept:
    found = table.get(key)
    if found is None:
        if len(table) >= _MOST_KEPT:
            table.clear()
        with deep_stack():
            found = table.setdefault(key, make())
    return found


class Variants:
    def __init__(self, program: Program, options: Options) -> None:
        self.program, self.options, self.formats = program, options, dict(options.formats)
        self.rules = SizeRules(program)
        check_options(options, self.rules)
        self.classes = size_estimates.size_classes(self.rules)
        self._typings: dict[Hashable, tuple[Program, Typing]] = {}
        self._variants: dict[Hashable, Variant] = {}
        self._statistics: dict[Hashable, Statistics] = {}

    def typing(self, signature: Signature, filling: frozenset[e.Expr] = frozenset()) -> tuple[Program, Typing]:
        """The typed program, if only the probes in `filling` find that a scalar argument fills in absent entries."""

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

        return _remembered(self._typings, (signature, filling), make)

    def typed(self, signature: Signature, scalars: Mapping[str, complex], sizes: Mapping[str, int]) -> Program:
        _, typing = self.typing(signature)
        for scalar, dtype in typing.narrowed:
            if not np.iinfo(dtype).min <= (value := int(evaluate(scalar, scalars, sizes).real)) <= np.iinfo(dtype).max:
                raise TypeError(f"{show(scalar)} is {value}, which does not fit {dtype}; widen with ns.cast")
        filling = frozenset(probe for probe in typing.probes if not gives_zero(probe, scalars, sizes))
        return self.typing(signature, filling)[0]

    def sensitive_scalars(self, signature: Signature) -> set[str]:
        """The scalar arguments whose values, and not just types, can change the sizes or the plan."""
        _, typing = self.typing(signature)
        asked = (*typing.probes, *(scalar for scalar, _ in typing.narrowed))
        return self.rules.scalars | {node.name for part in asked for node in e.nodes(part) if isinstance(node, e.Param)}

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

        def make() -> Variant:
            arrays = {name: kind.array_types() for name, kind in signature.tensors}
            widths = (width for _, kind in signature.tensors for width in kind.index_types)
            index = np.result_type(np.int64 if wide else np.int32, *widths)
            types = ArgumentTypes(dict(signature.scalars), arrays, index)
            numbers = estimates or size_estimates.typical(program, self.classes)
            model = CostModel(machine.CPU, numbers, facts, self.options, self.classes)
            return Variant(signature, *compile_program(program, model, types, strict=at_decoration))

        known = estimates and (*estimates.sizes.items(), *estimates.stored.items(), estimates.statistics)
        return _remembered(self._variants, (signature, program.results, facts, wide, known), make)

    def for_call(
        self, arguments: Arguments, sizes: Mapping[str, int], wide: bool = False, literal: bool = False
    ) -> Variant:
        """The variant that suits a call. `wide` asks it to build int64 indices, `literal` for sums as written."""
        signature = Signature.of(arguments)
        program = self.typed(signature, arguments.scalars, sizes)
        is_small = size_estimates.is_small(self.rules, sizes)
        estimates = None if is_small else size_estimates.measured(sizes, arguments.tensors)
        estimates = estimates and self._sampled(estimates, program, arguments.tensors)
        wide = wide or max(sizes.values(), default=0) > NARROW_LIMIT
        return self.build(signature, program, replace(Facts.of(sizes, is_small), literal=literal), wide, estimates)

    def _sampled(self, estimates: Estimates, program: Program, tensors: Mapping[str, Packed]) -> Estimates:
        """The first call of a class is sampled for all: the fast path can't tell them apart, and bits must repeat."""
        key = program.results, *estimates.sizes.items(), *estimates.stored.items()
        statistics = self._statistics.get(key) or sample_for_planning(program, tensors)
        return estimates.knowing(self._statistics.setdefault(key, statistics)) if statistics else estimates

    def _signature_with(self, dtype: str) -> Signature:
        """A signature in which values have one dtype, apart from those used as subscripts."""
        inside = [node for read in self.program.reads() for atom in read.children for node in e.nodes(atom)]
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
