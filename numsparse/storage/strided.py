"""Taking a large array as it lies in memory, so that the plan can choose between reading it there and copying it."""

import numpy as np

from numsparse.runtime.strided import element_strides, spanned
from numsparse.storage.arrays import dense_format
from numsparse.storage.packed import Packed, Slice

FEWEST_IN_PLACE = 1 << 16  # copying fewer elements is cheap, and saves compiling for another layout
_INEXACT = set(map(np.dtype, "fdFD"))  # integers may be subscripts, which the loops need in a plain array


def as_it_lies(array: object) -> Packed | None:
    """A dense tensor over an array that is not in C's order, or None if it is better copied at once.

    One with gaps is a view whose levels have an extent of 1, so that its strides count elements.
    """
    if type(array) is not np.ndarray or array.size < FEWEST_IN_PLACE or array.flags.c_contiguous:
        return None
    if array.dtype not in _INEXACT or not array.flags.aligned or any(step % array.itemsize for step in array.strides):
        return None
    strides = element_strides(array)
    order = sorted(range(array.ndim), key=lambda axis: -abs(strides[axis]) * (array.shape[axis] > 1) or -np.inf)
    if (turned := array.transpose(order)).flags.c_contiguous:
        return Packed(dense_format(tuple(order)), array.shape, (), turned.ravel())
    values, first = spanned(array)
    view = tuple([Slice(1, 0 if axis else first, stride) for axis, stride in enumerate(strides)])
    return Packed(dense_format(tuple(order)), array.shape, (), values, view=view)
