"""The iteration graph, MLIR's five strategies for sorting it, and explicit orders."""

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from numsparse.notation.expr import Access, Affine, Expr, IndexVar, accesses
from numsparse.plan.nests import shown_name

_KIND_RANKS = {
    "dense-outer": {"dense": 0, "compressed": 1, "singleton": 2},
    "sparse-outer": {"singleton": 0, "compressed": 1, "dense": 2},
}


class Edge(NamedTuple):
    """`access` stores `outer` at the level above `inner`."""

    outer: IndexVar
    inner: IndexVar
    access: Access


def _relaxed(above: Affine, below: Affine) -> list[tuple[IndexVar, IndexVar]]:
    # Between two dense compound levels, one index from each side is enough for locality.
    pairs = ((a, b) for a in above.free for b in below.free if a not in below.free and b not in above.free)
    return list(itertools.islice(pairs, 1))


def edges_of(access: Access) -> list[Edge]:
    """An edge from the indices of each level to those of the next."""
    format = access.tensor.format
    levels = [(level, access.subscripts[axis]) for level, axis in zip(format.levels, format.order, strict=True)]
    found = []
    for (upper, above), (lower, below) in itertools.pairwise(pair for pair in levels if pair[1].free):
        relaxes = upper.full and lower.full and not above.bare and not below.bare
        pairs = _relaxed(above, below) if relaxes else itertools.product(above.free, below.free)
        found += [Edge(outer, inner, access) for outer, inner in pairs if outer is not inner]
    return found


def _level_kind(index: IndexVar, uses: Sequence[Access]) -> str:
    kinds = [
        "compressed" if level.offsets else level.kind
        for access in uses
        for level, axis in zip(access.tensor.format.levels, access.tensor.format.order, strict=True)
        if access.subscripts[axis].bare is index
    ]
    return next((kind for kind in ("dense", "compressed", "singleton") if kind in kinds), "other")


def _picker(
    strategy: str, reads: Sequence[Access], uses: Sequence[Access], indices: Sequence[IndexVar]
) -> Callable[[list[IndexVar]], IndexVar]:
    if strategy in _KIND_RANKS:
        ranks = {x: (_KIND_RANKS[strategy].get(_level_kind(x, uses), 3), indices.index(x)) for x in indices}
        return lambda ready: min(ready, key=ranks.__getitem__)
    counts = {x: len({(read.tensor, read.subscripts) for read in reads if x in read.free}) for x in indices}
    if strategy == "mlir-default":
        return lambda ready: ready[-1]
    return lambda ready: (max if strategy == "loop-use-outer" else min)(ready, key=counts.__getitem__)


def _sorted(
    indices: Sequence[IndexVar], reductions: Sequence[IndexVar], edges: Sequence[Edge], pick: Callable[..., IndexVar]
) -> tuple[IndexVar, ...] | None:
    waiting = {index: {edge.outer for edge in edges if edge.inner is index} for index in indices}
    order: list[IndexVar] = []
    ready: list[IndexVar] = []
    while True:
        ready += [x for x in indices if x not in order and x not in ready and waiting[x].issubset(order)]
        if not ready:
            return tuple(order) if len(order) == len(indices) else None
        order.append(pick([index for index in ready if index not in reductions] or ready))
        ready.remove(order[-1])


def strategy_order(
    strategy: str,
    body: Expr,
    result: Access | None,
    indices: Sequence[IndexVar],
    reductions: Sequence[IndexVar],
    weight: Callable[[Access], float],
) -> tuple[IndexVar, ...]:
    """Sort the loops. On a cycle, drop the edges of dense operands, then those of the lightest sparse inputs."""
    uses = (*accesses(body), *([result] if result else []))
    pick = _picker(strategy, accesses(body), uses, indices)
    edges = [edge for access in uses for edge in edges_of(access) if {edge.outer, edge.inner} <= set(indices)]
    sparse = [edge for edge in edges if not edge.access.tensor.format.is_dense]
    inputs = sorted(dict.fromkeys(edge.access for edge in sparse[::-1] if edge.access is not result), key=weight)
    dropped = [[access] for access in inputs] + [inputs[:count] for count in range(2, len(inputs) + 1)]
    attempts = [edges, sparse, *([edge for edge in sparse if edge.access not in gone] for gone in dropped)]
    return next(order for kept in attempts if (order := _sorted(indices, reductions, kept, pick)) is not None)


def explicit_rank(names: Sequence[str], index: IndexVar) -> int:
    """The place of an index in an explicit order; those that it doesn't name come last."""
    name = shown_name(index)
    return names.index(name) if name in names else len(names)
