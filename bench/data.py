"""The benchmarks' operands: files in a data folder, or generated stand-ins of like size and kind."""

from __future__ import annotations

import functools
import gzip
import zlib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.io
import scipy.sparse as sp

import numsparse as ns

SUFFIXES = (".mtx.gz", ".mtx", ".tns.gz", ".tns")

# For each file, its stand-in: the shape, the number of entries, and where they lie.
STAND_INS = {
    "matrices/cnr-2000": ((325_000, 325_000), 3_200_000, "skewed"),
    "matrices/pkustk02": ((11_000, 11_000), 810_000, "banded"),
    "matrices/cage11": ((39_000, 39_000), 560_000, "banded"),
    "matrices/email-Enron": ((37_000, 37_000), 370_000, "skewed"),
    "matrices/usroads": ((129_000, 129_000), 330_000, "banded"),
    "matrices/OPF_6000": ((30_000, 30_000), 270_000, "uniform"),
    "matrices/bcsstk16": ((4_900, 4_900), 290_000, "banded"),
    "matrices/kos": ((3_400, 6_900), 350_000, "uniform"),
    "matrices/cora_features": ((2_700, 1_400), 49_000, "uniform"),
    "tensors/fb15k-237": ((14_500, 237, 14_500), 270_000, "skewed"),
    "tensors/wn18rr": ((41_000, 11, 41_000), 87_000, "uniform"),
    "images/retina_edges": ((1_400, 1_400), 100_000, "uniform"),
    "images/autzen_lidar": ((590, 280, 58), 100_000, "uniform"),
}


def stand_in(name: str, shrink: int = 1) -> sp.coo_array:
    """A seeded random tensor in place of a file, with `shrink` times fewer rows and entries."""
    full_shape, count, kind = STAND_INS[name]
    shape = [max(size // shrink, min(size, 200)) for size in full_shape]
    count, rng = count // shrink, np.random.default_rng(zlib.crc32(name.encode()))
    coords = [(size * rng.random(count) ** (2 if kind == "skewed" else 1)).astype(np.int32) for size in shape]
    if kind == "banded":
        reach = 3 * count // shape[0]
        coords[1] = (coords[0] + rng.integers(-reach, reach + 1, count, dtype=np.int32)) % shape[1]
    return sp.coo_array((rng.random(count) + 0.5, tuple(coords)), shape=shape)


def banded(entries: int, per_row: int = 20, seed: int = 0) -> sp.csr_array:
    """A square matrix of any size, built without a sort. Two seeds share half of their entries."""
    rows, rng = entries // per_row, np.random.default_rng(seed)
    columns = rng.integers(0, 2, (rows, per_row), dtype=np.int32)
    columns += 8 * np.arange(per_row, dtype=np.int32)
    columns += np.minimum(np.arange(rows, dtype=np.int32), rows - 8 * per_row)[:, None]
    starts = np.arange(rows + 1, dtype=np.int32) * per_row
    return sp.csr_array((rng.random(columns.size), columns.ravel(), starts), shape=(rows, rows))


@dataclass(frozen=True)
class Data:
    """Operands by name. Files are written to `scratch`, and `side` is that of the random images."""

    folder: Path | None
    scratch: Path
    shrink: int = 1
    side: int = 1000

    def path_of(self, name: str) -> Path:
        for path in (self.folder / f"{name}{suffix}" for suffix in SUFFIXES):
            if path.is_file():
                return path
        raise FileNotFoundError(f"{self.folder} has no {name} with one of the suffixes {', '.join(SUFFIXES)}")

    def label(self, name: str) -> str:
        short = name.rpartition("/")[2]
        return f"like {short}" if self.folder is None and name in STAND_INS else short

    def load(self, name: str) -> sp.csr_array | sp.coo_array | np.ndarray | Path:
        """A float64 tensor in CSR or, past two axes, COO; the numbers of a grid's nodes; or the path of a file."""
        match name.split("/"):
            case ["10x10"]:
                return sp.random_array((10, 10), density=0.3, format="csr", rng=0)
            case ["banded", entries]:
                return banded(int(entries) // self.shrink**2)
            case ["sweep", fullness]:
                density = float(fullness.removesuffix("% full")) / 100
                return sp.random_array((self.side, self.side), density=density, format="csr", rng=0)
            case ["grids", sides]:
                shape = [int(side) // self.shrink for side in sides.split("x")]
                return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
            case ["files", file]:
                return self._file(file)
        return self._tensor(name)

    @functools.cache  # noqa: B019  (a run has one of these)
    def _tensor(self, name: str) -> sp.csr_array | sp.coo_array:
        found = (ns.read(self.path_of(name)) if self.folder else stand_in(name, self.shrink)).astype(float)
        found = found.tocsr() if found.ndim == 2 else found
        found.sum_duplicates()
        found.eliminate_zeros()
        return found

    @functools.cache  # noqa: B019
    def _file(self, name: str) -> Path:
        """A Matrix Market file of a million random entries, such as `integer.mtx.gz`."""
        path, field, size = self.scratch / name, name.partition(".")[0], 100_000 // self.shrink
        if path.suffix == ".gz":
            path.write_bytes(gzip.compress(self._file(path.stem).read_bytes(), compresslevel=6))
        else:
            matrix = sp.random_array((size, size), density=10 / size, format="csr", rng=0).tocoo()
            scipy.io.mmwrite(path, matrix if field == "real" else (matrix * 1000).astype(int), field=field)
        return path
