"""The functions of the language that NumPy has no ufunc for.

They return `Any`, since a user's type checker would refuse `y = np.maximum(y, 0)` or `total += y` for a `Traced` y.
"""

import builtins
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, ParamSpec

import numpy as np
from numpy.typing import DTypeLike

from numsparse import algebra
from numsparse.errors import KernelError
from numsparse.frontend import habits, traced
from numsparse.frontend.definitions import define
from numsparse.frontend.elementwise import Elementwise
from numsparse.frontend.traced import Index, Temporary, Traced, TracedTensor, active_trace, apply, expr_of, is_number
from numsparse.notation.expr import UNTYPED, Access, Apply, IndexVar, Reduce, Select, Size, Stored, TopK, Where, bare
from numsparse.notation.show import call_text, choices, pasteable, show_indices

_PYTHON_OPERATORS: dict[object, np.ufunc] = {builtins.min: np.minimum, builtins.max: np.maximum}
_PYTHON_OPERATORS |= {operator.add: np.add, operator.mul: np.multiply}
_PYTHON_OPERATORS |= {operator.and_: np.bitwise_and, operator.or_: np.bitwise_or, operator.xor: np.bitwise_xor}
_PAIRWISE = {"sum": algebra.ADD, "max": algebra.MAXIMUM, "min": algebra.MINIMUM}
_PAIRWISE |= {"any": algebra.LOGICAL_OR, "all": algebra.LOGICAL_AND}
Arguments = ParamSpec("Arguments")


def _is_index(value: object) -> bool:
    if isinstance(value, tuple | list):
        return builtins.all(map(_is_index, value))
    return isinstance(value, str) or (isinstance(value, Traced) and isinstance(value.example, IndexVar))


def _refuse_builtin_use(name: str, arguments: Sequence[object]) -> None:
    """Refuse the arguments of Python's function of this name, which `from numsparse import *` hides."""
    first, *rest = arguments
    is_array = isinstance(first, np.ndarray) and (not first.ndim or active_trace.get() is not None)
    is_value = isinstance(first, Traced) or is_number(first) or is_array
    if is_value and len(rest) <= 1 and (not rest or rest[0] is None or _is_index(rest[0])):
        return
    fault = f"this is ns.{name}, which shadows the builtin {name} after `from numsparse import *`"
    if isinstance(first, Iterator) and active_trace.get():
        first = list(first)
    values = [*first, *rest] if isinstance(first, list | tuple) else list(arguments)
    if not builtins.any(isinstance(value, Traced) for value in values):
        raise KernelError(f"{fault}; to get the builtin back, {choices(f'from builtins import {name}')}")
    if isinstance(first, Traced) and _is_index(rest):
        cure = habits.reduction(name, first.example, tuple(map(_index, rest)))
        raise KernelError(f"several indices go in one tuple; {choices(cure)}")
    if isinstance(first, Traced) and (name not in ("max", "min") or isinstance(rest[0], tuple | list)):
        return
    pairwise = functools.reduce(lambda *pair: Apply(_PAIRWISE[name], pair), map(expr_of, values))
    axis = rest[0] if len(rest) == 1 else None
    if isinstance(first, Traced) and isinstance(axis, int) and 0 <= axis < len(first.example.free):
        reduced = habits.reduction(name, first.example, habits.indices_at(first.example, axis))
        cures = choices(pasteable(pairwise), reduced)
        raise KernelError(f"{axis} is not an index: {fault}; to compare values, or to reduce an axis, {cures}")
    cure = f"({pasteable(pairwise)})" if name == "sum" else pasteable(pairwise)
    raise KernelError(f"{fault}, and reduces one expression over indices; for several, {choices(cure)}")


