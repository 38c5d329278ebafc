"""Merging one batch of the operands' entries in SIMD lanes, and finding their values."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from numsparse.host.statements import Contents, Purpose
from numsparse.ir import intrinsics as calls
from numsparse.ir.statements import Assign, Status, walk
from numsparse.ir.values import (
    TRUE,
    ZERO,
    Literal,
    Value,
    Var,
    all_of,
    and_then,
    any_of,
    lazy_select,
    least,
    negate,
    select,
)
from numsparse.lower.cursors import Cursors
from numsparse.lower.scope import MaybeValue
from numsparse.notation.expr import Expr, Operand
from numsparse.plan.nests import LevelPath, Loop, Stream
from numsparse.runtime.intrinsics.merging import EVERY_KEY, MOST_TABLED, SLACK

_KEY = np.dtype(np.int32)
Streams = dict[Stream, list[Expr]]


@dataclass
class _Source:
    """An operand of a merge. A batch takes its positions from `start` to `stop`, and finds their values in `lined`."""

    path: LevelPath
    reads: list[Expr]
    label: str
    pos: Var
    crd: Var
    values: Var
    start: Var
    stop: Var
    lined: Var

    @property
    def span(self) -> tuple[Var, ...]:
        return self.pos, self.crd, self.start, self.stop


class Batch:
    """The keys of some operands' next entries. Procedures share the scratch arrays of batches with one `identity`."""

    tag_bits: int
    kept: Var  # the keys that the body runs for
    piece = 0  # how many of those get their values at once, if not all

    def __init__(self, cursors: Cursors, loop: Loop, streams: Streams, owner: Operand, number: int) -> None:
        assert loop.batches
        self.cursors, self.frame, self.code = cursors, cursors.frame, cursors.code
        self.index, self.plan, self.owner, self.identity = loop.index, loop.batches, owner, (owner, number, *streams)
        self.stride, rows = self.plan.entries + SLACK, self.plan.rows + 1
        self.length = whole = len(streams) * self.stride
        # One array holds them all, as each argument of a body takes time to compile. `notes` are a subclass's own.
        lengths = {"keys": whole, "other": self.stride, "spare": 2 * whole, "notes": whole + len(streams)}
        lengths |= {"ends": rows, "other_ends": rows}
        array = self.scratch("batch", sum(lengths.values()))
        starts = zip(lengths, itertools.accumulate(lengths.values(), initial=0), strict=False)
        parts = (self.lasting(name, calls.PART(array, start)) for name, start in starts)
        self.keys, other, self.spare, self.notes, self.ends, other_ends = parts
        self.other = other, other_ends
        self.sources = [self._source(stream.storage, reads) for stream, reads in streams.items()]

    def scratch(self, name: str, length: int, of: LevelPath | None = None) -> Var:
        dtype, need = self.frame.values(of.tensor).dtype if of else _KEY, (self.owner, Purpose.BATCH, Contents.ANYTHING)
        return self.frame.scratch((self.identity, name, of), name, Literal(length), dtype, need, indices=not of)

    def lasting(self, name: str, start: Value) -> Var:
        """A variable that keeps its value from row to row."""
        var = Var(self.frame.symbols.names.claim(name, lasting=True), start.type)
        self.frame.prologue.append(Assign(var, start))
        return var

    def _source(self, path: object, reads: list[Expr]) -> _Source:
        assert isinstance(path, LevelPath)
        label, arrays = self.frame.symbols.stem(path.tensor), self.frame.arrays(path)
        pos, crd = arrays[path.level.offsets or ""], arrays[path.level.coordinates or ""]
        start, stop = (self.code.fresh(self.cursors.label(path, name)) for name in ("p", "stop"))
        lined = self.lasting(f"{label}_lined", self.room(path))
        return _Source(path, reads, label, pos, crd, self.frame.values(path.tensor), start, stop, lined)

    def _cut(self, is_cut: Var) -> None:
        """End the batch within a fibre that is too long."""
        code, beyond = self.code, [(own, own.start + self.plan.entries) for own in self.sources]
        code.set(is_cut, any_of(*(place < own.stop for own, place in beyond)))
        with code.when(is_cut):
            size = self.frame.size(self.index)
            fronts = (lazy_select(place < own.stop, own.crd[place], size) for own, place in beyond)
            cut = code.let(f"{self.index.origin.identifier}_cut", least(*fronts))
            for own, place in beyond:
                code.set(own.stop, calls.SEARCH(own.crd, own.start, least(place, own.stop), cut))
            code.leave(Status.SUSPECT, when=all_of(*(own.start.equals(own.stop) for own in self.sources)))

    def list_keys(self, into: tuple[Var, Var], source: _Source, row: Value, rows: Value, tags: Value | int) -> None:
        layout = self.frame.size(self.index), tags, self.tag_bits, self.plan.row_shift
        self.code.leave(Status.SUSPECT, when=negate(calls.LIST_KEYS(*into, *source.span, row, rows, *layout)))

    def fill(self, stops: Sequence[Value], row: Value, rows: Value, is_cut: Var) -> None:
        """Merge the entries up to `stops`, or as many as fit."""
        with self.code.block() as block:
            for own, stop in zip(self.sources, stops, strict=True):
                self.code.set(own.stop, stop)
            self._cut(is_cut)
            self.merge(row, rows)
        self.frame.checking += walk(tuple(block))
        self.code.emit(*block)

    def room(self, path: LevelPath) -> Var:
        """A buffer of the kind that holds an operand's values for the batch."""
        raise NotImplementedError

    def merge(self, row: Value, rows: Value) -> None:
        raise NotImplementedError

    def line_up(self, first: Value, count: Value) -> None:
        """Make the values of some kept keys ready."""
        raise NotImplementedError

    def read(self, operand: int, key: Value, entry: Value) -> MaybeValue:
        """An operand at one of the entries that are ready."""
        raise NotImplementedError


