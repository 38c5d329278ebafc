"""Transposes, conversions, diagonals and triangles."""

import operator
from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from numsparse.lazy.forms import LABELS, Formula, NoGainError, NotCompiledError, Work, cast, require
from numsparse.lazy.kinds import COMPILED_FORMATS, SPARSE, Kind, Shape, Value
from numsparse.lazy.operations import kind_and_operand, record
from numsparse.lazy.recording import StandIn, real
from numsparse.lazy.rules.elementwise import broadcast
from numsparse.lazy.rules.renumbering import reshape_sparse
from numsparse.lazy.tables import Operation, by_value, perform, rule, rules

transposed = operator.attrgetter("T")
as_array, as_vector = operator.attrgetter("A"), operator.attrgetter("A1")
_CLASSES = [cls for cls, format in SPARSE.items() if format in COMPILED_FORMATS]


@rule(transposed, np.transpose, "transpose")
def _transpose(result: Kind, a: Kind, *, copy: bool = False) -> Formula:
    labels = tuple(LABELS[: a.ndim])
    return Formula("{0}", labels[::-1], (labels,), Work.FREE, keeps_diagonal=True)


def converted(text: str, a: Kind, result: Kind) -> str:
    """An operand in the result's dtype."""
    require(result.dtype.kind == "c" or a.dtype.kind != "c", "it discards imaginary parts")
    if a.untidy and a.dtype != result.dtype and not result.is_inexact:
        raise NoGainError("SciPy converts repeated entries before it adds them up")
    return cast(text, a, result.dtype)


def _same_values(result: Kind, a: Kind) -> Formula:
    require(a.ndim and a.ndim == result.ndim, "it changes the shape")
    if result.format == "dia" and a.format != "dia":
        raise NoGainError("it fills whole diagonals with zeros")
    text, is_same = converted("{0}", a, result), (a.dtype, a.format) == (result.dtype, result.format)
    if result.format and not a.format:
        text = f"ns.select({text}, {{0}} != 0)"
    work = Work.FREE if is_same or (a.diagonal and result.format) else Work.MAP
    threads = 2 if {a.format, result.format} == {"csr", "csc"} else 1
    return Formula(text, *broadcast(result, [a]), work, keeps_diagonal=True, only_fused=is_same, least_threads=threads)


@rule("toarray", "todense")
def _densified(result: Kind, a: Kind, order: str | None = None) -> Formula:
    return _same_values(result, a)


@by_value("tolil", "todok", "tobsr", *SPARSE.keys() - _CLASSES)
def _to_other_format(operation: Operation, *args: Value, **kwargs: Value) -> Value:
    raise NoGainError("it builds a matrix in a format that kernels don't give")


@by_value("tocsr", "tocsc", "tocoo")
def _to_format(method: Operation, matrix: Value, *args: Value, **kwargs: Value) -> Value:
    is_so = method == f"to{SPARSE.get(type(matrix))}" and not (args or kwargs)  # then its indices need no look
    return matrix if is_so else record(method, matrix, *args, **kwargs)


@rule("tocsr", "tocsc", "tocoo", "todia", "copy", "asfptype", np.copy, as_array)
def _converted(result: Kind, a: Kind, copy: bool = False) -> Formula:
    return _same_values(result, a)


@rule("asformat", "astype", np.astype, np.asarray, np.asanyarray, np.array, np.asmatrix, np.ascontiguousarray)
def _converted_to(result: Kind, a: Kind, dtype: object = None, *, copy: bool | None = None) -> Formula:
    return _same_values(result, a)


@rule(*_CLASSES)
def _constructed(result: Kind, a: Kind, *, dtype: object = None, copy: bool = False) -> Formula:
    return _same_values(result, a)


@by_value(*_CLASSES)
def _construct(cls: type, *args: Value, **kwargs: Value) -> Value:
    if args and type(args[0]) is tuple:
        raise NoGainError("it builds a matrix from its parts")
    return record(cls, *args, **kwargs)


