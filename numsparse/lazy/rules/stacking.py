"""Arrays side by side, and matrices of blocks. The parts are real, as whatever is in a list is."""

from collections.abc import Callable, Sequence

import numpy as np
import scipy.sparse as sp

from numsparse.lazy.estimates import is_large
from numsparse.lazy.forms import LABELS, Formula, Work, cast, pays
from numsparse.lazy.kinds import COMPILED_FORMATS, Kind, Value, kind_of
from numsparse.lazy.operations import record
from numsparse.lazy.recording import real
from numsparse.lazy.rules.structure import converted
from numsparse.lazy.tables import arguments_of, by_value, rule

Layout = tuple[tuple[bool, ...], ...]  # for each row of blocks, which of them are given
_MOST_PARTS = 9  # each number of them makes another kernel, which takes longer to compile
_MANY = "it has too many parts for one kernel"
_RARE = "its parts are of a kind that is only copied"


def _is_listed(items: Value) -> bool:
    return type(items) in (list, tuple) and len(items) > 0


def _grid(make: Callable[..., Value], given: Value) -> Sequence[Sequence[Value]]:
    """The rows of blocks in a function's first argument."""
    pays(_is_listed(given), _RARE)
    pays(len(given) <= _MOST_PARTS, _MANY)
    if make is sp.block_diag:
        return [[block if m == n else None for m in range(len(given))] for n, block in enumerate(given)]
    grid = [given] if make is sp.hstack else [[block] for block in given] if make is sp.vstack else given
    pays(all(_is_listed(row) and len(row) == len(grid[0]) for row in grid), _RARE)
    return grid


def _length(lines: Sequence[Sequence[Value]], axis: int) -> int:
    lengths = [{block.shape[axis] for block in line if block is not None} for line in lines]
    pays(all(len(own) == 1 for own in lengths), "the shapes disagree, or a row or column has no block")
    return sum(own.pop() for own in lengths)


def blocks(
    make: Callable[..., Value], key: Layout, format: str | None, dtype: object, *parts: Value, rows: int, columns: int
) -> Value:
    rest = iter(parts)
    grid = [[next(rest) if is_given else None for is_given in row] for row in key]
    return make(grid if make in (sp.bmat, sp.block_array) else list(parts), format=format, dtype=dtype)


@rule(blocks)
def _blocks(
    result: Kind, make: object, key: Layout, format: object, dtype: object, *parts: Kind, rows: Kind, columns: Kind
) -> Formula:
    def spelled(number: int, part: Kind) -> str:
        text = converted(f"{{{number}}}", part, result)
        return text if part.format or make is sp.block_diag else f"ns.select({text}, {{{number}}} != 0)"

    texts = map(spelled, range(len(parts)), parts)
    grid = [", ".join(next(texts) if is_given else "None" for is_given in row) for row in key]
    is_column = len(key[0]) == 1
    if is_column or len(key) == 1:
        text = f"ns.concatenate([{', '.join(grid)}], over={'{a}' if is_column else '{b}'})"
    else:
        text = f"ns.block([[{'], ['.join(grid)}]], over=({{a}}, {{b}}))"
    is_end_to_end = is_column if result.format == "csr" else len(key) == 1
    copies = result.format == "coo" or (is_end_to_end and all(part.format == result.format for part in parts))
    reads, lengths = (*[("a", "b")] * len(parts), (), ()), (("a", len(parts)), ("b", len(parts) + 1))
    return Formula(text, ("a", "b"), reads, Work.MAP, lengths=lengths, binds_axes=True, only_fused=copies)


@by_value(sp.hstack, sp.vstack, sp.bmat, sp.block_array, sp.block_diag)
def _stack(make: Callable[..., Value], *args: Value, **kwargs: Value) -> Value:
    given, format, dtype = map(real, arguments_of(make, args, kwargs).values())
    pays(format in (None, *COMPILED_FORMATS), "it builds a matrix in a format that kernels don't give")
    grid = _grid(make, given)
    parts = [block for row in grid for block in row if block is not None]
    pays(len(parts) <= _MOST_PARTS, _MANY)
    kinds = [kind for kind in map(kind_of, parts) if kind and kind.ndim == 2]
    pays(len(kinds) == len(parts) > 1 and any(kind.format for kind in kinds), _RARE)
    rows, columns = _length(grid, 0), _length(list(zip(*grid, strict=True)), 1)
    key = tuple(tuple(block is not None for block in row) for row in grid)
    return record(blocks, make, key, format, dtype, *parts, rows=rows, columns=columns)


def concatenate(axis: int, length: int, *parts: np.ndarray) -> np.ndarray:
    return np.concatenate(parts, axis)


@rule(concatenate)
def _concatenate(result: Kind, axis: int, length: Kind, *parts: Kind) -> Formula:
    labels = tuple(LABELS[: result.ndim])
    texts = ", ".join(cast(f"{{{number}}}", part, result.dtype) for number, part in enumerate(parts, 1))
    text, reads = f"ns.concatenate([{texts}], over={{{labels[axis]}}})", ((), *[labels] * len(parts))
    return Formula(text, labels, reads, Work.MAP, lengths=((labels[axis], 0),), binds_axes=True, only_fused=True)


@by_value(np.concatenate, np.hstack, np.vstack)
def _join(make: Callable[..., Value], *args: Value, **kwargs: Value) -> Value:
    """NumPy copies as fast as a kernel, so this only pays by sparing its readers the copy."""
    parts, *options = [real(value) for value in (*args, *kwargs.values())] or [None]
    pays(_is_listed(parts) and all(type(part) is np.ndarray for part in parts) and kwargs.keys() <= {"axis"})
    pays(1 < len(parts) <= _MOST_PARTS and len(options) <= (make is np.concatenate))
    pays(is_large(sum(part.size for part in parts)) and all(map(kind_of, parts)))
    parts = list(np.atleast_2d(*parts)) if make is np.vstack else parts
    axis = options[0] if options else int(make is np.hstack and parts[0].ndim > 1)
    pays(type(axis) is int and all(-part.ndim <= axis < part.ndim == parts[0].ndim for part in parts))
    axis %= parts[0].ndim
    return record(concatenate, axis, sum(part.shape[axis] for part in parts), *parts)
