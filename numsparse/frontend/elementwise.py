"""A user's own scalar function, frozen as it was when it was decorated."""

from __future__ import annotations

import functools
import hashlib
import inspect
import re
import sys
import types
import uuid
from collections.abc import Callable
from typing import Any

import cloudpickle
import numba
import numpy as np
from numpy.typing import DTypeLike

from numsparse.algebra import Slope, Symbol, user_operation
from numsparse.errors import FormatError, KernelError, Location
from numsparse.frontend.freezing import UserFunction, describe, holds_loops, names_wide_floats, with_values
from numsparse.frontend.traced import Traced, apply
from numsparse.notation.node import remembered
from numsparse.runtime.compat import Dispatcher, as_dtype
from numsparse.runtime.jit import cache
from numsparse.runtime.jit.compiling import compiling, dispatcher_of, renamed

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
Derivatives = tuple[Callable[..., object] | None, ...]


class UncompilableError(TypeError):
    """Numba can't compile a user's function for these dtypes."""

    def __init__(self, message: str, location: Location) -> None:
        super().__init__(f"{message}\n{location}")
        self.message, self.location = message, location

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (self.message, self.location)


def _frozen(value: object) -> object:
    if isinstance(value, Elementwise):
        return value.as_of_now(with_derivatives=False)  # which may call the function that is being frozen
    return value.copy() if isinstance(value, np.ndarray) else value


def _chained(derivative: Callable[..., Symbol], g: Symbol, y: Symbol, *operands: Symbol) -> Symbol:
    return g * derivative(*operands)


class Elementwise(UserFunction):
    """A scalar function for use in kernels. On plain numbers it runs as written."""

    def __init__(
        self, function: Callable[..., object], dtype: DTypeLike | None = None, derivatives: Derivatives = ()
    ) -> None:
        function = getattr(function, "py_func", function)
        if not isinstance(function, types.FunctionType):
            raise KernelError(f"{function!r} is not a Python function; wrap it in one, under @ns.elementwise")
        functools.update_wrapper(self, function, updated=())
        self.name, self.dtype = function.__name__.strip("<>"), None if dtype is None else np.dtype(dtype)
        self.original, self.derivatives = function, derivatives
        self.location = Location(function.__code__.co_filename, function.__code__.co_firstlineno)
        self._snapshot: Elementwise | None = None
        self._result_types: dict[tuple[np.dtype, ...], np.dtype] = {}

    def as_of_now(self, with_derivatives: bool = True) -> Elementwise:
        """The function with today's values of its globals and closure, which a kernel keeps for good."""
        if self._snapshot is self:
            return self
        try:
            function = with_values(self.original, _frozen)
        except (RecursionError, ValueError):
            raise KernelError(f"{self.name} calls itself, or uses a name that is not set yet", self.location) from None
        wanted = self.derivatives if with_derivatives else ()
        derivatives = tuple(own.as_of_now() if isinstance(own, Elementwise) else own for own in wanted)
        fresh = Elementwise(function, self.dtype, derivatives)
        fresh._snapshot, fresh.name = fresh, self.name
        if len(fresh.derivatives) < len(self.derivatives):
            return fresh
        old = self._snapshot
        if not (old and fresh.fingerprint and fresh.fingerprint == old.fingerprint and derivatives == old.derivatives):
            old = self._snapshot = fresh
        return old

    @property
    def slopes(self) -> tuple[Slope | None, ...]:
        """The derivatives as the table of operations has them."""
        return tuple(own and functools.partial(_chained, own) for own in self.derivatives)

    @remembered
    def fingerprint(self) -> str | None:
        """A hash of all that decides the machine code, or None if it refers to something that can't be hashed."""
        try:
            return hashlib.sha256(f"{describe(self.original)} {self.dtype}".encode()).hexdigest()[:32]
        except LookupError:
            return None

    @remembered
    def may_run_long(self) -> bool:
        """Whether one call may take any time at all, whatever the planner expects."""
        return holds_loops(self.original)

    @remembered
    def asks_for_width(self) -> bool:
        """Whether a float64 result is the user's doing, and not just that of a Python number beside float32."""
        return self.dtype is not None or names_wide_floats(self.original)

    @remembered
    def compiled(self) -> Dispatcher:
        """The Numba dispatcher that generated code calls."""
        function = with_values(self.original, lambda value: value.compiled if isinstance(value, Elementwise) else value)
        name = f"{self.name}_{self.fingerprint or uuid.uuid4().hex}"
        return dispatcher_of(renamed(function, name), no_cpython_wrapper=True, boundscheck=True)

    def result_type(self, dtypes: tuple[np.dtype, ...]) -> np.dtype:
        natural = self.natural_type(dtypes)
        return natural if self.dtype is None else self.dtype

    def natural_type(self, dtypes: tuple[np.dtype, ...]) -> np.dtype:
        """The dtype that Numba finds for the result."""
        if dtypes not in self._result_types:
            key = self.fingerprint and cache.key_of("result type", self.fingerprint, str(dtypes))
            known = cache.load(key) if key else None
            found = np.dtype(known.decode()) if known else self._infer(dtypes)
            if key and not known:
                cache.save(key, found.str.encode())
            self._result_types[dtypes] = found
        return self._result_types[dtypes]

    def _infer(self, dtypes: tuple[np.dtype, ...]) -> np.dtype:
        signature = tuple(map(numba.from_dtype, dtypes))
        try:
            with compiling():
                self.compiled.compile(signature)
            result = self.compiled.overloads[signature].signature.return_type
            if not isinstance(result, numba.types.Number | numba.types.Boolean):
                raise TypeError(f"it returns {result}, and must return one number on every path")
        except Exception as error:
            text = re.sub(r"\x1b\[[0-9;]*m", "", str(error))
            lines = [line.strip() for line in text.splitlines() if line.strip() and not line.startswith("Failed in")]
            found = re.search(r'File "[^"]*", line (\d+)', text)
            raise UncompilableError(
                f"Numba can't compile {self.name} for ({', '.join(map(str, dtypes))}): {' '.join(lines[:1])}. Use only "
                "numbers, math and NumPy's scalar functions in it, and put its helpers under @ns.elementwise too",
                Location(self.location.file, int(found[1])) if found else self.location,
            ) from None
        return as_dtype(numba.types.unliteral(result))

    def on_arrays(self, *arrays: np.ndarray) -> np.ndarray:
        """The function applied to each element, in plain Python."""
        points = np.broadcast_arrays(*arrays)
        result = np.zeros(points[0].shape, self.result_type(tuple(array.dtype for array in points)))
        for point in np.ndindex(result.shape):
            result[point] = np.asarray(self.original(*(array[point] for array in points))).astype(result.dtype)
        return result

    def __call__(self, *args: object, **kwargs: object) -> Any:
        if not any(isinstance(value, Traced) for value in (*args, *kwargs.values())):
            return self.original(*args, **kwargs)
        try:
            bound = inspect.signature(self.original).bind(*args, **kwargs)
        except TypeError as error:
            raise KernelError(f"{self.name}: {error}") from None
        bound.apply_defaults()
        return apply(user_operation(self.as_of_now()), *bound.arguments.values())

    def __reduce__(self) -> tuple[object, ...]:
        return restore_elementwise, self.stored()

    def stored(self) -> tuple[str, str, bytes, np.dtype | None, Derivatives]:
        """The arguments of `restore_elementwise`."""
        frozen = self.as_of_now()
        return self.name, _PYTHON, cloudpickle.dumps(frozen.original), self.dtype, frozen.derivatives


