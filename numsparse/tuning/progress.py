"""A progress bar for notebooks and terminals. It erases itself, and is silent in a log."""

import contextlib
import html
import sys
from collections.abc import Callable, Iterator

_WIDTH = 20


@contextlib.contextmanager
def progress_bar(steps: int, wanted: bool = True) -> Iterator[Callable[[int, str], None]]:
    """A function that shows how many steps are done, and what runs now."""
    ipython, handle = sys.modules.get("IPython"), None
    if wanted and ipython and hasattr(ipython.get_ipython(), "kernel"):
        handle = ipython.display.display({"text/html": ""}, raw=True, display_id=True)

    def replace(markup: str, line: str, end: str) -> None:
        if handle:
            handle.update({"text/html": markup}, raw=True)
        elif wanted and sys.stderr and sys.stderr.isatty():
            print(f"\r{line:79.79}", end=end, file=sys.stderr, flush=True)

    def show(done: int, text: str) -> None:
        markup = f'<progress value="{done}" max="{steps}"></progress> {html.escape(text)}'
        replace(markup, f"[{'#' * (_WIDTH * done // steps):{_WIDTH}}] {done}/{steps} {text}", "")

    try:
        yield show
    finally:
        replace("", "", "\r")
