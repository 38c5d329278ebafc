"""The symbolic values that a kernel's body runs on, and indices."""

from __future__ import annotations

import contextvars
import itertools
import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpy.typing import DTypeLike

from numsparse import algebra
from numsparse.errors import KernelError, Location, user_frames
from numsparse.formats.format import MAX_RANK, Format
from numsparse.frontend import habits
from numsparse.notation.affine import as_affine
from numsparse.notation.expr import UNTYPED, Access, Affine, Apply, Const, Expr, IndexVar, Operand, Where, bare
from numsparse.notation.origin import argument_axis, origin_of
from numsparse.notation.program import Definition
from numsparse.notation.show import choices, pasteable, reduction_name, show, written_name
from numsparse.notation.sizes import NOT_FROM_THE_END

MAX_DEPTH = 200
MAX_OPERATIONS = 5000
_LARGEST_CONSTANT = 2**60
PYTHON_NUMBERS: tuple[type, ...] = (bool, int, float, complex)


@dataclass
class Trace:
    """What a running body has told us besides its value."""

    frame: FrameType | None = None  # the one that runs the body
    parameters: tuple[str, ...] = ()
    warnings: list[tuple[str, Location]] = field(default_factory=list)
    fixed: dict[str, int] = field(default_factory=dict)
    declared: list[Access] = field(default_factory=list)
    extents: list[tuple[IndexVar, Affine]] = field(default_factory=list)
    primal: list[Definition] = field(default_factory=list)
    states: list[Operand] = field(default_factory=list)  # of sweeps
    in_parts: dict[tuple[Operand, tuple[IndexVar, ...]], Operand] = field(default_factory=dict)  # by joined indices
    serial: Iterator[int] = field(default_factory=lambda: itertools.count(1))

    def fix(self, name: str, size: int) -> None:
        if self.fixed.setdefault(name, size) != size:
            raise KernelError(
                f"index {origin_of(name)} is given two sizes, {self.fixed[name]} and {size}; rename one of them"
            )

    def variable_name(self, value: object, frames: Sequence[FrameType]) -> str | None:
        """The first variable of these frames that holds `value`. A prime keeps it apart from a parameter."""
        name = next((name for frame in frames for name, held in frame.f_locals.items() if held is value), None)
        return f"{name}'" if name in self.parameters else name


active_trace: contextvars.ContextVar[Trace | None] = contextvars.ContextVar("active_trace", default=None)


def current_trace(what: str) -> Trace:
    trace = active_trace.get()
    if trace is None:
        raise KernelError(f"{what} works only inside a function under @sparse_kernel")
    return trace


def expr_of(value: object) -> Expr:
    """A traced value or a number as an expression."""
    if isinstance(value, Traced):
        if trace := active_trace.get():
            for name, size in value.fixed_sizes:
                trace.fix(name, size)
        return value.expr
    if isinstance(value, np.ndarray) and value.ndim == 0:
        value = value[()]
    if isinstance(value, np.number | np.bool_) and value.dtype.kind in "biufc" and value.dtype.char not in "gG":
        return Const(value)
    for kind in PYTHON_NUMBERS:
        if isinstance(value, kind):
            return Const(kind(value))
    if hasattr(value, "shape") or isinstance(value, list):
        raise KernelError(
            f"a kernel can't capture a {type(value).__name__}; pass it as a parameter, such as x: Dense[i]"
        )
    raise KernelError(f"{value!r} is not a number or a traced value")


def apply(operation: algebra.Operation, *operands: object, dtype: np.dtype = UNTYPED) -> Traced:
    """Trace one operation."""
    sizes = tuple(pair for operand in operands if isinstance(operand, Traced) for pair in operand.fixed_sizes)
    return Traced(Apply(operation, tuple(map(expr_of, operands)), dtype), tuple(dict.fromkeys(sizes)))


