"""`compare`: run a kernel's variants on one call, check them against each other, and time them."""

import contextlib
import functools
import inspect
import math
import numbers
import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import cast

import scipy.sparse as sp

from numsparse.calls.caller import naming
from numsparse.calls.variants import Signature
from numsparse.errors import EfficiencyWarning, KernelError
from numsparse.formats.format import Format, Host
from numsparse.kernel import Kernel, Values
from numsparse.lazy.function import Jitted
from numsparse.runtime.threads.count import setting, thread_count
from numsparse.storage.tensor import as_packed_view, format_for, tensor
from numsparse.tuning import choices
from numsparse.tuning.agreement import difference
from numsparse.tuning.comparison import Comparison, Row
from numsparse.tuning.progress import progress_bar
from numsparse.tuning.timing import show_seconds, time_calls


def checked_call(kernel: Kernel, args: Values, kwargs: Mapping[str, object] | None) -> dict[str, object]:
    """A call's arguments by name, with `sizes`. A mistake in them is the user's to see, not a variant's failure."""
    if not isinstance(kernel, Kernel):
        raise TypeError(f"the first argument must be a kernel made by @sparse_kernel, not {kernel!r:.60}")
    values, sizes, out = kernel.split_call(args, kwargs or {})
    if out is not None:
        raise TypeError("each variant runs many times, and needs a result of its own; leave out= out")
    named = {parameter.name: value for parameter, value in zip(kernel.program.parameters, values, strict=True)}
    return named | {"sizes": sizes} if sizes else named


def _held_as(value: object, format: Format) -> object:
    """An operand in another format. A SciPy array stays one where it can, so that every variant checks its input."""
    held = as_packed_view(value, "the argument")
    wanted = format_for(value, held, format)
    if wanted.layout == held.format.layout:
        return value
    converted = tensor(value, wanted)
    if wanted.host is Host.NUMPY:
        return converted.toarray()
    return converted.to_scipy() if sp.issparse(value) and wanted.host is not Host.TENSOR else converted


def _blank_row(options: dict[str, object], label: str) -> Row:
    return {
        "options": options, "label": label, "kernel": None, "loop_order": (),
        "seconds": math.inf, "median": math.inf, "upper": math.inf, "compile_seconds": math.nan,
        "agrees": None, "same_as": None, "note": "",
    }  # fmt: skip


def _baseline_call(baseline: object, args: Sequence[object], kwargs: Mapping[str, object]) -> Callable[[], object]:
    """The baseline takes the kernel's arguments, only its positional ones, or none."""
    if not callable(baseline):
        raise TypeError(f"baseline takes a function, such as lambda A, x: A @ x, not {baseline!r:.60}")
    for positional, named in ((args, kwargs), (args, {}), ((), {})):
        with contextlib.suppress(TypeError, ValueError):
            inspect.signature(baseline).bind(*positional, **named)
            return functools.partial(baseline, *positional, **named)
    return functools.partial(baseline, *args)


class _Trials:
    """The variants of one comparison, each run once. `runnable` holds the rows to time, with their calls."""

    def __init__(self, kernel: Kernel, values: dict[str, object], time_limit: float) -> None:
        self.kernel, self.values, self.time_limit = kernel, values, time_limit
        self.held_as = functools.cache(lambda name, format: _held_as(values[name], format))
        self.plans: dict[tuple[str, Signature], Row] = {}
        self.twins: list[tuple[Row, Row]] = []
        self.runnable: list[tuple[Row, Callable[[], object]]] = []
        self.expected: object = None

    def add(self, options: dict[str, object]) -> Row:
        row = _blank_row(options, choices.label(options))
        try:
            self._try(row)
        except TimeoutError:
            row["note"] = f"stopped: it ran for longer than time_limit={self.time_limit:g}"
        except Exception as error:
            reason = error.message if isinstance(error, KernelError) else f"{type(error).__name__}: {error}"
            row["note"] = "failed: " + reason.strip().split("\n")[0]
        return row

    def _try(self, row: Row) -> None:
        formats = cast(Mapping[str, Format], row["options"].get("formats", {}))
        values = self.values | {name: self.held_as(name, format) for name, format in formats.items()}
        started = time.perf_counter()
        kernel = row["kernel"] = self.kernel.with_options(**row["options"])
        variant, _, sizes = kernel.variant_for(**values)
        row["loop_order"] = variant.plan.loop_order
        first = self.plans.setdefault((variant.source.text, variant.signature), row)
        expected_seconds = sum(variant.work(sizes)) * 1e-9
        if first is not row:
            row["same_as"] = first["label"]
            self.twins.append((row, first))
        elif expected_seconds > self.time_limit:
            row["note"] = f"skipped: would take about {show_seconds(expected_seconds)}; time_limit={self.time_limit:g}"
        else:
            args = [values.pop(p.name) for p in kernel.program.parameters if not p.keyword_only]
            call = functools.partial(kernel, *args, **values)
            with setting("seconds_left", self.time_limit):
                result = call()
            row["compile_seconds"] = time.perf_counter() - started
            self.admit(row, call, result)

    def admit(self, row: Row, call: Callable[[], object], result: object) -> None:
        """Check a first result, and line its call up for timing."""
        found = difference(result, self.expected) if self.runnable else None
        row["agrees"] = not found
        row["note"] = f'differs from "{self.runnable[0][0]["label"]}": {found}' if found else ""
        self.expected = self.expected if self.runnable else result
        self.runnable.append((row, call))

    def time(self, seconds: float) -> None:
        timings = time_calls([call for _, call in self.runnable], seconds)
        for (row, _), timing in zip(self.runnable, timings, strict=True):
            row["seconds"], row["median"], row["upper"] = timing
            row["compile_seconds"] -= min(timing.best, row["compile_seconds"])
        for row, first in self.twins:
            for key in ("seconds", "median", "upper", "compile_seconds", "agrees", "note"):
                row[key] = first[key]


