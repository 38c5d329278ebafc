"""`ns.to_torch`, against torch's own gradients of the same formulas on dense tensors."""

import copy
import inspect
import pickle

import numpy as np
import pytest
import scipy.sparse as sp

import numsparse as ns
from numsparse import COO, CSC, CSR, Dense, Scalar, Sparse, sparse_kernel

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore::numsparse.EfficiencyWarning")

i, j, k = ns.indices("i j k")
D = np.array([[1.0, 0, 2, 0], [0, 0, 0, 0], [-3, 4, 5, 0.5], [0, 0, 7, 0]])
A, MASK = sp.csr_array(D), torch.tensor(D != 0)
WEIGHTS = torch.arange(16.0, dtype=torch.float64).cos().reshape(4, 4)
LAYOUTS = [torch.sparse_csr, torch.sparse_csc, torch.sparse_coo]


@ns.to_torch
@sparse_kernel
def spmm(A: CSR[i, j], X: Dense[j, k]) -> Dense[i, k]:
    return A * X


@ns.to_torch
@sparse_kernel
def any_format(A: Sparse[i, j], X: Dense[j, k]) -> Dense[i, k]:
    return A * A * X


def squares(format):
    @sparse_kernel
    def kernel(A: CSR[i, j]) -> format[i, j]:
        return A * A

    return ns.to_torch(kernel)


def leaf(values, layout=torch.strided):
    dense = torch.tensor(values)
    return (dense if layout == torch.strided else dense.to_sparse(layout=layout)).requires_grad_()


def features():
    return leaf(np.arange(16.0).reshape(4, 4) / 8)


def assert_close(found, expected):
    torch.testing.assert_close(found.detach().to_dense(), torch.as_tensor(expected).detach().to_dense())


def test_first_and_second_derivatives():
    @ns.to_torch
    @sparse_kernel
    def layer(A: CSR[i, j], x: Dense[j], heat: float) -> Dense[i]:
        return np.sin(heat * A) * x * x

    pattern, leaves = ns.tensor(A), (leaf(A.data / 4), leaf(D[2]), leaf(np.float64(0.7)))

    def function(w, x, heat):
        return layer(pattern.with_values(w), x, heat)

    assert torch.autograd.gradcheck(function, leaves, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, leaves, fast_mode=True)


@pytest.mark.parametrize("layout", [*LAYOUTS, torch.strided], ids=str)
@pytest.mark.parametrize("function", [spmm, any_format], ids=["declared", "any"])
def test_a_leaf_has_a_gradient_with_its_layout_and_pattern(function, layout):
    own, X = leaf(D, layout), features()
    (function(own, X) * WEIGHTS).sum().backward()
    held = torch.tensor(D)
    assert own.grad.layout == layout and (layout == torch.strided or own.grad._nnz() == A.nnz)
    assert_close(own.grad, WEIGHTS @ X.T * (MASK if function is spmm else 2 * held))
    assert_close(X.grad, (held if function is spmm else held**2).T @ WEIGHTS)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_second_derivatives_for_a_sparse_leaf(layout):
    own, X = leaf(D, layout), features()
    (slope,) = torch.autograd.grad(any_format(own, X).sum(), own, create_graph=True)
    (curvature,) = torch.autograd.grad(slope, own, WEIGHTS)
    assert_close(curvature, 2 * WEIGHTS * X.sum(1) * MASK)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_a_leafs_gradients_add_up(layout):
    own, X = leaf(D[:3], layout), features()
    for _ in range(2):
        (any_format(own, X) + any_format(own, 2 * X)).sum().backward()
    assert own.grad.layout == layout and own.grad.to_sparse_coo().coalesce()._nnz() == 6
    assert_close(own.grad, 12 * torch.tensor(D[:3]) * X.sum(1))


def test_untidy_leaves():
    X = features()
    slopes = X.detach().sum(1).expand(4, 4)
    repeated = torch.sparse_coo_tensor([[2, 0, 2], [1, 3, 1]], [1.0, 2, 4], (4, 4), dtype=X.dtype, requires_grad=True)
    unsorted = torch.sparse_csr_tensor([0, 3, 3, 3, 3], [3, 0, 1], [1.0, 2, 0], (4, 4), dtype=X.dtype).requires_grad_()
    (any_format(repeated, X) + spmm(unsorted, X)).sum().backward()
    assert_close(repeated.grad, 2 * repeated.detach().to_dense() * slopes)
    assert unsorted.grad.col_indices().tolist() == [3, 0, 1]
    assert_close(unsorted.grad.values(), slopes[0, [3, 0, 1]])


def test_a_sparse_leaf_for_a_dense_parameter():
    own = leaf(D, torch.sparse_coo)
    (spmm(A, own) * WEIGHTS).sum().backward()
    assert_close(own.grad, torch.tensor(D).T @ WEIGHTS * MASK)