def subscript_of(value: object) -> Affine:
    if not isinstance(value, Traced | int | np.integer):
        raise KernelError(
            f"{value!r} is not a subscript; write an index for each axis, as in A[i, j] or x[2*i + 1], and slice "
            "arguments outside the kernel. Indices broadcast by name, with no need for None"
        )
    subscript = as_affine(expr_of(value), any_stride=True)
    if any(abs(n) > _LARGEST_CONSTANT for n in (subscript.constant, *(n for _, n in subscript.terms))):
        raise KernelError("the numbers in a subscript must be below 2**60")
    return subscript


def _forward(operation: algebra.Operation) -> Callable[..., Traced]:
    return lambda *operands: apply(operation, *operands)


def _reflected(operation: algebra.Operation) -> Callable[..., Traced]:
    return lambda right, left: apply(operation, left, right)


def _refuse(message: str) -> Callable[..., NoReturn]:
    def refuse(*_: object, **__: object) -> NoReturn:
        raise KernelError(message)

    return refuse


def habit_error(
    fault: str, name: str, value: object, arguments: Sequence[object] = (), keywords: Mapping[str, object] = {}
) -> KernelError:
    """The error for a method, attribute or function of NumPy or SciPy on `value`, with its spelling if there is one."""
    if isinstance(value, Traced):
        # A number is an operand, unless it counts axes.
        def plain(item: object, is_operand: bool) -> object:
            return expr_of(item) if isinstance(item, Traced) or (is_operand and is_number(item)) else item

        operands = [plain(argument, name not in habits.WITH_AXES) for argument in arguments]
        named = {key: plain(argument, key in ("initial", "where", "ddof")) for key, argument in keywords.items()}
        if found := habits.spelling(name, value.example, operands, named):
            return KernelError(f"{fault}; {choices(found)}")
    if name in habits.ADVICE:
        return KernelError(f"{fault}; {habits.ADVICE[name]}")
    return KernelError(
        f"{fault}; for single values use ufuncs, such as np.rint or np.isnan, and ns.where, and for whole axes "
        "subscripts, ns.size(i), and reductions such as ns.sum(e, over=j)"
    )


