"""numsparse and other libraries against SciPy, each in a process of its own."""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator
from statistics import geometric_mean
from typing import Any

from bench.contests import CONTESTS
from bench.isolated import isolated
from bench.jobs_measure import markdown_table
from bench.peers import CONTENDERS
from bench.report.section import Section, Settings
from numsparse.tuning.agreement import difference
from numsparse.tuning.timing import time_calls

_CONTESTED = ("spmv", "spmm", "sddmm", "add", "multiply", "spgemm", "triangles", "topk")
_CASE_LIMIT = 30
Case = tuple[str, str]


def time_cases(contender: str, cases: list[Case], settings: Settings) -> Iterator[Any]:
    """First None, to say that the library loads. Then each case's seconds and digest, or None if it has no way."""
    ways = CONTENDERS[contender].ways(settings.threads)
    yield None
    for name, source in cases:
        if name not in ways:
            yield None
            continue
        contest, way = CONTESTS[name], ways[name]
        call = functools.partial(way.run, *map(way.convert, contest.operands(settings.data.load(source))))
        digest = contest.digest(way.unpack(call()))
        yield time_calls([call], settings.seconds, rounds=3)[0].best, digest


def _results(contender: str, cases: list[Case], settings: Settings) -> tuple[dict[Case, Any], dict[str, str]]:
    """The measured cases, and why kernels failed. After a failure, a new process goes on with the next kernel."""
    results, failures = {}, {}
    while cases:
        print(f"timing {contender}", file=sys.stderr, flush=True)
        found, failure = isolated(
            time_cases, contender, cases, settings, threads=settings.threads, step_limit=_CASE_LIMIT
        )
        if not found:
            return results, failures | {name: f"it does not load: {failure}" for name, _ in cases}
        results |= {case: own for case, own in zip(cases, found[1:], strict=False) if own}
        cases = cases[len(found) - 1 :]
        if cases:
            name, source = cases[0]
            failures[name] = f"{settings.data.label(source)}: {failure}"
            cases = [case for case in cases if case[0] != name]
    return results, failures


def measure(settings: Settings) -> Section:
    cases = [(name, source) for name in _CONTESTED for source in settings.sources(CONTESTS[name])]
    for _, source in cases:
        settings.data.load(source)
    versions = {name: peer.versions() for name, peer in CONTENDERS.items()}
    measured = {name: _results(name, cases, settings) for name in CONTENDERS if versions[name]}
    reference, broken = measured.pop("SciPy")
    if broken:
        raise RuntimeError(f"SciPy failed: {broken}")
    rows, notes, losses = [], [], []
    for name in _CONTESTED:
        own, title = [case for case in cases if case[0] == name], CONTESTS[name].title
        speedups, cells = {}, dict.fromkeys(measured, "")
        for contender, (results, failures) in measured.items():
            wrong = (difference(results[case][1], reference[case][1]) for case in own if case in results)
            if failure := failures.get(name) or next(filter(None, wrong), None):
                cells[contender] = "failed"
                (losses if contender == "numsparse" else notes).append(f"{contender} failed on {title} ({failure}).")
            elif own[0] in results:
                speedups[contender] = geometric_mean(reference[case][0] / results[case][0] for case in own)
        best = max(speedups.values(), default=0)
        cells |= {who: f"**{ratio:.2f}**" if ratio == best else f"{ratio:.2f}" for who, ratio in speedups.items()}
        rows.append([title, *cells.values()])
        ours = speedups.get("numsparse", best)
        losses += [
            f"{title}: {who} is {ratio / ours:.2f} times as fast." for who, ratio in speedups.items() if ratio > ours
        ]
    notes.append(f"Versions: {'; '.join(versions[name] for name in measured if name != 'numsparse') or 'none'}.")
    notes += [f"{name} is not installed, and was skipped." for name, version in versions.items() if not version]
    return Section(markdown_table(["Kernel", *measured], rows) + "\n" + "\n".join(notes) + "\n", losses)
