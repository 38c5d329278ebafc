"""The jobs of docs/recipes.md as an experienced SciPy user writes them, with no Python loop over entries."""

import numpy as np
import scipy.sparse as sp
from scipy.sparse import csgraph
from scipy.spatial.distance import cdist

Array, Matrix = np.ndarray, sp.csr_array


def _per_entry(A: Matrix, of_row: Array) -> Array:
    return np.repeat(of_row, np.diff(A.indptr), axis=0)


def with_values(A: Matrix, values: Array) -> Matrix:
    return sp.csr_array((values, A.indices, A.indptr), shape=A.shape)


def sampled_product(A: Matrix, U: Array, V: Array) -> Array:
    return np.einsum("nk,nk->n", _per_entry(A, U), V[A.indices])


def als_step(R: Matrix, V: Array, ridge: float) -> Array:
    rank = V.shape[1]
    outer = (V[:, :, None] * V[:, None, :]).reshape(len(V), -1)
    gram = (with_values(R, np.ones(R.nnz)) @ outer).reshape(-1, rank, rank)
    gram += ridge * np.eye(rank)
    return np.linalg.solve(gram, (R @ V)[..., None])[..., 0]


def attention(A: Matrix, Q: Array, K: Array, V: Array) -> Array:
    score = sampled_product(A, Q, K) / np.sqrt(Q.shape[1])
    lengths = np.diff(A.indptr)
    starts, lengths = A.indptr[:-1][lengths > 0], lengths[lengths > 0]
    weight = np.exp(score - np.repeat(np.maximum.reduceat(score, starts), lengths))
    weight /= np.repeat(np.add.reduceat(weight, starts), lengths)
    return with_values(A, weight) @ V


def pagerank(A: Matrix, damping: float, steps: int) -> Array:
    size = A.shape[0]
    degree, rank, incoming = A @ np.ones(size), np.full(size, 1 / size), A.T
    dangling = np.flatnonzero(degree == 0)
    share = np.divide(damping, degree, out=np.zeros(size), where=degree != 0)
    for _ in range(steps):
        rank = incoming @ (rank * share) + (damping * rank[dangling].sum() + 1 - damping) / size
    return rank


def bfs(A: Matrix, source: int) -> Array:
    return csgraph.dijkstra(A, indices=source, unweighted=True)


def shortest_paths(A: Matrix, source: int) -> Array:
    return csgraph.dijkstra(A, indices=source)


def triangles(A: Matrix) -> float:
    lower = sp.tril(A, -1, format="csr")
    return (lower @ lower).multiply(lower).sum()


def clustering(A: Matrix) -> Array:
    degree = A.sum(axis=1)
    closed = (A @ sp.tril(A, -1, format="csr")).multiply(A).sum(axis=1)
    return 2 * closed / np.maximum(degree * (degree - 1), 1)


def _largest_off_diagonal(S: Matrix, count: int) -> Matrix:
    columns, values = [], []
    for row in range(S.shape[0]):
        span = slice(S.indptr[row], S.indptr[row + 1])
        others = S.indices[span] != row
        column, value = S.indices[span][others], S.data[span][others]
        best = np.argpartition(value, -count)[-count:] if len(value) > count else slice(None)
        columns.append(column[best])
        values.append(value[best])
    starts = np.cumsum([0, *map(len, values)])
    return sp.csr_array((np.concatenate(values), np.concatenate(columns), starts), shape=S.shape)


def cosine_top(X: Matrix, count: int) -> Matrix:
    unit = with_values(X, X.data / _per_entry(X, sp.linalg.norm(X, axis=1)))
    return _largest_off_diagonal(unit @ unit.T, count)


def jaccard_top(X: Matrix, count: int) -> Matrix:
    pattern, length = with_values(X, np.ones(X.nnz)), np.diff(X.indptr)
    shared = pattern @ pattern.T
    shared.data /= _per_entry(shared, length) + length[shared.indices] - shared.data
    return _largest_off_diagonal(shared, count)


def bm25(F: Matrix, k1: float, b: float) -> Matrix:
    holders, length = np.bincount(F.indices, minlength=F.shape[1]), F.sum(axis=1)
    rarity = np.log1p((F.shape[0] - holders + 0.5) / (holders + 0.5))
    saturation = _per_entry(F, k1 * (1 - b + b * length / length.mean()))
    weights = F.copy()
    weights.data *= (rarity * (k1 + 1))[F.indices] / (F.data + saturation)
    return weights


def variance(X: Matrix) -> Array:
    return X.power(2).sum(axis=0) / X.shape[0] - (X.sum(axis=0) / X.shape[0]) ** 2


def log_normalise(X: Matrix, total: float) -> Matrix:
    scaled = X.copy()
    scaled.data *= total / _per_entry(X, X.sum(axis=1))
    np.log1p(scaled.data, out=scaled.data)
    return scaled


def mttkrp(T: sp.coo_array, *factors: Array) -> tuple[Array, ...]:
    rows = [factor[coordinates] for factor, coordinates in zip(factors, T.coords, strict=True)]
    spread = [
        sp.csc_array((T.data, coordinates, np.arange(T.nnz + 1)), shape=(size, T.nnz))
        for coordinates, size in zip(T.coords, T.shape, strict=True)
    ]
    return tuple(spread[mode] @ (rows[mode - 1] * rows[mode - 2]) for mode in range(3))


def galerkin(A: Matrix, P: Matrix) -> Matrix:
    return P.T.tocsr() @ (A @ P)


def cg_step(A: Matrix, x: Array, res: Array, p: Array) -> tuple[Array, Array, Array, float]:
    q, before = A @ p, res @ res
    alpha = before / (p @ q)
    new = res - alpha * q
    after = new @ new
    return x + alpha * p, new, new + after / before * p, after


def poisson(T: Matrix, load: Array, omega: float) -> Array:
    A = sp.kronsum(T, T, format="csr")
    diagonal = A.diagonal() / omega
    lower = sp.linalg.splu((sp.tril(A, -1) + sp.diags_array(diagonal)).tocsc(), "NATURAL", diag_pivot_thresh=0)
    M = sp.linalg.LinearOperator(A.shape, lambda res: lower.solve(diagonal * lower.solve(res), "T"), dtype=A.dtype)
    return sp.linalg.cg(A, load, M=M, rtol=1e-10)[0]


def kl_nmf_step(X: Matrix, W: Array, H: Array) -> tuple[Array, Array]:
    W = W * (with_values(X, X.data / sampled_product(X, W, H)) @ H) / H.sum(axis=0)
    return W, H * (with_values(X, X.data / sampled_product(X, W, H)).T @ W) / W.sum(axis=0)


def l1_distances(X: Matrix, Y: Matrix) -> Array:
    return cdist(X.toarray(), Y.toarray(), "cityblock")
