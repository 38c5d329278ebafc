"""The sections of the report. Each makes a table from some cases, and lists those that we lose."""

from __future__ import annotations

import functools
import importlib.metadata
import itertools
import shutil
import time
import warnings
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from statistics import geometric_mean

import numba
import numpy as np
import scipy.sparse as sp

import numsparse as ns
from bench import kernels, layers
from bench.cases import CASES, METHODS, PACKED
from bench.isolated import isolated
from bench.measure import OURS, SCIPY, Case, Settings, first_calls, on_threads, peak_bytes, seconds_once
from bench.operands import with_block, with_vector
from bench.peers import PEERS
from bench.programs import recording_only
from bench.publish import markdown_table, threads_text
from numsparse.storage.tensor import as_packed_view
from numsparse.tuning import chart
from numsparse.tuning.agreement import difference
from numsparse.tuning.timing import show_seconds, time_calls

CHART = "performance.svg"
_INK = "#7b848f"  # an image can't take the page's text colour, so this one suits light and dark
_EVERYDAY_PEERS = ("MKL", "GraphBLAS", "torch.sparse")
_BRIEF = 0.03  # seconds for each contender, in tables of many cases
_MOST_SLOWDOWN, _MOST_PRODUCTS, _MOST_PADDING = 1.5, 20, 1.5
_PEER_SECONDS, _AUTO_SECONDS = 30, 100
_POOR_SHARE, _MOST_GROWTH, _CLOSE = 0.5, 15, 1.2
_TOO_SLOW = 10  # a variant that takes this many times as long as the default plan is given up
# In seconds, for SpMV, which is the first kernel of its process, and for the others.
_STARTUP_TARGETS = {
    "Decoration": (0.02, 0.02),
    "First call, empty cache": (1.5, 4.0),
    "First call, from the disk cache": (0.3, 0.01),
}


@dataclass
class Findings:
    """Markdown for the section, for the list of losses and for the README, and the chart's SVG."""

    text: str = ""
    losses: list[str] = field(default_factory=list)
    headline: str = ""
    chart: str = ""


def _by_title(cases: list[Case]) -> dict[str, list[Case]]:
    return {title: list(own) for title, own in itertools.groupby(cases, lambda case: case.title)}


def _means(rows: Iterable[Iterable[float]]) -> list[float]:
    return [geometric_mean(column) for column in zip(*rows, strict=True)]


def _figures(ratios: Iterable[float]) -> str:
    return " / ".join(f"{ratio:.2f}" for ratio in ratios)


def _legend(counts: list[int]) -> str:
    return f"Each cell has {' / '.join(map(threads_text, counts))}."


def _kernel_name(case: Case) -> str:
    return case.ways[OURS].run.__name__


def _with_targets(cases: list[Case]) -> list[Case]:
    """The cases of the main kernels, each of which must beat SciPy."""
    return [case for case in cases if case.target and case.target > 1]


def _speedups(
    cases: list[Case], settings: Settings, statistic: str = "best", seconds: float = 0.12
) -> tuple[Findings, dict[str, list[float]]]:
    """A table of SciPy's time over ours, and each title's mean for each thread count."""
    found, means, counts = Findings(), {}, settings.thread_counts
    has_targets = any(case.target for case in cases)

    def ratios(case: Case) -> list[float]:
        calls = case.calls(settings.data)
        timings = (settings.time(case, calls, threads=count, seconds=seconds) for count in counts)
        return [getattr(own[SCIPY], statistic) / getattr(own[OURS], statistic) for own in timings]

    def row(title: str, own: list[Case]) -> list[str]:
        each, target = {settings.data.label(case.source): ratios(case) for case in own}, own[0].target
        means[title] = _means(each.values())
        name = f"{title} in float32" if own[0].section == "float32" else title
        if missed := target and means[title][-1] < target:
            found.losses.append(f"{name} misses its target.")
        for n, count in enumerate(counts):
            if slower := [label for label, figures in each.items() if figures[n] < 1]:
                where = f" on {', '.join(slower)}" if len(each) > 1 else ""
                found.losses.append(f"{name} on {threads_text(count)} is slower than {own[0].rival}{where}.")
        verdict = [f"{target:.2g}", "**no**" if missed else "yes"] if target else ["", ""] * has_targets
        detail = ", ".join(f"{label} {_figures(figures)}" for label, figures in each.items())
        return [
            title,
            *(f"{mean:.2f}" for mean in means[title]),
            *verdict,
            detail if len(each) > 1 else next(iter(each)),
        ]

    header = ["Kernel", *map(threads_text, counts), *["Target", "Met"] * has_targets, "Each matrix"]
    found.text = markdown_table(header, itertools.starmap(row, _by_title(cases).items()))
    return found, means


