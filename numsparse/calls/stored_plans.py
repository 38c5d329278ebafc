"""Plans and their source in the disk cache, so that a second process neither plans nor prints."""

import contextlib
import dataclasses
import hashlib
import io
import pickle
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path

from numsparse.algebra import Operation, ScalarFunction
from numsparse.backend.numba.printer import PrintedModule
from numsparse.formats.format import Format
from numsparse.notation.expr import distinct, nodes
from numsparse.notation.node import Node, per_node
from numsparse.notation.program import Program
from numsparse.plan.plan import Plan
from numsparse.plan.search.cost import CostModel
from numsparse.runtime.jit import cache

FORMAT_VERSION = 1
Compiled = tuple[Plan, PrintedModule]
_PACKAGE = Path(__file__).parent.parent


class _UnstorableError(Exception):
    """A plan depends on code of the user's that has no hash."""


def _spelled(value: object) -> str:
    """Text that tells a value from any that would give another plan, and is the same in every process."""
    if isinstance(value, Node):
        return _digest(value)
    if isinstance(value, Operation):
        if value.function and not value.function.fingerprint:
            raise _UnstorableError
        return f"{value.name} {value.function and value.function.fingerprint}"
    if isinstance(value, Format):
        if not all(type(level).__module__.startswith("numsparse.") for level in value.levels):
            raise _UnstorableError
        return f"{value!r} {value.levels} {value.order} {value.host}"
    if isinstance(value, tuple):
        return f"({', '.join(map(_spelled, value))})"
    return _fields(value) if dataclasses.is_dataclass(value) else repr(value)


def _fields(value: object) -> str:
    assert dataclasses.is_dataclass(value)
    return type(value).__name__ + _spelled(tuple(getattr(value, field.name) for field in dataclasses.fields(value)))


@per_node
def _digest(node: Node) -> str:
    return hashlib.sha256(_fields(node).encode()).hexdigest()


def _key(program: Program, model: CostModel, question: Hashable) -> str:
    parameters = tuple(dataclasses.replace(own, default=None) for own in program.parameters)
    meaning = {**vars(program), "parameters": parameters, "location": None, "doc": None}
    fields = tuple(meaning[field.name] for field in dataclasses.fields(program))
    asked = fields, model.machine, model.options, *model.size_names.items(), question
    return cache.key_of(cache.PLAN, FORMAT_VERSION, cache.hash_of_sources(_PACKAGE), _spelled(asked))


def _functions(program: Program) -> tuple[ScalarFunction, ...]:
    operations = (getattr(node, "operation", None) for own in program.definitions() for node in nodes(own.expr))
    return distinct(operation.function for operation in operations if operation and operation.function)


class _Writer(pickle.Pickler):
    """What the reader will have `at_hand` too is stored as its number."""

    def __init__(self, file: io.BytesIO, at_hand: Sequence[object]) -> None:
        super().__init__(file, pickle.HIGHEST_PROTOCOL)
        self.numbers = {id(item): number for number, item in enumerate(at_hand)}

    def persistent_id(self, item: object) -> int | None:
        return self.numbers.get(id(item))


class _Reader(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, at_hand: Sequence[object]) -> None:
        super().__init__(file)
        self.at_hand = at_hand

    def persistent_load(self, number: int) -> object:
        return self.at_hand[number]


def stored(program: Program, model: CostModel, question: Hashable, make: Callable[[], Compiled]) -> Compiled:
    """What `make` gives, now or in an earlier process. `question` holds all else that this depends on."""
    try:
        key, at_hand = _key(program, model, question), (program, model, *_functions(program))
    except _UnstorableError:
        return make()
    if payload := cache.load(key, cache.PLAN):
        with contextlib.suppress(Exception):  # like a damaged entry, it is a miss
            return _Reader(io.BytesIO(payload), at_hand).load()
    compiled, file = make(), io.BytesIO()
    with contextlib.suppress(RecursionError):
        _Writer(file, at_hand).dump(compiled)
        cache.save(key, file.getvalue(), cache.PLAN)
    return compiled
