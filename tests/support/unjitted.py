"""Running generated code in plain Python, on arrays that catch what machine code would silently get wrong.

Subscripts out of range are rejected, unwritten memory is poisoned, and two workers may not touch one element.
"""

import ast
import contextlib
import functools
import linecache
import types
from dataclasses import dataclass, field
from unittest import mock

import numpy as np

from numsparse.backend.numba import loader
from numsparse.runtime import assembly, memory
from numsparse.runtime.intrinsics import ufuncs
from numsparse.runtime.jit import entry
from numsparse.runtime.jit.body import Body
from numsparse.runtime.threads import launch as threads
from numsparse.runtime.threads import team


@dataclass
class Log:
    """What the loops did: how many elements they read, and each launch's body and schedule."""

    reads: int = 0
    most_reads: float = 5e7
    launches: list = field(default_factory=list)
    stores: list | None = None  # if a list, it collects (buffer number, position, chunk)
    worker: int = 0
    chunk: int = 0
    writers: dict = field(default_factory=dict)


class Guarded:
    def __init__(self, array, slot, log, number, start=0):
        assert array.ndim == 1 and array.dtype == slot.dtype and array.flags.c_contiguous, "wrong array type"
        self.array, self.slot, self.log, self.number, self.start = array, slot, log, number, start

    @property
    def dtype(self):
        return np.dtype(np.int64) if self.slot.holds_indices else self.array.dtype

    def _position(self, index):
        assert isinstance(index, int | np.integer), f"subscript {index!r}"
        assert 0 <= index < len(self.array) - self.start, f"subscript {index} of {len(self.array) - self.start}"
        position = self.start + int(index)
        assert self.log.writers.get((self.number, position), self.log.worker) == self.log.worker, "workers race"
        return position

    def __getitem__(self, index):
        if isinstance(index, slice):
            return Guarded(self.array, self.slot, self.log, self.number, self.start + index.start)
        self.log.reads += 1
        assert self.log.reads <= self.log.most_reads, "the loops read far too much"
        value = self.array[self._position(index)]
        return int(value) if self.slot.holds_indices else value

    def __setitem__(self, index, value):
        assert self.slot.written, "a store to an input"
        position = self._position(index)
        self.log.writers[self.number, position] = self.log.worker
        if self.log.stores is not None:
            self.log.stores.append((self.number, position, self.log.chunk))
        self.array[position] = np.asarray(value).astype(self.array.dtype)


class _MachineNumPy:
    """NumPy whose scalar types wrap, as casts in compiled code do, and whose `empty` is poisoned."""

    def __init__(self, wrapping):
        self._wrapping = wrapping

    def __getattr__(self, name):
        found = getattr(np, name)
        if self._wrapping and isinstance(found, type) and issubclass(found, np.integer):
            return _Wrapping(found)
        return found

    @staticmethod
    def empty(count, dtype):
        array = np.empty(count, dtype)
        array.view(np.uint8)[:] = 1 if array.dtype == bool else 0xD5
        return array


class _Wrapping:
    def __init__(self, kind):
        self.dtype = np.dtype(kind)

    def __call__(self, value):
        return np.asarray(value).astype(self.dtype)[()]


class _TypedLiterals(ast.NodeTransformer):
    """Python's own floats raise on division by zero, and its integers don't wrap."""

    def visit_UnaryOp(self, node):
        lowest = (
            isinstance(node.operand, ast.Constant) and node.operand.value == 2**63 and isinstance(node.op, ast.USub)
        )
        return ast.Call(ast.Name("_int", ast.Load()), [node], []) if lowest else self.generic_visit(node)

    def visit_Constant(self, node):
        if node.value == 2**63 - 1:
            return ast.Call(ast.Name("_int", ast.Load()), [node], [])
        return ast.Call(ast.Name("_float", ast.Load()), [node], []) if isinstance(node.value, float) else node


def _in_python(value):
    """A user's function, and those it calls, without Numba."""
    if not hasattr(value, "py_func"):
        return value
    function = value.py_func
    cells = tuple(types.CellType(_in_python(cell.cell_contents)) for cell in function.__closure__ or ())
    scope = {name: _in_python(item) for name, item in function.__globals__.items()}
    return types.FunctionType(function.__code__, scope, function.__name__, function.__defaults__, cells or None)


def _sort_row(touched, count, bits, size):
    for place, coordinate in enumerate(sorted(touched[n] for n in range(count))):
        touched[place] = coordinate


def _sort_entries(touched, listed, count, dense, bits, size):
    for place, pair in enumerate(sorted((touched[n], listed[n]) for n in range(count))):
        touched[place], listed[place] = pair


@functools.lru_cache(maxsize=64)
def _interpretable(function):
    filename = function.__code__.co_filename
    tree = ast.parse("".join(linecache.getlines(filename)))
    tree.body = [node for node in tree.body if getattr(node, "name", None) == function.__name__]
    scope = {name: _in_python(value) for name, value in function.__globals__.items()}
    scope.update(
        np=_MachineNumPy(wrapping=True),
        _float=np.float64,
        _int=np.int64,
        complex=lambda real, imag: np.complex128(complex(real, imag)),
        sort_row=_sort_row,
        sort_entries=_sort_entries,
        integer_power=lambda base, exponent: ufuncs.integer_power(np.asarray(base)[()], exponent),
    )
    exec(compile(ast.fix_missing_locations(_TypedLiterals().visit(tree)), filename, "exec"), scope)
    return scope[function.__name__]


def _interpret(body, log, schedule, extent, *arguments):
    if any(slot.buffer and not _fits(array, slot) for array, slot in zip(arguments, body.slots, strict=True)):
        raise TypeError("no matching definition")
    shared = [
        Guarded(value, slot, log, number)
        if slot.buffer
        else int(value)
        if slot.dtype == "i8"
        else slot.dtype.type(value)
        for number, (value, slot) in enumerate(zip(arguments, body.slots, strict=True))
    ]
    log.writers = {}
    log.launches.append((body.function.__name__, schedule.copy()))
    cuts = np.minimum(schedule[entry.CUTS :], extent).tolist()
    for chunk in range(schedule[entry.FIRST], schedule[entry.LAST]):
        log.chunk, log.worker = chunk, chunk % int(schedule[entry.WORKERS])
        with np.errstate(all="ignore"):
            status = _interpretable(body.function)(cuts[chunk], cuts[chunk + 1], chunk, log.worker, *shared)
        if status:
            return status
    return 0


def _fits(array, slot):
    return (
        type(array) in (np.ndarray, np.memmap)
        and array.ndim == 1
        and array.dtype == slot.dtype
        and array.flags.c_contiguous
    )


@contextlib.contextmanager
def unjitted(workers=None):
    """Interpret all generated loops, and give a `Log`. With `workers`, even tiny calls are split over that many."""
    log = Log()

    def entry_of(body):
        generated = body.function.__module__ == loader.__name__
        return functools.partial(_interpret, body, log) if generated else vars(body)["entry"]

    hook = property(entry_of, lambda body, value: vars(body).__setitem__("entry", value))
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(Body, "entry", hook, create=True))
        stack.enter_context(mock.patch.object(threads, "runner_of", lambda team: 0))
        for module in (memory, assembly):
            stack.enter_context(mock.patch.object(module, "np", _MachineNumPy(wrapping=False)))
        if workers:
            stack.enter_context(mock.patch.object(team, "thread_count", lambda: workers))
            stack.enter_context(mock.patch.object(team, "THREADED_WORK", -1))
        yield log
