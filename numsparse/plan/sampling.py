"""Sampling a call's sparse arguments, in bounded time and always at the same places.

Their index arrays may be unchecked, so each subscript is clipped: corrupt arrays give useless numbers and no error.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

import numpy as np

from numsparse.notation.expr import distinct
from numsparse.notation.program import Definition
from numsparse.plan.joins import Axis, Join, Statistics, Walk, backwards, joins_in, walks_in
from numsparse.storage.packed import Packed, is_compressed_rows

_MOST_SAMPLED = 8  # joins, and as many walks
_MATCHES = 256  # a join's samples are so large that uniform ones would meet this often
_PRIOR_MATCHES = 8  # fewer than these say little
_NOISE = 1.2  # a factor nearer to 1 is left out
_MOST_ENTRIES = 1 << 15
_ROWS = 64  # of a walk's product
_FEWEST_PRODUCTS, _MOST_PRODUCTS = 1 << 12, 1 << 16  # for each matrix of a walk
_MOST_SCANNED = 1 << 21  # entries of a matrix that a walk crosses against its levels
_COLUMN_BITS = 48
_COLUMN_MASK = (1 << _COLUMN_BITS) - 1


class _Rows(NamedTuple):
    """Entries of some rows of a product, sorted by row. `share` is their number over that of their products."""

    row: np.ndarray
    column: np.ndarray
    share: float = 1.0


def _can_sample(tensor: Packed) -> bool:
    plain = all(level.full or (level.contiguous and level.coordinates) for level in tensor.format.levels)
    return plain and not (tensor.view or tensor.format.has_fill) and all(map(len, (tensor.values, *tensor.arrays)))


def _spread(count: int, most: int, seed: int) -> np.ndarray:
    """All positions below `count`, or else a random one from each of `most` equal ranges."""
    if count <= most:
        return np.arange(count)
    return ((np.arange(most) + np.random.default_rng(seed).random(most)) * (count / most)).astype(np.int64)


def _coordinates(tensor: Packed, axis: int, positions: np.ndarray) -> np.ndarray:
    """Where some entries lie along an axis."""
    for level, own, arrays in reversed(list(tensor.levels())):
        size = max(tensor.shape[own], 1)
        if own == axis:
            return positions % size if level.full else arrays[-1].take(positions, mode="clip")
        if level.full:
            positions = positions // size
        elif level.offsets:
            positions = np.searchsorted(arrays[0], positions.astype(arrays[0].dtype), "right") - 1
    raise AssertionError(axis)


class _Sampler:
    def __init__(self, tensors: Mapping[str, Packed]) -> None:
        self.tensors = tensors
        entries = sum(len(tensor.values) for tensor in tensors.values())
        self.most_products = min(max(entries // 8, _FEWEST_PRODUCTS), _MOST_PRODUCTS)
        self.multiplied: dict[Walk, _Rows] = {}

    def skew(self, join: Join) -> float:
        """Two entries meet as often as the join has products for each pair of entries."""
        size = max(self.tensors[join[0].tensor].shape[join[0].number], 1)
        most = min(math.isqrt(_MATCHES * size), _MOST_ENTRIES)
        samples = []
        for seed, (name, axis) in enumerate(join):
            tensor = self.tensors[name]
            samples.append(np.sort(_coordinates(tensor, axis, _spread(len(tensor.values), most, seed))))
        first, second = samples
        matches = int((np.searchsorted(first, second, "right") - np.searchsorted(first, second)).sum())
        return (matches + _PRIOR_MATCHES) / (len(first) * len(second) / size + _PRIOR_MATCHES)

    def share(self, walk: Walk) -> float:
        return self.rows(max(walk, backwards(walk), key=lambda way: sum(map(self.has_fibres, way)))).share

    def has_fibres(self, axis: Axis) -> bool:
        format = self.tensors[axis.tensor].format
        return is_compressed_rows(format) and format.order[0] == axis.number

    def fibres(self, axis: Axis, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each wanted coordinate of a matrix, a start and a stop in an array of coordinates on its other axis."""
        tensor = self.tensors[axis.tensor]
        if self.has_fibres(axis):
            pos, crd = tensor.arrays
            return pos.take(wanted, mode="clip"), pos.take(wanted + 1, mode="clip"), crd
        along = _coordinates(tensor, axis.number, np.arange(min(len(tensor.values), _MOST_SCANNED)))
        found = np.flatnonzero(np.isin(along, wanted))
        found = found[np.argsort(along[found], kind="stable")]
        starts, stops = np.searchsorted(along[found], wanted), np.searchsorted(along[found], wanted, "right")
        return starts, stops, _coordinates(tensor, 1 - axis.number, found)

    def first_rows(self, axis: Axis) -> _Rows:
        """Rows of an identity that meet entries, shuffled. Those drawn often are hubs, which go last as untypical."""
        tensor = self.tensors[axis.tensor]
        count = len(tensor.values) if self.has_fibres(axis) else min(len(tensor.values), _MOST_SCANNED)
        columns, draws = np.unique(_coordinates(tensor, axis.number, _spread(count, _ROWS, 0)), return_counts=True)
        order = np.argsort(draws + np.random.default_rng(0).random(len(draws)))
        return _Rows(np.arange(len(order)), columns[order].astype(np.int64))

    def rows(self, walk: Walk) -> _Rows:
        if walk not in self.multiplied:
            self.multiplied[walk] = self.times(self.rows(walk[:-1]) if walk[1:] else self.first_rows(walk[0]), walk[-1])
        return self.multiplied[walk]

    def times(self, rows: _Rows, axis: Axis) -> _Rows:
        """As many whole rows times a matrix as are affordable, or else the start of the first."""
        starts, stops, columns = self.fibres(axis, rows.column)
        lengths = np.clip(stops.astype(np.int64) - starts, 0, self.most_products)
        ends = np.cumsum(lengths)
        kept = np.searchsorted(ends, self.most_products, "right")
        if kept < len(ends):
            kept = np.searchsorted(rows.row, rows.row[kept]) or kept
        origins = np.repeat(np.arange(kept), lengths[:kept])
        reached = columns.take((starts - ends + lengths)[origins] + np.arange(len(origins)), mode="clip")
        places = (rows.row[origins] << _COLUMN_BITS) + (reached.astype(np.int64) & _COLUMN_MASK)
        places.sort()
        places = places[np.diff(places, prepend=-1) != 0]
        share = (len(places) + 1) / (len(origins) + 1)
        return _Rows(places >> _COLUMN_BITS, places & _COLUMN_MASK, rows.share * share)


def sample(definitions: Iterable[Definition], tensors: Mapping[str, Packed]) -> Statistics:
    """The statistics of some definitions' arguments."""
    definitions = list(definitions)
    joins = distinct(join for definition in definitions for join in joins_in(definition))
    walks = sorted(distinct(walk for definition in definitions for walk in walks_in(definition)), key=len)
    names = {axis.tensor for join in joins for axis in join}
    sampler = _Sampler({name: tensors[name] for name in names if _can_sample(tensors[name])})

    def factors(wanted: Iterable[Walk], measure: Callable[[Walk], float]) -> tuple[tuple[Walk, float], ...]:
        possible = (axes for axes in wanted if all(axis.tensor in sampler.tensors for axis in axes))
        found = ((axes, measure(axes)) for axes in itertools.islice(possible, _MOST_SAMPLED))
        return tuple((axes, factor) for axes, factor in found if not 1 / _NOISE < factor < _NOISE)

    return Statistics(factors(joins, sampler.skew), factors(walks, sampler.share))
