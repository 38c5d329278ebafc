"""The jobs of docs/recipes.md as kernels. `jobs_scipy` has a function of the same name for each."""

from typing import Any

import numpy as np

import numsparse as ns
from numsparse import CSF, CSR, Dense, Scalar, SparseVector, sparse_kernel

i, j, k, m, r = ns.indices("i j k m r")


@sparse_kernel
def normal_equations(R: CSR[i, j], V: Dense, ridge: float) -> tuple[Dense[i, k, m], Dense[i, k]]:
    return ns.stored(R) * V[j, k] * V[j, m] + ridge * (k == m), R * V[j, k]


def als_step(R: Any, V: np.ndarray, ridge: float) -> np.ndarray:
    gram, right = normal_equations(R, V, ridge)
    return np.linalg.solve(gram, right[..., None])[..., 0]


@sparse_kernel
def attention(A: CSR[i, j], Q: Dense[i, k], K: Dense[j, k], V: Dense[j, m]) -> Dense[i, m]:
    edge = ns.stored(A)
    score = ns.sum(Q * K, over=k) / np.sqrt(ns.size(k))
    weight = ns.select(np.exp(score - ns.max(score, over=j, where=edge)), edge)
    return weight / ns.sum(weight, over=j) * V


@sparse_kernel
def pagerank_step(A: CSR[i, j], rank: Dense[i], degree: Dense[i], damping: float) -> Dense[j]:
    dangling = ns.sum(rank * (degree == 0), over=i)
    return A * (damping * rank / degree) + (damping * dangling + 1 - damping) / ns.size(j)


def pagerank(A: Any, damping: float, steps: int) -> np.ndarray:
    degree, rank = A @ np.ones(A.shape[0]), np.full(A.shape[0], 1 / A.shape[0])
    for _ in range(steps):
        rank = pagerank_step(A, rank, degree, damping)
    return rank


@sparse_kernel
def advance(front: SparseVector[i], A: CSR[i, j], depth: Dense[j]) -> SparseVector[j]:
    return ns.select(ns.any(ns.stored(front) & ns.stored(A), over=i), depth == np.inf)


@sparse_kernel
def improve(front: SparseVector[i], A: CSR[i, j], distance: Dense[j]) -> SparseVector[j]:
    offer = front + A
    return ns.min(offer, over=i, where=ns.stored(front) & ns.stored(A) & (offer < distance))


@sparse_kernel
def only(source: int) -> SparseVector[i]:
    return ns.select(0.0, i == source)


def bfs(A: Any, source: int) -> np.ndarray:
    depth = np.full(A.shape[0], np.inf)
    front, level = only(source, sizes={i: A.shape[0]}), 0
    while front.nnz:
        depth[front.coords] = level
        front, level = advance(front, A, depth), level + 1
    return depth


def shortest_paths(A: Any, source: int) -> np.ndarray:
    distance = np.full(A.shape[0], np.inf)
    front = only(source, sizes={i: A.shape[0]})
    while front.nnz:
        distance[front.coords] = front.data
        front = improve(front, A, distance)
    return distance


@sparse_kernel
def triangles(A: CSR) -> Scalar:
    return ns.select(A[i, j] * A[j, k] * A[i, k], (k < j) & (j < i))


@sparse_kernel
def clustering(A: CSR) -> Dense[i]:
    degree = ns.sum(A[i, j], over=j)
    closed = ns.sum(ns.select(A[i, j] * A[j, k] * A[i, k], k < j), over=(j, k))
    return 2 * closed / (degree * (degree - 1))


@sparse_kernel
def cosine_top(X: CSR, count: int) -> CSR[i, j]:
    norm = ns.let(Dense[i], np.sqrt(ns.sum(X[i, k] * X[i, k], over=k)))
    cosine = ns.sum(X[i, k] * X[j, k], over=k) / (norm[i] * norm[j])
    return ns.topk(ns.select(cosine, i != j), count, over=j)


@sparse_kernel
def jaccard_top(X: CSR, count: int) -> CSR[i, j]:
    length = ns.let(Dense[i], ns.sum(ns.stored(X[i, k]), over=k))
    shared = ns.sum(ns.stored(X[i, k]) & ns.stored(X[j, k]), over=k)
    return ns.topk(ns.select(shared / (length[i] + length[j] - shared), i != j), count, over=j)


@sparse_kernel
def bm25(F: CSR[i, j], k1: float, b: float) -> CSR[i, j]:
    holders, length = ns.sum(ns.stored(F), over=i), ns.sum(F, over=j)
    rarity = np.log1p((ns.size(i) - holders + 0.5) / (holders + 0.5))
    typical = ns.sum(length, over=i) / ns.size(i)
    return rarity * F * (k1 + 1) / (F + k1 * (1 - b + b * length / typical))


@sparse_kernel
def variance(X: CSR[i, j]) -> Dense[j]:
    mean = ns.sum(X, over=i) / ns.size(i)
    return ns.sum((X - mean) ** 2, over=i) / ns.size(i)


@sparse_kernel
def log_normalise(X: CSR[i, j], total: float) -> CSR[i, j]:
    return np.log1p(total * X / ns.sum(X, over=j))


@sparse_kernel
def mttkrp(
    T: CSF[i, j, k], A: Dense[i, r], B: Dense[j, r], C: Dense[k, r]
) -> tuple[Dense[i, r], Dense[j, r], Dense[k, r]]:
    return T * B * C, T * A * C, T * A * B


@sparse_kernel
def galerkin(A: CSR[k, m], P: CSR) -> CSR[i, j]:
    return P[k, i] * A * P[m, j]


@sparse_kernel
def cg_step(A: CSR[i, j], x: Dense[i], res: Dense[i], p: Dense) -> tuple[Dense[i], Dense[i], Dense[i], Scalar]:
    q = ns.let(Dense[i], A * p[j])
    before = ns.sum(res * res, over=i)
    alpha = before / ns.sum(p[i] * q, over=i)
    new = res - alpha * q
    after = ns.sum(new**2, over=i)
    return x + alpha * p[i], new, new + after / before * p[i], after


@sparse_kernel
def update_rows(X: CSR[i, j], W: Dense[i, k], H: Dense[j, k]) -> Dense[i, k]:
    ratio = X / ns.sum(W * H, over=k)
    return W * ns.sum(ratio * H, over=j) / ns.sum(H, over=j)


@sparse_kernel
def update_columns(X: CSR[i, j], W: Dense[i, k], H: Dense[j, k]) -> Dense[j, k]:
    ratio = X / ns.sum(W * H, over=k)
    return H * ns.sum(ratio * W, over=i) / ns.sum(W, over=i)


def kl_nmf_step(X: Any, W: np.ndarray, H: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    W = update_rows(X, W, H)
    return W, update_columns(X, W, H)


@sparse_kernel
def l1_distances(X: CSR[i, k], Y: CSR[j, k]) -> Dense[i, j]:
    return abs(X - Y)