class Traced:
    """An expression in index notation. Operators and NumPy's ufuncs build larger ones."""

    numpy_functions: ClassVar[dict[object, Callable[..., Traced]]] = {}  # filled by `functions.py` and `composites.py`

    def __init__(self, expr: Expr, fixed_sizes: tuple[tuple[str, int], ...] = ()) -> None:
        if expr.depth > MAX_DEPTH:
            raise KernelError(f"this expression is nested more than {MAX_DEPTH} deep; store a part with ns.let")
        self._expr, self.fixed_sizes = expr, fixed_sizes

    @property
    def expr(self) -> Expr:
        return self._expr

    @property
    def example(self) -> Expr:
        """The expression for a message, which even a tensor without subscripts has."""
        return self.expr

    __add__, __radd__ = _forward(algebra.ADD), _reflected(algebra.ADD)
    __sub__, __rsub__ = _forward(algebra.SUBTRACT), _reflected(algebra.SUBTRACT)
    __mul__, __rmul__ = _forward(algebra.MULTIPLY), _reflected(algebra.MULTIPLY)
    __truediv__, __rtruediv__ = _forward(algebra.DIVIDE), _reflected(algebra.DIVIDE)
    __floordiv__, __rfloordiv__ = _forward(algebra.FLOOR_DIVIDE), _reflected(algebra.FLOOR_DIVIDE)
    __mod__, __rmod__ = _forward(algebra.REMAINDER), _reflected(algebra.REMAINDER)
    __pow__, __rpow__ = _forward(algebra.POWER), _reflected(algebra.POWER)
    __and__, __rand__ = _forward(algebra.AND), _reflected(algebra.AND)
    __or__, __ror__ = _forward(algebra.OR), _reflected(algebra.OR)
    __xor__, __rxor__ = _forward(algebra.XOR), _reflected(algebra.XOR)
    __lshift__, __rlshift__ = _forward(algebra.LEFT_SHIFT), _reflected(algebra.LEFT_SHIFT)
    __rshift__, __rrshift__ = _forward(algebra.RIGHT_SHIFT), _reflected(algebra.RIGHT_SHIFT)
    __lt__, __le__ = _forward(algebra.LESS), _forward(algebra.LESS_EQUAL)
    __gt__, __ge__ = _forward(algebra.GREATER), _forward(algebra.GREATER_EQUAL)
    __neg__, __pos__ = _forward(algebra.NEGATIVE), _forward(algebra.POSITIVE)
    __abs__, __invert__ = _forward(algebra.ABSOLUTE), _forward(algebra.INVERT)
    conj = conjugate = _forward(algebra.CONJUGATE)
    real = property(_forward(algebra.REAL))
    imag = property(_forward(algebra.IMAG))

    __float__ = __complex__ = __int__ = __round__ = __trunc__ = __floor__ = __ceil__ = _refuse(
        "a traced value has no number yet, so math.exp, float() and the like can't take it; use NumPy's functions, "
        "such as np.exp, or ns.cast, or put the code under @ns.elementwise"
    )
    __index__ = _refuse(
        "a traced value has no number yet, so it can't count a Python loop or index a Python object; "
        "use ns.sum(..., over=), and pass arrays as parameters"
    )
    __iter__ = __len__ = _refuse("a traced value can't be iterated; use ns.sum(..., over=j), or ns.size(j)")
    __array__ = _refuse("a traced value can't become an array; use NumPy's ufuncs, ns.where and ns.sum on it")

    def __matmul__(self, other: object) -> NoReturn:
        raise habit_error("kernels have no @", "matmul", self, (other.example if isinstance(other, Traced) else None,))

    def __rmatmul__(self, other: object) -> NoReturn:
        raise habit_error("kernels have no @", "matmul", other)

    def __setitem__(self, key: object, value: object) -> NoReturn:
        fault = "a kernel doesn't assign to tensors"
        if isinstance(key, Traced) and habits.is_condition(key.example) and key.example.free == self.example.free:
            changed = pasteable(Where(key.example, expr_of(value), self.example))
            raise KernelError(f"{fault}; for the changed tensor, {choices(changed)}")
        raise KernelError(f"{fault}; return an expression, such as ns.where(c, new, old), and call it with out=")

    def __eq__(self, other: object) -> Any:
        return apply(algebra.EQUAL, self, other) if _is_operand(other) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return apply(algebra.NOT_EQUAL, self, other) if _is_operand(other) else NotImplemented

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        expr = self.expr
        if active_trace.get() is None and isinstance(expr, Apply):
            same = len(set(expr.operands)) == 1
            if expr.operation in (algebra.EQUAL, algebra.NOT_EQUAL):
                return same == (expr.operation == algebra.EQUAL)
        raise KernelError(
            "a traced value has no truth value yet; write ns.where(c, a, b) for `if`, & | ~ for `and`, `or`, `not` "
            "and chained comparisons, and np.maximum or np.minimum for max() and min()"
        )

    def __getitem__(self, key: object) -> Traced:
        self._refuse_mask(key)
        axes = ", ".join(index.name for index in habits.axes_of(self.expr))
        if not axes:
            raise KernelError(f"{self!r} has no indices, so it takes no subscripts")
        stored = (f"ns.let(ns.{format}[{axes}], {pasteable(self.expr)})" for format in ("Sparse", "Dense"))
        raise KernelError(f"only tensors take subscripts; before them, {choices(*stored)}")

    def _refuse_mask(self, key: object) -> None:
        parts = key if isinstance(key, tuple) else (key,)
        for axis, part in enumerate(parts):
            if isinstance(part, Traced) and habits.is_condition(part.example):
                cure = habits.masking(self.example, part.example, axis if len(_without_colons(parts)) == 1 else None)
                raise KernelError(f"a condition is not a subscript; {cure}")

    def astype(self, dtype: DTypeLike) -> Traced:
        """The same as `ns.cast(self, dtype)`."""
        return self.numpy_functions[np.astype](self, dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: object, **options: object) -> Traced:
        operation = algebra.operation_for(ufunc)
        if ufunc is np.matmul:
            raise habit_error("np.matmul is not available in kernels", "matmul", operands[0], operands[1:])
        if method == "reduce" and operation:
            fault, keywords = f"np.{ufunc.__name__}.reduce is not available in kernels", {"axis": 0} | options
            raise habit_error(fault, reduction_name(operation), operands[0], (), keywords)
        if method != "__call__" or options:
            raise KernelError(f"call np.{ufunc.__name__} with operands alone; see ns.reduce, ns.where and ns.cast")
        if ufunc is getattr(sys.modules.get("scipy.special"), "expit", None):  # which is slow to import
            return self.numpy_functions["scipy.special.expit"](*operands)
        if operation is None:
            raise KernelError(
                f"{ufunc.__name__} is not available in kernels; write out its formula with NumPy's ufuncs, here or "
                "under @ns.elementwise"
            )
        return apply(operation, *operands)

    def __array_function__(
        self, function: Callable[..., object], types: object, args: Sequence[object], kwargs: Mapping[str, object]
    ) -> Traced:
        if function not in self.numpy_functions:
            name, (value, *rest) = function.__name__, args or (None,)
            fault = f"{function.__module__.replace('numpy', 'np')}.{name} is not available in kernels"
            raise habit_error(fault, name, value, rest, kwargs)
        return self.numpy_functions[function](*args, **kwargs)

    def __getattr__(self, name: str) -> Callable[..., NoReturn]:
        if name.startswith("_") or active_trace.get() is None or name in ("expr", "example", "fixed_sizes"):
            raise AttributeError(name)

        def method(*arguments: object, **keywords: object) -> NoReturn:
            raise habit_error(f"a traced value has no .{name}", name, self, arguments, keywords)

        # A method's cure depends on its arguments.
        return method if name in habits.METHODS else method()

    def __repr__(self) -> str:
        return show(self._expr)


