"""The list of all cases, with their operands and the usual way to do each in SciPy."""

import functools
import importlib.util
import operator
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp
from scipy import ndimage

import numsparse as ns
from bench import everyday, formulas, jobs_fused, jobs_scipy, kernels, layers, programs, solvers
from bench.data import banded
from bench.jobs_scipy import Array, Matrix
from bench.measure import OURS, SCIPY, Case, Way, busy_process, unchanged
from bench.operands import WIDTH, dense, positive, with_block, with_shifted_copy, with_vector
from bench.semirings import SEMIRINGS

METHODS = ("auto", "slice", "filter", "scatter")
PACKED = "SpMV on SELL"
_CG_STEPS = 20
_EIGEN_TOLERANCE = 1e-2  # loose, so that both sides stop after the same restart
_kernel = functools.cache(ns.sparse_kernel)
Operands = Callable[..., tuple[object, ...]]


def _if_sparse(convert: Callable[..., object], *more: object) -> Callable[[object], object]:
    return lambda value: convert(value, *more) if sp.issparse(value) else value


def _with_factors(T: Matrix, count: int = 2) -> tuple[object, ...]:
    """A factor for each of the last axes."""
    return T, *(dense(size, WIDTH, seed=n) for n, size in enumerate(T.shape[-count:]))


def _with_other_band(A: Matrix) -> tuple[Matrix, Matrix]:
    other = banded(A.nnz, seed=1)
    other.data = A.data  # the largest size would not fit in 8 GiB otherwise
    return A, other


def _with_filter(image: Matrix) -> tuple[Matrix, Array]:
    return image, dense(*(3,) * image.ndim)


def _positive_definite(A: Matrix) -> tuple[Matrix, Array]:
    """A system with the graph of `A`, so well conditioned that rounding doesn't part two solvers."""
    links = abs(A) + abs(A.T)
    scale = sp.diags_array(1 / np.sqrt(links.sum(axis=1) + 1))
    return with_vector((sp.eye_array(A.shape[0]) - 0.8 * (scale @ links @ scale)).tocsr().sorted_indices())


def _solved(A: Matrix | ns.Tensor | sp.linalg.LinearOperator, b: Array) -> Array:
    return sp.linalg.cg(A, b, rtol=0, maxiter=_CG_STEPS)[0]


def _cg(product: Callable[[Matrix, Array], Array], A: Matrix, b: Array) -> Array:
    return _solved(sp.linalg.LinearOperator(A.shape, functools.partial(product, A), dtype=A.dtype), b)


def _largest_eigenvalues(A: Matrix | ns.Tensor, start: Array) -> Array:
    return sp.linalg.eigsh(A, k=2, v0=start, tol=_EIGEN_TOLERANCE, return_eigenvectors=False)


def _scipy_sddmm(S: Matrix, U: Array, V: Array) -> Matrix:
    return jobs_scipy.with_values(S, jobs_scipy.sampled_product(S, U, V) * S.data)


def _summing(T: sp.coo_array) -> tuple[Matrix, Array, Array]:
    first, second, third = T.coords
    return sp.csc_array((T.data, first, np.arange(T.nnz + 1)), shape=(T.shape[0], T.nnz)).tocsr(), second, third


def _scipy_topk(A: Matrix, B: Matrix) -> Matrix:
    product = A @ B
    for start, stop in zip(product.indptr[:-1].tolist(), product.indptr[1:].tolist(), strict=True):
        if stop - start > kernels.TOP:
            row = product.data[start:stop]
            row[np.argpartition(row, -kernels.TOP)[: -kernels.TOP]] = 0
    product.eliminate_zeros()
    return product


def _projected(result: Matrix | Array) -> Array:
    """A vector that stands for a result of any size."""
    if np.ndim(result) != 2:
        return result
    return result @ dense(result.shape[1], seed=2).astype(np.promote_types(result.dtype, np.float32))


def _row_sums(result: Matrix) -> Array:
    """Top-k may break ties in any way."""
    return result @ np.ones(result.shape[1])


