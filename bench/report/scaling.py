"""Time and peak memory as the matrices grow tenfold, and tenfold again."""

from __future__ import annotations

import itertools
import resource
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from bench.contests import KERNELS, WIDTH
from bench.data import banded
from bench.isolated import isolated
from bench.jobs_measure import markdown_table, peak_bytes
from bench.report.section import Section, Settings, on_threads, threads_text
from numsparse.tuning.agreement import difference
from numsparse.tuning.timing import show_seconds, time_calls

_SIZES = (1_000_000, 10_000_000, 100_000_000)
_NAMES = ("spmv", "spmm", "add", "multiply")
_MOST_GROWTH = 15
_CHECKED_ROWS = 1000


def _second_operand(name: str, A: Any) -> Any:
    if name in ("spmv", "spmm"):
        return np.random.default_rng(0).random((A.shape[1], WIDTH) if name == "spmm" else A.shape[1])
    other = banded(A.nnz, seed=1)
    other.data = A.data  # the largest size would not fit the memory limit otherwise
    return other


def _check_last_rows(name: str, A: Any, other: Any) -> None:
    """SciPy's whole result would take as long as all the rest."""
    contest, rows = KERNELS[name], slice(-_CHECKED_ROWS, None)
    expected = contest.scipy(A[rows], other[rows] if other.shape == A.shape else other)()
    if wrong := difference(contest.kernel(A, other)[rows], expected):
        raise RuntimeError(f"{contest.title} differs from SciPy: {wrong}")


def time_size(entries: int, settings: Settings) -> Iterator[Any]:
    """For each kernel, its seconds by thread count and its peak bytes; at the end, the process's own peak."""
    A = banded(entries)
    for name in _NAMES:
        other = _second_operand(name, A)
        _check_last_rows(name, A, other)
        call, seconds = KERNELS[name].numsparse(A, other), {}
        for count in settings.thread_counts:
            with on_threads(count):
                seconds[count] = time_calls([call], settings.seconds, rounds=3)[0].best
        yield seconds, peak_bytes(call)
        del other, call
    yield resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def measure(settings: Settings) -> Section:
    sizes = [size // (200 if settings.quick else 1) for size in _SIZES]
    found, rows, losses, notes = {}, [], [], []
    for size in sizes:
        print(f"timing {size:,} entries", file=sys.stderr, flush=True)
        results, failure = isolated(time_size, size, settings, threads=settings.threads)
        found[size] = dict(zip(_NAMES, results, strict=False))
        if failure:
            losses.append(f"The run on {size:,} entries stopped early: {failure}.")
        else:
            notes.append(f"{results[-1] / 2**30:.1f} GiB for {size:,} entries")
    for name, (smaller, size) in itertools.product(_NAMES, itertools.pairwise([None, *sizes])):
        if name in found[size]:
            (seconds, peak), before = found[size][name], found.get(smaller, {}).get(name)
            title, cells = KERNELS[name].title, []
            for count, own in seconds.items():
                growth = before and own / before[0][count]
                cells.append(show_seconds(own) + (f" ({growth:.1f}x)" if growth else ""))
                if growth and growth > _MOST_GROWTH:
                    losses.append(
                        f"{title} on {threads_text(count)} takes {growth:.0f} times as long on {size:,} entries as on "
                        f"{smaller:,}; the target is at most {_MOST_GROWTH}."
                    )
            rows.append([title, f"{size:,}", *cells, f"{peak / 2**20:,.1f}", f"{peak / size:.1f}"])
    header = ["Kernel", "Entries", *map(threads_text, settings.thread_counts), "Peak, MiB", "Bytes per entry"]
    return Section(f"{markdown_table(header, rows)}\nThe whole process held at most {', '.join(notes)}.\n", losses)