def _compare_jitted(
    function: Jitted,
    args: Values,
    kwargs: Mapping[str, object],
    baseline: Callable[..., object] | None,
    seconds: float,
) -> Comparison:
    # Each side gets its own arguments, as the function may write to them.
    ours, theirs = (function.copied(args, kwargs) for _ in range(2))
    calls: list[Callable[[], object]] = [
        functools.partial(Jitted(function.function, function.strict), *ours[0], **ours[1]),
        _baseline_call(baseline or function.function, *theirs),
    ]
    row, plain = _blank_row({}, "ns.jit"), _blank_row({}, "baseline" if baseline else "undecorated")
    started = time.perf_counter()
    result = calls[0]()
    first_call = time.perf_counter() - started
    found = difference(result, calls[1]())
    for own, timing in zip((row, plain), time_calls(calls, seconds), strict=True):
        own["seconds"], own["median"], own["upper"] = timing
    row["compile_seconds"] = max(first_call - row["seconds"], 0)
    row["agrees"], plain["agrees"] = not found, True
    if found:
        row["note"] = f'differs from "{plain["label"]}": {found}'
        warnings.warn(f"{function.__name__}: ns.jit {row['note']}", RuntimeWarning, stacklevel=3)
    return Comparison(function.__name__, [row], plain, thread_count())


def compare(
    kernel: Kernel | Jitted,
    /,
    *args: object,
    kwargs: Mapping[str, object] | None = None,
    baseline: Callable[..., object] | None = None,
    seconds: float = 0.1,
    time_limit: float = 5.0,
    progress: bool = True,
    **lists: object,
) -> Comparison:
    """Time `kernel(*args, **kwargs)` with each combination of the listed option values, and check that all agree.

    With no lists it tries a sensible set. `formats={"A": [CSR, CSC]}` converts outside the clock. `baseline` is a
    function of the same arguments to time beside the variants. Each plan is timed for about `seconds`; one whose call
    would take longer than `time_limit` seconds, or that fails, gets a row that says so.

    A function under `@jit` is timed beside its undecorated self, on copies of the arguments.
    """
    for name, number in (("seconds", seconds), ("time_limit", time_limit)):
        if not (isinstance(number, numbers.Real) and number > 0) or (name == "seconds" and math.isinf(number)):
            raise ValueError(f"{name} must be a positive number of seconds, not {number!r}")
    if isinstance(kernel, Jitted):
        if lists:
            raise TypeError(f"a function under @ns.jit has no options to compare, but {', '.join(lists)} is given")
        return _compare_jitted(kernel, args, kwargs or {}, baseline, seconds)
    values = checked_call(kernel, args, kwargs)
    combinations = choices.listed(kernel, lists) if lists else choices.sensible(kernel)
    baseline_call = None if baseline is None else _baseline_call(baseline, args, kwargs or {})
    with naming(kernel.__name__):
        kernel.variant_for(**values)[1].checked()
    trials, rows, baseline_row = _Trials(kernel, values, time_limit), [], None
    # Poor variants are tried on purpose, and their rows say what they cost.
    quiet = warnings.catch_warnings(action="ignore", category=EfficiencyWarning)
    with quiet, progress_bar(len(combinations) + 1, progress) as show:
        for done, options in enumerate(combinations):
            show(done, f"compiling {choices.label(options)}")
            rows.append(trials.add(options))
        show(len(combinations), "timing")
        if baseline_call and trials.runnable:
            baseline_row = _blank_row({}, "baseline")
            trials.admit(baseline_row, baseline_call, baseline_call())
        trials.time(seconds)
    for row, _ in trials.runnable:
        if not row["agrees"]:
            warnings.warn(f"{kernel.__name__}: {row['label']} {row['note']}", RuntimeWarning, stacklevel=2)
    return Comparison(kernel.__name__, rows, baseline_row, thread_count())
