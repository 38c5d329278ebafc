"""Operands from pandas, pydata/sparse and PyTorch. A library is only looked at if the user has imported it."""

from __future__ import annotations

import math
import sys
from typing import TYPE_CHECKING, Any

import numpy as np

from numsparse.formats.format import CSC, CSR
from numsparse.storage.checking import canonical
from numsparse.storage.packed import Packed, entries
from numsparse.storage.scipy_formats import compressed_rows, coordinate_list

if TYPE_CHECKING:
    import torch


def _is_instance(value: object, module: str, *classes: str) -> bool:
    library = sys.modules.get(module)
    return any(isinstance(value, getattr(library, name, ())) for name in classes) if library else False


def _require_zero_fill(fill: object, name: str, cure: str) -> None:
    if not (isinstance(fill, int | float | complex | np.generic) and fill == 0):
        raise TypeError(f"{name} has the fill value {fill}, but absent entries read as 0; {cure}")


def _from_gcxs(array: Any, shape: tuple[int, ...], name: str) -> Packed:
    # Its own conversions run compiled loops over unchecked arrays.
    if len(shape) == 1:
        return coordinate_list(shape, [array.indices], array.data, name)
    major = list(array.compressed_axes)
    if len(shape) == 2:
        return compressed_rows(CSR if major == [0] else CSC, shape, array.indptr, array.indices, array.data, name)
    minor = [axis for axis in range(len(shape)) if axis not in major]
    sides = [[shape[axis] for axis in axes] for axes in (major, minor)]
    matrix = compressed_rows(CSR, tuple(map(math.prod, sides)), array.indptr, array.indices, array.data, name)
    (rows, columns), values = entries(canonical(matrix, name))
    coords = [*np.unravel_index(rows, sides[0]), *np.unravel_index(columns, sides[1])]
    return coordinate_list(shape, [coords[number] for number in np.argsort(major + minor)], values, name)


def _from_pydata(array: Any, name: str) -> Packed | np.ndarray:
    _require_zero_fill(array.fill_value, name, f"pass {name}.todense(), or subtract the fill value")
    shape = tuple(map(int, array.shape))
    if not shape:
        return array.todense()
    if _is_instance(array, "sparse", "GCXS"):
        return _from_gcxs(array, shape, name)
    listed = array.asformat("coo")
    return coordinate_list(shape, list(listed.coords), listed.data, name)


def is_torch(value: object) -> bool:
    return _is_instance(value, "torch", "Tensor")


def require_cpu(tensor: torch.Tensor, name: str) -> None:
    if not tensor.is_cpu:
        raise TypeError(f"{name} is on the {tensor.device.type} device, but kernels run on the CPU; pass {name}.cpu()")


def torch_array(tensor: torch.Tensor, name: str) -> np.ndarray:
    """A dense tensor's elements, in place unless they are bfloat16 or lazily conjugated."""
    try:
        return (tensor.float() if tensor.dtype == sys.modules["torch"].bfloat16 else tensor).numpy(force=True)
    except (TypeError, RuntimeError):
        raise TypeError(f"{name} has dtype {tensor.dtype}; pass {name}.to(torch.float32)") from None


def torch_parts(tensor: torch.Tensor) -> tuple[torch.Tensor, ...]:
    """The index tensors of a COO, CSR or CSC tensor, and then its values."""
    if tensor.is_sparse:
        return tensor._indices(), tensor._values()
    if tensor.layout == sys.modules["torch"].sparse_csr:
        return tensor.crow_indices(), tensor.col_indices(), tensor.values()
    return tensor.ccol_indices(), tensor.row_indices(), tensor.values()


def from_torch(tensor: torch.Tensor, name: str) -> Packed | np.ndarray:
    torch = sys.modules["torch"]
    require_cpu(tensor, name)
    if tensor.requires_grad:
        raise TypeError(f"{name} requires gradients; call the kernel through ns.to_torch, or pass {name}.detach()")
    shape = tuple(tensor.shape)
    if tensor.layout == torch.strided:
        return torch_array(tensor, name)
    if tensor.layout == torch.sparse_coo and shape and not tensor.dense_dim():
        coords, values = (torch_array(part, name) for part in torch_parts(tensor))
        return coordinate_list(shape, list(coords), values, name)
    if len(shape) == 2 and (format := {torch.sparse_csr: CSR, torch.sparse_csc: CSC}.get(tensor.layout)):
        pos, crd, values = (torch_array(part, name) for part in torch_parts(tensor))
        return compressed_rows(format, shape, pos, crd, values, name)
    raise TypeError(f"{name} has a block, batch or hybrid layout; pass a sparse COO, CSR or CSC tensor without them")


def _from_pandas(table: Any, name: str) -> Packed | np.ndarray:
    pandas = sys.modules["pandas"]
    is_frame = isinstance(table, pandas.DataFrame)
    columns = [column.array for _, column in table.items()] if is_frame else [getattr(table, "array", table)]
    sparse = [column for column in columns if isinstance(column.dtype, pandas.SparseDtype)]
    cure = f"pass {name}.astype(pd.SparseDtype(float, 0)).fillna(0), or np.asarray({name})"
    for column in sparse:
        _require_zero_fill(column.fill_value, name, cure)
    if sparse and len(sparse) == len(columns):
        rows = [column.sp_index.to_int_index().indices for column in sparse]
        values = np.concatenate([column.sp_values for column in sparse])
        if not is_frame:
            return coordinate_list((len(table),), rows, values, name)
        return compressed_rows(CSC, table.shape, np.cumsum([0, *map(len, rows)]), np.concatenate(rows), values, name)
    arrays = []
    for column in columns:
        nullable = not isinstance(column, pandas.arrays.NumpyExtensionArray) and hasattr(column.dtype, "numpy_dtype")
        if nullable and column.isna().any():
            raise TypeError(f"{name} has missing values; pass {name}.fillna(0)")
        arrays.append(column.to_numpy(column.dtype.numpy_dtype) if nullable else np.asarray(column))
    if not is_frame:
        return arrays[0]
    for label, array in zip(table.columns, arrays, strict=True):
        if array.dtype.kind not in "biufc":
            cure = f"pass {name}.select_dtypes('number'), or convert it with .astype"
            raise TypeError(f"{name} has the column {label!r} of dtype {array.dtype}; {cure}")
    return np.stack(arrays, axis=1) if arrays else np.zeros(table.shape)


def from_foreign(value: object, name: str) -> object:
    """A sparse operand of another library as `Packed`, a dense one as an ndarray, anything else unchanged."""
    if _is_instance(value, "sparse", "SparseArray"):
        return _from_pydata(value, name)
    if is_torch(value):
        return from_torch(value, name)
    is_table = _is_instance(value, "pandas", "DataFrame", "Series", "Index")
    if is_table or _is_instance(value, "pandas.api.extensions", "ExtensionArray"):
        return _from_pandas(value, name)
    return value
