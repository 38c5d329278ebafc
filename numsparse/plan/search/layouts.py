"""Copying a definition's tensors into layouts that suit its loops better than those they come in."""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from numsparse.formats.format import CSR, Dense, Format
from numsparse.notation import expr as e
from numsparse.notation.expr import Access, Expr, IndexVar, Operand
from numsparse.notation.folds import Fold
from numsparse.notation.presence import presence
from numsparse.notation.program import Definition
from numsparse.notation.sweeps import Sweep
from numsparse.plan.nests import Intermediate, paths
from numsparse.plan.search.cost import CostModel, copy_of
from numsparse.storage.arrays import dense_format
from numsparse.storage.packed import is_compressed_rows, is_coordinate_list


class Layout(NamedTuple):
    """An expression that reads copies, and what they cost. Its values are stored in `format`."""

    expr: Expr
    cost: float
    format: Format


def _moved_last(order: tuple[int, ...], axis: int | None) -> tuple[int, ...]:
    return tuple(sorted(order, key=lambda own: own == axis))


def _axis_of(read: Access, index: IndexVar) -> int | None:
    axes = [axis for axis, subscript in enumerate(read.subscripts) if index in subscript.free]
    return axes[0] if len(axes) == 1 and read.subscripts[axes[0]].bare else None


def _reading(definition: Definition, formats: dict[Access, Format], model: CostModel) -> Layout:
    """The definition with each of some reads from a plain tensor in a given format."""
    copies: dict[Expr, Access] = {
        read: replace(read, tensor=copy_of(read.tensor, format))
        for read, format in formats.items()
        if read.tensor.view or format.layout != read.tensor.format.layout
    }
    cost = sum(map(model.copying, e.distinct(read.tensor for read in copies.values())))
    return Layout(e.substitute(definition.expr, copies), cost, definition.format)


def dense_layouts(definition: Definition, model: CostModel) -> Iterator[Layout]:
    """Plain arrays: in C's order, in their own, and with an index that only dense tensors have running fastest."""
    state = definition.expr.state.tensor if isinstance(definition.expr, Sweep) else None
    reads = [read for read in e.accesses(definition.expr) if read.tensor is not state]
    dense = [read for read in reads if read.tensor.format.is_dense and read.subscripts]
    yield _reading(definition, {read: Dense.of_rank(len(read.subscripts)) for read in dense}, model)
    if model.options.loop_order != "auto":
        return
    yield _reading(definition, {read: dense_format(read.tensor.format.order) for read in dense}, model)
    walked = {index for read in reads if not read.tensor.format.is_dense for index in read.free}
    for index in e.distinct(index for read in dense for index in read.free if walked and index not in walked):
        formats = {read: dense_format(_moved_last(read.tensor.format.order, _axis_of(read, index))) for read in dense}
        layout = _reading(definition, formats, model)
        yield layout
        if definition.format.is_dense and index in definition.axes and isinstance(definition.expr, Fold):
            order = _moved_last(definition.format.order, definition.axes.index(index))
            yield layout._replace(format=dense_format(order)) if order != definition.format.order else layout


def turned_back(definition: Definition, layout: Layout) -> tuple[Intermediate, Access]:
    """A temporary with a layout's values, and the read of its copy in the definition's own format."""
    producer = Intermediate(layout.format, definition.axes, layout.expr)
    tensor = Operand("t", definition.axes, layout.format, layout.expr.dtype, producer=producer)
    return producer, Access(copy_of(tensor, definition.format), tuple(map(e.bare, definition.axes)))


def list_in_rows(definition: Definition, model: CostModel) -> Layout | None:
    """Rows with the pattern of a list of coordinates take it from a copy, as a list seldom comes sorted."""
    read, order = presence(definition.expr), definition.format.order
    if not (is_compressed_rows(definition.format) and isinstance(read, Access) and len(read.subscripts) == 2):
        return None
    indices = [path.whole_index(model.size_name) for path in sorted(paths(read), key=lambda path: path.axis)]
    tensor = read.tensor
    if not is_coordinate_list(tensor.format) or tensor.producer or tensor.view or set(indices) != set(definition.axes):
        return None
    rows = Format(*CSR.levels, order=[indices.index(definition.axes[axis]) for axis in order])
    return _reading(definition, {read: rows}, model)
