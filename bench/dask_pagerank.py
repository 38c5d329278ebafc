"""PageRank on a generated graph that is several times larger than the memory of the cluster's workers.

    python -m bench.dask_pagerank

No block of the graph is kept: each pass makes it again from its seed, as a real job would read it from disk.
"""

from __future__ import annotations

import argparse
import sys

import dask.array as da
import numpy as np
import scipy.sparse as sp
from dask.utils import format_bytes, parse_bytes
from distributed import Client, LocalCluster, wait

import numsparse as ns
from bench.measure import check, seconds_once
from bench.publish import DOCS, machine, markdown_table, publish
from numsparse import CSR, Dense, sparse_kernel

i, j = ns.indices("i j")
DAMPING = 0.85
BYTES_PER_LINK = 12  # a float64 weight and an int32 column
BLOCK_BYTES = 32 * 2**20


@sparse_kernel
def weight_out(A: CSR[i, j]) -> Dense[i]:
    return A


@sparse_kernel
def pagerank_step(A: CSR[i, j], rank: Dense[i], weight: Dense[i], damping: float) -> Dense[j]:
    return damping * ns.sum(A * (rank / weight), over=i) + (1 - damping) / ns.size(j)


def links(side: int, degree: int, block_id: tuple[int, int]) -> sp.csr_array:
    """One square block. Each row has a link in each of `degree` bands of columns, most often near the band's start."""
    rng, band = np.random.default_rng(block_id), side // degree
    draws = rng.random((side, degree), np.float32)
    columns = np.minimum((draws * draws * band).astype(np.int32), band - 1) + np.arange(degree, dtype=np.int32) * band
    starts = np.arange(side + 1, dtype=np.int32) * degree
    return sp.csr_array((np.add(draws, 1, dtype=np.float64).ravel(), columns.ravel(), starts), shape=(side, side))


def graph(size: int, side: int) -> tuple[da.Array, int]:
    """A lazy graph of at least `size` bytes, and its number of links."""
    blocks = max(2, int(np.ceil(np.sqrt(size / BLOCK_BYTES))))
    degree = int(np.ceil(size / (blocks**2 * side * BYTES_PER_LINK)))
    chunks = ((side,) * blocks,) * 2
    return da.map_blocks(links, side, degree, chunks=chunks, meta=sp.csr_array((0, 0))), blocks**2 * side * degree


def pagerank(A: da.Array, steps: int) -> np.ndarray:
    """Each step is computed before the next is built, or Dask would hold every block for all steps."""
    weight = weight_out(A).persist()
    rank = da.full(A.shape[0], 1 / A.shape[0], chunks=A.chunks[:1])
    wait(weight)
    for _ in range(steps):
        rank = pagerank_step(A, rank, weight, DAMPING).persist()
        wait(rank)
    return rank.compute()


def check_against_scipy() -> None:
    """The same job on a small graph. It also has the workers compile their kernels, outside the clock."""
    A, _ = graph(2**18, 500)
    whole = sp.csr_array(A.compute())
    expected = np.full(A.shape[0], 1 / A.shape[0])
    for _ in range(2):
        expected = DAMPING * (expected / whole.sum(axis=1)) @ whole + (1 - DAMPING) / len(expected)
    check(pagerank(A, 2), expected, "PageRank")


def peak_resident_bytes() -> int:
    """The most memory that this process has held."""
    import resource  # not on Windows

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description="PageRank on a graph larger than the workers' memory.")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--memory", type=parse_bytes, default="768MiB", help="the limit of each worker")
    parser.add_argument("--graph", type=parse_bytes, default="6GiB", help="the size of the graph")
    parser.add_argument("--steps", type=int, default=8)
    parser.add_argument("--no-publish", action="store_true", help="leave docs/interop.md alone")
    options = parser.parse_args()
    A, count = graph(options.graph, 2**16)
    cluster = LocalCluster(
        n_workers=options.workers,
        threads_per_worker=1,
        memory_limit=options.memory,
        host="127.0.0.1",
        dashboard_address=None,
    )
    with cluster, Client(cluster) as client:
        check_against_scipy()
        workers = set(client.nthreads())
        rank, seconds = seconds_once(pagerank, A, options.steps)
        peaks = client.run(peak_resident_bytes)
    assert set(peaks) == workers, "a worker was restarted, so its peak is lost"
    np.testing.assert_allclose(rank.sum(), 1)
    figures = {
        "Nodes": f"{A.shape[0]:,}",
        "Links": f"{count:,}",
        "Graph": f"{format_bytes(count * BYTES_PER_LINK)} in {A.npartitions} blocks",
        "Memory limit": f"{options.workers} workers of {format_bytes(options.memory)}",
        "Peak of a worker": format_bytes(max(peaks.values())),
        f"Time for {options.steps} steps": f"{seconds:.1f} s",
    }
    table = markdown_table(list(figures), [list(figures.values())])
    if not options.no_publish:
        publish(DOCS / "interop.md", "measurements", f"{table}\nOn {machine(options.workers)}\n")


if __name__ == "__main__":
    main()
