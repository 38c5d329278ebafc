"""A call of a jitted function from plain code."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from numsparse.errors import warn_inefficient
from numsparse.lazy import rules  # noqa: F401  (fills the tables)
from numsparse.lazy.evaluation import Log
from numsparse.lazy.hooks import entered
from numsparse.lazy.kinds import Value
from numsparse.lazy.outside import wants_float_errors
from numsparse.lazy.recording import Recording, current, real
from numsparse.lazy.rewriting import IS_SUPPORTED


def run(
    function: Callable[..., Value],
    package: str,
    args: Sequence[Value],
    kwargs: Mapping[str, Value],
    strict: bool,
    log: Log | None,
) -> Value:
    if not IS_SUPPORTED:
        warn_inefficient(f"ns.jit can't read this version of Python, so {function.__name__} runs as it is written")
        return function(*args, **kwargs)
    outer = getattr(current, "recording", None)
    recording = current.recording = Recording(package, strict, log)
    recording.is_stopped = wants_float_errors(np.geterr().values())
    try:
        return real(entered(function, args, kwargs)())
    finally:
        current.recording = outer  # type: ignore[assignment]
