"""`einsum`: NumPy's subscript grammar, compiled to a kernel."""

import functools
import inspect
import operator
import re
import string
import sys
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse as sp

from numsparse.errors import ShapeError
from numsparse.formats.format import MAX_RANK, Dense, Format, Scalar, Sparse
from numsparse.frontend import functions
from numsparse.frontend.traced import Index, Traced
from numsparse.kernel import Kernel, sparse_kernel
from numsparse.storage.arrays import machine_dtype
from numsparse.storage.tensor import as_packed_view

_LETTERS = string.ascii_uppercase + string.ascii_lowercase  # in the order that the sublist form numbers them
_TERM = re.compile(r"([A-Za-z]*)(\.\.\.)?([A-Za-z]*)")

Labels = tuple[str, ...]


class _Operand(NamedTuple):
    value: Any  # the user's array, of any library
    shape: tuple[int, ...]
    dtype: np.dtype
    is_sparse: bool


def _described(value: Any, name: str) -> _Operand:
    if sp.issparse(value):
        return _Operand(value, value.shape, value.dtype, True)
    dask = sys.modules.get("dask.array")
    if dask and isinstance(value, dask.Array):
        return _Operand(value, value.shape, value.dtype, not isinstance(value._meta, np.ndarray))
    held = as_packed_view(value, name)
    dtype = value.dtype if isinstance(value, np.ndarray) else held.values.dtype
    return _Operand(value if held.shape else held.values, held.shape, dtype, not held.format.is_dense)


def _spelled(sublist: Any) -> str:
    """One sublist as a term of the string form."""
    try:
        numbers = [item if item is Ellipsis else operator.index(item) for item in sublist]
    except TypeError:
        raise TypeError(
            f"einsum takes a string of subscripts first, or each operand followed by a list of integers and `...`; "
            f"{sublist!r:.60} is no such list"
        ) from None
    if not all(item is Ellipsis or 0 <= item < len(_LETTERS) for item in numbers):
        raise ValueError(f"einsum: the subscripts in {sublist!r} must be from 0 to {len(_LETTERS) - 1}")
    return "".join("..." if item is Ellipsis else _LETTERS[item] for item in numbers)


def _from_sublists(arguments: Sequence[object]) -> tuple[str, Sequence[object]]:
    paired = len(arguments) // 2 * 2
    inputs = ",".join(map(_spelled, arguments[1:paired:2]))
    return "->".join([inputs, *map(_spelled, arguments[paired:])]), arguments[:paired:2]


def _parts(term: str) -> tuple[str, bool, str]:
    match = _TERM.fullmatch(term)
    if not match:
        raise ValueError(f"einsum: {term!r} is not a list of subscripts; write letters, with at most one `...`")
    return match[1], bool(match[2]), match[3]


def _ellipsis(count: int) -> Labels:
    """Labels for the axes under `...`, which line up from the right."""
    return tuple(f"ellipsis{n}" for n in range(count, 0, -1))


@functools.lru_cache(maxsize=1024)
def parse_subscripts(spec: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    """The label of each axis of each operand, and of the result."""
    given, arrow, wanted = spec.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"einsum: {spec!r} has subscripts for {len(terms)} operands, but {len(ranks)} were given")
    inputs, widest = [], 0
    for number, (term, rank) in enumerate(zip(terms, ranks, strict=True)):
        head, has_ellipsis, tail = _parts(term)
        spare = rank - len(head + tail)
        if spare < 0 or (spare and not has_ellipsis):
            raise ShapeError(f"einsum: operand{number} has {rank} axes, but its subscripts are {term!r}")
        inputs.append((*head, *_ellipsis(spare), *tail))
        widest = max(widest, spare)
    if not arrow:
        wanted = "..." + "".join(letter for letter in _LETTERS if given.count(letter) == 1)
    head, has_ellipsis, tail = _parts(wanted)
    if widest and not has_ellipsis:
        raise ShapeError(f"einsum: the operands have axes under `...`, so the result needs `...` too, in {spec!r}")
    for letter in head + tail:
        if letter not in given or wanted.count(letter) > 1:
            fault = "is repeated" if letter in given else "belongs to no operand"
            raise ValueError(f"einsum: the result's subscript {letter} {fault}, in {spec!r}")
    return tuple(inputs), (*head, *_ellipsis(widest), *tail)