@pytest.mark.parametrize("format", [CSR, CSC, COO, ns.DCSR, ns.BSR(2, 2), ns.DIA, ns.SELL, Dense], ids=str)
@pytest.mark.parametrize("function", [spmm, any_format], ids=["declared", "any"])
@pytest.mark.parametrize("rows", [slice(None), slice(2, None, -2)], ids=["whole", "view"])
def test_learnable_values_in_any_format(format, function, rows):
    pattern, X = ns.tensor(D, format), features().detach()
    w = leaf(pattern.packed.values)
    learnt = pattern.with_values(w)
    function(learnt if rows == slice(None) else learnt[rows], X).sum().backward()
    expected = np.zeros((4, 4))
    expected[rows] = (X.sum(1).numpy() * (D != 0 if function is spmm else 2 * D))[rows]
    np.testing.assert_allclose(pattern.with_values(w.grad).toarray(), expected)


@pytest.mark.parametrize(
    ("format", "layout"),
    [(CSR, torch.sparse_csr), (CSC, torch.sparse_csc), *((own, torch.sparse_coo) for own in (COO, ns.DCSC, ns.DIA))],
    ids=str,
)
def test_a_sparse_result_feeds_kernels_and_torch(format, layout):
    w, X = leaf(A.data), features()
    result = squares(format)(ns.tensor(A).with_values(w))
    assert result.layout == layout
    assert_close(result, D**2)
    slope = 2 * torch.tensor(D)
    twice = spmm(result, X) + spmm(result, X)
    uses = [(twice, 2 * X.sum(1)), (result.to_dense() * WEIGHTS, WEIGHTS), (result.values(), 1)]
    for use, factor in uses:
        assert_close(torch.autograd.grad(use.sum(), w, retain_graph=True)[0], (slope * factor)[MASK])


@pytest.mark.parametrize("format", [CSR, COO], ids=str)
def test_cotangents_of_any_layout_and_pattern(format):
    w, other = leaf(A.data), WEIGHTS * (WEIGHTS > 0)
    result = squares(format)(ns.tensor(A).with_values(w))
    listed = other.to_sparse()
    repeated = torch.sparse_coo_tensor(listed.indices().repeat(1, 2), listed.values().repeat(2) / 2, (4, 4))
    stretched = torch.ones((), dtype=w.dtype).expand(4, 4)
    taken = {result.layout, torch.sparse_coo}  # torch refuses the others
    for cotangent in [other, stretched, repeated, other.to_sparse(1), *(other.to_sparse(layout=x) for x in taken)]:
        (found,) = torch.autograd.grad(result, w, cotangent, retain_graph=True)
        assert_close(found, (2 * torch.tensor(D) * cotangent.to_dense())[MASK])


def test_a_sparse_cotangent_for_a_dense_result():
    X = features()
    (found,) = torch.autograd.grad(spmm(A, X), X, torch.tensor(D).to_sparse())
    assert_close(found, D.T @ D)


def test_several_results_of_which_some_are_unused():
    @ns.to_torch
    @sparse_kernel
    def several(x: Dense[i]) -> tuple[Scalar, Dense[i], Scalar]:
        return ns.argmax(x), np.sqrt(x), x * x

    x = leaf(np.array([0.0, 4]))
    place, roots, total = several(x)
    assert (place.item(), place.requires_grad, roots.tolist(), total.shape) == (1, False, [0, 2], ())
    total.backward()
    assert x.grad.tolist() == [0, 8]


def test_keywords_defaults_sizes_and_scalars():
    @ns.to_torch
    @sparse_kernel
    def grouped(x: Dense[i], label: Dense[i], shift: int = 0, *, scale: float = 2.0) -> Dense[k]:
        return ns.select(scale * x, label + shift == k)

    x, scale, label = leaf(np.float32([1, 2, 3])), leaf(np.float32([5])), torch.tensor([0, 2, 0])
    assert list(inspect.signature(grouped).parameters) == ["x", "label", "shift", "scale"]
    assert grouped(x, label=label.numpy(), sizes={k: 3}).tolist() == [8, 0, 4]
    found = grouped(x, label, torch.tensor(1), scale=scale, sizes={"k": 4})
    found.backward(torch.arange(4.0))
    assert (found.dtype, x.grad.tolist(), scale.grad.tolist()) == (torch.float32, [5, 15, 5], [10])


def test_a_value_with_its_gradients():
    @sparse_kernel
    def inner(x: Dense[i], y: Dense[i]) -> Scalar:
        return x * y

    x = leaf(D[2])
    value, (for_x, for_y) = ns.to_torch(inner.value_and_grad(("x", "y")))(x, D[0])
    for_y.sum().backward()
    assert (value.item(), for_x.tolist(), x.grad.tolist()) == (7, D[0].tolist(), [1] * 4)


def test_only_needed_gradients_are_computed(log):
    def reads_of_backward(w, X):
        result = spmm(ns.tensor(A).with_values(w), X)
        before = log.reads
        result.sum().backward()
        return log.reads - before

    assert 0 < reads_of_backward(torch.tensor(A.data), features()) < reads_of_backward(leaf(A.data), features())
    with torch.no_grad():
        assert not spmm(leaf(D, torch.sparse_csr), features()).requires_grad
    with torch.inference_mode():
        assert_close(squares(COO)(leaf(D, torch.sparse_csr)), D**2)


