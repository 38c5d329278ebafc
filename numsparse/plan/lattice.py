"""Merge lattices: the cases that a loop over several iterators must tell apart."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from numsparse.notation.expr import Absent, Expr, IndexVar, outermost_of
from numsparse.notation.presence import without
from numsparse.plan.nests import Loop, ScheduledFold, Stream
from numsparse.plan.streams import streams_of


@dataclass(frozen=True)
class Point:
    """The expression where exactly `streams` have an entry. With no streams, it is the universal index's case."""

    streams: tuple[Stream, ...]
    expr: Expr


class TooManyCasesError(Exception):
    """A lattice is larger than was asked for."""


def lattice(
    expr: Expr,
    find_streams: Callable[[Expr], dict[Stream, list[Expr]]],
    drop: Callable[[Expr, list[Expr]], Expr] = without,
    most: float = float("inf"),
) -> list[Point]:
    """The points of a loop's lattice, larger ones first.

    Each comes from an earlier one by making a stream absent and simplifying, so points that differ only in dense
    operands, or in operands that no longer matter, never arise.
    """
    order = list(find_streams(expr))
    points: dict[frozenset[Stream], Point] = {}
    pending = [expr]
    for case in pending:
        streams = find_streams(case)
        if not isinstance(case, Absent) and frozenset(streams) not in points:
            points[frozenset(streams)] = Point(tuple(stream for stream in order if stream in streams), case)
            if len(points) > most:
                raise TooManyCasesError
            pending += [drop(case, gone) for gone in reversed(streams.values())]
    return sorted(points.values(), key=lambda point: -len(point.streams))


def below(points: Sequence[Point], top: Point) -> list[Point]:
    """The cases inside the loop for one point."""
    return [point for point in points if set(point.streams) <= set(top.streams)]


def count_bodies(expr: Expr, loops: Sequence[Loop], bound: tuple[IndexVar, ...], most: int) -> int:
    """How many bodies the lattices of a nest would emit. TooManyCasesError beyond `most`."""
    if not loops:
        total = 1
        for inner in outermost_of(expr, ScheduledFold):
            total += count_bodies(inner.body, inner.loops, inner.needs, most) - 1
    elif loops[0].guarded:
        total = count_bodies(expr, loops[1:], (*bound, loops[0].index), most)
    else:
        points = lattice(expr, lambda case: streams_of(case, loops[0], bound), most=most)
        total = 0
        for point in points:
            copies = sum(point in below(points, top) for top in points)
            total += copies * count_bodies(point.expr, loops[1:], (*bound, loops[0].index), most)
            if total > most:
                break
    if total > most:
        raise TooManyCasesError
    return total
