"""Formulas as a textbook writes them, each beside the way that an expert would write it for SciPy."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import numsparse as ns
from bench.everyday import take_both
from bench.jobs_scipy import Array, Matrix
from bench.operands import sample
from bench.solvers import scipy_assembled
from numsparse import CSR, Dense, Scalar

i, j, k, m, e, a, b = ns.indices("i j k m e a b")
_CENTRES, _FEATURES, _CLASSES, _BATCHES = 10, 128, 50, 1500


class Formula(NamedTuple):
    """`operands` makes the arguments of both ways from a square matrix."""

    title: str
    kernel: Callable[..., object]
    scipy_way: Callable[..., object]
    operands: Callable[[Matrix], tuple[object, ...]]


def _random(*shape: int) -> Array:
    return np.random.default_rng(len(shape)).uniform(0.1, 1, shape)


def _labels(count: int, classes: int) -> Array:
    return np.random.default_rng(0).integers(classes, size=count)


def _with_centres(A: Matrix) -> tuple[Matrix, Array]:
    return A, _random(A.shape[1], _CENTRES)


def _mesh(A: Matrix) -> tuple[Array, Array, Array]:
    """The triangles of a square grid with about as many nodes as `A` has rows."""
    side = int(A.shape[0] ** 0.5)
    corners = np.arange(side * side, dtype=np.int32).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    nodes = np.vstack([corners + np.int32(steps) for steps in ([0, 1, side], [1, side, side + 1])])
    return _random(len(nodes), 3, 3), nodes, _random(side * side)


def centred(A: CSR[i, j], V: Dense[j, k]) -> Dense[i, k]:
    return ns.sum((A - V[j, 0]) * V, over=j)


def distances(A: CSR[i, j], C: Dense[j, k]) -> Dense[i, k]:
    return ns.sum((A - C) ** 2, over=j)


def residual(A: CSR[i, j], U: Dense) -> Scalar:
    return ns.sum((A - ns.sum(U[i, k] * U[j, k], over=k)) ** 2)


def laplacian(A: CSR[i, j], V: Dense) -> Dense[i, k]:
    return ns.sum((V[i, 0] * (i == j) - A) * V[j, k], over=j)


def modularity(A: CSR[i, j], degree: Dense, label: Dense) -> Scalar:
    return ns.sum((A - degree[i] * degree[j]) * (label[i] == label[j]))


def _scipy_modularity(A: Matrix, degree: Array, label: Array) -> float:
    inside = np.repeat(label, np.diff(A.indptr)) == label[A.indices]
    return A.data[inside].sum() - (np.bincount(label, degree) ** 2).sum()


def label_sums(x: Dense, label: Dense[i]) -> Dense[k]:
    return ns.sum(x[i] * (label == k), over=i) / x[k]


def large_entries(A: CSR) -> CSR[i, j]:
    return A[i, j] > ns.max(A[k, m]) / 8


def assemble(local: Dense[e, a, b], nodes: Dense, weight: Dense) -> CSR[i, j]:
    return ns.select(local, (nodes[e, a] == i) & (nodes[e, b] == j) & (weight[i] > 0) & (weight[j] > 0))


def _scipy_assemble(local: Array, nodes: Array, weight: Array) -> Matrix:
    return scipy_assembled(local, nodes, len(weight))


def layer(A: CSR[i, j], X: Dense[j, k], W: Dense[k, m]) -> Dense[i, m]:
    return np.maximum(ns.sum(A * X * W, over=(j, k)), 0)


FORMULAS = [
    Formula("Centred product", centred, lambda A, V: A @ V - V[:, 0] @ V, _with_centres),
    Formula(
        "Distances to centres",
        distances,
        lambda A, C: (A * A).sum(axis=1)[:, None] + (C * C).sum(axis=0) - 2 * (A @ C),
        _with_centres,
    ),
    Formula(
        "Low-rank residual",
        residual,
        lambda A, U: A.data @ A.data - 2 * np.vdot(U, A @ U) + np.linalg.norm(U.T @ U) ** 2,
        _with_centres,
    ),
    Formula("Laplacian product", laplacian, lambda A, V: V[:, :1] * V - A @ V, _with_centres),
    Formula(
        "Modularity", modularity, _scipy_modularity, lambda A: (A, _random(A.shape[0]), _labels(A.shape[0], _CLASSES))
    ),
    Formula(
        "Sums by label",
        label_sums,
        lambda x, label: np.bincount(label, x, len(x)) / x,
        lambda A: (_random(A.shape[0]), _labels(A.shape[0], A.shape[0])),
    ),
    Formula("Computed threshold", large_entries, lambda A: A.max() / 8 < A, lambda A: (abs(A),)),
    Formula("Sorted submatrix", take_both, lambda A, kept: A[kept][:, kept], lambda A: (A, np.sort(sample(A, 3)))),
    Formula("Assembly", assemble, _scipy_assemble, _mesh),
    Formula(
        "Graph layer",
        layer,
        lambda A, X, W: np.maximum(A @ X @ W, 0),
        lambda A: (A, _random(A.shape[1], _FEATURES), _random(_FEATURES, _FEATURES)),
    ),
]


def minibatches(A: Matrix) -> tuple[list[tuple[Matrix, Array]]]:
    """Corners of a matrix, in more shapes than a kernel remembers."""
    sides = np.random.default_rng(0).integers(A.shape[0] // 40, A.shape[0] // 10, (_BATCHES, 2)).tolist()
    return ([(A[:side, :width], _random(width)) for side, width in sides],)


def over_batches(product: Callable[[Matrix, Array], Array], batches: list[tuple[Matrix, Array]]) -> list[Array]:
    return [product(*batch) for batch in batches]
