"""Taking torch's sparse tensors apart into values and a pattern, and putting them together, with gradients.

Torch's own constructors would do, but that their backward passes go through a dense matrix.
"""

from __future__ import annotations

import weakref
from typing import NamedTuple

import numpy as np
import torch
from torch.autograd.function import FunctionCtx

from numsparse.autograd.patterns import Pattern, realigned
from numsparse.formats.format import COO, CSC, CSR
from numsparse.storage.checking import check_structure
from numsparse.storage.foreign import from_torch, torch_parts
from numsparse.storage.packed import Packed, entries, pack
from numsparse.storage.scipy_formats import coordinate_list

_Gradients = tuple[torch.Tensor | None, ...]
_LAYOUTS = {CSR.layout: (CSR, torch.sparse_csr), CSC.layout: (CSC, torch.sparse_csc)}


class _Structure(NamedTuple):
    """All of a sparse torch tensor but its values. `pattern` shares the memory of `indices`."""

    layout: torch.layout
    indices: tuple[torch.Tensor, ...]
    pattern: Packed


class _ValuesOf(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, tensor: torch.Tensor, structure: _Structure) -> torch.Tensor:
        ctx.structure, ctx.readers = structure, ()
        return torch_parts(tensor.detach())[-1].detach()

    @staticmethod
    def backward(ctx: FunctionCtx, cotangent: torch.Tensor) -> tuple[torch.Tensor, None]:
        gradient = _Assembled.apply(cotangent, ctx.structure)
        return gradient.to_sparse_coo() if len(ctx.readers) > 1 else gradient, None


class _Assembled(torch.autograd.Function):
    @staticmethod
    def forward(ctx: FunctionCtx, values: torch.Tensor, structure: _Structure) -> torch.Tensor:
        layout, indices, pattern = ctx.structure = structure
        parts = *indices, values.detach().contiguous(), pattern.shape
        if layout == torch.sparse_coo:
            return torch.sparse_coo_tensor(*parts, device="cpu", check_invariants=False, is_coalesced=True)
        return torch.sparse_compressed_tensor(
            *parts, dtype=values.dtype, layout=layout, device="cpu", check_invariants=False
        )

    @staticmethod
    @torch.compiler.disable
    def backward(ctx: FunctionCtx, cotangent: torch.Tensor) -> tuple[torch.Tensor, None]:
        if cotangent.is_sparse and cotangent.dense_dim():
            cotangent = cotangent.to_dense()
        return realigned(*taken_apart(cotangent, "the cotangent"), ctx.structure.pattern), None


def taken_apart(tensor: torch.Tensor, name: str) -> tuple[torch.Tensor, Pattern]:
    """A tensor's values and its unchecked pattern."""
    if tensor.layout == torch.strided:
        return tensor, None
    plain = tensor.detach()
    pattern = from_torch(plain, name)
    assert isinstance(pattern, Packed)
    *indices, values = torch_parts(plain)
    if not (tensor.requires_grad and torch.is_grad_enabled()):
        return values, pattern
    if tensor.layout == torch.sparse_coo and not tensor.is_coalesced():  # its gradient has each entry once
        check_structure(pattern, name)
        return taken_apart(tensor.coalesce(), name)
    values = _ValuesOf.apply(tensor, _Structure(tensor.layout, tuple(indices), pattern))
    if tensor.layout == torch.sparse_csc:
        _mend_accumulation(tensor, values.grad_fn)
    return values, pattern


def _mend_accumulation(tensor: torch.Tensor, reader: torch.autograd.graph.Node) -> None:
    """Torch can't add CSC gradients, so several readers give COO; nor store one in `.grad`, so a hook does that.

    All of this lives only as long as the graph.
    """
    source = reader.next_functions[0][0]
    readers = source.metadata.setdefault("numsparse", weakref.WeakSet())

    def accumulate(gradients: _Gradients) -> _Gradients:
        if (new := gradients[0]) is not None:
            total = new.clone() if tensor.grad is None else tensor.grad.to_sparse_coo() + new.to_sparse_coo()
            tensor.grad = total.to_sparse_csc()
        return (None,)

    if tensor.is_leaf and not readers:
        source.register_prehook(accumulate)
    readers.add(reader)
    reader.readers = readers


def _shared(array: np.ndarray) -> torch.Tensor:
    return torch.from_numpy(array if array.flags.writeable else array.copy())


def put_together(values: torch.Tensor, pattern: Pattern) -> torch.Tensor:
    """A kernel's result as a torch tensor: COO, unless it is dense, CSR or CSC."""
    if pattern is None:
        return values
    if pattern.format.layout in _LAYOUTS:
        format, layout = _LAYOUTS[pattern.format.layout]
        indices = tuple(_shared(array.astype(pattern.index_type, copy=False)) for array in pattern.arrays)
        shared = Packed(format, pattern.shape, tuple(part.numpy() for part in indices), pattern.values, checked=False)
        return _Assembled.apply(values, _Structure(layout, indices, shared))
    format = COO.of_rank(len(pattern.shape))
    if pattern.format.layout != format.layout:
        coordinates = pack(format, pattern.shape, *entries(pattern), np.int64)
        values, pattern = realigned(values, pattern, coordinates), coordinates
    coords = np.array(pattern.arrays[1:], np.int64)
    shared = coordinate_list(pattern.shape, list(coords), pattern.values, "the result")
    return _Assembled.apply(values, _Structure(torch.sparse_coo, (torch.from_numpy(coords),), shared))
