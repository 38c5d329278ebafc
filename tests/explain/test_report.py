"""`kernel.explain()`: what it says is checked against the plan, the arguments and real results."""

import re
import xml.etree.ElementTree as ET

import numba
import numpy as np
import pytest
import scipy.sparse as sp

import numsparse as ns
from numsparse import BSR, COO, CSC, CSF, CSR, DCSR, Dense, Scalar, SparseVector, sparse_kernel

i, j, k, p, q = ns.indices("i j k p q")
two_threads = pytest.mark.skipif(numba.config.NUMBA_NUM_THREADS < 2, reason="needs two threads")


def random(*shape, density=0.3, seed=0):
    array = sp.random_array(shape, density=density, rng=seed)
    return array.tocsr() if len(shape) == 2 else array


def words(report):
    return " ".join(str(report).split())


def page(report):
    return ET.fromstring(report._repr_html_())


def drawings(report, caption):
    return [svg for svg in page(report).iter("svg") if svg.get("aria-label").startswith(caption)]


def loads(report):
    return [int(n.replace(",", "")) for n in re.findall(r"thread \d+ +#* ([\d,]+)", str(report))]


@pytest.fixture
def threads():
    before = numba.get_num_threads()
    numba.set_num_threads(2)
    yield
    numba.set_num_threads(before)


