"""A recorded operation, and the graph of those that a value depends on."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from numsparse.errors import Location
from numsparse.lazy.forms import Form
from numsparse.lazy.kinds import NUMBERS, Shape, Value
from numsparse.runtime.threads.count import thread_count

LARGE = 2**16  # elements, from which a kernel for dense arrays alone gains more than it costs to call
_THREADED_DOT = 10_000  # elements, above which OpenBLAS uses its threads


def wakes_blas(form: Form, operands: Sequence[Value]) -> bool:
    """Whether NumPy would wake threads that then spin, for some milliseconds, on the cores that kernels need."""
    return form.formula.is_dot and math.prod(operands[0].shape) > _THREADED_DOT and thread_count() > 1


class Node:
    """`operands` are nodes, arrays and numbers; None once there is a `value`, or nothing wants one."""

    __slots__ = (
        "depth", "form", "is_large", "is_viewed", "kind", "location", "operands", "shape", "spreads", "uses", "value",
    )  # fmt: skip

    def __init__(self, form: Form, operands: list[Value], shape: Shape, location: Location | None) -> None:
        self.form, self.shape, self.location = form, shape, location
        self.operands: list[Value] | None = operands
        self.kind = form.result.with_shape(shape) if 1 in shape else form.result
        self.value: Value = None
        self.uses = depth = 0  # stand-ins, and nodes without a value
        self.is_viewed = False
        spreads, is_large = form.spreads, math.prod(shape) >= LARGE if shape else wakes_blas(form, operands)
        for operand in operands:
            if type(operand) is Node:
                operand.uses += 1
                if form.is_view:
                    operand.is_viewed = True
                if operand.depth > depth:
                    depth = operand.depth
                is_large = is_large or operand.is_large
                spreads = spreads or (operand.spreads and form.passes_spread)
            elif not is_large and type(operand) is np.ndarray:
                is_large = operand.size >= LARGE
        self.depth: int = depth + 1
        self.is_large: bool = is_large
        self.spreads: bool = spreads

    def release(self) -> None:
        self.uses -= 1
        if not self.uses:
            self.drop_operands()

    def drop_operands(self) -> None:
        operands, self.operands = self.operands, None
        for operand in operands or ():
            if type(operand) is Node:
                operand.release()

    def leaves(self, seen: set[int]) -> Iterator[Value]:
        """The arrays that computing it would read."""
        for operand in self.operands or ():
            if type(operand) not in NUMBERS and id(operand) not in seen:
                seen.add(id(operand))
                if type(operand) is not Node:
                    yield operand
                else:
                    yield from operand.leaves(seen) if operand.operands else (operand.value,)


class Entry(NamedTuple):
    """A node without its data. Its operands are positions in the graph."""

    form: Form
    operands: tuple[int, ...]
    is_large: bool
    spreads: bool


class Graph(NamedTuple):
    """What decides the kernels for a value. Operands come before their readers, and the value itself last.

    The entry of a number or array says whether it is a matrix in Fortran's order.
    """

    entries: tuple[Entry | bool, ...]
    shared: tuple[int, ...]  # the nodes that later code can still use


def graph_of(root: Node) -> tuple[tuple[tuple, tuple[int, ...]], list[Value]]:
    """A `Graph` in plain tuples, which are made faster, and the node, array or number at each of its positions."""
    entries: list[object] = []
    items: list[Value] = []
    positions: dict[int, int] = {}
    other_uses: dict[int, int] = {}
    _list(root, entries, items, positions, other_uses)
    return (tuple(entries), tuple([position for position, count in other_uses.items() if count])), items


def _list(node: Node, entries: list, items: list, positions: dict[int, int], other_uses: dict[int, int]) -> int:
    own = []
    for operand in node.operands or ():
        if type(operand) is Node:
            if operand.operands:
                position = positions.get(id(operand))
                if position is None:
                    position = positions[id(operand)] = _list(operand, entries, items, positions, other_uses)
                    other_uses[position] = operand.uses
                other_uses[position] -= 1
                own.append(position)
                continue
            operand = operand.value
        # Equal numbers may be one object by chance, which must not make another kernel.
        position = len(items) if type(operand) in NUMBERS else positions.setdefault(id(operand), len(items))
        if position == len(items):
            entries.append(type(operand) is np.ndarray and operand.ndim == 2 and operand.flags.fnc)
            items.append(operand)
        own.append(position)
    entries.append((node.form, tuple(own), node.is_large, node.spreads))
    items.append(node)
    return len(items) - 1
