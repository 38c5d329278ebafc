"""The memory of one call: measured for its arguments, and predicted for what it allocates."""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from numsparse.calls.binding import Arguments
from numsparse.explain.wording import Labels, counted
from numsparse.notation.expr import Operand, distinct, nodes
from numsparse.plan.estimates import Estimates
from numsparse.plan.nests import LevelPath, ScheduledFold
from numsparse.plan.plan import Assembly, Launch, Plan, Stage
from numsparse.plan.precision import total_dtype
from numsparse.storage.packed import Packed

_MARK_BYTES, _ORDER_BYTES = 4, 8


class Allocation(NamedTuple):
    """`is_new` is false for an argument that is read in place."""

    name: str
    what: str
    entries: float
    bytes: float
    is_new: bool = True


def held_bytes(tensor: Packed) -> int:
    return sum(array.nbytes for array in (*tensor.arrays, tensor.values))


def argument_memory(arguments: Arguments) -> Iterator[Allocation]:
    converted = {name: f"converted from {found} to {used} at each call" for name, found, used in arguments.converted}
    for name, tensor in arguments.tensors.items():
        what = converted.get(name, "argument, read in place")
        yield Allocation(name, what, len(tensor.values), held_bytes(tensor), name in converted)


class MemoryModel:
    """Predictions from a call's own sizes and entry counts."""

    def __init__(self, plan: Plan, estimates: Estimates, labels: Labels) -> None:
        self.plan, self.estimates, self.labels = plan, estimates, labels
        self.index_bytes = plan.index_type.itemsize

    def tensor(self, tensor: Operand, what: str) -> Allocation:
        format, sizes = tensor.format, [self.estimates.sizes[dim.name] for dim in tensor.dims]
        entries = self.estimates.entries(tensor) if all(sizes) else 0.0
        positions, indices = 1.0, 0.0
        for number, (level, axis) in enumerate(zip(format.levels, format.order, strict=True)):
            parents, room = positions, positions * sizes[axis]
            if not level.one_per_parent:
                positions = room if level.full else entries if format.repeats(number) else min(room, entries)
            indices += ("pos" in level.arrays) * (parents + 1) + ("crd" in level.arrays) * positions
        total = indices * self.index_bytes + positions * tensor.dtype.itemsize
        return Allocation(self.labels.tensor(tensor), what, entries, total)

    def _workspaces(self, stage: Stage, workers: int) -> Iterator[Allocation]:
        estimates, name, each = self.estimates, self.labels.tensor(stage.target), counted(workers, "thread")
        for node in nodes(stage.body):
            if isinstance(node, ScheduledFold) and node.row:
                slots, slot_bytes = estimates.size(node.row.index), _MARK_BYTES + self.index_bytes
                slot_bytes += total_dtype(node.operation, node.dtype).itemsize
                if node.row.hashed:
                    # The table is kept under half full, and holds a key beside each value.
                    slots = 4 * estimates.present(node, node.free) / max(estimates.present(node, node.needs), 1.0)
                    slot_bytes += self.index_bytes
                yield Allocation(name, f"{node.row}, for {each}", workers * slots, workers * slots * slot_bytes)
        for source in distinct(source for loop in stage.all_loops() for source in loop.lookups):
            if isinstance(source, LevelPath):
                slots, what = workers * estimates.size(source.dim), f"lookup table, for {each}"
                yield Allocation(self.labels.tensor(source.tensor), what, slots, slots * self.index_bytes)

    def _staging(self, stage: Stage, target: Allocation, workers: int) -> Iterator[Allocation]:
        """What holds a stage's values before they reach the target."""
        entry_bytes = stage.target.dtype.itemsize + len(stage.axes) * self.index_bytes
        if stage.copied_axes and workers > 1:
            what, copies = f"private copies, for {counted(workers - 1, 'more thread')}", workers - 1
            yield Allocation(target.name, what, copies * target.entries, copies * target.bytes)
        elif stage.method is Assembly.SORT:
            emitted = self.estimates.present(stage.body, (loop.index for loop in stage.loops))
            yield Allocation(target.name, "entries to sort", emitted, emitted * (2 * entry_bytes + _ORDER_BYTES))
        elif stage.method is Assembly.BOUND and not stage.top:
            guided = sum(self.estimates.entries(read.tensor) for read in stage.pattern_reads)
            spare = (guided or self.estimates.volume(stage.axes)) - target.entries
            if spare >= 1:
                each = stage.target.dtype.itemsize + max(len(stage.axes) - 1, 1) * self.index_bytes
                yield Allocation(target.name, "spare room, until compacted", spare, spare * each)

    def launch(self, launch: Launch, workers: int) -> Iterator[Allocation]:
        """What a launch allocates when `workers` threads run it."""
        yield from (self.tensor(copy, "transposed copy") for copy in launch.copies)
        for stage in launch.stages if launch.gather is None else ():
            target = self.tensor(stage.target, "result" if stage.target in self.plan.results else "temporary")
            yield from self._workspaces(stage, workers)
            yield from self._staging(stage, target, workers)
            yield from [self.tensor(stage.flags, "flags of a temporary")] if stage.flags else []
            if home := self.plan.aliases.get(stage.target):
                target = target._replace(what=f"temporary, in the array of {self.labels.tensor(home)}", bytes=0)
            yield target
