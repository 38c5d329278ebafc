"""Slices, index arrays and Boolean masks."""

import operator
from dataclasses import replace

import numpy as np

from numsparse.lazy.estimates import is_large
from numsparse.lazy.forms import LABELS, Formula, NoGainError, NotCompiledError, Work
from numsparse.lazy.kernels import renumber
from numsparse.lazy.kinds import Kind, Shape, Value, kind_of
from numsparse.lazy.nodes import Node
from numsparse.lazy.operations import kind_and_operand, record
from numsparse.lazy.recording import real
from numsparse.lazy.tables import Operation, by_value, rule
from numsparse.lazy.tidiness import without_flags

# What an axis is indexed by, other than a slice with a fixed step, which is given by that.
_WHOLE, _NEW, _PLACE, _ARRAY, _STRIDE = "whole", "new", "place", "array", "a slice whose step is a parameter"
Key = tuple[str | int, ...]


def take(array: Value, key: Key, *parts: Value) -> Value:
    """`parts` has an index for each place and array of the key, and for each slice a start, a length and any step."""
    rest, items = iter(parts), list[object]()
    for item in key:
        if isinstance(item, int) or item == _STRIDE:
            start, length, step = next(rest), next(rest), next(rest) if item == _STRIDE else item
            stop = start + step * length
            items.append(slice(start, stop if stop >= 0 else None, step))
        else:
            items.append(slice(None) if item == _WHOLE else None if item == _NEW else next(rest))
    return array[tuple(items)]


@rule(take)
def _take(result: Kind, a: Kind, key: Key, *parts: Kind) -> Formula:
    axes: list[str] = []
    read: list[str] = []
    reads: list[tuple[str, ...]] = []
    lengths = []
    for item, label in zip(key, LABELS[1:], strict=False):
        position = len(reads) + 1
        if item == _NEW:
            axes.append("")
        elif item == _WHOLE:
            axes.append(label)
            read.append(label)
        elif item == _PLACE:
            axes += [""] * a.is_matrix
            read.append(f"{{{position}}}")
            reads.append(())
        elif item == _ARRAY:  # all of them share a label
            axes += ["a"] * ("a" not in axes)
            read.append(f"{{{position}}}")
            reads.append(("a",))
        else:
            axes.append(label)
            step = f"{{{position + 2}}} * " if item == _STRIDE else "" if item == 1 else f"{item} * "
            read.append(f"{step}{{{label}}} + {{{position}}}")
            reads += [()] * (2 + (item == _STRIDE))
            lengths.append((label, position + 1))
    is_points = key == (_ARRAY, _ARRAY)
    axes = [""] * (is_points and a.is_matrix) + axes
    work = Work.GATHER if parts else Work.FREE
    formula = Formula("{0}", tuple(axes), (tuple(read), *reads), work, lengths=tuple(lengths), samples=(0,) * is_points)
    gathers_within = a.format and a.ndim == 2 and not is_points and key[a.format == "csr"] == _ARRAY
    copies_fibres = a.format and key[-(a.format == "csc")] == _STRIDE
    return replace(formula, least_threads=2) if gathers_within or copies_fibres else formula


def masked(matrix: Value, mask: np.ndarray) -> Value:
    """The entries of CSR in some columns, or those of CSC in some rows, where they are."""
    kept = mask[matrix.indices]
    positions = np.append(0, np.cumsum(kept))[matrix.indptr].astype(matrix.indptr.dtype)
    return type(matrix)((matrix.data[kept], matrix.indices[kept], positions), shape=matrix.shape)


@rule(masked)
def _masked(result: Kind, a: Kind, mask: Kind) -> Formula:
    return Formula("ns.select({0}, {1})", ("a", "b"), (("a", "b"), ("b" if a.format == "csr" else "a",)), Work.MAP)


def _masks_fibres(kind: Kind, shape: Shape, items: list[Value]) -> bool:
    """Whether a subscript keeps every fibre of a tidy matrix, and some coordinates in each."""
    if kind.format not in ("csr", "csc") or kind.ndim != 2 or kind.untidy or len(items) != 2:
        return False
    minor = int(kind.format == "csr")
    mask, whole = items[minor], items[1 - minor]
    is_mask = type(mask) is np.ndarray and mask.dtype == bool and mask.shape == (shape[minor],) and mask.any()
    return bool(is_mask) and type(whole) is slice and whole == slice(None)


def _compressed(array: Value, mask: np.ndarray) -> Value:
    """Selecting and renumbering takes half as long as a gather, which must be ready to sort and to repeat."""
    kept = real(record(masked, array, mask))
    places = np.cumsum(mask, dtype=kept.indices.dtype) - 1
    shape = (kept.shape[0], places[-1] + 1) if kept.format == "csr" else (places[-1] + 1, kept.shape[1])
    renumber(kept.indices, places)
    result = type(kept)((kept.data, kept.indices, kept.indptr), shape=shape)
    without_flags(result)
    return result


