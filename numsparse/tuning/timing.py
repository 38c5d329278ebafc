"""Timing several calls side by side."""

from __future__ import annotations

import math
import statistics
import time
from collections.abc import Callable, Sequence
from typing import NamedTuple

_BATCH_SECONDS = 1e-4  # shorter calls are timed in batches, so that the clock's own cost vanishes
_PATIENCE = 10  # a slow call sits out later rounds once it has used this many times its share


class Timing(NamedTuple):
    """The seconds of one call: the best, and the median and upper quartile, which show the spread."""

    best: float
    median: float
    upper: float

    @staticmethod
    def of(samples: Sequence[float]) -> Timing:
        ordered = sorted(samples)
        return Timing(ordered[0], statistics.median(ordered), ordered[3 * len(ordered) // 4])


def _sample(call: Callable[[], object], seconds: float) -> list[float]:
    samples, batch, stop = [], 1, time.perf_counter() + seconds
    while True:
        started = time.perf_counter()
        for _ in range(batch):
            call()
        ended = time.perf_counter()
        samples.append(max(ended - started, 1e-9) / batch)
        if ended >= stop:
            return samples
        batch = math.ceil(_BATCH_SECONDS / samples[-1])


def time_calls(calls: Sequence[Callable[[], object]], seconds: float = 0.1, rounds: int = 5) -> list[Timing]:
    """Time each call for about `seconds`. They take turns, so that a busy moment of the machine hits them all."""
    samples: list[list[float]] = [[] for _ in calls]
    spent = [0.0] * len(calls)
    for _ in range(rounds):
        for number, call in enumerate(calls):
            if spent[number] < _PATIENCE * seconds:
                started = time.perf_counter()
                samples[number] += _sample(call, seconds / rounds)
                spent[number] += time.perf_counter() - started
    return [Timing.of(own) for own in samples]


def show_seconds(seconds: float) -> str:
    """A duration in three digits, with a unit that suits it."""
    if not math.isfinite(seconds):
        return ""
    scale, unit = next((pair for pair in ((1, "s"), (1e3, "ms")) if seconds * pair[0] >= 0.9995), (1e6, "us"))
    return f"{seconds:,.0f} s" if seconds >= 100 else f"{seconds * scale:.3g} {unit}"
