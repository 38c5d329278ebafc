"""Choosing identifiers that collide with nothing."""

import builtins
import keyword
import re
import unicodedata
from collections.abc import Callable, Iterable


class Names:
    """A pool of identifiers in use."""

    def __init__(self, reserved: Callable[[], Iterable[str]]) -> None:
        self._reserved = reserved  # asked for at the first claim, which most passes never make
        self._taken: set[str] = set()
        self._ever: set[str] = set()

    def claim(self, wish: str, lasting: bool = False) -> str:
        """A free identifier close to `wish`. A `lasting` one is not even one that was given back."""
        self._taken = self._taken or {*self._reserved(), *keyword.kwlist, *vars(builtins)}
        stem = re.sub(r"\W", "_", unicodedata.normalize("NFKC", wish))
        stem = stem if stem.isidentifier() else "v_" + re.sub(r"[^A-Za-z0-9_]", "_", stem)
        name, number = stem, 1
        while name in self._taken or (lasting and name in self._ever):
            number += 1
            name = f"{stem}_{number}"
        self._taken.add(name)
        self._ever.add(name)
        return name

    def release(self, name: str) -> None:
        """Let a later block use the name again."""
        self._taken.discard(name)
