"""The memory table, held against the arrays that real calls make."""

import re
import sys
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from support.forcing import forced
from support.random_check import kernel_of
from support.random_kernels import draw
from support.unjitted import unjitted

import numsparse as ns
from numsparse import BSR, COO, CSC, CSR, DCSR, Dense, Scalar, sparse_kernel
from numsparse.explain.dry_run import _ORDER_BYTES, DryRun

i, j, k = ns.indices("i j k")


def real_arrays(kernel, *args, **kwargs):
    """The name and bytes of each new array that a variable of the host comes to hold, in the last run of a call."""
    seen, made, host = {}, [], kernel.variant_for(*args, **kwargs)[0].source.module.name

    def watch(frame, event, _):
        for name, value in frame.f_locals.items():
            while isinstance(getattr(value, "base", None), np.ndarray):
                value = value.base
            if isinstance(value, np.ndarray) and id(value) not in seen:
                seen[id(value)] = value
                made.append((name, value.nbytes))
        if event == "call":  # those were the arguments
            made.clear()
        return watch

    def on_call(frame, event, _):
        is_host = frame.f_code.co_filename.startswith("<numsparse") and frame.f_code.co_name == host
        return watch(frame, event, _) if is_host else None

    before = sys.gettrace()
    sys.settrace(on_call)
    try:
        kernel(*args, **kwargs)
    finally:
        sys.settrace(before)
    return made


def listed_arrays(kernel, *args, **kwargs):
    """The rows of the memory table, by what they are for."""
    return [(what, made) for (_, what), made in DryRun(*kernel.variant_for(*args, **kwargs)).made.items()]


@sparse_kernel
def matmul(A: CSR[i, k], B: CSR[k, j]) -> CSR[i, j]:
    return A * B


@sparse_kernel
def nearest(A: CSR[i, k], B: CSR[k, j]) -> CSR[i, j]:
    return ns.topk(ns.sum(A * B, over=k), 3, over=j)


@sparse_kernel
def least(A: CSR[i, j]) -> Dense[j]:
    return ns.min(A, over=i, where=ns.stored(A), initial=9.0)


@sparse_kernel
def add(A: CSR[i, j], B: ns.Sparse[i, j]) -> CSR[i, j]:
    return A + B


@sparse_kernel
def triangles(L: CSR) -> Scalar:
    return L[i, j] * L[i, k] * L[k, j]


@sparse_kernel
def column_sums(A: CSR[i, j]) -> Dense[j]:
    return A


@sparse_kernel
def spmm(A: CSR[i, j], X: Dense[j, k]) -> Dense[i, k]:
    return A * X


@sparse_kernel
def doubled(A: ns.Sparse[i, j]) -> ns.Sparse[i, j]:
    return 2 * A


@sparse_kernel
def product(A: ns.Sparse[i, j], B: ns.Sparse[i, j]) -> DCSR[i, j]:
    return A * B


