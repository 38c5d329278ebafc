"""A total over a fibre in three parts: the entries before a pivot, the one at it, and those after.

No step tests a comparison with the pivot, and a read at the pivot needs no search.
"""

from collections.abc import Callable

from numsparse import algebra
from numsparse.ir.values import FALSE, TRUE, Value, and_then
from numsparse.lower.cursors import Cursors
from numsparse.lower.iterators.fibre import Fibre
from numsparse.lower.scope import Scope
from numsparse.lower.sinks.base import Sink
from numsparse.lower.sinks.folds import Accumulator
from numsparse.notation.expr import BOOL, Absent, Apply, Const, Expr, IndexVar, nodes, substitute
from numsparse.plan.nests import LevelPath, Loop
from numsparse.transform.backgrounds import settled


def _on_side(expr: Expr, index: IndexVar, pivot: IndexVar, side: int, scope: Scope) -> Expr:
    """An expression where `index - pivot` has the sign of `side`."""
    places = {index: side, pivot: 0}
    known: dict[Expr, Expr] = {node: node for node in scope.known}
    for node in nodes(expr):
        if isinstance(node, Apply) and node.operation in algebra.COMPARISONS and set(node.operands) == set(places):
            numbers = (places[own.free[0]] for own in node.operands)
            known[node] = Const(bool(node.operation.compute(*numbers)), BOOL)
    return substitute(expr, known, settled)


class Pick:
    """Where a walk has met its pivot, for a read of that place."""

    def __init__(self, cursors: Cursors, path: LevelPath) -> None:
        self.cursors, self.path, self.is_set = cursors, path, False
        self.position = cursors.code.variable(cursors.label(path, "diagonal"), 0)
        self.found = cursors.code.variable(cursors.label(path, "has"), FALSE)

    def set(self, position: Value) -> None:
        self.cursors.code.set(self.position, position)
        self.cursors.code.set(self.found, TRUE)
        self.is_set = True

    def hand_over(self, scope: Scope) -> None:
        if self.is_set and self.path not in scope.cursors:
            parent = self.cursors.above(self.path, scope)
            scope.cursors[self.path] = self.cursors.standing(self.path, parent, self.position, self.found)


def walk_past_pivot(
    expr: Expr,
    loop: Loop,
    fibre: Fibre,
    scope: Scope,
    total: Accumulator,
    pick: Pick | None,
    inside: Callable[[Expr, Scope, Sink], None],
) -> None:
    """`inside` emits the body of the loop. On long fibres, partial totals keep the chain of dependent steps short."""
    assert loop.pivot
    code, pivot, in_pairs = fibre.code, scope.indices[loop.pivot], loop.unrolling.jam > 1
    before, at, after = (_on_side(expr, loop.index, loop.pivot, side, scope) for side in (-1, 0, 1))
    fibre.open()
    position = fibre.position

    def is_before(place: Value) -> Value:
        return and_then(place < fibre.stop, fibre.coordinate(place) < pivot)

    def step(case: Expr, place: Value, sink: Sink) -> None:
        inner = scope.child()
        inner.cursors[fibre.path] = fibre.cursors.standing(fibre.path, fibre.parent, place)
        inner.indices[loop.index] = code.let(loop.index.origin.identifier, fibre.coordinate(place))
        inside(case, inner, sink)

    def run(case: Expr, goes_on: Callable[[Value], Value], sink: Accumulator, note: str) -> None:
        if has_pairs := in_pairs and not isinstance(case, Absent):
            with code.repeat(goes_on(position + 1), f"{fibre.path}, {note}, 2 at a time"):
                with sink.partial() as pair:
                    step(case, position, pair)
                    step(case, position + 1, pair)
                code.add(position, 2)
        with code.when(goes_on(position)) if has_pairs else code.repeat(goes_on(position), f"{fibre.path}, {note}"):
            step(case, position, sink)
            code.add(position, 1)

    run(before, is_before, total, f"up to {loop.pivot.origin.label}")
    with code.when(and_then(position < fibre.stop, fibre.coordinate(position).equals(pivot))):
        if pick:
            pick.set(position)
        step(at, position, total)
        code.add(position, 1)
    if in_pairs and not isinstance(after, Absent):
        with total.partial() as rest:
            run(after, lambda place: place < fibre.stop, rest, "the rest")
    elif not isinstance(after, Absent):
        with code.count(fibre.name("q"), position, fibre.stop, f"{fibre.path}, the rest", loop.unrolling) as place:
            step(after, place, total)
