"""A kernel's options, checked."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from numsparse.errors import KernelError
from numsparse.formats.format import Format
from numsparse.frontend.traced import Index

_PRANGE_STRATEGIES = ("dense-outer-loop", "any-storage-outer-loop", "dense-any-loop", "any-storage-any-loop")
CHOICES = {
    "loop_order": ("auto", "mlir-default", "dense-outer", "sparse-outer", "loop-use-outer", "loop-use-inner"),
    "parallel": ("auto", "none", *_PRANGE_STRATEGIES),
    "partition": ("balanced", "block", "cyclic"),
    "affine": ("auto", "slice", "filter", "scatter"),
    "merge": ("auto", "lattice", "guarded"),
}
MAX_PROCESSORS = 1 << 16


@dataclass(frozen=True)
class Options:
    """How a kernel runs. No option changes its values."""

    loop_order: str | tuple[str, ...] = "auto"
    parallel: str = "auto"
    partition: str = "balanced"
    tile: tuple[tuple[str, int], ...] = ()
    grid: tuple[tuple[str, tuple[int, ...]], ...] = ()
    affine: str = "auto"
    merge: str = "auto"
    formats: tuple[tuple[str, Format], ...] = ()

    def updated(self, changes: Mapping[str, object]) -> Options:
        """These options with a user's changes."""
        known = [field.name for field in fields(self)]
        for name in changes:
            if name not in known:
                raise KernelError(f"there is no option {name}; the options are {', '.join(known)}")
        checked: dict[str, Any] = {name: _CHECKS.get(name, _choice)(name, value) for name, value in changes.items()}
        if checked.get("formats"):
            checked["formats"] = tuple((dict(self.formats) | dict(checked["formats"])).items())
        return replace(self, **checked)

    def as_keywords(self) -> dict[str, object]:
        """The options that differ from the defaults, as a user would pass them."""
        changed = {f.name: getattr(self, f.name) for f in fields(self) if getattr(self, f.name) != f.default}
        return {name: dict(value) if name in ("tile", "grid", "formats") else value for name, value in changed.items()}


def index_name(index: object, what: str) -> str:
    """The name of an index that a user gave as itself or by name."""
    if not isinstance(index, Index | str):
        raise KernelError(f"{what} takes indices or their names, not {index!r}")
    return index if isinstance(index, str) else index.name


def _choice(option: str, value: object) -> str:
    if not (isinstance(value, str) and value in CHOICES[option]):
        more = ", or a tuple of indices" if option == "loop_order" else ""
        raise KernelError(f"{option}={value!r} is not known; the values are {', '.join(CHOICES[option])}{more}")
    return value


def _loop_order(option: str, value: object) -> str | tuple[str, ...]:
    if not isinstance(value, tuple | list):
        return _choice(option, value)
    names = tuple(index_name(index, option) for index in value)
    if len(set(names)) < len(names):
        raise KernelError(f"loop_order={names} names an index twice")
    return names


def _items(option: str, value: object, example: str) -> list[tuple[object, object]]:
    if value is not None and not isinstance(value, Mapping):
        raise KernelError(f"{option} takes a dict, such as {example}, not {value!r}")
    return list((value or {}).items())


def _count(option: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or not 0 < value <= 2**60:
        raise KernelError(f"{option} takes positive integers, not {value!r}")
    return int(value)


def _tile(option: str, value: object) -> tuple[tuple[str, int], ...]:
    return tuple((index_name(x, option), _count(option, step)) for x, step in _items(option, value, "{i: 32}"))


def _grid(option: str, value: object) -> tuple[tuple[str, tuple[int, ...]], ...]:
    grids = []
    for index, shape in _items(option, value, "{i: (2, 3), k: 2}"):
        sides = shape if isinstance(shape, tuple | list) and shape else (shape,)
        grids.append((index_name(index, option), tuple(_count(option, side) for side in sides)))
    if math.prod(math.prod(sides) for _, sides in grids) > MAX_PROCESSORS:
        raise KernelError(f"the grids have more than {MAX_PROCESSORS} processors in all")
    return tuple(grids)


def _formats(option: str, value: object) -> tuple[tuple[str, Format], ...]:
    formats = []
    for name, format in _items(option, value, '{"A": CSC}'):
        if not isinstance(format, Format):
            raise KernelError(f"formats[{name!r}] must be a format without subscripts, such as CSC, not {format!r}")
        formats.append((str(name), format))
    return tuple(formats)


_CHECKS = {"loop_order": _loop_order, "tile": _tile, "grid": _grid, "formats": _formats}
