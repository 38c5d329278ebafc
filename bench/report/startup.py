"""What decoration and the first call cost, with an empty disk cache and with a full one."""

from __future__ import annotations

import shutil
import time
from collections.abc import Iterator
from pathlib import Path

import numsparse as ns
from bench.contests import KERNELS
from bench.isolated import all_of
from bench.jobs_measure import markdown_table
from bench.report.section import Section, Settings
from numsparse.tuning.timing import show_seconds

_COLUMNS = ("Decoration", "First call, empty cache", "First call, from the disk cache")
# In seconds, for SpMV, which is the first kernel of its process, and for the others.
_SPMV_TARGETS, _OTHER_TARGETS = (0.02, 1.5, 0.3), (0.02, 4.0, 0.01)


def time_first_calls(names: list[str], settings: Settings) -> Iterator[tuple[float, float]]:
    """For each kernel, the seconds of decoration, and how much longer the first call takes than the second."""
    for contest in (KERNELS[name] for name in names):
        arguments = contest.arguments(contest.operands(settings.data.load(contest.data[-1])))
        started = time.perf_counter()
        kernel = ns.sparse_kernel(contest.function)
        decorated = time.perf_counter()
        kernel(*arguments)
        called = time.perf_counter()
        kernel(*arguments)
        yield decorated - started, max((called - decorated) - (time.perf_counter() - called), 0)


def measure(settings: Settings) -> Section:
    names, scratch = list(KERNELS)[: 2 if settings.quick else None], settings.data.scratch

    def in_new_process(names: list[str], cache: Path) -> list[tuple[float, float]]:
        environment = {"NUMSPARSE_CACHE_DIR": str(cache)}
        return all_of(time_first_calls, names, settings, threads=settings.threads, environment=environment)

    cold, rows, losses = [], [], []
    for name in names:
        settings.data.load(KERNELS[name].data[-1])
        cold += in_new_process([name], scratch / f"cache-{name}")
        shutil.copytree(scratch / f"cache-{name}", scratch / "cache", dirs_exist_ok=True)
    for name, (_, compiling), (decoration, loading) in zip(
        names, cold, in_new_process(names, scratch / "cache"), strict=True
    ):
        title, figures = KERNELS[name].title, (decoration, compiling, loading)
        rows.append([title, *map(show_seconds, figures)])
        triples = zip(_COLUMNS, figures, _SPMV_TARGETS if name == "spmv" else _OTHER_TARGETS, strict=True)
        losses += [
            f"{title}: {column.lower()}: {show_seconds(seconds)}; the target is {show_seconds(target)}."
            for column, seconds, target in triples
            if seconds > target
        ]
    return Section(markdown_table(["Kernel", *_COLUMNS], rows), losses)
