"""Matching a call's arguments to a program's parameters, in the formats that the loops expect."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import scipy.sparse as sp

from numsparse.errors import KernelError, ShapeError, warn_inefficient
from numsparse.formats.format import Dense, Format, Sparse
from numsparse.host.signature import tensor_fields
from numsparse.notation.expr import Operand
from numsparse.notation.program import NoDefault, Parameter, Program
from numsparse.plan.options import index_name
from numsparse.runtime.compat import SparseArray
from numsparse.storage import checking
from numsparse.storage.packed import Packed
from numsparse.storage.strided import as_it_lies
from numsparse.storage.tensor import as_packed_view, format_for

SCALAR_DTYPES = {bool: np.dtype(bool), int: np.dtype(np.int64), float: np.dtype(float), complex: np.dtype(complex)}
_NUMBER_KINDS = ((bool, bool), (numbers.Integral, int), (numbers.Real, float), (numbers.Complex, complex))
Held = TypeVar("Held", bound=Packed | SparseArray)


def fields_of(tensor: Packed) -> tuple[object, ...]:
    """What a host takes for one tensor."""
    return tensor_fields(tensor.format, (*tensor.arrays, tensor.values), tensor.checked, tensor.view)


@dataclass(frozen=True)
class Arguments:
    """A call's tensors and scalars by name. `converted` lists (name, format held, format used)."""

    tensors: dict[str, Packed]
    scalars: dict[str, complex]
    as_matrix: bool
    converted: tuple[tuple[str, str, Format], ...] = ()
    unchecked: Mapping[str, Packed] | None = None  # the tensors before any were sorted; estimates come from these

    def fields(self, program: Program) -> list[object]:
        """The host's arguments for the operands."""
        named = {name: fields_of(tensor) for name, tensor in self.tensors.items()}
        named |= {name: (value,) for name, value in self.scalars.items()}
        return [field for parameter in program.parameters for field in named.get(parameter.name, ())]

    def checked(self) -> Arguments:
        """The same arguments, all sound and sorted."""
        tensors = {name: checking.canonical(tensor, name) for name, tensor in self.tensors.items()}
        return replace(self, tensors=tensors, unchecked=self.unchecked or self.tensors)


def in_order(program: Program, args: Sequence[object], kwargs: Mapping[str, object]) -> list[object]:
    """One value for each parameter, as Python would bind them."""
    parameters = program.parameters
    positional = sum(not parameter.keyword_only for parameter in parameters)
    if len(args) > positional:
        raise TypeError(f"{program.name}() takes {positional} positional arguments, but {len(args)} were given")
    values, used = list(args), 0
    for parameter in parameters[len(args) :]:
        used += parameter.name in kwargs
        values.append(kwargs.get(parameter.name, parameter.default))
        if values[-1] is NoDefault:
            raise TypeError(f"{program.name}() is missing the argument {parameter.name}")
    if used < len(kwargs):
        name = next(name for name in kwargs if name not in [parameter.name for parameter in parameters[len(args) :]])
        fault = "two values for" if any(own.name == name for own in parameters) else "an unexpected keyword argument"
        raise TypeError(f"{program.name}() got {fault} {name}")
    return values


def named_sizes(sizes: object) -> dict[str, int]:
    """The argument of `sizes=`, by name."""
    if sizes is not None and not isinstance(sizes, Mapping):
        raise TypeError(f'sizes= takes a dict, such as {{"i": 10}}, not {sizes!r}')
    try:
        return {index_name(index, "sizes="): size for index, size in (sizes or {}).items()}
    except KernelError as error:
        raise TypeError(error.message) from None


def scalar_value(parameter: Parameter, value: Any) -> complex:
    """A scalar argument as a Python number of the parameter's kind."""
    number = value[()] if isinstance(value, np.ndarray) and value.ndim == 0 else value
    number = bool(number) if isinstance(number, np.bool_) else number
    kinds = [kind for family, kind in _NUMBER_KINDS if isinstance(number, family)]
    wanted = parameter.scalar or (kinds[0] if kinds else float)
    if wanted not in kinds and not (wanted is bool and int in kinds and number in (0, 1)):
        raise TypeError(f"{parameter.name} must be one {wanted.__name__}, but is {value!r:.60}")
    if wanted is int and not -(2**63) <= int(number) < 2**63:
        raise TypeError(f"{parameter.name} does not fit int64; annotate it as float")
    try:
        return wanted(number)
    except OverflowError:
        raise TypeError(f"{parameter.name} is too large for a {wanted.__name__}") from None


def tensor_value(tensor: Operand, value: object, read: Callable[[object, str], Held]) -> Held:
    """A tensor argument as `read` gives it. An `np.matrix` of one row or column may stand for a vector."""
    rank = len(tensor.dims)
    if isinstance(value, np.matrix) and rank == 1 and 1 in value.shape:
        value = np.asarray(value).ravel()
    held = read(value, tensor.name)
    if len(held.shape) != rank:
        raise ShapeError(f"{tensor.name} must have {rank} axes, but has shape {held.shape}")
    return held


def _as_packed(value: object, name: str) -> Packed:
    return value if isinstance(value, Packed) else as_packed_view(value, name)


def wants_matrices(values: Iterable[object]) -> bool:
    """Whether sparse results are SciPy's matrices, and not its arrays."""
    return {isinstance(value, sp.spmatrix) for value in values if sp.issparse(value)} == {True}


def bind(program: Program, formats: Mapping[str, Format], values: Sequence[object], warn: bool = True) -> Arguments:
    """The arguments of a call. `formats` replace annotated ones."""
    tensors, scalars, converted = {}, {}, []
    for parameter, value in zip(program.parameters, values, strict=True):
        name = parameter.name
        if parameter.format is None:
            scalars[name] = scalar_value(parameter, value)
        elif parameter.tensor:
            declared = formats.get(name, parameter.format)
            # The probes take an array as it lies whatever is declared, so only a conversion may do otherwise.
            lying = as_it_lies(value) if declared.is_dense or declared is Sparse else None
            held = tensor_value(parameter.tensor, lying or value, _as_packed)
            wanted = lying.format if lying else format_for(value, held, declared)
            if wanted.layout != held.format.layout:
                found = value.format.upper() if isinstance(value, SparseArray) else str(held.format)
                held = checking.converted(held, wanted, name)
                converted.append((name, found, wanted))
                if warn and declared is not Sparse:
                    cure = f"ns.tensor({name}, {declared})"
                    cure = f"{name}.toarray()" if declared is Dense and hasattr(value, "toarray") else cure
                    warn_inefficient(
                        f"{program.name}: {name} is {found} but is declared {declared}, so each call converts it; "
                        f"convert it once with {cure}, or declare it Sparse"
                    )
            tensors[name] = held
    return Arguments(tensors, scalars, wants_matrices(values), tuple(converted))
