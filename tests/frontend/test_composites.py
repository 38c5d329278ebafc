"""mean, var, softmax, logsumexp and expit, and their gradients."""

import numpy as np
import pytest
import scipy.sparse as sp
from scipy import special
from support.unjitted import unjitted

import numsparse as ns
from numsparse import CSR, Dense, Scalar, sparse_kernel

i, j, k = ns.indices("i j k")
D = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [-3, 4, 5, 0.5], [0, 0, 7, 0]])
A, INF = sp.csr_array(D), np.inf
WORDS = {"mean": np.mean, "var": np.var, "softmax": special.softmax, "logsumexp": special.logsumexp}


@pytest.fixture(autouse=True)
def log():
    with unjitted() as found:
        yield found


def along_rows(name, format=CSR, where=lambda A: None, **options):
    result = Dense[i, j] if name == "softmax" else Dense[i]

    @sparse_kernel
    def kernel(A: format[i, j]) -> result:
        return getattr(ns, name)(A, over=j, where=where(A), **options)

    return kernel


@pytest.mark.parametrize("name", WORDS)
def test_absent_points_count_as_zeros(name):
    results = tuple[Dense[i, j], Dense[i, j]] if name == "softmax" else tuple[Dense[j], Scalar]

    @sparse_kernel
    def others(A: CSR[i, j]) -> results:
        return getattr(ns, name)(A, over=i), getattr(ns, name)(A)

    for found, axis in zip((along_rows(name)(A), *others(A)), (1, 0, None), strict=True):
        np.testing.assert_allclose(found, WORDS[name](D, axis=axis))


@pytest.mark.parametrize(("name", "empty"), [("mean", 0), ("var", 0), ("logsumexp", -INF)])
@pytest.mark.parametrize(("dtype", "result"), [("f4", "f4"), ("i1", "f8")])
def test_where_leaves_points_out(name, empty, dtype, result):
    whole = (2 * D).astype(dtype)
    found = along_rows(name, where=ns.stored)(sp.csr_array(whole))
    assert found.dtype == result
    np.testing.assert_allclose(found, [WORDS[name](row[row != 0]) if row.any() else empty for row in 2 * D], rtol=1e-6)


def test_a_masked_softmax_is_sparse():
    @sparse_kernel
    def attention(A: CSR[i, j], s: Dense[i], t: Dense[j]) -> CSR[i, j]:
        return ns.softmax(s + t, over=j, where=ns.stored(A))

    t = np.float32([1000, 1001, 1002, -1000])
    found = attention(A, t, t)
    assert found.dtype == np.float32 and found.indices.tolist() == A.indices.tolist()
    expected = [special.softmax(t[row != 0]) for row in D if row.any()]
    np.testing.assert_allclose(found.data, np.concatenate(expected), rtol=1e-6)


def test_a_mean_of_nothing_and_too_few_points():
    np.testing.assert_array_equal(along_rows("mean", Dense, lambda A: A > 4)(D), [np.nan, np.nan, 5, 7])
    np.testing.assert_allclose(along_rows("var", ddof=1)(A), D.var(axis=1, ddof=1))
    found = along_rows("var", where=ns.stored, ddof=2)(A.astype("f4"))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, [INF, 0, D[2].var(ddof=2), np.nan])


def test_complex_values():
    Z = D + 1j * D[::-1]
    np.testing.assert_allclose(along_rows("mean")(sp.csr_array(Z)), Z.mean(axis=1))
    found = along_rows("var")(sp.csr_array(Z))
    assert found.dtype == float
    np.testing.assert_allclose(found, Z.var(axis=1))


@pytest.mark.parametrize("where", [lambda A: None, ns.stored, lambda A: j < 3], ids=["all", "stored", "some"])
@pytest.mark.parametrize("format", [CSR, Dense])
def test_a_variance_keeps_its_digits_beside_a_large_mean(format, where):
    large = 1e12 + np.array([[1.0, 2, 3], [2, 2, 2]])
    found = along_rows("var", format, where)(sp.csr_array(large) if format is CSR else large)
    np.testing.assert_allclose(found, [2 / 3, 0], rtol=1e-12)


