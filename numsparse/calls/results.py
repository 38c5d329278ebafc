"""Handing results back: as new NumPy, SciPy or `Tensor` objects, or written into `out=`."""

import itertools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import scipy.sparse as sp

from numsparse.backend.numba.loader import Buffers
from numsparse.errors import ShapeError
from numsparse.formats.format import Format, Host
from numsparse.notation.expr import Operand
from numsparse.runtime.comparing import are_equal
from numsparse.runtime.threads.team import Threads
from numsparse.storage.checking import canonical
from numsparse.storage.packed import Packed, convert, dense_array
from numsparse.storage.scipy_formats import from_scipy, to_scipy
from numsparse.storage.tensor import Tensor

Finish = Callable[[Sequence[Buffers], Mapping[str, int]], object]


def shape_of(result: Operand, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(sizes[dim.name] for dim in result.dims)


def as_packed(format: Format, shape: tuple[int, ...], buffers: Buffers) -> Packed:
    """What a host returns for one result."""
    if isinstance(buffers, tuple):
        return Packed(format, shape, buffers[:-1], buffers[-1])
    return Packed(format, shape, (), buffers)


def axis_sizes(result: Operand) -> Callable[..., tuple[int, ...]]:
    """A quick `shape_of` for one result."""
    names = [dim.name for dim in result.dims]
    if len(names) == 1:
        return lambda sizes: (sizes[names[0]],)
    return operator.itemgetter(*names) if names else lambda _: ()


def _wrapper(result: Operand, as_matrix: bool) -> Callable[..., object] | None:
    """A function from a host's buffers and the sizes to the object that users get; None if they are that already."""
    format, dtype, shape = result.format, result.dtype, axis_sizes(result)
    if format.host is Host.TENSOR:
        return lambda buffers, sizes: Tensor(as_packed(format, shape(sizes), buffers))
    if format.host is not Host.NUMPY:
        return lambda buffers, sizes: to_scipy(as_packed(format, shape(sizes), buffers), format.host, as_matrix)
    if dtype == np.float16:
        return lambda values, sizes: values.astype(dtype).reshape(shape(sizes))[()]
    if len(result.dims) > 1:
        return lambda values, sizes: values.reshape(shape(sizes))
    return None if result.dims else lambda values, _: values[0]


def finisher(results: Sequence[Operand], several: bool, as_matrix: bool) -> Finish:
    """A function from all that a host returns, and the sizes, to what the call returns."""
    wrappers = [_wrapper(result, as_matrix) for result in results]
    if several:
        return lambda raw, sizes: tuple(
            [wrap(part, sizes) if wrap else part for wrap, part in zip(wrappers, raw, strict=True)]
        )
    (only,) = wrappers
    return (lambda raw, sizes: only(raw[0], sizes)) if only else (lambda raw, _: raw[0])


class Destination:
    """One checked `out=` argument. Nothing is written to it before `commit`."""

    def __init__(self, out: Any, name: str, result: Operand, sizes: Mapping[str, int]) -> None:
        self.out, self.name, self.format, self.shape = out, name, result.format, shape_of(result, sizes)
        if result.format.is_dense:
            self._require(isinstance(out, np.ndarray) and not np.ma.is_masked(out), "a NumPy array without a mask")
        elif not (sp.issparse(out) and out.format in ("csr", "csc", "coo", "bsr", result.format.host.value)):
            cure = "; a Tensor is read-only, so pass its to_scipy()" * isinstance(out, Tensor)
            raise TypeError(f"{name} must be a SciPy CSR, CSC, COO or BSR array, not a {type(out).__name__}{cure}")
        if out.shape != self.shape:
            raise ShapeError(f"{name} has shape {out.shape}, but the result has shape {self.shape}")
        self.array = out if result.format.is_dense else out.data
        self._require(isinstance(self.array, np.ndarray) and self.array.flags.writeable, "writable")
        strides = zip(self.array.shape, self.array.strides, strict=True)
        distinct = not self.array.size or all(stride or length == 1 for length, stride in strides)
        self._require(distinct, "an array with a place for each element, not a broadcast one")
        if self.array.dtype.kind not in "biufc" or not np.can_cast(result.dtype, self.array.dtype, "same_kind"):
            raise TypeError(f"{name} has dtype {self.array.dtype}, which can't hold the result's {result.dtype}")
        self.places: np.ndarray | None = None
        self.pattern = None if result.format.is_dense else self._pattern()

    def _require(self, condition: bool, what: str) -> None:
        if not condition:
            raise TypeError(f"{self.name} must be {what}, and this {type(self.out).__name__} is not")

    def _pattern(self) -> Packed:
        """The destination's structure in the result's format, noting where each value then belongs."""
        held = from_scipy(self.out, self.name)
        tidy = canonical(held, self.name)
        if tidy.format.layout == self.format.layout and np.may_share_memory(tidy.arrays[-1], held.arrays[-1]):
            return tidy
        if tidy.format.has_fill or self.format.has_fill:
            if tidy.format.layout == self.format.layout and not len(tidy.values):
                return tidy
            raise ShapeError(f"{self.name} must be in the result's format, {self.format}, and sorted")
        count = int(held.arrays[0][-1])
        numbered = convert(canonical(held._replace(values=np.arange(len(held.values))), self.name), self.format)
        if len(numbered.values) != count:
            raise ShapeError(f"{self.name} has duplicate entries; call {self.name}.sum_duplicates() first")
        self.places = numbered.values
        return numbered

    def verify(self, buffers: Buffers, threads: Threads) -> None:
        pairs = zip(self.pattern.arrays, buffers[:-1], strict=True) if self.pattern else ()
        if not all(are_equal(own, made, threads) for own, made in pairs):
            raise pattern_error(self.name)

    # A warning about a narrowing cast may be an error, and would come when `out` is already written.
    @np.errstate(all="ignore")
    def commit(self, buffers: Buffers) -> object:
        if self.pattern is None:
            np.copyto(self.array, dense_array(as_packed(self.format, self.shape, buffers)))
        elif self.places is None:
            values = buffers[-1].reshape(-1, *self.array.shape[1:])
            self.array[: len(values)] = values
        else:
            self.array[self.places] = buffers[-1]
        return self.out


def destinations(
    outs: Sequence[object], results: Sequence[Operand], several: bool, sizes: Mapping[str, int]
) -> dict[int, Destination]:
    """By the number of their result. None of them may overwrite another."""
    found = {
        number: Destination(out, f"out[{number}]" if several else "out", results[number], sizes)
        for number, out in enumerate(outs)
        if out is not None
    }
    for first, second in itertools.combinations(found.values(), 2):
        if np.shares_memory(first.array, second.array):
            raise TypeError(f"{first.name} and {second.name} share memory; pass a separate array for each result")
    return found


def pattern_error(name: str) -> ShapeError:
    return ShapeError(f"{name} does not have the result's pattern; leave out= off to get a new array")


def listed_outs(out: object, count: int, several: bool) -> Sequence[object]:
    """`out=` with one item for each result; None stands for a new one."""
    if isinstance(out, tuple) and len(out) == count:
        return out if any(item is not None for item in out) else ()
    if several:
        raise TypeError(f"out must be a tuple of {count}, one for each result")
    return (out,)
