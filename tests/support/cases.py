"""One case of the random tests, and its text: the kernel, a blank line, then settings and arguments as Python.

To keep a case that failed, save the text that its error shows as a file in `tests/kernels/regressions/`.
"""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.sparse as sp

import numsparse as ns
from numsparse.storage.packed import entries

REGRESSIONS = sorted((Path(__file__).parents[1] / "kernels" / "regressions").glob("*.txt"))
_SETTINGS = ("sizes", "options", "knobs")


@dataclass(repr=False)
class Case:
    """`options` go to the decorator, and `knobs` to `forcing.forced`."""

    source: str
    arguments: dict
    sizes: dict
    options: dict
    knobs: dict

    def __repr__(self):
        settings = (f"{name} = {getattr(self, name)!r}" for name in _SETTINGS)
        arguments = (f"{name} = {_spelled(value)}" for name, value in self.arguments.items())
        return "\n".join([self.source, "", *settings, *arguments, ""])

    def _repr_pretty_(self, printer, cycle):
        printer.text(f"\n{self}")

    @staticmethod
    def read(text):
        source, rest = text.split("\n\n", 1)
        values = {}
        exec(rest, vars(ns) | {"np": np, "sp": sp, "nan": np.nan, "inf": np.inf}, values)
        settings = {name: values.pop(name) for name in _SETTINGS}
        return Case(source, values, **settings)


def _array(array):
    if not array.size:
        return f"np.zeros({array.shape}, {array.dtype.name!r})"
    values = re.sub(r"(?<!\d)-\d+j", r"(0\g<0>)", str(array.tolist()))  # the real part of -1j is -0.0
    return f"np.array({values}, {array.dtype.name!r})"


def _coordinates(values, coords, shape):
    return f"sp.coo_array(({_array(values)}, [{', '.join(map(_array, coords))}]), shape={shape})"


def _slice(axis, length):
    stop = axis.offset + axis.stride * length
    return f"{axis.offset}:{stop if stop >= 0 else ''}:{axis.stride}"


def _tensor(packed):
    whole = packed._replace(shape=packed.stored_shape, view=())
    if packed.format.is_dense:
        data = _array(whole.values.reshape([whole.shape[axis] for axis in whole.format.order]))
        axes = np.argsort(whole.format.order).tolist()
        data += f".transpose({axes})" * (axes != sorted(axes))
    else:
        # Fill is listed too, since a fibre may hold nothing else.
        coords, numbers = entries(whole._replace(values=np.arange(1, len(whole.values) + 1)))
        coords = [column.astype(whole.index_type) for column in coords]
        data = _coordinates(whole.values[numbers - 1], coords, whole.shape)
    view = f"[{', '.join(map(_slice, packed.view, packed.shape))}]" if packed.view else ""
    return f"tensor({data}, {packed.format!r}){view}"


def _spelled(value):
    """Source for an argument, with its dtypes, its order of entries and its duplicates."""
    if isinstance(value, np.ndarray):
        return _array(value)
    if isinstance(value, ns.Tensor):
        return _tensor(value.packed)
    if not sp.issparse(value):
        return repr(value)
    if value.format == "coo":
        return _coordinates(value.data, value.coords, value.shape)
    parts = (value.offsets,) if value.format == "dia" else (value.indices, value.indptr)
    arrays = ", ".join(map(_array, (value.data, *parts)))
    return f"sp.{value.format}_array(({arrays}), shape={value.shape})"
