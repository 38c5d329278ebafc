"""Time and peak memory of the jobs in docs/recipes.md, beside the usual SciPy way.

python -m bench.jobs [--data FOLDER] [JOB ...]
"""

import argparse
import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse as sp

import numsparse as ns
from bench import jobs_fused, jobs_scipy
from bench.data import Data
from bench.jobs_measure import assert_agree, best_seconds, markdown_table, peak_bytes, publish

PASSES = 3
COUNTS, WORDS, FACTS = "matrices/kos", "matrices/cora_features", "tensors/fb15k-237"
SOCIAL, WEB, SYSTEM = "matrices/email-Enron", "matrices/cnr-2000", "matrices/cage11"
# Generated data has nothing like these two files, so others of about their size serve.
SUBSTITUTES = {COUNTS: "matrices/bcsstk16", WORDS: "images/retina_edges"}


def _dense(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).uniform(0.1, 1, shape)


def _undirected(A: Any) -> tuple[Any]:
    lower = sp.tril(A + A.T, -1, format="csr")
    return ((lower + lower.T).astype(bool).astype(float),)


def _from_hub(A: Any) -> tuple[Any, int]:
    weighted = A.copy()
    weighted.data = _dense(A.nnz)
    return weighted, int(np.diff(A.indptr).argmax())


def _three_blocks(A: Any) -> tuple[Any, ...]:
    return A, *_dense(3, A.shape[0], 32)


def _with_prolongation(A: Any) -> tuple[Any, Any]:
    """Linear interpolation from every other unknown."""
    size = A.shape[0]
    return A, sp.diags_array([0.5, 1, 0.5], offsets=[-1, 0, 1], shape=(size, size), format="csr")[
        :, ::2
    ].sorted_indices()


def _with_factors(T: Any) -> tuple[Any, ...]:
    return T, *(_dense(size, 32) for size in T.shape)


def _kept_values(S: Any) -> np.ndarray:
    """Each row's values in order: SciPy's way breaks ties between columns arbitrarily."""
    return S.data[np.lexsort((S.data, S.tocoo().row))]


@dataclass(frozen=True)
class Job:
    name: str
    data: str
    arguments: Callable[[Any], tuple[Any, ...]]
    comparable: Callable[[Any], Any] = lambda result: result
    held_as: ns.Format | None = None  # our side gets the first argument as a Tensor, made outside the clock

    def contenders(self, folder: Path | None) -> dict[str, Callable[[], Any]]:
        """Both ways, ready to call, after a check that they agree."""
        source = self.data if folder else SUBSTITUTES.get(self.data, self.data)
        first, *rest = self.arguments(Data(folder).load(source))
        ours = first if self.held_as is None else ns.tensor(first, self.held_as)
        calls = {
            "numsparse": functools.partial(getattr(jobs_fused, self.name), ours, *rest),
            "scipy": functools.partial(getattr(jobs_scipy, self.name), first, *rest),
        }
        assert_agree(*(self.comparable(call()) for call in calls.values()), self.name)
        return calls


JOBS = {
    job.name: job
    for job in [
        Job("als_step", COUNTS, lambda R: (R, _dense(R.shape[1], 16), 0.1)),
        Job("attention", SOCIAL, _three_blocks),
        Job("pagerank", WEB, lambda A: (A, 0.85, 10)),
        Job("bfs", SOCIAL, _from_hub, held_as=ns.CSR),
        Job("shortest_paths", SOCIAL, _from_hub, held_as=ns.CSR),
        Job("triangles", SOCIAL, _undirected),
        Job("clustering", SOCIAL, _undirected),
        Job("cosine_top", WORDS, lambda X: (X, 10), _kept_values),
        Job("jaccard_top", WORDS, lambda X: (X, 10), _kept_values),
        Job("bm25", COUNTS, lambda F: (F, 1.2, 0.75)),
        Job("variance", COUNTS, lambda X: (X,)),
        Job("log_normalise", COUNTS, lambda X: (X, 1e4)),
        Job("mttkrp", FACTS, _with_factors, held_as=ns.CSF),
        Job("galerkin", SYSTEM, _with_prolongation),
        Job("cg_step", SYSTEM, lambda A: (A, *_dense(3, A.shape[0]))),
        Job("kl_nmf_step", COUNTS, _with_factors),
        Job("l1_distances", COUNTS, lambda X: (X[:200], X[200:400])),
    ]
}


def measure(jobs: list[Job], folder: Path | None) -> Iterator[list[str]]:
    """A row for each job. A slow spell of a shared machine can outlast one job's turn, so all are timed in passes."""
    contenders = [job.contenders(folder) for job in jobs]
    passes = [[list(best_seconds(calls, budget=1.0).values()) for calls in contenders] for _ in range(PASSES)]
    for job, calls, (ours, theirs) in zip(jobs, contenders, np.min(passes, axis=0), strict=True):
        peaks = (f"{peak_bytes(call) / 2**20:.2f}" for call in calls.values())
        data = Path(job.data).name if folder else "generated"
        yield [job.name, data, f"{ours * 1e3:.2f}", f"{theirs * 1e3:.2f}", f"{theirs / ours:.2f}", *peaks]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", type=Path, help="a folder with matrices/ and tensors/; without it, data is generated")
    parser.add_argument(
        "jobs", nargs="*", metavar="JOB", help=f"some of {', '.join(JOBS)}; the page then stays as it is"
    )
    options = parser.parse_args()
    if unknown := [name for name in options.jobs if name not in JOBS]:
        parser.error(f"no such job: {', '.join(unknown)}; there are {', '.join(JOBS)}")
    if options.data and not options.data.is_dir():
        parser.error(f"{options.data} is not a folder")
    header = ["Job", "Data", "numsparse, ms", "SciPy, ms", "Speed-up", "numsparse, MiB", "SciPy, MiB"]
    table = markdown_table(header, measure([JOBS[name] for name in options.jobs or JOBS], options.data))
    if options.data and not options.jobs:
        publish("recipes.md", table)


if __name__ == "__main__":
    main()
