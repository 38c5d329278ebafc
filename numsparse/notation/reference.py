"""The meaning of a typed `Program`, by plain dense NumPy on (value, present) pairs. For small inputs only."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from numsparse.algebra import ADD, CAST, PLACE_REDUCTIONS, POWER, Absence
from numsparse.notation import expr as e
from numsparse.notation.affine import as_expr
from numsparse.notation.concatenation import Concatenation
from numsparse.notation.constants import compute, evaluate
from numsparse.notation.dtypes import never_absent
from numsparse.notation.places import placed
from numsparse.notation.program import Definition, Program
from numsparse.notation.show import show
from numsparse.notation.sweeps import Sweep, changes_with, sources
from numsparse.runtime.memory import require

_TRUE = np.array(True)


class Grid(NamedTuple):
    """Values, which are zero where absent, and where they are present."""

    value: np.ndarray
    present: np.ndarray


def _masked(value: np.ndarray, present: np.ndarray) -> Grid:
    value = np.asarray(value)
    return Grid(np.where(present, value, value.dtype.type(0)), np.asarray(present))


def _quantile(values: np.ndarray, level: float) -> float:
    """NumPy's own gives NaN beside an infinity, where its median doesn't."""
    if not 0 <= level <= 1:
        return math.nan
    low, high = (float(np.quantile(values, level, method=method)) for method in ("lower", "higher"))
    weight = level * (len(values) - 1) % 1
    return low if low == high else low * (1 - weight) + high * weight


@dataclass
class _Interpreter:
    """Every array has one axis for each of a definition's `indices`, of length 1 where it doesn't vary.

    `keeps_empty` says that the zero of a reduction over no points is present.
    """

    tensors: dict[str | e.Operand, Grid]
    scalars: Mapping[str, e.Number]
    sizes: Mapping[str, int]
    indices: tuple[e.IndexVar, ...] = ()
    keeps_empty: bool = True
    done: dict[e.Expr, Grid] = field(default_factory=dict)

    def definition(self, definition: Definition) -> Grid:
        """A result or temporary, with `present` marking what its format stores."""
        expr, format = definition.expr, definition.format
        if isinstance(expr, Sweep):
            return self.sweep(expr)
        found = [x for node in e.nodes(expr) for x in (*node.free, *node.binds)]
        own = _Interpreter(self.tensors, self.scalars, self.sizes, e.distinct((*definition.axes, *found)))
        grid = own.visit(expr) if format.is_dense else own.without_empty_zeros(expr, _Interpreter.sparse_result)
        shape = tuple(self.sizes[axis.name] for axis in definition.axes)
        value, present = (np.broadcast_to(part, own.shape(definition.axes)).reshape(shape) for part in grid)
        if format.is_dense:
            return Grid(value.copy(), np.ones(shape, bool))
        return _masked(value, present & (value != 0) if format.has_fill or value.dtype == bool else present)

    def sweep(self, node: Sweep) -> Grid:
        start = node.state.tensor.definition
        state, others = self.definition(start), tuple(index for index in node.state.free if index is not node.over)
        self.tensors[node.state.tensor] = state
        changing = [own for own in sources(node) if changes_with(own, node.state.tensor)]
        steps = range(self.sizes[node.over.name])
        for number in steps[::-1] if node.reverse else steps:
            for tensor in changing:
                self.tensors.pop(tensor, None)
            step = Definition(start.format, others, placed(node.step, node.over, e.Affine(constant=number)))
            np.moveaxis(state.value, node.axis, 0)[number] = self.definition(step).value
        return state

    def shape(self, indices: tuple[e.IndexVar, ...]) -> tuple[int, ...]:
        shape = tuple(self.sizes[index.name] if index in indices else 1 for index in self.indices)
        require(math.prod(shape), 32)
        return shape

    def visit(self, node: e.Expr, wanted: np.ndarray = _TRUE) -> Grid:
        """`wanted` marks the points that count; only there can a gather or a function raise."""
        raises = any(_can_raise(part) for part in e.nodes(node))
        if raises or node not in self.done:
            shape = self.shape(node.free)
            spare = tuple(axis for axis, length in enumerate(np.shape(wanted)) if self.indices[axis] not in node.free)
            wanted = np.broadcast_to(np.any(wanted, axis=spare, keepdims=True) if raises else True, shape)
            self.done[node] = Grid(*(np.broadcast_to(part, shape) for part in self.compute(node, wanted)))
        return self.done[node]

    def compute(self, node: e.Expr, wanted: np.ndarray) -> Grid:
        match node:
            case e.IndexVar():
                return Grid(np.arange(self.sizes[node.name]).reshape(self.shape((node,))), _TRUE)
            case e.Absent():
                return Grid(np.zeros((), node.dtype), ~_TRUE)
            case e.Access():
                return self.read(node, wanted)
            case e.Apply():
                return self.apply(node, wanted)
            case e.Where():
                chosen = self.visit(node.condition, wanted).value
                yes, no = self.visit(node.yes, wanted & chosen), self.visit(node.no, wanted & ~chosen)
                return Grid(*(np.where(chosen, *pair) for pair in zip(yes, no, strict=True)))
            case e.Select():
                keep = self.visit(node.keep, wanted).value
                value, present = self.visit(node.value, wanted & keep)
                return _masked(value, present & keep)
            case e.Stored():
                present = self.visit(node.value, wanted).present
                return Grid(present, present)
            case e.Reduce():
                return self.reduce(node, wanted)[0]
            case e.TopK():
                return self.top(node)
            case Concatenation():
                return self.concatenation(node, wanted)
        return Grid(np.asarray(evaluate(node, self.scalars, self.sizes)), _TRUE)

    def read(self, node: e.Access, wanted: np.ndarray) -> Grid:
        tensor = node.tensor
        key = tensor if tensor.producer else tensor.name
        if key not in self.tensors:
            self.tensors[key] = self.definition(tensor.definition)
        value, present = self.tensors[key]
        inside, coordinates = np.ones(wanted.shape, bool), []
        for subscript, size in zip(node.subscripts, value.shape, strict=True):
            coordinate = self.visit(as_expr(subscript), wanted).value
            coordinates.append(np.broadcast_to(coordinate, wanted.shape))
            inside &= (coordinate >= 0) & (coordinate < size)
        if not node.padded and (wanted & ~inside).any() and _can_raise(node):
            raise IndexError(f"{show(node)} reads outside {tensor.name}")
        found = Grid(np.zeros(inside.shape, value.dtype), np.zeros(inside.shape, bool))
        picked = tuple(coordinate[inside] for coordinate in coordinates)
        found.value[inside], found.present[inside] = value[picked], present[picked]
        return found

    def apply(self, node: e.Apply, wanted: np.ndarray) -> Grid:
        operands = [self.visit(operand, wanted) for operand in node.operands]
        flags = np.broadcast_arrays(*(operand.present for operand in operands))
        if node.operation.absence in (Absence.EITHER, Absence.FIRST):
            present = np.all(flags, axis=0) if node.operation.absence is Absence.EITHER else flags[0]
        elif node.presence_operands:
            present = np.any([flags[n] for n in node.presence_operands], axis=0)
        else:
            present = np.ones_like(flags[0])
        counted = wanted & present
        value = np.zeros(counted.shape, node.dtype)
        value[counted] = compute(node, [np.broadcast_to(part.value, counted.shape)[counted] for part in operands])
        return Grid(value, present)

    def lined_up(self, array: np.ndarray, node: e.Expr, over: tuple[e.IndexVar, ...]) -> np.ndarray:
        """The array with the points of `over` flattened into one last axis."""
        axes = [self.indices.index(index) for index in over]
        full = np.broadcast_to(array, self.shape((*node.free, *over)))
        moved = np.moveaxis(full, axes, range(-len(axes), 0)) if axes else full
        outer = tuple(index for index in node.free if index not in over)
        return moved.reshape((*self.shape(outer), math.prod(self.sizes[index.name] for index in over)))

    def reduce(self, node: e.Reduce, wanted: np.ndarray) -> tuple[Grid, np.ndarray]:
        """The reduction, and where it met any point."""
        everywhere = np.broadcast_to(wanted, self.shape((*node.free, *node.over)))
        mask, offered = self.visit(node.where, everywhere) if node.where else (_TRUE, _TRUE)
        body = self.visit(node.body, everywhere & mask)
        values, present, mask, offered = (self.lined_up(array, node, node.over) for array in (*body, mask, offered))
        rounds_once = node.operation == ADD and node.dtype.char in "fF"
        running = np.promote_types(node.dtype, np.float64) if rounds_once else node.dtype
        start = self.visit(node.start, wanted).value
        result = np.array(np.broadcast_to(start, wanted.shape), node.dtype)
        levels = (
            np.broadcast_to(self.visit(node.level, wanted).value, wanted.shape)
            if isinstance(node, e.Quantile)
            else None
        )
        counted = mask & present if node.operation.ignores_zero else mask
        for cell in np.ndindex(result.shape):
            points = np.flatnonzero(counted[cell] & wanted[cell])
            if len(points) and levels is not None:
                result[cell] = _quantile(values[cell][points], float(levels[cell]))
            elif len(points) and node.operation in PLACE_REDUCTIONS:
                result[cell] = points[node.operation.compute(values[cell][points])]
            elif len(points):
                row = list(values[cell][points])
                total = result[cell] if node.initial else row.pop(0)
                for value in row:
                    total = compute(e.Apply(node.operation, (), running), [np.asarray(total, running), value])
                result[cell] = compute(e.Apply(CAST, (), node.dtype), [total])
        met = mask.any(axis=-1)
        has_mask = offered.any(axis=-1) | (node.where is None or never_absent(node.where))
        counts = (present & mask).any(axis=-1) | (result != 0) | (~met & has_mask & self.keeps_empty)
        return _masked(result, counts), np.asarray(met)

    def sparse_result(self, expr: e.Expr) -> Grid:
        if not isinstance(expr, e.Reduce):
            return self.visit(expr)
        (value, present), met = self.reduce(expr, np.ones(self.shape(expr.free), bool))
        return _masked(value, present & met)

    def without_empty_zeros(self, expr: e.Expr, read: Callable[[_Interpreter, e.Expr], Grid]) -> Grid:
        """What `read` gives, less the zeros that only reductions over no points make present."""
        value, present = grid = read(self, expr)
        if not (self.keeps_empty and any(isinstance(node, e.Reduce) for node in e.nodes(expr))):
            return grid
        plain = replace(self, keeps_empty=False, done={})
        return Grid(value, present & (read(plain, expr).present | (value != 0)))

    def concatenation(self, node: Concatenation, wanted: np.ndarray) -> Grid:
        axis, grids = self.indices.index(node.over), []
        ends = np.cumsum([self.sizes[own.name] for own in node.owns])
        for part, own, share in zip(node.parts, node.owns, np.split(wanted, ends[:-1], axis), strict=True):
            place = self.indices.index(own)
            share = share.swapaxes(axis, place)
            grids.append(
                [np.broadcast_to(array, share.shape).swapaxes(axis, place) for array in self.visit(part, share)]
            )
        return Grid(*(np.concatenate(arrays, axis) for arrays in zip(*grids, strict=True)))

    def top(self, node: e.TopK) -> Grid:
        axis, shape = self.indices.index(node.over), self.shape(node.free)
        grid = self.without_empty_zeros(node.value, _Interpreter.visit)
        value, present, index = (np.broadcast_to(part, shape) for part in (*grid, self.visit(node.over).value))
        order = np.lexsort((-index, value, present), axis=axis)
        rank = shape[axis] - 1 - np.argsort(order, axis=axis)
        return _masked(value, present & (rank < self.visit(node.count).value))


def _can_raise(node: e.Expr) -> bool:
    if isinstance(node, e.Access):
        return any(subscript.gathers for subscript in node.subscripts)
    return isinstance(node, e.Apply) and (bool(node.operation.function) or node.operation == POWER)


def interpret(
    program: Program, tensors: Mapping[str, Grid], scalars: Mapping[str, e.Number], sizes: Mapping[str, int]
) -> list[Grid]:
    interpreter = _Interpreter(dict(tensors.items()), scalars, sizes)
    return list(map(interpreter.definition, program.with_primal.results))[len(program.primal) :]  # those may raise