def race(cases: list[Case], settings: Settings) -> Findings:
    """Each kernel against SciPy and against its target."""
    found, means = _speedups(cases, settings)
    targets = {case.title: case.target for case in _with_targets(cases)}
    bars = [chart.Bar("SciPy", 1, 1, "1x", chart.GREY)]
    for title, target in targets.items():
        mean = means[title][-1]
        colour = chart.GREEN if mean >= target else chart.BLUE
        bars.append(chart.Bar(title, mean, mean, f"{mean:.1f}x (target {target:.2g})", colour))
    caption = f"Speed on {threads_text(settings.threads)}, as a multiple of SciPy's"
    rows = (
        [str(count), *(f"{means[title][n]:.1f}" for title in targets)] for n, count in enumerate(settings.thread_counts)
    )
    headline, picture = markdown_table(["Threads", *targets], rows), chart.svg_bars(bars, caption, _INK, False)
    return Findings(f"![{caption}]({CHART})\n\n{found.text}", found.losses, headline, picture)


def float32(cases: list[Case], settings: Settings) -> Findings:
    """Products in float32 against SciPy."""
    return _speedups(cases, settings)[0]


def formulas(cases: list[Case], settings: Settings) -> Findings:
    """Textbook formulas against an expert's SciPy."""
    return _speedups(cases, settings)[0]


def programs(cases: list[Case], settings: Settings) -> Findings:
    """SciPy programs under `ns.jit` against their undecorated selves."""
    found, means = _speedups(cases, settings)
    shares = []
    for case in cases:
        calls = case.calls(settings.data)
        shares.append((peak_bytes(calls[OURS]) / peak_bytes(calls[SCIPY]), case.title))
    steps, operands = 100, with_vector(sp.eye_array(10, format="csr"))
    (recording,) = time_calls([functools.partial(ns.jit(recording_only, strict=True), *operands, steps)], _BRIEF)
    speeds = zip(_means(means.values()), settings.thread_counts, strict=True)
    mean = " and ".join(f"{ratio:.1f} on {threads_text(count)}" for ratio, count in speeds)
    found.headline = f"`@ns.jit` makes {len(means)} plain SciPy programs faster by a mean factor of {mean}.\n"
    found.text += (
        f"\n{found.headline}Peak memory is {geometric_mean(share for share, _ in shares):.2f} of SciPy's in the mean, "
        f"and at most {max(shares)[0]:.2f} ({max(shares)[1]}). "
        f"Recording an operation takes {show_seconds(recording.best / (4 * steps))}.\n"
    )
    return found


def training(cases: list[Case], settings: Settings) -> Findings:
    """Forward and backward passes of graph layers against the fastest of torch's own ways."""
    import torch  # only this section needs it

    found = Findings()

    def against_torch(case: Case) -> tuple[str, float, str]:
        label = settings.data.label(case.source)
        ours, theirs = layers.steps(layers.LAYERS[case.title], case.operands(settings.data.load(case.source)))
        for name, step in theirs.items():
            if wrong := difference(ours(), step()):
                raise RuntimeError(f"{case.title} on {label} differs from torch's {name}: {wrong}")
        own, *others = (timing.best for timing in time_calls([ours, *theirs.values()], settings.seconds(0.3)))
        best, way = min(zip(others, theirs, strict=True))
        if best < own:
            found.losses.append(f"{case.title} on {label} is faster with torch's `{way}`.")
        return label, best / own, way

    def row(title: str, own: list[Case]) -> list[str]:
        labels, ratios, ways = zip(*map(against_torch, own), strict=True)
        each = ", ".join(f"{label} {ratio:.2f}" for label, ratio in zip(labels, ratios, strict=True))
        return [title, f"{geometric_mean(ratios):.2f}", ", ".join(f"`{way}`" for way in dict.fromkeys(ways)), each]

    torch.set_num_threads(settings.threads)
    header = ["Layer", threads_text(settings.threads), "Torch's fastest way", "Each graph"]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support")
        found.text = markdown_table(header, itertools.starmap(row, _by_title(cases).items()))
    found.text += f"\nTorch is version {torch.__version__}.\n"
    return found


