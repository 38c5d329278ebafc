"""A bounded table that forgets what was least recently used, and in which a hit costs no more than in a dict."""

import itertools
from collections.abc import Callable, Hashable
from typing import TypeVar

Key = TypeVar("Key", bound=Hashable)
Value = TypeVar("Value")
GENERATION = 256


class Recent(dict[Key, Value]):
    """Once the entries fill a generation, they are set aside. Those that the next one doesn't ask for are dropped.

    So a key stays until at least a generation of others was used after it. `make` gives the value of a key that is
    not there, or raises KeyError; `one_in` so many of its values are kept. Threads may share a table.
    """

    def __init__(self, make: Callable[[Key], Value] | None = None, one_in: int = 1) -> None:
        self._make, self._turns = make, itertools.cycle(range(one_in))
        self._older: dict[Key, Value] = {}

    def __missing__(self, key: Key) -> Value:
        older = self._older
        if not self._make or key in older:
            return self.keep(key, older[key])
        value = self._make(key)
        return value if next(self._turns) else self.keep(key, value)

    def keep(self, key: Key, value: Value) -> Value:
        if len(self) >= GENERATION and key not in self:
            self._older = self.copy()
            self.clear()
        self[key] = value
        return value

    def find(self, key: Key, make: Callable[[], Value]) -> Value:
        """The value of a key, which is made if there is none."""
        try:
            return self[key]
        except KeyError:
            pass
        return self.keep(key, make())
