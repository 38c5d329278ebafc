"""Matrices of which a file stores one triangle."""

from dataclasses import dataclass

import numpy as np

from numsparse.io.entries import Entries
from numsparse.io.source import Lines

GENERAL, SYMMETRIC, SKEW, HERMITIAN = SYMMETRIES = ("general", "symmetric", "skew-symmetric", "hermitian")


@dataclass
class Triangle:
    """The half that one file lists. Its first entry off the diagonal tells whether that is the lower one."""

    symmetry: str
    is_lower: bool | None = None

    def check(self, block: Lines, entries: Entries) -> None:
        """Refuse the entries that have no clear mirror image."""
        if self.symmetry == SKEW and entries.values.dtype == np.int64:
            lowest = entries.values == np.iinfo(np.int64).min
            _refuse_any(block, lowest, "the negative of this value does not fit int64")
        if not len(entries.coords):
            return
        rows, columns = entries.coords
        lower, upper = rows > columns, rows < columns
        if self.is_lower is None and (lower | upper).any():
            self.is_lower = bool(lower[(lower | upper).argmax()])
        _refuse_any(
            block,
            upper if self.is_lower else lower,
            f"a {self.symmetry} file lists one triangle, but this one has entries on both sides of the diagonal; "
            "if it lists the whole matrix, say 'general' in the banner",
        )

    def mirror_entries(self, entries: Entries) -> Entries:
        off_diagonal = entries.coords[0] != entries.coords[1]
        return Entries(
            np.concatenate([entries.coords, entries.coords.compress(off_diagonal, axis=1)[::-1]], axis=1),
            np.concatenate([entries.values, self._mirrored(entries.values[off_diagonal])]),
        )

    def packed_length(self, size: int) -> int:
        return size * (size - 1 if self.symmetry == SKEW else size + 1) // 2

    def mirror_packed(self, packed: np.ndarray, size: int) -> np.ndarray:
        """The full matrix from its lower triangle, listed column by column."""
        matrix = np.zeros((size, size), packed.dtype)
        upper = np.tri(size, k=-1 if self.symmetry == SKEW else 0, dtype=bool).T
        matrix[upper] = self._mirrored(packed)
        # Second, so that the diagonal stays as written.
        matrix.T[upper] = packed
        return matrix

    def _mirrored(self, values: np.ndarray) -> np.ndarray:
        return -values if self.symmetry == SKEW else values.conj() if self.symmetry == HERMITIAN else values


def _refuse_any(block: Lines, wrong: np.ndarray, problem: str) -> None:
    if wrong.any():
        raise block.line_of_entry(int(wrong.argmax())).error(problem)
