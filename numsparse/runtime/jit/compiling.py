"""Compiling with Numba through our disk cache, and the two kinds of runtime helper."""

import contextlib
import functools
import linecache
import os
import types
from collections.abc import Callable, Iterator
from typing import Generic, TypeVar

import numba
import numpy as np
from llvmlite import ir
from numba.extending import intrinsic, register_jitable

from numsparse.runtime.compat import CAN_SAVE, COMPILER_LOCK, UNCOUNTED, Dispatcher, new_dispatcher, restore, saved
from numsparse.runtime.jit import cache
from numsparse.runtime.jit.primitive import WORD, Call, Function, for_numba

Result = TypeVar("Result")
_LAYOUT_FLAGS = 0x503  # NumPy's C-contiguous, Fortran-contiguous, aligned and writeable bits

# A child forked while another thread compiles would wait for ever on the lock that thread held.
if hasattr(os, "register_at_fork"):
    _release = COMPILER_LOCK.release
    os.register_at_fork(before=COMPILER_LOCK.acquire, after_in_parent=_release, after_in_child=_release)


def dispatcher_of(function: Callable[..., object], **options: object) -> Dispatcher:
    """A Numba dispatcher with the project's flags. Unlike `njit`, it ignores NUMBA_DISABLE_JIT."""
    flags = {"nopython": True, "nogil": True, "error_model": "numpy", "boundscheck": False, "no_cfunc_wrapper": True}
    return new_dispatcher(function, flags | options)


def renamed(
    function: Callable[..., object], name: str, namespace: dict[str, object] | None = None
) -> types.FunctionType:
    """A copy of `function` under another name. Symbols of equal names would collide when code is loaded."""
    scope = function.__globals__ if namespace is None else namespace
    copy = types.FunctionType(function.__code__, scope, name, function.__defaults__, function.__closure__)
    copy.__qualname__ = name
    return copy


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Hold Numba's lock, and let it compile our helpers even under NUMBA_DISABLE_JIT."""
    with COMPILER_LOCK:
        disabled, numba.config.DISABLE_JIT = numba.config.DISABLE_JIT, False
        try:
            yield
        finally:
            numba.config.DISABLE_JIT = disabled


def compile_cached(
    function: Callable[..., object], signature: tuple[numba.types.Type, ...], key: str | None, **options: object
) -> Dispatcher:
    """A dispatcher with one signature, from disk if `key` is there. A key of None bypasses the disk."""
    dispatcher = dispatcher_of(renamed(function, f"{function.__name__}_{key}") if key else function, **options)
    with compiling():
        if key and CAN_SAVE and (payload := cache.load(key)):
            restore(dispatcher, payload)
        else:
            dispatcher.compile(signature)
            if key and CAN_SAVE and (payload := saved(dispatcher.overloads[signature])):
                cache.save(key, payload)
        dispatcher.disable_compile()
    return dispatcher


@functools.cache
def llvm_addresses(*defines: Callable[[ir.Module], ir.Function]) -> tuple[int, ...]:
    """The address of the function that each of `defines` adds to a module. The machine code is kept on disk."""

    def emit(builder: ir.IRBuilder, call: Call) -> ir.Value:
        return ir.Constant.literal_array([define(builder.module).ptrtoint(WORD) for define in defines])

    addresses = intrinsic(lambda _: (numba.types.UniTuple(numba.int64, len(defines))(), for_numba(emit)))
    return compile_cached(lambda: addresses(), (), cache.key_of(*(define.__qualname__ for define in defines)))()


_linkable = functools.cache(dispatcher_of)


class helper(Generic[Result]):
    """Decorates a function that Python calls, to compile it for each set of argument types and keep it on disk."""

    def __init__(self, function: Callable[..., Result]) -> None:
        self.function = function
        self._compiled: dict[tuple[object, ...], Dispatcher] = {}
        functools.update_wrapper(self, function)

    @property
    def _numba_type_(self) -> numba.types.Type:
        """Compiled callers compile it for themselves."""
        return numba.typeof(_linkable(self.function))

    def __call__(self, *args: object) -> Result:
        kinds = tuple([int if type(arg) is int else _kind_of(arg) for arg in args])
        entry = self._compiled.get(kinds)
        if entry is None:
            signature = tuple(map(numba.typeof, args))
            source = linecache.getlines(self.function.__code__.co_filename)  # it may lie outside the runtime
            key = cache.key_of(self.function.__qualname__, source, str(signature))
            entry = self._compiled[kinds] = compile_cached(self.function, signature, key)
        return entry(*args)


def _kind_of(value: object) -> object:
    if isinstance(value, np.ndarray):
        return type(value), value.dtype, value.ndim, value.flags.num & _LAYOUT_FLAGS
    return tuple(map(_kind_of, value)) if type(value) is tuple else type(value)


_decorator = functools.partial(register_jitable, **UNCOUNTED, error_model="numpy", no_cfunc_wrapper=True)
# Decorates a function that compiled code calls. It must not allocate; from Python it runs as written.
jitable: Callable[[Function], Function] = _decorator()
# The same, for the few lines that sit in an inner loop.
inlined: Callable[[Function], Function] = _decorator(forceinline=True)
