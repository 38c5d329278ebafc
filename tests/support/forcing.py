"""Sending tiny data down the paths that are tuned for large data, by wrong estimates and lowered thresholds.

Neither may change a result. The facts of a call stay true. A case's `knobs` are, each optional:

    workers      how many share even the least work
    measured     plan for the call's own numbers, as for a large call
    estimates    what the planner is told in their place; see `_misled`
    thresholds   values for the fields of `Machine` and the package's constants, by name
    huge         no dense scratch array is affordable, so workspaces are hashed
    two passes   an argmax is a max and then its lowest place
    rewritten    a sum is multiplied out, or looked up by its keys, wherever it can be
    walking      each gather along a sparse level walks that level
    lying        how the dense arguments lie in memory, where the plan gets them whatever their size
    again        call again, which takes the fast path and the spare buffers, and then with `out=`
"""

import contextlib
import dataclasses
import functools
import inspect
import itertools
import math
import re
import sys
import weakref

import numpy as np
import pytest

from numsparse.calls import size_estimates, stored_plans, widths
from numsparse.notation.expr import nodes
from numsparse.notation.folds import Fold
from numsparse.plan.estimates import Estimates
from numsparse.plan.machine import CPU
from numsparse.plan.search import search
from numsparse.plan.search.search import Search
from numsparse.runtime import assembly, spares

# The constants of a row are lowered together, to one of its settings.
THRESHOLDS = {
    "tile_bytes whole_tile_bytes any_width_bytes worth_a_batch batch_entries batch_piece batch_rows lopsided_merge": [
        (16, 16, 16, 0, 5, 8, 2, 99),
        (32, 8, 32, 0, 40, 16, 9, 99),
        (32, 40, 16, 1e30, 40, 16, 9, 99),
        (24, 16, 24, 1e30, 40, 16, 9, 99),
    ],
    "EXACT_SIZES": [(0,), (4,), (8,), (16,), (16,)],
    "tiny_fibre medium_fibre long_fibre row_in_lanes paired_fibre wide_sweep": [
        (0, 0, 0, 0, 0, 0),
        (2, 3, 4, 1e30, 0, 99),
        (0, 99, 1, 0, 0, 0),
        (99, 99, 99, 1e30, 99, 0),
    ],
    "cached_bytes cache_line entries_ahead": [(0, 16, 2)],
    "BLOCK": [(1,), (2,), (2,)],
    "flat_tile_bytes short_tile_bytes": [(32, 16), (64, 32)],
    "erratic_share repeating_fibre": [(0, 0), (9, 0), (9, 99)],
    "gallop_ratio": [(0,), (1,)],
    "guide_ratio hub_bias": [(0, 64), (1, 64), (1, 0)],
    "_WORTH_SAMPLING _PRIOR_MATCHES": [(0, 8), (0, 0.01)],
    "cleared_by_workers": [(0,), (8,)],
    "_ALWAYS_AFFORDABLE": [(0,), (-40,), (-1e30,)],
    "FIRST_HASH_CAPACITY": [(2,), (4,)],
    "_LAST_STAMP": [(1,), (3,)],
    "THREADED_WORK _CHUNK_WORK": [(0, 1), (100, 50)],
    "_WATCHED_WORK _LONG_WORK _LONG_CHUNK_WORK": [(0, 0, 1), (0, 1e30, 1e30), (50, 500, 100)],
    "FEW_WORKERS _WORTH_KEEPING _WIDE_GAP": [(0, 0, 0), (2, 4, 0), (4, 0, 1)],
    "NARROW_LIMIT": [(3,), (7,), (18,)],
    "fibre_check": [((0, 0),)],
    "quick_work": [(0,)],
    "huge_size": [(0,), (3,)],
    "_WORTH_CHECKING": [(64,)],
    "too_short_to_share": [(0,), (99,)],
    "launch worth_a_table": [(0.0, 0.0)],
    "_THOROUGH_LOOPS _PATIENT_LOOPS": [(0, 0), (5, 20)],
    "_MOST_BODIES": [({"auto": 2, "lattice": 700},)],
}
LYING = {
    "fortran": lambda array: array.copy("F"),
    "rolled": lambda array: np.moveaxis(np.moveaxis(array, 0, -1).copy(), -1, 0),
    "gaps": lambda array: np.stack([np.full_like(array, 7), array[::-1]], axis=-1)[::-1, ..., 1],
}
_KEYED = weakref.WeakSet()
_COMPILED_IN = {"_LAST_STAMP"}  # machine code would keep the lowered value, in the disk cache too
_WRONG_SIZES = [None, 1, 2, 3, 4, 8, 16, 31, 32, 33, 56, 57, 64, 112, 113, 4096, 4097, 1e5, 2**22 + 1, 2**25 + 1, 1e12]
_WRONG_FIBRES = [None, 1e-6, 0.5, 1, 1.5, 3, 4.9, 5, 12, 23, 24, 63, 64, 1e3, 1e9]