def restore_elementwise(
    name: str, python: str, function: bytes, dtype: np.dtype | None, derivatives: Derivatives = ()
) -> Elementwise:
    """A stored function. It is bytecode, which would crash another version of Python."""
    if python != _PYTHON:
        raise FormatError(
            f"the function {name} was pickled by Python {python}, and {_PYTHON} can't run it; define it again"
        )
    return Elementwise(cloudpickle.loads(function), dtype, derivatives).as_of_now()


def _derivatives(function: Elementwise, given: object) -> Derivatives:
    listed = given if isinstance(given, tuple | list) else (given,)
    count = len(inspect.signature(function.original).parameters)
    if len(listed) != count:
        raise KernelError(
            f"{function.name} has {count} arguments, so derivative= takes a tuple of {count} functions, not "
            f"{len(listed)}; each gets all the arguments, and None stands for zero"
        )
    found = [own if own is None or isinstance(own, Elementwise | np.ufunc) else Elementwise(own) for own in listed]
    for own in found:
        if isinstance(own, Elementwise) and own.name == "lambda":
            own.name = f"derivative_of_{function.name}"
    return tuple(found)


def elementwise(
    function: Callable[..., object] | None = None, *, dtype: DTypeLike | None = None, derivative: object = None
) -> Any:
    """Let kernels call a scalar Python function, with any control flow that Numba compiles.

    It is called with zeros to learn whether it keeps absence; an exception means no. `dtype` fixes its result type.
    `derivative` is a scalar function of the same arguments, or a tuple with one for each argument.
    """
    if function is None:
        return functools.partial(elementwise, dtype=dtype, derivative=derivative)
    made = Elementwise(function, dtype)
    made.derivatives = () if derivative is None else _derivatives(made, derivative)
    return made
