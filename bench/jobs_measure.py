"""Measuring whole calls, and putting a table of the figures into a page of the manual."""

import platform
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

import numba
import numpy as np
import scipy
import scipy.sparse as sp

from numsparse.runtime.spares import drop_spares

DOCS = Path(__file__).parent.parent / "docs"
BEGIN, END = "<!-- measurements begin -->\n", "<!-- measurements end -->\n"
ROUNDS = 3


def assert_agree(found: Any, expected: Any, what: str) -> None:
    if isinstance(expected, tuple):
        for pair in zip(found, expected, strict=True):
            assert_agree(*pair, what)
    elif sp.issparse(expected):
        assert abs(found - expected).max() <= 1e-9 * abs(expected).max(), f"{what} disagrees with SciPy"
    else:
        dense = found.toarray() if sp.issparse(found) else found
        np.testing.assert_allclose(dense, expected, rtol=1e-6, atol=1e-9, err_msg=f"{what} disagrees with SciPy")


def best_seconds(calls: Mapping[str, Callable[[], Any]], budget: float) -> dict[str, float]:
    """The shortest time of each call. They take turns, so that a slow spell of the machine hits all of them."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(ROUNDS):
        for name, call in calls.items():
            deadline = time.perf_counter() + budget / ROUNDS / len(calls)
            while True:
                start = time.perf_counter()
                call()
                stop = time.perf_counter()
                best[name] = min(best[name], stop - start)
                if stop > deadline:
                    break
    return best


def peak_bytes(call: Callable[[], Any]) -> int:
    """The most that a call holds at once, with its result. Unlike `tracemalloc`, memray sees what C++ allocates."""
    import memray  # only this measurement needs it

    drop_spares()  # buffers kept from an earlier call would be used unseen
    with tempfile.TemporaryDirectory() as folder:
        record = Path(folder, "allocations")
        with memray.Tracker(record):
            call()
        with memray.FileReader(record) as reader:
            return reader.metadata.peak_memory


def markdown_table(header: list[str], rows: Iterable[list[str]]) -> str:
    """The table as text. Each row is printed as soon as it is measured."""
    lines = []
    for part in ([header, ["---"] * len(header)], rows):
        for row in part:
            lines.append(f"| {' | '.join(row)} |\n")
            print(lines[-1], end="", flush=True)
    return "".join(lines)


def _processor() -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())


def publish(page: str, table: str) -> None:
    """Replace what stands between the page's markers."""
    before, rest = (DOCS / page).read_text().split(BEGIN)
    setting = (
        f"{_processor()}, {numba.get_num_threads()} threads; Python {platform.python_version()}, "
        f"NumPy {np.__version__}, SciPy {scipy.__version__}, Numba {numba.__version__}."
    )
    (DOCS / page).write_text(f"{before}{BEGIN}\n{table}\n{setting}\n\n{rest[rest.index(END) :]}")
