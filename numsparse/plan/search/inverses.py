"""Equalities that a loop would scan for, as reads of an inverse: `c[j] == m` holds where `inverse[m, j]` is stored."""

from collections.abc import Iterator

from numsparse import algebra
from numsparse.formats.format import MAX_RANK, Dense, Format
from numsparse.notation import expr as e
from numsparse.notation.affine import as_affine
from numsparse.notation.dtypes import cast
from numsparse.notation.expr import BOOL, INT64, Access, Apply, Expr, IndexVar, Operand
from numsparse.notation.folds import Fold, rename_free
from numsparse.notation.node import per_node
from numsparse.notation.presence import presence
from numsparse.notation.sweeps import reads_state
from numsparse.plan.nests import Intermediate, Inverse, paths
from numsparse.plan.search.cost import Chain, CostModel, direct_nodes
from numsparse.transform.backgrounds import compares_labels, is_match
from numsparse.transform.counting import conjuncts
from numsparse.transform.reductions import filled, masked, operate

_SCANNED_SHARE = 0.25  # of an index; a loop that tries fewer values is driven by something else


def _is_join(condition: Expr) -> bool:
    """Whether a condition equates integers at different indices, and may be computed anywhere."""
    if not is_match(condition) or e.can_raise(condition) or reads_state(condition):
        return False
    integers = all(side.dtype.kind in "iu" for side in condition.children)
    return integers and not any(isinstance(node, Fold | e.TopK) for node in e.nodes(condition))


@per_node
def _joins(body: Expr) -> tuple[Expr, ...]:
    masks = (node.keep for node in direct_nodes(body) if isinstance(node, e.Select))
    return e.distinct(condition for mask in masks for condition in conjuncts(mask) if _is_join(condition))


def _table(model: CostModel, key: Expr, indices: Chain) -> Operand:
    """A dense tensor that holds a key at each point of its indices: an operand, or else a temporary."""
    read = key.operands[0] if isinstance(key, Apply) and key.operation == algebra.CAST else key
    if isinstance(read, Access) and read.dtype.kind in "iu" and not read.tensor.view:
        is_whole = tuple(path.whole_index(model.size_name) for path in paths(read)) == indices
        if is_whole and read.tensor.format == Dense.of_rank(len(indices)):
            return read.tensor
    axes = tuple(IndexVar(index.name, -1 - n) for n, index in enumerate(indices))
    source = Intermediate(Dense.of_rank(len(axes)), axes, rename_free(key, dict(zip(indices, axes, strict=True))))
    return Operand("key", axes, source.format, key.dtype, producer=source)


def _inverse(
    model: CostModel, key: Expr, indices: Chain, value: Expr, size: IndexVar, of_labels: bool = False
) -> tuple[Access, float]:
    """A read that is present where a key has some value below `size`, and the cost of making what it reads."""
    machine, estimates, table = model.machine, model.estimates, _table(model, key, indices)
    format = Format("dense", "compressed", *["singleton"] * (len(indices) - 1))
    dims = IndexVar(model.size_name(size)), *table.dims
    tensor = Operand(f"{table.name}_inverse", dims, format, BOOL, producer=Inverse(table, of_labels))
    cost = 2 * machine.launch + estimates.size(size) * machine.enter_dense + estimates.entries(table) * machine.invert
    return Access(tensor, (as_affine(value), *map(e.bare, indices)), padded=True), cost


def _bucket(value: Expr, count: IndexVar) -> Expr:
    return operate(algebra.BUCKET, filled(cast(value, INT64)), e.Size(count.name))


def _scanned_keys(model: CostModel, body: Expr, join: Expr, chain: Chain, own: Chain) -> Iterator[tuple[Expr, Expr]]:
    """The side of an equality whose indices come after the other's, with that one, if the first of them is scanned."""
    for key, value in (join.children, join.children[::-1]):
        first = next((n for n, index in enumerate(chain) if index in key.free), None)
        if first is None or chain[first] not in own or not set(value.free) <= set(chain[:first]):
            continue
        estimates = model.estimates
        is_read = any(read.tensor.format.is_dense and set(key.free) <= set(read.free) for read in e.accesses(key))
        fits = len(key.free) < MAX_RANK and (is_read or estimates.affordable(estimates.volume(key.free), body))
        if fits and as_affine(key).gathers:
            everything = estimates.points(presence(body), chain[:first]) * estimates.size(chain[first])
            if model.step(body, (), chain[: first + 1]).visits >= _SCANNED_SHARE * everything:
                yield key, value


def _replaced(body: Expr, condition: Expr, parts: tuple[Expr, ...]) -> Expr:
    """The body with other conditions for one in its masks. Its folds have their own loops, and stay as they are."""
    done: dict[Expr, Expr] = {}
    for node in direct_nodes(body):
        done[node] = node if isinstance(node, Fold) else node.mapped(done.__getitem__)
        if isinstance(node, e.Select) and condition in conjuncts(node.keep):
            others = (done[part] for part in conjuncts(node.keep) if part is not condition)
            done[node] = masked(done[node.value], *parts, *others)
    return done[body]


def inverted(model: CostModel, body: Expr, chain: Chain, own: Chain) -> tuple[Expr, float]:
    """The body with reads of inverses where one of the loops `own` of a chain would scan, and their cost.

    An inverse has a row for each value of the index that the key equals. If that is no index, or a huge one, it has
    a row for each bucket of a hash table, and the equality is still tested.
    """
    spent = 0.0
    for join in _joins(body):
        for key, value in _scanned_keys(model, body, join, chain, own):
            indices = e.distinct(index for index in (*chain, *key.free) if index in key.free)
            if isinstance(value, IndexVar) and model.estimates.affordable(model.estimates.size(value), body):
                read, cost = _inverse(model, key, indices, value, value)
                body = _replaced(body, join, (e.Stored(read),))
            else:
                count = max(indices, key=model.estimates.size)
                read, cost = _inverse(
                    model, _bucket(key, count), indices, _bucket(value, count), count, compares_labels(join)
                )
                body = _replaced(body, join, (e.Stored(read), join))
            spent += cost
    return body, spent