def test_infinities():
    X = np.array([[-INF, 0, 0], [-INF, -INF, -INF], [1e300, 1e300, -1e300], [INF, 0, 1], [np.nan, 0, 1]])
    weights, total = along_rows("softmax", Dense), along_rows("logsumexp", Dense)
    np.testing.assert_array_equal(weights(X)[:3], [[0, 0.5, 0.5], [0, 0, 0], [0.5, 0.5, 0]])
    np.testing.assert_array_equal(total(X), [np.log(2), -INF, 1e300, INF, np.nan])
    np.testing.assert_array_equal(total.vjp("A")(X[:3], np.ones(3)), weights(X)[:3])
    slopes = weights.vjp("A")(X[:3], np.tile([4.0, 0, 8], (3, 1)))
    np.testing.assert_array_equal(slopes, [[0, -2, 2], [0, 0, 0], [1, -1, 0]])


@pytest.mark.parametrize("name", WORDS)
@pytest.mark.parametrize("where", [lambda A: None, ns.stored], ids=["all", "stored"])
def test_gradients(name, where):
    kernel, B = along_rows(name, where=where), A.copy()
    B.data[:2] = 0, 800
    cotangent = np.cos(np.arange(16.0)).reshape(4, 4) if name == "softmax" else np.array([1.0, 2, -3, 4])

    def loss(step):
        found = kernel.reference(sp.csr_array((B.data + step, B.indices, B.indptr), B.shape))
        return (cotangent * np.where(np.isinf(found), 0, found)).sum()

    expected = [(loss(step) - loss(-step)) / 2e-4 for step in 1e-4 * np.eye(B.nnz)]
    np.testing.assert_allclose(kernel.vjp("A")(B, cotangent).data, expected, atol=1e-6)


@pytest.mark.parametrize("name", WORDS)
@pytest.mark.parametrize("where", [lambda A: None, ns.stored, lambda A: j > 0], ids=["all", "stored", "some"])
def test_work_follows_the_entries(name, where, log):
    @sparse_kernel
    def total(A: CSR[i, j]) -> Scalar:
        found = getattr(ns, name)(A, over=j, where=where(A))
        return ns.sum(A * found)

    wide = sp.csr_array(np.pad(D, (0, 296)))
    log.most_reads = 40_000
    value, gradient = total.value_and_grad("A")(wide)
    assert np.isfinite(value) and gradient.nnz == A.nnz


def test_expit():
    @sparse_kernel
    def logistic(x: Dense[i]) -> Dense[i]:
        return special.expit(x)

    x, ones = np.array([-INF, -1000, -40, -1, -0.0, 0, 2, 40, 1000, INF, np.nan]), np.ones(11)
    y, slope = special.expit(x), special.expit(x) * special.expit(-x)
    np.testing.assert_allclose(logistic(x), y, rtol=1e-14)
    np.testing.assert_allclose(logistic.vjp("x")(x, ones), slope, rtol=1e-14)
    np.testing.assert_allclose(logistic.vjp("x").vjp("x")(x, ones, ones), slope * (1 - 2 * y), atol=1e-15)
    assert logistic(x.astype("f4")).dtype == np.float32
    assert logistic(np.uint8([3]))[0] == pytest.approx(special.expit(3))


def test_expit_of_a_product_needs_its_sum_written():
    with pytest.raises(ns.KernelError, match="unclear where the sum over j goes") as caught:

        @sparse_kernel
        def layer(A: CSR[i, j], x: Dense[j]) -> Dense[i]:
            return special.expit(A * x)

    assert "ns.sum(A[i, j] * x[j], over=j)" in str(caught.value)


def test_a_star_import_hides_no_function_of_scipys():
    names = dict(WORDS)
    exec("from numsparse import *", names)
    assert all(names[name] is function for name, function in WORDS.items())
