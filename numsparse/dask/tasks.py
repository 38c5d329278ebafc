"""What runs on a worker: cutting a chunk, calling a kernel on one block, and stacking partial results."""

import functools
import pickle
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from numsparse.calls.caller import Caller
from numsparse.calls.variants import Variants
from numsparse.errors import warn_inefficient
from numsparse.formats.format import Format, Sparse
from numsparse.frontend.serial import dump_program, load_program
from numsparse.notation.expr import Number
from numsparse.notation.node import deep_stack
from numsparse.notation.program import Program
from numsparse.plan.options import Options
from numsparse.runtime.compat import SparseArray
from numsparse.runtime.threads.count import setting
from numsparse.storage.packed import dense_array, entries, pack
from numsparse.storage.tensor import Tensor, as_packed_view, tensor

Chunk: TypeAlias = np.ndarray | SparseArray | Tensor
_first_warners: dict[bytes, object] = {}  # by recipe


def recipe_for(program: Program, options: Mapping[str, object]) -> bytes:
    """A kernel as bytes, which cost no planning to send or receive."""
    return pickle.dumps((dump_program(program), options))


def _warn_once(recipe: bytes, message: str) -> None:
    """Each block has counts of its own, and so a message of its own; only the first is given."""
    claim = object()
    if _first_warners.setdefault(recipe, claim) is claim:
        try:
            warn_inefficient(message)
        except Warning:  # warnings are errors, so each such call raises
            del _first_warners[recipe]
            raise


@functools.lru_cache(maxsize=256)
def caller_from(recipe: bytes) -> Caller:
    """The kernel of a recipe, planned once in each process."""
    stored, options = pickle.loads(recipe)
    with deep_stack():
        variants = Variants(load_program(stored), Options().updated(options))
    # The user's own kernel has warned of fill already, and a stage's formats are not the user's choice.
    return Caller(variants, warned_of_fill=True, warn=functools.partial(_warn_once, recipe))


@dataclass(frozen=True, eq=False)
class BlockCall:
    """One block of one stage. It is called with the chunks; `numbers` are the scalar arguments that follow them."""

    recipe: bytes
    numbers: tuple[Number, ...]
    sizes: Mapping[str, int]
    finish: Callable[[Chunk], Chunk] | None

    def __call__(self, *chunks: object) -> Chunk:
        caller = caller_from(self.recipe)
        sizes = {name: self.sizes[name] for name in caller.variants.rules.names}
        with setting("is_serial", True):  # Dask runs one task on each core
            result = caller.call((*chunks, *self.numbers), sizes, out=None, stop=None)
        return self.finish(result) if self.finish else result


def sliceable(value: object, name: str = "a chunk") -> Chunk:
    """An operand as an ndarray, a SciPy CSR or CSC array, or a `Tensor`."""
    is_compressed = isinstance(value, SparseArray) and value.format in ("csr", "csc") and value.ndim == 2
    if is_compressed or isinstance(value, Tensor) or type(value) is np.ndarray:
        return value
    held = as_packed_view(value, name)
    return dense_array(held) if held.format.is_dense else tensor(value)


def cut(window: tuple[slice, ...], chunk: object) -> Chunk:
    """A copy of part of a chunk. Stored zeros stay stored."""
    piece = sliceable(chunk)[window]
    if isinstance(piece, Tensor):
        return tensor(piece, Sparse.of_rank(piece.ndim) if piece.format.has_fill else piece.format)
    return piece.copy() if isinstance(piece, np.ndarray) else piece


def stack(*parts: Chunk) -> Chunk:
    """Partial results along a new first axis."""
    if isinstance(parts[0], np.ndarray | np.generic):
        return np.stack(parts)
    listed = [entries(as_packed_view(part, "a partial result")) for part in parts]
    layers = np.repeat(np.arange(len(parts)), [len(values) for _, values in listed])
    coords = [np.concatenate(columns) for columns in zip(*(own for own, _ in listed), strict=True)]
    values = np.concatenate([values for _, values in listed])
    # Matrices keep their rows, as in CSR.
    format = Format("dense", *(("dense", "compressed") if len(coords) == 2 else ("compressed",) * len(coords)))
    return Tensor(pack(format, (len(parts), *parts[0].shape), [layers, *coords], values, np.int32))
