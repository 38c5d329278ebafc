"""One stage: an expression that each block of a grid computes from its own chunks, as a kernel and a graph layer."""

import itertools
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import dask.array as da
from dask.base import tokenize

from numsparse import algebra
from numsparse.calls.variants import Variants
from numsparse.dask.layers import Edges, aligned, edges_of, layer, refined
from numsparse.dask.tasks import BlockCall, Chunk, recipe_for
from numsparse.formats.format import Format
from numsparse.notation import expr as e
from numsparse.notation.dtypes import Typing
from numsparse.notation.origin import argument_axis
from numsparse.notation.program import Definition, Parameter, Program
from numsparse.notation.show import show

Grid = dict[str, Edges]  # by the name of an index
Along = tuple[str | None, ...]  # for each axis of a read, the index whose block it follows


class BlockSource(NamedTuple):
    """What a tensor's blocks come from, and the format that they are read in."""

    value: da.Array | Chunk
    format: Format


@dataclass
class Job:
    """One call. `sources` has the tensor arguments, and gains temporaries and partial results."""

    variants: Variants
    typing: Typing
    sources: dict[e.Operand, BlockSource]
    scalars: Mapping[str, e.Number | da.Array]
    sizes: Mapping[str, int]
    serial: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def followed(self, read: e.Access, sizes: Mapping[str, int]) -> Along:
        """A block needs all of an axis, unless one index of the same length subscripts it."""
        lengths = self.sources[read.tensor].value.shape
        return tuple(
            subscript.bare.name if subscript.bare and sizes[subscript.bare.name] == length else None
            for subscript, length in zip(read.subscripts, lengths, strict=True)
        )

    def grid_for(self, expr: e.Expr) -> Grid:
        """Blocks of each index that lie inside one chunk of every tensor that `expr` reads."""
        grid: Grid = {name: (0, size) for name, size in self.sizes.items()}
        for read in e.accesses(expr):
            chunks = edges_of(self.sources[read.tensor].value)
            for axis, name in enumerate(self.followed(read, self.sizes)):
                if name:
                    grid[name] = refined(grid[name], chunks[axis])
                elif len(refined(chunks[axis])) > 2:
                    raise TypeError(
                        f"{show(read)} can't run in blocks: a block may need any chunk of axis {axis} of "
                        f"{read.tensor.name}, whose subscript is not one index that spans it; pass that axis in one "
                        "chunk, or compute the argument first"
                    )
        return grid


def is_cut(grid: Grid, *indices: e.IndexVar) -> bool:
    """Whether any of the indices has several blocks."""
    return any(len(grid[index.name]) > 2 for index in indices)


# Scalars that a stage supplies. The colon keeps them apart from the user's.
def start_of(index: e.IndexVar) -> e.Param:
    """Where the running block of an index starts."""
    return e.Param(f"start:{index.name}")


def length_of(index: e.IndexVar) -> e.Param:
    """How long the running block of an index is."""
    return e.Param(f"length:{index.name}")