def contention(cases: list[Case], settings: Settings) -> Findings:
    """SpMV beside threaded BLAS and beside a busy process."""
    return _speedups(cases, settings, "median", seconds=0.4)[0]


def solvers(cases: list[Case], settings: Settings) -> Findings:
    """SciPy's solvers on a Tensor against the same on its own array, and a solver's parts against SciPy and pyamg."""
    whole, _ = _speedups([case for case in cases if case.section == "operators"], settings, "median", seconds=0.2)
    parts, _ = _speedups([case for case in cases if case.section == "solvers"], settings)
    has_pyamg = any(case.rival == "pyamg" for case in cases)
    note = f"is version {importlib.metadata.version('pyamg')}" if has_pyamg else "is not installed, and was skipped"
    return Findings(f"{whole.text}\n{parts.text}\npyamg {note}.\n", whole.losses + parts.losses)


def time_alone(
    contender: str, numbers: list[int], settings: Settings, counts: list[int], seconds: float
) -> Iterator[list[float]]:
    """One contender's seconds on some of `CASES`, for each count of threads; none where it has no way."""

    def best(case: Case, count: int) -> Iterator[float]:
        if way := case.ways.get(contender) or PEERS[contender].ways(count).get(case.title):
            case = replace(case, ways={contender: way, SCIPY: case.ways[SCIPY]})
            yield settings.time(case, case.calls(settings.data), contender, threads=count, seconds=seconds)[
                contender
            ].best

    for case in (CASES[number] for number in numbers):
        yield [found for count in counts for found in best(case, count)]


def _in_own_process(
    contender: str, cases: list[Case], settings: Settings, counts: list[int], each: float = 0.12
) -> dict[Case, list[float] | str]:
    """Each case's seconds, or why it failed. After a failure, a new process goes on with the next kernel."""
    results: dict[Case, list[float] | str] = {}
    while left := [case for case in cases if case not in results]:
        print(f"timing {contender}", flush=True)
        numbers, limits = [*map(CASES.index, left)], {"threads": settings.threads, "step_limit": _PEER_SECONDS}
        seconds, failure = isolated(time_alone, contender, numbers, settings, counts, each, **limits)
        results |= zip(left, seconds, strict=False)
        results |= {case: failure for case in left[len(seconds) :] if case.title == left[len(seconds)].title}
    return results


class _Rivals:
    """The times of those of some libraries that are installed, and the notes that go under their table."""

    def __init__(self, names: Iterable[str], measure: Callable[[str], dict[Case, list[float] | str]]) -> None:
        versions = {name: PEERS[name].versions() for name in names}
        self.seconds = {name: measure(name) for name, version in versions.items() if version}
        self.notes = [f"Versions: {'; '.join(filter(None, versions.values())) or 'none'}."]
        self.notes += [f"{name} is not installed, and was skipped." for name in versions if not versions[name]]

    def means(self, name: str, cases: list[Case]) -> list[float] | str:
        """The mean seconds by thread count, or else the text for the cell."""
        results = [self.seconds[name][case] for case in cases]
        if isinstance(results[-1], str):
            self.notes.append(f"{name} failed on {cases[0].title} ({results[-1]}).")
            return "failed"
        return _means(results) or ""


