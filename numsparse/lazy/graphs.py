"""The graph of the nodes that a value depends on, without their data."""

from typing import NamedTuple

from numsparse.lazy.forms import Form
from numsparse.lazy.kinds import NUMBERS, Value
from numsparse.lazy.nodes import Node


class Entry(NamedTuple):
    """A node without its data. Its operands are positions in the graph."""

    form: Form
    operands: tuple[int, ...]
    is_large: bool
    spreads: bool


class Graph(NamedTuple):
    """What decides the kernels for a value. Operands come before their readers, and the value itself last."""

    entries: tuple[Entry | None, ...]  # None for a number or an array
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
    for operand in node.operands:
        if type(operand) is Node:
            if operand.is_pending:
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
            entries.append(None)
            items.append(operand)
        own.append(position)
    entries.append((node.form, tuple(own), node.is_large, node.spreads))
    items.append(node)
    return len(items) - 1
