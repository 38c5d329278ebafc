"""From a call with Dask arrays among its arguments to lazy results."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

import dask.array as da
import numpy as np
import scipy.sparse as sp

from numsparse import algebra
from numsparse.calls.binding import SCALAR_DTYPES, scalar_value, tensor_value, wants_matrices
from numsparse.calls.caller import naming
from numsparse.calls.variants import Signature, TensorType, Variants
from numsparse.dask.reductions import Splitter
from numsparse.dask.stages import BlockSource, Job, stage
from numsparse.dask.tasks import Chunk, sliceable
from numsparse.formats.format import Dense, Format, Host, Sparse
from numsparse.notation import expr as e
from numsparse.notation.concatenation import all_as_cases
from numsparse.notation.node import deep_stack
from numsparse.notation.program import Definition, Parameter
from numsparse.notation.sweeps import Sweep
from numsparse.storage.arrays import machine_dtype
from numsparse.storage.tensor import as_packed_view

_CLASSES = {Host.CSR: (sp.csr_array, sp.csr_matrix), Host.CSC: (sp.csc_array, sp.csc_matrix)}


def _tensor(value: object, name: str) -> da.Array | Chunk:
    if not isinstance(value, da.Array):
        return sliceable(value, name)
    if any(map(math.isnan, value.shape)):
        raise TypeError(f"{name} has chunks of unknown size; call {name}.compute_chunk_sizes() first")
    return value


def _scalar_sample(variants: Variants, parameter: Parameter, value: object) -> e.Number:
    """A scalar argument, or a number of the same kind if Dask has yet to compute it."""
    if not isinstance(value, da.Array):
        return scalar_value(parameter, value)
    if value.ndim:
        raise TypeError(f"{parameter.name} must be one number, but is a Dask array of shape {value.shape}")
    if parameter.name in variants.rules.scalars:
        raise TypeError(f"the blocks depend on {parameter.name}, so it can't be lazy; pass {parameter.name}.compute()")
    return scalar_value(parameter, value.dtype.type(0))


def _job(variants: Variants, values: Sequence[object], given: Mapping[str, int]) -> Job:
    """Check all that can be checked without a chunk."""
    sources, kinds, scalars, samples = {}, [], {}, {}
    for parameter, value in zip(variants.program.parameters, values, strict=True):
        name, tensor = parameter.name, parameter.tensor
        if tensor:
            source = BlockSource(tensor_value(tensor, value, _tensor), variants.formats.get(name, tensor.format))
            dtype = as_packed_view(np.zeros(0, source.value.dtype), name).values.dtype
            sources[tensor] = source
            kinds.append((name, TensorType(source.format.of_rank(len(tensor.dims)), dtype)))
        elif parameter.format is None:
            samples[name] = _scalar_sample(variants, parameter, value)
            scalars[name] = value if isinstance(value, da.Array) else samples[name]
    shapes = {tensor.name: tuple(map(int, source.value.shape)) for tensor, source in sources.items()}
    sizes = variants.rules.solve(shapes, samples, given)
    signature = Signature(tuple(kinds), tuple((name, SCALAR_DTYPES[type(value)]) for name, value in samples.items()))
    return Job(variants, variants.typing(signature)[1], sources, scalars, sizes)


def _without_fill(definition: Definition) -> Definition:
    """A temporary in a format that any block can have."""
    if definition.format.is_dense:
        return replace(definition, format=Dense)
    expr = definition.expr
    if definition.format.of_rank(len(definition.axes)).has_fill:
        expr = e.Select(expr, e.Apply(algebra.NOT_EQUAL, (expr, e.Const(0))))
    return replace(definition, format=Sparse, expr=expr)


def _computed(job: Job, definition: Definition, meta: Chunk | None = None) -> da.Array:
    """A result or a temporary as a Dask array."""
    definition = replace(definition, expr=all_as_cases(definition.expr))
    for read in e.accesses(definition.expr):
        if read.tensor not in job.sources:
            temporary = _without_fill(read.tensor.definition)
            job.typing.visit(temporary.expr)
            job.sources[read.tensor] = BlockSource(_computed(job, temporary), temporary.format)
    grid = job.grid_for(definition.expr)
    return stage(job, grid, Splitter(job, grid, definition).split(), meta=meta)


def _meta(format: Format, rank: int, dtype: np.dtype, as_matrix: bool) -> Chunk:
    """An empty array of the kind that each block of a result is."""
    host = format.of_rank(rank).host
    if host is Host.NUMPY:
        return np.empty((0,) * rank, dtype)
    if host not in _CLASSES:
        raise TypeError(
            f"a {format} result with {rank} axes can't be a Dask array, since Dask can't join such chunks; declare it "
            "Dense, Scalar, CSR or CSC, or compute the arguments first"
        )
    return _CLASSES[host][as_matrix]((0, 0), dtype=machine_dtype(dtype))


def call_in_blocks(
    variants: Variants, values: Sequence[object], given_sizes: Mapping[str, int], out: object
) -> da.Array | tuple[da.Array, ...]:
    """The kernel's results as lazy Dask arrays. Nothing is computed here."""
    program = variants.program
    with naming(program.name), deep_stack():
        if out is not None:
            raise TypeError("out= can't be used with Dask arrays, whose results are lazy; use dask.array.store")
        if da.Array is not da.core.Array:
            raise TypeError(
                "kernels can't take Dask arrays while Dask's setting array.query-planning is on; before dask.array is "
                'imported, call dask.config.set({"array.query-planning": False}), or compute the arguments first'
            )
        if any(isinstance(definition.expr, Sweep) for definition in program.with_primal.definitions()):
            raise TypeError(
                "a sweep can't run on Dask arrays, since each block would wait for those before it; compute the "
                "arguments first"
            )
        job = _job(variants, values, given_sizes)
        as_matrix = wants_matrices(value._meta if isinstance(value, da.Array) else value for value in values)
        metas = [_meta(r.format, len(r.axes), job.typing.visit(r.expr).dtype, as_matrix) for r in program.results]
        results = tuple(_computed(job, *pair) for pair in zip(program.results, metas, strict=True))
    return results if program.returns_tuple else results[0]
