"""The tables of what is understood, and recording a call of it."""

import functools
import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TypeVar

import numpy as np

from numsparse.calls.recent import Recent
from numsparse.errors import caller_location
from numsparse.lazy.forms import Form, Formula, NotCompiledError, new_form
from numsparse.lazy.kinds import ARRAYS, NUMBERS, Kind, Value, kind_of
from numsparse.lazy.nodes import LARGE, Node, wakes_blas
from numsparse.lazy.recording import StandIn, current, real

Operation = Callable[..., Value] | str  # a function, or the name of a method
Rule = TypeVar("Rule", bound=Callable[..., Formula])
Reader = TypeVar("Reader", bound=Callable[..., Value])

RULES: dict[Hashable, Callable[..., Formula]] = {}
READERS: dict[Hashable, Callable[..., Value]] = {}
ELEMENTWISE: set[Hashable] = set()
# Numbers for these parameters are part of the formula. All others are parameters of the kernel.
_FIXED = frozenset(("axis", "keepdims", "copy", "ord", "explicit", "offsets", "optimize", "key", "shape", "literal"))
_OPTIONS = type(None), str, type, np.dtype
_DEEPEST = 16
_forms: Recent[Hashable, Form | NotCompiledError] = Recent()


def rule(*operations: Operation) -> Callable[[Rule], Rule]:
    """Register `function(result, *args, **kwargs)`, which is given kinds in place of arrays and numbers."""

    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operations, function))
        return function

    return register


def reader(*operations: Operation) -> Callable[[Reader], Reader]:
    """Register `function(operation, *args, **kwargs)`, which must look at values to tell what to `record`."""

    def register(function: Reader) -> Reader:
        READERS.update(dict.fromkeys(operations, function))
        return function

    return register


def name_of(operation: object) -> str:
    name = operation if isinstance(operation, str) else getattr(operation, "__name__", type(operation).__name__)
    return name.strip("_")


def perform(operation: Operation, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    if isinstance(operation, str):
        return getattr(args[0], operation)(*args[1:], **kwargs)
    return operation(*args, **kwargs)


@functools.cache
def _fixed_arguments(operation: Operation, count: int, keywords: tuple[str, ...]) -> tuple[tuple[int, bool], ...]:
    parameters = list(inspect.signature(RULES[operation]).parameters.values())[1:]
    names = [parameter.name for parameter in parameters if parameter.kind is not parameter.KEYWORD_ONLY]
    return tuple(enumerate(name in _FIXED for name in (*(names + names[-1:] * count)[:count], *keywords)))


def _form(operation: Operation, described: list[object], keywords: tuple[str, ...], given: list[Value]) -> Form:
    count, function = len(described) - len(keywords), RULES[operation]

    def split(values: list[Value]) -> tuple[list[Value], dict[str, Value]]:
        return values[:count], dict(zip(keywords, values[count:], strict=True))

    def run(*operands: Value) -> Value:
        rest = iter(operands)
        return perform(operation, *split([next(rest) if type(part) is Kind else part for part in described]))

    args, kwargs = split(described)
    try:
        inspect.signature(function).bind(None, *args, **kwargs)
    except TypeError as error:
        raise NotCompiledError(f"it {error}".replace("got an unexpected", "is given the")) from None
    kinds = [part for part in described if isinstance(part, Kind)]
    return new_form(name_of(operation), run, lambda result: function(result, *args, **kwargs), kinds, given)


def _stays_in_numpy(args: Sequence[Value]) -> bool:
    """Whether they are numbers and small dense arrays of one shape, for which a map is not worth recording."""
    shape = None
    for value in args:
        if type(value) is np.ndarray:
            if value.size >= LARGE or (shape and shape != value.shape):
                return False
            shape = value.shape
        elif type(value) not in NUMBERS:
            return False
    return True


def kind_and_operand(value: Value) -> tuple[Kind | None, Value]:
    """A stand-in for an array gives its node until it has a value."""
    if type(value) is StandIn:
        node = value.node
        if node.operands and node.shape and node.depth < _DEEPEST:
            return node.kind, node
        value = real(value)
    return kind_of(value), value


def _unusable(value: Value) -> NotCompiledError:
    if type(value) in ARRAYS and not all(value.shape or (0,)):
        return NotCompiledError("an operand is empty, or has no axes", is_gap=False)
    dtype = f" of {value.dtype}" if type(value) in ARRAYS else ""
    return NotCompiledError(f"kernels are not given a {type(value).__name__}{dtype}")


def record(operation: Operation, /, *args: Value, **kwargs: Value) -> Value:
    """A stand-in for the result, or the result itself if it costs nothing; `NotCompiledError` if there is no form."""
    return _record(operation, args, kwargs)


def _record(operation: Operation, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    keywords, given = (tuple(kwargs), (*args, *kwargs.values())) if kwargs else ((), args)
    described: list[object] = [operation, keywords]
    operands: list[Value] = []
    is_pending = False
    for position, is_fixed in _fixed_arguments(operation, len(args), keywords):
        value = given[position]
        if type(value) is StandIn:
            node = value.node
            if node.operands and node.shape and node.depth < _DEEPEST and not is_fixed:
                described.append(node.kind)
                operands.append(node)
                is_pending = True
                continue
            value = real(value)
        if not is_fixed and (kind := kind_of(value)):
            described.append(kind)
            operands.append(value)
        elif is_fixed or isinstance(value, _OPTIONS):
            described.append(value)
        else:
            raise _unusable(value)
    try:
        form = _forms[key := tuple(described)]
    except TypeError:
        raise NotCompiledError("an option is a list or an array") from None
    except KeyError:
        try:
            form = _form(operation, described[2:], keywords, operands)
        except NotCompiledError as cause:
            form = cause.with_traceback(None)
        except Exception as error:  # it may depend on the numbers, so it is not kept
            raise NotCompiledError(f"it may raise {type(error).__name__}", is_gap=False) from None
        _forms.keep(key, form)
    if type(form) is not Form:
        assert isinstance(form, NotCompiledError)
        raise NotCompiledError(form.reason, form.is_gap)
    if form.is_identity:
        return given[0]
    if (shape := form.shape(operands)) is None:
        raise NotCompiledError("the shapes disagree", is_gap=False)
    if form.formula.admits and not form.formula.admits(operands):
        raise NotCompiledError("its number is out of range, or makes the result dense")
    if form.tidies:
        _tidy([value for value in map(real, given) if (kind := kind_of(value)) and kind.untidy])
        return _record(operation, args, kwargs)
    if form.is_dense and not is_pending and (form.is_view or not (shape or wakes_blas(form, operands))):
        return perform(operation, list(map(real, args)), kwargs and {name: real(kwargs[name]) for name in keywords})
    recording = current.recording
    return StandIn(Node(form, operands, shape, caller_location() if recording.log else None), recording)


def _tidy(matrices: list[Value]) -> None:
    """Sort in place now, as SciPy would: later code may pair their index arrays with a result's values."""
    current.recording.before_write(matrices)
    for matrix in matrices:
        matrix.sum_duplicates()


def attempt(operation: Operation, args: Sequence[Value], kwargs: Mapping[str, Value]) -> Value:
    """`record`, by way of the operation's reader if it has one."""
    if operation in ELEMENTWISE and not kwargs and _stays_in_numpy(args):
        return perform(operation, args, kwargs)
    if operation in READERS:
        return READERS[operation](operation, *args, **kwargs)
    return _record(operation, args, kwargs)
