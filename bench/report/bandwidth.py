"""The machine's memory bandwidth, and how much of it SpMV and sum reach."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
import scipy.sparse as sp

from bench.contests import KERNELS
from bench.data import banded
from bench.jobs_measure import markdown_table
from bench.report.section import Section, Settings, on_threads, threads_text
from numsparse.tuning.timing import time_calls

_ENTRIES = 40_000_000  # half a gigabyte, far more than a processor's caches hold
_POOR_SHARE = 0.5


@numba.njit(parallel=True)
def _read(first: Any, second: Any) -> int:
    total = 0
    for n in numba.prange(len(first)):
        total += first[n] ^ second[n]
    return total


@numba.njit(parallel=True)
def _add(first: Any, second: Any, result: Any) -> None:
    for n in numba.prange(len(first)):
        result[n] = first[n] + second[n]


def _bytes(*values: Any) -> int:
    arrays = (array for v in values for array in ((v.data, v.indices, v.indptr) if sp.issparse(v) else (v,)))
    return sum(array.nbytes for array in arrays)


def measure(settings: Settings) -> Section:
    entries = _ENTRIES // (200 if settings.quick else 1)
    A, B = banded(entries), banded(entries, seed=1)
    x, first, second = np.ones(A.shape[1]), A.data.view(np.int64), B.data.view(np.int64)
    spmv, add = KERNELS["spmv"].numsparse(A, x), KERNELS["add"].numsparse(A, B)
    # Each kernel with the plain loop that limits it. Like a sum, the second pays for the first touch of its result.
    pairs = {
        "SpMV": (spmv, _bytes(A, x, spmv()), "read two arrays", lambda: _read(first, second), 2),
        "Sum": (
            add,
            _bytes(A, B, add()),
            "add two arrays into a new one",
            lambda: _add(first, second, np.empty_like(first)),
            3,
        ),
    }
    losses = []

    def rows() -> Iterator[list[str]]:
        for title, (kernel, moved, loop_title, loop, arrays) in pairs.items():
            loop()
            for count in settings.thread_counts:
                with on_threads(count):
                    ours, plain = time_calls([kernel, loop], settings.seconds)
                reached, limit = moved / ours.best / 1e9, arrays * first.nbytes / plain.best / 1e9
                share = f"{reached / limit:.0%}"
                if reached / limit < _POOR_SHARE:
                    losses.append(f"{title} on {threads_text(count)} reaches only {share} of the memory bandwidth.")
                yield [title, str(count), f"{reached:.1f}", loop_title, f"{limit:.1f}", share]

    table = markdown_table(["Kernel", "Threads", "GB/s", "Plain loop", "Its GB/s", "Share"], rows())
    return Section(f"{table}\nEach matrix has {entries:,} entries.\n", losses)
