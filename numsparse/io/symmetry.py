"""Matrices of which a file stores one triangle."""

from __future__ import annotations

import numpy as np

from numsparse.io.entries import Entries
from numsparse.io.source import Block, ByteSource

GENERAL, SYMMETRIC, SKEW, HERMITIAN = SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")


class TriangleCheck:
    """Refuses, block by block, the entries that have no clear mirror image."""

    def __init__(self, source: ByteSource, symmetry: str) -> None:
        self._source = source
        self._symmetry = symmetry
        self._stores_lower: bool | None = None

    def __call__(self, block: Block, entries: Entries) -> None:
        if self._symmetry == SKEW and entries.values.dtype == np.int64:
            lowest = entries.values == np.iinfo(np.int64).min
            self._refuse_any(block, lowest, "the negative of this value does not fit int64")
        if not len(entries.coords):
            return
        rows, columns = entries.coords
        lower, upper = rows > columns, rows < columns
        if self._stores_lower is None and (lower | upper).any():
            self._stores_lower = bool(lower[(lower | upper).argmax()])
        self._refuse_any(
            block,
            upper if self._stores_lower else lower,
            f"a {self._symmetry} file lists one triangle, but this one has entries on both sides of the diagonal; "
            "if it lists the whole matrix, say 'general' in the banner",
        )

    def _refuse_any(self, block: Block, wrong: np.ndarray, problem: str) -> None:
        if wrong.any():
            raise self._source.error(block.line_of_entry(int(wrong.argmax())).number, problem)


def mirror_entries(entries: Entries, symmetry: str) -> Entries:
    off_diagonal = entries.coords[0] != entries.coords[1]
    return Entries(
        np.concatenate([entries.coords, entries.coords.compress(off_diagonal, axis=1)[::-1]], axis=1),
        np.concatenate([entries.values, _mirror_values(entries.values[off_diagonal], symmetry)]),
    )


def packed_length(size: int, symmetry: str) -> int:
    return size * (size - 1 if symmetry == SKEW else size + 1) // 2


def mirror_packed(packed: np.ndarray, size: int, symmetry: str) -> np.ndarray:
    """The full matrix from its lower triangle, listed column by column."""
    matrix = np.zeros((size, size), packed.dtype)
    upper = np.tri(size, k=-1 if symmetry == SKEW else 0, dtype=bool).T
    matrix[upper] = _mirror_values(packed, symmetry)
    # Second, so that the diagonal stays as written.
    matrix.T[upper] = packed
    return matrix


def _mirror_values(values: np.ndarray, symmetry: str) -> np.ndarray:
    return -values if symmetry == SKEW else values.conj() if symmetry == HERMITIAN else values
