"""Plain SciPy programs, as a user first writes them. They are timed with and without `ns.jit`."""

from collections.abc import Callable

import numpy as np
import scipy.sparse as sp

from bench.jobs_scipy import Array, Matrix
from bench.operands import dense, with_shifted_copy, with_vector

_RANK = 16


def clustering(A: Matrix) -> Array:
    degree = A.sum(axis=1)
    return (A @ A).multiply(A).sum(axis=1) / np.maximum(degree * (degree - 1), 1)


def random_walk_laplacian(A: Matrix) -> Matrix:
    return sp.eye_array(A.shape[0], format="csr") - sp.diags_array(1 / (A.sum(axis=1) + 1)) @ A


def dispersion(counts: Matrix) -> Array:
    scaled = counts.multiply(1e4 / (1 + counts.sum(axis=1))[:, None]).tocsr().log1p()
    mean = scaled.mean(axis=0)
    return (scaled.multiply(scaled).mean(axis=0) - mean**2) / (mean + 1)


def strong_links(A: Matrix, B: Matrix) -> Matrix:
    blend = (A + B) / 2
    return sp.triu(blend.multiply(blend > 0.3), 1, format="csr")


def explicit_step(A: Matrix, B: Matrix, u: Array) -> Array:
    return (sp.eye_array(len(u)) - 0.1 * A + 0.01 * B) @ u


def residuals(R: Matrix, U: Array, V: Array) -> Array:
    entries = R.tocoo()
    return entries.data - np.einsum("nk,nk->n", U[entries.row], V[entries.col])


def smoothing(A: Matrix, X: Array) -> Array:
    degree = A.sum(axis=1)[:, None]
    for _ in range(3):
        X = np.maximum((X + A @ X) / (1 + degree) - 0.1, 0)
    return X


def power_iteration(A: Matrix, x: Array) -> Array:
    for _ in range(10):
        x = A.T @ (A @ x)
        x /= np.linalg.norm(x)
    return x


def katz(A: Matrix, x: Array) -> Array:
    score = x
    for _ in range(20):
        previous, score = score, x + 0.001 * (A @ score)
        if np.abs(score - previous).max() < 1e-12:
            break
    return score


def _with_factors(count: int) -> Callable[[Matrix], tuple[object, ...]]:
    return lambda A: (A, *dense(count, A.shape[0], _RANK))


PROGRAMS: list[tuple[str, Callable[..., object], Callable[[Matrix], tuple[object, ...]]]] = [
    ("Clustering coefficients", clustering, lambda A: (A,)),
    ("Random-walk Laplacian", random_walk_laplacian, lambda A: (A,)),
    ("Dispersion of columns", dispersion, lambda A: (A,)),
    ("Strong links", strong_links, with_shifted_copy),
    ("Explicit time step", explicit_step, lambda A: (*with_shifted_copy(A), dense(A.shape[0]))),
    ("Residuals of ratings", residuals, _with_factors(2)),
    ("Smoothing features", smoothing, _with_factors(1)),
    ("Power iteration", power_iteration, with_vector),
    ("Katz centrality", katz, with_vector),
]


def recording_only(A: Matrix, x: Array, steps: int) -> None:
    """Four operations a step, whose value nothing needs. It takes `strict` to keep recording them."""
    for _ in range(steps):
        len(np.abs(2 * (A @ x) + x))
