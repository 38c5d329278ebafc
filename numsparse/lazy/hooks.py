"""What the operations of rewritten code do: record what is understood, and run the rest on real objects."""

import functools
import inspect
import math
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from types import BuiltinMethodType, CodeType, FrameType, FunctionType, MethodType

import numpy as np
import scipy.sparse as sp

from numsparse.lazy import rules  # noqa: F401  (fills the tables)
from numsparse.lazy.forms import NotCompiledError
from numsparse.lazy.kinds import ARRAYS, NUMBERS, SPARSE, Value
from numsparse.lazy.nodes import Node
from numsparse.lazy.operations import READERS, RULES, Operation, attempt, kind_and_operand
from numsparse.lazy.outside import CONTAINERS, is_library, run_outside
from numsparse.lazy.recording import StandIn, current, real
from numsparse.lazy.rewriting import Hooks, rewritten
from numsparse.lazy.rules.reductions import nnz
from numsparse.lazy.rules.structure import as_array, as_vector, transposed
from numsparse.lazy.updates import IN_PLACE, assign_masked, update

_SUSPENDS = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR
_PACKS_ARGUMENTS = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS
_PLAIN = NUMBERS | CONTAINERS | {str, bytes, range, type(None), np.dtype}  # their operators write to no array
_ITERABLES: list[Iterable[object]] = [range(1), [], (), {}, {}.values(), {}.items(), np.empty(1)]
_QUIET_ITERATORS = {type(iter(example)) for example in _ITERABLES}  # they run no code of the user's
_KNOWN = RULES.keys() | READERS.keys()
_ATTRIBUTES: dict[str, Operation] = {"T": transposed, "A": as_array, "A1": as_vector, "nnz": nnz}
_ATTRIBUTES |= {"real": np.real, "imag": np.imag}
_WRITE = NotCompiledError("", is_gap=False)


class Traceable:
    """A callable whose work is a plain `function`, as a jitted one's is."""

    function: Callable[..., Value]
    receiver: tuple[object, ...] = ()  # the object whose method it is


class _Method:
    """A method of a stand-in that is understood."""

    __slots__ = ("name", "owner")

    def __init__(self, owner: StandIn, name: str) -> None:
        self.owner, self.name = owner, name

    def __call__(self, *args: Value, **kwargs: Value) -> Value:
        return getattr(real(self.owner), self.name)(*args, **kwargs)


