"""Arrays that end where an inaccessible page begins, so that a read or write past the end kills the process."""

import contextlib
import ctypes
import mmap
from unittest import mock

import numpy as np
import scipy.sparse as sp

import numsparse as ns
from numsparse.runtime import assembly, memory

_protect = ctypes.CDLL(None, use_errno=True).mprotect
_protect.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class _GuardedNumPy:
    def __getattr__(self, name):
        return getattr(np, name)

    @staticmethod
    def zeros(count, dtype):
        size = int(count) * np.dtype(dtype).itemsize
        end = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
        pages = np.frombuffer(mmap.mmap(-1, end + mmap.PAGESIZE, mmap.MAP_PRIVATE), np.uint8)
        if _protect(pages.ctypes.data + end, mmap.PAGESIZE, 0):
            raise OSError(ctypes.get_errno(), "mprotect failed")
        return np.ndarray(count, dtype, pages, end - size)

    def empty(self, count, dtype):
        array = self.zeros(count, dtype)
        array.view(np.uint8)[:] = 1 if array.dtype == bool else 0xD5
        return array


def guarded(operand):
    """A copy of an ndarray, a CSR array or a Tensor, each of whose arrays ends at a guard page."""
    if isinstance(operand, ns.Tensor):
        packed = operand.packed
        return ns.Tensor(packed._replace(arrays=tuple(map(guarded, packed.arrays)), values=guarded(packed.values)))
    if sp.issparse(operand):
        copy = operand.copy()
        copy.data, copy.indices, copy.indptr = map(guarded, (copy.data, copy.indices, copy.indptr))
        return copy
    copy = _GuardedNumPy.zeros(operand.size, operand.dtype).reshape(operand.shape)
    copy[...] = operand
    return copy


@contextlib.contextmanager
def guarded_allocation():
    """Let the results and scratch arrays of hosts end at guard pages, and poison those that start unwritten."""
    with mock.patch.object(memory, "np", _GuardedNumPy()), mock.patch.object(assembly, "np", _GuardedNumPy()):
        yield
