"""The quick share of `size_sweep.py`, in a process of its own, since an overrun kills it."""

import signal
import subprocess
import sys

import pytest
from support.scripts import TESTS

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="guard pages need mprotect")


def python(*arguments):
    return subprocess.run([sys.executable, *arguments], cwd=TESTS, capture_output=True, text=True)


def test_sizes_on_both_sides_of_each_threshold():
    done = python("size_sweep.py", "--quick")
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr[-3000:]


def test_a_read_past_a_guarded_array_is_fatal():
    script = (
        "import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0)); from support.guard_pages import *\n"
        "longer = np.lib.stride_tricks.as_strided(guarded(np.ones(5)), (6,))\n"
        "print(longer[4], flush=True); print(longer[5])"
    )
    done = python("-c", script)
    assert done.stdout == "1.0\n" and -done.returncode in (signal.SIGSEGV, signal.SIGBUS)