def _ours(run: Callable[..., object]) -> Way:
    """We take plain SciPy arrays, apart from a tensor, for which SciPy has no compressed format."""
    return Way(run, _if_sparse(lambda value: ns.tensor(value, ns.CSF) if value.ndim > 2 else value))


def _on_each(
    section: str,
    title: str,
    function: Callable[..., object],
    operands: Operands,
    scipy_way: Way,
    sources: list[str],
    target: float | None = None,
    **details: object,
) -> list[Case]:
    ways, details = {OURS: _ours(_kernel(function)), SCIPY: scipy_way}, {"digest": _projected, **details}
    return [Case(section, title, source, operands, ways, target=target, **details) for source in sources]


def _matrices(names: str) -> list[str]:
    return [f"matrices/{name}" for name in names.split()]


_LARGE = _matrices("cnr-2000 pkustk02 cage11 email-Enron usroads OPF_6000")
_SQUARED = _matrices("bcsstk16 cage11 email-Enron usroads OPF_6000")
_EVERYDAY = _matrices("pkustk02 cage11 email-Enron usroads")
_SYSTEMS = _matrices("pkustk02 cage11 usroads OPF_6000")
_PRODUCT, _SUM, _MULTIPLY = Way(operator.matmul), Way(operator.add), Way(Matrix.multiply)
_CORRELATE = Way(functools.partial(ndimage.correlate, mode="constant"), _if_sparse(lambda image: image.toarray()))


def _packed(section: str, sources: list[str], target: float | None = None) -> list[Case]:
    ways = {OURS: Way(_kernel(kernels.any_spmv), _if_sparse(ns.tensor, ns.SELL)), SCIPY: _PRODUCT}
    return [Case(section, PACKED, source, with_vector, ways, target=target) for source in sources]


def _race() -> Iterator[Case]:
    race = functools.partial(_on_each, "race")
    yield from race("SpMV", kernels.spmv, with_vector, _PRODUCT, _LARGE, 2)
    yield from _packed("race", _LARGE, target=3)
    yield from race("SpMM", kernels.spmm, with_block, _PRODUCT, _LARGE[1:], 6)
    yield from race("SDDMM", kernels.sddmm, _with_factors, Way(_scipy_sddmm), _LARGE[1:], 24)
    yield from race("Sum", kernels.add, with_shifted_copy, _SUM, _SQUARED, 4)
    yield from race("Element-wise product", kernels.multiply, with_shifted_copy, _MULTIPLY, _SQUARED, 5)
    yield from race("SpGEMM", kernels.spgemm, lambda A: (A, A), _PRODUCT, _SQUARED, 2.3)
    way = Way(lambda L: (L @ L).multiply(L).sum())
    yield from race("Triangles", kernels.triangles, lambda A: (sp.tril(abs(A + A.T), -1, "csr"),), way, _SQUARED, 11)
    way = Way(lambda T, B, C: T[0] @ (B[T[1]] * C[T[2]]), _if_sparse(_summing))
    yield from race("MTTKRP", kernels.mttkrp, _with_factors, way, ["tensors/fb15k-237", "tensors/wn18rr"], 20)
    yield from race("3x3 convolution", kernels.conv, _with_filter, _CORRELATE, ["images/retina_edges"], 30)
    yield from race("SpMV on 10x10", kernels.spmv, with_vector, _PRODUCT, ["10x10"], 0.9)
    title, sources = f"Top {kernels.TOP} of SpGEMM", _matrices("bcsstk16 cage11 OPF_6000")
    yield from race(title, kernels.topk, lambda A: (abs(A), abs(A)), Way(_scipy_topk), sources, digest=_row_sums)


def _from_positive(*steps: Operands) -> Operands:
    """Operands that some steps make from a matrix's pattern."""
    return lambda A: functools.reduce(lambda operands, step: step(*operands), steps, (positive(A),))


