"""Running what is not compiled on real objects, after computing whatever it could overwrite."""

import functools
import math
import os
import sysconfig
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import BuiltinFunctionType, FunctionType

import numpy as np
import scipy.sparse as sp

from numsparse.kernel import Kernel
from numsparse.lazy.forms import NoGainError, NotCompiledError
from numsparse.lazy.kinds import ARRAYS, BUILT_IN, CONTAINERS, INERT, NUMBERS, Value, kind_of
from numsparse.lazy.operations import attempt
from numsparse.lazy.recording import current, real
from numsparse.lazy.tables import WRITERS, Deferred, Operation, has_out, is_known, name_of

Call = Callable[[], Value]

_LIBRARIES = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "purelib", "platlib")})
# They don't look into their arguments.
_BLIND = {isinstance, issubclass, type, id, functools.partial, sp.issparse, sp.isspmatrix}
_BLIND |= {np.errstate.__enter__, np.errstate.__exit__}
# They write to no argument but `out`, and there is nothing in them for a kernel to do.
_TRIVIAL: set[object] = {
    *(len, range, slice, print, repr, str, format, divmod, round, enumerate, zip),
    *(hasattr, time.time, time.perf_counter, sp.spdiags),
    *(getattr(np, name) for name in "zeros ones empty full zeros_like ones_like empty_like full_like arange".split()),
    *(getattr(np, name) for name in "eye linspace diff repeat flatnonzero nonzero ix_ shape ndim size finfo".split()),
    *(getattr(np, name) for name in "iinfo dtype result_type issubdtype isscalar iscomplexobj atleast_1d".split()),
    *(np.add.reduceat, np.atleast_2d, np.broadcast_to, "item", "tolist", "getformat", "get_shape"),
    *(function for function in vars(math).values() if callable(function)),
    *NUMBERS,
}
_OWNERS = BUILT_IN - {type(None)}  # of methods such as `append`
_RAISING = ("raise", "call", "log")
_STOPPED = NoGainError()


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
        elif cls not in BUILT_IN or cls in CONTAINERS:
            is_plain &= isinstance(value, type | np.dtype)
    return is_plain


def _reaches_only_arguments(operation: Operation) -> bool:
    if isinstance(operation, str | np.ufunc | Kernel) or type(getattr(operation, "__self__", None)) is np.ufunc:
        return True
    package = str(getattr(operation, "__module__", "")).partition(".")[0]
    is_function = type(operation) is BuiltinFunctionType or not hasattr(operation, "__self__")
    return is_function and package in ("numpy", "scipy", "builtins", "_operator")


def _is_inert(value: Value) -> bool:
    return type(value) in INERT or isinstance(value, type | np.dtype)


def inspected(value: Value) -> Value:
    """The real value, for an instruction that may call its special methods."""
    if type(value) not in INERT and not _is_inert(value := real(value)):
        current.recording.compute()
    return value


def attempted(operation: Operation, args: Sequence[Value], kwargs: Mapping[str, Value], is_literal: bool) -> Call:
    """A function that gives the result of a known operation: what was recorded, or else what it gives outside."""
    cause: NotCompiledError = _STOPPED
    if not current.recording.is_stopped:
        try:
            found = attempt(operation, args, kwargs, is_literal)
            return found.call if type(found) is Deferred else [found].pop
        except NotCompiledError as refusal:
            cause = refusal.with_traceback(None)
    return prepared(operation, args, kwargs, cause)


def prepared(
    operation: Operation, args: Sequence[Value], kwargs: Mapping[str, Value], cause: NotCompiledError | None = None
) -> Call:
    """The call on real objects, now safe to make. `cause` is why a known operation is not compiled here."""
    recording = current.recording
    args = list(map(real, args))
    kwargs = {name: real(value) for name, value in kwargs.items()} if kwargs else kwargs
    if operation is np.errstate or operation is np.seterr:
        recording.is_stopped |= wants_float_errors([*args, *kwargs.values()])
    if recording.held or recording.strict or recording.log:
        _prepare(operation, args, kwargs, cause)
    if isinstance(operation, str):
        return functools.partial(getattr(args[0], operation), *args[1:], **kwargs)
    return functools.partial(operation, *args, **kwargs) if callable(operation) else lambda: operation()


def _prepare(
    operation: Operation, args: Sequence[Value], kwargs: Mapping[str, Value], cause: NotCompiledError | None
) -> None:
    recording, values, arrays = current.recording, [*args, *kwargs.values()], list[Value]()
    listed = operation if type(operation).__hash__ and not isinstance(operation, Kernel) else ""
    is_built_in = type(operation) is BuiltinFunctionType and type(operation.__self__) in _OWNERS
    if listed in _BLIND or (is_built_in and name_of(operation) == "append"):
        return
    is_trivial = is_built_in or listed in _TRIVIAL
    if is_trivial and all(map(_is_inert, values)) and (is_built_in or not has_out(operation, args, kwargs)):
        return
    is_plain, is_kernel = _arrays_in(values, arrays), isinstance(operation, Kernel)
    if is_kernel and "out" not in kwargs:
        return
    if cause is None and not (is_trivial or is_kernel):
        cause = NotCompiledError("it is not among the operations that are understood")
    if cause and cause.reason and arrays:
        recording.runs_outside(name_of(operation), cause)
    is_understood = is_known(listed) and listed not in WRITERS
    if not (is_plain and (is_understood or _reaches_only_arguments(operation))) or recording.is_stopped:
        recording.compute()
    elif not is_understood or has_out(operation, args, kwargs):
        recording.before_write(arrays)
    else:  # it may still sort a matrix in place
        recording.before_write([array for array in arrays if not (kind := kind_of(array)) or kind.untidy])
