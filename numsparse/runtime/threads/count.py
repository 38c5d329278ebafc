"""How many threads a call may use."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

from numsparse.runtime.threads.numba_threads import numba_thread_count

_local = threading.local()


def thread_count() -> int:
    return 1 if getattr(_local, "serial", False) else numba_thread_count()


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Keep this thread's calls off the pool, for callers that are themselves one of many workers."""
    before = getattr(_local, "serial", False)
    _local.serial = True
    try:
        yield
    finally:
        _local.serial = before
