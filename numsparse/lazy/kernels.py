"""Kernels from their text, and the few that `jit` needs for itself."""

import cmath
import functools

import numpy as np

from numsparse.kernel import Kernel
from numsparse.lazy.kinds import Value

_HEAD = '(i,) = ns.indices("i")\ndef fused'


@functools.lru_cache(1024)
def kernel_of(text: str) -> Kernel:
    """The kernel that a text defines as `fused`."""
    scope: dict[str, Value] = {}
    exec("import numpy as np, numsparse as ns", scope)
    exec(text.replace("@ns.sparse_kernel", ""), scope)
    return Kernel.quiet(scope["fused"])


def least_magnitude(values: np.ndarray) -> float:
    """NaN if there is one among the values."""
    return kernel_of(_HEAD + "(x: ns.Dense) -> ns.Scalar: return ns.min(abs(x[i]))")(values) if len(values) else np.inf


def is_finite(values: np.ndarray) -> bool:
    """It also says no if their sum overflows."""
    return cmath.isfinite(kernel_of(_HEAD + "(x: ns.Dense) -> ns.Scalar: return ns.sum(x[i])")(values))


def renumber(keys: np.ndarray, table: np.ndarray) -> None:
    kernel_of(_HEAD + "(table: ns.Dense, keys: ns.Dense) -> ns.Dense[i]: return table[keys[i]]")(table, keys, out=keys)
