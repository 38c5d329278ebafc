"""Between what a kernel takes and gives, and the dense torch tensors that autograd follows."""

import numpy as np
import torch

from numsparse.autograd.patterns import Pattern
from numsparse.autograd.sparse_tensors import taken_apart
from numsparse.notation.program import Parameter
from numsparse.storage.arrays import value_array
from numsparse.storage.foreign import require_cpu, torch_array
from numsparse.storage.packed import Packed, dense_array
from numsparse.storage.scipy_formats import to_scipy
from numsparse.storage.tensor import Tensor, TorchValued, as_packed_view

# A dense torch tensor and the pattern that it fills; or None, and an argument that has nothing of torch's.
Operand = tuple[torch.Tensor | None, object]


def operand_of(value: object, parameter: Parameter) -> Operand:
    """What a user has passed."""
    name = parameter.name
    if isinstance(value, TorchValued):
        value.require_fitting()
        return value.source, value.pattern
    if not isinstance(value, torch.Tensor):
        return None, value
    require_cpu(value, name)
    if parameter.format:
        return taken_apart(value, name)
    if value.numel() != 1 or value.layout != torch.strided:
        raise TypeError(f"{name} must be one number, but is a tensor of shape {tuple(value.shape)}")
    return value.reshape(()) if value.ndim else value, None


def argument_of(values: torch.Tensor | None, held: object, parameter: Parameter) -> object:
    """An operand as one of the types that take a kernel's fast path."""
    if values is None:
        return held
    if not parameter.format:
        return values.item()
    array = torch_array(values, parameter.name)
    if not isinstance(held, Packed):
        return array
    packed = held._replace(values=value_array(array, parameter.name))
    # Others can write to torch's index arrays, and a kernel checks those of a SciPy object at each call.
    return Tensor(packed) if packed.checked else to_scipy(packed, packed.format.host)


def result_of(result: object) -> tuple[torch.Tensor, Pattern]:
    """What a kernel has returned, in the same memory."""
    if isinstance(result, np.ndarray | np.generic):
        return torch.from_numpy(np.asarray(result)), None
    packed = as_packed_view(result, "the result")
    if not packed.values.flags.writeable:  # a Tensor's
        packed = packed._replace(values=packed.values.copy())
    if packed.format.is_dense:
        return torch.from_numpy(dense_array(packed)), None
    return torch.from_numpy(packed.values), packed