def _everyday() -> Iterator[Case]:
    for title, function, scipy_way, operands in everyday.OPERATIONS:
        yield from _on_each("everyday", title, function, _from_positive(operands), scipy_way, _EVERYDAY)
    yield from _packed("everyday", _EVERYDAY)


def _semirings() -> Iterator[Case]:
    for product, with_dense in (("SpMV", with_vector), ("SpMM", with_block)):
        for ring in SEMIRINGS:
            function, operands = getattr(ring, product.lower()), _from_positive(with_dense, ring.operands)
            title, way = f"{product} in {ring.title}", Way(ring.reference)
            yield from _on_each("semirings", title, function, operands, way, _EVERYDAY, digest=unchanged)


def _functions() -> Iterator[Case]:
    def operands(ufunc: np.ufunc, dtype: type, A: Matrix) -> tuple[Array, ...]:
        return tuple(5 * dense(ufunc.nin, A.nnz).astype(dtype))

    for ufunc in map(vars(np).get, "exp exp2 expm1 log log2 log10 log1p tanh sin cos power".split()):
        ways = {OURS: Way(kernels.mapping(ufunc)), SCIPY: Way(ufunc)}
        for dtype in (np.float32, np.float64):
            own = functools.partial(operands, ufunc, dtype)
            yield Case("functions", f"`{ufunc.__name__}`", "banded/1000000", own, ways)


def _float32() -> Iterator[Case]:
    def single(format: str, operands: Operands, A: Matrix) -> tuple[object, ...]:
        return operands(A.astype(np.float32).asformat(format))

    for title, function, format, operands, sources in (
        ("SpMV", kernels.spmv, "csr", with_vector, _LARGE),
        ("SpMM", kernels.spmm, "csr", with_block, _LARGE[1:]),
        ("SpMV in CSC", kernels.csc_spmv, "csc", with_vector, _LARGE),
        ("SpMM in CSC", kernels.csc_spmm, "csc", with_block, _LARGE[1:]),
    ):
        yield from _on_each("float32", title, function, functools.partial(single, format, operands), _PRODUCT, sources)


def _contention() -> Iterator[Case]:
    sources, spmv = _matrices("cnr-2000 cage11 usroads"), _kernel(kernels.spmv)
    ways = {OURS: Way(functools.partial(_cg, spmv)), SCIPY: Way(functools.partial(_cg, operator.matmul))}
    for title, details in (("`cg`", {}), ("`cg` beside a busy process", {"beside": busy_process})):
        yield from (Case("contention", title, source, _positive_definite, ways, **details) for source in sources)
    title = "SpMV beside a busy process"
    yield from _on_each("contention", title, kernels.spmv, with_vector, _PRODUCT, sources, beside=busy_process)


def _operators() -> Iterator[Case]:
    for name, solver in (("cg", _solved), ("eigsh", _largest_eigenvalues)):
        for format in (ns.CSR, ns.SELL):
            title, ways = (
                f"`{name}` on {format}",
                {OURS: Way(solver, _if_sparse(ns.tensor, format)), SCIPY: Way(solver)},
            )
            yield from (Case("operators", title, source, _positive_definite, ways) for source in _SYSTEMS)


def _solver_parts() -> Iterator[Case]:
    def part(title: str, kernel: Callable[..., object], theirs: Way, operands: Operands, **details: object):
        """`operands` gets a system and its right-hand side."""
        return _on_each(
            "solvers", title, kernel, lambda A: operands(*_positive_definite(A)), theirs, _SYSTEMS, **details
        )

    way = Way(sp.linalg.spsolve_triangular)
    yield from part("Triangular solve", solvers.solve_lower, way, lambda A, b: (sp.tril(A, 0, "csr"), b), target=18)
    if importlib.util.find_spec("pyamg"):
        way = Way(solvers.pyamg_gauss_seidel)
        yield from part("Gauss-Seidel", solvers.gauss_seidel, way, lambda A, b: (A, b, b), target=0.95, rival="pyamg")
    ways = {
        OURS: Way(functools.partial(solvers.assembled, _kernel(solvers.assemble))),
        SCIPY: Way(solvers.scipy_assembled),
    }
    for title, operands, target in (
        ("Assembly of cells", solvers.cells, 2),
        ("Reassembly", solvers.cells_with_pattern, 2.5),
    ):
        for source in ("grids/400x400", "grids/30x30x30"):
            yield Case("solvers", title, source, operands, ways, _projected, target)
    yield from part("Block matrix", solvers.saddle, Way(solvers.scipy_saddle), lambda A, _: (A, A[::3]), target=2.5)
    way = Way(functools.partial(sp.kron, format="csr"))
    yield from part("Kronecker product", solvers.kron, way, lambda A, _: (A, solvers.FACTOR), target=3.5)
    yield from part("Row medians", solvers.row_medians, Way(solvers.scipy_row_medians), lambda A, _: (positive(A),))


