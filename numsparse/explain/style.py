"""The style sheet and syntax colours. They are translucent or mixed with the page's text colour, to suit any theme."""

import html
import keyword
import re

BLUE, ORANGE, GREY = "#3b82f6", "#e8790c", "#888888"
MONO = "ui-monospace,SFMono-Regular,Menlo,Consolas,'DejaVu Sans Mono',monospace"

_RULES = {
    "": "font:13px/1.5 system-ui,sans-serif;max-width:980px;box-sizing:border-box;margin:4px 0;padding:12px 16px;"
    "border:1px solid #8885;border-radius:8px;text-align:left",
    ".title": f"font:600 15px {MONO};overflow-wrap:anywhere",
    ".heading": "font-weight:600;font-size:14px;margin:16px 0 6px;padding-top:10px;border-top:1px solid #8884",
    ".note": "opacity:.75;margin:4px 0",
    ".facts": "display:grid;grid-template-columns:max-content minmax(0,1fr);gap:3px 18px;margin:8px 0",
    ".label": "opacity:.7",
    ".scroll": "overflow-x:auto;max-width:100%",
    "table.grid": "border-collapse:collapse;table-layout:auto;margin:8px 0;font-size:13px;color:inherit;border:0",
    "table.grid tbody tr.row": "background:none",
    "table.grid tr.row>*": "padding:3px 20px 3px 0;text-align:left;vertical-align:baseline;max-width:none;border:0;"
    "border-bottom:1px solid #8883",
    "table.grid tr.row>th": "font-weight:400;opacity:.7;white-space:nowrap",
    "table.grid tr.row>.number": "text-align:right;white-space:nowrap;font-variant-numeric:tabular-nums",
    "table.grid tr.row>.key": f"font-family:{MONO};font-size:12px;white-space:pre",
    ".figures": "display:flex;flex-wrap:wrap;gap:10px;margin:10px 0",
    ".figure": "display:flex;flex-direction:column;gap:4px;padding:6px 10px;border-radius:6px;background:#8881;"
    "max-width:100%;box-sizing:border-box",
    ".figure .scroll": "margin:auto",
    ".caption": "font-size:12px;opacity:.75;min-width:100%;width:0",
    "svg": "display:block;max-width:none",
    "div.code": f"font:12px/1.45 {MONO};white-space:pre;overflow:auto;max-height:520px;margin:6px 0;padding:8px 10px;"
    "border-radius:6px;background:#8881",
    "div.code.wrap": "white-space:pre-wrap",
    "summary": "cursor:pointer;margin:4px 0;display:list-item",
    ".keyword": "color:color-mix(in srgb,#a855f7 75%,currentColor);font-weight:600",
    ".call": f"color:color-mix(in srgb,{BLUE} 75%,currentColor)",
    ".literal": f"color:color-mix(in srgb,{ORANGE} 75%,currentColor)",
    ".comment": "color:color-mix(in srgb,#22a05a 70%,currentColor);font-style:italic",
}
_SHEET = "".join(f"div.numsparse {selector}{{{rule}}}" for selector, rule in _RULES.items())

# A pattern and not `tokenize`, because a formula that was cut short is not valid Python.
_TOKENS = re.compile(
    r"(?P<comment>#.*)"
    r"|(?P<literal>\"[^\"\n]*\"|(?<!\w)'[^'\n]*'|\b\d[\w.]*|\b(?:True|False|None)\b)"
    rf"|(?P<keyword>\b(?:{'|'.join(keyword.kwlist)})\b)"
    r"|(?P<call>\b\w+(?=\())"
    r"|[<>&]"
)


def _coloured(token: re.Match[str]) -> str:
    text = html.escape(token[0], quote=False)
    return f'<span class="{token.lastgroup}">{text}</span>' if token.lastgroup else text


def highlight(code: str) -> str:
    """Code as escaped HTML, with a class on each token that has a colour."""
    return _TOKENS.sub(_coloured, code)


def framed(content: str) -> str:
    """HTML in a styled box. MathJax is told to skip it, as a name can hold a dollar sign."""
    return f'<div class="numsparse tex2jax_ignore mathjax_ignore"><style>{_SHEET}</style>{content}</div>'
