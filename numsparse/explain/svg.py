"""A few SVG shapes. Text takes the page's colour, and nothing has an id, so drawings can share a page."""

import math
from collections.abc import Iterable
from html import escape

from numsparse.explain.style import GREY, MONO

CHARACTER = 6.7  # the width of one character of a label
Position = tuple[float, float]


def drawing(width: float, height: float, description: str, shapes: Iterable[str]) -> str:
    return (
        f'<svg width="{width:.0f}" height="{height:.0f}" viewBox="0 0 {width:.0f} {height:.0f}" role="img" '
        f'aria-label="{escape(description)}" font-family="{MONO}" font-size="11" fill="currentColor">'
        f"{''.join(shapes)}</svg>"
    )


def shortened(words: str, most: int) -> str:
    return words if len(words) <= most else words[: most - 3] + "..."


def label(x: float, y: float, words: str, anchor: str = "middle", bold: bool = False) -> str:
    """Text whose middle is at height `y`."""
    weight = ' font-weight="700"' if bold else ""
    return f'<text x="{x:.1f}" y="{y + 4:.1f}" text-anchor="{anchor}"{weight}>{escape(words)}</text>'


def box(x: float, y: float, width: float, height: float, colour: str, radius: float = 5, tint: float = 0.14) -> str:
    return (
        f'<rect x="{x:.1f}" y="{y:.1f}" width="{width:.1f}" height="{height:.1f}" rx="{radius}" fill="{colour}" '
        f'fill-opacity="{tint}" stroke="{colour}"/>'
    )


def arrow(start: Position, end: Position, via: Position | None = None, colour: str = GREY, dashed: bool = False) -> str:
    """A straight arrow, or one that bends towards `via`."""
    via = via or start
    heading = math.atan2(end[1] - via[1], end[0] - via[0])
    barbs = [(end[0] - 7 * math.cos(heading + turn), end[1] - 7 * math.sin(heading + turn)) for turn in (-0.4, 0.4)]
    first, middle, tip, left, right = (f"{x:.1f} {y:.1f}" for x, y in (start, via, end, *barbs))
    dashes = ' stroke-dasharray="4 3"' if dashed else ""
    return (
        f'<path d="M{first}Q{middle} {tip}" fill="none" stroke="{colour}" stroke-width="1.3"{dashes}/>'
        f'<path d="M{tip}L{left}L{right}z" fill="{colour}"/>'
    )
