"""Following a call's host without running its loops, to see the teams that it forms and the arrays that it makes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np

from numsparse.backend.numba.spelling import INTRINSICS
from numsparse.calls.binding import Arguments
from numsparse.calls.variants import FIRST_HASH_CAPACITY, HASH_GROWTH, Variant
from numsparse.host import statements as h
from numsparse.ir import intrinsics
from numsparse.ir.statements import Assign, Block, If
from numsparse.ir.values import QUOTIENT, Intrinsic, Literal, Op, Value, Var
from numsparse.notation.expr import Operand, nodes
from numsparse.plan.estimates import Estimates
from numsparse.plan.nests import ScheduledFold
from numsparse.plan.plan import Assembly
from numsparse.runtime.threads import team
from numsparse.storage.packed import convert, is_coordinate_list

_ORDER_BYTES = 16  # a sort's permutation, and its spare


class Made(NamedTuple):
    """Arrays that one statement makes for a tensor. `entries` is the length of the last."""

    statement: h.HostStatement
    owner: Operand
    entries: float
    bytes: float
    workers: int


class DryRun:
    """An array stands for its length, and what only the loops could count is estimated.

    `teams` has those that share out the plan's launches, by the name of their work.
    """

    def __init__(self, variant: Variant, arguments: Arguments, sizes: Mapping[str, int], estimates: Estimates) -> None:
        self.plan, self.tensors, self.estimates = variant.plan, arguments.tensors, estimates
        module = variant.source.module
        given = *arguments.fields(self.plan.program), *variant.tail(sizes, self._hash_capacity())
        named = {parameter.var.name: value for parameter, value in zip(module.parameters, given, strict=True)}
        self.arrays = {name: value for name, value in named.items() if isinstance(value, np.ndarray)}
        self.known = cast(dict[str, int], named) | {name: len(array) for name, array in self.arrays.items()}
        self.team = team.SOLO
        self.teams: dict[Value, team.Team] = {}
        self.made: list[Made] = []
        self._follow(module.host)

    def _hash_capacity(self) -> int:
        """That at which the retries are expected to end: a table is kept under half full."""
        estimates, capacity = self.estimates, FIRST_HASH_CAPACITY
        for node in (node for stage in self.plan.stages for node in nodes(stage.body)):
            if isinstance(node, ScheduledFold) and node.row and node.row.hashed:
                while capacity * max(estimates.present(node, node.needs), 1.0) < 2 * estimates.present(node, node.free):
                    capacity *= HASH_GROWTH
        return capacity

    def _value(self, value: Value) -> int:
        match value:
            case Var(name):
                return self.known[name]
            case Literal(int(number)):
                return number
            case Op(intrinsics.WORKERS | intrinsics.CHUNKS as field):
                return getattr(self.team, field.name)
            case Op(intrinsics.IS_UNKNOWN):
                return True
        assert isinstance(value, Op)
        operands = list(map(self._value, value.operands))
        if not isinstance(value.operator, Intrinsic):
            return np.asarray(value.operator.compute(*np.array(operands, object))).item()
        if value.operator in (intrinsics.LENGTH, QUOTIENT):
            return operands[0] // (operands[1:] or [1])[0]
        function = INTRINSICS[value.operator]
        assert callable(function)
        return cast(int, function(*operands))

    def _follow(self, block: Block) -> None:
        for statement in block:
            match statement:
                case Assign(Var(name), value):
                    self.known[name] = self._value(value)
                case If(condition, body, otherwise):
                    self._follow(body if self._value(condition) else otherwise)
                case h.FormTeam(_, work, threads, private, chunks, in_blocks):
                    self.team = team.form_team(self._value(work), threads, self._value(private), chunks, in_blocks)
                    self.teams[work] = self.team
                case h.Cut():
                    self._cut(statement)
                case h.Allocate(outputs, owner, _, count):
                    length = self._value(count)
                    self._note(statement, owner, length, length * sum(var.dtype.itemsize for var in outputs))
                case h.Convert() | h.Assemble():
                    self._assemble(statement)

    def _cut(self, cut: h.Cut) -> None:
        """The chunks of a temporary are known only during the call, so they are left to the reader of `teams`."""
        match cut:
            case h.CutEvenly(extent=extent):
                team.split_evenly(self.team, self._value(extent))
            case h.CutRows(_, _, extent, offsets, height) if offsets.name in self.arrays:
                team.split_rows(self.team, self._value(extent), self.arrays[offsets.name], height)
            case h.CutStored(_, _, coordinates) if coordinates.name in self.arrays:
                team.split_stored(self.team, self.arrays[coordinates.name])

    def _note(self, statement: h.HostStatement, owner: Operand, entries: float, size: float) -> None:
        self.known |= {var.name: round(entries) for var in statement.outputs}
        self.made += [Made(statement, owner, entries, size, self.team.workers)] * bool(size)

    def _stored_bytes(self, tensor: Operand, entries: float, with_values: bool = True) -> float:
        format, positions, indices = tensor.format, 1.0, 0.0
        for number, (level, axis) in enumerate(zip(format.levels, format.order, strict=True)):
            parents, room = positions, positions * self.estimates.sizes[tensor.dims[axis].name]
            if not level.one_per_parent:
                positions = room if level.full else entries if format.repeats(number) else min(room, entries)
            indices += level.index_count(parents, positions)
        return indices * self.plan.types.index.itemsize + with_values * positions * tensor.dtype.itemsize

    def _assemble(self, step: h.Convert | h.Assemble) -> None:
        owner, estimates = step.owner, self.estimates
        entries = estimates.entries(owner) if all(estimates.sizes[dim.name] for dim in owner.dims) else 0.0
        match step:
            case h.ScanSpans():
                stage = next(stage for stage in self.plan.stages if stage.target is owner)
                emitted = estimates.present(stage.body, (loop.index for loop in stage.loops))
                self._note(step, owner, emitted if stage.method is Assembly.SORT else entries, 0)
            case h.Compact(outputs):
                bound = self._value(outputs[-1])
                copied = 2 * entries < bound or (self.team.workers > team.FEW_WORKERS and entries < bound)
                self._note(step, owner, min(entries, bound), copied * entries * sum(v.dtype.itemsize for v in outputs))
            case h.Sort(entries=unsorted):
                each = _ORDER_BYTES + sum(var.dtype.itemsize for var in unsorted)
                self._note(step, owner, entries, self._value(unsorted[-1]) * each)
            case h.Pack():
                size = (
                    0 if is_coordinate_list(owner.format) else self._stored_bytes(owner, entries, owner.format.has_fill)
                )
                self._note(step, owner, entries, size)
            case h.CopyStructure(outputs, new_values=values):
                self._note(step, owner, self._value(values), self._stored_bytes(owner, self._value(values), False))
            case h.Convert(outputs):
                self._note(step, owner, entries, self._stored_bytes(owner, entries))
                if not owner.original.producer:
                    copy = convert(self.tensors[owner.original.name], owner.format)
                    self.arrays |= {var.name: array for var, array in zip(outputs, copy.arrays, strict=False)}
