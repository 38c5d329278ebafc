"""Rows of text cells as a table."""

import html
from collections.abc import Sequence

Cells = Sequence[Sequence[str]]


def text_table(cells: Cells, alignment: str) -> str:
    """The first row is the heading. `alignment` has a "<" or ">" for each column."""
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    rows = [cells[0], ["-" * width for width in widths], *cells[1:]]
    return "\n".join(
        "  ".join(f"{cell:{side}{width}}" for cell, side, width in zip(row, alignment, widths, strict=True)).rstrip()
        for row in rows
    )


def html_table(cells: Cells, alignment: str) -> str:
    """The same table in HTML. It sets no colours, so it follows the page's theme."""

    def row_of(row: Sequence[str], tag: str) -> str:
        sides = ("left" if side == "<" else "right;white-space:nowrap" for side in alignment)
        parts = (
            f'<{tag} style="padding:2px 10px;text-align:{side}">{html.escape(cell)}</{tag}>'
            for cell, side in zip(row, sides, strict=True)
        )
        return f"<tr>{''.join(parts)}</tr>"

    body = "".join(row_of(row, "td") for row in cells[1:])
    return f"<table><thead>{row_of(cells[0], 'th')}</thead><tbody>{body}</tbody></table>"
