"""The memory of one call: measured for its arguments, and predicted for what its host allocates."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from numsparse.calls.binding import Arguments
from numsparse.explain.dry_run import Made
from numsparse.explain.wording import Labels, counted
from numsparse.host import statements as h
from numsparse.plan.plan import Plan
from numsparse.storage.packed import Packed

_STEPS = {h.Convert: "transposed copy", h.Compact: "copy without the spare room", h.Sort: "sorted copy, and its order"}


class Allocation(NamedTuple):
    """`arrays` are their names in the source. `is_new` is false for an argument that is read in place."""

    name: str
    what: str
    entries: float
    bytes: float
    arrays: tuple[str, ...] = ()
    is_new: bool = True


def held_bytes(tensor: Packed) -> int:
    return sum(array.nbytes for array in (*tensor.arrays, tensor.values))


def argument_memory(arguments: Arguments) -> Iterator[Allocation]:
    converted = {name: f"converted from {found} to {used} at each call" for name, found, used in arguments.converted}
    for name, tensor in arguments.tensors.items():
        what = converted.get(name, "argument, read in place")
        yield Allocation(name, what, len(tensor.values), held_bytes(tensor), is_new=name in converted)


def _what(made: Made, plan: Plan) -> str:
    purpose = made.statement.purpose if isinstance(made.statement, h.Allocate) else h.Purpose.TARGET
    if purpose is h.Purpose.TARGET:
        return _STEPS.get(type(made.statement), "result" if made.owner in plan.results else "temporary")
    shared = purpose in (h.Purpose.FLAGS, h.Purpose.SPANS, h.Purpose.UNSORTED)
    return purpose.value if shared else f"{purpose.value}, for {counted(made.workers, 'thread')}"


def host_memory(made: Iterable[Made], plan: Plan, labels: Labels) -> list[Allocation]:
    """One row for the arrays that serve one purpose of one tensor."""
    rows: dict[tuple[str, str], Allocation] = {}
    for own in made:
        name, what = labels.tensor(own.owner), _what(own, plan)
        before = rows.get((name, what), Allocation(name, what, 0, 0))
        arrays = tuple(dict.fromkeys((*before.arrays, *(var.name for var in own.statement.outputs))))
        rows[name, what] = Allocation(name, what, own.entries, before.bytes + own.bytes, arrays)
    inside = (f"temporary, in the array of {labels.tensor(target)}" for target in plan.aliases.values())
    return [
        *rows.values(),
        *(Allocation(labels.tensor(t), what, 0, 0) for t, what in zip(plan.aliases, inside, strict=True)),
    ]