def _apply(operation: Operation, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    cause = _WRITE
    if not current.recording.is_stopped:
        try:
            return attempt(operation, args, kwargs)
        except NotCompiledError as refusal:
            cause = refusal.with_traceback(None)
    return run_outside(operation, args, kwargs, cause)


def _described(function: Value, args: Sequence[Value]) -> Value:
    """What `len`, `isinstance` and their kin say of a stand-in, which needs no value; None for any other call."""
    node = args[0].node
    if not node.operands:
        return None
    if function is len and len(args) == 1 and node.shape and not node.kind.format:
        return node.shape[0]
    if function is isinstance and len(args) == 2:
        return issubclass(node.kind.cls, args[1])
    if len(args) != 1:
        return None
    if function is sp.issparse:
        return bool(node.kind.format)
    return node.kind.cls if function is type else node.shape if function is np.shape else None


def _in_frame(function: Value, args: Sequence[Value], frame: FrameType) -> Value:
    """The builtins that look at their caller, which is no longer the user's code."""
    current.recording.compute()
    names = {name: real(value) for name, value in frame.f_locals.items()}
    if function is super:
        return super(names["__class__"], names[frame.f_code.co_varnames[0]])
    if args:
        return function(*args, frame.f_globals, names)
    return frame.f_globals if function is globals else sorted(names) if function is dir else names


_FRAME_READERS = {super: 0, locals: 0, vars: 0, globals: 0, dir: 0, eval: 1, exec: 1}


def call(function: Value, /, *args: Value, **kwargs: Value) -> Value:
    cls = type(function)
    if cls is _Method:
        return _apply(function.name, (function.owner, *args), kwargs)
    if cls is BuiltinMethodType or cls is MethodType:
        owner = function.__self__
        if type(owner) in ARRAYS:
            name, args = function.__name__, (owner, *args)
            return _apply(name, args, kwargs) if name in _KNOWN else run_outside(name, args, kwargs)
        if cls is MethodType and type(function.__func__) is not BuiltinMethodType:
            return call(function.__func__, owner, *args, **kwargs)
    elif cls is functools.partial:
        return call(function.func, *function.args, *args, **(function.keywords | kwargs))
    elif cls is StandIn:
        function = real(function)
    if cls.__hash__ is not None and cls.__module__.startswith(("builtins", "numpy", "abc")):
        if function in _KNOWN:
            return _apply(function, args, kwargs)
        if _FRAME_READERS.get(function) == len(args) and not kwargs:
            return _in_frame(function, args, sys._getframe(1))
    if isinstance(function, Traceable):
        function, cls, args = function.function, FunctionType, function.receiver + args
    elif cls is FunctionType and is_library(function):
        cls = type(None)
    if cls is FunctionType and not function.__code__.co_flags & _SUSPENDS:
        return enter(function, args, kwargs)
    if args and type(args[0]) is StandIn and (answer := _described(function, args)) is not None:
        return answer
    return run_outside(function, args, kwargs)


@functools.lru_cache(1024)
def _rewritten(code: CodeType, file: str) -> CodeType:
    return rewritten(code, _HOOKS)


def enter(function: Callable[..., Value], args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    """Run one of the user's functions with hooks."""
    code = function.__code__
    if code.co_flags & _SUSPENDS:
        return run_outside(function, args, kwargs)
    if code.co_cellvars or code.co_flags & _PACKS_ARGUMENTS:  # where other code could find a stand-in
        args, kwargs = list(map(real, args)), {name: real(value) for name, value in kwargs.items()}
    hooked = _rewritten(code, code.co_filename)
    twin = FunctionType(hooked, function.__globals__, function.__name__, function.__defaults__, function.__closure__)
    twin.__kwdefaults__ = function.__kwdefaults__
    return twin(*args, **kwargs)


def _is_array(value: Value) -> bool:
    return type(value) in ARRAYS or (type(value) is StandIn and bool(value.node.shape))


def _settled(operands: list[Value]) -> bool:
    """Compute the numbers among the operands; whether any array is left."""
    has_array = False
    for position, value in enumerate(operands):
        if type(value) is StandIn:
            if value.node.shape and value.node.operands:
                has_array = True
                continue
            value = operands[position] = real(value)
        if type(value) in ARRAYS:
            has_array = True
    return has_array


def _identity(value: Value) -> object:
    return value.node.value if type(value) is StandIn and not value.node.operands else value


def _operator(function: Callable[..., Value]) -> Callable[[list], Value]:
    plain = IN_PLACE.get(function, function)
    is_known = plain in _KNOWN

    def compare_identities(operands: list[Value]) -> Value:
        return function(*map(_identity, operands))

    def operate(operands: list[Value]) -> Value:
        if type(operands[0]) in _PLAIN and type(operands[-1]) in _PLAIN:
            return function(*operands)
        if not _settled(operands):
            is_plain = type(operands[0]) in _PLAIN and type(operands[-1]) in _PLAIN
            return function(*operands) if is_plain else run_outside(function, operands, {}, _WRITE)
        if function is not plain and _writes_in_place(function, operands):
            if not current.recording.is_stopped and is_known and update(function, operands):
                return operands[0]
            return _write(function, operands, 0)
        return _apply(plain, operands, {}) if is_known else run_outside(plain, operands, {})

    def subscript(operands: list[Value]) -> Value:
        container, key = operands
        cls = type(container)
        if cls in _PLAIN or (cls is np.ndarray and (type(key) is slice or type(key) in NUMBERS)):
            return container[real(key)]
        return _apply(function, operands, {}) if _is_array(container) else run_outside(function, operands, {}, _WRITE)

    if function in (operator.is_, operator.is_not):
        return compare_identities
    return subscript if function is operator.getitem else operate


def _writes_in_place(function: Callable[..., Value], operands: list[Value]) -> bool:
    """Numbers don't, and SciPy's usual formats only scale in place."""
    target, value = operands
    kind = kind_and_operand(target)[0]
    if kind and kind.format:
        return function in (operator.imul, operator.itruediv) and not _is_array(value)
    return type(target) not in NUMBERS


def _write(function: Callable[..., Value], operands: list[Value], written: int) -> Value:
    values, recording = list(map(real, operands)), current.recording
    if type(values[written]) in ARRAYS:
        recording.before_write([values[written]])
    elif type(values[written]) not in CONTAINERS:
        recording.compute()
    return function(*values)


def _set_item(operands: list[Value]) -> None:
    if type(operands[2]) is not StandIn or not assign_masked(operands):
        value, container, key = operands
        _write(operator.setitem, [container, key, value], 0)


def _set_attribute(operands: list[Value]) -> None:
    value, owner, name = operands
    if _is_array(owner) or hasattr(type(owner), name):  # which may be a property
        _write(setattr, [owner, name, value], 0)
    else:
        setattr(real(owner), name, real(value))


def _metadata(node: Node, name: str) -> Value:
    kind = node.kind
    if name == "format":
        return kind.format or None
    if name == "size":
        return None if kind.format else math.prod(node.shape)
    return node.shape if name == "shape" else kind.dtype if name == "dtype" else len(node.shape)


def _attribute(name: str) -> Callable[[Value], Value]:
    operation, is_metadata = _ATTRIBUTES.get(name), name in ("shape", "dtype", "ndim", "format", "size")

    def get(owner: Value) -> Value:
        if type(owner) is not StandIn:
            is_costly = operation is transposed and type(owner) in SPARSE
            return _apply(transposed, (owner,), {}) if is_costly else getattr(owner, name)
        node = owner.node
        if node.operands and node.shape and hasattr(node.kind.cls, name):
            if is_metadata and (known := _metadata(node, name)) is not None:
                return known
            if operation:
                return _apply(operation, (owner,), {})
            if name in _KNOWN:
                return _Method(owner, name)
        return get(real(owner))

    return get


def _iterate(iterator: object) -> object:
    recording = current.recording
    if recording.held:
        if iterator is None or type(iterator) in _QUIET_ITERATORS:
            recording.before_step()
        else:  # a generator may write to anything
            recording.compute()
    return iterator


_HOOKS = Hooks(
    call=call,
    operator=_operator,
    attribute=_attribute,
    set_attribute=_set_attribute,
    set_item=_set_item,
    consume=lambda operands: [*map(real, operands)][::-1],
    iterate=_iterate,
    forget=lambda value: None if type(value) is StandIn else value,
)
