"""A loop body with its parameter types, compiled at its first launch."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numba
import numpy as np

from numsparse.runtime.compat import Dispatcher
from numsparse.runtime.jit import cache
from numsparse.runtime.jit.compiling import compile_cached, renamed
from numsparse.runtime.jit.entry import SCHEDULE_TYPE, entry_function
from numsparse.runtime.jit.pointer import Pointer


class Slot(NamedTuple):
    """The type of one argument of a body."""

    dtype: np.dtype
    buffer: bool = False
    written: bool = False
    holds_indices: bool = False

    def numba_type(self, in_body: bool) -> numba.types.Type:
        element = numba.from_dtype(self.dtype)
        if self.buffer and in_body:
            return Pointer(element, not self.written, self.holds_indices)
        return numba.types.Array(element, 1, "C", readonly=not self.written) if self.buffer else element


class Body:
    """`function(lo, hi, chunk, worker, *arguments)` handles one chunk and returns a status.

    `identity` is text that decides the machine code, given the slots; None keeps the code off the disk.
    """

    def __init__(self, function: Callable[..., int], slots: Sequence[Slot], identity: str | None) -> None:
        self.function, self.slots, self.identity = function, tuple(slots), identity
        self.entry: Callable[..., int] = self._compile_and_run
        self._dispatcher: Dispatcher | None = None

    def compile(self) -> Dispatcher:
        """The Numba dispatcher `(schedule, extent, *arguments)`. It refuses arguments of other types."""
        if self._dispatcher is None:
            parameters = tuple(slot.numba_type(in_body=False) for slot in self.slots)
            inside = tuple(slot.numba_type(in_body=True) for slot in self.slots)
            key = None if self.identity is None else cache.key_of(self.identity, str(inside))
            function = renamed(self.function, f"body_{key}") if key else self.function
            signature = SCHEDULE_TYPE, numba.int64, *parameters
            self.entry = self._dispatcher = compile_cached(entry_function(function, inside), signature, key)
        return self._dispatcher

    def _compile_and_run(self, *arguments: object) -> int:
        return self.compile()(*arguments)


class SharedBody:
    """A body of the runtime's own, compiled for the dtypes that it meets. `written` numbers the arrays it fills."""

    def __init__(self, function: Callable[..., int], written: tuple[int, ...] = ()) -> None:
        self.function, self.written = function, written
        self._bodies: dict[tuple[np.dtype | None, ...], Body] = {}

    def entry(self, *arguments: object) -> int:
        """The schedule and the extent come first."""
        kinds = tuple([getattr(argument, "dtype", None) for argument in arguments[2:]])
        body = self._bodies.get(kinds)
        if body is None:
            slots = [
                Slot(np.dtype(np.int64)) if kind is None else Slot(kind, True, number in self.written)
                for number, kind in enumerate(kinds)
            ]
            body = self._bodies[kinds] = Body(self.function, slots, self.function.__qualname__)
        return body.entry(*arguments)
