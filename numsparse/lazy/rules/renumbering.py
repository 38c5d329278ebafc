"""Kronecker products and sparse reshapes, whose entries get their places from those in the operands."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import scipy.sparse as sp

from numsparse.lazy.estimates import is_hypersparse
from numsparse.lazy.forms import Formula, NoGainError, Work, cast, pays, summed
from numsparse.lazy.kinds import COMPILED_FORMATS, Kind, Value, kind_of
from numsparse.lazy.nodes import Node
from numsparse.lazy.operations import record
from numsparse.lazy.recording import StandIn, real
from numsparse.lazy.tables import Operation, arguments_of, by_value, rule

_EMPTY_ROWS = "most rows or columns of its result are empty"
_NO_MATRICES = "it is given, or gives, something other than matrices"
_MOST_PIECES = 16  # into which a reshape cuts a row; with many more, a kernel is still linear, but slower than SciPy


def _renumbered(result: Kind, value: str, test: str, reads: tuple[tuple[str, ...], ...]) -> Formula:
    """The last two operands are the result's lengths."""
    text = summed(f"ns.select({value}, {test})", [label for read in reads for label in read], result.dtype)
    lengths = ("a", len(reads)), ("b", len(reads) + 1)
    return Formula(text, ("a", "b"), (*reads, (), ()), Work.MAP, lengths=lengths, binds_axes=True)


def kron(first: Value, second: Value, format: str, rows: int, columns: int) -> Value:
    return sp.kron(first, second, format)


def _factors(first: Kind, second: Kind, dtype: np.dtype, format: str) -> str:
    """BSR has whole blocks, with their zeros."""
    return f"{cast('{0}', first, dtype)} * {cast('ns.filled({1})' if format == 'bsr' else '{1}', second, dtype)}"


@rule(kron)
def _kron(result: Kind, first: Kind, second: Kind, format: str, rows: Kind, columns: Kind) -> Formula:
    test = "({a} == ns.size({e}) * {c} + {e}) & ({b} == ns.size({f}) * {d} + {f})"
    value = _factors(first, second, result.dtype, format)
    return replace(_renumbered(result, value, test, (("c", "d"), ("e", "f"))), is_kron=True)


def _factor(value: Value) -> Value:
    """With the entries that SciPy would multiply, and the same say in the result's class."""
    pays(getattr(value, "ndim", 0) == 2 and (sp.issparse(value) or kind_of(value)), _NO_MATRICES)
    if getattr(value, "format", "") not in ("csr", "csc"):
        kind = kind_of(value)
        pays(not kind or not kind.untidy or kind.is_inexact, "SciPy multiplies repeated entries before it adds them up")
        value = (sp.csr_array if isinstance(value, sp.sparray) else sp.csr_matrix)(value)
    pays(value.nnz, "an operand has no entries")
    return value


@by_value(sp.kron)
def _kronecker(make: Callable[..., Value], *args: Value, **kwargs: Value) -> Value:
    """The factors are computed first: each entry is read many times, and their counts decide the format."""
    first, second, format = map(real, arguments_of(make, args, kwargs).values())
    first, second = _factor(first), _factor(second)
    if format in (None, "bsr") and 2 * second.nnz >= math.prod(second.shape):
        format = "bsr"
    else:
        pays(format in (None, *COMPILED_FORMATS), "it builds a matrix in a format that kernels don't give")
    rows, columns = map(operator.mul, first.shape, second.shape)
    pays(format in ("csr", "csc") or not is_hypersparse(rows, first.nnz * second.nnz), _EMPTY_ROWS)
    return record(kron, first, second, format or "coo", rows, columns)


@by_value(np.kron)
def _dense_kronecker(make: Operation, *args: Value, **kwargs: Value) -> Value:
    raise NoGainError("NumPy does it in one pass")


def kron_product(first: Value, second: Value, format: str, array: np.ndarray) -> np.ndarray:
    """The first two axes of the array, and of the result, are one of the Kronecker product's."""
    found = sp.kron(first, second, format) @ array.reshape(-1, *array.shape[2:])
    return found.reshape(first.shape[0], second.shape[0], *array.shape[2:])


