"""A kernel means the same inside another kernel as it does when it is called directly."""

import numpy as np
import pytest
import scipy.sparse as sp
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, sparse_kernel

i, j = ns.indices("i j")


@sparse_kernel
def scaled(x: Dense[i], c: float = 2) -> Dense[i]:
    return x * c


@sparse_kernel
def difference(x: Dense) -> Dense[i]:
    return x[i + 1] - x[i]


def test_a_scalar_takes_its_annotated_type():
    @sparse_kernel
    def outer(x: Dense[i], n: int) -> tuple[Dense[i], Dense[i]]:
        return scaled(x)[i], scaled(x, n)[i]

    with unjitted():
        assert [part.tolist() for part in outer(np.int8([1, 100]), 3)] == [[2, 200], [3, 300]]


def test_a_dense_argument_for_a_sparse_parameter_loses_its_zeros():
    @sparse_kernel
    def smallest(A: CSR[i, j]) -> Dense[i]:
        return ns.min(A, over=j, where=ns.stored(A))

    @sparse_kernel
    def outer(X: Dense[i, j]) -> Dense[i]:
        return smallest(X)[i]

    with unjitted():
        assert outer(np.array([[1.0, 0], [0, 4]])).tolist() == [1, 4]


def test_the_caller_does_not_decide_the_size_of_a_result():
    @sparse_kernel
    def outer(x: Dense, y: Dense[i]) -> Dense[i]:
        return difference(x)[i] * y

    with unjitted():
        assert outer(np.array([1.0, 3, 7]), np.ones(2)).tolist() == [2, 4]
    with pytest.raises(ns.ShapeError, match=r"2.*5"):
        outer(np.ones(6), np.ones(2))


@pytest.mark.parametrize("keywords", [{"sizes": {"z": 3}}, {"out": np.ones(2)}, {"c": 1j}], ids=["sizes", "out", "c"])
def test_bad_keywords_are_refused(keywords):
    with pytest.raises(ns.KernelError, match=next(iter(keywords))):

        @sparse_kernel
        def outer(x: Dense[i]) -> Dense[i]:
            return scaled(x, **keywords)[i]


def test_an_argument_is_not_silently_left_untransposed():
    @sparse_kernel
    def product(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
        return A * x

    def around(argument):
        def kernel(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
            return product(argument(A), x)[i]

        return sparse_kernel(kernel)

    for argument in (lambda A: A[j, i], lambda A: 2 * A[j, i]):
        with pytest.raises(ns.KernelError, match=r"to transpose it, ns.let\(Sparse\[i, j\], A\[j, i\]\)"):
            around(argument)
    transposed = around(lambda A: ns.let(ns.Sparse[i, j], A[j, i]))
    assert transposed(sp.csr_array([[0.0, 1], [0, 0]]), [1.0, 10]).tolist() == [0, 1]
