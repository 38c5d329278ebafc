"""The intrinsics that loops and hosts call, besides the arithmetic in `values.py`. `runtime/` says what each does."""

from numsparse.ir.types import FLAG, INDEX, REAL, Opaque
from numsparse.ir.values import Generic, intrinsic

_INDICES, _BUFFER, _T, _NOTHING = Generic.INDICES, Generic.BUFFER, Generic.T, Opaque.NOTHING

WITHIN = intrinsic("within", INDEX, INDEX, INDEX, FLAG)
SEARCH = intrinsic("search", _INDICES, INDEX, INDEX, INDEX, INDEX)
GALLOP = intrinsic("gallop", _INDICES, INDEX, INDEX, INDEX, INDEX)
OFFSETS_CORRUPT = intrinsic("offsets_corrupt", _INDICES, INDEX, INDEX, INDEX, FLAG)
ROWS_CORRUPT = intrinsic("rows_corrupt", _INDICES, _INDICES, INDEX, INDEX, INDEX, INDEX, FLAG)
ROWS_UNTIDY = intrinsic("rows_untidy", _INDICES, _INDICES, INDEX, INDEX, INDEX, INDEX, FLAG)
UNTIDY_AS_COPIED = intrinsic("untidy_as_copied", _INDICES, *ROWS_UNTIDY.parameters, FLAG, writes=True)
FIBRE_MISPLACED = intrinsic("fibre_misplaced", INDEX, INDEX, INDEX, FLAG)
FIBRE_FAULTY = intrinsic("fibre_faulty", _INDICES, INDEX, INDEX, INDEX, FLAG, FLAG)
SCAN_FIBRE = intrinsic("scan_fibre", _INDICES, INDEX, INDEX, INDEX, INDEX, INDEX)
COPY_VALUES = intrinsic("copy_values", _BUFFER, INDEX, _BUFFER, INDEX, INDEX, INDEX, _NOTHING, writes=True)
COPY_INDICES = intrinsic("copy_indices", _INDICES, INDEX, _INDICES, INDEX, INDEX, INDEX, INDEX, _NOTHING, writes=True)
PREFETCH = intrinsic("prefetch", _BUFFER, INDEX, _NOTHING)
INTERRUPTED = intrinsic("interrupted", FLAG)
PART = intrinsic("part", _BUFFER, INDEX, _BUFFER)
CLEAR = intrinsic("clear", _BUFFER, INDEX, INDEX, _NOTHING, writes=True)
OUTRANKS = intrinsic("outranks", _T, INDEX, _T, INDEX, FLAG)
UNDERBIDS = intrinsic("underbids", _T, INDEX, _T, INDEX, FLAG)
NEXT_STAMP = intrinsic("next_stamp", _INDICES, INDEX, INDEX, writes=True)
HASH_SLOT = intrinsic("hash_slot", _INDICES, _INDICES, INDEX, INDEX, INDEX, INDEX)
SORT_ROW = intrinsic("sort_row", _INDICES, INDEX, _INDICES, INDEX, _NOTHING, writes=True)
SORT_ENTRIES = intrinsic("sort_entries", _INDICES, _BUFFER, INDEX, _BUFFER, _INDICES, INDEX, _NOTHING, writes=True)
HEAP_SORT = intrinsic("heap_sort", _INDICES, _BUFFER, INDEX, FLAG, _NOTHING, writes=True)
OFFER = intrinsic("offer", _BUFFER, _INDICES, INDEX, INDEX, _T, INDEX, INDEX, writes=True)
QUANTILE = intrinsic("quantile", _BUFFER, INDEX, REAL, REAL, REAL, REAL, writes=True)

# Merges in lanes.
_SPAN, _LIST = (_INDICES, _INDICES, INDEX, INDEX), (_INDICES, _INDICES)
SAME_ROWS = intrinsic("same_rows", *_SPAN, *_SPAN, INDEX, INDEX, FLAG)
LIST_KEYS = intrinsic("list_keys", *_LIST, *_SPAN, *(INDEX,) * 6, FLAG, writes=True)
UNITE_KEYS = intrinsic("unite_keys", *_LIST, _INDICES, *_LIST, INDEX, INDEX, _NOTHING, writes=True)
KEEP_KEYS = intrinsic("keep_keys", *_LIST, _INDICES, _INDICES, *(INDEX,) * 3, _NOTHING, writes=True)
LINE_UP = intrinsic("line_up", _BUFFER, _INDICES, _BUFFER, *(INDEX,) * 4, _INDICES, *(INDEX,) * 5, _BUFFER, writes=True)
MATCH_KEYS = intrinsic("match_keys", _INDICES, *_LIST, *_LIST, INDEX, _NOTHING, writes=True)
KEEP_MATCHES = intrinsic("keep_matches", *_LIST, _INDICES, _INDICES, *(INDEX,) * 3, _NOTHING, writes=True)
HAS_TAG = intrinsic("has_tag", INDEX, INDEX, FLAG)
KEY_COORDINATE = intrinsic("key_coordinate", INDEX, INDEX, INDEX, INDEX)

# For the host only.
LENGTH = intrinsic("length", _BUFFER, INDEX)
WORKERS = intrinsic("workers", Opaque.TEAM, INDEX)
CHUNKS = intrinsic("chunks", Opaque.TEAM, INDEX)
IS_UNKNOWN = intrinsic("is_unknown", Opaque.KNOWN_ROWS, FLAG)
PADDED = intrinsic("padded", INDEX, INDEX)
TOP_COUNT = intrinsic("top_count", INDEX, INDEX, INDEX)
MEMORY_CEILING = intrinsic("memory_ceiling", INDEX)
