"""Every private or undocumented name of Numba and SciPy that numsparse uses.

Most of them buy speed, and without one a slower, public route is taken. Without one of the others, compiling raises an
error that names it. Importing works either way.
"""

from __future__ import annotations

import functools
import operator
import pickle
import pkgutil
import threading
from collections.abc import Callable, Sequence
from types import FrameType
from typing import TYPE_CHECKING, Any, TypeAlias

import numba
import numpy as np
import scipy.sparse as sp
from llvmlite import ir
from numba import types

if TYPE_CHECKING:
    from numba.core.base import BaseContext as Context
    from numba.core.compiler import CompileResult
    from numba.core.datamodel import DataModelManager
    from numba.core.dispatcher import Dispatcher
    from numba.core.imputils import _IternextResult as IterNextResult
    from numba.core.pythonapi import _BoxContext as BoxContext
    from numba.core.pythonapi import _UnboxContext as UnboxContext
    from numba.core.typing import Context as TypingContext
    from numba.core.typing import Signature
else:  # only annotations use these
    Context = BoxContext = UnboxContext = TypingContext = object
    CompileResult = DataModelManager = Dispatcher = IterNextResult = Signature = object

NAMES: dict[str, bool] = {}  # each name that is looked up in Numba, and whether compiling needs it
_lacking: list[str] = []


def check_numba() -> None:
    """Raise if this Numba lacks a name that compiling needs."""
    if _lacking:
        raise RuntimeError(
            f"numsparse needs {', '.join(_lacking)}, which Numba {numba.__version__} does not have; upgrade numsparse, "
            "or install an older Numba"
        )


def _optional(name: str) -> Any:
    NAMES[name] = False
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError):
        return None


def _needed(name: str) -> Any:
    found, NAMES[name] = _optional(name), True
    if found is None:
        _lacking.append(name)
    return found


# Generating code. Numba has no public route to any of this, so each way into compiling calls `check_numba` first.

cgutils = _needed("numba.core.cgutils")
struct_value = _needed("numba.core.cgutils._StructProxy._getvalue")
_CPUDispatcher = _needed("numba.core.registry.CPUDispatcher")
_target = _needed("numba.core.registry.cpu_target")
_AbstractTemplate = _needed("numba.core.typing.templates.AbstractTemplate")
_infer_global = _needed("numba.core.typing.templates.infer_global")
_iternext_impl = _needed("numba.core.imputils.iternext_impl")
_UNTRACKED = _needed("numba.core.imputils.RefType.UNTRACKED")
_lower_constant = _needed("numba.core.imputils.lower_constant")
_return_status = _needed("numba.core.callconv.CPUCallConv._get_return_status")
ERROR_POINTER = _needed("numba.core.callconv.excinfo_ptr_t")
# Numba holds this lock while it types an njit caller, and plans our kernels under it. So no lock of ours may be held
# while we compile: the two could be taken in either order.
COMPILER_LOCK = _needed("numba.core.compiler_lock.global_compiler_lock") or threading.RLock()
# Numba makes this context on first use, taking a lock of its own and then that one. Made now, it can't deadlock us.
_context = _target and _target.target_context
_describe_target = _optional("numba.core.codegen.CPUCodegen.magic_tuple")
# The option that leaves reference counting out of a function.
UNCOUNTED = {"_nrt": False} if _optional("numba.core.cpu.CPUTargetOptions._nrt") else {}


def new_dispatcher(function: Callable[..., object], options: dict[str, object]) -> Dispatcher:
    """What `numba.jit` gives, even under NUMBA_DISABLE_JIT."""
    check_numba()
    return _CPUDispatcher(function, locals={}, targetoptions=options)


def c_address(dispatcher: Dispatcher) -> int:
    """The address at which C can call a function that was compiled for one signature."""
    (result,) = dispatcher.overloads.values()
    return result.library.get_pointer_to_function(result.fndesc.llvm_cfunc_wrapper_name)


def declare(function: object, typer: Callable[..., Sequence[types.Type] | None], literal: bool = False) -> None:
    """Type calls of `function`. `typer` maps argument types to (result, *parameters), or None if they don't fit."""

    def generic(template: object, args: Sequence[types.Type], keywords: object) -> Signature | None:
        found = typer(*args)
        return found[0](*found[1:]) if found else None

    if not _lacking:
        members = {"key": function, "prefer_literal": literal, "generic": generic}
        _infer_global(function, types.Function(type("Template", (_AbstractTemplate,), members)))


def call_signature(function: types.Type, arguments: tuple[types.Type, ...]) -> Signature:
    return _target.typing_context.resolve_function_type(function, arguments, {})


def templates_of(function: Callable[..., object]) -> tuple[type, ...]:
    """What types the calls of a function that has just been given an `overload`."""
    check_numba()
    _target.typing_context.refresh()
    return _target.typing_context.resolve_value_type(function).templates


def iternext(emit: Callable[..., None]) -> Callable[..., object]:
    """Decorate `emit(context, builder, signature, args, result)`, the step of an iterator over numbers."""
    return emit if _lacking else _iternext_impl(_UNTRACKED)(emit)


def lower_constant(kind: type) -> Callable[[Callable[..., ir.Value]], object]:
    """Decorate `emit(context, builder, kind, value)`, which builds a constant of this type."""
    return (lambda emit: emit) if _lacking else _lower_constant(kind)


