"""Running a generator of measurements in a process of its own, with limits on time and memory."""

from __future__ import annotations

import os
import pickle
import resource
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import TypeVar

T = TypeVar("T")
MEMORY_LIMIT = 8 << 30
_POOLS = ("NUMBA_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def isolated(
    generator: Callable[..., Iterator[T]],
    *args: object,
    threads: int,
    step_limit: int = 60,
    environment: Mapping[str, str] | None = None,
) -> tuple[list[T], str | None]:
    """What `generator(*args)` yields, and why it stopped early, if it did. Each step gets `step_limit` seconds."""
    variables = {**os.environ, **dict.fromkeys(_POOLS, str(threads)), **(environment or {})}
    with tempfile.TemporaryDirectory() as folder:
        log = Path(folder, "yielded")
        log.touch()
        ended = subprocess.run(
            [sys.executable, "-m", __name__, str(log), str(step_limit)],
            input=pickle.dumps((generator, args)),
            capture_output=True,
            cwd=Path(__file__).parent.parent,
            env=variables,
        )
        found = []
        with log.open("rb") as file:
            while file.peek():
                found.append(pickle.load(file))
    if ended.returncode == -signal.SIGALRM:
        return found, f"over {step_limit} s"
    last_words = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2][:200]
    return found, (last_words or f"exit status {ended.returncode}") if ended.returncode else None


def _serve(log: str, step_limit: int) -> None:
    if sys.platform == "linux":  # elsewhere this limit leaves mapped memory out
        hard = resource.getrlimit(resource.RLIMIT_DATA)[1]
        resource.setrlimit(resource.RLIMIT_DATA, (min(MEMORY_LIMIT, hard) if hard > 0 else MEMORY_LIMIT, hard))
    signal.alarm(step_limit)  # with no handler it ends the process, even inside a library's own code
    generator, args = pickle.load(sys.stdin.buffer)
    with open(log, "ab", buffering=0) as file:
        for item in generator(*args):
            file.write(pickle.dumps(item))
            signal.alarm(step_limit)


if __name__ == "__main__":
    _serve(sys.argv[1], int(sys.argv[2]))