@rule(kron_product)
def _kron_product(result: Kind, first: Kind, second: Kind, format: str, array: Kind) -> Formula:
    text = f"{_factors(first, second, result.dtype, format)} * {cast('{2}', array, result.dtype)}"
    reads = ("a", "d"), ("b", "e"), ("d", "e", "c")[: array.ndim]
    axes = ("a", "b", "c")[: array.ndim]
    return Formula(summed(text, "de", result.dtype), axes, reads, Work.PRODUCT, gives_up=result.is_inexact)


def _pending_kron(value: Value) -> tuple[Node, bool] | None:
    """The node of a Kronecker product that is not yet built, and whether the value is its transpose."""
    if type(value) is not StandIn:
        return None
    node, is_transposed = value.node, False
    if node.is_pending and node.form.formula.work is Work.FREE and node.form.formula.axes == ("b", "a"):
        node, is_transposed = node.operands[0], True
    is_kron = type(node) is Node and node.is_pending and node.form.formula.is_kron
    return (node, is_transposed) if is_kron else None


@by_value(operator.matmul, operator.mul, "dot")
def _product(operation: Operation, *args: Value, **kwargs: Value) -> Value:
    """A Kronecker product meets a dense array factor by factor, which costs less than its entries."""
    found = record(operation, *args, **kwargs)
    if type(found) is not StandIn or found.node.form.formula.work is not Work.PRODUCT or len(args) != 2:
        return found
    kind, shape = found.node.kind, found.node.shape
    for side in range(len(shape) % 2 + 1) if kind.cls is np.ndarray else ():  # a vector may be on the left
        if pending := _pending_kron(args[side]):
            node, is_transposed = pending
            if node.kind.is_inexact or node.kind.dtype == kind.dtype:  # else its own products would wrap
                del found
                first, second = (own.T if is_transposed != side else own for own in node.operands[:2])
                array = np.asarray(real(args[1 - side]))
                array = array.reshape(first.shape[1], second.shape[1], *array.shape[1:])
                format = "bsr" if node.kind.format == "bsr" else "coo"
                return real(record(kron_product, first, second, format, array)).reshape(shape)
    return found


def reshape(matrix: Value, order: str, copy: bool, shape: tuple[bool, ...], rows: int, columns: int) -> Value:
    """`shape` tells which new axes have length 1: the entries may then stay in order."""
    return matrix.reshape((1, -1) if shape[0] else (-1, columns), order=order, copy=copy)


@rule(reshape)
def _reshape(result: Kind, a: Kind, order: str, copy: bool, shape: object, rows: Kind, columns: Kind) -> Formula:
    if order == "F":
        test = "ns.size({a}) * {b} + {a} == ns.size({c}) * {d} + {c}"
    else:
        test = "ns.size({b}) * {a} + {b} == ns.size({d}) * {c} + {d}"
    return replace(_renumbered(result, "{0}", test, (("c", "d"),)), stored_as=a.format)


def reshape_sparse(operation: Operation, matrix: Value, *args: Value, **kwargs: Value) -> Value:
    options = {name: real(value) for name, value in kwargs.items()}
    order, copy = options.get("order", "C"), options.get("copy", False)
    is_usual = operation == "reshape" and args and options.keys() <= {"order", "copy"} and type(copy) is bool
    pays(is_usual and type(order) is str, "its form is rare")
    pays((matrix.format, order) in (("csr", "C"), ("csc", "F")), "its entries don't come in the order of the new shape")
    try:  # SciPy reads the shape, for a matrix without entries
        shape = sp.coo_array(matrix.shape).reshape(*map(real, args)).shape
    except (TypeError, ValueError, OverflowError):
        raise NoGainError from None
    pays(shape != matrix.shape)
    pays(len(shape) == matrix.ndim == 2, _NO_MATRICES)
    minor = int(order == "C")
    pays(not is_hypersparse(shape[1 - minor], matrix.nnz), _EMPTY_ROWS)
    pays(matrix.shape[minor] <= _MOST_PIECES * shape[minor], "it cuts rows or columns into many pieces")
    return record(reshape, matrix, order, copy, tuple(length == 1 for length in shape), *map(int, shape))