def peers(cases: list[Case], settings: Settings) -> Findings:
    """numsparse against other libraries, each in a process of its own."""
    cases = [case for case in cases if _kernel_name(case) not in ("mttkrp", "conv") and case.source != "10x10"]
    measure = functools.partial(_in_own_process, cases=cases, settings=settings, counts=[settings.threads])
    ours = measure(OURS)
    if failures := {result for result in ours.values() if isinstance(result, str)}:
        raise RuntimeError(f"numsparse failed: {'; '.join(failures)}")
    rivals, losses = _Rivals(PEERS, measure), {}

    def cell(title: str, own: list[Case], name: str) -> str:
        if isinstance(seconds := rivals.means(name, own), str):
            return seconds
        if (ratio := seconds[0] / _means(map(ours.get, own))[0]) < 1:
            losses.setdefault(title, []).append(name)
        return f"{ratio:.2f}"

    groups = _by_title(cases)
    rows = ([title, *(cell(title, own, name) for name in rivals.seconds)] for title, own in groups.items())
    table = markdown_table(["Kernel", *rivals.seconds], rows)
    wins = f"numsparse was the fastest on {len(groups) - len(losses)} of {len(groups)} kernels"
    return Findings(
        "\n".join([table, *rivals.notes, ""]),
        [f"{title} is faster in {' and '.join(names)}." for title, names in losses.items()],
        f"Against {', '.join(rivals.seconds)}, {wins}.\n" if rivals.seconds else "",
    )


def _best_times(case: Case, settings: Settings, other: str, **more: Callable[[], object]) -> list[float]:
    """Our seconds by thread count, and then those of an `other` call that takes turns with ours."""
    calls = case.calls(settings.data) | more
    timings = [settings.time(case, calls, OURS, other, threads=n, seconds=_BRIEF) for n in settings.thread_counts]
    return [own[name].best for name in (OURS, other) for own in timings]


def _mean_ratios(times: Iterable[list[float]]) -> list[float]:
    """From `_best_times` of some cases, the other call's time over ours, by thread count."""
    ours, others = np.reshape(_means(times), (2, -1))
    return list(others / ours)


def everyday(cases: list[Case], settings: Settings) -> Findings:
    """Single operations against SciPy, beside MKL, GraphBLAS and torch."""
    counts, losses, speedups = settings.thread_counts, [], {}
    rivals = _Rivals(_EVERYDAY_PEERS, lambda name: _in_own_process(name, cases, settings, counts, _BRIEF))

    def row(title: str, own: list[Case]) -> list[str]:
        times = [_best_times(case, settings, SCIPY) for case in own]
        ours, scipy_seconds = _mean_ratios(times), _means(times)[len(counts) :]
        speedups[title], cells, faster = ours, [], {"SciPy": [1.0] * len(counts)}
        for name in rivals.seconds:
            if not isinstance(seconds := rivals.means(name, own), str):
                faster[name] = np.divide(scipy_seconds, seconds)
            cells.append(_figures(faster[name]) if name in faster else seconds)
        wins = {name: list(itertools.compress(counts, np.greater(theirs, ours))) for name, theirs in faster.items()}
        if winners := [name + f" on {threads_text(won[0])}" * (won != counts) for name, won in wins.items() if won]:
            losses.append(f"{title} is faster in {', and in '.join(winners)}.")
        return [title, _figures(ours), *cells]

    groups = _by_title(cases)
    table = markdown_table(["Operation", OURS, *rivals.seconds], itertools.starmap(row, groups.items()))
    plain = [own for title, own in speedups.items() if title != PACKED]
    summary = f"The mean of the {len(plain)} everyday operations on SciPy's own arrays:"
    for count, mean, column in zip(counts, _means(plain), zip(*plain, strict=True), strict=True):
        summary += f"\n{mean:.2f} times SciPy's speed on {threads_text(count)}, "
        summary += f"with {sum(ratio < 1 for ratio in column)} slower than SciPy{';.'[count == counts[-1]]}"
    return Findings("\n".join([table, _legend(counts), summary, *rivals.notes, ""]), losses, f"{summary}\n")