A, B = (sp.random_array((120, 120), density=0.04, format="csr", rng=seed) for seed in (0, 1))
BLOCKS = sp.kron(A[:60, :40], np.ones((2, 3)), format="bsr")
SINGLE, LONG = A.astype("f4"), sp.random_array((20, 3000), density=0.004, format="csr", dtype="f4", rng=0)
CASES = {
    "top-k of a product": (nearest, (A, B), "heap of the top entries", {}),
    "scattered min": (
        least.with_options(loop_order=(i, j), parallel="any-storage-any-loop"),
        (A,),
        "private copies",
        {"thresholds": {"launch": 0.0}},
    ),
    "transpose": (add, (A, B.tocsc()), "transposed copy", {}),
    "sorted assembly": (matmul.with_options(loop_order=(k, i, j)), (A, B), "entries to sort", {}),
    "workspace": (matmul, (A, B), "workspace", {}),
    "hashed workspace": (matmul.with_options(loop_order=(i, k, j)), (A, B), "hashed workspace", {"huge": True}),
    "lookup table": (triangles, (A,), "lookup table", {}),
    "float32 totals": (spmm.with_options(loop_order=(i, j, k)), (LONG, np.ones((3000, 40), "f4")), "64-bit totals", {}),
    "float32 scatter": (column_sums, (SINGLE,), "result", {}),
    "BSR structure": (doubled, (BLOCKS,), "result", {}),
    "BSR merge": (add, (A, BLOCKS), "result", {}),
    "BSR transposed": (matmul.with_options(formats={"A": BSR(2, 3)}, loop_order=(k, i, j)), (BLOCKS, B), "copy", {}),
    "COO structure": (doubled, (A.tocoo(),), "result", {}),
    "COO transposed": (add.with_options(formats={"A": CSC, "B": COO}), (A.tocsc(), B.tocoo()), "transposed copy", {}),
    "spare room": (product, (A.tocoo(), B), "result", {}),
}


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("case", CASES)
def test_each_array_of_a_call_is_listed_near_its_size(case, workers):
    kernel, args, phrase, knobs = CASES[case]
    with forced({"measured": True} | knobs), unjitted(workers):
        kernel = kernel.with_options()
        rows, real = listed_arrays(kernel, *args), real_arrays(kernel, *args)
        report = " ".join(str(kernel.explain(*args)).split())
    assert workers == 1 or any(phrase in what for what, _ in rows)
    assert {name for name, size in real if size} == {name for _, made in rows for name in made.arrays}
    for what, made in rows:
        assert re.search(rf"{' '.join(made.arrays)} \w+ {what}", report)
        # A step that copies arrays keeps their names, so rows that share a name are summed.
        related = [(purpose, other) for purpose, other in rows if set(other.arrays) & set(made.arrays)]
        names = {name for _, other in related for name in other.arrays}
        # No variable of the host holds the order of a sort.
        order = sum(_ORDER_BYTES * other.entries for purpose, other in related if purpose == "entries to sort")
        order *= any("its order" in purpose for purpose, _ in related)
        found = sum(size for name, size in real if name in names)
        assert sum(other.bytes for _, other in related) - order == pytest.approx(found, rel=0.2), what


@pytest.mark.parametrize("first", [0, 100])
def test_random_kernels_are_explained_with_all_their_arrays(first):
    explained = 0
    for case in map(draw, range(first, first + 50)):
        with warnings.catch_warnings(action="ignore"), forced(case.knobs), unjitted(case.knobs.get("workers")):
            try:
                kernel = kernel_of(case)
                sizes = {name: size for name, size in case.sizes.items() if name in kernel.variants.rules.names}
                real = real_arrays(kernel, **case.arguments, sizes=sizes)
            except (ns.KernelError, ns.ShapeError, TypeError):
                continue
            if any(own.plan.model.facts.literal for own in kernel.variants._variants.values()):
                continue  # only the loops could find the infinity that called for another plan
            assert "This call" in str(kernel.explain(**case.arguments, sizes=sizes)), case
            listed = {name for _, made in listed_arrays(kernel, **case.arguments, sizes=sizes) for name in made.arrays}
        assert {name for name, size in real if size} <= listed, case
        # A sort copies no values that come in order, which only the loops can know.
        assert {name for name in listed if not name.endswith("vals_parts")} <= {name for name, _ in real}, case
        explained += 1
    assert explained > 25


@pytest.mark.parametrize(
    "X,row",
    [
        (np.ones((64, 32)), "argument, read in place"),
        (np.ones((64, 32), order="F"), "copied to a plain array at each call"),
        (np.ones((64, 64))[:, ::2], "copied to a plain array at each call"),
        (np.ones((64, 32), np.float16), "copied to a plain array at each call"),
    ],
)
def test_an_argument_that_each_call_copies_is_listed(X, row):
    assert re.search(rf"X +{row} +2,048", str(spmm.explain(sp.eye_array(64, format="csr"), X)))


def test_an_unsorted_argument_is_listed_as_copied_only_if_the_loops_need_order():
    A = sp.csr_array((np.ones(8), np.arange(8)[::-1].copy(), [0, 8]), (1, 8))
    assert re.search("A +sorted in a copy at each call", str(least.explain(A)))
    assert re.search("A +argument, read in place", str(column_sums.explain(A)))
