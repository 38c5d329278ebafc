"""`@jit`, and the object that it makes."""

from __future__ import annotations

import copy
import functools
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import Any, overload

import cloudpickle
import numpy as np

from numsparse.errors import warn_inefficient
from numsparse.lazy.explanation import Explanation
from numsparse.lazy.hooks import Traceable, enter
from numsparse.lazy.kinds import Value
from numsparse.lazy.outside import wants_float_errors
from numsparse.lazy.recording import Log, Recording, current, real
from numsparse.lazy.rewriting import IS_SUPPORTED

PICKLE_VERSION = 1


class Jitted(Traceable):
    """A plain NumPy and SciPy function whose operations are fused into kernels. `function` is the undecorated one."""

    __name__: str
    __qualname__: str

    def __init__(self, function: Callable[..., Value], strict: bool = False) -> None:
        functools.update_wrapper(self, function)
        self.function, self.strict = function, strict
        self._package = str(function.__module__).partition(".")[0]

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._run(self.receiver + args, kwargs, self.strict, None)

    def _run(self, args: Sequence[Value], kwargs: Mapping[str, Value], strict: bool, log: Log | None) -> Value:
        if not IS_SUPPORTED:
            warn_inefficient(f"ns.jit can't read this version of Python, so {self.__name__} runs as it is written")
            return self.function(*args, **kwargs)
        outer = getattr(current, "recording", None)
        recording = current.recording = Recording(self._package, strict, log)
        recording.is_stopped = wants_float_errors(np.geterr().values())
        try:
            result = real(enter(self.function, args, kwargs))
            recording.compute()  # a method of a stand-in may have been kept
            return result
        finally:
            current.recording = outer  # type: ignore[assignment]

    def explain(self, /, *args: object, **kwargs: object) -> Explanation:
        """Run the function on a copy of the arguments, and show its kernels and what ran outside them."""
        explanation = Explanation(self.__name__)
        self._run(*copy.deepcopy((self.receiver + args, kwargs)), strict=False, log=explanation)
        return explanation

    def __get__(self, instance: object, owner: type | None = None) -> Jitted:
        if instance is None:
            return self
        bound = object.__new__(Jitted)
        vars(bound).update(vars(self), receiver=(instance,))
        return bound

    def __repr__(self) -> str:
        return f"<jitted function {self.__qualname__}>"

    def __reduce__(self) -> str | tuple[object, ...]:
        if self.receiver:
            return getattr, (*self.receiver, self.__name__)
        found: object = sys.modules.get(self.__module__) if self.__module__ != "__main__" else None
        for name in self.__qualname__.split("."):
            found = getattr(found, name, None)
        if found is self:
            return self.__qualname__
        return _restore, (PICKLE_VERSION, cloudpickle.dumps(self.function), self.strict)


def _restore(version: int, function: bytes, strict: bool) -> Jitted:
    if version != PICKLE_VERSION:
        raise ValueError(f"this jitted function was pickled by a later numsparse, in version {version} of the format")
    return Jitted(cloudpickle.loads(function), strict)


@overload
def jit(function: Callable[..., object], /, *, strict: bool = False) -> Jitted: ...
@overload
def jit(*, strict: bool = False) -> Callable[[Callable[..., object]], Jitted]: ...
def jit(function: Callable[..., object] | None = None, /, *, strict: bool = False) -> object:
    """Speed up a plain NumPy and SciPy function, which keeps its results.

    It runs at each call, and its operations are fused into kernels. What is not understood runs as it is written, or
    with `strict` raises `KernelError`.
    """
    if function is None:
        return functools.partial(jit, strict=strict)
    if isinstance(function, MethodType):
        return jit(function.__func__, strict=strict).__get__(function.__self__)
    if isinstance(function, Jitted):
        return Jitted(function.function, strict).__get__(next(iter(function.receiver), None))
    if not isinstance(function, FunctionType):
        raise TypeError(f"@ns.jit goes directly on a Python function, with strict= by name, not on {function!r:.60}")
    return Jitted(function, strict)
