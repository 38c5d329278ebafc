"""The jobs of docs/recipes.md. Their kernels are read from that page, so what it shows is what is timed."""

import ast
import re
from types import ModuleType

import numpy as np
import scipy.sparse as sp

import numsparse as ns
from bench.publish import DOCS


def _definitions(page: str) -> ModuleType:
    """A page's first Python block, which sets up, and the functions of the others."""
    module, text = ModuleType("recipes"), (DOCS / page).read_text(encoding="utf-8")
    setup, *examples = (ast.parse(block).body for block in re.findall(r"```python\n(.*?)```", text, re.DOTALL))
    functions = [node for block in examples for node in block if isinstance(node, ast.FunctionDef)]
    exec(compile(ast.Module(setup + functions, []), page, "exec"), vars(module))
    return module


recipes = _definitions("recipes.md")


def als_step(R: sp.csr_array, V: np.ndarray, ridge: float) -> np.ndarray:
    gram, right = recipes.normal_equations(R, V, ridge)
    return np.linalg.solve(gram, right[..., None])[..., 0]


def pagerank(A: sp.csr_array, damping: float, steps: int) -> np.ndarray:
    degree, rank = A @ np.ones(A.shape[0]), np.full(A.shape[0], 1 / A.shape[0])
    for _ in range(steps):
        rank = recipes.pagerank_step(A, rank, degree, damping)
    return rank


def bfs(A: ns.Tensor, source: int) -> np.ndarray:
    depth = np.full(A.shape[0], np.inf)
    front, level = recipes.only(source, sizes={recipes.i: A.shape[0]}), 0
    while front.nnz:
        depth[front.coords] = level
        front, level = recipes.advance(front, A, depth), level + 1
    return depth


def shortest_paths(A: ns.Tensor, source: int) -> np.ndarray:
    distance = np.full(A.shape[0], np.inf)
    front = recipes.only(source, sizes={recipes.i: A.shape[0]})
    while front.nnz:
        distance[front.coords] = front.data
        front = recipes.improve(front, A, distance)
    return distance


def kl_nmf_step(X: sp.csr_array, W: np.ndarray, H: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    W = recipes.update_rows(X, W, H)
    return W, recipes.update_columns(X, W, H)
