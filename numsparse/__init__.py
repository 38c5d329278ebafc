"""A sparse tensor compiler: write index notation, pass SciPy matrices, and get a fused, parallel loop.

>>> import numpy as np, scipy.sparse as sp, numsparse as ns
>>> i, j = ns.indices("i j")
>>> @ns.sparse_kernel
... def spmv(A: ns.CSR[i, j], x: ns.Dense[j]) -> ns.Dense[i]:
...     return A * x  # j is not in the result, so it is summed
>>> spmv(sp.csr_array([[1.0, 0.0], [2.0, 3.0]]), np.array([1.0, 10.0]))
array([ 1., 32.])

`spmv.source` is the generated Python. Read on at `help(ns.sparse_kernel)`, or run `python -m numsparse`.
"""

from numsparse import explain as _explain  # noqa: F401  (shows tensors in notebooks)
from numsparse import njit as _njit  # noqa: F401  (teaches Numba what a Tensor is)
from numsparse import products as _products  # noqa: F401  (gives a Tensor its `@`)
from numsparse.autograd import to_torch
from numsparse.einsum import einsum
from numsparse.errors import EfficiencyWarning, FormatError, KernelError, ShapeError
from numsparse.foreach import foreach
from numsparse.formats.format import (
    BSR, COO, CSC, CSF, CSR, DCSC, DCSR, DIA, SELL, Dense, Format, Scalar, Sparse, SparseVector,
)  # fmt: skip

# Those that are imported `as` themselves are not in `__all__`, where they would hide NumPy's under `import *`.
from numsparse.frontend.composites import (
    logsumexp as logsumexp,
    mean as mean,
    median as median,
    quantile as quantile,
    softmax as softmax,
    var as var,
)
from numsparse.frontend.concatenation import block as block, concatenate as concatenate
from numsparse.frontend.elementwise import elementwise
from numsparse.frontend.functions import (
    all, any, argmax, argmin, binary, bitcast, cast, filled, let, max, min, pad, prod, reduce, select, size, stored,
    sum, topk, unary, where,
)  # fmt: skip
from numsparse.frontend.sweeps import sweep
from numsparse.frontend.traced import Index, indices
from numsparse.io.reading import read
from numsparse.io.writing import write
from numsparse.kernel import Kernel, sparse_kernel
from numsparse.lazy.function import Jitted, jit
from numsparse.runtime.jit.cache import clear_cache
from numsparse.storage.tensor import Tensor, tensor
from numsparse.tuning.comparing import compare
from numsparse.tuning.tuner import tune
from numsparse.version import __version__
from numsparse import released_modules as _released_modules  # noqa: F401  (last, as it names the modules above)

__all__ = [
    "BSR",
    "COO",
    "CSC",
    "CSF",
    "CSR",
    "DCSC",
    "DCSR",
    "DIA",
    "SELL",
    "Dense",
    "EfficiencyWarning",
    "Format",
    "FormatError",
    "Index",
    "Jitted",
    "Kernel",
    "KernelError",
    "Scalar",
    "ShapeError",
    "Sparse",
    "SparseVector",
    "Tensor",
    "__version__",
    "all",
    "any",
    "argmax",
    "argmin",
    "binary",
    "bitcast",
    "cast",
    "clear_cache",
    "compare",
    "einsum",
    "elementwise",
    "filled",
    "foreach",
    "indices",
    "jit",
    "let",
    "max",
    "min",
    "pad",
    "prod",
    "read",
    "reduce",
    "select",
    "size",
    "sparse_kernel",
    "stored",
    "sum",
    "sweep",
    "tensor",
    "to_torch",
    "topk",
    "tune",
    "unary",
    "where",
    "write",
]  # fmt: skip
