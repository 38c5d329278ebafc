"""Each kernel against SciPy and against its target."""

from __future__ import annotations

from collections.abc import Iterator
from statistics import geometric_mean

from bench.contests import CONTESTS, Contest
from bench.jobs_measure import markdown_table
from bench.report.section import Section, Settings, on_threads, threads_text
from numsparse.tuning import chart
from numsparse.tuning.agreement import difference
from numsparse.tuning.timing import time_calls

CHART = "performance.svg"
_INK = "#7b848f"  # an image can't take the page's text colour, so this one suits light and dark


def _speedups(contest: Contest, source: str, settings: Settings) -> dict[int, float]:
    """SciPy's time over ours, for each thread count."""
    operands = contest.operands(settings.data.load(source))
    ours, theirs = contest.numsparse(*operands), contest.scipy(*operands)
    expected, found = contest.digest(theirs()), {}
    for count in settings.thread_counts:
        with on_threads(count):
            if wrong := difference(contest.digest(ours()), expected):
                raise RuntimeError(f"{contest.title} on {source} differs from SciPy: {wrong}")
            own, other = time_calls([ours, theirs], settings.seconds)
        found[count] = other.best / own.best
    return found


def measure(settings: Settings) -> Section:
    losses, bars, counts, most = [], [], settings.thread_counts, settings.threads

    def rows() -> Iterator[list[str]]:
        for contest in (contest for contest in CONTESTS.values() if contest.target):
            each = {settings.data.label(name): _speedups(contest, name, settings) for name in settings.sources(contest)}
            means = {count: geometric_mean(own[count] for own in each.values()) for count in counts}
            met, target = means[most] >= contest.target, f"{contest.target:.2g}"
            if not met:
                losses.append(f"{contest.title} reaches {means[most]:.2f} times SciPy's speed; the target is {target}.")
            for count in counts:
                if slower := [f"{label} ({own[count]:.2f})" for label, own in each.items() if own[count] < 1]:
                    losses.append(
                        f"{contest.title} on {threads_text(count)} is slower than SciPy on {', '.join(slower)}."
                    )
            caption = f"{means[most]:.1f}x (target {target})"
            bars.append(chart.Bar(contest.title, means[most], means[most], caption, chart.GREEN if met else chart.BLUE))
            detail = ", ".join(f"{label} {own[most]:.1f}" for label, own in each.items())
            yield [
                contest.title,
                *(f"{mean:.2f}" for mean in means.values()),
                target,
                "yes" if met else "**no**",
                detail,
            ]

    header = ["Kernel", *map(threads_text, counts), "Target", "Met", f"Each, on {threads_text(most)}"]
    table, title = markdown_table(header, rows()), f"Speed on {threads_text(most)}, as a multiple of SciPy's"
    picture = chart.svg_bars([chart.Bar("SciPy", 1, 1, "1x", chart.GREY), *bars], title, _INK, cut_outliers=False)
    return Section(f"![{title}]({CHART})\n\n{table}", losses, {CHART: picture})
