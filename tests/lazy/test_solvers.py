"""Blocks, Kronecker products, reshapes, running sums and triangular solves under `ns.jit`."""

import subprocess
import sys
import warnings

import numpy as np
import pytest
import scipy.sparse as sp
from support.random_programs import all_large, assert_alike, assert_same, function_of, operands

import numsparse as ns

SOLVE = "sp.linalg.spsolve_triangular"
WIDE = "sp.csr_array(([1.0], [0], [0, 1]), shape=(1, 2**62))"
FUSED = f"""
sp.hstack([A, B]) | sp.vstack([A, B]) @ x | sp.vstack((A, U.T), "csc", np.float32) | sp.block_diag([A, U], format="csr")
sp.bmat([[A, B.T], [B, None]]) @ np.ones(12) | sp.block_array([[A, None], [sp.eye_array(6), sp.diags(x)]]).tocsr()
sp.kron(A, B, format="csr") | sp.kron(A, U) @ np.ones((18, 2)) | np.ones(36) @ sp.kron(A, B, "coo").T
sp.kron(sp.eye(6), A, "csr") + sp.kron(A, sp.eye(6)) | A.reshape(-1, 4).tocsr() | A.T.reshape((3, 12), order="F").sum(0)
np.concatenate([x, y]).sum() | 2 * np.vstack([U, U]) + 1 | np.cumsum(A @ x) | (U > 0.5).cumsum(axis=1)
{SOLVE}(sp.tril(A, format="csr"), x - B @ y, unit_diagonal=True) | {SOLVE}(sp.triu(A, 1) + sp.eye(6), U, lower=False)
"""


@pytest.mark.parametrize("family", [sp.csr_array, sp.csr_matrix])
@pytest.mark.parametrize("body", FUSED.strip().replace("\n", " | ").split(" | "))
def test_it_is_one_kernel_that_can_be_pasted(body, family):
    with all_large():
        explanation = assert_same(function_of(body), strict=True, **operands(family))
    (kernel,) = explanation.kernels
    assert {what for _, what, _ in explanation.outside} <= {"identity", "diags"}  # which a list or `kron` holds
    exec(kernel.notation, {"np": np, "ns": ns})


@pytest.mark.parametrize(
    "body",
    [
        "sp.vstack([A, B]), sp.hstack([A, U]), sp.hstack([A, B], 'lil'), sp.vstack([A] * 10), sp.vstack([A[:0], B])",
        "sp.kron(A, U), sp.kron(U, sp.eye(3)), sp.kron(A, A - A), sp.kron(A, B.tolil(), 'dia'), sp.kron(A, U).tocsr()",
        "C = A.reshape(4, 9); C.data[:] = 1; C, A.reshape(-1, 1).tocsr(), A.reshape(6, 6) is A",
        "np.kron(U, U), np.hstack([x, 1]), np.concatenate([x, y], axis=None), x.cumsum(), (U + U).reshape(-1, 2)",
        f"x[1] = np.inf; sp.kron(A, U) @ np.repeat(x, 3), {SOLVE}(A, y, unit_diagonal=True, overwrite_A=True)",
        f"{SOLVE}(A + 9 * sp.eye(6), x), {SOLVE}((A + 9 * sp.eye(6)).tocsc(), U, lower=False)",
    ],
)
def test_what_is_left_to_scipy_passes_strict(body):
    with all_large():
        assert_same(function_of(body), strict=True)


@pytest.mark.parametrize(
    "body",
    [
        "sp.vstack([A, U])",
        "sp.bmat([[A, B], [B]])",
        "sp.hstack([A, B], formats='csr')",
        "A.reshape(5, -1)",
        f"sp.kron({WIDE}, {WIDE}, 'csr')",
        f"sp.hstack([{WIDE}, {WIDE}])",
        "np.concatenate([U, U.T])",
        f"{SOLVE}(A[:4], x)",
        f"{SOLVE}(A, x[:4])",
        f"{SOLVE}(sp.tril(A, -1, format='csr'), A @ x)",
    ],
)
def test_errors_are_scipys_at_their_line(body):
    function = function_of(f"unused = {body}; None")
    with pytest.raises((TypeError, ValueError, OverflowError)) as expected:
        function(**operands())
    with all_large(), pytest.raises(expected.type) as found:
        ns.jit(function, strict=True)(**operands())
    assert str(found.value) == str(expected.value)


def test_a_singular_matrix_can_be_caught():
    def program(A, x):
        try:
            return sp.linalg.spsolve_triangular(sp.tril(A, -1, format="csr"), 2 * x)
        except np.linalg.LinAlgError:
            return np.sort(A @ x)

    assert_same(program)


@pytest.mark.parametrize("matrix", ["sp.tril(A)", "sp.tril(A).tolil()", "np.tril(A.toarray())", "sp.tril(A).todia()"])
def test_a_solve_warns_of_other_formats_as_scipy_does(matrix):
    function, found = function_of(f"{SOLVE}({matrix}, x, unit_diagonal=True)"), []
    for call in (function, ns.jit(function, strict=True)):
        with warnings.catch_warnings(record=True, action="always") as caught:
            found.append((call(**operands()), [(w.category.__name__, str(w.message), w.filename) for w in caught]))
    assert_alike(found[1], found[0])
    assert len(found[0][1]) == 1


def test_a_running_sum_has_numpys_bits():
    function, given = function_of("np.cumsum(x * y)"), operands()
    given["x"][0] = -0.0
    with all_large():
        assert ns.jit(function)(**given).tobytes() == function(**given).tobytes()


def test_a_kronecker_product_is_built_in_the_order_of_its_result():
    (kernel,) = assert_same(function_of("sp.kron(A, B, 'coo').tocsc()")).kernels
    assert "ns.let" not in kernel.notation


def test_a_new_shape_needs_no_new_kernel():
    function = function_of("sp.kron(A, B, 'csr'), sp.hstack([A, B]), A.reshape(2, -1).tocsr()")
    first, second = ([kernel.notation for kernel in assert_same(function, **operands(n=n)).kernels] for n in (4, 6))
    assert first == second and len(first) == 3


def test_importing_the_package_loads_neither_the_rules_nor_scipys_solvers():
    code = "import sys, numsparse; assert not {'numsparse.lazy.rules', 'scipy.sparse.linalg'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", code], check=True)
