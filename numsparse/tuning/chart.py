"""Horizontal bar charts, as SVG or through matplotlib."""

from __future__ import annotations

import html
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# Mid tones, which stand out from both white and black.
BLUE, GREEN, GREY, RED = "#4c8bd9", "#2fa36b", "#8c939d", "#dc5b57"
_ROW, _LETTER, _SPAN, _FONT = 22, 7.3, 340, "font:12px ui-monospace,Menlo,Consolas,monospace"
_OUTLIER = 30  # a bar this many times the shortest is cut, so that the others can still be told apart


class Bar(NamedTuple):
    """A bar of length `value`, with a whisker from its end to `reach`."""

    label: str
    value: float
    reach: float
    caption: str
    colour: str = BLUE


def _longest(bars: Sequence[Bar], cut_outliers: bool) -> float:
    limit = _OUTLIER * min(bar.value for bar in bars) if cut_outliers else float("inf")
    kept = max(min(bar.reach, 2 * bar.value) for bar in bars if bar.value <= limit)
    return max(kept, min(max(bar.value for bar in bars), 2 * kept))


def svg_bars(bars: Sequence[Bar], title: str, ink: str = "currentColor", cut_outliers: bool = True) -> str:
    """A chart whose text has the colour `ink`; by default that of the page around it."""
    left = round(_LETTER * max(len(bar.label) for bar in bars)) + 10
    width = left + _SPAN + round(_LETTER * max(len(bar.caption) for bar in bars)) + 12
    height, longest, parts = _ROW * len(bars) + 4, _longest(bars, cut_outliers), []
    for number, bar in enumerate(bars):
        middle = _ROW * number + _ROW // 2 + 2
        end, reach = (left + _SPAN * min(value / longest, 1) for value in (bar.value, bar.reach))
        parts.append(f'<text x="{left - 8}" y="{middle + 4}" text-anchor="end">{html.escape(bar.label)}</text>')
        if bar.value > longest:
            arrow = f"M{left} {middle - 7}H{end - 10:.1f}l10 7l-10 7H{left}z"
            parts.append(f'<path d="{arrow}" fill="{bar.colour}" opacity="0.6"/>')
        else:
            size = f'width="{max(end - left, 1):.1f}" height="14"'
            parts.append(f'<rect x="{left}" y="{middle - 7}" {size} rx="2" fill="{bar.colour}"/>')
        if reach > end:
            parts.append(f'<path d="M{end:.1f} {middle}H{reach:.1f}m0 -4v8" stroke="{ink}" fill="none"/>')
        parts.append(f'<text x="{reach + 6:.1f}" y="{middle + 4}">{html.escape(bar.caption)}</text>')
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" role="img" width="{width}" height="{height}" '
        f'viewBox="0 0 {width} {height}" fill="{ink}" style="max-width:100%;height:auto;{_FONT}">'
        f"<title>{html.escape(title)}</title>{''.join(parts)}</svg>"
    )


def draw_bars(axes: Axes, bars: Sequence[Bar]) -> None:
    """The same chart on matplotlib axes, with a logarithmic scale if the bars differ widely."""
    labels, values, _, captions, colours = zip(*bars, strict=True)
    whiskers = [[0.0] * len(bars), [bar.reach - bar.value for bar in bars]]
    drawn = axes.barh(range(len(bars)), values, xerr=whiskers, color=colours, ecolor=GREY, capsize=3)
    axes.bar_label(drawn, captions, padding=4)
    axes.set_yticks(range(len(bars)), labels)
    axes.invert_yaxis()
    axes.margins(x=0.2)
    if max(values) > _OUTLIER * min(values):
        axes.set_xscale("log")