def _refusal(kind: Kind, reason: str) -> NotCompiledError:
    return NotCompiledError(reason) if kind.format else NoGainError()


def _places(index: Value, length: int, kind: Kind) -> np.ndarray:
    """An index array or a mask as places from 0. What is wrong with it, NumPy and SciPy will say."""
    places = np.asarray(index)
    if places.ndim != 1 or places.dtype.kind not in "biu":
        raise _refusal(kind, "an index array is not a vector of integers or truth values")
    if places.dtype == bool:
        if not kind.format or len(places) != length:
            raise NoGainError
        return np.flatnonzero(places)
    is_usual = len(places) and places.dtype.isnative and places.itemsize >= 4
    if is_usual and places.view(f"u{places.itemsize}").max() < length:  # one pass tests both ends
        return places
    if not len(places) or places.min() < -length or places.max() >= length:
        raise NoGainError
    return places.astype(np.int64) % length


def _is_mesh(items: list[Value]) -> bool:
    """Whether they are a column and a row of places, as from `np.ix_`."""
    is_pair = len(items) == 2 and all(type(item) is np.ndarray for item in items)
    return is_pair and items[0].shape[1:] == (1,) and items[1].shape[:-1] in ((), (1,))


@by_value("getrow", "getcol")
def _fibre(method: Operation, matrix: Value, *args: Value, **kwargs: Value) -> Value:
    kind, place = kind_and_operand(matrix)[0], real(args[0]) if len(args) == 1 and not kwargs else None
    if not (kind and kind.format == "csr" and isinstance(place, int | np.integer)):
        raise NotCompiledError("it is given no CSR matrix and integer")
    return _subscript(method, matrix, place if method == "getrow" else (slice(None), place))


@by_value(operator.getitem)
def _subscript(operation: Operation, array: Value, index: Value) -> Value:
    kind, operand = kind_and_operand(array)
    index = real(index)
    items = list(index) if type(index) is tuple else [index]
    if not kind or not kind.ndim:
        raise NoGainError
    if kind.format not in ("", "csr", "csc"):
        raise NotCompiledError(f"it subscripts {kind.format.upper()}")
    if not kind.format and type(operand) is not Node:  # a view, or a gather that is worth fusing only if it is large
        rows = items[0] if items and type(items[0]) is np.ndarray else ()
        if not is_large(np.size(rows) * operand.size / len(operand)):
            raise NoGainError
    if kind.format and (mask := kind_of(index)) and mask.format and mask.dtype == bool and index.shape == operand.shape:
        items = list(index.nonzero())
    if kind.format and _is_mesh(items):
        return _subscript(operation, _subscript(operation, array, items[0][:, 0]), (slice(None), items[1].ravel()))
    if _masks_fibres(kind, operand.shape, items):
        return _compressed(array, items[kind.format == "csr"])
    spare = [slice(None)] * (kind.ndim - sum(item is not None and item is not ... for item in items))
    place = next((number for number, item in enumerate(items) if item is ...), len(items))
    items[place : place + 1] = spare
    if sum(item is not None for item in items) != kind.ndim:
        raise NoGainError
    key, parts, lengths = list[str | int](), list[Value](), iter(operand.shape)
    for item in items:
        length = 1 if item is None else next(lengths)
        if item is None:
            key.append(_NEW)
        elif type(item) is slice and item.start is item.stop is item.step is None:
            key.append(_WHOLE)
        elif type(item) is slice:
            if not (chosen := range(length)[item]):
                raise NoGainError("the slice is empty")
            is_fixed = chosen.step in (1, -1)
            key.append(chosen.step if is_fixed else _STRIDE)
            parts += [chosen.start, len(chosen)] + [chosen.step] * (not is_fixed)
        elif isinstance(item, int | np.integer) and type(item) is not bool:
            if not -length <= item < length:
                raise NoGainError
            key.append(_PLACE)
            parts.append(int(item) % length)
        elif type(item) in (np.ndarray, list):
            key.append(_ARRAY)
            parts.append(_places(item, length, kind))
        else:
            raise _refusal(kind, f"it is subscripted by a {type(item).__name__}")
    if set(key) == {_PLACE}:
        raise NoGainError
    if _NEW in key and (kind.format or kind.is_matrix or _ARRAY in key):
        raise _refusal(kind, "it adds an axis")
    if not kind.format and (kind.is_matrix or (_ARRAY in key and len(key) > 2)):
        raise NoGainError
    return record(take, array, tuple(key), *parts)
