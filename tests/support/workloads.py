"""Ordinary kernels from text, graph, finite-element and quantum work, as (result, body), and operands for them."""

import re
import warnings

import numpy as np
import scipy.sparse as sp

import numsparse as ns

FORMATS = {"A": "CSR", "B": "CSR", "H": "CSR", "P": "CSR", "S": "CSR", "C": "CSC", "T": "COO", "v": "SparseVector"}

# As written, each of these visits all pairs. The planner makes it follow the entries.
TEXTBOOK = {
    "centred product": ("Dense[i, k]", "ns.sum((A[i, j] - x[j]) * X[j, k], over=j)"),
    "distances to centres": ("Dense[i, k]", "ns.sum((A[i, j] - X[j, k]) ** 2, over=j)"),
    "L1 distance to a point": ("Dense[i]", "ns.sum(abs(A[i, j] - x[j]), over=j)"),
    "nearest centre": ("Dense[i]", "ns.argmin(ns.sum((A[i, j] - X[j, k]) ** 2, over=j), over=k)"),
    "smoothed likelihood": ("Dense[i]", "ns.sum(np.log(A[i, j] + x[j]), over=j)"),
    "Bernoulli Bayes": ("Dense[i, k]", "ns.sum(ns.where(A[i, j] > 0, X[j, k], 1 - X[j, k]), over=j)"),
    "chi squared": ("Scalar", "ns.sum((A[i, j] - x[i] * y[j]) ** 2 / (x[i] * y[j]))"),
    "low-rank error": ("Scalar", "ns.sum((A[i, j] - ns.sum(X[i, k] * X[j, k], over=k)) ** 2)"),
    "above the mean": ("CSR[i, j]", "A[i, j] > ns.sum(A[k, m], over=(k, m)) / ns.size(k)"),
    "above a row's limit": ("CSR[i, j]", "ns.select(x[j], A[i, j] > x[i])"),
    "count above a column's limit": ("Dense[i]", "ns.sum(A[i, j] > x[j], over=j)"),
    "teleport": ("Dense[i]", "ns.sum((0.85 * A[i, j] + 0.001) * x[j], over=j)"),
    "self-loops": ("Dense[i, k]", "ns.sum((A[i, j] + (i == j)) * X[j, k], over=j)"),
    "Laplacian": ("Dense[i]", "ns.sum((y[i] * (i == j) - A[i, j]) * x[j], over=j)"),
    "non-neighbours": ("Dense[i]", "ns.sum(x[j], over=j, where=~ns.stored(A[i, j]))"),
    "modularity": ("Scalar", "ns.sum((A[i, j] - x[i] * x[j]) * (label[i] == label[j]))"),
    "modularity product": ("Dense[i]", "ns.sum((A[i, j] - y[i] * y[j]) * x[j], over=j)"),
    "group sums": ("Dense[k]", "y[k] + ns.sum(x[i] * (label[i] == k), over=i)"),
    "same label": ("Dense[i]", "ns.sum(x[j], over=j, where=label[i] == label[j])"),
    "best other": ("Dense[i]", "ns.argmax(A[i, j], over=j, where=i != j)"),
    "assembly by products": (
        "Dense[i]",
        "ns.sum(local[e, a, b] * (nodes[e, a] == i) * x[nodes[e, b]], over=(e, a, b))",
    ),
    "pairs of one label": ("Dense[i]", "ns.sum(x[j] * (label[i] == label[j]), over=j)"),
    "submatrix": ("CSR[i, j]", "A[rows[i], rows[j]]"),
    "submatrix product": ("Dense[i]", "ns.sum(A[rows[i], rows[j]] * x[rows[j]], over=j)"),
    "relabel": ("Dense[i]", "ns.sum(ns.select(A[rows[i], m], label[m] == j) * x[j], over=(m, j))"),
    "blocks": ("Dense[i]", "y[i] * ns.sum(A[i // 2, j // 2] * x[j], over=j)"),
    "bit flip": ("Dense[i]", "z[i] * ns.sum(z[j] * ((i ^ 1) == j), over=j)"),
    "stencil": ("Dense[i]", "y[i] * ns.sum((2 * (i == j) - 1.0 * (i == (j + 1))) * x[j], over=j)"),
    "moving sum": ("Dense[i]", "y[i] * ns.sum(x[j] * (abs(i - j) < 3), over=j)"),
    "shifted Hamiltonian": ("Dense[i]", "ns.sum((H[i, j] - 0.5 * (i == j)) * z[j], over=j)"),
    "distance from unitary": ("Scalar", "ns.sum(abs(ns.sum(H[k, i].conj() * H[k, j], over=k) - (i == j)) ** 2)"),
    "exponential of a product": ("Dense[i]", "ns.sum(np.exp(ns.sum(A[i, k] * B[k, j], over=k)) * x[j], over=j)"),
    "covariance": ("Dense[j]", "ns.sum((A[i, j] - x[j]) * (A[i, m] - x[m]) * y[m], over=(i, m))"),
    "largest of each group": ("Dense[k]", "y[k] + ns.max(x[i] * (label[i] == k), over=i)"),
    "place of that": ("Dense[k]", "y[k] + ns.argmax(x[i] * (label[i] == k), over=i)"),
    "float labels": ("Dense[k]", "y[k] + ns.sum(x[i] * (codes[i] == k), over=i)"),
    "sum of peers": ("Dense[i]", "ns.sum(x[j] * (few[i] == few[j]) * (i != j), over=j)"),
    "largest of peers": ("Dense[i]", "ns.max(x[j], over=j, where=few[i] == few[j])"),
    "best of peers": ("Dense[i]", "ns.argmax(x[j], over=j, where=few[i] == few[j])"),
    "best neighbour among peers": ("Dense[i]", "ns.argmax(A[i, j], over=j, where=few[i] == few[j])"),
    "vote": ("Dense[i]", "ns.argmax(ns.sum(A[i, j] * (label[j] == g), over=j), over=g)"),
    "vote under a mask": ("Dense[i]", "ns.max(ns.sum(A[i, j], over=j, where=label[j] == g), over=g)"),
    "strong connections": ("CSR[i, j]", "abs(A[i, j]) > 0.25 * np.sqrt(x[i] * y[j])"),
    "correspondence": ("Dense[i, k]", "ns.sum((A[i, j] - x[i] * y[j]) / np.sqrt(x[i] * y[j]) * X[j, k], over=j)"),
    "smoothed counts": ("Dense[i]", "ns.sum(x[j] * np.log((A[i, j] + y[j]) / (y[i] + 2)), over=j)"),
    "distance from a pure state": ("Scalar", "ns.sum(abs(H[i, j] - z[i] * z[j].conj()) ** 2)"),
    "block model": ("Scalar", "ns.sum((A[i, j] - F[few[i], few[j]]) ** 2)"),
    "unseen peers": ("Dense[i]", "ns.sum(x[j], over=j, where=(few[i] == few[j]) & ~ns.stored(A[i, j]))"),
    "either threshold": ("CSR[i, j]", "(A[i, j] > x[i]) | (A[i, j] > x[j])"),
    "path graph": ("Dense[i]", "y[i] * ns.sum((abs(i - j) == 1) * x[j], over=j)"),
    "two unknowns a node": (
        "CSR[i, j]",
        "ns.select(local[e, a, b] * x[i] * x[j], (nodes[e, a] == i // 2) & (nodes[e, b] == j // 2))",
    ),
    "all below": ("Dense[i]", "ns.all(A[i, j] < x[j], over=j)"),
    "largest with self-loops": ("Dense[i]", "ns.max(A[i, j] + (i == j), over=j)"),
}

