"""`foreach`: a Numba function called for each stored entry."""

import functools
import inspect
from collections.abc import Callable

import numba
import numpy as np

from numsparse.errors import KernelError, Location
from numsparse.runtime.compat import Dispatcher
from numsparse.storage.checking import canonical
from numsparse.storage.packed import dense_array, entries
from numsparse.storage.tensor import as_packed_view

_BATCH = 1 << 22  # Python sees Ctrl-C between batches


def _visit(function: Callable[..., object], columns: tuple[np.ndarray, ...], extra: tuple[object, ...]) -> None:
    for entry in zip(*columns):  # noqa: B905  (Numba's zip has no `strict`)
        function(*entry, *extra)


@functools.cache
def _visitor(rank: int, dtype: np.dtype) -> Dispatcher:
    """Coordinates of any width become int64."""
    entry = numba.types.Tuple((*[numba.int64] * rank, numba.from_dtype(dtype)))
    return numba.njit(_visit, nogil=True, locals={"entry": entry})


def foreach(function: Callable[..., object], tensor: object, *args: object) -> None:
    """Call the Numba function `function(*coordinates, value, *args)` for each stored entry, in storage order."""
    if not (numba.extending.is_jitted(function) or inspect.isfunction(function)):
        raise TypeError(f"foreach takes a Numba or Python function first, but was given {function!r:.60}")
    held = canonical(as_packed_view(tensor, "the tensor"), "the tensor")
    if held.format.is_dense:
        values = dense_array(held).ravel()
        coords = [axis.ravel() for axis in np.indices(held.shape)]
    else:
        coords, values = entries(held)
    jitted: Dispatcher = function if numba.extending.is_jitted(function) else numba.njit(function)
    try:
        for start in range(0, len(values), _BATCH):
            batch = tuple(column[start : start + _BATCH] for column in (*coords, values))
            _visitor(len(coords), values.dtype)(jitted, batch, args)
    except numba.NumbaError as error:
        code = jitted.py_func.__code__
        lines = (line.strip() for line in str(error).splitlines())
        cause = next((line for line in lines if line and not line.startswith("Failed in")), "")
        raise KernelError(
            f"Numba can't compile {jitted.__name__} for {len(coords)} coordinates, a {values.dtype} value and "
            f"{len(args)} more arguments: {cause}",
            Location(code.co_filename, code.co_firstlineno),
        ) from None
