"""Running the user's functions with hooks, and what their calls and loops do."""

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import BuiltinMethodType, CodeType, FunctionType, MethodType

import numpy as np
import scipy.sparse as sp

from numsparse.lazy import attributes, operators, updates
from numsparse.lazy.kinds import ARRAYS, Value
from numsparse.lazy.outside import Call, attempted, inspected, is_library, prepared
from numsparse.lazy.recording import StandIn, current, real
from numsparse.lazy.rewriting import NO_SELF, Hook, Hooks, reads_frame, rewritten
from numsparse.lazy.tables import is_known
from numsparse.lazy.traceable import Traceable

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_PACKS_ARGUMENTS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_ITERABLES: list[Iterable[object]] = [range(1), [], (), {}, {}.values(), {}.items(), np.empty(1)]
_QUIET_ITERATORS = {type(iter(example)) for example in _ITERABLES}  # they run no code of the user's
_DESCRIPTIONS: dict[object, Callable[..., object]] = {
    isinstance: lambda node, classes: issubclass(node.kind.cls, classes),
    len: lambda node: node.shape[0],
    sp.issparse: lambda node: bool(node.kind.format),
    type: lambda node: node.kind.cls,
    np.shape: lambda node: node.shape,
}


def _needs_no_value(function: Value, args: Sequence[Value]) -> bool:
    """Whether it is a call of `len`, `isinstance` or their kin, which a stand-in can answer."""
    node = args[0].node
    if not (node.is_pending and any(function is known for known in _DESCRIPTIONS)):
        return False
    return len(args) == 1 + (function is isinstance) and (function is not len or (node.shape and not node.kind.format))


def _strictly(call: Call) -> Value:
    recording = current.recording
    outer, recording.strict = recording.strict, True
    try:
        return call()
    finally:
        recording.strict = outer


def _call(function: Value, args: Sequence[Value], kwargs: Mapping[str, Value], is_literal: bool = False) -> Call:
    cls = type(function)
    if cls is attributes.Method:
        return attempted(function.name, (function.owner, *args), kwargs, is_literal)
    if cls is BuiltinMethodType or cls is MethodType:
        owner = function.__self__
        if type(owner) in ARRAYS:
            name, args = function.__name__, (owner, *args)
            return attempted(name, args, kwargs, is_literal) if is_known(name) else prepared(name, args, kwargs)
        if cls is MethodType and type(function.__func__) is not BuiltinMethodType:
            return _call(function.__func__, (owner, *args), kwargs)
    elif cls is functools.partial:
        return _call(function.func, (*function.args, *args), function.keywords | kwargs)
    if cls.__hash__ is not None and cls.__module__.startswith(("builtins", "numpy", "abc")) and is_known(function):
        return attempted(function, args, kwargs, is_literal)
    if function is operator.call and args:
        return _call(args[0], args[1:], kwargs)
    if isinstance(function, Traceable):
        call = entered(function.function, (*function.receiver, *args), kwargs)
        return functools.partial(_strictly, call) if function.strict else call
    if cls is FunctionType and not is_library(function):
        return entered(function, args, kwargs)
    if args and type(args[0]) is StandIn and not kwargs and _needs_no_value(function, args):
        return [_DESCRIPTIONS[function](args[0].node, *args[1:])].pop
    return prepared(real(function), args, kwargs)


def _call_hook(keywords: tuple[str, ...] | None, is_literal: bool) -> Hook:
    def call(parts: list[Value]) -> Call:
        kwargs: dict[str, Value] = {}
        for name in reversed(parts.pop() if keywords is None else keywords):
            kwargs = {name: parts.pop(), **kwargs}
        function = parts[parts[0] is NO_SELF]
        return _call(function, parts[2 if parts[0] is NO_SELF or parts[1] is NO_SELF else 1 :], kwargs, is_literal)

    return call


def _call_unpacked(parts: list[Value]) -> Call:
    function, args, *kwargs = [part for part in parts if part is not NO_SELF]
    return _call(function, [*inspected(args)], kwargs[0] if kwargs else {})


@functools.lru_cache(1024)
def _rewritten(code: CodeType, file: str) -> tuple[CodeType, bool]:
    """With whether other code could find its arguments. `file` is for the cache: code from two files may be equal."""
    if code.co_flags & _SUSPENDS:
        return code, True
    return rewritten(code, _HOOKS), bool(code.co_cellvars or code.co_flags & _PACKS_ARGUMENTS or reads_frame(code))


def entered(function: Callable[..., Value], args: Sequence[Value], kwargs: Mapping[str, Value]) -> Call:
    """The call of one of the user's functions with hooks."""
    code, shows_arguments = _rewritten(function.__code__, function.__code__.co_filename)
    if shows_arguments:
        args, kwargs = list(map(real, args)), {name: real(value) for name, value in kwargs.items()}
    twin = FunctionType(code, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return functools.partial(twin, *args, **kwargs)


def _iterate(iterator: object) -> object:
    recording = current.recording
    if recording.held:
        if iterator is None or type(iterator) in _QUIET_ITERATORS:
            recording.before_step()
        else:  # a generator may write to anything
            recording.compute()
    return iterator


def _is_stand_in(name: str) -> bool:
    variables = sys._getframe(1).f_locals
    found = type(variables.get(name)) is StandIn
    if type(variables) is dict:  # a copy, which would keep the values alive
        variables.clear()
    return found


_HOOKS = Hooks(
    call=_call_hook,
    call_unpacked=_call_unpacked,
    operator=operators.hook,
    attribute=attributes.getter,
    special=attributes.special,
    set_attribute=attributes.assign,
    set_item=updates.set_item,
    keep=real,
    inspect=inspected,
    iterate=_iterate,
    is_idle=lambda loop: current.recording.is_idle(loop),
    is_stand_in=_is_stand_in,
    forget=lambda value: None if type(value) is StandIn else value,
)
