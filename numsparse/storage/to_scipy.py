"""Wrapping finished arrays as SciPy objects, without the constructors' checks and copies."""

import functools
from collections.abc import Callable

import scipy.sparse as sp

from numsparse.formats.format import Host
from numsparse.runtime.compat import SparseArray, scipy_builder
from numsparse.storage.packed import Packed


@functools.cache
def _builder(host: Host, as_matrix: bool) -> Callable[..., SparseArray]:
    return scipy_builder(getattr(sp, f"{host.value}_{'matrix' if as_matrix else 'array'}"))


def to_scipy(tensor: Packed, host: Host, as_matrix: bool = False) -> SparseArray:
    """A SciPy object that takes over the arrays of a checked tensor, which must be laid out as `host`."""
    values, level = tensor.values, tensor.format.levels[-1]
    if level.block:
        values = values.reshape(-1, *level.block)
    return _builder(host, as_matrix and len(tensor.shape) == 2)(tensor.shape, tensor.arrays, values)
