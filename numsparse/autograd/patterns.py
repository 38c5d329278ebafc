"""Moving values from one pattern's storage order to another's, by operations that torch can differentiate.

A pattern is a `Packed` whose values are only counted. None stands for that of a dense torch tensor.
"""

import math

import numpy as np
import torch

from numsparse.runtime.comparing import are_equal
from numsparse.runtime.threads.team import Threads
from numsparse.storage.checking import check_structure, converted
from numsparse.storage.packed import Packed, counts_into_rows, entries

Pattern = Packed | None
Coordinates = list[np.ndarray]


def _numbered(pattern: Packed) -> Packed:
    return pattern._replace(values=np.arange(1, len(pattern.values) + 1))  # a zero would be taken for fill


def listed(pattern: Packed) -> tuple[Coordinates, np.ndarray]:
    """The coordinates of each entry, fill included, and its place among the values."""
    if not pattern.checked:
        check_structure(pattern, "a sparse tensor")
    coords, numbers = entries(_numbered(pattern))
    return [column.astype(np.int64) for column in coords], numbers - 1


def _are_alike(first: Packed, second: Packed) -> bool:
    if first.format.layout != second.format.layout or first.view or second.view:
        return False
    pairs = zip(first.arrays, second.arrays, strict=True)
    return len(first.values) == len(second.values) and all(are_equal(*pair, Threads.AUTO) for pair in pairs)


def _keys(coords: Coordinates, shape: tuple[int, ...]) -> np.ndarray:
    """Numbers that are equal for equal coordinates."""
    if 0 < math.prod(shape) < 2**63:
        return np.ravel_multi_index(coords, shape)
    return np.unique(np.stack(coords, axis=1), axis=0, return_inverse=True)[1].ravel()


def _between_sparse(values: torch.Tensor, source: Packed, target: Packed) -> torch.Tensor:
    if _are_alike(source, target):
        return values
    if not source.view and counts_into_rows(source.format, target.format):
        moved = converted(_numbered(source), target.format, "a sparse tensor")
        if len(moved.values) == len(source.values) and _are_alike(moved, target):
            return values[torch.from_numpy(moved.values - 1)]
    (given, taken), (wanted, places) = listed(source), listed(target)
    keys = _keys([np.concatenate(pair) for pair in zip(given, wanted, strict=True)], target.shape)
    distinct, groups = np.unique(keys, return_inverse=True)
    given_groups, wanted_groups = torch.from_numpy(groups).split([len(taken), len(places)])
    sums = values.new_zeros(len(distinct)).index_add(0, given_groups, values[torch.from_numpy(taken)])
    return _placed(sums[wanted_groups], places, target)


def _placed(values: torch.Tensor, places: np.ndarray, target: Packed) -> torch.Tensor:
    return values.new_zeros(len(target.values)).index_copy(0, torch.from_numpy(places), values)


def realigned(values: torch.Tensor, source: Pattern, target: Pattern) -> torch.Tensor:
    """The element of `source` at each place of `target`: 0 where it has none, and the sum where it has several."""
    if source and target:
        return _between_sparse(values, source, target)
    if target:
        coords, places = listed(target)
        return _placed(values[tuple(map(torch.from_numpy, coords))], places, target)
    if source:
        coords, places = listed(source)
        at = tuple(map(torch.from_numpy, coords))
        return values.new_zeros(source.shape).index_put(at, values[torch.from_numpy(places)], accumulate=True)
    return values