@sparse_kernel
def spmv(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
    return A * x


@sparse_kernel
def matmul(A: CSR[i, k], B: CSR[k, j]) -> CSR[i, j]:
    return A * B


@sparse_kernel
def sddmm(S: CSR[i, j], U: Dense[i, k], V: Dense[j, k]) -> CSR[i, j]:
    return S * ns.sum(U * V, over=k)


@sparse_kernel
def add(A: CSR[i, j], B: CSR[i, j]) -> CSR[i, j]:
    return A + B


@sparse_kernel
def triangles(L: CSR) -> Scalar:
    return L[i, j] * L[i, k] * L[k, j]


@sparse_kernel
def conv(I: CSR[i + p, j + q], F: Dense[p, q]) -> CSR[i, j]:
    return I * F


@sparse_kernel
def moments(A: ns.Sparse[i, j]) -> tuple[Dense[i], Dense[i]]:
    mean = ns.sum(A, over=j) / ns.size(j)
    return mean, ns.sum((A - mean) ** 2, over=j)


@sparse_kernel
def gather(A: CSR, rows: Dense[i]) -> CSR[i, j]:
    return A[rows[i], j]


@sparse_kernel
def best(A: CSR[i, j], n: int) -> tuple[CSR[i, j], Dense[i]]:
    return ns.topk(A, n, over=j), ns.argmax(A, over=j)


@sparse_kernel
def stored_between(A: CSR[i, j], x: Dense[j]) -> Dense[j]:
    return A * ns.let(SparseVector[i], ns.sum(A * x, over=j))[i]


@sparse_kernel
def galerkin(P: CSR, A: CSR) -> CSR[p, q]:
    return P[i, p] * A[i, j] * P[j, q]


@sparse_kernel
def twice(A: CSR, x: Dense[k]) -> Dense[i]:
    return A[i, j] * A[j, k] * x


@sparse_kernel
def mttkrp(T: CSF[i, j, k], B: Dense[j, p], C: Dense[k, p]) -> Dense[i, p]:
    return T * B * C


@sparse_kernel
def spread(a: SparseVector[i], f: Dense[p]) -> Dense[i + p]:
    return a * f


@sparse_kernel
def no_loops(a: float) -> Scalar:
    return a * 2


A, X, U = random(12, 12), np.arange(12.0), np.ones((12, 4))
CASES = [
    (spmv, (A, X)),
    (spmv, (sp.csr_array((0, 12)), X)),
    (spmv.with_options(formats={"A": BSR(2, 3)}), (A, X)),
    (spmv.with_options(formats={"A": COO}), (A.tocoo(), X)),
    (spmv.with_options(formats={"A": DCSR}), (ns.tensor(A, DCSR)[::-2, :], X)),
    (matmul, (A, A)),
    (sddmm, (A, U, U)),
    (add, (A, sp.csr_array((12, 12)))),
    (triangles, (A,)),
    (conv, (A, np.ones((3, 3)))),
    (moments, (A.tocsc(),)),
    (gather, (A, np.array([3, 1]))),
    (best, (A, 2)),
    (stored_between, (A, X)),
    (galerkin, (A, A)),
    (twice, (A, X)),
    (mttkrp, (ns.tensor(random(5, 12, 12), CSF), U, U)),
    (spread, (random(12), X)),
    (no_loops, (1.5,)),
]
OPTIONS = [
    {},
    {"loop_order": "sparse-outer", "parallel": "any-storage-any-loop", "merge": "guarded", "affine": "slice"},
    {"loop_order": "mlir-default", "parallel": "any-storage-outer-loop", "partition": "cyclic", "affine": "filter"},
]


@pytest.mark.parametrize("options", OPTIONS, ids=["auto", "guarded", "cyclic"])
@pytest.mark.parametrize(("kernel", "args"), CASES, ids=[kernel.__name__ for kernel, _ in CASES])
def test_every_kind_of_kernel_is_explained_in_self_contained_html(kernel, args, options):
    kernel = kernel.with_options(**options)
    for report in (kernel.explain(), kernel.explain(*args)):
        elements = list(page(report).iter())
        assert kernel.__name__ in str(report) and repr(report) == str(report)
        assert not {"script", "link", "img"} & {element.tag for element in elements}
        assert not {"href", "src", "id"} & {name for element in elements for name in element.attrib}
        assert bool(drawings(report, "Iteration graph")) == bool(report.loop_order)
        assert report.source in ["".join(element.itertext()) for element in elements if element.get("class") == "code"]
    assert "predicted work" in str(report) and "predicted work" not in str(kernel.explain())


def test_the_attributes_are_those_of_the_plan():
    report = matmul.explain()
    assert (report.source, report.loop_order, report.parallel_loop) == (matmul.source, ("i", "k", "j"), "i")
    single = A.astype(np.float32)
    assert "float32" in matmul.explain(single, single).source


def test_the_order_comes_with_its_reason():
    assert re.search(
        r"order i, k, j: the cost model's choice.* rivals .*\(i, j, k\) costs \d+", words(matmul.explain())
    )
    assert "loop_order='dense-outer' sorts" in words(matmul.with_options(loop_order="dense-outer").explain())
    outer = words(matmul.with_options(loop_order=(k, i, j)).explain())
    assert "k, i, j: as loop_order=('k', 'i', 'j') asks" in outer and "rivals" not in outer
    assert "copies it to A_T" in outer and "i -> k: A (against the order)" in outer and "sort" in outer


def test_the_parallel_loop_comes_with_its_reason():
    assert "parallel none: parallel='none' allows none" in words(spmv.with_options(parallel="none").explain())
    assert "parallel i: grid= deals it" in words(spmv.with_options(grid={i: (2, 3)}).explain())


@pytest.mark.parametrize(
    ("kernel", "phrase"),
    [
        (spmv, "dense i > compressed j"),
        (matmul, "fills a workspace"),
        (matmul, "count the entries"),
        (sddmm, "the structure comes from S"),
        (sddmm, "SIMD"),
        (triangles, "in a table"),
        (conv.with_options(affine="slice", loop_order=(i, j, p, q)), "non-empty windows"),
        (add, "sorted and free of duplicates"),
        (gather, "gathered subscript stays in range"),
        (twice, "added by the planner"),
        (twice, "t[j] = sum(A[j, k] * x[k], over=k)"),
        (twice, "out[i] = sum(A[i, j] * select(t[j], t_seen[j]), over=j)"),
        (spmv.with_options(tile={i: 8}), "tiles of 8"),
    ],
)
def test_decisions_are_named(kernel, phrase):
    assert phrase in words(kernel.explain())


def sum_of_rows(count):
    @sparse_kernel
    def total(A: CSR) -> SparseVector[j]:
        return sum((A[row, j] for row in range(1, count)), A[0, j])

    return total


@pytest.mark.parametrize(("count", "boxes", "arrows"), [(2, 3, 2), (3, 7, 9), (4, 15, 28), (20, 1, 0)])
def test_a_lattice_has_a_box_for_each_case_up_to_a_limit(count, boxes, arrows):
    (lattice,) = drawings(sum_of_rows(count).explain(), "Merge lattice")
    assert (len(lattice.findall("rect")), len(lattice.findall("path")) // 2) == (boxes, arrows)
    assert ("more than 15 cases" in lattice.get("aria-label")) == (count == 20)


def test_a_guarded_merge_is_named():
    assert "guarded merge" in words(add.with_options(merge="guarded").explain())
    assert "guarded merge" not in words(add.with_options(merge="lattice").explain())


def test_the_plain_loops_are_those_before_tuning():
    report = sddmm.explain()
    assert "for k in range(" in report.plain_loops and report.plain_loops not in report.source


def test_user_text_is_escaped():
    def odd(A: CSR[i, j]) -> CSR[i, j]:
        """<script>alert(1)</script> & so on"""
        return ns.select(A, (i < j) & (A > 0))

    odd.__name__ = "<b>"
    kernel = sparse_kernel(odd)
    for shown in (kernel, kernel.explain()):
        assert not page(shown).findall(".//script") and not page(shown).findall(".//b")
        assert "<script>alert(1)</script> & so on" in "".join(page(shown).itertext())


def test_a_small_call_is_predicted_from_its_own_numbers():
    report = words(sddmm.explain(A, U, U))
    assert "i = 12; j = 12; k = 4" in report and "plan made for typical sizes" in report
    assert f"predicted work {12 + A.nnz + 4 * A.nnz} loop steps" in report


def test_predicted_memory_is_near_that_of_the_result():
    B = random(3000, 3000, density=0.002)
    entries, size = re.search(r"out result ([\d,]+) ([\d.]+) MiB", words(matmul.explain(B, B))).groups()
    product = B @ B
    assert int(entries.replace(",", "")) == pytest.approx(product.nnz, rel=0.05)
    held = product.data.nbytes + product.indices.nbytes + product.indptr.nbytes
    assert float(size) * 2**20 == pytest.approx(held, rel=0.05)


def test_a_conversion_is_reported_without_a_warning(recwarn):
    assert "A comes as CSC, so each call converts it to CSR" in words(spmv.explain(A.tocsc(), X))
    assert not recwarn


def test_huge_shapes_cost_nothing_to_explain():
    huge = sp.coo_array(([1.0, 2.0], ([0, 2**40], [2**40, 5])), shape=(2**41, 2**41))
    kernel = matmul.with_options(formats={"A": COO, "B": COO}, parallel="any-storage-outer-loop")
    assert "TiB" in str(kernel.explain(huge, huge))


def test_bad_arguments_are_refused_as_in_a_call():
    with pytest.raises(ns.ShapeError, match="j is 12"):
        spmv.explain(A, X[1:])
    corrupt = A.copy()
    corrupt.indices[0] = 99
    with pytest.raises(ns.FormatError, match="A"):
        spmv.explain(corrupt, X)


@two_threads
@pytest.mark.usefixtures("threads")
def test_the_load_follows_the_cuts():
    skewed = sp.vstack([random(200, 20_000, density=0.1), sp.csr_array((19_800, 20_000))], format="csr")
    x = np.ones(20_000)
    block, balanced, cyclic = (
        loads(spmv.with_options(partition=partition).explain(skewed, x))
        for partition in ("block", "balanced", "cyclic")
    )
    assert block == [skewed.nnz, 0]
    assert sum(balanced) == sum(cyclic) == skewed.nnz
    assert max(*balanced, *cyclic) < 0.6 * skewed.nnz


@two_threads
@pytest.mark.usefixtures("threads")
@pytest.mark.parametrize("format", [CSR, CSC, COO, DCSR])
@pytest.mark.parametrize("options", [{}, {"loop_order": (j, i)}, {"grid": {i: (2, 3), j: 2}, "tile": {i: 2}}])
def test_each_entry_falls_on_one_thread(format, options):
    kernel = spmv.with_options(formats={"A": format}, parallel="any-storage-outer-loop", **options)
    shares = loads(kernel.explain(ns.tensor(A, format), X))
    assert len(shares) == 2 and sum(shares) == pytest.approx(A.nnz, abs=1)