# These visit all pairs beside a sparse operand or a mask, and warn.
SCANNING = {
    "largest deviation": ("Dense[i]", "ns.max(A[i, j] - x[j], over=j)"),
    "two float labels": ("Dense[i]", "ns.sum(x[j], over=j, where=codes[i] == codes[j])"),
    "best unseen": ("Dense[i]", "ns.max(x[j], over=j, where=~ns.stored(A[i, j]))"),
    "common divisors": ("Scalar", "A[i, j] * x[np.gcd(i, j)]"),
    "phases": ("Dense[i]", "ns.sum(np.cos(A[i, j] + i * x[j]), over=j)"),
}

HONEST = {
    "SpMV": ("Dense[i]", "A[i, j] * x[j]"),
    "wide SpMM": ("Dense[i, k]", "A[i, j] * W[j, k]"),
    "wide SpMM, transposed": ("Dense[j, k]", "C[i, j] * W[i, k]"),
    "wide SpMM, summed": ("Scalar", "ns.sum(np.tanh(ns.sum(A[i, j] * W[j, k], over=j)))"),
    "wide SDDMM": ("CSR[i, j]", "A[i, j] * ns.sum(W[i, k] * W[j, k], over=k)"),
    "SDDMM on a union": ("CSR[i, j]", "(A[i, j] + B[i, j]) * ns.sum(W[i, k] * W[j, k], over=k)"),
    "product": ("CSR[i, j]", "A[i, k] * B[k, j]"),
    "Gram": ("CSR[i, j]", "A[k, i] * A[k, j]"),
    "four hops": ("CSR[i, j]", "A[i, k] * A[k, m] * A[m, a] * A[a, j]"),
    "Galerkin": ("CSR[i, j]", "P[k, i] * A[k, m] * P[m, j]"),
    "norm of a cube": ("Scalar", "ns.sum(ns.sum(A[i, k] * A[k, m] * A[m, j], over=(k, m)) ** 2)"),
    "triangles": ("Scalar", "ns.select(A[i, j] * A[j, k] * A[i, k], (k < j) & (j < i))"),
    "squares": ("Scalar", "A[i, j] * A[j, k] * A[k, m] * A[m, i]"),
    "cliques": ("Scalar", "A[i, j] * A[j, k] * A[i, k] * A[i, m] * A[j, m] * A[k, m]"),
    "top neighbours": ("CSR[i, j]", "ns.topk(ns.sum(A[i, k] * A[j, k], over=k), 5, over=j)"),
    "similar pairs": ("CSR[i, j]", "ns.sum(A[i, k] * A[j, k], over=k) > 0.9"),
    "most similar": ("Dense[i]", "ns.max(ns.sum(A[i, k] * A[j, k], over=k), over=j)"),
    "new friends": ("CSR[i, j]", "ns.select(ns.sum(A[i, k] * A[k, j], over=k), ~ns.stored(A[i, j]) & (i != j))"),
    "min-plus": ("CSR[i, j]", "ns.min(A[i, k] + B[k, j], over=k, where=ns.stored(A[i, k]) & ns.stored(B[k, j]))"),
    "commutator": ("CSR[i, j]", "H[i, k] * A[k, j] - A[i, k] * H[k, j]"),
    "expectation": ("Scalar", "z[i].conj() * H[i, j] * z[j]"),
    "Kronecker": ("COO[i, j, k, m]", "A[i, j] * S[k, m]"),
    "normal equations": ("Dense[i, k, m]", "ns.stored(A[i, j]) * X[j, k] * X[j, m] + 0.1 * (k == m)"),
    "graph layer": ("Dense[i, m]", "np.maximum(ns.sum(A[i, j] * W[j, k] * G[k, m], over=(j, k)), 0)"),
    "NMF": ("Dense[i, k]", "A[i, j] / ns.sum(W[i, m] * W[j, m], over=m) * W[j, k]"),
    "row variance": ("Dense[i]", "ns.sum((A[i, j] - x[i]) ** 2, over=j)"),
    "log-sum-exp": ("Dense[i]", "np.log(ns.sum(np.exp(A[i, j]), over=j))"),
    "cut within labels": ("Dense[i, k]", "A[i, j] * (label[i] == label[j]) * W[j, k]"),
    "group rows": ("Dense[m, k]", "ns.select(W[i, k], label[i] == m) * x[m]"),
    "gathered rows": ("Dense[i, k]", "A[rows[i], j] * W[j, k]"),
    "gathered columns": ("CSR[i, j]", "A[i, rows[j]]"),
    "best of each group": ("Dense[k]", "ns.argmax(x[i], over=i, where=label[i] == k) + 0 * label[k]"),
    "assembly": ("CSR[i, j]", "ns.select(local[e, a, b], (nodes[e, a] == i) & (nodes[e, b] == j))"),
    "frontier": ("SparseVector[j]", "v[i] * A[i, j]"),
    "MTTKRP": ("Dense[i, k]", "T[i, j, m] * W[j, k] * W[m, k]"),
    "dense product": ("Dense[k, m]", "W[i, k] * W[i, m]"),
    "nearest point": ("Dense[i]", "ns.argmin(ns.sum((X[i, k] - X[j, k]) ** 2, over=k), over=j, where=i != j)"),
    "Coulomb": ("Dense[i]", "ns.sum(y[j] / (abs(x[i] - x[j]) + (i == j)), over=j)"),
    "Coulomb, branched": ("Scalar", "ns.sum(ns.where(i == j, 0, 1 / abs(x[i] - x[j])))"),
    "contrastive loss": ("Scalar", "ns.sum(ns.where(label[i] == label[j], abs(x[i] - x[j]), np.exp(x[i] * x[j])))"),
    "close pairs": ("CSR[i, j]", "abs(x[i] - x[j]) < 1e-6"),
    "inversions": ("Scalar", "ns.sum(x[i] > x[j], where=i < j)"),
    "Fourier sum": ("Dense[i]", "ns.sum(np.exp(1j * x[i] * j) * v[j], over=j)"),
    "convolution": ("CSR[i, j]", "ns.pad(A)[i + a, j + b] * F[a, b]"),
    "convolution on a pattern": ("CSR[i, j]", "ns.stored(A[i, j]) * ns.pad(A)[i + a, j + b] * F[a, b]"),
    "long filter": ("Dense[i]", "x[i + a] * G[0, a]"),
    "dense result": ("Dense[i, j]", "np.exp(A[i, j] - x[j])"),
    "complement": ("CSR[i, j]", "ns.select(x[j], ~ns.stored(A[i, j]))"),
    "pairwise L1": ("Dense[i, j]", "ns.sum(abs(A[i, k] - B[j, k]), over=k)"),
}


