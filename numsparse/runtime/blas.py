"""Products of dense matrices, through NumPy's BLAS."""

from collections.abc import Sequence

import numpy as np

from numsparse.runtime import memory

Tuples = Sequence[tuple[int, ...]]

_LONG_PRODUCT = 1 << 34  # multiplications; Ctrl-C gets through between two calls of BLAS
_PANEL = 1 << 19  # this many partial sums stay in cache


@np.errstate(all="ignore")
def multiply_matrices(arrays: Sequence[np.ndarray], shapes: Tuples, axes: Tuples, block: int) -> None:
    """Set the last array to the others' product. Sums of a `block` of terms are added in pairs."""
    left, right, out = map(np.transpose, map(np.reshape, arrays, shapes), axes)
    _multiply(left, right, out, block)


def _multiply(left: np.ndarray, right: np.ndarray, out: np.ndarray, block: int) -> None:
    terms = left.shape[-1]
    in_blocks, is_long = 0 < block < terms, out.size * terms > _LONG_PRODUCT
    if (in_blocks and out.size > _PANEL) or (is_long and terms < max(out.shape)):
        _halve_target(left, right, out, block)
    elif is_long or (in_blocks and terms // block * out.size > _PANEL):
        _cut_terms(left, right, out, block, max(terms // 2 // block, 1) * block if in_blocks else terms // 2)
    elif in_blocks and terms % block:
        _cut_terms(left, right, out, block, terms - terms % block)
    elif in_blocks:
        _add_blocks(left, right, out, block)
    else:
        np.matmul(left, right, out=out)


def _halve_target(left: np.ndarray, right: np.ndarray, out: np.ndarray, block: int) -> None:
    """Take a stack apart first, and then cut the longer side."""
    if out.ndim > 2:
        axis, length = next(((axis, n) for axis, n in enumerate(out.shape[:-2]) if n > 1), (0, 1))
        if length == 1:
            _multiply(left[0], right[0], out[0], block)
            return
        lefts, rights = (np.array_split(x, 2, axis) if x.shape[axis] > 1 else [x, x] for x in (left, right))
    elif out.shape[0] >= out.shape[1]:
        axis, lefts, rights = 0, np.array_split(left, 2, 0), [right, right]
    else:
        axis, lefts, rights = 1, [left, left], np.array_split(right, 2, 1)
    for first, second, half in zip(lefts, rights, np.array_split(out, 2, axis), strict=True):
        _multiply(first, second, half, block)


def _cut_terms(left: np.ndarray, right: np.ndarray, out: np.ndarray, block: int, cut: int) -> None:
    _multiply(left[..., :cut], right[..., :cut, :], out, block)
    memory.require(out.size, out.itemsize)
    rest = np.empty_like(out)
    _multiply(left[..., cut:], right[..., cut:, :], rest, block)
    out += rest


def _add_blocks(left: np.ndarray, right: np.ndarray, out: np.ndarray, block: int) -> None:
    """All blocks in one call, as a small target would not pay for a call of each."""
    count = left.shape[-1] // block
    lefts = np.moveaxis(left.reshape(*left.shape[:-1], count, block), -2, 0)
    rights = np.moveaxis(right.reshape(*right.shape[:-2], count, block, right.shape[-1]), -3, 0)
    sums = np.matmul(lefts, rights)
    while count > 2:
        half = count // 2
        sums[:half] += sums[count - half : count]
        count -= half
    np.add(sums[0], sums[1], out=out)
