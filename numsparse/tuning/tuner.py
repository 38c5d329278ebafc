"""`tune`: the fastest variant for such data, found once."""

import hashlib
import platform
from collections.abc import Mapping
from typing import Any

from numsparse.kernel import Kernel
from numsparse.runtime.threads.count import thread_count
from numsparse.tuning import choices, winners
from numsparse.tuning.comparing import checked_call, compare
from numsparse.version import __version__

_NOISE = 1.03  # the first variant tried stays unless another is faster by more than this


def _rounded(count: int) -> int:
    """The middle of the power-of-two range that a count lies in."""
    return 3 << count.bit_length() >> 2


def _key(kernel: Kernel, call: Mapping[str, object], candidates: list[str]) -> str:
    """A name for the question that `tune` answers; the same in every process."""
    variant, arguments, sizes = kernel.variant_for(**call)
    # The source says all that the traced program means, and holds no address, file name or line number.
    program = kernel.source, [own.fingerprint for own in variant.source.module.functions]
    rough_sizes = sorted((name, _rounded(size)) for name, size in sizes.items())
    entries = [_rounded(len(tensor.values)) for tensor in arguments.tensors.values()]
    data = variant.signature, arguments.converted, rough_sizes, entries
    setting = __version__, platform.machine(), thread_count()
    return hashlib.sha256(repr((program, kernel.options, candidates, data, setting)).encode()).hexdigest()[:40]


def tune(
    kernel: Kernel,
    /,
    *args: object,
    kwargs: Mapping[str, object] | None = None,
    refresh: bool = False,
    seconds: float = 0.1,
    time_limit: float = 5.0,
    progress: bool = True,
    **lists: Any,
) -> Kernel:
    """The fastest variant of `kernel` for arguments like these, found by `compare` and remembered on disk.

    It is found again for other formats, dtypes or thread counts, for sizes that differ about twofold, and on `refresh`.
    """
    values = checked_call(kernel, args, kwargs)
    combinations = choices.listed(kernel, lists) if lists else choices.sensible(kernel)
    labels = [choices.label(options) for options in combinations]
    key = _key(kernel, values, labels)
    known = None if refresh else winners.recall(key)
    if known in labels:
        return kernel.with_options(**combinations[labels.index(known)])
    found = compare(kernel, *args, kwargs=kwargs, seconds=seconds, time_limit=time_limit, progress=progress, **lists)
    first = next(row for row in found.rows if row["label"] == labels[0])
    winner = first if first["agrees"] and first["seconds"] <= _NOISE * found.winner["seconds"] else found.winner
    winners.remember(key, kernel.__name__, winner["label"], winner["seconds"])
    return winner["kernel"] or kernel