def over_indices(function: Callable[Arguments, Traced]) -> Callable[Arguments, Any]:
    """Make a reduction say what to write when it is called like NumPy's or Python's."""
    name = function.__name__

    @functools.wraps(function)
    def checked(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Traced:
        if name in _PAIRWISE and arguments:
            _refuse_builtin_use(name, arguments)
        position = 2 if name in ("reduce", "topk", "quantile") else 1  # of `over`
        over = keywords.get("axis", keywords.get("over", arguments[position] if len(arguments) > position else None))
        numbers = [n for n in (over if isinstance(over, tuple | list) else (over,)) if is_number(n)]
        if "axis" not in keywords and "keepdims" not in keywords and not numbers:
            return function(*arguments, **keywords)
        fault = f"ns.{name} takes indices in over=, and no axis= or keepdims=, as indices broadcast by name"
        fault = f"{numbers[0]} is not an index: {fault}" if numbers else fault
        if position == 1:
            options = keywords | {"axis": over, "over": None, "value": None}
            raise traced.habit_error(fault, name, next(iter(arguments), keywords.get("value")), (), options)
        value = next((argument for argument in arguments if isinstance(argument, Traced)), None)
        axis = over.expr if isinstance(over, Traced) else over
        indices = () if value is None else habits.indices_at(value.example, axis)
        raise KernelError(f"{fault}; {choices(f'over={show_indices(indices)}')}" if indices else fault)

    return checked


def _index(value: object) -> IndexVar:
    if isinstance(value, str):
        value = Index(value)
    found = expr_of(value) if isinstance(value, Traced) else None
    if found and found.free and not isinstance(found, IndexVar):
        raise KernelError(f"{value!r} is not an index; its indices are {show_indices(found.free)}")
    if not isinstance(found, IndexVar):
        raise KernelError(f"{value!r} is not an index; make indices with ns.indices")
    return found


def _dtype(dtype: DTypeLike) -> np.dtype:
    try:
        found = np.dtype(dtype)
    except TypeError:
        found = np.dtype(object)
    if dtype is None or found.kind not in "biufc" or found.char in "egG":
        raise KernelError(f"{dtype!r} is not a dtype that kernels have; they go from bool to complex128")
    return found.newbyteorder("=")


def where(condition: object, yes: object, no: object) -> Any:
    """`yes` where the condition holds, else `no`. Only the chosen branch counts; a literal `0` there is absent."""
    return Traced(Where(expr_of(condition), expr_of(yes), expr_of(no)))


def select(value: object, keep: object) -> Any:
    """`value` where `keep` holds, and absent elsewhere. The work for the rest is skipped."""
    return Traced(Select(expr_of(value), expr_of(keep)))


def stored(value: object) -> Any:
    """True where `value` is not absent; absent, and so false, where it is."""
    return Traced(Stored(expr_of(value)))


def filled(value: object) -> Any:
    """`value`, with a stored zero wherever it is absent: so it gives NaN when multiplied by an infinity."""
    return apply(algebra.FILL, value)


def cast(value: object, dtype: DTypeLike) -> Any:
    """`value` converted to `dtype`, as by `astype`."""
    return apply(algebra.CAST, value, dtype=_dtype(dtype))


def bitcast(value: object, dtype: DTypeLike) -> Any:
    """The bits of `value` read as `dtype`, which must have the same width."""
    return apply(algebra.BITCAST, value, dtype=_dtype(dtype))


def size(index: object) -> Any:
    """The size of an index, as a scalar."""
    return Traced(Size(_index(index).name))


class _Padded(Traced):
    def __init__(self, tensor: TracedTensor) -> None:
        self._tensor, self.fixed_sizes = tensor, ()

    @property
    def expr(self) -> Access:
        return replace(self._tensor.expr, padded=True)

    def __getitem__(self, key: object) -> Traced:
        return Traced(self._tensor.read(key, padded=True))


def pad(tensor: object) -> Any:
    """The tensor, absent outside its bounds: `pad(I)[i + p - 1, j]`."""
    if isinstance(tensor, _Padded):
        return tensor
    if not isinstance(tensor, TracedTensor):
        raise KernelError("ns.pad takes a whole tensor, and the subscripts come after it: ns.pad(x)[i - 1]")
    return _Padded(tensor)


def _case(case: object, *operands: object) -> object:
    if case is None:
        return 0
    value = case(*operands) if callable(case) else case
    # A function's literal zero is a stored zero, unlike a case that is left out.
    return apply(algebra.FILL, value) if not isinstance(value, Traced) and (callable(case) or value != 0) else value


def unary(value: object, present: object = None, absent: object = None) -> Any:
    """`present(value)` where `value` is stored and `absent` elsewhere. A case left out is absent."""
    return where(stored(value), _case(present, value), _case(absent))


def binary(first: object, second: object, overlap: object = None, left: object = None, right: object = None) -> Any:
    """`overlap(a, b)` where both are stored, `left(a)` and `right(b)` where one is. A case left out is absent."""
    both, only_first, only_second = _case(overlap, first, second), _case(left, first), _case(right, second)
    return where(stored(first), where(stored(second), both, only_first), where(stored(second), only_second, 0))


def bound_indices(value: object, over: object) -> tuple[IndexVar, ...]:
    """The indices that `over=` names."""
    listed = over if isinstance(over, tuple | list) else (over,)
    bound = expr_of(value).free if over is None else tuple(map(_index, listed))
    if len(set(bound)) < len(bound):
        raise KernelError("over= names an index twice")
    return bound


def _reduce(
    operation: algebra.Operation, value: object, over: object, where: object, initial: object, dtype: np.dtype = UNTYPED
) -> Traced:
    body, bound = expr_of(value), bound_indices(value, over)
    mask, start = (None if part is None else expr_of(part) for part in (where, initial))
    if start and set(start.free) & set(bound):
        raise KernelError("initial= can't use an index that is reduced over")
    return Traced(Reduce(operation, body, bound, mask, start, dtype))


@over_indices
def sum(
    value: object, over: object = None, *, where: object = None, initial: object = None, dtype: DTypeLike | None = None
) -> Any:
    """The sum over an index or a tuple of them; with no `over`, over all that `value` uses."""
    return _reduce(algebra.ADD, value, over, where, initial, UNTYPED if dtype is None else _dtype(dtype))


def _reduction(operation: algebra.Operation, name: str, doc: str) -> Callable[..., Any]:
    def reduction(value: object, over: object = None, *, where: object = None, initial: object = None) -> Traced:
        return _reduce(operation, value, over, where, initial)

    reduction.__name__ = reduction.__qualname__ = name
    reduction.__doc__ = f"{doc} Absent points count as zeros, unless `where` leaves them out."
    return over_indices(reduction)


prod = _reduction(algebra.MULTIPLY, "prod", "The product over `over`.")
max = _reduction(algebra.MAXIMUM, "max", "The largest value over `over`; NaN wins.")
min = _reduction(algebra.MINIMUM, "min", "The smallest value over `over`; NaN wins.")
any = _reduction(algebra.LOGICAL_OR, "any", "Whether some value over `over` is true.")
all = _reduction(algebra.LOGICAL_AND, "all", "Whether every value over `over` is true.")
argmax = _reduction(algebra.ARGMAX, "argmax", "The first place of the largest value; flat over several indices.")
argmin = _reduction(algebra.ARGMIN, "argmin", "The first place of the smallest value; flat over several indices.")


@over_indices
def reduce(
    function: Callable, value: object, over: object = None, identity: object = None, *, where: object = None
) -> Any:
    """Reduce with any associative, commutative function: a NumPy ufunc, or a scalar function of two arguments."""
    if not callable(function):
        raise KernelError(f"ns.reduce takes the function first, but {function!r} is not one")
    function = _PYTHON_OPERATORS.get(function, function)
    operation = algebra.operation_for(function)
    if operation is None:
        own = function if isinstance(function, Elementwise) else Elementwise(function)
        operation = algebra.user_operation(own.as_of_now())
    elif not operation.associative:
        raise KernelError(f"np.{operation.name} is not associative and commutative, so it can't reduce")
    if identity is None and operation.identity is None:
        raise KernelError(f"ns.reduce needs identity=, the result of {operation.name} over no points")
    return _reduce(operation, value, over, where, identity)


@over_indices
def topk(value: object, count: object, over: object) -> Any:
    """The `count` largest entries along `over` that are not absent; ties go to the lower index."""
    limit = expr_of(count)
    is_count = isinstance(count, Traced) or (isinstance(count, int | np.integer) and count >= 0)
    if not (limit.constant and is_count):
        raise KernelError("the count of ns.topk must be a non-negative integer or an int parameter")
    if isinstance(over, tuple | list):
        if len(over) != 1:
            raise KernelError("ns.topk ranks along one index, as in over=j")
        (over,) = over
    return Traced(TopK(expr_of(value), limit, _index(over)))


def let(annotation: object, value: object) -> Any:
    """Store `value` in a temporary of the given format, which can be read at other subscripts."""
    trace = traced.current_trace("ns.let")
    definition = define(annotation, expr_of(value), trace, "ns.let")
    written = annotation.__name__ if isinstance(annotation, type) else repr(annotation)
    tensor = Temporary(call_text("ns.let", written, traced.argument_text(value)), definition, trace)
    tensor.subscripts = tuple(map(bare, definition.axes))
    return tensor


def _clip(a: Traced, a_min: object = None, a_max: object = None, *, min: object = None, max: object = None) -> Traced:
    limits: tuple[Callable[..., Traced], ...] = np.maximum, np.maximum, np.minimum, np.minimum
    for bound, limit in zip((a_min, min, a_max, max), limits, strict=True):
        a = a if bound is None else limit(a, bound)
    return a


def _numpy_where(condition: object, *branches: object) -> Traced:
    if len(branches) != 2:
        raise KernelError("np.where needs both branches here; to keep the entries where a mask holds, use ns.select")
    return where(condition, *branches)


Traced.numpy_functions |= {np.where: _numpy_where, np.astype: cast, np.clip: _clip}
Traced.numpy_functions |= {np.real: operator.attrgetter("real"), np.imag: operator.attrgetter("imag")}