@by_value(np.array, np.asarray, np.asanyarray, np.asmatrix, np.ascontiguousarray)
def _as_dense(function: Operation, *args: Value, **kwargs: Value) -> Value:
    if not (args and type(args[0]) is StandIn and args[0].node.is_pending and args[0].node.shape):
        raise NoGainError
    if function is np.ascontiguousarray and args[0].node.form.is_view:  # only its memory can tell whether it is copied
        raise NoGainError
    return record(function, *args, **kwargs)


def reshaped(array: Value, method: str, shape: Shape) -> Value:
    """`shape` has 1 for an axis of that length, and -1 for the next of the array's other axes."""
    long = (length for length in array.shape if length != 1)
    return array.flatten() if method == "flatten" else array.reshape([1 if n == 1 else next(long) for n in shape])


@rule(reshaped)
def _reshaped(result: Kind, a: Kind, method: str, shape: Shape) -> Formula:
    read = tuple("0" if is_unit else label for label, is_unit in zip(LABELS, a.units, strict=False))
    long = (label for label in read if label != "0")
    return Formula("{0}", tuple("" if n == 1 else next(long) for n in shape), (read,), Work.FREE)


@by_value("ravel", "flatten", "squeeze", "reshape", np.reshape, np.squeeze, np.ravel, np.expand_dims, as_vector)
def reshape(operation: Operation, array: Value, *args: Value, **kwargs: Value) -> Value:
    """Axes of length 1 come and go within a kernel. Any other new shape is a view of the computed array."""
    kind, node = kind_and_operand(array)
    if kind and kind.format:
        return reshape_sparse(operation, real(array), *args, **kwargs)
    if not (kind and type(array) is StandIn and array.node.is_pending):
        raise NoGainError
    # An array of that shape, which has no memory, shows what comes of it.
    blank: np.ndarray = np.broadcast_to(np.False_, node.shape).view(kind.cls)
    long = [length for length in node.shape if length != 1]
    if len(long) > 1 and operation in ("ravel", "flatten", "reshape", np.reshape, np.ravel, as_vector):
        raise NoGainError
    if operation in ("ravel", "flatten", np.ravel, as_vector) and not args and not kwargs:
        is_matrix = kind.is_matrix and isinstance(operation, str)
        shape: Shape = (1,) * is_matrix + (long[0] if long else 1,)
    else:
        outcome = perform(operation, (blank, *map(real, args)), {name: real(v) for name, v in kwargs.items()})
        is_matrix, shape = type(outcome) is np.matrix, outcome.shape
    if [length for length in shape if length != 1] != long or not shape:
        raise NoGainError
    if kind.is_matrix and not is_matrix:
        array = record(np.asarray, array)
    method = "flatten" if operation == "flatten" else "reshape"
    return record(reshaped, array, method, tuple(1 if length == 1 else -1 for length in shape))


@rule(sp.diags_array, sp.diags)
def _diags(
    result: Kind, diagonals: Kind, offsets: object = 0, *, format: str | None = None, dtype: object = None
) -> Formula:
    if diagonals.ndim != 1 or diagonals.format or offsets != 0:
        raise NoGainError("it builds a matrix from its parts")
    value = cast("{0}", diagonals, result.dtype)
    text = f"ns.select({value}, {{a}} == {{b}})"
    return Formula(text, ("a", "b"), (("a",),), Work.FREE, on_diagonal=value, drops_zeros=True, lengths=(("b", 0),))


@by_value(sp.diags_array, sp.diags)
def _from_diagonals(make: Operation, *args: Value, **kwargs: Value) -> Value:
    if args and type(args[0]) in (list, tuple):
        offsets = args[1] if args[1:] else kwargs.get("offsets")
        if not (len(args[0]) == 1 and type(args[0][0]) is np.ndarray and type(offsets) is list and offsets == [0]):
            raise NoGainError("it builds a matrix from its parts")
        args, kwargs = ((args[0][0], 0, *args[2:]), kwargs) if args[1:] else ((args[0][0],), kwargs | {"offsets": 0})
    return record(make, *args, **kwargs)


def identity(make: Callable[..., Value], size: int, dtype: object, format: str | None) -> Value:
    return make(size, dtype=dtype, format=format)


