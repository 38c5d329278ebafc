"""How many threads a call may use, and for how long."""

import contextlib
import math
import threading
from collections.abc import Iterator

from numsparse.runtime.compat import known_thread_count
from numsparse.runtime.threads.numba_threads import start_numba_threads


class _Limits(threading.local):
    is_serial = False  # for callers that are themselves one of many workers
    seconds_left = math.inf  # once long calls have used these, they raise TimeoutError between batches
    openmp_threads = 0  # those of the library that is calling, on which a team runs if they are enough


limits = _Limits()


def thread_count() -> int:
    """What `numba.get_num_threads` says, unless this thread's calls are serial."""
    return 1 if limits.is_serial else known_thread_count() or start_numba_threads()


@contextlib.contextmanager
def setting(name: str, value: float) -> Iterator[None]:
    """Change one of this thread's `limits` for a while."""
    before = getattr(limits, name)
    setattr(limits, name, value)
    try:
        yield
    finally:
        setattr(limits, name, before)