def raise_if_failed(context: Context, builder: ir.IRBuilder, code: ir.Value, error: ir.Value) -> None:
    """Raise the exception, if any, of a call whose return code and ERROR_POINTER were kept."""
    outcome = _return_status(context.call_conv, builder, code, error)
    with builder.if_then(outcome.is_error, likely=False):
        context.call_conv.return_status_propagate(builder, outcome)


@functools.cache
def target_features() -> frozenset[str]:
    """LLVM's names for what the processor that Numba compiles for can do, such as "avx2"; none if that is not known."""
    listed = _describe_target(_context.codegen())[2] if _describe_target and _context else ""
    return frozenset(feature[1:] for feature in listed.split(",") if feature.startswith("+"))


def as_dtype(number: types.Type) -> np.dtype:
    return np.dtype(types.unliteral(number).name)


# Machine code as bytes. Without one of these, each process compiles for itself.

_SAVING = _reduce, _rebuild, _dumps, _start_runtime, _add_overload, _insert_function, _holds_addresses = (
    _optional("numba.core.compiler.CompileResult._reduce"),
    _optional("numba.core.compiler.CompileResult._rebuild"),
    _optional("numba.core.serialize.dumps"),
    _optional("numba.core.runtime.rtsys.initialize"),
    _optional("numba.core.dispatcher._DispatcherBase.add_overload"),
    _optional("numba.core.base.BaseContext.insert_user_function"),
    _optional("numba.core.codegen.CodeLibrary.has_dynamic_globals"),
)
CAN_SAVE = all(_SAVING)


def saved(result: CompileResult) -> bytes | None:
    """A compiled function as bytes, or None if it holds addresses of this process."""
    return None if result.library.has_dynamic_globals else _dumps(_reduce(result))


def restore(dispatcher: Dispatcher, payload: bytes) -> None:
    """Give a dispatcher the function that was `saved`."""
    _start_runtime(_context)
    _add_overload(dispatcher, _rebuild(_context, *pickle.loads(payload)))


def make_linkable(dispatcher: Dispatcher) -> Dispatcher:
    """The dispatcher, which other compiled code can now call: Numba must be told of a function that was restored."""
    for result in dispatcher.overloads.values() if CAN_SAVE else ():
        _insert_function(_context, result.entry_point, result.fndesc, [result.library])
    return dispatcher


# Threads.

_parallel = _optional("numba.np.ufunc.parallel")


def known_thread_count() -> int | None:
    """What `numba.get_num_threads` would say, if that can be told without starting threads or taking its lock."""
    try:
        return _parallel._get_num_threads() or 1 if _parallel._is_initialized else numba.config.NUMBA_NUM_THREADS
    except AttributeError:
        return None


def openmp_path() -> str | None:
    """The library through which Numba uses OpenMP, if it has one."""
    return _optional("numba.np.ufunc.omppool.__file__")


# SciPy. Its constructors check and convert, and `shape` is a property: both count in a call of a few microseconds.

SparseArray: TypeAlias = sp.sparray | sp.spmatrix
shape_of = operator.attrgetter("_shape" if "_shape" in vars(sp.csr_array((1, 1))) else "shape")
_ORDER_FLAGS = "_has_canonical_format", "_has_sorted_indices"  # where a compressed matrix keeps what it has found out


def has_order_flags(matrix: SparseArray) -> bool:
    return _ORDER_FLAGS[0] in matrix.__dict__


def drop_order_flags(matrix: SparseArray) -> None:
    for name in _ORDER_FLAGS:
        matrix.__dict__.pop(name, None)


def peek_canonical(matrix: SparseArray) -> bool:
    """`has_canonical_format`, without leaving the answer in the matrix."""
    twin = object.__new__(type(matrix))
    twin.__dict__.update(matrix.__dict__)
    return twin.has_canonical_format


def scipy_builder(kind: type[SparseArray]) -> Callable[..., SparseArray]:
    """`(shape, (pos, *crds), data)` to a CSR, CSC, BSR or COO object over these arrays, which must be canonical."""
    blank = kind((1, 1))
    blank.has_canonical_format = True
    usual, listed = vars(blank), blank.format == "coo"

    def filled_in(shape: tuple[int, ...], arrays: Sequence[np.ndarray], data: np.ndarray) -> SparseArray:
        result = object.__new__(kind)
        fields = vars(result)
        fields.update(usual, _shape=shape, data=data)
        if listed:
            fields["coords"] = arrays[1:]
        else:
            fields["indptr"], fields["indices"] = arrays
        return result

    def constructed(shape: tuple[int, ...], arrays: Sequence[np.ndarray], data: np.ndarray) -> SparseArray:
        result = kind((data, arrays[1:]) if listed else (data, *arrays[::-1]), shape=shape)
        result.has_canonical_format = True
        return result

    needed = {"_shape", "data", *(["coords"] if listed else ["indptr", "indices"])}
    return filled_in if usual.keys() >= needed else constructed


def is_scipys_matmul(frame: FrameType) -> bool:
    """Whether a frame is that of SciPy's `A @ other`, which gives `other` its turn only if NumPy finds no array."""
    return frame.f_globals.get("__package__") == "scipy.sparse" and frame.f_code.co_name.startswith("_matmul")
