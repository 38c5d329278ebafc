"""The benchmark kernels. They are not decorated here, so that a new process can time that too."""

import numpy as np

import numsparse as ns
from numsparse import CSC, CSF, CSR, Dense, Scalar, Sparse

i, j, k, r, p, q = ns.indices("i j k r p q")
TOP = 10


def spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


def spmm(A: CSR[i, j], X: Dense[j, k]) -> Dense[i, k]:
    return A * X


def any_spmv(A: Sparse[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


def csc_spmv(A: CSC[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


def csc_spmm(A: CSC[i, j], X: Dense[j, k]) -> Dense[i, k]:
    return A * X


def sddmm(S: CSR[i, j], U: Dense[i, k], V: Dense[j, k]) -> CSR[i, j]:
    return S * ns.sum(U * V, over=k)


def add(A: CSR[i, j], B: CSR[i, j]) -> CSR[i, j]:
    return A + B


def multiply(A: CSR[i, j], B: CSR[i, j]) -> CSR[i, j]:
    return A * B


def spgemm(A: CSR[i, k], B: CSR[k, j]) -> CSR[i, j]:
    return A * B


def triangles(L: CSR) -> Scalar:
    return L[i, j] * L[i, k] * L[k, j]


def mttkrp(T: CSF[i, j, k], B: Dense[j, r], C: Dense[k, r]) -> Dense[i, r]:
    return T * B * C


def conv(I: CSR[i, j], F: Dense[p, q]) -> Dense[i, j]:
    return ns.pad(I)[i + p - 1, j + q - 1] * F


def topk(A: CSR[i, k], B: CSR[k, j]) -> CSR[i, j]:
    return ns.topk(ns.sum(A * B, over=k), TOP, over=j)


def mapping(ufunc: np.ufunc) -> ns.Kernel:
    def of_one(x: Dense[i]) -> Dense[i]:
        return ufunc(x)

    def of_two(x: Dense[i], y: Dense[i]) -> Dense[i]:
        return ufunc(x, y)

    return ns.sparse_kernel(of_one if ufunc.nin == 1 else of_two)


def convolution(rank: int, sparse_result: bool, method: str) -> ns.Kernel:
    """A convolution over the windows that lie inside the image."""
    places, offsets = (i, j, k)[:rank], (p, q, r)[:rank]
    window = tuple(place + offset for place, offset in zip(places, offsets, strict=True))
    source, target = (CSR, CSR) if rank == 2 else (CSF, ns.COO)
    result = target if sparse_result else Dense

    @ns.sparse_kernel(affine=method)
    def convolve(I: source[window], F: Dense[offsets]) -> result[places]:
        return I * F

    return convolve