@rule(identity)
def _identity(result: Kind, make: object, size: Kind, dtype: object, format: str | None) -> Formula:
    one = "1.0" if result.dtype == np.float64 else "1"
    one = f"ns.cast({one}, np.{result.dtype.name})"
    lengths = ("a", 0), ("b", 0)
    return Formula(f"ns.select({one}, {{a}} == {{b}})", ("a", "b"), ((),), Work.FREE, on_diagonal=one, lengths=lengths)


@by_value(sp.eye_array, sp.eye, sp.identity)
def _eye(make: Operation, *sizes: Value, dtype: Value = float, format: Value = None, **others: Value) -> Value:
    sizes = tuple(map(real, sizes))
    is_square = len(sizes) in (1, 2) and all(isinstance(n, int | np.integer) and n == sizes[0] > 0 for n in sizes)
    if others or not is_square or (make is sp.identity and sizes[1:]):
        raise NoGainError("it builds a matrix from its parts")
    return record(identity, make, int(sizes[0]), dtype, format)


@rules({sp.tril: ("<=", True), sp.triu: (">=", True), np.tril: ("<=", False), np.triu: (">=", False)})
def _triangle(
    variant: tuple[str, bool], result: Kind, a: Kind, k: Kind | None = None, format: object = None
) -> Formula:
    test, is_sparse = variant
    require(a.ndim == 2 and bool(a.format) == is_sparse, f"it is given no {'sparse' if is_sparse else 'dense'} matrix")
    require(not k or k.dtype.kind in "iu", "its offset is no integer")
    text = f"ns.select({{0}}, {{b}} {test} {{a}}{' + {1}' if k else ''})"
    reads = (("a", "b"), ())[: 2 if k else 1]
    return Formula(text if is_sparse else f"ns.filled({text})", ("a", "b"), reads, Work.MAP, samples=(0,) * is_sparse)


def diagonal_of(matrix: Value, is_main: bool, length: int, row: int, column: int) -> Value:
    return matrix.diagonal(column - row)


@rule(diagonal_of)
def _diagonal(result: Kind, a: Kind, is_main: bool, length: Kind, row: Kind, column: Kind) -> Formula:
    read = ("a", "a") if is_main else ("{a} + {2}", "{a} + {3}")
    axes = ("", "a")[2 - result.ndim :]
    return Formula("{0}", axes, (read, (), (), ()), Work.GATHER, lengths=(("a", 1),), samples=(0,))


@by_value("diagonal", "trace", np.diagonal, np.trace, np.diag)
def _take_diagonal(operation: Operation, matrix: Value, *args: Value, **kwargs: Value) -> Value:
    kind, operand = kind_and_operand(matrix)
    is_method, is_trace = isinstance(operation, str), operation in ("trace", np.trace)
    keyword = "k" if operation is np.diag or (kind and kind.format and not is_trace) else "offset"
    offset, *others = [real(value) for value in (*args, *kwargs.values())] or [0]
    is_plain = not others and kwargs.keys() <= {keyword} and isinstance(offset, int | np.integer)
    if not (kind and kind.ndim == 2 and is_plain and (is_method or not kind.format) and kind.cls is not np.matrix):
        raise (NotCompiledError if kind and kind.format else NoGainError)("its form is rare")
    (rows, columns), row, column = operand.shape, max(-int(offset), 0), max(int(offset), 0)
    if (length := min(rows - row, columns - column)) <= 0:
        raise NoGainError("the diagonal is empty")
    found = record(diagonal_of, matrix, rows == columns == length, length, row, column)
    return record("sum", found) if is_trace else found


def without_zeros(matrix: Value) -> Value:
    result = matrix.copy()
    result.eliminate_zeros()
    return result


@rule(without_zeros)
def _without_zeros(result: Kind, a: Kind) -> Formula:
    if a.untidy:
        raise NoGainError("a kernel would add up repeated entries")
    return Formula("ns.select({0}, {0} != 0)", *broadcast(result, [a]), Work.MAP, keeps_diagonal=True)


@by_value("nonzero")
def _nonzero(operation: Operation, matrix: Value) -> Value:
    kind = kind_and_operand(matrix)[0]
    if not kind or kind.format != "csr" or kind.untidy:
        raise NoGainError("it lists entries in the order in which they are stored")
    return real(record("tocoo", record(operator.ne, matrix, 0))).coords
