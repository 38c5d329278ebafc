"""What a user's function refers to: copying it as it is today, and describing it for the cache."""

from __future__ import annotations

import dis
import hashlib
import types
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

_STABLE_MODULES = ("numpy", "math", "cmath", "operator", "_operator", "builtins", "numba")


class Helper:
    """A function of the user's that another may call, and that has been looked into."""

    fingerprint: Any
    may_run_long: Any


class _FrozenModule(types.ModuleType):
    """The attributes of a user's module that one function can name. Pickled kernels refer to this class."""

    def __init__(self, name: str, attributes: dict[str, Any]) -> None:
        super().__init__(name)
        vars(self).update(attributes)

    def __reduce__(self) -> tuple[Any, ...]:
        return _FrozenModule, (self.__name__, _attributes(self))


def _attributes(module: _FrozenModule) -> dict[str, Any]:
    return {name: value for name, value in vars(module).items() if name not in vars(types.ModuleType(""))}


def _is_stable(module: str | None) -> bool:
    return (module or "").split(".")[0] in _STABLE_MODULES


def _codes(code: types.CodeType) -> Iterator[types.CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes(constant) if isinstance(constant, types.CodeType) else ()


def _names(function: Any) -> list[str]:
    """The globals and attributes that a function mentions."""
    return sorted({name for code in _codes(function.__code__) for name in code.co_names})


def _globals(function: Any) -> dict[str, Any]:
    return {name: function.__globals__[name] for name in _names(function) if name in function.__globals__}


def _closure(function: Any) -> tuple[Any, ...]:
    return tuple(cell.cell_contents for cell in function.__closure__ or ())


def with_values(function: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a function whose globals and closure hold `change` of each number, array or helper in them."""
    names = _names(function)

    def changed(value: Any, within: tuple[Any, ...] = ()) -> Any:
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(changed, value))
        if isinstance(value, types.ModuleType) and not _is_stable(value.__name__):
            # Modules import each other, so one that is met again on the way down is left empty.
            reached = [name for name in names if value not in within and hasattr(value, name)]
            used = {name: changed(getattr(value, name), (*within, value)) for name in reached}
            return _FrozenModule(value.__name__, used)
        return change(value)

    namespace = {name: changed(value) for name, value in _globals(function).items()}
    namespace |= {"__name__": __name__, "__builtins__": __builtins__}
    cells = tuple(types.CellType(changed(value)) for value in _closure(function))
    return types.FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, cells or None)


def holds_loops(function: Any) -> bool:
    """Whether a function may loop: in its own code, in a helper, or over an array."""
    steps = (step for code in _codes(function.__code__) for step in dis.get_instructions(code))
    if any("BACKWARD" in step.opname for step in steps):
        return True
    referred: list[Any] = []
    with_values(function, referred.append)
    return any(map(_may_loop, referred))


def _may_loop(value: Any) -> bool:
    if isinstance(value, Helper):
        return value.may_run_long
    return isinstance(value, np.ndarray) or (callable(value) and not _is_stable(getattr(value, "__module__", "numpy")))


def _code_text(code: types.CodeType) -> str:
    constants = [_code_text(c) if isinstance(c, types.CodeType) else repr(c) for c in code.co_consts]
    names = code.co_names, code.co_varnames, code.co_freevars
    return repr((code.co_code, code.co_exceptiontable, constants, names, code.co_argcount))


def _describe(value: Any) -> str:
    if isinstance(value, np.generic):
        return f"scalar {_describe(np.asarray(value))}"  # its repr follows the print options
    if value is None or isinstance(value, bool | int | float | complex | str):
        return f"{type(value).__name__} {value!r}"
    if isinstance(value, tuple):
        return f"{getattr(value, '_fields', '')}({', '.join(map(_describe, value))})"
    if isinstance(value, np.ndarray) and value.dtype.kind != "O":
        return f"{value.dtype.descr} {value.shape} {hashlib.sha256(value.tobytes()).hexdigest()}"
    if isinstance(value, _FrozenModule):
        return f"module {_describe(tuple(_attributes(value).items()))}"
    if isinstance(value, types.ModuleType) and _is_stable(value.__name__):
        return value.__name__
    if isinstance(value, np.ufunc) and value == getattr(np, value.__name__, None):
        return f"numpy.{value.__name__}"
    if isinstance(value, type | types.BuiltinFunctionType) and _is_stable(getattr(value, "__module__", None)):
        return f"{value.__module__}.{value.__name__}"
    if isinstance(value, Helper) and value.fingerprint:
        return value.fingerprint
    raise LookupError


def describe(function: Any) -> str:
    """Text that changes whenever a function would compile differently. LookupError if there is none."""
    values = tuple(_globals(function).items()), _closure(function), function.__defaults__
    return f"{_code_text(function.__code__)} {_describe(values)}"
