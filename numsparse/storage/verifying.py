"""Making a checked tensor of any format from the arrays that a user gives."""

import itertools
import operator
from collections.abc import Iterable, Mapping
from typing import SupportsIndex

import numpy as np

from numsparse.errors import FormatError, ShapeError
from numsparse.formats.format import Format
from numsparse.formats.given import Given
from numsparse.runtime.memory import copied
from numsparse.storage.arrays import index_array, plain_array, value_array
from numsparse.storage.packed import Packed, index_type_for
from numsparse.storage.scipy_formats import require_rank


def _shape(shape: Iterable[SupportsIndex]) -> tuple[int, ...]:
    try:
        sizes = tuple(map(operator.index, shape))
    except TypeError:
        raise TypeError(f"shape must be a tuple of integers, not {shape!r:.60}") from None
    if not all(0 <= size < 2**63 for size in sizes):
        raise ShapeError(f"shape is {sizes}, but a size is from 0 to 2**63 - 1")
    require_rank(sizes, "shape")
    return sizes


def _require_names(format: Format, arrays: Mapping[str, object]) -> None:
    names = format.array_names
    needed = f"{format} has the arrays {', '.join(names)}" if names else f"{format} has no index arrays"
    if not isinstance(arrays, Mapping):
        raise TypeError(f"arrays must be a dict by name, not a {type(arrays).__name__}; {needed}")
    missing, extra = [name for name in names if name not in arrays], [name for name in arrays if name not in names]
    faults = [f"{verb} {', '.join(map(repr, own))}" for verb, own in (("lacks", missing), ("has", extra)) if own]
    if faults:
        raise FormatError(f"arrays {' and '.join(faults)}, but {needed}")


def _own_values(values: object) -> np.ndarray:
    array = plain_array(values, "values")
    if array.ndim != 1:
        raise FormatError(f"values must be 1-D, in storage order, but has shape {array.shape}")
    try:
        return copied(value_array(array, "values"))
    except TypeError as error:
        raise FormatError(str(error)) from None


def verified(format: Format, shape: Iterable[SupportsIndex], arrays: Mapping[str, object], values: object) -> Packed:
    """Copies of the arrays, which are checked after they are made, so that no later write matters."""
    sizes = _shape(shape)
    if format.rank not in (None, len(sizes)):
        raise ShapeError(f"{format} has {format.rank} axes, but shape is {sizes}")
    format = format.of_rank(len(sizes))
    _require_names(format, arrays)
    data, held = _own_values(values), {name: index_array(arrays[name], name) for name in format.array_names}
    index_type = np.result_type(index_type_for(*sizes, len(data), *map(len, held.values())), *held.values())
    held = {name: copied(array, index_type) for name, array in held.items()}
    count = 1
    for number, (level, axis) in enumerate(zip(format.levels, format.order, strict=True)):
        ties = tuple(f"crd{above + 1}" for above in itertools.takewhile(format.repeats, itertools.count(number)))
        count = level.verify(Given(held, number, ties, len(data)), count, sizes[axis])
    if len(data) != count:
        raise FormatError(f"values has {len(data)} elements, but needs {count}: {one_for_each(format)}")
    return Packed(format, sizes, tuple(held.values()), data)


def one_for_each(format: Format) -> str:
    """How many values a format has, in words."""
    return f"one for each {'place, zeros that pad it included' if format.has_fill else 'stored entry'}"
