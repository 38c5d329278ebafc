"""One small matrix in all the ways that people hold it, and kernels to give it to."""

import pickle

import numpy as np
import pandas as pd
import scipy.sparse as sp

import numsparse as ns
from numsparse import CSR, Dense, Scalar, Sparse, SparseVector, sparse_kernel
from numsparse.storage.tensor import as_packed_view

i, j = ns.indices("i j")
P = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, 3, 4, 5], [6, 0, 0, 0]])
Q = np.array([[0.0, 7, 1, 0], [2, 0, 0, 0], [0, 0, -4, 0], [0, 0, 0, 0]])
X = np.array([1.0, 2, 3, 4])


@sparse_kernel
def spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


@sparse_kernel
def add(A: CSR[i, j], B: CSR[i, j]) -> CSR[i, j]:
    return A + B


@sparse_kernel
def squares(A: Sparse[i, j]) -> Dense[i]:
    return A**2


@sparse_kernel
def dot(v: SparseVector[i], x: Dense[i]) -> Scalar:
    return v * x


def edited(kind=sp.csr_array, **arrays):
    """P with some arrays replaced, after SciPy has set its flags."""
    matrix = kind(P)
    matrix.sum_duplicates()
    for name, change in arrays.items():
        setattr(matrix, name, change(getattr(matrix, name)) if callable(change) else change)
    return matrix


def each_array(change, kind=sp.csr_array):
    if kind is sp.coo_array:
        return edited(kind, data=change, coords=lambda coords: tuple(map(change, coords)))
    return edited(kind, data=change, indices=change, indptr=change)


def strided(array):
    return np.repeat(array, 2, axis=0)[::2]


def backwards(array):
    return array[::-1].copy()[::-1]


def unaligned(array):
    return np.frombuffer(bytearray(b"\0" + array.tobytes()), array.dtype, offset=1).reshape(array.shape)


def read_only(array):
    return np.frombuffer(array.tobytes(), array.dtype).reshape(array.shape)


def swapped(array):
    return array.astype(array.dtype.newbyteorder())


def padded_diagonals():
    matrix = sp.dia_array(P)
    rows = np.arange(matrix.data.shape[1]) - matrix.offsets[:, None]
    matrix.data[(rows < 0) | (rows >= 4)] = np.nan
    return matrix


def sparse_frame():
    return pd.DataFrame(P).astype(pd.SparseDtype(float, 0))


LAYOUTS = (strided, backwards, unaligned, read_only, swapped)
SCIPY_FORMATS = ("csr", "csc", "coo", "bsr", "dia", "lil", "dok")
MATRICES = {
    "stale flags": lambda: edited(indices=np.int32([2, 0, 3, 1, 2, 0]), data=np.array([2.0, 1, 5, 3, 4, 6])),
    "duplicates": lambda: sp.csr_array(([3.0, 2, -2, 3, 4, 5, 6], [0, 2, 0, 1, 2, 3, 0], [0, 3, 3, 6, 7])),
    "coo duplicates": lambda: sp.coo_array(([6.0, 3, 2, -2, 3, 4, 5], ([3, 0, 0, 0, 2, 2, 2], [0, 0, 2, 0, 1, 2, 3]))),
    "wide indptr": lambda: edited(indptr=lambda a: a.astype(np.int64)),
    "narrow indices": lambda: edited(indices=lambda a: a.astype(np.uint8)),
    "unsigned": lambda: edited(indices=lambda a: a.astype(np.uint64), indptr=lambda a: a.astype(np.uint32)),
    "coo mixed widths": lambda: edited(sp.coo_array, coords=lambda c: (c[0], c[1].astype(np.int64))),
    "slack": lambda: edited(indices=lambda a: np.append(a, np.int32(-9)), data=lambda a: np.append(a, np.nan)),
    "slack in data": lambda: edited(data=lambda a: np.append(a, np.nan)),
    "slack in indices": lambda: edited(indices=lambda a: np.append(a, np.int32(99))),
    "nan padding": padded_diagonals,
    "blocks": lambda: sp.bsr_array(P, blocksize=(2, 2)),
    "fortran blocks": lambda: edited(lambda P: sp.bsr_array(P, blocksize=(2, 2)), data=np.asfortranarray),
    "transposed": lambda: sp.csr_array(P.T).T,
    "subclass": lambda: Subclass(P),
    "ndarray": lambda: P.copy(),
    "fortran": lambda: np.asfortranarray(P),
    "np.matrix": lambda: sp.csr_matrix(P).todense(),
    "list": P.tolist,
    "frame": lambda: pd.DataFrame(P),
    "nullable frame": lambda: pd.DataFrame(P).astype("Float64"),
    "sparse frame": sparse_frame,
    "tensor": lambda: ns.tensor(P, CSR),
    **{
        f"{name}_{kind}": lambda name=name, kind=kind: getattr(sp, f"{name}_{kind}")(P)
        for name in SCIPY_FORMATS
        for kind in ("array", "matrix")
    },
    **{
        f"{layout.__name__} {kind.__name__}": lambda layout=layout, kind=kind: each_array(layout, kind)
        for layout in LAYOUTS
        for kind in (sp.csr_array, sp.coo_array)
    },
    **{f"{layout.__name__} data": lambda layout=layout: edited(data=layout) for layout in LAYOUTS},
}


class Subclass(sp.csr_array):
    pass


def state(value):
    """Bytes that change if anything in the operand does."""
    if type(value).__module__.startswith("pandas"):
        return repr(value).encode()  # its pickles hold cached properties
    return pickle.dumps(vars(value) if sp.issparse(value) else value)


def arrays_of(value):
    held = as_packed_view(value, "value")
    return [*held.arrays, held.values]