def _formulas() -> Iterator[Case]:
    sources = _matrices("bcsstk16 cage11 email-Enron")
    for title, function, scipy_way, operands in formulas.FORMULAS:
        yield from _on_each("formulas", title, function, operands, Way(scipy_way), sources)
    products = {OURS: _kernel(kernels.spmv), SCIPY: operator.matmul}
    ways = {name: Way(functools.partial(formulas.over_batches, own)) for name, own in products.items()}
    yield Case("formulas", "SpMV on new shapes", "matrices/cage11", formulas.minibatches, ways, np.concatenate)


def _programs() -> Iterator[Case]:
    sources = _matrices("bcsstk16 cage11 email-Enron usroads")
    for title, function, operands in programs.PROGRAMS:
        ways = {OURS: Way(ns.jit(function)), SCIPY: Way(function)}
        yield from (Case("programs", title, source, _from_positive(operands), ways, _projected) for source in sources)


def _training() -> Iterator[Case]:
    """`layers.py` makes their ways, which need torch."""
    sources = _matrices("cage11 email-Enron usroads")
    yield from (Case("training", title, source, positive, {}) for title in layers.LAYERS for source in sources)


def _banded() -> Iterator[Case]:
    sizes = [f"banded/{10**power}" for power in (6, 7, 8)]
    huge = ["banded/40000000"]  # half a gigabyte, far more than a processor's caches hold
    yield from _on_each("bandwidth", "SpMV", kernels.spmv, with_vector, _PRODUCT, huge)
    yield from _on_each("bandwidth", "Sum", kernels.add, lambda A: (A, banded(A.nnz, seed=1)), _SUM, huge)
    yield from _on_each("scaling", "SpMV", kernels.spmv, with_vector, _PRODUCT, sizes)
    yield from _on_each("scaling", "SpMM", kernels.spmm, with_block, _PRODUCT, sizes)
    yield from _on_each("scaling", "Sum", kernels.add, _with_other_band, _SUM, sizes)
    yield from _on_each("scaling", "Element-wise product", kernels.multiply, _with_other_band, _MULTIPLY, sizes)


def _convolutions() -> Iterator[Case]:
    sweep = [f"sweep/{percent:.1f}% full" for percent in (0.1, 0.3, 1, 3, 10, 50)]
    inside = _CORRELATE._replace(unpack=lambda result: result[(slice(1, -1),) * result.ndim])
    for result in ("dense", "sparse"):
        for rank, sources in ((2, [*sweep, "images/retina_edges"]), (3, ["images/autzen_lidar"])):
            ways = {method: _ours(kernels.convolution(rank, result == "sparse", method)) for method in METHODS}
            yield from (Case("convolution", result, source, _with_filter, ways | {SCIPY: inside}) for source in sources)


def _files() -> Iterator[Case]:
    mmread = functools.partial(scipy.io.mmread, spmatrix=False)

    def writing(write: Callable[[Path, sp.coo_array], None]) -> Way:
        return Way(lambda path, A: write(path, A) or path, unpack=mmread)

    for file in (f"files/{field}.mtx{packed}" for packed in ("", ".gz") for field in ("real", "integer", "pattern")):
        yield Case("files", "read", file, lambda path: (path,), {OURS: Way(ns.read), SCIPY: Way(mmread)})
    ways = {OURS: writing(ns.write), SCIPY: writing(scipy.io.mmwrite)}
    yield Case("files", "write", "files/real.mtx", lambda path: (path.with_stem("written"), mmread(path)), ways)