def _broadcast(inputs: Sequence[Labels], shapes: Sequence[tuple[int, ...]]) -> tuple[Labels, ...]:
    """The labels, with "" for each axis of length 1 that another operand stretches."""
    axes = [list(zip(labels, shape, strict=True)) for labels, shape in zip(inputs, shapes, strict=True)]
    stretched = [[label for label, length in own if length != 1] for own in axes]
    everywhere = {label for own in stretched for label in own}
    # As in NumPy, the axes of one operand's diagonal must agree; the kernel reports those that don't.
    return tuple(
        tuple("" if label in everywhere and label not in own else label for label in labels)
        for labels, own in zip(inputs, stretched, strict=True)
    )


@functools.lru_cache(maxsize=256)
def _kernel(
    inputs: tuple[Labels, ...], sparse: tuple[bool, ...], output: Labels, dtype: np.dtype, format: Format
) -> Kernel:
    def einsum(*operands: Traced) -> object:
        reads = (
            operand[tuple(Index(label) if label else 0 for label in labels or ("",))]
            for operand, labels in zip(operands, inputs, strict=True)
        )
        # Unlike a kernel's sum, NumPy's einsum keeps small integers and bool as they are.
        product = functools.reduce(operator.mul, (functions.cast(read, dtype) for read in reads))
        summed = [label for labels in inputs for label in labels if label and label not in output]
        return functions.sum(product, over=tuple(dict.fromkeys(summed)), dtype=dtype) if summed else product

    parameters = [
        inspect.Parameter(f"operand{number}", inspect.Parameter.POSITIONAL_ONLY, annotation=Sparse if own else Dense)
        for number, own in enumerate(sparse)
    ]
    result = format[tuple(map(Index, output))] if output else Scalar
    vars(einsum)["__signature__"] = inspect.Signature(parameters, return_annotation=result)
    return sparse_kernel(einsum)


def _result_format(format: object, output: Labels, on_sparse: set[str]) -> Format:
    if len(output) > MAX_RANK:
        raise ShapeError(f"einsum: the result would have {len(output)} axes; the limit is {MAX_RANK}")
    if format is None:
        return Sparse if len(output) > 1 and on_sparse.issuperset(output) else Dense
    if not isinstance(format, Format):
        raise TypeError(f"einsum: format must be a format without subscripts, such as ns.CSR, not {format!r}")
    if format.rank not in (None, len(output)):
        raise ShapeError(f"einsum: {format} has {format.rank} axes, but the result has {len(output)}")
    return format


def einsum(spec: object, /, *operands: object, format: Format | None = None) -> Any:
    """`numpy.einsum` on any mix of sparse and dense operands, as one compiled and cached kernel.

    `einsum(A, [0, 1], x, [1], [0])` is the sublist form of `einsum("ij,j->i", A, x)`. With no `format`, the result is
    sparse if it has two or more indices and each of them subscripts a sparse operand.
    """
    if not operands:
        raise ValueError('einsum needs subscripts and at least one operand, as in einsum("ij->i", A)')
    spec, values = (spec, operands) if isinstance(spec, str) else _from_sublists((spec, *operands))
    found = [_described(value, f"operand{number}") for number, value in enumerate(values)]
    inputs, output = parse_subscripts(spec, tuple(len(operand.shape) for operand in found))
    on_sparse = {label for labels, operand in zip(inputs, found, strict=True) if operand.is_sparse for label in labels}
    dtype = np.result_type(*(operand.dtype for operand in found))
    kernel = _kernel(
        _broadcast(inputs, [operand.shape for operand in found]),
        tuple(operand.is_sparse for operand in found),
        output,
        machine_dtype(dtype),
        _result_format(format, output, on_sparse),
    )
    # A scalar goes in as an array of one element, so that its dtype counts as it does in NumPy.
    result = kernel(*(operand.value if operand.shape else operand.value.reshape(1) for operand in found))
    return result.astype(dtype) if dtype == np.float16 and isinstance(result, np.ndarray | np.generic) else result
