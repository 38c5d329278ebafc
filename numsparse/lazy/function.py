"""`@jit`, and the object that it makes."""

from __future__ import annotations

import copy
import functools
import io
import sys
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any, overload

import cloudpickle

from numsparse.errors import FormatError
from numsparse.lazy.traceable import Traceable

if TYPE_CHECKING:
    from numsparse.lazy.explanation import Explanation
    from numsparse.lazy.kinds import Value

PICKLE_VERSION = 1


def _copy(value: Value, memo: dict[int, object]) -> Value:
    """A deep copy that shares what can't be copied, such as a lock or an open file."""
    whole = {*memo, id(memo)}
    try:
        return copy.deepcopy(value, memo)
    except TypeError:
        for key in memo.keys() - whole:
            del memo[key]
    if type(value) in (list, tuple):
        return type(value)(_copy(item, memo) for item in value)
    if type(value) is dict:
        return {key: _copy(item, memo) for key, item in value.items()}
    try:
        found = memo[id(value)] = copy.copy(value)
    except TypeError:
        return value
    getattr(found, "__dict__", {}).update(_copy(dict(getattr(value, "__dict__", {})), memo))
    return found


class Jitted(Traceable):
    """A plain NumPy and SciPy function whose operations are fused into kernels. `function` is the undecorated one."""

    __name__: str
    __qualname__: str
    __wrapped__: Callable[..., Value]

    def __init__(self, function: Callable[..., Value], strict: bool = False) -> None:
        from numsparse.lazy.running import run  # only now, as most programs never need it, nor SciPy's `linalg`

        functools.update_wrapper(self, function)
        self.function, self.strict = function, strict
        self._run = functools.partial(run, function, str(function.__module__).partition(".")[0])

    def __call__(self, /, *args: object, **kwargs: object) -> Any:
        return self._run(self.receiver + args, kwargs, self.strict, None)

    def copied(self, args: Sequence[object], kwargs: Mapping[str, object]) -> tuple[list[Value], dict[str, Value]]:
        """Arguments for `function` that it may write to."""
        memo: dict[int, object] = {}
        positional = [_copy(value, memo) for value in (*self.receiver, *args)]
        return positional, {name: _copy(value, memo) for name, value in kwargs.items()}

    def explain(self, /, *args: object, **kwargs: object) -> Explanation:
        """Run the function on a copy of the arguments, and show its kernels and what ran outside them."""
        from numsparse.lazy.explanation import Explanation

        explanation = Explanation(self.__name__)
        self._run(*self.copied(args, kwargs), False, explanation)
        return explanation

    def __get__(self, instance: object, owner: type | None = None) -> Jitted:
        if instance is None:
            return self
        bound = Jitted.__new__(Jitted)
        vars(bound).update(vars(self), receiver=(instance,), __wrapped__=MethodType(self.function, instance))
        return bound

    def __eq__(self, other: object) -> bool:
        return self is other or (
            type(other) is Jitted and bool(self.receiver) and self.__wrapped__ == other.__wrapped__
        )

    def __hash__(self) -> int:
        return hash(self.__wrapped__) if self.receiver else id(self)

    def __repr__(self) -> str:
        return f"<jitted function {self.__qualname__}>"

    def _is_importable(self) -> bool:
        found: object = sys.modules.get(self.__module__) if self.__module__ != "__main__" else None
        for name in self.__qualname__.split("."):
            found = getattr(found, name, None)
        return found is self

    def __reduce__(self) -> str | tuple[object, ...]:
        if self.receiver:
            return getattr, (*self.receiver, self.__name__)
        if self._is_importable():
            return self.__qualname__
        _Pickler(file := io.BytesIO()).dump(self)
        return _restore, (PICKLE_VERSION, file.getvalue())


class _Pickler(cloudpickle.Pickler):
    """Makes a jitted function before its plain one, which may refer to it."""

    def reducer_override(self, value: object) -> object:
        if type(value) is Jitted and not value.receiver and not value._is_importable():
            return _blank, (), (value.function, value.strict), None, None, _fill
        return super().reducer_override(value)


def _blank() -> Jitted:
    return Jitted.__new__(Jitted)


def _fill(blank: Jitted, state: tuple[Callable[..., Value], bool]) -> None:
    Jitted.__init__(blank, *state)


def _restore(version: int, jitted: bytes) -> Jitted:
    if version != PICKLE_VERSION:
        raise FormatError(f"this function was pickled in format {version}, by a newer numsparse; upgrade to read it")
    return cloudpickle.loads(jitted)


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
