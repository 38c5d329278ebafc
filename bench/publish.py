"""Putting figures between the marker comments of a page."""

import os
import platform
from collections.abc import Iterable
from pathlib import Path

import numba
import numpy as np
import scipy

from numsparse.runtime.compat import target_features

DOCS = Path(__file__).parents[1] / "docs"


def markdown_table(header: list[str], rows: Iterable[list[str]]) -> str:
    """The table as text. Each row is printed as soon as it is measured."""
    lines = []
    for part in ([header, ["---"] * len(header)], rows):
        for row in part:
            lines.append(f"| {' | '.join(row)} |\n")
            print(lines[-1], end="", flush=True)
    return "".join(lines)


def threads_text(count: int) -> str:
    return f"{count} thread{'s' * (count != 1)}"


_VECTORS = {"avx512f": "AVX-512", "avx2": "AVX2"}


def machine(threads: int) -> str:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    name = next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())
    vectors = next((f" ({own})" for flag, own in _VECTORS.items() if flag in target_features()), "")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    return (
        f"{name}{vectors} with {memory:.0f} GiB, {threads_text(threads)}; {platform.system()}, "
        f"Python {platform.python_version()}, NumPy {np.__version__}, SciPy {scipy.__version__}, "
        f"Numba {numba.__version__}."
    )


def with_part(page: Path, part: str, text: str) -> str:
    """The page's text, with new text between the markers of one part."""
    begin, end = f"<!-- {part} begin -->\n", f"<!-- {part} end -->\n"
    before, _, rest = page.read_text(encoding="utf-8").partition(begin)
    if end not in rest:
        raise ValueError(f"{page} lacks the lines {begin.strip()} and {end.strip()}")
    return before + begin + (f"\n{text}\n" if text else "") + rest[rest.index(end) :]


def publish(page: Path, part: str, text: str) -> None:
    page.write_text(with_part(page, part, text), encoding="utf-8")
