"""Telling which tuned paths some calls really ran, from the lines that Python executed under their hosts."""

import contextlib
import linecache
import re
import sys
from unittest import mock

from numsparse.calls import variants
from numsparse.runtime import assembly, blas, spares
from numsparse.runtime.intrinsics import workspace
from numsparse.runtime.threads import launch as threads

# Each is sought in pairs of lines that ran one after the other, so a loop counts only if its body was entered.
_ENTERED = r"\n "
LINES = {
    "whole loop in lanes": r"for \w+ in \w+\((?![^\n]*_tiled).*# \d+ lanes" + _ENTERED,
    "tiles of a known size": r"_tiled = \w+( - \d+)?\n",
    "tiles of any size": r"_tiled = .*%",
    "tile": r"_tiled, \d+\).*# \d+ lanes" + _ENTERED,
    "tail in lanes": r"_tiled < .*# the tail" + _ENTERED,
    "load of a tail of any size": r"load_lanes\(.* - \w+_tiled, \d+\)",
    "store of a tail of any size": r"store_lanes\(.* - \w+_tiled\)\n",
    "sum of a tail of any size": r"first_lanes\(.* - \w+_tiled, .*, \d+\)",
    "sum of a tail of a known size": r"first_lanes\(\w+, \d+, .*, \d+\)",
    "tail that runs on": r"# the tail runs on" + _ENTERED,
    "scalar tail": r"\(\w+_tiled, \w+\):  # the tail" + _ENTERED,
    "jam of 2": r", 2 at a time" + _ENTERED,
    "jam of 4": r", 4 at a time" + _ENTERED,
    "rest of a jam": r"_rest, .*# the rest" + _ENTERED,
    "masked jam": r"least\(\w+_rest \+",
    "fibres as one": r"all fibres as one.*" + _ENTERED,
    "block of a sum in lanes": r"if terms\w* % \d+ == 0:" + _ENTERED,
    "block of rows": r"if terms\w*\[\w+\] % \d+ == 0:" + _ENTERED,
    "64-bit totals": r"out\w*_total\w*\[.*\] \+= ",
    "reading ahead": r"reading ahead" + _ENTERED,
    "merge in lanes": r"merged in lanes" + _ENTERED,
    "gallop": r"= gallop\(",
    "gallop to a table's entries": r"_until\w* = least\(",
    "fibre checked as it is opened": r"if fibre_faulty\(",
    "fibre copied at once": r"copy_indices\(",
    "pattern copied as it is checked": r"if untidy_as_copied\(",
    "rounds": r"in rounds of \d.*" + _ENTERED,
    "lookup table": r"scattered for lookup" + _ENTERED,
    "cleared by chunk": r"clear\(out\w*, ",
    "cleared by the system": r"out\w* = zeros\(",
    "private copies": r"= part\(out\w*",
    "sorted workspace": r"sort_row\(",
    "workspace without a branch": r"\[choose\(first",
    "hashed workspace": r"= hash_slot\(",
    "workspace full": r"return FULL",
    "stamps used up": r"clear\(marks",
    "indices too narrow": r"raise NarrowIndexError",
    "gaps closed in place": r"_gather\(alone",
    "gap closed by two workers": r"launch\(_CLOSE_GAP",
    "gaps closed by a copy": r"keep_spare\(buffer\)",
    "spare taken": r"return spare\n",
}
TEXTBOOK_LINES = {
    "sum multiplied out": r"zero_if_finite \+= ",
    "sum not finite": r"return NOT_FINITE",
    "first place": r"if seen\w*:\n break",
    "threshold tested first": r"places\d+_crd",
}
BLAS_LINES = {
    "BLAS": r"np.matmul\(left, right",
    "blocks of terms": r"np.matmul\(lefts, rights",
    "terms cut": r"out \+= rest",
    "target halved": r"np.array_split\(out",
}
GATHER_LINES = {
    "inverse": r"= invert\(",
    "inverse by buckets": r"bucket\(",
    "first step peeled": r"_first1\w* = choose\(",
    "distinct workspace": r"row_sorted\w* = row_sorted",
}
TEAMS = {
    "threaded": lambda team: team.workers > 1,
    "watched": lambda team: team.is_watched,
    "long": lambda team: team.is_long,
}
PATHS = {"tuned": [*LINES, *TEAMS], "textbook": [*TEXTBOOK_LINES], "gathers": [*GATHER_LINES], "dense": [*BLAS_LINES]}
_RUNTIME = {module.__file__ for module in (assembly, blas, spares, workspace)}


def _indent(line):
    return len(line) - len(line.lstrip())


def _paths_in(steps):
    """In the text of a step, the second line starts with one space if it is deeper than the first."""
    texts = []
    for file, *numbers in steps:
        first, second = (linecache.getline(file, number) for number in numbers)
        texts.append(f"{first.strip()}\n{' ' * (_indent(second) > _indent(first))}{second.strip()}\n")
    text = "".join(texts)
    return {
        path
        for path, pattern in (LINES | TEXTBOOK_LINES | GATHER_LINES | BLAS_LINES).items()
        if re.search(pattern, text)
    }


@contextlib.contextmanager
def recording():
    """Give a set that holds, at the end, the paths taken by un-jitted kernels that were decorated inside."""
    reached, steps, load = set(), set(), variants.load

    def on_call(frame, event, _):
        file, before = frame.f_code.co_filename, 0
        if frame.f_code is threads.launch.__code__:
            reached.update(path for path, holds in TEAMS.items() if holds(frame.f_locals["team"]))

        def on_line(frame, event, _):
            nonlocal before
            steps.add((file, before, frame.f_lineno))
            before = frame.f_lineno
            return on_line

        return on_line if file.startswith("<numsparse") or file in _RUNTIME else None

    def traced(source):
        loaded = load(source)

        def run(*arguments):
            other = sys.gettrace()
            sys.settrace(on_call)
            try:
                return loaded.host(*arguments)
            finally:
                sys.settrace(other)

        return loaded._replace(host=run)

    with mock.patch.object(variants, "load", traced):
        yield reached
    reached |= _paths_in(steps)
