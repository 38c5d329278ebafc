"""Lowering co-iteration to `while` loops."""

from collections.abc import Iterator
from dataclasses import replace

from numsparse.ir.names import Names
from numsparse.ir.statements import Ascending, Assign, Block, CoIterate, If, Statement, While, assigned, map_values
from numsparse.ir.values import ONE, Value, Var, and_then, as_term, least, select, substitute
from numsparse.passes.base import on_each


def _hits(merge: CoIterate) -> Iterator[Statement]:
    for own in merge.sequences:
        others = [other.front for other in merge.sequences if other is not own]
        if isinstance(own.hit, Var):
            # Unlike a comparison with the index, this doesn't wait for the least front.
            yield Assign(own.hit, own.front.equals(merge.index) if merge.universal else own.front <= least(*others))


def _index(merge: CoIterate) -> Block:
    fronts = [own.front for own in merge.sequences]
    return () if merge.universal or fronts == [merge.index] else (Assign(merge.index, least(*fronts)),)


def _advance(own: Ascending) -> Statement:
    return Assign(own.position, own.after) if own.after else Assign(own.position, as_term(own.hit, own.position), True)


def _plain(merge: CoIterate) -> Statement:
    fronts = (Assign(own.front, own.coordinate) for own in merge.sequences)
    steps = (*map(_advance, merge.sequences), *[Assign(merge.index, ONE, adds=True)] * merge.universal)
    going = and_then(*(own.position < own.stop for own in merge.sequences))
    return While(going, (*fronts, *_index(merge), *_hits(merge), *merge.body, *steps), merge.note)


def _reading_ahead(merge: CoIterate, names: Names) -> Statement:
    """Each coordinate is loaded a step early, so that no comparison waits for a load. The plain loop takes the rest."""
    ahead = {own: Var(names.claim(f"{own.front.name}_ahead")) for own in merge.sequences}
    copies: dict[Var, Value] = {var: replace(var) for var in assigned(merge.body) if var.temporary}
    step: list[Statement] = [
        *(Assign(var, substitute(own.coordinate, {own.position: own.position + 1})) for own, var in ahead.items()),
        *_hits(merge),
        *_index(merge),
        *map_values(merge.body, lambda value: substitute(value, copies)),
    ]
    for own, var in ahead.items():
        step += _advance(own), Assign(own.front, select(own.hit, var, own.front))
    going = and_then(*(own.position < own.limit for own in ahead if own.limit))
    loop = While(going, tuple(step), f"{merge.note}, reading ahead")
    return If(going, (*(Assign(own.front, own.coordinate) for own in ahead), loop))


@on_each(CoIterate, inner_first=True)
def lower_merges(merge: CoIterate, names: Names) -> Block:
    reads_ahead = all(own.limit for own in merge.sequences)
    return (_reading_ahead(merge, names), _plain(merge)) if reads_ahead else (_plain(merge),)