class _BlockProgram:
    """A definition in terms of one block: each read has a parameter of its own, and each index starts at 0."""

    def __init__(self, job: Job, grid: Grid, definition: Definition) -> None:
        self.job, self.grid, self.taken = job, grid, {"sizes", "out"}
        self.sizes = {name: edges[-1] for name, edges in grid.items()}
        self.reads: dict[tuple[e.Operand, Along], e.Operand] = {}
        self.scalars: dict[str, e.Param] = {}
        self.definition = replace(definition, expr=e.rewrite(definition.expr, self._local), fusible=False)
        self.lazy = [name for name in self.scalars if isinstance(job.scalars.get(name), da.Array)]
        self.known = [name for name in self.scalars if name not in self.lazy]

    def _fresh(self, name: str) -> str:
        name = re.sub(r"\W", "_", name)
        while name in self.taken:
            name += "_"
        self.taken.add(name)
        return name

    def _scalar(self, name: str) -> e.Param:
        if name not in self.scalars:
            self.scalars[name] = e.Param(self._fresh(name))
        return self.scalars[name]

    def _local(self, node: e.Expr) -> e.Expr:
        if isinstance(node, e.IndexVar) and is_cut(self.grid, node):
            return e.Apply(algebra.ADD, (node, self._scalar(start_of(node).name)))
        if isinstance(node, e.Param | e.Size):
            return self._scalar(node.name if isinstance(node, e.Param) else f"size:{node.name}")
        return self._read(node) if isinstance(node, e.Access) else node

    def _read(self, read: e.Access) -> e.Access:
        along = self.job.followed(read, self.sizes)
        if (read.tensor, along) not in self.reads:
            name = self._fresh(read.tensor.name)
            dims = tuple(e.IndexVar(argument_axis(name, axis)) for axis in range(len(along)))
            self.reads[read.tensor, along] = e.Operand(name, dims, self.job.sources[read.tensor].format)
        subscripts = (own if name else self._shifted(own) for own, name in zip(read.subscripts, along, strict=True))
        return e.Access(self.reads[read.tensor, along], tuple(subscripts), read.padded)

    def _shifted(self, subscript: e.Affine) -> e.Affine:
        """A subscript of a whole axis. A bare one is shifted even by 0, or it would take the axis's length."""
        moved = [(index, scale) for index, scale in subscript.terms if subscript.bare or is_cut(self.grid, index)]
        starts = []
        for index, scale in moved:
            start, stride = self._scalar(start_of(index).name), subscript.stride(index)
            starts.append((e.Apply(algebra.MULTIPLY, (stride, start)) if stride else start, scale))
        return replace(subscript, atoms=(*subscript.atoms, *starts))

    def program(self) -> Program:
        """Its parameters are the chunks, the scalars that Dask computes, and then those that are known."""
        whole = self.job.variants.program
        kinds = {parameter.name: parameter.scalar for parameter in whole.parameters}
        parameters = [Parameter(tensor.name, tensor.format, tensor) for tensor in self.reads.values()]
        parameters += [Parameter(self.scalars[n].name, scalar=kinds.get(n, int)) for n in (*self.lazy, *self.known)]
        return Program(whole.name, tuple(parameters), (self.definition,), False, (), (), (), whole.location)

    def number(self, name: str, blocks: Mapping[str, range]) -> e.Number:
        """The value of a known scalar in one block."""
        what, _, index = name.partition(":")
        if not index:
            return self.job.scalars[name]
        return {"start": blocks[index].start, "length": len(blocks[index]), "size": self.sizes[index]}[what]


def stage(
    job: Job, grid: Grid, definition: Definition, over: tuple[e.IndexVar, ...] = (), meta: Chunk | None = None
) -> da.Array:
    """A Dask array with the definition's value for each block of `over` and of its axes.

    A reduction in the definition covers the running block alone. With a sparse `meta`, blocks get its class.
    """
    local = _BlockProgram(job, grid, definition)
    # Only these options mean something for a stage, which has indices of its own and one thread.
    options = {name: getattr(job.variants.options, name) for name in ("loop_order", "merge", "affine")}
    recipe = recipe_for(local.program(), {name: value for name, value in options.items() if isinstance(value, str)})
    inputs: list[tuple[da.Array, Along]] = []
    for tensor, along in local.reads:
        value = job.sources[tensor].value
        blocks = [grid[name] if name else (0, length) for name, length in zip(along, value.shape, strict=True)]
        inputs.append((aligned(value, blocks), along))
    inputs += [(job.scalars[name], ()) for name in local.lazy]
    names = [index.name for index in (*over, *definition.axes)]
    finish = None if meta is None or definition.format.is_dense else type(meta)

    def task(position: tuple[int, ...]) -> object:
        at = dict(zip(names, position, strict=True))
        blocks = {name: range(*edges[at.get(name, 0) :][:2]) for name, edges in grid.items()}
        numbers = tuple(local.number(name, blocks) for name in local.known)
        call = BlockCall(recipe, numbers, {name: len(block) for name, block in blocks.items()}, finish)
        return call, *((array.name, *(at.get(name or "", 0) for name in along)) for array, along in inputs)

    constants = [repr(job.scalars.get(name)) for name in local.known]
    token = tokenize(recipe, [(array.name, along) for array, along in inputs], constants, grid, names, str(finish))
    reads = [array for array, _ in inputs]
    return layer(f"{job.variants.program.name}-{token}", [grid[name] for name in names], task, reads, meta)
