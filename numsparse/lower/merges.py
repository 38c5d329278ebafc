"""One loop over several iterators: by its lattice, or as a guarded merge."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from numsparse.ir.builder import Builder
from numsparse.ir.values import FLAG, TRUE, Value, all_of, any_of, choose, either, greatest, in_turn, least
from numsparse.lower.hoisting import leaf_flag, may_be_present
from numsparse.lower.iterators.base import Iterator
from numsparse.lower.iterators.choice import Range
from numsparse.lower.scope import Scope
from numsparse.lower.symbols import index_stem
from numsparse.notation.expr import Expr, accesses
from numsparse.notation.presence import Condition, fold_formula, presence, required, without
from numsparse.plan.lattice import Point, below, lattice
from numsparse.plan.nests import LevelPath, Loop, Stream
from numsparse.plan.streams import streams_of

# Emits the inside of the loop. The flag asks for it without branches.
Inside = Callable[[Expr, Scope, bool], None]
Bound = tuple[Value, frozenset[Value]]


@dataclass
class Merge:
    """`flat` says whether an expression is cheap and has no loops left, so that it can be computed at every step."""

    code: Builder
    loop: Loop
    span: Range
    scope: Scope
    iterators: dict[Stream, Iterator]
    inside: Inside
    flat: Callable[[Expr], bool]

    @property
    def stem(self) -> str:
        return index_stem(self.loop.index.name)

    def streams(self, expr: Expr) -> dict[Stream, list[Expr]]:
        return streams_of(expr, self.loop, self.scope.indices, self.scope.known)

    def at(self, coordinate: Value, scope: Scope | None = None) -> Scope:
        scope = scope or self.scope.child()
        scope.indices[self.loop.index] = coordinate
        return scope

    def emit(self, expr: Expr) -> None:
        lone = len(self.iterators) == 1 and all(iterator.walks for iterator in self.iterators.values())
        if not lone and (self.loop.guarded or not all(iterator.steps for iterator in self.iterators.values())):
            return self.guarded(expr)
        points = lattice(expr, self.streams, lambda case, gone: without(case, gone, self.scope.known))
        if points[-1].streams:
            if len(points) > 1 or not lone:
                self.open()
            return self.by_lattice(points, None)
        # Whether the loop must visit every coordinate may be known only at run time.
        steps = all(iterator.steps for iterator in self.iterators.values())
        if self.loop.guarded or not steps or may_be_present(points[-1].expr, self.scope) != TRUE:
            return self.guarded(expr)
        self.open()
        return self.by_lattice(points, self.code.variable(self.stem, self.span.low))

    def open(self) -> None:
        for iterator in self.iterators.values():
            iterator.open()

    def dense(self, expr: Expr, start: Value, **details: Any) -> None:
        with self.code.count(self.stem, start, self.span.high, **details) as coordinate:
            self.inside(expr, self.at(coordinate), False)

    def by_lattice(self, points: list[Point], universal: Any) -> None:
        for point in points:
            cases = below(points, point)
            if not point.streams:
                self.dense(point.expr, universal, note="the rest of the universal index")
            elif len(cases) == len(point.streams) == 1 and self.iterators[point.streams[0]].walks:
                self.walk(point)
            else:
                self.co_iterate(point, cases, universal)

    def walk(self, point: Point) -> None:
        (stream,) = point.streams
        scope = self.scope.child()
        unrolling = {"jam": self.loop.jam, "masked": self.loop.masked, "short": self.loop.short}
        with self.iterators[stream].walk(scope, note=str(stream), **unrolling) as coordinate:
            self.at(self.code.let(self.stem, coordinate), scope)
            self.inside(point.expr, scope, self.is_erratic(stream, point.expr) and self.flat(point.expr))

    def is_erratic(self, stream: Stream, expr: Expr) -> bool:
        """Whether a step of a lone iterator may give nothing: a lookup or a test of values can fail, or meet fill."""
        tests = (leaf.condition for leaf in required(presence(expr)) if isinstance(leaf, Condition))
        filters = any(self.loop.index in test.free and accesses(test) for test in tests)
        fills = isinstance(stream.storage, LevelPath) and stream.storage.level.holds_fill
        return filters or fills or bool(self.loop.lookups)

    def co_iterate(self, point: Point, cases: list[Point], universal: Any) -> None:
        code, own = self.code, {stream: self.iterators[stream] for stream in point.streams}
        flat = not universal and len(own) > 1 and self.flat(point.expr)
        if flat and self.loop.reads_ahead and all(iterator.peeks for iterator in own.values()):
            self.read_ahead(point.expr, own)
        with code.repeat(in_turn(*(iterator.valid() for iterator in own.values())), note=", ".join(map(str, own))):
            alone = len(own) == 1 and not universal
            names = {d: self.stem if alone else f"{iterator.label}_{self.stem}" for d, iterator in own.items()}
            fronts = {stream: code.let(names[stream], iterator.coordinate()) for stream, iterator in own.items()}
            coordinate = universal or code.let(self.stem, least(*fronts.values()))
            hits = {d: code.let(f"{own[d].label}_has", self._hit(d, fronts, universal), FLAG) for d in own}
            for iterator in own.values():
                iterator.prepare(coordinate)
            if flat:
                self.select(point.expr, coordinate, hits)
            else:
                self.cases(cases, coordinate, hits)
            for stream, iterator in own.items():
                iterator.advance(hits[stream])
            if universal:
                code.add(universal, 1)

    def select(self, expr: Expr, coordinate: Value, hits: dict[Stream, Value]) -> None:
        """Which iterator is ahead can't be predicted, so one body selects and nothing branches."""
        scope = self.at(coordinate)
        scope.assume(any_of(*hits.values()))
        for stream, hit in hits.items():
            self.iterators[stream].arrive(scope, coordinate, hit, safe=True)
        self.inside(expr, scope, True)

    def read_ahead(self, expr: Expr, own: dict[Stream, Iterator]) -> None:
        """The branch-free loop with each coordinate loaded a step early, so that no comparison waits for a load.

        It stops short of an array's last element, which the plain loop then takes.
        """
        code, going = self.code, in_turn(*(iterator.has_next() for iterator in own.values()))
        with code.when(going):
            fronts = {d: code.variable(f"{it.label}_{self.stem}", it.coordinate()) for d, it in own.items()}
            with code.repeat(going, note=f"{', '.join(map(str, own))}, reading ahead"):
                ahead = {d: code.let(f"{it.label}_ahead", it.next_coordinate()) for d, it in own.items()}
                hits = {d: code.let(f"{own[d].label}_has", self._hit(d, dict(fronts), None), FLAG) for d in own}
                self.select(expr, code.let(self.stem, least(*fronts.values())), hits)
                for stream, iterator in own.items():
                    iterator.advance(hits[stream])
                    code.set(fronts[stream], choose(hits[stream], ahead[stream], fronts[stream]))

    def _hit(self, stream: Stream, fronts: dict[Stream, Value], universal: Any) -> Value:
        if universal:
            return fronts[stream].equals(universal)
        others = [front for other, front in fronts.items() if other != stream]
        return fronts[stream] <= least(*others) if others else TRUE

    def cases(self, cases: list[Point], coordinate: Value, hits: dict[Stream, Value]) -> None:
        branches = []
        for case in cases:
            with self.code.block() as body:
                scope = self.at(coordinate)
                for stream in case.streams:
                    self.iterators[stream].arrive(scope, coordinate, TRUE)
                self.inside(case.expr, scope, False)
            branches.append((all_of(*(hits[stream] for stream in case.streams)), tuple(body)))
        self.code.cases(branches)

    def guarded(self, expr: Expr, terms: Mapping[Any, Range] = {}) -> None:
        """One body with a flag for each iterator. The formula gives the next coordinate at which anything can be.

        `terms` has the ranges in which some of the formula's conditions hold.
        """
        code, high = self.code, self.span.high
        self.open()
        index = code.variable(self.stem, self.span.low)
        with code.repeat(index < high, note=", ".join(map(str, self.iterators))):
            fronts = {d: code.let(f"{it.label}_{self.stem}", it.seek(index, high)) for d, it in self.iterators.items()}
            front_of = {node: fronts[stream] for stream, nodes in self.streams(expr).items() for node in nodes}
            for leaf, (first, stop, _) in terms.items():
                front_of[leaf] = code.let(
                    "term_at", either(greatest(index, first) < stop, greatest(index, first), high)
                )
            soonest, lagging = self.soonest(expr, index, front_of)
            if lagging:
                with code.when(soonest > index):
                    code.set(index, soonest)
                    code.jump("continue", when=TRUE)
            elif soonest != index:
                code.set(index, soonest)
                code.jump("break", when=index >= high)
            scope = self.at(index)
            hits = {d: code.let(f"{it.label}_has", fronts[d].equals(index), FLAG) for d, it in self.iterators.items()}
            for stream, iterator in self.iterators.items():
                iterator.prepare(index)
                iterator.arrive(scope, index, hits[stream])
            self.inside(expr, scope, False)
            code.add(index, 1)

    def soonest(self, expr: Expr, index: Value, front_of: dict[Expr, Value]) -> tuple[Value, bool]:
        """The least coordinate at which the formula can hold, and whether an iterator may still lie behind that."""
        code, high = self.code, self.span.high

        # Each part comes with the fronts that are sure to be at or past it.
        def latest(parts: list[Bound]) -> Bound:
            ahead = list(dict.fromkeys(part for part in parts if part[0] != index))
            if len(ahead) > 1:
                return code.temporary("all_at", greatest(*(value for value, _ in ahead))), frozenset()
            return ahead[0] if ahead else (index, frozenset())

        def earliest(parts: list[Bound]) -> Bound:
            values = [value for value, _ in parts]
            value = index if index in values else code.temporary("any_at", least(*values)) if parts else high
            return value, frozenset().union(*(fronts for _, fronts in parts))

        def of_leaf(leaf: Any) -> Bound:
            if leaf in front_of:
                return front_of[leaf], frozenset([front_of[leaf]])
            return either(leaf_flag(leaf, self.scope), index, high), frozenset()

        value, ahead = fold_formula(presence(expr), of_leaf, latest, earliest)
        return code.let(f"{self.stem}_next", value), value != index and not ahead.issuperset(front_of.values())
