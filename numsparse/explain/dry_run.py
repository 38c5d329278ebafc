"""Following a call's host without running its loops, to see the teams that it forms and the arrays that it makes."""

import math
from collections.abc import Mapping
from typing import NamedTuple, cast

import numpy as np

from numsparse.backend.numba.spelling import INTRINSICS
from numsparse.calls.binding import Arguments
from numsparse.calls.variants import FIRST_HASH_CAPACITY, HASH_GROWTH, Variant
from numsparse.explain.wording import counted
from numsparse.host import statements as h
from numsparse.host.signature import Role
from numsparse.ir import intrinsics
from numsparse.ir.statements import Assign, Block, If
from numsparse.ir.values import QUOTIENT, Intrinsic, Literal, Op, Value, Var
from numsparse.notation.expr import Operand, distinct, nodes
from numsparse.plan.estimates import Estimates
from numsparse.plan.nests import ScheduledFold
from numsparse.plan.plan import Assembly
from numsparse.plan.sampling import sample
from numsparse.plan.search.cost import CostModel
from numsparse.runtime.assembly import compacts_in_place
from numsparse.runtime.counting import transposed_room
from numsparse.runtime.threads import team
from numsparse.storage import packed

_SHARED = (h.Purpose.FLAGS, h.Purpose.SPANS, h.Purpose.UNSORTED)  # any other purpose takes room for each thread
_ORDER_BYTES = 16  # a sort's permutation, and its spare


class Made(NamedTuple):
    """The arrays that serve one purpose of one tensor, by their names in the source. `entries` is the last's length."""

    arrays: tuple[str, ...] = ()
    entries: float = 0
    bytes: float = 0


def _entry_bytes(step: h.HostStatement) -> int:
    return sum(var.dtype.itemsize for var in step.outputs)


class DryRun:
    """An array stands for its length, and what only the loops could count is estimated from the call's own numbers.

    `teams` has the team of each of the plan's launches, and `made` the new arrays by their tensor and purpose.
    """

    def __init__(self, variant: Variant, arguments: Arguments, sizes: Mapping[str, int]) -> None:
        checked = arguments.checked()  # corrupt arrays are refused before anything follows them
        self.plan, self.arguments, self.tensors, self.sizes = variant.plan, arguments, checked.tensors, sizes
        sparse = {name: tensor for name, tensor in self.tensors.items() if not tensor.format.is_dense}
        stored = {name: len(packed.entries(own)[1] if own.view else own.values) for name, own in sparse.items()}
        self.estimates = Estimates(sizes, stored, True, sample(self.plan.program.definitions(), self.tensors))
        planned = self.plan.model
        self.model = CostModel(planned.machine, self.estimates, planned.facts, planned.options, planned.size_names)
        module = variant.source.module
        given = *checked.fields(self.plan.program), *variant.tail(sizes, self._hash_capacity())
        named = {parameter.var.name: value for parameter, value in zip(module.parameters, given, strict=True)}
        self.arrays = {name: value for name, value in named.items() if isinstance(value, np.ndarray)}
        self.known = cast(dict[str, int], named) | {name: len(array) for name, array in self.arrays.items()}
        self.launches: dict[Value, int] = {own.var: own.number for own in module.parameters if own.role is Role.WORK}
        self.team, self.teams = team.SOLO, [team.SOLO] * len(self.plan.launches)
        self.made: dict[tuple[Operand, str], Made] = {}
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
        function = INTRINSICS[value.operator.name]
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
                    if work in self.launches:
                        self.teams[self.launches[work]] = self.team
                # The chunks of a temporary are known only during the call, so they are left to the reader of `teams`.
                case h.CutEvenly(extent=extent):
                    team.split_evenly(self.team, self._value(extent))
                case h.CutRows(_, _, extent, offsets, height) if offsets.name in self.arrays:
                    team.split_rows(self.team, self._value(extent), self.arrays[offsets.name], height)
                case h.CutStored(_, _, coordinates) if coordinates.name in self.arrays:
                    team.split_stored(self.team, self.arrays[coordinates.name])
                case h.Allocate(purpose=purpose, count=count):
                    each = "" if purpose in _SHARED else f", for {counted(self.team.workers, 'thread')}"
                    what = "" if purpose is h.Purpose.TARGET else purpose.value + each
                    self._note(statement, self._value(count), self._value(count) * _entry_bytes(statement), what)
                case h.Convert() | h.Invert() | h.Assemble():
                    self._assemble(statement)

    def _note(
        self, step: h.Allocate | h.Convert | h.Invert | h.Assemble, entries: float, size: float, what: str = ""
    ) -> None:
        """Give a step's outputs their length, and list them if they take `size` new bytes."""
        names = [var.name for var in step.outputs]
        self.known |= dict.fromkeys(names, math.ceil(entries))
        key = step.owner, what or ("result" if step.owner in self.plan.results else "temporary")
        if size:
            before = self.made.get(key, Made())
            room = before.entries if before.arrays and isinstance(step, h.Pack) else entries  # it keeps the values
            self.made[key] = Made(distinct((*before.arrays, *names)), room, before.bytes + size)

    def _stored_bytes(self, tensor: Operand, entries: float, with_values: bool = True) -> float:
        format, positions, indices = tensor.format, 1.0, 0.0
        for number, (level, axis) in enumerate(zip(format.levels, format.order, strict=True)):
            parents, room = positions, positions * self.sizes[tensor.dims[axis].name]
            if not level.one_per_parent:
                positions = room if level.full else entries if format.repeats(number) else min(room, entries)
            indices += level.index_count(parents, positions)
        return indices * self.plan.types.index.itemsize + with_values * positions * tensor.dtype.itemsize

    def _assemble(self, step: h.Convert | h.Invert | h.Assemble) -> None:
        owner, estimates = step.owner, self.estimates
        entries = estimates.entries(owner) if all(self.sizes[dim.name] for dim in owner.dims) else 0.0
        match step:
            case h.ScanSpans():
                stage = next(stage for stage in self.plan.stages if stage.target is owner)
                emitted = estimates.present(stage.body, (loop.index for loop in stage.loops))
                self._note(step, emitted if stage.method is Assembly.SORT else entries, 0)
            case h.Compact(outputs):
                total = min(entries, bound := self._value(outputs[-1]))
                size = 0 if compacts_in_place(self.team, total, bound) else total * _entry_bytes(step)
                self._note(step, total, size, "copy without the spare room")
            case h.Sort(entries=unsorted):
                size = self._value(unsorted[-1]) * (_ORDER_BYTES + _entry_bytes(step))
                self._note(step, entries, size, "sorted copy, and its order")
            case h.Pack() if packed.is_coordinate_list(owner.format):  # it keeps the columns, and adds their one range
                self._note(step, entries, 2 * self.plan.types.index.itemsize)
            case h.Pack():
                self._note(step, entries, self._stored_bytes(owner, entries, owner.format.has_fill))
            case h.CopyStructure(new_values=values):
                self._note(step, self._value(values), self._stored_bytes(owner, self._value(values), False))
            case h.Invert():
                self._note(step, entries, self._stored_bytes(owner, entries), "inverse")
            case h.Convert(outputs):
                turns_rows = all(map(packed.is_compressed_rows, (owner.format, owner.original.format)))
                room = transposed_room(math.ceil(entries)) if turns_rows else entries
                self._note(step, entries, self._stored_bytes(owner, room), "transposed copy")
                if not owner.original.producer:
                    copy = packed.convert(self.tensors[owner.original.name], owner.format)
                    self.arrays |= {var.name: array for var, array in zip(outputs, copy.arrays, strict=False)}
