"""`ns.einsum` against `numpy.einsum`."""

import numpy as np
import pytest
import scipy.sparse as sp
from numpy.testing import assert_allclose
from support.unjitted import unjitted

import numsparse as ns

rng = np.random.default_rng(0)
A0, B0 = (rng.random(shape) * (rng.random(shape) < 0.5) for shape in ((4, 5), (5, 3)))
A, B, x = sp.csr_array(A0), sp.csc_array(B0), rng.random(5)


@pytest.fixture(autouse=True)
def _in_plain_python(request):
    if "compiled" in request.node.name:
        yield
    else:
        with unjitted():
            yield


def dense(value):
    return value.toarray() if hasattr(value, "toarray") else np.asarray(value)


def assert_same(result, expected):
    assert (result.shape, result.dtype) == (expected.shape, expected.dtype)
    assert_allclose(dense(result), expected, rtol=1e-5)


def random_case(seed):
    """A specification with its dense operands, and the same in random formats."""
    rng = np.random.default_rng(seed)
    sizes = dict(zip("abCd", rng.choice([0, 1, 2, 3, 4], 4, p=[0.03, 0.07, 0.3, 0.3, 0.3]), strict=True))
    batch = list(rng.integers(2, 4, rng.choice([0, 0, 1, 2])))
    terms, arrays, operands = [], [], []
    for _ in range(rng.integers(1, 4)):
        letters = list(rng.choice(list(sizes), rng.choice([0, 1, 2, 2, 2, 3])))
        own = {letter: 1 if rng.random() < 0.12 else size for letter, size in sizes.items()}
        shape = [own[letter] for letter in letters]
        if batch and rng.random() < 0.7:
            place = rng.integers(len(letters) + 1)
            letters.insert(place, "...")
            shape[place:place] = [1 if rng.random() < 0.2 else n for n in batch[rng.integers(len(batch) + 1) :]]
        dtype = rng.choice(["f8", "f8", "f4", "i8", "i1", "?", "c16"])
        array = np.asarray(rng.integers(1, 9, shape) * (rng.random(shape) < 0.6)).astype(dtype)
        formats = [ns.COO, ns.CSF, *[ns.CSR, ns.CSC] * (array.ndim == 2)]
        operand = array
        if array.ndim and rng.random() < 0.65:
            operand = ns.tensor(array, formats[rng.integers(len(formats))])
            operand = operand.to_scipy() if rng.random() < 0.5 else operand
        terms.append("".join(letters))
        arrays.append(array)
        operands.append(operand)
    spec = ",".join(terms)
    if rng.random() < 0.7:
        kept = [letter for letter in sizes if letter in spec and rng.random() < 0.5]
        spec += "->" + "".join(rng.permutation(kept + ["..."] * ("..." in spec)))
    return spec, arrays, operands


@pytest.mark.parametrize("seed", range(80))
def test_random_specifications(seed):
    spec, arrays, operands = random_case(seed)
    assert_same(ns.einsum(spec, *operands), np.einsum(spec, *arrays))


def test_a_compiled_product():
    result = ns.einsum("ij,jk", A, B)
    assert isinstance(result, sp.csr_array)
    assert_same(result, A0 @ B0)


def test_the_sublist_form():
    assert_same(ns.einsum(A, [0, 1], x, [1], [0]), A0 @ x)
    assert_same(ns.einsum(A, [30, 2]), A0.T)
    assert_same(ns.einsum(A, [..., 1], x, [1]), A0 @ x)


def test_scalars_lists_and_spaces():
    assert_same(ns.einsum(" , i j , j -> i", 2, A, list(x)), 2 * A0 @ x)
    assert_same(ns.einsum("i,", x.astype("f4"), 2.0), np.einsum("i,", x.astype("f4"), 2.0))
    assert_same(ns.einsum("i->", np.ones(3, "f2")), np.float16(3))


@pytest.mark.parametrize(
    ("spec", "operands", "format", "kind"),
    [
        ("ij->ji", (A,), None, sp.csr_array),
        ("ij->i", (A,), None, np.ndarray),
        ("ij->", (A,), None, np.float64),
        ("ij,jk", (A, B0), None, np.ndarray),
        ("ij,jk->ijk", (A, B), None, sp.coo_array),
        ("ij,jk", (A, B), ns.Dense, np.ndarray),
        ("ij,jk", (A, B0), ns.CSC, sp.csc_array),
        ("ij,jk", (A, B), ns.DCSR, ns.Tensor),
    ],
)
def test_the_result_format(spec, operands, format, kind):
    result = ns.einsum(spec, *operands, format=format)
    assert isinstance(result, kind)
    assert_same(result, np.einsum(spec, *map(dense, operands)))


def test_work_follows_the_stored_entries():
    side = 10**9
    huge = sp.coo_array(([2.0, 3.0], ([5, 7], [7, 5])), shape=(side, side))
    assert ns.einsum("ij,ji", huge, huge) == 12


def test_a_kernel_is_made_once(monkeypatch):
    ns.einsum("pq,q->p", A, x)
    monkeypatch.setattr(ns.Kernel, "__init__", None)
    assert_same(ns.einsum("pq, q -> p", A[:2], 2 * x), 2 * A0[:2] @ x)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        (("ij",), ValueError, "at least one operand"),
        (("ij,j", A), ValueError, "2 operands, but 1"),
        (("i", A), ns.ShapeError, "operand0 has 2 axes"),
        (("i1", A), ValueError, "not a list of subscripts"),
        (("...i...", A), ValueError, "at most one"),
        (("ij->k", A), ValueError, "k belongs to no operand"),
        (("ij->ii", A), ValueError, "i is repeated"),
        (("...j->j", A), ns.ShapeError, "needs `...`"),
        (("ij,i", A, x), ns.ShapeError, "i is 4 in operand0 .* but 5 in operand1"),
        (("ii", np.ones((1, 3))), ns.ShapeError, "i is 1 .* but 3"),
        ((A, [0, 52]), ValueError, "from 0 to 51"),
        ((A, x), TypeError, "list of integers"),
        (("i", ["a"]), TypeError, "operand0"),
    ],
)
def test_mistakes(arguments, error, message):
    with pytest.raises(error, match=message):
        ns.einsum(*arguments)


def test_a_format_that_does_not_fit():
    with pytest.raises(ns.ShapeError, match="CSR has 2 axes"):
        ns.einsum("ij->i", A, format=ns.CSR)
    with pytest.raises(TypeError, match="format must be"):
        ns.einsum("ij->i", A, format="csr")
