"""Running what is not compiled on real objects, after computing whatever it could overwrite."""

import collections
import functools
import math
import os
import sysconfig
import time
from collections.abc import Iterable, Mapping, Sequence
from types import BuiltinFunctionType, FunctionType

import numpy as np
import scipy.sparse as sp

from numsparse.kernel import Kernel
from numsparse.lazy.forms import NotCompiledError
from numsparse.lazy.kinds import ARRAYS, NUMBERS, Value
from numsparse.lazy.operations import READERS, RULES, Operation, name_of, perform
from numsparse.lazy.recording import current, real

_LIBRARIES = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")})
_INERT = NUMBERS | {str, bytes, type(None), type(...), slice, range}
CONTAINERS = frozenset((list, tuple, dict, set, frozenset, collections.deque))
_BUILT_IN = CONTAINERS | NUMBERS | {str, bytes, range}
# They write to no argument but `out`, and there is nothing in them for a kernel to do.
_TRIVIAL: set[object] = {
    *(len, isinstance, issubclass, type, id, range, slice, print, repr, str, format, divmod, round, enumerate, zip),
    *(functools.partial, hasattr, time.time, time.perf_counter, sp.issparse, sp.isspmatrix, sp.spdiags),
    *(getattr(np, name) for name in "zeros ones empty full zeros_like ones_like empty_like full_like arange".split()),
    *(getattr(np, name) for name in "eye linspace diff repeat flatnonzero nonzero ix_ shape ndim size finfo".split()),
    *(getattr(np, name) for name in "iinfo dtype result_type issubdtype isscalar iscomplexobj atleast_1d".split()),
    *(np.add.reduceat, np.atleast_2d, np.broadcast_to, "item", "tolist", "getformat", "get_shape"),
    *(function for function in vars(math).values() if callable(function)),
    *NUMBERS,
}
_RAISING = ("raise", "call", "log")


def is_library(function: FunctionType) -> bool:
    """Whether a function is neither the user's own, nor of the same package as the jitted one."""
    package = str(function.__module__).partition(".")[0]
    is_foreign = package != current.recording.package and _is_installed(function.__code__.co_filename)
    return is_foreign or package == "numsparse"


@functools.cache
def _is_installed(file: str) -> bool:
    return file.startswith((*_LIBRARIES, "<frozen")) or "site-packages" in file or "dist-packages" in file


def wants_float_errors(settings: Iterable[object]) -> bool:
    """Whether NumPy is to raise for an overflow or the like, which a kernel would not notice."""
    return any(setting in _RAISING for setting in settings if isinstance(setting, str))


def _arrays_in(values: Iterable[Value], found: list[Value]) -> bool:
    """Collect the arrays. False if there is also an object whose code might write to any other."""
    is_plain = True
    for value in values:
        cls = type(value)
        if cls in ARRAYS:
            found.append(value)
        elif cls is tuple or cls is list:
            is_plain &= len(value) < 100 and _arrays_in(value, found)
        elif cls not in _INERT:
            is_plain &= isinstance(value, type | np.dtype)
    return is_plain


def _only_reads(operation: Operation) -> bool:
    try:
        return operation in RULES or operation in _TRIVIAL or (operation in READERS and operation != "eliminate_zeros")
    except TypeError:  # it can't be hashed
        return False


def _reaches_only_arguments(operation: Operation) -> bool:
    if isinstance(operation, str | np.ufunc | Kernel) or type(getattr(operation, "__self__", None)) is np.ufunc:
        return True
    package = str(getattr(operation, "__module__", "")).partition(".")[0]
    is_function = type(operation) is BuiltinFunctionType or not hasattr(operation, "__self__")
    return is_function and package in ("numpy", "scipy", "builtins", "_operator")


def run_outside(
    operation: Operation, args: Sequence[Value], kwargs: Mapping[str, Value], cause: NotCompiledError | None = None
) -> Value:
    """`cause` is why a known operation is not compiled here; without a reason, it is not worth a line in `explain`."""
    recording = current.recording
    args = [real(value) for value in args]
    kwargs = {name: real(value) for name, value in kwargs.items()} if kwargs else kwargs
    if operation is np.errstate or operation is np.seterr:
        recording.is_stopped |= wants_float_errors([*args, *kwargs.values()])
    if recording.held or recording.strict or recording.log:
        _prepare(operation, args, kwargs, cause)
    return perform(operation, args, kwargs)


def _prepare(
    operation: Operation, args: Sequence[Value], kwargs: Mapping[str, Value], cause: NotCompiledError | None
) -> None:
    recording, arrays = current.recording, list[Value]()
    if type(getattr(operation, "__self__", None)) in _BUILT_IN and name_of(operation) != "sort":
        return  # such as `append`
    is_plain = _arrays_in([*args, *kwargs.values()], arrays)
    only_reads = _only_reads(operation) or isinstance(operation, Kernel)
    is_trivial = only_reads and (isinstance(operation, Kernel) or operation in _TRIVIAL)
    if cause is None and arrays and not is_trivial:
        cause = NotCompiledError("it is not among the operations that are understood")
    if cause and cause.reason and arrays:
        recording.runs_outside(name_of(operation), cause)
    # A known operation writes only to an `out`, which may come by position, or sorts a matrix in place.
    if is_trivial and "out" not in kwargs:
        return
    if not (is_plain and (only_reads or _reaches_only_arguments(operation))) or recording.is_stopped:
        recording.compute()
    elif not only_reads or "out" in kwargs or (cause and cause.reason and cause.is_gap):
        recording.before_write(arrays)
    else:
        recording.before_write([array for array in arrays if not getattr(array, "has_canonical_format", True)])
