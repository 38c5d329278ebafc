"""What a user's function refers to: copying it as it is today, and describing it for the cache."""

import dis
import hashlib
import importlib
import numbers
import sys
from collections.abc import Callable, Iterator
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType

import numpy as np

_STABLE_MODULES = ("numpy", "math", "cmath", "operator", "_operator", "builtins", "numba")
_OF_ANY_MODULE = set(vars(ModuleType("")))
_WIDE_TYPES = {"float64", "double", "complex128", "cdouble"}


class UserFunction:
    """A function of the user's that another may call, and that has been looked into."""

    fingerprint: str | None
    may_run_long: bool
    asks_for_width: bool


class _FrozenModule(ModuleType):
    """The attributes of a user's module that one function can name. Pickled kernels refer to this class.

    `imported` names the attributes that a pickle doesn't hold, such as C functions, and that the module itself gives.
    """

    def __init__(self, name: str, attributes: dict[str, object], imported: tuple[str, ...] = ()) -> None:
        super().__init__(name)
        vars(self).update(attributes, **{key: getattr(importlib.import_module(name), key) for key in imported})

    def __reduce__(self) -> tuple[object, ...]:
        attributes, importable = _attributes(self), self.__name__ in sys.modules
        held = {name: value for name, value in attributes.items() if _is_data(value) or not importable}
        return _FrozenModule, (self.__name__, held, tuple(name for name in attributes if name not in held))


def _attributes(module: _FrozenModule) -> dict[str, object]:
    return {name: value for name, value in vars(module).items() if name not in _OF_ANY_MODULE}


def _is_data(value: object) -> bool:
    """Whether freezing keeps a value apart from later edits."""
    return isinstance(value, numbers.Number | np.generic | np.ndarray | tuple | str | UserFunction | _FrozenModule)


def _is_stable(module: str | None) -> bool:
    return (module or "").split(".")[0] in _STABLE_MODULES


def _codes(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        yield from _codes(constant) if isinstance(constant, CodeType) else ()


def _steps(function: FunctionType) -> Iterator[dis.Instruction]:
    return (step for code in _codes(function.__code__) for step in dis.get_instructions(code))


def _loaded(function: FunctionType, *kinds: str) -> list[str]:
    """The names that a function loads with some kinds of instruction."""
    return sorted({step.argval for step in _steps(function) if step.opname in kinds})


def _globals(function: FunctionType) -> dict[str, object]:
    scope = function.__globals__
    return {name: scope[name] for name in _loaded(function, "LOAD_GLOBAL") if name in scope}


def _closure(function: FunctionType) -> tuple[object, ...]:
    return tuple(cell.cell_contents for cell in function.__closure__ or ())


def with_values(function: FunctionType, change: Callable[[object], object]) -> FunctionType:
    """A copy of a function whose globals and closure hold `change` of each number, array or helper in them."""
    names = _loaded(function, "LOAD_ATTR", "LOAD_METHOD")

    def changed(value: object, within: tuple[object, ...] = ()) -> object:
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(changed, value))
        if isinstance(value, ModuleType) and not _is_stable(value.__name__) and value not in within:
            own = vars(value)
            used = {name: changed(own[name], (*within, value)) for name in names if name in own}
            # A module that makes attributes on demand can't be copied.
            if isinstance(value, _FrozenModule) or ("__getattr__" not in own and any(map(_is_data, used.values()))):
                return _FrozenModule(value.__name__, used)
        return change(value)

    namespace = {name: changed(value) for name, value in _globals(function).items()}
    namespace |= {"__name__": __name__, "__builtins__": __builtins__}
    cells = tuple(CellType(changed(value)) for value in _closure(function))
    return FunctionType(function.__code__, namespace, function.__name__, function.__defaults__, cells or None)


def _referred(function: FunctionType) -> list[object]:
    found: list[object] = []
    with_values(function, found.append)
    return found


def names_wide_floats(function: FunctionType) -> bool:
    """Whether a function mentions a 64-bit float type, or refers to NumPy values or helpers that bring one in."""
    attributes = _loaded(function, "LOAD_ATTR", "LOAD_METHOD", "LOAD_GLOBAL")
    return not _WIDE_TYPES.isdisjoint(attributes) or any(map(_may_widen, _referred(function)))


def _may_widen(value: object) -> bool:
    if isinstance(value, UserFunction):
        return value.asks_for_width
    return value.dtype.char not in "?fF" if isinstance(value, np.ndarray | np.generic) else _is_foreign(value)


def _is_foreign(value: object) -> bool:
    """Whether a value is code that we can't look into."""
    return callable(value) and not _is_stable(getattr(value, "__module__", "numpy"))


def holds_loops(function: FunctionType) -> bool:
    """Whether a function may loop: in its own code, in a helper, or over an array."""
    return any("BACKWARD" in step.opname for step in _steps(function)) or any(map(_may_loop, _referred(function)))


def _may_loop(value: object) -> bool:
    if isinstance(value, UserFunction):
        return value.may_run_long
    return isinstance(value, np.ndarray) or _is_foreign(value)


def _code_text(code: CodeType) -> str:
    constants = [_code_text(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    names = code.co_names, code.co_varnames, code.co_freevars
    return repr((code.co_code, code.co_exceptiontable, constants, names, code.co_argcount))


def _describe(value: object) -> str:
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
    if isinstance(value, ModuleType) and _is_stable(value.__name__):
        return value.__name__
    if isinstance(value, np.ufunc) and value == getattr(np, value.__name__, None):
        return f"numpy.{value.__name__}"
    if isinstance(value, type | BuiltinFunctionType) and _is_stable(getattr(value, "__module__", None)):
        return f"{value.__module__}.{value.__name__}"
    if isinstance(value, UserFunction) and value.fingerprint:
        return value.fingerprint
    raise LookupError


def describe(function: FunctionType) -> str:
    """Text that changes whenever a function would compile differently. LookupError if there is none."""
    values = tuple(_globals(function).items()), _closure(function), function.__defaults__
    return f"{_code_text(function.__code__)} {_describe(values)}"
