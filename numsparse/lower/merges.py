"""One loop over several iterators: by its lattice, or as a guarded merge."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

from numsparse.ir.builder import Builder
from numsparse.ir.statements import BREAK, CONTINUE, CoIterate, VectorHint
from numsparse.ir.types import FLAG
from numsparse.ir.values import FALSE, TRUE, Value, Var, all_of, and_then, any_of, greatest, lazy_select, least
from numsparse.lower.hoisting import leaf_flag, may_be_present
from numsparse.lower.iterators.base import Iterator
from numsparse.lower.iterators.choice import Range
from numsparse.lower.iterators.fibre import Fibre
from numsparse.lower.scope import MaybeValue, Scope
from numsparse.notation.expr import Absent, Expr
from numsparse.notation.presence import Condition, Leaf, fold_formula, presence, without
from numsparse.plan.lattice import Point, below, lattice
from numsparse.plan.nests import Loop, Stream
from numsparse.plan.streams import streams_of

# Emits the inside of the loop. The flag asks for it without branches.
Inside = Callable[[Expr, Scope, bool], None]
Bound = tuple[Value, frozenset[Value]]


@dataclass
class Merge:
    code: Builder
    loop: Loop
    span: Range
    scope: Scope
    iterators: dict[Stream, Iterator]
    inside: Inside

    @property
    def stem(self) -> str:
        return self.loop.index.origin.identifier

    @property
    def lone_fibre(self) -> Fibre | None:
        """The only iterator, if it gives a level's own coordinates."""
        first, *others = self.iterators.values() or [None]
        return first if isinstance(first, Fibre) and not others else None

    def streams(self, expr: Expr) -> dict[Stream, list[Expr]]:
        return streams_of(expr, self.loop, self.scope.indices, self.scope.known)

    def at(self, coordinate: Value, scope: Scope | None = None) -> Scope:
        scope = scope or self.scope.child()
        scope.indices[self.loop.index] = coordinate
        return scope

    def emit(self, expr: Expr) -> None:
        lone = len(self.iterators) == 1 and all(iterator.walks for iterator in self.iterators.values())
        if not lone and self.loop.guarded:
            return self.guarded(expr)
        points = lattice(expr, self.streams, lambda case, gone: without(case, gone, self.scope.known))
        if points[-1].streams:
            if len(points) > 1 or not lone:
                self.open()
            return self.by_lattice(points, None)
        # Whether the loop must visit every coordinate may be known only at run time.
        if self.loop.guarded or may_be_present(points[-1].expr, self.scope) != TRUE:
            return self.guarded(expr)
        self.open()
        return self.by_lattice(points, self.code.variable(self.stem, self.span.low))

    def open(self) -> None:
        for iterator in self.iterators.values():
            iterator.open()

    def dense(self, expr: Expr, start: Value, note: str = "", lanes: VectorHint | None = None) -> None:
        descends = self.loop.descends
        with self.code.count("step" if descends else self.stem, start, self.span.high, note, lanes=lanes) as coordinate:
            mirrored = start + self.span.high - 1 - coordinate
            self.inside(expr, self.at(self.code.let(self.stem, mirrored) if descends else coordinate), False)

    def by_lattice(self, points: list[Point], universal: Var | None) -> None:
        """A loop for each point. Copying the tails four at a time is no faster."""
        for point in points:
            cases = below(points, point)
            if universal and not point.streams:
                self.dense(point.expr, universal, note="the rest of the universal index")
            elif len(cases) == len(point.streams) == 1 and self.iterators[point.streams[0]].walks:
                self.walk(point)
            else:
                self.co_iterate(point, cases, universal)

    def walk(self, point: Point) -> None:
        (stream,) = point.streams
        scope = self.scope.child()
        with self.iterators[stream].walk(scope, str(stream), self.loop.unrolling) as coordinate:
            self.at(self.code.let(self.stem, coordinate), scope)
            self.inside(point.expr, scope, self.loop.erratic and self.loop.branch_free)

    def peel(self, expr: Expr, fibre: Fibre) -> None:
        """Take a fibre's first step without a branch, if the expression is absent without it."""
        (reads,) = self.streams(expr).values()
        if isinstance(without(expr, reads, self.scope.known), Absent):
            scope = self.scope.child()
            self.inside(expr, self.at(self.code.let(self.stem, fibre.peel(scope)), scope), True)

    def around(self, expr: Expr, fibre: Fibre, term: Condition, place: Range) -> None:
        """A fibre and a term that has at most one coordinate: the entries before it, that one, and those after."""
        code, (stream,) = self.code, self.iterators

        def given(holds: Value) -> Scope:
            scope = self.scope.child()
            scope.known[term.condition] = MaybeValue(holds)
            return scope

        fibre.open()
        remains, front = fibre.position < fibre.stop, fibre.coordinate(fibre.position)
        with code.repeat(and_then(remains, front < place.low), note=str(stream)):
            scope = given(FALSE)
            fibre.arrive(scope, front, TRUE)
            self.inside(expr, self.at(code.let(self.stem, front), scope), False)
            code.add(fibre.position, 1)
        with code.when(place.low < place.high):
            scope, hit = given(TRUE), code.let(f"{fibre.label}_has", and_then(remains, front.equals(place.low)))
            fibre.arrive(scope, place.low, hit)
            self.inside(expr, self.at(place.low, scope), False)
            code.add(fibre.position, hit)
        scope = given(FALSE)
        with fibre.walk(scope, str(stream), self.loop.unrolling) as coordinate:
            self.inside(expr, self.at(code.let(self.stem, coordinate), scope), False)

    def co_iterate(self, point: Point, cases: list[Point], universal: Var | None) -> None:
        code, own = self.code, {stream: self.iterators[stream] for stream in point.streams}
        alone = len(own) == 1 and not universal
        flat = self.loop.branch_free and not (alone or universal)
        with code.block() as block:
            fronts = [code.fresh(self.stem if alone else f"{it.label}_{self.stem}") for it in own.values()]
            index = universal or (fronts[0] if alone else code.fresh(self.stem))
            hits = {stream: TRUE if alone else code.fresh(f"{it.label}_has", FLAG) for stream, it in own.items()}
            parts = zip(own.values(), fronts, hits.values(), strict=True)
            steps = [iterator.step(front, hit, flat and self.loop.reads_ahead) for iterator, front, hit in parts]
            with code.block() as body:
                ends = [iterator.prepare(index) for iterator in own.values()]
                self.select(point.expr, index, hits) if flat else self.cases(cases, index, hits)
            sequences = tuple(replace(step, after=end) for step, end in zip(steps, ends, strict=True))
        code.emit(*block, CoIterate(sequences, index, bool(universal), tuple(body), ", ".join(map(str, own))))

    def select(self, expr: Expr, coordinate: Value, hits: Mapping[Stream, Value]) -> None:
        """Which iterator is ahead can't be predicted, so one body selects. Sentinels gain nothing over this."""
        scope = self.at(coordinate)
        scope.assume(any_of(*hits.values()))
        for stream, hit in hits.items():
            self.iterators[stream].arrive(scope, coordinate, hit, safe=True)
        self.inside(expr, scope, True)

    def cases(self, cases: list[Point], coordinate: Value, hits: Mapping[Stream, Value]) -> None:
        branches = []
        for case in cases:
            with self.code.block() as body:
                scope = self.at(coordinate)
                for stream in case.streams:
                    self.iterators[stream].arrive(scope, coordinate, TRUE)
                self.inside(case.expr, scope, False)
            branches.append((all_of(*(hits[stream] for stream in case.streams)), tuple(body)))
        self.code.cases(branches)

    def guarded(self, expr: Expr, terms: Mapping[Condition, Range] = {}) -> None:
        """One body with a flag for each iterator. The formula gives the next coordinate at which anything can be.

        `terms` has the ranges in which some of the formula's conditions hold.
        """
        code, high = self.code, self.span.high
        self.open()
        index = code.variable(self.stem, self.span.low)
        with code.repeat(index < high, note=", ".join(map(str, self.iterators))):
            fronts = {d: code.let(f"{it.label}_{self.stem}", it.seek(index, high)) for d, it in self.iterators.items()}
            front_of: dict[Expr | Condition, Value] = {
                node: fronts[stream] for stream, nodes in self.streams(expr).items() for node in nodes
            }
            for leaf, (first, stop, _) in terms.items():
                start = greatest(index, first)
                front_of[leaf] = code.let("term_at", lazy_select(start < stop, start, high))
            soonest, lagging = self.soonest(expr, index, front_of)
            if lagging:
                with code.when(soonest > index):
                    code.set(index, soonest)
                    code.leave(CONTINUE, when=TRUE)
            elif soonest != index:
                code.set(index, soonest)
                code.leave(BREAK, when=index >= high)
            scope = self.at(index)
            hits = {d: code.let(f"{it.label}_has", fronts[d].equals(index)) for d, it in self.iterators.items()}
            for stream, iterator in self.iterators.items():
                iterator.prepare(index)
                iterator.arrive(scope, index, hits[stream])
            self.inside(expr, scope, False)
            code.add(index, 1)

    def soonest(self, expr: Expr, index: Value, front_of: Mapping[Expr | Condition, Value]) -> tuple[Value, bool]:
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

        def of_leaf(leaf: Leaf) -> Bound:
            if leaf in front_of:
                return front_of[leaf], frozenset([front_of[leaf]])
            return lazy_select(leaf_flag(leaf, self.scope), index, high), frozenset()

        value, ahead = fold_formula(presence(expr), of_leaf, latest, earliest)
        return code.let(f"{self.stem}_next", value), value != index and not ahead.issuperset(front_of.values())
