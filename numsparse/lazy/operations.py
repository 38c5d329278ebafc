"""Recording a call of an operation that is understood."""

import functools
import inspect
import sys
from collections.abc import Hashable, Mapping, Sequence
from types import BuiltinFunctionType

import numpy as np

from numsparse.calls.recent import Recent
from numsparse.errors import caller_location
from numsparse.lazy.estimates import is_large, wakes_blas
from numsparse.lazy.forms import Form, NoGainError, NotCompiledError, SpecimenError, new_form
from numsparse.lazy.kinds import ARRAYS, NUMBERS, Kind, Value, kind_of
from numsparse.lazy.nodes import Node
from numsparse.lazy.recording import StandIn, current, real
from numsparse.lazy.tables import BY_LITERAL, BY_VALUE, ELEMENTWISE, RULES, Operation, has_out, name_of, perform

# Numbers for these parameters are part of the formula. All others are parameters of the kernel.
_FIXED = {"axis", "keepdims", "copy", "ord", "explicit", "offsets", "optimize"}  # NumPy's and SciPy's
_FIXED |= {"key", "shape", "exponent", "make", "is_main"}  # those of our own operations
_OPTIONS = type(None), str, type, np.dtype
_forms: Recent[Hashable, Form | NotCompiledError] = Recent()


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
        reason = str(error).replace("got an unexpected", "is given the").replace("too many", "is given too many")
        raise NotCompiledError("it " + reason.replace("missing", "lacks").replace("multiple", "has multiple")) from None
    kinds = [part for part in described if isinstance(part, Kind)]
    return new_form(name_of(operation), run, lambda result: function(result, *args, **kwargs), kinds, given)


def stays_in_numpy(args: Sequence[Value]) -> bool:
    """Whether they are numbers and small dense arrays of one shape, for which a map is not worth recording."""
    shape = None
    for value in args:
        if type(value) is np.ndarray:
            if is_large(value.size) or (shape and shape != value.shape):
                return False
            shape = value.shape
        elif type(value) not in NUMBERS:
            return False
    return True


def kind_and_operand(value: Value) -> tuple[Kind | None, Value]:
    """A stand-in for an array gives its node until it has a value."""
    if type(value) is StandIn:
        node = value.node
        if node.is_pending and node.may_grow:
            return node.kind, node
        value = real(value)
    return kind_of(value), value


def _unusable(value: Value) -> NotCompiledError:
    if type(value) in ARRAYS and not all(value.shape or (0,)):
        return NoGainError("an operand is empty, or has no axes")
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
            if node.is_pending and node.may_grow and not is_fixed:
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
        except SpecimenError:
            raise
        except NotCompiledError as cause:
            form = type(cause)(cause.reason)  # without the frames, which hold the operands
        _forms.keep(key, form)
    if type(form) is not Form:
        assert isinstance(form, NotCompiledError)
        raise type(form)(form.reason)
    if form.is_identity:
        return given[0]
    if (shape := form.shape(operands)) is None:
        raise NoGainError("the shapes disagree")
    if form.formula.lengths and max(shape, default=0) > sys.maxsize:
        raise NoGainError("its result is too large to index")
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


def attempt(
    operation: Operation, args: Sequence[Value], kwargs: Mapping[str, Value], is_literal: bool = False
) -> Value:
    """`record`, by way of the function that looks at the operation's values if it has one."""
    is_small = operation in ELEMENTWISE and not kwargs and stays_in_numpy(args)
    if is_small and (type(operation) is BuiltinFunctionType or not has_out(operation, args, kwargs)):  # `+` has none
        return perform(operation, args, kwargs)
    if is_literal and operation in BY_LITERAL:
        return BY_LITERAL[operation](operation, *args, **kwargs)
    if operation in BY_VALUE:
        return BY_VALUE[operation](operation, *args, **kwargs)
    return _record(operation, args, kwargs)