def random_matrix(rows, per_row):
    return sp.random_array((rows, rows), density=per_row / rows, format="csr", rng=np.random.default_rng(0))


def operands(A, wide=512):
    """All that the kernels name, made from one square matrix."""
    rng, n = np.random.default_rng(1), A.shape[0]
    x, y, label, coo = rng.random(n) + 0.1, rng.random(n) + 0.1, rng.integers(0, n, n), A.tocoo()
    return {
        **{"A": A, "B": A.T.tocsr(), "C": A.tocsc(), "H": A * 1j, "P": A[:, ::8], "S": sp.eye_array(4, format="csr")},
        **{"T": sp.coo_array((coo.data, (coo.row, coo.col, label[coo.col])), shape=(n, n, n))},
        **{"x": x, "y": y, "z": x + 1j * y, "v": sp.coo_array(x * (label % 50 == 0)), "X": rng.random((n, 16))},
        **{"W": np.zeros((n, wide)), "G": np.zeros((wide, wide)), "F": np.ones((15, 15))},
        **{"label": label, "few": label % 3, "codes": label.astype(float), "rows": rng.permutation(n)[: n // 2]},
        **{"nodes": rng.integers(0, n, (n, 3)), "local": rng.random((n, 3, 3))},
    }


def call_of(result, body, data, **options):
    """A kernel with its arguments and keywords. Indices that no operand sizes are as long as `x`."""
    scope = dict(zip("ijkmeabg", ns.indices("i j k m e a b g"), strict=True), ns=ns, np=np, options=options)
    names = [name for name in data if re.search(rf"\b{name}(\[|\))", body)]
    parameters = ", ".join(f"{name}: ns.{FORMATS.get(name, 'Dense')}" for name in names)
    exec(f"@ns.sparse_kernel(**options)\ndef kernel({parameters}) -> ns.{result}:\n    return {body}", scope)
    kernel = scope["kernel"]
    unsized = [
        name
        for name in "ijg"
        if re.search(rf"== {name}\b|\b{name} ==|pad", body) and name in kernel.variants.rules.names
    ]
    return kernel, [data[name] for name in names], {"sizes": dict.fromkeys(unsized, len(data["x"]))}


def warning_of(result, body, data, **options):
    """The warning that a call would give, found without running it."""
    with warnings.catch_warnings(action="error"):
        kernel, arguments, keywords = call_of(result, body, data, **options)
    return kernel.variant_for(*arguments, **keywords)[0].warning
