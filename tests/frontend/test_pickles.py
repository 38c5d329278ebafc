"""Kernels and tensors pickle in a versioned form, and what version 1 wrote keeps opening."""

import copy
import pickle
import subprocess
import sys

import nbformat
import numpy as np
import pytest
import scipy.sparse as sp
from nbclient import NotebookClient
from support.operands import P, X, spmv
from support.scripts import TESTS, output_of, script_process

import numsparse as ns
from numsparse.frontend import elementwise, serial

A = sp.csr_array(P)
DEFINITIONS = """
import math, numsparse as ns
i, j = ns.indices("i j")

@ns.elementwise
def root(value):
    return math.sqrt(value)

def make(factor):
    @ns.elementwise
    def scaled(value):
        return factor * root(value)

    @ns.sparse_kernel(parallel="none")
    def roots(A: ns.CSR[i, j], power: int = 1) -> ns.Dense[i]:
        return scaled(A) ** power

    return roots
"""


def stored(name):
    return pickle.loads((TESTS / "stored" / "version1" / f"{name}.pickle").read_bytes())


def defined_by_exec():
    exec(DEFINITIONS, namespace := {})
    return namespace["make"](3)


def test_stored_tensors_open():
    tensors = stored("tensors")
    assert [tensor.format for tensor in tensors[:6]] == [ns.CSR, ns.DCSC, ns.COO, ns.CSF, ns.Dense, ns.BSR(2, 2)]
    for tensor in tensors:
        np.testing.assert_array_equal(tensor.toarray(), P)


def test_tensors_stored_as_their_arrays_open():
    """The file holds these formats as version 2 laid them out, which a change to a level must still read."""
    tensors = pickle.loads((TESTS / "stored" / "tensors_version2.pickle").read_bytes())
    assert [own.format for own in tensors[:7]] == [ns.CSR, ns.DCSC, ns.COO, ns.Dense, ns.BSR(2, 2), ns.DIA, ns.SELL]
    for tensor in tensors:
        np.testing.assert_array_equal(tensor.toarray(), np.tile(P, (9, 1)))


def test_stored_kernels_open():
    kernel = stored("spmv")
    assert (kernel.loop_order, kernel.parallel_loop) == (("i", "j"), None)
    np.testing.assert_array_equal(kernel(A.tocsc(), X), P @ X + 0.5)
    top, mixed, counted = stored("language").reference(A, X, np.array([3, 2, 1, 0]))
    assert top.toarray().sum(axis=1).tolist() == [2, 0, 5, 6]
    assert (mixed.tolist(), counted) == ([2 + 3 + 4, 0 + 5 + 3, 5 + 7 + 2, 6 + 4 + 1], (2 + 5) * 4)


def test_stored_references_to_public_names_open_in_a_new_process():
    path = TESTS / "stored" / "version1" / "public.pickle"
    script = f"""
import pickle, sys
public = pickle.loads(open({str(path)!r}, "rb").read())
assert len(public) > 40 and all(value == getattr(sys.modules["numsparse"], name) for name, value in public.items())
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_stored_comparison_opens():
    comparison = stored("comparison")
    assert comparison.agree and "2 variants" in repr(comparison)
    np.testing.assert_array_equal(comparison.best(A.tocsc(), X), P @ X + 0.5)


def test_a_stored_function_opens_on_the_python_that_wrote_it():
    if sys.version_info[:2] == (3, 11):
        assert stored("own_function")(A).tolist() == [23, 0, 42, 16]
        assert stored("own_module")(np.ones(1)) == 3
    else:
        with pytest.raises(ns.FormatError, match=r"lifted was pickled by Python 3\.11"):
            stored("own_function")


def test_a_kernel_from_a_script_runs_where_its_source_is_unknown(tmp_path):
    script = f"{DEFINITIONS}\nimport pickle\nprint(pickle.dumps((make(3), root)).hex())"
    kernel, root = pickle.loads(bytes.fromhex(output_of(script_process(tmp_path, script))))
    np.testing.assert_allclose(kernel(A), 3 * np.sqrt(P).sum(1))
    assert root(4) == 2


def test_a_kernel_from_a_notebook():
    cells = map(nbformat.v4.new_code_cell, (DEFINITIONS, "import pickle; print(pickle.dumps(make(3)).hex())"))
    notebook = NotebookClient(nbformat.v4.new_notebook(cells=list(cells))).execute()
    kernel = pickle.loads(bytes.fromhex("".join(output.text for output in notebook.cells[1].outputs)))
    np.testing.assert_allclose(kernel(A), 3 * np.sqrt(P).sum(1))


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_a_kernel_from_exec_keeps_its_options_and_defaults(duplicate):
    kernel = defined_by_exec()
    twin = duplicate(duplicate(kernel))
    assert (repr(twin), twin.source) == (repr(kernel), kernel.source)
    np.testing.assert_allclose(twin(A), 3 * np.sqrt(P).sum(1))


@pytest.mark.parametrize(
    ("module", "name", "value", "make", "message"),
    [
        (serial, "VERSION", serial.VERSION + 1, lambda: spmv, "newer numsparse"),
        (sys.modules[ns.Tensor.__module__], "PICKLE_VERSION", 99, lambda: ns.tensor(P), "newer numsparse"),
        (elementwise, "_PYTHON", "3.99", defined_by_exec, "define it again"),
    ],
    ids=["kernel", "tensor", "function"],
)
def test_a_pickle_from_the_future_is_refused(monkeypatch, module, name, value, make, message):
    with monkeypatch.context() as patch:
        patch.setattr(module, name, value)
        written = pickle.dumps(make())
    with pytest.raises(ns.FormatError, match=message):
        pickle.loads(written)


def test_a_tensor_is_checked_again_on_loading():
    written = pickle.dumps(ns.tensor(sp.coo_array(([1.0], ([77],)), shape=(99,))))
    with pytest.raises(ns.FormatError, match="outside"):
        pickle.loads(written.replace(np.int32(77).tobytes(), np.int32(99).tobytes()))


def test_errors_survive_the_way_back_from_a_worker():
    i, double = ns.Index("i"), ns.elementwise(lambda value: value << 1)

    @ns.sparse_kernel
    def doubled(x: ns.Dense[i]) -> ns.Dense[i]:
        return double(x)

    for fail in (lambda: doubled(np.ones(2)), lambda: doubled(np.eye(2)), lambda: doubled.with_options(merge="no")):
        with pytest.raises((TypeError, ns.ShapeError, ns.KernelError)) as caught:
            fail()
        copied = pickle.loads(pickle.dumps(caught.value))
        assert (type(copied), str(copied)) == (caught.type, str(caught.value))
