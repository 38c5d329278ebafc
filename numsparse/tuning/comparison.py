"""`Comparison`: what `compare` found, as rows, text, HTML, a data frame or a plot."""

from __future__ import annotations

import html
import importlib
import math
from types import ModuleType
from typing import TYPE_CHECKING, TypedDict

from numsparse.kernel import Kernel
from numsparse.tuning import chart
from numsparse.tuning.tables import html_table, text_table
from numsparse.tuning.timing import show_seconds

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from pandas import DataFrame

_ALIGNMENT = "<<>>>><"


class Row(TypedDict):
    """One variant. `Comparison` says what the keys mean."""

    options: dict[str, object]
    label: str
    kernel: Kernel | None
    loop_order: tuple[str, ...]
    seconds: float
    median: float
    upper: float
    compile_seconds: float
    agrees: bool | None
    same_as: str | None
    note: str


def _optional(module: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise ImportError(f'this needs {module.split(".")[0]}: pip install "numsparse[notebook]"') from None


class Comparison:
    """The variants of one kernel, timed on one call.

    `rows` has a dict for each combination, fastest first, and `baseline` is one more such dict, or None. The keys:

    - "options", and their "label"; the "kernel" with those options; its "loop_order" for this call.
    - "seconds" of the best call, infinite if it did not run; "median" and "upper" (quartile) show the spread.
    - "compile_seconds": planning and compiling, or loading from the disk cache.
    - "agrees": whether its result is that of the first variant that ran; None if it did not run.
    - "same_as": the label of the variant with the same plan that was timed for it, or None.
    - "note": why it did not run, or how it differs.
    """

    def __init__(self, name: str, rows: list[Row], baseline: Row | None, threads: int) -> None:
        self.name, self.baseline, self.threads = name, baseline, threads
        self.rows = sorted(rows, key=lambda row: (row["seconds"], row["same_as"] is not None))

    @property
    def winner(self) -> Row:
        """The fastest row whose result agrees."""
        for row in self.rows:
            if row["agrees"]:
                return row
        raise RuntimeError(f"no variant of {self.name} ran; {self.rows[0]['label']}: {self.rows[0]['note']}")

    @property
    def best(self) -> Kernel:
        """The fastest kernel."""
        kernel = self.winner["kernel"]
        assert kernel, "it ran"
        return kernel

    @property
    def agree(self) -> bool:
        """Whether all that ran, the baseline too, gave the same result."""
        return all(row["agrees"] is not False for row in self._with_baseline())

    def _with_baseline(self) -> list[Row]:
        return [*self.rows, self.baseline] if self.baseline else self.rows

    def _summary(self) -> str:
        timed = sum(row["agrees"] is not None and not row["same_as"] for row in self.rows)
        counts = ((len(self.rows), "variant"), (timed, "plan"), (self.threads, "thread"))
        variants, plans, threads = (f"{count} {noun}{'s' * (count != 1)}" for count, noun in counts)
        verdict = "none ran" if not timed else "all results agree" if self.agree else "THE RESULTS DIFFER"
        return f"{self.name}: {variants}, {plans} timed, up to {threads}; {verdict}"

    def _cells(self) -> list[list[str]]:
        against = (self.baseline or self.rows[0])["seconds"]
        cells = [["variant", "loops", "best", "median", "speed-up" if self.baseline else "slowdown", "compile", "note"]]
        for row in self._with_baseline():
            seconds = row["seconds"]
            ratio = against / seconds if self.baseline else seconds / against
            times = [show_seconds(seconds), show_seconds(row["median"]), f"{ratio:,.2f}x" * math.isfinite(seconds)]
            note = "; ".join(filter(None, (row["same_as"] and f'same plan as "{row["same_as"]}"', row["note"])))
            compiling = "" if row["same_as"] else show_seconds(row["compile_seconds"])
            cells.append([row["label"], " ".join(row["loop_order"]), *times, compiling, note])
        return cells

    def _bars(self) -> list[chart.Bar]:
        bars: list[chart.Bar] = []
        for row in self._with_baseline():
            if row["agrees"] is not None and not row["same_as"]:
                twins = sum(other["same_as"] == row["label"] for other in self.rows)
                own = chart.GREY if row is self.baseline else chart.GREEN if row is self.winner else chart.BLUE
                label, colour = row["label"] + (f" (+{twins})" if twins else ""), own if row["agrees"] else chart.RED
                bars.append(chart.Bar(label, row["seconds"], row["upper"], show_seconds(row["seconds"]), colour))
        return bars

    def __repr__(self) -> str:
        return f"{self._summary()}\n{text_table(self._cells(), _ALIGNMENT)}"

    def _repr_html_(self) -> str:
        bars = self._bars()
        legend = "Bars: best call. Whiskers: upper quartile. (+n): more variants with this plan. Arrows: cut short."
        parts = [f"<p><b>{html.escape(self._summary())}</b></p>", html_table(self._cells(), _ALIGNMENT)]
        if bars:
            parts[1:1] = chart.svg_bars(bars, "Time of one call"), f'<p style="opacity:0.7;font-size:85%">{legend}</p>'
        return f"<div>{''.join(parts)}</div>"

    def to_pandas(self) -> DataFrame:
        """`rows` as a data frame, indexed by label, with a column for each option that was set."""
        left_out = ("options", "kernel", "label")
        names = {key: key for key in self.rows[0] if key not in left_out} | {"loop_order": "loops"}
        records = [row["options"] | {names[k]: cell for k, cell in row.items() if k in names} for row in self.rows]
        return _optional("pandas").DataFrame(records, index=[row["label"] for row in self.rows])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw the bar chart with matplotlib, on `ax` or a new figure, and return the axes."""
        self.winner  # noqa: B018  (raises if there is nothing to draw)
        bars = self._bars()
        if ax is None:
            _, ax = _optional("matplotlib.pyplot").subplots(figsize=(8, 1.2 + 0.3 * len(bars)), layout="constrained")
        chart.draw_bars(ax, bars)
        ax.set(title=self.name, xlabel="seconds per call (best, and upper quartile)")
        return ax
