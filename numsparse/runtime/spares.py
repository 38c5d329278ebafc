"""A few buffers kept between calls, for copies of dense operands, and for results that are copied out of their bound.

Allocating them anew each time makes the C allocator hand pages back to the system and fault them in again, which can
cost more than the loops. At most `_MOST_BYTES` stay.
"""

import collections

import numpy as np
from numpy.typing import DTypeLike

_MOST_BYTES = 64 << 20
_spares: collections.deque[np.ndarray] = collections.deque(maxlen=4)  # its operations are atomic


def take_spare(count: int, dtype: DTypeLike) -> np.ndarray | None:
    """A kept buffer of exactly this length and dtype, if there is one."""
    for _ in range(len(_spares)):
        try:
            spare = _spares.popleft()
        except IndexError:
            break
        if len(spare) == count and spare.dtype == dtype:
            return spare
        _spares.append(spare)
    return None


def drop_spares() -> None:
    _spares.clear()


def keep_spare(buffer: np.ndarray) -> None:
    """Offer a buffer that nothing refers to any more."""
    if buffer.nbytes <= _MOST_BYTES // (_spares.maxlen or 1):
        _spares.append(buffer)
