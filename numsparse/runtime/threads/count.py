"""How many threads a call may use."""

import contextlib
import threading
from collections.abc import Iterator

from numsparse.runtime.compat import known_thread_count
from numsparse.runtime.threads.numba_threads import start_numba_threads

_local = threading.local()


def thread_count() -> int:
    """What `numba.get_num_threads` says, unless this thread is `single_threaded`."""
    return 1 if getattr(_local, "serial", False) else known_thread_count() or start_numba_threads()


@contextlib.contextmanager
def single_threaded() -> Iterator[None]:
    """Keep this thread's calls off the pool, for callers that are themselves one of many workers."""
    before = getattr(_local, "serial", False)
    _local.serial = True
    try:
        yield
    finally:
        _local.serial = before
