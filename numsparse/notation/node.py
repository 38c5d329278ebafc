"""Interned, immutable nodes: equal nodes are one object, so shared sub-expressions cost nothing to find."""

import contextlib
import dataclasses
import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable, Hashable, Iterator
from typing import TypeVar, cast, dataclass_transform

_pool: weakref.WeakValueDictionary[Hashable, object] = weakref.WeakValueDictionary()
_pool_lock = threading.RLock()
if hasattr(os, "register_at_fork"):  # a child would inherit the lock from a thread that it doesn't have
    _release = _pool_lock.release
    os.register_at_fork(before=_pool_lock.acquire, after_in_parent=_release, after_in_child=_release)
_STACK_DEPTH = 6000
_outer_limits: list[int] = []
Owner = TypeVar("Owner")
Result = TypeVar("Result")


@functools.cache
def field_defaults(cls: type) -> dict[str, object]:
    return {field.name: field.default for field in dataclasses.fields(cls)}


class _Interning(type):
    identity: Callable[[tuple[object, ...]], tuple[object, ...]]

    def __call__(cls, *args: object, **named: object) -> object:
        defaults = field_defaults(cls)
        if len(args) < len(defaults):
            args += tuple(named.get(name, default) for name, default in list(defaults.items())[len(args) :])
        key = (cls, *cls.identity(args))
        node = _pool.get(key)
        if node is None:
            made = super().__call__(*args)
            with _pool_lock:
                node = _pool.setdefault(key, made)
        return node


@dataclass_transform(eq_default=False, frozen_default=True)
class Node(metaclass=_Interning):
    """Each subclass is a frozen, interned dataclass. Nodes compare and hash by identity."""

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(frozen=True, eq=False)(cls)

    @staticmethod
    def identity(fields: tuple[object, ...]) -> tuple[object, ...]:
        return fields

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), tuple(getattr(self, name) for name in field_defaults(type(self)))


def per_node(function: Callable[[Owner], Result]) -> Callable[[Owner], Result]:
    """Remember a function's result on the node itself."""
    slot = f"{function.__module__}.{function.__qualname__}"

    @functools.wraps(function)
    def recalled(node: Owner) -> Result:
        cache = node.__dict__
        if slot not in cache:
            cache[slot] = function(node)
        return cache[slot]

    return recalled


def remembered(method: Callable[[Owner], Result]) -> Result:
    """`functools.cached_property`, without the lock that it shares between all instances in Python 3.11."""
    return cast(Result, property(per_node(method)))


@contextlib.contextmanager
def deep_stack() -> Iterator[None]:
    """Room for the compiler's walks over the deepest expression that tracing allows, while any thread needs it."""
    with _pool_lock:
        _outer_limits.append(sys.getrecursionlimit())
        sys.setrecursionlimit(max(_outer_limits[-1], _STACK_DEPTH))
    try:
        yield
    finally:
        with _pool_lock:
            sys.setrecursionlimit(_outer_limits.pop())
