"""What the tests of the language share: small operands, and checks that run a kernel and its reference alike."""

import warnings

import numpy as np
import pytest
import scipy.sparse as sp

import numsparse as ns
from support.unjitted import unjitted

i, j, k, p, q, g = ns.indices("i j k p q g")
# Between them: an empty row, an empty column, and places where both, one or neither has an entry.
P = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [0, -3, 4, 0]])
Q = np.array([[0.0, 5, -2, 0], [6, 0, 0, 0], [0, 2, 0, 0]])
SQUARE = np.array([[2.0, 0, 1], [0, 0, 3], [-1, 4, 0]])
X, Y = np.array([1.0, 10, 100, 1000]), np.array([2.0, -1, 3])
csr, coo = sp.csr_array, sp.coo_array


def with_stored_zero():
    """P, with a stored 0 at (1, 3)."""
    return csr(([1.0, 2, 0, -3, 4], [0, 2, 3, 1, 2], [0, 2, 3, 5]), shape=P.shape)


def over_matrices(body, result=ns.CSR[i, j]):
    """A kernel of one or two CSR matrices, subscripted by i and j."""

    def one(A: ns.CSR[i, j]) -> result:
        return body(A)

    def two(A: ns.CSR[i, j], B: ns.CSR[i, j]) -> result:
        return body(A, B)

    return ns.sparse_kernel(one if body.__code__.co_argcount == 1 else two)


def both(kernel, *args, **kwargs):
    """The results of the generated loops and of the reference."""
    with unjitted(), warnings.catch_warnings():
        warnings.simplefilter("error")
        return kernel(*args, **kwargs), kernel.reference(*args, **kwargs)


def dense(value):
    return value.toarray() if hasattr(value, "toarray") else np.asarray(value)


def pattern_of(value):
    entries = (value.to_scipy() if isinstance(value, ns.Tensor) else value).tocoo()
    pattern = np.zeros(entries.shape, bool)
    pattern[entries.coords] = True
    return pattern


def gives(kernel, args, expected, pattern=None, dtype=None, **kwargs):
    """Kernel and reference both give these values, and the pattern and dtype if those are named."""
    for who, result in zip(("kernel", "reference"), both(kernel, *args, **kwargs), strict=True):
        for found, wanted in (
            zip(result, expected, strict=True) if isinstance(expected, tuple) else [(result, expected)]
        ):
            assert dense(found).shape == np.shape(wanted), who
            np.testing.assert_allclose(dense(found), wanted, rtol=1e-6, atol=1e-12, err_msg=who)
            assert dtype is None or found.dtype == dtype, who
            if pattern is not None:
                np.testing.assert_array_equal(pattern_of(found), np.asarray(pattern) != 0, err_msg=who)


def refuses(kernel, args, error, *words, **kwargs):
    """Kernel and reference both raise the error, with all these words in its message."""
    for call in (kernel, kernel.reference):
        with unjitted(), pytest.raises(error) as caught:
            call(*args, **kwargs)
        assert [word for word in words if word not in str(caught.value)] == [], caught.value
