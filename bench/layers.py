"""Graph layers for training: each as a kernel, and in the ways that torch has built in. Importing it needs no torch."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import SimpleNamespace
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

import numsparse as ns
from bench.jobs_scipy import Matrix
from bench.operands import WIDTH, dense
from numsparse import CSR, Dense, Scalar

if TYPE_CHECKING:
    from torch import Tensor

i, j, k = ns.indices("i j k")
Step = Callable[[], tuple["Tensor", ...]]


def aggregate(A: CSR[i, j], X: Dense[j, k]) -> Dense[i, k]:
    return A * X


def largest_neighbour(A: CSR[i, j], X: Dense[j, k]) -> Dense[i, k]:
    return ns.max(X, over=j, where=ns.stored(A), initial=0)


def squared_error(A: CSR[i, j], U: Dense[i, k], X: Dense[j, k]) -> Scalar:
    return ns.sum((ns.sum(U * X, over=k) - A) ** 2, where=ns.stored(A))


def attention(A: CSR[i, j], s: Dense[i], t: Dense[j], X: Dense[j, k]) -> Dense[i, k]:
    return ns.softmax(np.tanh(s + t), over=j, where=ns.stored(A)) * X


class Graph:
    """A matrix in each form that torch's operations want, made outside the clock, and those operations."""

    def __init__(self, A: Matrix) -> None:
        import torch

        self.torch = torch
        self.rows, self.columns = (torch.tensor(axis, dtype=torch.int64) for axis in A.tocoo().coords)
        self.starts, self.weights = torch.tensor(A.indptr, dtype=torch.int64), torch.tensor(A.data)
        self.matrix, self.links = (
            torch.sparse_csr_tensor(self.starts, self.columns, values, A.shape, check_invariants=True)
            for values in (self.weights, torch.ones(A.nnz))
        )

    def product(self, X: Tensor) -> Tensor:
        return self.torch.sparse.mm(self.matrix, X)

    def largest(self, X: Tensor) -> Tensor:
        return self.torch.sparse.mm(self.links, X, "amax")

    def bagged(self, X: Tensor, weights: Tensor) -> Tensor:
        bag = self.torch.nn.functional.embedding_bag
        return bag(self.columns, X, self.starts[:-1], mode="sum", per_sample_weights=weights)

    def scattered(self, X: Tensor, weights: Tensor) -> Tensor:
        messages = X.index_select(0, self.columns) * weights.unsqueeze(1)
        return X.new_zeros(len(self.starts) - 1, WIDTH).index_add_(0, self.rows, messages)

    def sampled(self, U: Tensor, X: Tensor) -> Tensor:
        return self.torch.sparse.sampled_addmm(self.links, U, X.t(), beta=0.0).values()

    def gathered(self, U: Tensor, X: Tensor) -> Tensor:
        return self.torch.linalg.vecdot(U.index_select(0, self.rows), X.index_select(0, self.columns))

    def error(self, predictions: Tensor) -> Tensor:
        return self.torch.nn.functional.mse_loss(predictions, self.weights, reduction="sum")

    def shares(self, s: Tensor, t: Tensor) -> Tensor:
        def of_row(values: Tensor, reduction: str) -> Tensor:
            return self.torch.segment_reduce(values, reduction, offsets=self.starts).index_select(0, self.rows)

        scores = (s.index_select(0, self.rows) + t.index_select(0, self.columns)).tanh()
        powers = (scores - of_row(scores.detach(), "max")).exp()
        return powers / of_row(powers, "sum")


class Layer(NamedTuple):
    """`learnt` names the leaves: the matrix's values `w`, and the kernel's other parameters."""

    function: Callable[..., object]
    learnt: str
    torch_ways: dict[str, Callable[[Graph, SimpleNamespace], Tensor]]


LAYERS = {
    "Graph convolution": Layer(aggregate, "X", {
        "sparse.mm": lambda g, p: g.product(p.X),
        "embedding_bag": lambda g, p: g.bagged(p.X, g.weights),
    }),
    "Learnable edge weights": Layer(aggregate, "w X", {
        "embedding_bag": lambda g, p: g.bagged(p.X, p.w),
        "index_add": lambda g, p: g.scattered(p.X, p.w),
    }),
    "Max pooling": Layer(largest_neighbour, "X", {"sparse.mm": lambda g, p: g.largest(p.X)}),
    "Factorisation loss": Layer(squared_error, "U X", {
        "sampled_addmm": lambda g, p: g.error(g.sampled(p.U, p.X)),
        "index_select": lambda g, p: g.error(g.gathered(p.U, p.X)),
    }),
    "Attention": Layer(attention, "s t X", {
        "embedding_bag": lambda g, p: g.bagged(p.X, g.shares(p.s, p.t)),
        "index_add": lambda g, p: g.scattered(p.X, g.shares(p.s, p.t)),
    }),
}  # fmt: skip


@functools.cache
def _compiled(function: Callable[..., object]) -> Callable[..., Tensor]:
    return ns.to_torch(ns.sparse_kernel(function))


def steps(layer: Layer, A: Matrix) -> tuple[Step, dict[str, Step]]:
    """Our forward and backward pass in float32, and each of torch's. They give the result and then the gradients."""
    import torch

    A = A.astype(np.float32)
    (height, width), graph, pattern = A.shape, Graph(A), ns.tensor(A, CSR)
    shapes = {"w": (A.nnz,), "s": (height,), "t": (width,), "U": (height, WIDTH), "X": (width, WIDTH)}
    leaves = {
        name: torch.tensor(dense(*shapes[name], seed=seed), dtype=torch.float32, requires_grad=True)
        for seed, name in enumerate(layer.learnt.split())
    }
    cotangent = torch.tensor(dense(height, WIDTH), dtype=torch.float32)

    def ours() -> Tensor:
        others = {name: leaf for name, leaf in leaves.items() if name != "w"}
        return _compiled(layer.function)(pattern.with_values(leaves["w"]) if "w" in leaves else pattern, **others)

    def step(forward: Callable[..., Tensor], *arguments: object) -> tuple[Tensor, ...]:
        result = forward(*arguments)
        return result.detach(), *torch.autograd.grad(result, list(leaves.values()), cotangent if result.ndim else None)

    named = SimpleNamespace(**leaves)
    theirs = {name: functools.partial(step, way, graph, named) for name, way in layer.torch_ways.items()}
    return functools.partial(step, ours), theirs