def _undirected(A: Matrix) -> tuple[Matrix]:
    lower = sp.tril(A + A.T, -1, format="csr")
    return ((lower + lower.T).astype(bool).astype(float),)


def _from_hub(A: Matrix) -> tuple[Matrix, int]:
    return positive(A), int(np.diff(A.indptr).argmax())


def _with_prolongation(A: Matrix) -> tuple[Matrix, Matrix]:
    """Linear interpolation from every other unknown."""
    smoothing = sp.diags_array([0.5, 1, 0.5], offsets=[-1, 0, 1], shape=A.shape, format="csr")
    return A, smoothing[:, ::2].sorted_indices()


def _with_load(grid: Array) -> tuple[Matrix, Array]:
    """The second differences along a side of a square grid, and a value for each node."""
    return sp.diags_array([-1.0, 2, -1], offsets=[-1, 0, 1], shape=grid.shape, format="csr"), dense(grid.size)


def _kept_values(S: Matrix) -> Array:
    """Each row's values in order: SciPy's way breaks ties between columns arbitrarily."""
    return S.data[np.lexsort((S.data, S.tocoo().row))]


def _job(name: str, source: str, operands: Operands, held_as: ns.Format | None = None, **details: object) -> Case:
    run = getattr(jobs_fused, name, None) or getattr(jobs_fused.recipes, name)
    ours = Way(run, unchanged if held_as is None else _if_sparse(ns.tensor, held_as))
    return Case("jobs", name, source, operands, {OURS: ours, SCIPY: Way(getattr(jobs_scipy, name))}, **details)


_COUNTS, _WORDS, _SOCIAL, _WEB, _SYSTEM = _matrices("kos cora_features email-Enron cnr-2000 cage11")

CASES = [
    *_race(),
    *_everyday(),
    *_semirings(),
    *_functions(),
    *_float32(),
    *_contention(),
    *_operators(),
    *_solver_parts(),
    *_formulas(),
    *_programs(),
    *_training(),
    *_banded(),
    *_convolutions(),
    *_files(),
    _job("als_step", _COUNTS, lambda R: (R, dense(R.shape[1], 16), 0.1)),
    _job("attention", _SOCIAL, lambda A: (A, *dense(3, A.shape[0], WIDTH))),
    _job("pagerank", _WEB, lambda A: (A, 0.85, 10)),
    _job("bfs", _SOCIAL, _from_hub, ns.CSR),
    _job("shortest_paths", _SOCIAL, _from_hub, ns.CSR),
    _job("triangles", _SOCIAL, _undirected),
    _job("clustering", _SOCIAL, _undirected),
    _job("cosine_top", _WORDS, lambda X: (X, 10), digest=_kept_values),
    _job("jaccard_top", _WORDS, lambda X: (X, 10), digest=_kept_values),
    _job("bm25", _COUNTS, lambda F: (F, 1.2, 0.75)),
    _job("variance", _COUNTS, lambda X: (X,)),
    _job("log_normalise", _COUNTS, lambda X: (X, 1e4)),
    _job("mttkrp", "tensors/fb15k-237", lambda T: _with_factors(T, 3), ns.CSF),
    _job("galerkin", _SYSTEM, _with_prolongation),
    _job("cg_step", _SYSTEM, lambda A: (A, *dense(3, A.shape[0]))),
    _job("poisson", "grids/200x200", lambda grid: (*_with_load(grid), 1.95)),
    _job("kl_nmf_step", _COUNTS, _with_factors),
    _job("l1_distances", _COUNTS, lambda X: (X[:200], X[200:400])),
]


def cases_of(*sections: str) -> list[Case]:
    return [case for case in CASES if case.section in sections]