@pytest.mark.parametrize("edited", ["dense", "values", "sparse"])
def test_an_edit_before_the_backward_pass_is_noticed(edited):
    X, w, own = features(), leaf(A.data), leaf(D, torch.sparse_csr)
    total = (spmm(ns.tensor(A).with_values(w), X) + spmm(own, X)).sum()
    with torch.no_grad():
        {"dense": X, "values": w, "sparse": own}[edited].mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        total.backward()


def test_indices_that_torch_shares_are_checked_at_each_use():
    X = features()
    result = squares(CSR)(A)
    total = spmm(result, X).sum()
    result.col_indices().numpy()[0] = 99
    with pytest.raises(ns.FormatError, match="99"):
        total.backward()


class Layer(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w, self.spmm = torch.nn.Parameter(torch.tensor(A.data)), spmm
        self.graph = ns.tensor(A).with_values(self.w)

    def forward(self, X):
        return self.spmm(self.graph, X.sin()).relu_() + self.spmm(self.graph.with_values(2 * self.w), X)


def test_a_module_sees_updates_and_can_be_copied_and_converted():
    layer, X = Layer(), features()
    layer(X).sum().backward()
    torch.optim.SGD(layer.parameters(), lr=0.5).step()
    np.testing.assert_allclose(layer.graph.to_scipy().data, A.data - 0.5 * layer.w.grad.numpy())
    for twin in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert_close(twin(X), layer(X))
        assert twin.graph.source is twin.w
    assert layer.float()(X.float()).dtype == layer.graph.source.dtype == torch.float32


def test_a_pickle_keeps_the_storage_order():
    padded = sp.dia_array((np.arange(1.0, 13).reshape(2, 6), [1, -1]), shape=(4, 4))
    for pattern in (ns.tensor(padded, ns.DIA), ns.tensor(D, ns.BSR(2, 2)), ns.tensor(D, ns.SELL)):
        view = pattern.with_values(leaf(pattern.packed.values))[1::2]
        np.testing.assert_array_equal(pickle.loads(pickle.dumps(view)).toarray(), pattern.toarray()[1::2])


def test_a_cast_keeps_the_gradients():
    pattern = ns.tensor(D)
    cast = pattern.with_values(leaf(pattern.values.copy())).astype(np.float32)
    assert cast.dtype == np.float32 and cast.source.requires_grad


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_forward_mode_is_refused_and_not_dropped():
    forward_ad, X = torch.autograd.forward_ad, features().detach()
    with forward_ad.dual_level(), pytest.raises(NotImplementedError, match="jvp"):
        spmm(A, forward_ad.make_dual(X, X))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "error:The given NumPy array")
def test_inside_a_compiled_model():
    layer, X = Layer(), features()

    def step(model):
        return torch.autograd.grad(model(X).sum(), (X, layer.w))

    expected = step(layer)
    for found in (step(torch.compile(layer, backend="aot_eager")), torch.compile(step, backend="aot_eager")(layer)):
        torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)
def test_half_floats_promote_as_in_torch(dtype):
    w, X = (own.detach().to(dtype).requires_grad_() for own in (leaf(A.data), features()))
    found = spmm(ns.tensor(A).with_values(w), X)
    found.sum().backward()
    assert_close(found, (torch.tensor(D) @ X.double()).to(dtype))
    assert_close(w.grad, X.sum(1).expand(4, 4)[MASK])
    assert spmm(A.astype(np.float32), X).dtype == torch.float32


def test_a_direct_call_refuses_to_drop_gradients():
    w = leaf(A.data)
    for operand in (leaf(D), ns.tensor(A).with_values(w)):
        with pytest.raises(TypeError, match=r"A .*require.* gradients.*ns\.to_torch"):
            spmm.kernel(operand, D)
    np.testing.assert_array_equal(spmm.kernel(ns.tensor(A).with_values(w.detach()), D), D @ D)


def test_errors_name_their_cause():
    X, T = features(), ns.tensor(A)
    for call, error, message in [
        (lambda: spmm(A, X.to("meta")), TypeError, r"spmm: X is on the meta device.*X\.cpu\(\)"),
        (lambda: T.with_values(torch.ones(T.nnz, device="meta")), TypeError, "meta device"),
        (lambda: T.with_values(torch.ones(2)), ns.ShapeError, r"needs \(7,\)"),
        (lambda: T.with_values(torch.ones(7).to_sparse()), TypeError, "dense tensor"),
        (lambda: spmm(A, X.to(torch.float8_e5m2)), TypeError, r"X\.to\(torch\.float32\)"),
        (lambda: spmm(torch.tensor(D).to_sparse_bsr((2, 2)), X), TypeError, "COO, CSR or CSC"),
        (lambda: spmm(A, X[1:]), ns.ShapeError, "spmm"),
        (lambda: spmm(A, X, out=D), TypeError, "no out="),
        (lambda: spmm(A, leaf(1j * D)).real.sum().backward(), TypeError, "X is complex"),
        (lambda: ns.to_torch(np.sum), TypeError, "sparse_kernel"),
    ]:
        with pytest.raises(error, match=message):
            call()
