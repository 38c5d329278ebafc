"""`foreach`: a Numba function called for each stored entry."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import numba
import numpy as np

from numsparse.errors import KernelError, Location
from numsparse.storage.checking import canonical
from numsparse.storage.packed import dense_array, entries
from numsparse.storage.tensor import as_packed_view

_BATCH = 1 << 22  # Python sees Ctrl-C between batches


@functools.cache
def _visitor(rank: int) -> Any:
    columns = "".join(f"c{axis}, " for axis in range(rank))
    coordinates = "".join(f"np.int64(c{axis}[p]), " for axis in range(rank))
    namespace = {"np": np}
    exec(
        f"def visit(function, start, stop, {columns}values, extra):\n"
        f"    for p in range(start, stop):\n"
        f"        function({coordinates}values[p], *extra)",
        namespace,
    )
    return numba.njit(nogil=True)(namespace["visit"])


def foreach(function: Any, tensor: Any, *args: Any) -> None:
    """Call the Numba function `function(*coordinates, value, *args)` for each stored entry, in storage order."""
    if not (numba.extending.is_jitted(function) or inspect.isfunction(function)):
        raise TypeError(f"foreach takes a Numba or Python function first, but was given {function!r:.60}")
    held = canonical(as_packed_view(tensor, "the tensor"), "the tensor")
    if held.format.is_dense:
        values = dense_array(held).ravel()
        coords = [axis.ravel() for axis in np.indices(held.shape)]
    else:
        coords, values = entries(held)
    jitted = function if numba.extending.is_jitted(function) else numba.njit(function)
    try:
        for start in range(0, len(values), _BATCH):
            _visitor(len(coords))(jitted, start, min(start + _BATCH, len(values)), *coords, values, args)
    except numba.NumbaError as error:
        code = jitted.py_func.__code__
        lines = (line.strip() for line in str(error).splitlines())
        cause = next((line for line in lines if line and not line.startswith("Failed in")), "")
        raise KernelError(
            f"Numba can't compile {jitted.__name__} for {len(coords)} coordinates, a {values.dtype} value and "
            f"{len(args)} more arguments: {cause}",
            Location(code.co_filename, code.co_firstlineno),
        ) from None
