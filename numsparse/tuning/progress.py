"""A progress bar for notebooks and terminals. It erases itself, and is silent in a log."""

from __future__ import annotations

import contextlib
import html
import sys
from collections.abc import Callable, Iterator

_WIDTH = 20


@contextlib.contextmanager
def progress_bar(steps: int, wanted: bool = True) -> Iterator[Callable[[int, str], None]]:
    """A function that shows how many steps are done, and what runs now."""
    ipython = sys.modules.get("IPython")
    if wanted and ipython and hasattr(ipython.get_ipython(), "kernel"):
        handle = ipython.display.display({"text/html": ""}, raw=True, display_id=True)

        def show_html(done: int, text: str) -> None:
            bar = f'<progress value="{done}" max="{steps}"></progress> {html.escape(text)}'
            handle.update({"text/html": bar}, raw=True)

        try:
            yield show_html
        finally:
            handle.update({"text/html": ""}, raw=True)
    elif wanted and sys.stderr and sys.stderr.isatty():

        def show_text(done: int, text: str) -> None:
            line = f"[{'#' * (_WIDTH * done // steps):{_WIDTH}}] {done}/{steps} {text}"
            print(f"\r{line:79.79}", end="", file=sys.stderr, flush=True)

        try:
            yield show_text
        finally:
            print(f"\r{'':79}\r", end="", file=sys.stderr, flush=True)
    else:
        yield lambda done, text: None
