"""How each operation and intrinsic is written, so that Numba computes what NumPy would."""

import cmath
from collections.abc import Callable

import numpy as np

from numsparse.algebra import Operation
from numsparse.host import statements as h
from numsparse.ir.statements import Status
from numsparse.runtime import assembly, blas, checks, inverting, memory, spares, status
from numsparse.runtime.intrinsics import (
    elementary,
    fibres,
    lanes,
    lanewise,
    merging,
    quantiles,
    rowsort,
    scalar,
    search,
    stepping,
    ufuncs,
    workspace,
)
from numsparse.runtime.jit import pointer
from numsparse.runtime.jit.primitive import ON_VECTORS
from numsparse.runtime.threads import interrupts, launch, team
from numsparse.storage import steps

Function = Callable[..., object]
Spelling = str | Function  # one of Python's operators, a NumPy function as "np.name", or a function of the runtime

# Operations whose operator would mean something else in Numba, or that Numba lacks, traps on or computes differently,
# by the dtype kinds that this concerns. Any other is its symbol, or else its ufunc.
_OWN: dict[str, dict[str, Spelling]] = {
    "divide": {"c": "np.divide"},  # `/` raises on a complex zero
    "floor_divide": {"i": ufuncs.signed_quotient, "f": ufuncs.float_quotient, "u": "np.floor_divide"},
    "remainder": {"i": ufuncs.signed_remainder, "uf": "np.remainder"},
    "fmod": {"i": ufuncs.signed_fmod},
    "power": {"iu": ufuncs.integer_power, "c": ufuncs.complex_power},
    "left_shift": {"iu": ufuncs.shift_left},
    "right_shift": {"iu": ufuncs.shift_right},
    **{name: {"c": f"np.{name}"} for name in ("less", "less_equal", "greater", "greater_equal")},
    "absolute": {"c": lanewise.magnitude},
    "logical_xor": {"b": "^"},
    "logical_not": {"b": "not"},
    "maximum": {"f": scalar.maximum},
    "minimum": {"f": scalar.minimum},
    "heaviside": {"f": ufuncs.heaviside},
    "bitwise_count": {"iu": ufuncs.count_bits},
    "sign": {"u": ufuncs.unsigned_sign},
    "gcd": {"iu": ufuncs.common_divisor},
    "lcm": {"iu": ufuncs.common_multiple},
    "expm1": {"c": ufuncs.complex_expm1},
    "ldexp": {"f": ufuncs.scale_by_two},
    "tan": {"c": cmath.tan},
    "tanh": {"c": cmath.tanh},  # Numba's `np.tanh` overflows on the way
    "arccosh": {"c": cmath.acosh},  # Numba's `np.arccosh` takes the other branch on the negative real axis
    "bucket": {"i": workspace.bucket},
}
_OWN |= {own.__name__: _OWN.get(own.__name__, {}) | {"f": own} for own in elementary.FUNCTIONS}

# Most intrinsics are the runtime's function of the same name.
_HELPERS: tuple[Function, ...] = (
    *(scalar.least, scalar.greatest, scalar.within, scalar.outranks, scalar.underbids),
    *(lanes.splat, lanes.first_lanes, lanes.ramp, lanes.in_lane, lanewise.multiply_add),
    *(
        search.search,
        search.gallop,
        rowsort.sort_row,
        rowsort.sort_entries,
        pointer.part,
        pointer.clear,
    ),
    *(fibres.fibre_misplaced, fibres.fibre_faulty, fibres.scan_fibre, fibres.copy_values, fibres.copy_indices),
    fibres.prefetch,
    *(merging.same_rows, merging.list_keys, merging.unite_keys, merging.keep_keys, merging.line_up),
    *(merging.match_keys, merging.keep_matches, merging.has_tag, merging.key_coordinate),
    *(workspace.next_stamp, workspace.hash_slot, workspace.heap_sort, workspace.offer, workspace.top_count),
    quantiles.quantile,
    *(checks.offsets_corrupt, checks.untidy_as_copied),
    *(checks.rows_corrupt, checks.rows_untidy, interrupts.interrupted, memory.padded, memory.memory_ceiling),
)
INTRINSICS: dict[str, Spelling] = {helper.__name__: helper for helper in _HELPERS}
INTRINSICS |= {"quotient": "//", "remainder": "%", "and_then": "and", "or_else": "or"}
INTRINSICS |= {"select": scalar.choose, "length": len}

# Each takes the statement's inputs in order, and gives its outputs.
STEPS: dict[type[h.HostStatement], Function] = {
    h.Check: steps.check,
    h.CheckGather: status.refuse_out_of_range,
    h.Convert: steps.transposed,
    h.Invert: inverting.invert,
    h.FormTeam: team.form_team,
    h.CutEvenly: team.split_evenly,
    h.CutRows: team.split_rows,
    h.CutStored: team.split_stored,
    h.Launch: launch.launch,
    h.MultiplyMatrices: blas.multiply_matrices,
    h.ScanSpans: assembly.scan_spans,
    h.SpansOfRows: assembly.spans_of_pattern,
    h.Compact: assembly.compact,
    h.Sort: assembly.sort_entries,
    h.Spare: spares.keep_spare,
    h.Pack: steps.pack_entries,
    h.CopyStructure: steps.copy_structure,
    h.TrimRows: assembly.trim_rows,
}

ALLOCATORS: dict[h.Contents, Function] = {
    h.Contents.ANYTHING: memory.empty,
    h.Contents.ZEROS: memory.zeros,
    h.Contents.MINUS_ONES: memory.minus_ones,
    h.Contents.ENTRIES: assembly.reserve,
    h.Contents.BOUNDED_ENTRIES: assembly.reserve_bound,
}

_SPELLINGS = (
    *(own for by_kind in _OWN.values() for own in by_kind.values()),
    *(*INTRINSICS.values(), *STEPS.values(), *ALLOCATORS.values()),
    *(
        lanewise.each,
        lanewise.across,
        lanes.blend,
        lanes.gather,
        lanes.load_lanes,
        lanes.store_lanes,
        scalar.bitcast,
        ufuncs.compare_mixed,
    ),
    *(stepping.steps, team.Threads),
)
# What a generated module may import.
RESERVED = ("np", "Format", *Status.__members__, *(own.__name__ for own in _SPELLINGS if not isinstance(own, str)))


def spelling_of(operation: Operation, dtype: np.dtype) -> Spelling:
    """For operands of `dtype`."""
    own = (spelling for kinds, spelling in _OWN.get(operation.name, {}).items() if dtype.kind in kinds)
    return next(own, operation.symbol or f"np.{operation.name}")


def keeps_dtype(spelling: Spelling, dtype: np.dtype) -> bool:
    """Whether Numba gives the result NumPy's `dtype`. It widens small integers, and so do our stand-ins."""
    if isinstance(spelling, str):
        return spelling.startswith("np.") or dtype.kind not in "iu" or dtype == np.int64
    return spelling in ON_VECTORS


def dtype_name(dtype: np.dtype) -> str:
    return "np.bool_" if dtype.kind == "b" else f"np.{dtype.name}"