class Union(Batch):
    """Each key is tagged with the operands that have it. A truth `table` says which of them are kept."""

    def __init__(self, cursors: Cursors, loop: Loop, streams: Streams, owner: Operand, number: int, table: int) -> None:
        self.table, self.tag_bits = table, len(streams)
        super().__init__(cursors, loop, streams, owner, number)
        self.kept = self.keys if table == EVERY_KEY else self.lasting("kept", self.notes)
        self.used, self.count = self.lasting("used", calls.PART(self.notes, self.length)), self.lasting("merged", ZERO)
        self.piece = self.plan.piece if table == EVERY_KEY else 0

    def room(self, path: LevelPath) -> Var:
        return self.scratch(f"{self.frame.symbols.stem(path.tensor)}_room", 2 * self.length, path)

    def merge(self, row: Value, rows: Value) -> None:
        code, sources = self.code, self.sources
        # An operand with the pattern of the first, or of the one before it, only adds its tag to that one's.
        twins: list[dict[int, Value]] = [{} for _ in sources]
        for n, own in enumerate(sources[1:], 1):
            for other in sorted({0, n - 1}):
                same: Value = calls.SAME_ROWS(*own.span, *sources[other].span, row, rows)
                same = and_then(*map(negate, twins[n].values()), same)
                twins[n][other] = code.let(f"{own.label}_is_like_{sources[other].label}", same)
        tags: list[Value] = [Literal(1 << n) for n in range(len(sources))]
        for n in reversed(range(len(sources))):
            tags[n] = code.let(f"{sources[n].label}_tags", tags[n])
            for other, same in twins[n].items():
                tags[other] += select(same, tags[n], ZERO)
        self.list_keys((self.keys, self.ends), sources[0], row, rows, tags[0])
        for n, own in enumerate(sources[1:], 1):
            with code.when(negate(any_of(*twins[n].values()))):
                self.list_keys(self.other, own, row, rows, tags[n])
                code.do(calls.UNITE_KEYS(self.keys, self.ends, self.spare, *self.other, rows, self.tag_bits))
        code.set(self.count, self.ends[rows])
        if self.table != EVERY_KEY:
            code.do(calls.KEEP_KEYS(self.kept, self.ends, self.spare, self.keys, rows, self.tag_bits, self.table))

    def line_up(self, first: Value, count: Value) -> None:
        keys = self.keys, self.count, first, count if self.piece else self.count, self.tag_bits, self.table
        for n, own in enumerate(self.sources):
            given = own.values, own.start, own.stop, self.frame.length(own.values), n
            self.code.set(own.lined, calls.LINE_UP(self.room(own.path), self.used, *given, *keys))

    def read(self, operand: int, key: Value, entry: Value) -> MaybeValue:
        own, others = self.sources[operand], (tags for tags in range(1 << MOST_TABLED) if not tags >> operand & 1)
        may_lack = any(self.table >> tags & 1 for tags in others)
        has = self.code.let(f"{own.label}_has", calls.HAS_TAG(key, operand)) if may_lack else TRUE
        return MaybeValue(own.lined[entry], has)


class Intersection(Batch):
    """The keys of the first operand are sought in each other one, which gives the places of the values."""

    tag_bits = 0

    def __init__(self, cursors: Cursors, loop: Loop, streams: Streams, owner: Operand, number: int) -> None:
        super().__init__(cursors, loop, streams, owner, number)
        self.kept, self.places = self.keys, self.lasting("places", self.notes)

    def room(self, path: LevelPath) -> Var:
        return self.frame.values(path.tensor)

    def merge(self, row: Value, rows: Value) -> None:
        code, (first, *others), listed = self.code, self.sources, (self.keys, self.ends)
        self.list_keys(listed, first, row, rows, 0)
        are_alike = and_then(*(calls.SAME_ROWS(*own.span, *first.span, row, rows) for own in others))
        with code.when(are_alike), code.count("entry", 0, self.ends[rows], "the patterns are equal") as entry:
            for n in range(len(self.sources)):
                code.set(self.places[entry + n * self.stride], entry)
        with code.otherwise():
            for n, own in enumerate(others, 1):
                self.list_keys(self.other, own, row, rows, 0)
                code.do(calls.MATCH_KEYS(calls.PART(self.places, n * self.stride), *listed, *self.other, rows))
            code.do(calls.KEEP_MATCHES(*listed, self.spare, self.places, self.stride, rows, len(self.sources)))

    def line_up(self, first: Value, count: Value) -> None:
        for own in self.sources:
            self.code.set(own.lined, calls.PART(own.values, own.start))

    def read(self, operand: int, key: Value, entry: Value) -> MaybeValue:
        return MaybeValue(self.sources[operand].lined[self.places[entry + operand * self.stride]])
