"""Allocation that refuses, before anything is filled, what this machine or container can't hold."""

import contextlib
import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

_WORTH_CHECKING = 1 << 26  # bytes
_WIDEST = 16  # bytes in an element
_CGROUPS = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")
_MEMINFO = Path("/proc/meminfo")


def _table(path: Path) -> dict[str, int]:
    rows = (line.replace(":", " ").split() for line in path.read_text().splitlines())
    return {row[0]: int(row[1]) for row in rows if len(row) > 1}


def _container_headroom() -> Iterator[int]:
    for line in _OWN_CGROUPS.read_text().splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers:
            root, limit, usage, cached = _CGROUPS, "memory.max", "memory.current", ""
        elif "memory" in controllers.split(","):
            root, limit, usage, cached = _CGROUPS / "memory", "memory.limit_in_bytes", "memory.usage_in_bytes", "total_"
        else:
            continue
        own = root / group.lstrip("/")
        for folder in (own, *own.parents):
            with contextlib.suppress(OSError, ValueError):
                if folder.is_relative_to(root):
                    free = int((folder / limit).read_text()) - int((folder / usage).read_text())
                    stat = _table(folder / "memory.stat")
                    yield free + stat.get(f"{cached}inactive_file", 0) + stat.get(f"{cached}active_file", 0)


def available_bytes() -> float:
    """Memory that can still be had, counting container limits; unbounded where the system doesn't tell."""
    limits: list[float] = [math.inf]
    with contextlib.suppress(OSError, ValueError, KeyError):
        system = _table(_MEMINFO)
        limits.append(1024 * (system["MemAvailable"] + system.get("SwapFree", 0)))
    with contextlib.suppress(OSError, ValueError):
        limits.extend(_container_headroom())
    return max(min(limits), 0)


@functools.cache
def memory_ceiling() -> int:
    """Physical memory in bytes, or a number too large to matter where the system doesn't tell."""
    with contextlib.suppress(AttributeError, ValueError, OSError):
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return 1 << 50


def in_bytes(count: float) -> str:
    units = ("B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB")
    power = next((n for n in range(len(units)) if count < 1000 * 1024**n), len(units) - 1)
    return f"{count / 1024**power:.3g} {units[power]}"


def require(count: float | np.integer, bytes_each: float) -> None:
    """Raise MemoryError unless `count` elements fit."""
    if count * bytes_each >= _WORTH_CHECKING:
        needed, available = count * bytes_each, min(available_bytes(), 2**62)
        if needed > available:
            raise MemoryError(f"{count:,} elements need {in_bytes(needed)}, but {in_bytes(available)} are available")


def taken(array: np.ndarray, positions: np.ndarray) -> np.ndarray:
    """`array[positions]`, if it fits."""
    require(len(positions), array.itemsize)
    return array[positions]


def copied(array: np.ndarray, dtype: DTypeLike | None = None) -> np.ndarray:
    """A contiguous copy, if it fits."""
    require(array.size, np.dtype(dtype or array.dtype).itemsize)
    return array.astype(dtype or array.dtype, order="C")


def empty(count: int, dtype: DTypeLike) -> np.ndarray:
    """`np.empty`, if it fits. Aligning a result to 64 bytes doesn't make SpMM faster."""
    if count * _WIDEST >= _WORTH_CHECKING:
        require(count, np.dtype(dtype).itemsize)
    return np.empty(count, dtype)


def zeros(count: int, dtype: DTypeLike, beside: int = 0) -> np.ndarray:
    """`np.zeros`, if it fits `beside` as many more elements."""
    if count * _WIDEST >= _WORTH_CHECKING:
        require(count + beside, np.dtype(dtype).itemsize)
    return np.zeros(count, dtype)


def minus_ones(count: int, dtype: DTypeLike) -> np.ndarray:
    """A table of positions in which none is set."""
    table = empty(count, dtype)
    table.fill(-1)
    return table


def padded(count: int) -> int:
    """The room for one worker's `count` elements, such that no two workers share a cache line."""
    return (count + 127) // 64 * 64