def semirings(cases: list[Case], settings: Settings) -> Findings:
    """Products in other semirings and dtypes against their float sum."""
    losses, sums = [], {"SpMV": (kernels.spmv, with_vector), "SpMM": (kernels.spmm, with_block)}
    sums = {product: (ns.sparse_kernel(function), operands) for product, (function, operands) in sums.items()}

    def times(case: Case) -> list[float]:
        kernel, operands = sums[case.title.split()[0]]
        plain = functools.partial(kernel, *operands(settings.data.load(case.source)))
        plain()  # compiles
        return _best_times(case, settings, "plain", plain=plain)

    def row(title: str, own: list[Case]) -> list[str]:
        slowdowns = [1 / ratio for ratio in _mean_ratios(map(times, own))]
        if max(slowdowns) > _MOST_SLOWDOWN:
            losses.append(f"{title} takes over {_MOST_SLOWDOWN} times as long as its float sum.")
        return [title, *(f"{slowdown:.2f}" for slowdown in slowdowns)]

    header = ["Kernel", *map(threads_text, settings.thread_counts)]
    return Findings(markdown_table(header, itertools.starmap(row, _by_title(cases).items())), losses)


def functions(cases: list[Case], settings: Settings) -> Findings:
    """The elementary functions against NumPy's."""
    losses = []

    def row(title: str, own: list[Case]) -> list[str]:
        ratios = [_mean_ratios([_best_times(case, settings, SCIPY)]) for case in own]
        if slower := [dtype for dtype, figures in zip(header[1:], ratios, strict=True) if figures[0] < 1]:
            losses.append(f"{title} on 1 thread is slower than NumPy in {' and '.join(slower)}.")
        return [title, *map(_figures, ratios)]

    header = ["Function", "float32", "float64"]
    table = markdown_table(header, itertools.starmap(row, _by_title(cases).items()))
    return Findings(f"{table}\n{_legend(settings.thread_counts)}\n", losses)


def packing(cases: list[Case], settings: Settings) -> Findings:
    """What it costs to pack a matrix as SELL, on one thread."""
    losses = []

    def row(case: Case) -> list[str]:
        calls, label = case.calls(settings.data), settings.data.label(case.source)
        A, packed = calls[SCIPY].args[0], as_packed_view(calls[OURS].args[0], "A")
        timings = settings.time(case, calls | {"pack": lambda: ns.tensor(A, ns.SELL)}, threads=1)
        ours, theirs, seconds = (timing.best for timing in timings.values())
        growth = _bytes(*packed.arrays, packed.values) / _bytes(A)
        if seconds > _MOST_PRODUCTS * theirs:
            losses.append(f"Packing {label} as SELL costs over {_MOST_PRODUCTS} of SciPy's products.")
        if growth > _MOST_PADDING:
            losses.append(f"As SELL, {label} takes over {_MOST_PADDING} times the memory of CSR.")
        return [label, show_seconds(seconds), f"{seconds / theirs:.1f}", f"{seconds / ours:.1f}", f"{growth:.2f}"]

    header = ["Matrix", "Packing", "In SciPy's products", "In products on SELL", "Memory over CSR's"]
    return Findings(markdown_table(header, map(row, cases)), losses)


@numba.njit(nogil=True)
def _read(first: np.ndarray, second: np.ndarray) -> int:
    total = 0
    for n in range(len(first)):
        total += first[n] ^ second[n]
    return total


def _in_parts(loop: Callable[..., object], count: int, *arrays: np.ndarray) -> Callable[[], object]:
    """A loop on Python's threads. Numba's would still be spinning during the kernel's turn."""

    def call() -> object:
        with ThreadPoolExecutor(count) as pool:
            return list(pool.map(loop, *(np.array_split(array, count) for array in arrays)))

    return call


def _bytes(*values: sp.csr_array | np.ndarray) -> int:
    return sum(_bytes(v.data, v.indices, v.indptr) if sp.issparse(v) else v.nbytes for v in values)


