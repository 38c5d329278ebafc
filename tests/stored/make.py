"""Writes the pickles that every later release must open. After a change of format, add a folder and keep the old."""

import pickle
from pathlib import Path

import numpy as np

import numsparse as ns
from numsparse import BSR, COO, CSF, CSR, DCSC, Dense
from numsparse.frontend.serial import VERSION

i, j, p = ns.indices("i j p")
MATRIX = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, 3, 4, 5], [6, 0, 0, 0]])

# Defined from text, so that no path of the machine that wrote them is in the pickles.
KERNELS = """
from numsparse import CSC, Scalar, Sparse

@ns.sparse_kernel(loop_order=("i", "j"), parallel="none", formats={"A": CSC})
def spmv(A: Sparse[i, j], x: Dense[j], *, shift: float = 0.5) -> Dense[i]:
    return A * x + shift

@ns.sparse_kernel
def language(A: CSR[i, j], x: Dense, at: Dense) -> tuple[COO[i, j], Dense[i], Scalar]:
    peak = ns.let(Dense[i], ns.max(A, over=j, where=ns.stored(A), initial=0))
    smooth = ns.sum(ns.pad(x)[i + ns.Index("p", size=2)], over=ns.Index("p", size=2))
    counted = ns.cast(ns.where(i < j, A, 0), np.int32) * ns.size(j)
    return ns.topk(ns.select(A, A > 1), 1, over=j), peak[i] + smooth + x[at[i]], counted

offset = 10

@ns.elementwise
def lifted(value):
    return value + offset if value else 0.0

@ns.sparse_kernel
def own_function(A: CSR[i, j]) -> Dense[i]:
    return lifted(A)

import types
settings = types.ModuleType("settings")
settings.shift = 2.0

@ns.elementwise
def shifted(value):
    return value + settings.shift

@ns.sparse_kernel
def own_module(x: Dense[i]) -> Dense[i]:
    return shifted(x)
"""


def tensors():
    formats = CSR, DCSC, COO, CSF, Dense, BSR(2, 2), ns.Format("loose_compressed(nonordered)", "dense", order=(1, 0))
    return [ns.tensor(MATRIX, format) for format in formats] + [ns.tensor(MATRIX[::-1], CSR)[::-1]]


if __name__ == "__main__":
    folder, made = Path(__file__).parent / f"version{VERSION}", dict(globals())
    folder.mkdir()
    exec(KERNELS, made)
    kernels = {name: made[name] for name in ("spmv", "language", "own_function", "own_module")}
    public = {name: getattr(ns, name) for name in ns.__all__}
    comparison = ns.compare(kernels["spmv"], ns.tensor(MATRIX, ns.CSC), np.ones(4), parallel=["none", "auto"])
    for name, value in {"tensors": tensors(), "public": public, "comparison": comparison, **kernels}.items():
        (folder / f"{name}.pickle").write_bytes(pickle.dumps(value, protocol=4))