def draw_knobs(choices, often):
    """`often` is the chance of each lowered threshold, and of a second call."""
    chance, pick = choices.chance, choices.pick
    estimates = {
        "sizes": [pick(_WRONG_SIZES) for _ in range(3)],
        "fibres": [pick(_WRONG_FIBRES) for _ in range(2)],
        "untied": chance(0.2),
    }
    thresholds, lowers = {}, chance(0.85)
    for names, settings in THRESHOLDS.items():
        values = pick(settings)
        if chance(0.8 if names.startswith(("tile_bytes", "BLOCK")) else often) and lowers:
            thresholds.update(zip(names.split(), values, strict=True))
    measured = chance(0.8)
    knobs = {
        "workers": pick([None, 2, 3]),
        "measured": measured,
        "estimates": chance(0.65) and measured and estimates,
        "thresholds": thresholds,
        "huge": chance(0.15),
        "two passes": chance(0.4),
        "rewritten": chance(0.7),
        "again": chance(often),
    }
    # A second call passes plain copies as `out=`, which could give other bits.
    knobs["lying"] = not knobs["again"] and (None, None, *LYING)[len(thresholds) % 5]
    return {name: value for name, value in knobs.items() if value}


def as_lying(arguments, knobs):
    change = LYING.get(knobs.get("lying"))
    return {
        name: change(own) if change and type(own) is np.ndarray and own.ndim else own for name, own in arguments.items()
    }


def _misled(wrong, measured, facts, tensors, program):
    """A call's estimates, with the `sizes` and the lengths of `fibres` in `wrong` dealt out in turn.

    None leaves one as it was. Equal sizes get the same wrong one, unless they are `untied`.
    """
    right, claims, dealt = measured(facts, tensors, program), itertools.cycle(wrong["sizes"]), {}
    sizes = dict(facts.bounds)
    told = {
        name: dealt.setdefault(name if wrong["untied"] else sizes[name], next(claims)) or size
        for name, size in right.sizes.items()
    }
    stored = dict(right.stored)
    for name, length in zip(right.stored, itertools.cycle(wrong["fibres"])):
        dims = next(tensor.dims for tensor in program.tensors if tensor.name == name)
        shape, order = [sizes[dim.name] for dim in dims], tensors[name].format.order
        if length:
            stored[name] = length * math.prod(dealt.get(shape[axis]) or shape[axis] for axis in order[:-1])
    return Estimates(told, stored, True)


@functools.cache
def _holders(name):
    """The module that defines a constant, and those that import it."""
    found = [module for path, module in sys.modules.items() if path.startswith("numsparse.") and name in vars(module)]
    defining = [own for own in found if re.search(rf"^(\w+, )*{name}\b[\w, ]* =", inspect.getsource(own), re.MULTILINE)]
    assert len(defining) == 1, f"{name} must name one constant, or a test would lower another too"
    return found


def _last_way_to_a_place(search, node, variants=Search._variants):
    return variants(search, node)[-1:] if getattr(node, "arg_index", None) else variants(search, node)


def _only_rewritten(variants):
    def rewritten(search, node):
        found = variants(search, node)
        multiplied = [own for own in found if not search.multiplied_out.isdisjoint(_summed(own) - _summed(node))]
        return multiplied or [own for own in found if own in _KEYED] or found

    return rewritten


def _summed(expr):
    return {index for node in nodes(expr) if isinstance(node, Fold) for index in node.over}


def _noted_keys(*arguments, by_keys=search.by_keys):
    _KEYED.update(found := by_keys(*arguments))
    return found


def _always_walking(variants):
    def walking(search, node):
        found = search.walking(node)
        return search.variants(found) if found else variants(search, node)

    return walking


def _keep_poisoned(buffer):
    buffer.view(np.uint8)[:] = 1 if buffer.dtype == bool else 0xD5
    spares.keep_spare(buffer)


@contextlib.contextmanager
def forced(knobs, jitted=False):
    thresholds = {"_MOST_CHUNKS": 12} | knobs.get("thresholds", {})  # a huge estimate would ask for thousands
    machine = dataclasses.replace(CPU, **{name: thresholds.pop(name) for name in vars(CPU) if name in thresholds})
    patches = [(assembly, "keep_spare", _keep_poisoned)]
    patches.append((widths, "EARNING_WORK", 1))  # one call earns a width its own code
    if set(knobs) - {"measured", "workers", "again"}:  # the key of a stored plan knows nothing of the others
        patches.append((stored_plans, "stored", lambda program, model, question, make: make()))
    for name, value in thresholds.items():
        if not (jitted and name in _COMPILED_IN):
            patches += [(module, name, value) for module in _holders(name)]
    if knobs.get("lying"):
        patches += [(module, "FEWEST_IN_PLACE", 1) for module in _holders("FEWEST_IN_PLACE")]
    if knobs.get("measured"):
        patches.append((size_estimates, "is_small", lambda *_: False))
    if knobs.get("estimates"):
        patches.append(
            (size_estimates, "measured", functools.partial(_misled, knobs["estimates"], size_estimates.measured))
        )
    if knobs.get("huge"):
        patches.append((Estimates, "affordable", lambda *_: False))
    variants = _last_way_to_a_place if knobs.get("two passes") else Search._variants
    if knobs.get("rewritten"):
        variants = _only_rewritten(variants)
        patches.append((search, "by_keys", _noted_keys))
        machine = dataclasses.replace(machine, mostly_absent=1.0)
    if knobs.get("walking"):
        variants = _always_walking(variants)
    patches += [(Search, "_variants", variants), ("numsparse.plan.machine.CPU", machine)]
    spares.drop_spares()
    with pytest.MonkeyPatch.context() as patcher:
        for patch in patches:
            patcher.setattr(*patch)
        yield
