"""Which arrays share memory."""

from typing import Any, TypeAlias

import numpy as np
import scipy.sparse as sp

Matrix: TypeAlias = Any  # one of SciPy's, which have no annotations


def buffers(value: object) -> tuple[np.ndarray, ...]:
    """The memory of an array."""
    if isinstance(value, np.ndarray):
        return (value,)
    parts = (*vars(value).values(), *getattr(value, "coords", ())) if sp.issparse(value) else ()
    return tuple([part for part in parts if isinstance(part, np.ndarray)])


def overlaps(first: tuple[np.ndarray, ...], second: tuple[np.ndarray, ...]) -> bool:
    return any(np.may_share_memory(one, other) for one in first for other in second)
