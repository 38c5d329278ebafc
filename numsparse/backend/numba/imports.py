"""The names that generated modules may import, by the module that has them."""

from __future__ import annotations

from numsparse.runtime.intrinsics import ufuncs

_STAND_INS = (name for name, item in vars(ufuncs).items() if getattr(item, "__module__", "") == ufuncs.__name__)
IMPORTS = {
    "numsparse.formats.format": "Format block_format",
    "numsparse.runtime.assembly": ("compact new_spans reserve reserve_bound scan_spans sort_entries spans_of_pattern"),
    "numsparse.runtime.checks": "check_coordinates check_rows rows_corrupt rows_unsorted",
    "numsparse.runtime.threads.interrupts": "interrupted",
    "numsparse.runtime.intrinsics.lanes": "each load_lanes splat store_lanes total",
    "numsparse.runtime.memory": "empty memory_ceiling padded private_copies minus_ones zeros",
    "numsparse.runtime.jit.pointer": "clear part",
    "numsparse.runtime.intrinsics.rowsort": "bitmap_words sort_row",
    "numsparse.runtime.intrinsics.scalar": "bitcast choose greatest least maximum minimum outranks underbids within",
    "numsparse.runtime.intrinsics.search": "gallop search search_blocks",
    "numsparse.runtime.status": "DONE FULL INTERRUPTED MISCOUNTED SUSPECT TOO_MANY refuse_out_of_range",
    "numsparse.runtime.intrinsics.stepping": "steps",
    "numsparse.runtime.threads.team": "SOLO form_team in_blocks split_evenly split_rows split_stored watched",
    "numsparse.runtime.threads.launch": "launch",
    "numsparse.runtime.intrinsics.ufuncs": " ".join(sorted(_STAND_INS)),
    "numsparse.runtime.intrinsics.workspace": "hash_slot heap_sort next_stamp offer top_count",
    "numsparse.storage.steps": "copy_structure pack_entries transposed",
}
RESERVED = ("np", *(name for names in IMPORTS.values() for name in names.split()))


def import_lines(used: set[str]) -> list[str]:
    """The imports of a module that mentions these words."""
    wanted = {module: [name for name in names.split() if name in used] for module, names in IMPORTS.items()}
    return ["import numpy as np", "", *(f"from {m} import {', '.join(names)}" for m, names in wanted.items() if names)]
