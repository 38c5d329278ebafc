"""Running a script in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

TESTS = Path(__file__).parents[1]
SKIP = 77  # the exit status of a script that cannot run here


def script_process(folder, script, **environment):
    """Start a script from a file, as spawn needs."""
    path = folder / f"script{len(list(folder.glob('*.py')))}.py"
    path.write_text(script)
    environment = os.environ | {"NUMBA_NUM_THREADS": "2"} | environment
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    return subprocess.Popen([sys.executable, path], env=environment, **pipes)


def output_of(process, seconds=300):
    try:
        output, errors = process.communicate(timeout=seconds)
    finally:
        process.kill()
    if process.returncode == SKIP:
        pytest.skip(output.strip())
    assert process.returncode == 0, errors
    return output.strip()
