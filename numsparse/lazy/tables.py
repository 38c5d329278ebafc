"""The tables of what is understood, which `rules` fills."""

import functools
import inspect
import sys
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from numsparse.lazy.forms import Formula, NoGainError
from numsparse.lazy.kinds import Value

Operation = Callable[..., Value] | str  # a function, or the name of a method
Rule = TypeVar("Rule", bound=Callable[..., Formula])
Recorder = TypeVar("Recorder", bound=Callable[..., Value])

RULES: dict[Hashable, Callable[..., Formula]] = {}
BY_VALUE: dict[Hashable, Callable[..., Value]] = {}
BY_LITERAL: dict[Hashable, Callable[..., Value]] = {}
ELEMENTWISE: set[Hashable] = set()
WRITERS: set[Hashable] = set()  # of their first operand


class Deferred(NamedTuple):
    """What a recorder gives in place of a result that is to be computed at its line."""

    call: Callable[[], Value]


def rule(*operations: Operation) -> Callable[[Rule], Rule]:
    """Register `function(result, *args, **kwargs)`, which is given kinds in place of arrays and numbers."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operations, function))
        return function

    return register


def rules(variants: Mapping[Value, object]) -> Callable[[Rule], Rule]:
    """Register `function(variant, result, *args, **kwargs)` for each operation, with its own variant."""

    def register(function: Rule) -> Rule:
        RULES.update({operation: functools.partial(function, variant) for operation, variant in variants.items()})
        return function

    return register


def by_value(
    *operations: Operation, literal: bool = False, writes: bool = False, deferred: bool = False
) -> Callable[[Recorder], Recorder]:
    """Register `function(operation, *args, **kwargs)`, which must look at values to tell what to `record`.

    With `literal`, it is only for calls whose last argument is a constant in the user's code, and so can't change.
    If `deferred`, it gives a function for the result, which is called when the arguments have been let go.
    """

    def register(function: Recorder) -> Recorder:
        recorder = (lambda *args, **kwargs: Deferred(function(*args, **kwargs))) if deferred else function
        (BY_LITERAL if literal else BY_VALUE).update(dict.fromkeys(operations, recorder))
        WRITERS.update(operations if writes else ())
        return function

    return register


def is_known(operation: Hashable) -> bool:
    return operation in RULES or operation in BY_VALUE


def name_of(operation: object) -> str:
    name = operation if isinstance(operation, str) else getattr(operation, "__name__", type(operation).__name__)
    return name.strip("_")


def perform(operation: Operation, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    if isinstance(operation, str):
        return getattr(args[0], operation)(*args[1:], **kwargs)
    return operation(*args, **kwargs)


_signature = functools.cache(inspect.signature)


def arguments_of(
    function: Callable[..., Value], args: Sequence[Value], kwargs: Mapping[str, Value]
) -> dict[str, Value]:
    """Those of a call by name, with the defaults."""
    try:
        bound = _signature(function).bind(*args, **kwargs)
    except TypeError:
        raise NoGainError from None  # the function will say so itself
    bound.apply_defaults()
    return bound.arguments


@functools.lru_cache(1024)
def _place_of_out(operation: Operation) -> int:
    """The first position that may hold an `out`."""
    if isinstance(operation, np.ufunc):
        return operation.nin
    if isinstance(operation, str):
        return 1 if operation.startswith("conj") else 2
    try:
        names = list(inspect.signature(operation).parameters)
    except ValueError:
        return 2
    return names.index("out") if "out" in names else sys.maxsize


def has_out(operation: Operation, args: Sequence[Value], kwargs: Mapping[str, Value]) -> bool:
    """Whether a known operation may be given an array for its result."""
    rest = args[_place_of_out(operation) :]
    return "out" in kwargs or (bool(rest) and any(isinstance(value, np.ndarray | tuple) for value in rest))
