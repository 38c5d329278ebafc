"""What a case is, and how it is checked, timed and weighed."""

from __future__ import annotations

import contextlib
import functools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, TypeVar

import numba

import numsparse as ns
from bench.data import Data
from numsparse.runtime.spares import drop_spares
from numsparse.tuning.agreement import difference
from numsparse.tuning.timing import Timing, time_calls

T = TypeVar("T")
OURS, SCIPY = "numsparse", "SciPy"


def unchanged(value: T) -> T:
    return value


class Way(NamedTuple):
    """How one contender does a case. Each operand is converted, and the result unpacked, outside the clock."""

    run: Callable[..., object]
    convert: Callable[..., object] = unchanged
    unpack: Callable[..., object] = unchanged


@dataclass(frozen=True, eq=False)
class Case:
    """`operands` makes the arguments from the data named `source`. Results are compared through their `digest`."""

    section: str
    title: str
    source: str
    operands: Callable[..., tuple[object, ...]]
    ways: Mapping[str, Way]
    digest: Callable[..., object] = unchanged
    target: float | None = None  # a multiple of SciPy's speed
    beside: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext
    rival: str = SCIPY  # the library that takes SciPy's turn

    def calls(self, data: Data) -> dict[str, functools.partial[object]]:
        """Each contender's call, ready to run."""
        operands = self.operands(data.load(self.source))
        return {name: functools.partial(way.run, *map(way.convert, operands)) for name, way in self.ways.items()}

    def check(self, calls: Mapping[str, Callable[[], object]], names: Iterable[str]) -> None:
        """Hold the results of some contenders against SciPy's. This also compiles their kernels."""
        expected = self.digest(self.ways[SCIPY].unpack(calls[SCIPY]()))
        for name in (name for name in names if name != SCIPY and name in self.ways):
            found = self.digest(self.ways[name].unpack(calls[name]()))
            check(found, expected, f"{self.title} on {self.source} by {name}")


def check(found: object, expected: object, what: str) -> None:
    if wrong := difference(found, expected):
        raise RuntimeError(f"{what} differs from SciPy: {wrong}")


@dataclass(frozen=True)
class Settings:
    """A `quick` run only shows that all works: small data, one matrix for each kernel, and hardly any timing."""

    data: Data
    threads: int
    quick: bool = False

    @property
    def thread_counts(self) -> list[int]:
        return sorted({1, self.threads})

    def seconds(self, wanted: float) -> float:
        return 0.005 if self.quick else wanted

    def time(
        self,
        case: Case,
        calls: Mapping[str, Callable[[], object]],
        *names: str,
        threads: int | None = None,
        seconds: float = 0.12,
    ) -> dict[str, Timing]:
        """Check the named calls, or all, and time them in turns, each for about `seconds`."""
        names = names or tuple(calls)
        with on_threads(threads or self.threads):
            case.check(calls, names)
            with case.beside():
                timings = time_calls([calls[name] for name in names], self.seconds(seconds))
        return dict(zip(names, timings, strict=True))


def seconds_once(function: Callable[..., T], *arguments: object) -> tuple[T, float]:
    """The result and the time of a call that can't be repeated."""
    started = time.perf_counter()
    return function(*arguments), time.perf_counter() - started


def first_calls(*calls: tuple[Callable[..., object], tuple[object, ...]]) -> Iterator[tuple[float, float]]:
    """For each function, the seconds of decoration, and how much longer the first call takes than the second."""
    for function, arguments in calls:
        kernel, decoration = seconds_once(ns.sparse_kernel, function)
        first, second = (seconds_once(kernel, *arguments)[1] for _ in range(2))
        yield decoration, max(first - second, 0)


def peak_bytes(call: Callable[[], object]) -> int:
    """The most that a call holds at once, with its result. Unlike `tracemalloc`, memray sees what C++ allocates."""
    import memray  # only this measurement needs it

    drop_spares()  # buffers kept from an earlier call would be used unseen
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "allocations")
        with memray.Tracker(record):
            call()
        with memray.FileReader(record) as reader:
            return reader.metadata.peak_memory


@contextlib.contextmanager
def on_threads(count: int) -> Iterator[None]:
    before = numba.get_num_threads()
    numba.set_num_threads(count)
    try:
        yield
    finally:
        numba.set_num_threads(before)


@contextlib.contextmanager
def busy_process() -> Iterator[None]:
    """Another process computes meanwhile. It stops by itself if this one is killed."""
    program = f"import os\nprint(flush=True)\nwhile os.getppid() == {os.getpid()}: sum(range(10**6))"
    with subprocess.Popen([sys.executable, "-c", program], stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield
        finally:
            process.kill()
