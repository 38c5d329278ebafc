"""Show a kernel and its generated loop, then check and time a few kernels beside SciPy."""

import argparse
import functools
import inspect
import os
import sys
import textwrap
from collections.abc import Sequence

import numpy as np
import scipy.sparse as sp

import numsparse as ns
from numsparse.runtime.threads.count import thread_count
from numsparse.tuning.agreement import difference
from numsparse.tuning.examples import Example, examples_for
from numsparse.tuning.progress import progress_bar
from numsparse.tuning.tables import text_table
from numsparse.tuning.timing import show_seconds, time_calls

_ROWS, _PER_ROW, _REACH = 50_000, 16, 500
_FEW_CELLS = 1 << 20


def _generated() -> sp.coo_array:
    rng = np.random.default_rng(0)
    rows = rng.integers(0, _ROWS, _ROWS * _PER_ROW, dtype=np.int32)
    columns = (rows + rng.integers(-_REACH, _REACH, len(rows), dtype=np.int32)) % _ROWS
    return sp.coo_array((rng.random(len(rows)), (rows, columns)), shape=(_ROWS, _ROWS)).tocsr().tocoo()


def _compacted(data: sp.coo_array) -> sp.coo_array:
    """Without the unused coordinates of any axis too long for a dense vector."""
    coords, shape = list(data.coords), list(data.shape)
    for axis, length in enumerate(data.shape):
        if length > 2 * data.nnz + _FEW_CELLS:
            used, coords[axis] = np.unique(coords[axis], return_inverse=True)
            shape[axis] = len(used)
    return sp.coo_array((data.data, tuple(coords)), shape=tuple(shape))


def _shape(data: sp.coo_array) -> str:
    return " x ".join(f"{length:,}" for length in data.shape)


def _load(file: str | None) -> sp.coo_array:
    whole = _generated() if file is None else sp.coo_array(ns.read(file))
    print(f"{file or 'A generated matrix'}: shape {_shape(whole)}, {whole.nnz:,} stored entries, {whole.dtype}")
    data = _compacted(whole)
    if data.shape != whole.shape:
        print(f"Dense operands of that shape would be too large. Without unused coordinates, it is {_shape(data)}.")
    return data


def _show(example: Example) -> None:
    written = "@sparse_kernel\n" + textwrap.dedent(inspect.getsource(example.function))
    bodies = ns.sparse_kernel(example.function).variant_for(*example.arguments)[0].source.bodies.values()
    for heading, code in (("This kernel:", written), ("becomes this loop, which Numba compiles:", "\n\n".join(bodies))):
        print(f"\n{heading}\n\n{textwrap.indent(code.strip(), '    ')}", flush=True)


def _race(examples: Sequence[Example]) -> list[str]:
    """Print the table, and return how results differ."""
    cells, faults = [["kernel", "numsparse", "SciPy", "speed-up", "result"]], []
    with progress_bar(len(examples)) as show, np.errstate(all="ignore"):
        for done, example in enumerate(examples):
            show(done, f"compiling and timing {example.title}")
            call = functools.partial(ns.sparse_kernel(example.function), *example.arguments)
            if wrong := difference(call(), example.scipy()):
                faults.append(f"{example.title} differs from SciPy: {wrong}")
            ours, theirs = (timing.best for timing in time_calls([call, example.scipy]))
            times = [show_seconds(ours), show_seconds(theirs), f"{theirs / ours:.1f}x"]
            cells.append([example.title, *times, "DIFFERS" if wrong else "agrees"])
    print(f"\nThe best time of a whole call (threads: {thread_count()}):\n\n{text_table(cells, '<>>><')}", flush=True)
    return faults


def _one_line(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename is not None:
        return f"{error.filename}: {error.strerror}"
    return error.message if isinstance(error, ns.KernelError) else str(error) or type(error).__name__


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m numsparse", description=__doc__)
    about = "a Matrix Market or FROSTT file, plain or compressed; without one, a matrix is generated"
    parser.add_argument("file", nargs="?", metavar="FILE", help=about)
    parser.add_argument("--version", action="version", version=f"numsparse {ns.__version__}")
    file = parser.parse_args(arguments).file
    try:
        examples = examples_for(_load(file))
        _show(examples[0])
        faults = _race(examples)
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        # The reader has gone, as `head` does. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except (OSError, ValueError, TypeError, MemoryError, ns.KernelError) as error:
        faults = [_one_line(error)]
    if faults:
        print("numsparse: " + " ".join("; ".join(faults).splitlines()), file=sys.stderr)
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