def _without_colons(parts: Sequence[object]) -> list[object]:
    return [part for part in parts if not (isinstance(part, slice) and part == slice(None))]


def _is_operand(value: object) -> bool:
    return isinstance(value, Traced) or is_number(value)


def is_number(value: object) -> bool:
    return isinstance(value, int | float | complex | np.number | np.bool_)


class Index(Traced):
    """A named index, optionally of fixed size. In a kernel, indices of one name are the same index."""

    def __init__(self, name: str, size: int | None = None) -> None:
        if not (isinstance(name, str) and name.isidentifier()):
            raise KernelError(f"the name of an index must be an identifier, not {name!r}")
        if size is not None and not (isinstance(size, int | np.integer) and size >= 0):
            raise KernelError(f"the size of index {name} must be a non-negative integer, not {size!r}")
        self.name, self.size = name, None if size is None else operator.index(size)
        super().__init__(IndexVar(name), () if self.size is None else ((name, self.size),))

    def __hash__(self) -> int:
        return hash(self.name)

    def __reduce__(self) -> tuple[object, ...]:
        return Index, (self.name, self.size)


def indices(names: str) -> tuple[Any, ...]:
    """One index for each name in a string: `i, j = indices("i j")`."""
    if not isinstance(names, str):
        raise KernelError('ns.indices takes one string of names, as in ns.indices("i j k")')
    return tuple(map(Index, names.replace(",", " ").split()))