def bandwidth(cases: list[Case], settings: Settings) -> Findings:
    """The machine's memory bandwidth, and how much of it SpMV and sum reach."""
    # Like a sum, the second loop pays for the first touch of its result.
    loops = {"SpMV": ("read two arrays", _read, 2), "Sum": ("add two arrays into a new one", np.add, 3)}
    rows, losses = [], []
    for case in cases:
        calls, (name, loop, passes) = case.calls(settings.data), loops[case.title]
        moved, entries = _bytes(*calls[OURS].args, calls[OURS]()), calls[OURS].args[0].nnz
        arrays = np.ones((2, entries), np.int64)
        loop(*arrays)  # compiles
        for count in settings.thread_counts:
            timings = settings.time(case, calls | {name: _in_parts(loop, count, *arrays)}, OURS, name, threads=count)
            reached, limit = moved / timings[OURS].best / 1e9, passes * arrays[0].nbytes / timings[name].best / 1e9
            rows.append([case.title, str(count), f"{reached:.1f}", name, f"{limit:.1f}", f"{reached / limit:.0%}"])
            if reached < _POOR_SHARE * limit:
                losses.append(f"{case.title} on {threads_text(count)} reaches under half of the memory bandwidth.")
    table = markdown_table(["Kernel", "Threads", "GB/s", "Plain loop", "Its GB/s", "Share"], rows)
    return Findings(f"{table}\nEach matrix has {entries:,} entries.\n", losses)


def scaling(cases: list[Case], settings: Settings) -> Findings:
    """Time and peak memory as the matrices grow tenfold, and tenfold again."""
    losses, before = [], {}

    def row(case: Case) -> list[str]:
        calls, cells = case.calls(settings.data), []
        entries = calls[OURS].args[0].nnz
        for count in settings.thread_counts:
            name = f"{case.title} on {threads_text(count)}"
            seconds = settings.time(case, calls, OURS, threads=count)[OURS].best
            growth, before[name] = seconds / before.get(name, np.inf), seconds
            cells.append(show_seconds(seconds) + f" ({growth:.1f}x)" * bool(growth))
            if growth > _MOST_GROWTH:
                losses.append(f"{name} grows more than {_MOST_GROWTH} times on the step to {entries:,} entries.")
        peak = peak_bytes(calls[OURS])
        return [case.title, f"{entries:,}", *cells, f"{peak / 2**20:,.1f}", f"{peak / entries:.1f}"]

    header = ["Kernel", "Entries", *map(threads_text, settings.thread_counts), "Peak, MiB", "Bytes per entry"]
    return Findings(markdown_table(header, map(row, cases)), losses)


def startup(cases: list[Case], settings: Settings) -> Findings:
    """What decoration and the first call cost, with an empty disk cache and with a full one."""
    last = [own[-1] for own in _by_title(_with_targets(cases)).values()][: 2 if settings.quick else None]
    calls = {case.title: (getattr(kernels, _kernel_name(case)), case.calls(settings.data)[OURS].args) for case in last}

    def in_new_process(cache: str, *titles: str) -> list[tuple[float, float]]:
        folder = settings.data.scratch / cache
        setting = {"threads": settings.threads, "environment": {"NUMSPARSE_CACHE_DIR": str(folder)}}
        found, failure = isolated(first_calls, *map(calls.get, titles), **setting)
        if failure:
            raise RuntimeError(f"the first calls of {', '.join(titles)} failed: {failure}")
        if cache != "all":
            shutil.copytree(folder, folder.with_name("all"), dirs_exist_ok=True)
        return found

    cold = [in_new_process(title, title)[0] for title in calls]
    warm = in_new_process("all", *calls)
    figures = {title: (*first, own[1]) for title, first, own in zip(calls, cold, warm, strict=True)}
    losses = []
    for n, (column, (of_spmv, of_others)) in enumerate(_STARTUP_TARGETS.items()):
        if late := [title for title, own in figures.items() if own[n] > (of_spmv if title == "SpMV" else of_others)]:
            losses.append(f"{column}: over the target for {', '.join(late)}.")
    rows = ([title, *map(show_seconds, own)] for title, own in figures.items())
    targets = ["Target for SpMV; for the others", *("; ".join(map(show_seconds, t)) for t in _STARTUP_TARGETS.values())]
    return Findings(markdown_table(["Kernel", *_STARTUP_TARGETS], [*rows, targets]), losses)


