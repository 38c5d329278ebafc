"""Kernels as functions of PyTorch's tensors. Only this file is imported with numsparse, as the others import torch."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numsparse.kernel import Kernel

if TYPE_CHECKING:
    from numsparse.autograd.function import TorchKernel


def to_torch(kernel: Kernel) -> TorchKernel:
    """A kernel as a function that returns torch tensors and takes part in autograd.

    It takes torch tensors (dense, CSR, CSC or COO), a `Tensor` with or without torch values, and whatever else the
    kernel takes. Its backward pass is `kernel.vjp` of the operands that need gradients.
    """
    if not isinstance(kernel, Kernel):
        raise TypeError(f"to_torch takes a function under @sparse_kernel, not {kernel!r:.60}")
    try:
        import torch  # noqa: F401
    except ImportError as error:
        raise ImportError("ns.to_torch needs PyTorch; install numsparse[torch]") from error
    from numsparse.autograd.function import TorchKernel

    return TorchKernel(kernel)