class TracedTensor(Traced):
    """A tensor inside a kernel. Bare, it stands for its read at the annotated subscripts."""

    def __init__(self, name: str, format: Format) -> None:
        self._name, self.format, self.fixed_sizes = name, format, ()
        self.tensor: Operand | None = None
        self.subscripts: tuple[Affine, ...] | None = None

    @property
    def name(self) -> str:
        return self._name

    @property
    def rank(self) -> int | None:
        return len(self.tensor.dims) if self.tensor else self.format.rank

    def operand(self, rank: int) -> Operand:
        """The tensor, whose rank its first use decides."""
        if self.rank not in (None, rank):
            fault = f"{self.name} has {self.rank} axes, but is used with {rank} subscripts; give it one for each axis"
            if self.tensor is None and rank:
                fault += f", or for its format {choices(*habits.formats_of_rank(rank))}"
            raise KernelError(fault if self.tensor is None else f"{fault}, as in {pasteable(self.example)}")
        if rank > MAX_RANK:
            raise KernelError(f"a tensor has at most {MAX_RANK} axes, but {self.name} has {rank}")
        if self.tensor is None:
            dims = tuple(IndexVar(argument_axis(self.name, axis)) for axis in range(rank))
            self.tensor = Operand(self.name, dims, self.format)
        return self.tensor

    def read(self, key: object, padded: bool = False) -> Access:
        self._refuse_mask(key)
        parts = key if isinstance(key, tuple) else (key,)
        given = _without_colons(parts)
        if len(given) == 1 and (self.rank or 0) > 1 and isinstance(given[0], TracedTensor) and parts[0] is given[0]:
            raise KernelError(
                f"{self.name} needs a subscript for each axis, as in A[rows[k], j] to gather rows; "
                + habits.masking(self.example, given[0].example, 0)
            )
        if len(given) < len(parts) == (self.rank or len(parts)) and all(map(_is_operand, given)):
            fault, read = "a whole axis is an index, not a colon", self._at_own_indices(parts)
            if any(isinstance(part, int | np.integer) and part < 0 for part in given):
                raise KernelError(f"{fault}, and {NOT_FROM_THE_END}")
            if len(read.free) < sum(len(subscript.free) for subscript in read.subscripts):
                raise KernelError(f"{fault}; give it one that the other subscripts don't use")
            raise KernelError(f"{fault}; {choices(pasteable(read))}")
        subscripts = tuple(map(subscript_of, parts))
        return Access(self.operand(len(subscripts)), subscripts, padded)

    def _at_own_indices(self, parts: Sequence[object]) -> Access:
        """A read for a message: the tensor's own subscripts stand for colons, and for the axes after `parts`."""
        rank = self.rank or len(parts) or 2
        own = self.subscripts or tuple(bare(IndexVar(name)) for name in habits.USUAL_INDICES[:rank])
        padded = (*parts, *[slice(None)] * rank)
        subscripts = tuple(s if isinstance(p, slice) else subscript_of(p) for p, s in zip(padded, own, strict=False))
        return Access(Operand(self.name, (), self.format), subscripts)

    @property
    def example(self) -> Expr:
        return self._at_own_indices(()) if self.subscripts is None else self.expr

    @property
    def expr(self) -> Access:
        if self.subscripts is None:
            raise KernelError(f"{self.name} has no subscripts here; give it some, as in {pasteable(self.example)}")
        return Access(self.operand(len(self.subscripts)), self.subscripts)

    def __getitem__(self, key: object) -> Traced:
        return Traced(self.read(key))

    def __repr__(self) -> str:
        return self.name


class Temporary(TracedTensor):
    """A tensor that holds a definition. It is named after its variable, or else by `call`, the text that made it."""

    def __init__(self, call: str, definition: Definition, trace: Trace) -> None:
        super().__init__(call, definition.format)
        self._definition, self._trace, self._frames = definition, trace, user_frames(trace.frame)

    @property
    def name(self) -> str:
        # A variable is bound only after the temporary is made, so the name waits for the first use.
        return self.tensor.name if self.tensor else self._trace.variable_name(self, self._frames) or self._name

    @property
    def rank(self) -> int:
        return len(self._definition.axes)

    def operand(self, rank: int) -> Operand:
        if self.tensor is None:
            self.tensor = Operand(self.name, self._definition.axes, self.format, producer=self._definition)
            self._frames = []
        return super().operand(rank)


def argument_text(value: object) -> str:
    """An argument as a user would type it."""
    if isinstance(value, TracedTensor):
        return written_name(value.name)
    return pasteable(expr_of(value)) if _is_operand(value) else "..."
