"""The blocks that a report is made of. Each is made as terminal text and as HTML at once, so the two say the same."""

import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from typing import NamedTuple

from numsparse.explain.style import framed, highlight

_COLUMNS = 100
_INDENT = "  "


class Block(NamedTuple):
    text: str = ""
    html: str = ""


class Figure(NamedTuple):
    """A drawing, and the `lines` that stand for it in a terminal."""

    caption: str
    svg: str
    lines: Sequence[str] = ()


def _wrapped(text: str, lead: str = _INDENT) -> str:
    width = max(_COLUMNS, len(lead) + 40)
    return textwrap.fill(text, width, initial_indent=lead, subsequent_indent=" " * len(lead), break_on_hyphens=False)


def _div(kind: str, content: str) -> str:
    return f'<div class="{kind}">{content}</div>'


def title(words: str) -> Block:
    return Block(words, _div("title", escape(words)))


def heading(words: str) -> Block:
    return Block(f"\n{words}\n{'-' * len(words)}", _div("heading", escape(words)))


def note(words: str) -> Block:
    return Block(_wrapped(words), _div("note", escape(words)))


def formula(*lines: str) -> Block:
    """Lines of index notation."""
    return Block("\n".join(map(_wrapped, lines)), _div("code wrap", highlight("\n".join(lines))))


def listing(name: str, code: str, main: bool = False) -> Block:
    """Source that is folded away in HTML. A terminal gets it only if it is the `main` one."""
    text = f"{_INDENT}{name}:\n\n{textwrap.indent(code, _INDENT * 2)}" if main else ""
    return Block(text, f"<details><summary>{escape(name)}</summary>{_div('code', highlight(code))}</details>")


def facts(*pairs: tuple[str, str]) -> Block:
    """Labelled sentences."""
    width = max(len(label) for label, _ in pairs)
    lines = (_wrapped(words, f"{_INDENT}{label:<{width}}  ") for label, words in pairs)
    cells = (f"{_div('label', escape(label))}<div>{escape(words)}</div>" for label, words in pairs)
    return Block("\n".join(lines), _div("facts", "".join(cells)))


def table(header: Sequence[str], rows: Sequence[Sequence[str]], numbers: int = 0) -> Block:
    """The first column holds names, and the last `numbers` columns hold numbers."""
    kinds = ["words"] * (len(header) - numbers) + ["number"] * numbers
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]

    def as_line(row: Sequence[str]) -> str:
        cells = ((str.rjust if kinds[n] == "number" else str.ljust)(cell, widths[n]) for n, cell in enumerate(row))
        return (_INDENT + "   ".join(cells)).rstrip()

    def as_row(row: Sequence[str], tag: str, classes: Sequence[str]) -> str:
        cells = (f'<{tag} class="{kind}">{escape(cell)}</{tag}>' for kind, cell in zip(classes, row, strict=True))
        return f'<tr class="row">{"".join(cells)}</tr>'

    text = "\n".join(("", *map(as_line, (header, *rows)), ""))
    body = as_row(header, "th", kinds) + "".join(as_row(row, "td", ("key", *kinds[1:])) for row in rows)
    return Block(text, _div("scroll", f'<table class="grid"><tbody>{body}</tbody></table>')) if rows else Block()


def figures(*drawn: Figure) -> Block:
    """Drawings side by side."""
    parts = ((_wrapped(f.caption), *(_INDENT * 2 + line for line in f.lines)) for f in drawn if f.lines)
    boxes = (_div("figure", _div("scroll", f.svg) + _div("caption", escape(f.caption))) for f in drawn)
    return Block("\n".join(map("\n".join, parts)), _div("figures", "".join(boxes))) if drawn else Block()


def as_text(blocks: Iterable[Block]) -> str:
    return "\n".join(block.text for block in blocks if block.text).replace("\n\n\n", "\n\n").rstrip()


def as_html(blocks: Iterable[Block]) -> str:
    return framed("".join(block.html for block in blocks))
