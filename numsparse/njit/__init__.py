"""Kernels and tensors inside a user's `@numba.njit` function."""

from numsparse.njit.call import kernel_type

__all__ = ["kernel_type"]
