"""Which levels and workspaces a loop can iterate."""

from collections.abc import Container

from numsparse.notation.expr import Access, Expr, IndexVar, accesses, nodes
from numsparse.notation.node import per_node
from numsparse.plan.nests import LevelPath, Loop, ScheduledFold, Stream, paths
from numsparse.transform.bounds import unbound_terms


@per_node
def iterables(expr: Expr) -> tuple[Expr, ...]:
    """The sparse reads and the workspaces in an expression."""
    sparse = {read for read in accesses(expr) if not read.tensor.format.is_dense}
    return tuple(node for node in nodes(expr) if node in sparse or (isinstance(node, ScheduledFold) and node.row))


def is_bound(path: LevelPath, bound: Container[IndexVar]) -> bool:
    return all(index in bound for index in path.subscript.free)


def _is_window(path: LevelPath, loop: Loop, bound: Container[IndexVar]) -> bool:
    """Whether the bound indices confine a level that is not yet resolved to a window."""
    subscript = path.subscript
    atoms_known = all(index in bound for atom, _ in subscript.atoms for index in atom.free)
    confined = is_bound(path, bound) or any(index in bound for index in subscript.free)
    return atoms_known and confined and loop.index not in subscript.free


def stream_of(node: Expr, loop: Loop, bound: Container[IndexVar]) -> Stream | None:
    """What `node` gives `loop` to iterate, once the `bound` indices have values."""
    if isinstance(node, ScheduledFold):
        drives = node.row and node.row.index is loop.index and all(index in bound for index in node.needs)
        return Stream(node.row) if node.row and drives and node.row not in loop.lookups else None
    assert isinstance(node, Access)
    reachable = True
    for path in paths(node):
        if reachable and is_bound(path, bound):
            continue
        rest = None if path.level.full else unbound_terms(path.subscript, loop.index, bound)
        if rest == () and reachable:
            searched = path in loop.lookups or (loop.filters and not path.subscript.bare)
            return None if searched else Stream(path)
        if rest is not None and loop.slices:
            return Stream(path, windowed=True)
        if not _is_window(path, loop, bound):
            return None
        reachable = False
    return None


def streams_of(
    expr: Expr, loop: Loop, bound: Container[IndexVar], settled: Container[Expr] = ()
) -> dict[Stream, list[Expr]]:
    """The loop's streams, each with the nodes that are absent where it has no entry."""
    found: dict[Stream, list[Expr]] = {}
    for node in () if loop.solved or loop.descends else iterables(expr):
        stream = stream_of(node, loop, bound) if loop.index in node.free and node not in settled else None
        if stream:
            found.setdefault(stream, []).append(node)
    return found
