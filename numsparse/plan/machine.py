"""`Machine`: all that the planner believes about the processor. It chooses among correct plans, so it may be wrong."""

from dataclasses import dataclass

from numsparse.runtime.compat import target_features


@dataclass(frozen=True)
class Machine:
    """Costs, in units of about a nanosecond, and thresholds. The defaults describe a core with AVX2."""

    # Starting a loop
    enter_dense: float = 1.0
    enter_sparse: float = 3.0  # for each fibre
    narrowing: float = 40.0  # finding the part of a fibre that bounds or a shifted subscript leave
    windowing: float = 250.0  # the same for a subscript of several indices; fitted to the convolution sweep
    worth_narrowing: float = 0.35  # the share of a range that an equality with unbound indices must leave at most
    fibre_check: tuple[float, float] = 0.6, 2.0  # over its share of a flat check; for rows in any order, and in order

    # One turn of a loop
    step: float = 0.4
    merge_step: float = 2.5
    guarded_step: float = 6.0  # for each fibre of a merge that can skip ahead
    window_step: float = 14.0  # for each fibre that is read through a window
    search: float = 10.0  # finding a coordinate by bisection
    lookup: float = 0.8  # finding it in a table
    guided_lookup: float = 0.1  # in that of a guide, which mostly takes rounds of several
    gallop_ratio: float = 16  # a merge skips ahead if its fibres are this many times longer than what it visits
    guide_ratio: int = 32  # a fibre gallops to the entries of a table if it is this many times longer
    hub_bias: float = 64  # fibres that are met at this many times their mean length are too long to scatter often

    # One value
    load: float = 0.25
    strided_load: float = 1.0
    accumulate: float = 1.0  # adding to memory
    dense_cell: float = 0.4  # clearing or writing one cell
    oversized_cell: float = 50.0  # of a temporary that dwarfs the operands; memory that grows so is worse than time
    append: float = 1.5  # an entry of a sparse result that comes in order
    sort: float = 30.0  # one that doesn't
    transpose: float = 8.0  # an entry of a copy that is made by counting
    dense_copy: float = 1.6  # an element of a copy in another layout, with its share of new pages
    invert: float = 6.0  # a key of an index array that is sorted by counting
    workspace_update: float = 2.5
    hashed_update: float = 8.0
    erratic_share: float = 0.15  # of a workspace's updates that are new; above it, a branch on that misses too often
    repeating_fibre: float = 20  # from this mean length, it pays to ask whether a row has the pattern of the last
    row_entry: float = 5.0  # taking an entry out of a workspace
    wide_totals: float = 3.0  # a factor on adding a float32 to memory, if that takes 64-bit totals
    flagged_totals: float = 2.0  # a factor on any other reduction in memory, which notes where it has a value
    longest_top: int = 1024  # a top-k of more entries counts them before it reserves room
    worth_a_table: float = 0.7  # cheaper arithmetic than this, a few additions, is never tabulated
    worth_storing: float = 1.5  # the uses of a costly function of an entry that repay each array that it is stored in
    worth_a_branch: float = 2.0  # an operation that costs more is skipped where its value doesn't count

    # BLAS, on float64; fitted to where it overtakes the loops, whose costs above are for sparse work
    blas_start: float = 6000.0
    blas_matrix: float = 60.0  # each of a stack
    blas_term: float = 0.06
    blas_read: float = 1.2  # a cell of either side
    blas_write: float = 2.8
    mostly_absent: float = 0.25  # a sum is worth multiplying out around a value that is present no more often

    # Threads
    cleared_by_workers: int = 1 << 22  # larger arrays come zeroed from the system
    huge_size: int = 1 << 25  # a loop of more steps than this must listen for Ctrl-C
    quick_work: float = 5e5  # below it, a loop that isn't cut needs no watch, and a test in lanes no threads
    launch: float = 1000.0
    one_thread: float = 2.0  # a factor on work that threads can't share
    private_work: float = 1.1  # a factor on work if each thread needs a copy of the result
    private_cells: float = 7.0  # and on the cells of that result
    too_short_to_share: int = 4  # an outer loop below this size can't keep threads busy
    paired_fibre: int = 6  # from this length, a sweep adds up a row's entries in pairs
    wide_sweep: int = 64  # from this many places in a step of a sweep, threads share them

    # SIMD
    arithmetic_gain: float = 5.0  # lanes divide arithmetic by this
    control_gain: float = 32.0  # and the loops inside a tile by this
    tile_bytes: int = 256  # eight registers
    whole_tile_bytes: int = 448  # up to here, the whole loop is one tile
    group_bytes: int = 128  # lanes across rows, where a level leaves their number open
    flat_tile_bytes: int = 128  # of a long loop with no loop inside
    short_tile_bytes: int = 32  # of a costly function on a short fibre
    row_in_lanes: float = 1.25  # the mean length from which a row's sum runs in lanes
    any_width_bytes: int = 64  # the tile of a plan that serves all small calls

    # Prefetching
    cache_line: int = 64  # bytes
    cached_bytes: int = 1 << 21  # a larger operand has left the nearest caches
    entries_ahead: int = 16
    fibres_ahead: int = 4

    # Merges in lanes
    permutes_lanes: bool = "avx2" in target_features()  # by numbers in a register; without that, they are slower
    batch_entries: int = 1024  # of each operand
    batch_piece: int = 128
    batch_rows: int = 1024
    worth_a_batch: float = 96  # entries of all operands
    lopsided_merge: float = 24  # beside an operand this many times longer, a lattice mostly copies that one

    # Unrolling, by the mean length of a fibre
    peeled_fibre: float = 1.5  # below it, the first entry of an inverse is taken without a branch
    tiny_fibre: float = 9  # below it, one or two masked rounds of four cover most fibres
    medium_fibre: float = 24  # from here, four entries are jammed in place of two
    round_lanes: int = 4  # entries that are looked up in a table at once; eight waste too many on short fibres
    long_fibre: float = 64  # from here, LLVM may unroll


CPU = Machine()