def _against_other_plans(case: Case, settings: Settings) -> tuple[float, str, int]:
    """The default plan's time over the best, the best plan's label, and how many plans were timed."""
    call = case.calls(settings.data)[OURS]
    kernel, lists = call.func, {"parallel": ["auto", "none"]} if settings.quick else {}
    variant, _, sizes = kernel.variant_for(*call.args)
    predicted = sum(variant.work(sizes)) * 1e-9
    with on_threads(settings.threads):
        call()
        limit = _TOO_SLOW * max(predicted, seconds_once(call)[1], 1e-3)
        found = ns.compare(
            kernel, *call.args, seconds=settings.seconds(0.04), time_limit=limit, progress=False, **lists
        )
    if not found.agree:
        raise RuntimeError(f"on {case.source}, {found}")
    default = next(row for row in found.rows if row["kernel"] and row["kernel"].options == kernel.options)
    plans = sum(bool(row["agrees"]) and not row["same_as"] for row in found.rows)
    return default["seconds"] / found.winner["seconds"], found.winner["label"], plans


def auto(cases: list[Case], settings: Settings) -> Findings:
    """The default plan against the best that `compare` finds."""
    groups, deadline = _by_title(_with_targets(cases)), time.monotonic() + _AUTO_SECONDS
    # Each kernel gets one matrix before any gets a second, so that running out of time leaves none out.
    order = [case for turn in itertools.zip_longest(*map(reversed, groups.values())) for case in turn if case]
    slowdowns, most_plans, losses = {}, {}, []
    for case in itertools.takewhile(lambda _: time.monotonic() < deadline, order):
        label, (slowdown, winner, plans) = settings.data.label(case.source), _against_other_plans(case, settings)
        slowdowns.setdefault(case.title, {})[label] = slowdown
        most_plans[case.title] = max(plans, most_plans.get(case.title, 0))
        if slowdown > _CLOSE:
            losses.append(f"{case.title} on {label}: `{winner}` beats `auto`.")
    rows = (
        [title, str(most_plans[title]), ", ".join(f"{label} {slowdown:.2f}" for label, slowdown in own.items())]
        for title, own in slowdowns.items()
    )
    table = markdown_table(["Kernel", "Plans timed", "Time of `auto` over the best"], rows)
    done = sum(map(len, slowdowns.values()))
    summary = f"`auto` is within 20% of the best in {done - len(losses)} of {done} cases; the target is 90%."
    if done < len(order):
        summary += f" The section's {_AUTO_SECONDS} s left out {len(order) - done} more."
    return Findings(f"{table}\n{summary}\n", losses)


def jobs(cases: list[Case], settings: Settings) -> Findings:
    """Time and peak memory beside SciPy."""

    def row(case: Case) -> list[str]:
        calls = case.calls(settings.data)
        ours, theirs = (timing.best * 1e3 for timing in settings.time(case, calls, seconds=0.5).values())
        figures = ours, theirs, theirs / ours, *(peak_bytes(call) / 2**20 for call in calls.values())
        return [case.title, settings.data.label(case.source), *(f"{figure:.2f}" for figure in figures)]

    header = ["Job", "Data", "numsparse, ms", "SciPy, ms", "Speed-up", "numsparse, MiB", "SciPy, MiB"]
    return Findings(markdown_table(header, map(row, cases)))


def convolution(cases: list[Case], settings: Settings) -> Findings:
    """The methods for affine subscripts beside scipy.ndimage."""

    def row(case: Case) -> list[str]:
        timings = settings.time(case, case.calls(settings.data), seconds=0.2)
        chosen, *forced, theirs = (timing.best * 1e3 for timing in timings.values())
        figures = chosen, *forced, theirs, chosen / min(forced), theirs / chosen
        return [settings.data.label(case.source), case.title, *(f"{figure:.2f}" for figure in figures)]

    header = ["Image", "Result", *(f"{name}, ms" for name in (*METHODS, "ndimage")), "auto / best", "ndimage / auto"]
    return Findings(markdown_table(header, map(row, cases)))
