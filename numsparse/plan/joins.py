"""Where the sparse factors of a product meet: what is worth sampling in a program's arguments, and where it applies."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from numsparse.notation import expr as e
from numsparse.notation.expr import Access, Expr, IndexVar
from numsparse.notation.folds import Fold
from numsparse.notation.node import per_node
from numsparse.notation.presence import presence, required
from numsparse.notation.program import Definition
from numsparse.plan.nests import ScheduledFold, Transposed

_LONGEST_WALK = 4


class Axis(NamedTuple):
    tensor: str
    number: int


Join = tuple[Axis, ...]  # two axes under one index, sorted
Walk = tuple[Axis, ...]  # a chain of matrices, each with the axis that it shares with the one before


class Statistics(NamedTuple):
    """How the arguments differ from uniform and independent ones, as factors. Those of 1 are left out.

    A join's skew is its products over those expected. A walk's share is its distinct results over its products.
    """

    skews: tuple[tuple[Join, float], ...] = ()
    shares: tuple[tuple[Walk, float], ...] = ()


class Factor(NamedTuple):
    """A read of a sparse argument by bare indices."""

    tensor: str
    indices: tuple[IndexVar, ...]

    def renamed(self, names: dict[IndexVar, IndexVar]) -> Factor:
        return Factor(self.tensor, tuple(names.get(index, index) for index in self.indices))


def join_of(first: Axis, second: Axis) -> Join:
    return tuple(sorted((first, second)))


def backwards(walk: Walk) -> Walk:
    return tuple(Axis(name, 1 - number) for name, number in reversed(walk))


def _unreduced(expr: Expr) -> Expr:
    """A user's expression with each reduction replaced by the points that it visits."""

    def rule(node: Expr) -> Expr:
        if isinstance(node, e.Reduce):
            return e.Select(node.body, node.where) if node.where else node.body
        return node

    return e.rewrite(expr, rule)


def _factors_of_read(read: Access) -> list[Factor]:
    indices = tuple(subscript.bare for subscript in read.subscripts if subscript.bare)
    tensor = read.tensor.original if isinstance(read.tensor.producer, Transposed) else read.tensor
    if tensor.format.is_dense or len(set(indices)) < len(read.subscripts):
        return []
    if isinstance(tensor.producer, Definition):
        names = dict(zip(tensor.producer.axes, indices, strict=True))
        return [factor.renamed(names) for factor in _factors(_unreduced(tensor.producer.expr))]
    return [] if tensor.producer else [Factor(tensor.name, indices)]


@per_node
def _factors(expr: Expr) -> tuple[Factor, ...]:
    """The factors without which an expression is absent, through sums, copies and temporaries."""
    found: list[Factor] = []
    for leaf in required(presence(expr)):
        if isinstance(leaf, Access):
            found += _factors_of_read(leaf)
        elif isinstance(leaf, ScheduledFold) and leaf.row:
            found = [factor.renamed({leaf.row.own: leaf.row.index}) for factor in found]
    return e.distinct(found)


@per_node
def axes_of(part: Expr) -> dict[IndexVar, Axis]:
    """For each free index of a read or a sum, an argument's axis that it runs along."""
    pairs = ((index, Axis(f.tensor, n)) for f in reversed(_factors(part)) for n, index in enumerate(f.indices))
    return {index: axis for index, axis in pairs if index in part.free}


def _walks(factors: Iterable[Factor], visited: tuple[IndexVar, ...]) -> Iterator[tuple[Walk, tuple[IndexVar, ...]]]:
    """Each way on from the last index through matrices, with all the indices that it passes."""
    for name, indices in factors if len(visited) <= _LONGEST_WALK else ():
        if len(indices) == 2 and visited[-1] in indices:
            number = indices.index(visited[-1])
            if indices[1 - number] not in visited:
                step, further = Axis(name, number), (*visited, indices[1 - number])
                yield (step,), further
                yield from (((step, *walk), passed) for walk, passed in _walks(factors, further))


@per_node
def walk_of(part: Fold | Access) -> Walk | None:
    """The chain of matrices that a sum, or a temporary, is the product of."""
    ends = list(axes_of(part))
    walks = _walks(_factors(part), (ends[0],)) if len(ends) == 2 else ()
    return next((min(walk, backwards(walk)) for walk, passed in walks if len(walk) > 1 and passed[-1] is ends[1]), None)


@per_node
def _products(definition: Definition) -> list[tuple[Factor, ...]]:
    """The largest products in a definition that have several factors."""
    found = e.distinct(_factors(node) for node in e.nodes(_unreduced(definition.expr)))
    return [own for own in found if len(own) > 1 and not any(set(own) < set(other) for other in found)]


@per_node
def joins_in(definition: Definition) -> tuple[Join, ...]:
    """The pairs of factors that meet on one index."""
    found = []
    for product in _products(definition):
        for pair in itertools.combinations(product, 2):
            shared = set(pair[0].indices) & set(pair[1].indices)
            if len(shared) == 1:
                (index,) = shared
                found.append(join_of(*(Axis(name, indices.index(index)) for name, indices in pair)))
    return e.distinct(found)


@per_node
def walks_in(definition: Definition) -> tuple[Walk, ...]:
    """The chains of matrices that a plan may multiply out. A factor that reads both ends would mask the product."""
    return e.distinct(
        min(walk, backwards(walk))
        for product in _products(definition)
        for start in e.distinct(index for factor in product for index in factor.indices)
        for walk, (_, *summed, end) in _walks(product, (start,))
        if summed and set(summed).isdisjoint(definition.axes)
        if not any({start, end} <= set(factor.indices) for factor in product)
    )


def has_choices(definition: Definition) -> bool:
    """Whether the plan can depend on statistics: two sparse factors alone are multiplied the same way for all data."""
    reads = e.accesses(definition.expr)
    joined = sum(not read.tensor.format.is_dense for read in reads) > 1
    return joined and (len(reads) > 2 or any(read.tensor.producer for read in reads))
