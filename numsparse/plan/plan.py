"""`Plan`: every decision about how a program runs. Lowering follows it, and `explain` prints it."""

import enum
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from numsparse.algebra import POWER, Operation
from numsparse.formats.level import Grouping
from numsparse.notation.concatenation import boundaries
from numsparse.notation.expr import Access, Apply, Const, Expr, IndexVar, Operand, accesses, distinct, nodes
from numsparse.notation.folds import Fold
from numsparse.notation.program import Program
from numsparse.notation.sweeps import Sweep, sweep_of
from numsparse.plan.nests import LevelPath, Loop, ScheduledFold, shown_name
from numsparse.plan.search.cost import Chain, CostModel
from numsparse.plan.search.products import Matrices
from numsparse.plan.search.search import flat_order
from numsparse.runtime.threads.team import Threads
from numsparse.transform.normalise import Gather
from numsparse.transform.reductions import Repeat


class Assembly(enum.Enum):
    """How a stage stores its values."""

    DENSE = "store into a dense array"
    PATTERN = "copy an operand's structure and write the values"
    COPY = "keep the arrays of a converted operand"
    BOUND = "fill up to a bound on the entries, then compact"
    COUNT = "count the entries, allocate, then fill"
    SORT = "emit coordinates, sort, then combine"


class Partition(enum.Enum):
    """How a loop is cut into chunks."""

    EVEN = "equal ranges of coordinates"
    ROWS = "equal numbers of rows plus entries"
    STORED = "equal numbers of stored coordinates"
    POSITIONS = "equal ranges of entries, in any order"
    CYCLIC = "dealt out in turn"


@dataclass(frozen=True)
class Split:
    """The loop that is cut into chunks. `path` is what weighs the chunks.

    `in_blocks` gives each worker one chunk, where closing the gaps between many would cost more than they gain.
    """

    index: IndexVar
    cut: Partition
    threads: Threads
    reason: str
    path: LevelPath | None = None
    in_blocks: bool = False


@dataclass(frozen=True)
class Tiling:
    """A loop that steps by `tile`, dealt cyclically over a `grid` of processors if there is one."""

    index: IndexVar
    tile: int = 1
    grid: tuple[int, ...] = ()


class FibreTest(enum.Enum):
    """What is tested of one fibre. Each includes those before it."""

    POSITIONS, RANGE, ORDER = range(3)


@dataclass(frozen=True)
class FibreCheck:
    """An argument whose fibres are tested as they are opened. Those that aren't `walked` are tested by their search."""

    tensor: Operand
    test: FibreTest
    when_counting: FibreTest
    walked: tuple[LevelPath, ...]


@dataclass(frozen=True)
class RowGroups:
    """The loop over `index` takes the rows above `path` in that level's groups."""

    index: IndexVar
    path: LevelPath
    grouping: Grouping


@dataclass(frozen=True)
class Stage:
    """One nest of loops that computes `target`. `axes` are its indices in the order of its levels.

    `accumulates` says that one place can be written several times, combining by `operation`. `pattern_reads` give the
    pattern or bound the entries. `flags` say where a dense intermediate is present, and `top` is the count of a top-k.
    """

    target: Operand
    axes: Chain
    loops: tuple[Loop, ...]
    body: Expr
    operation: Operation | None
    work: float
    alternatives: tuple[tuple[Chain, float], ...] = ()
    top: Expr | None = None
    flags: Operand | None = None
    split: Split | None = None
    tilings: tuple[Tiling, ...] = ()
    accumulates: bool = False
    ascends: bool = False  # its loops, though more than its axes, meet each place once and in order
    writes_all_once: bool = False
    method: Assembly = Assembly.DENSE
    pattern_reads: tuple[Access, ...] = ()
    diagonals: int = 0  # each adds one entry a row to the bound that `pattern_reads` give
    cost: float = 0.0  # with the temporaries and copies that it needs, like those of its `alternatives`
    unordered: tuple[Access, ...] = ()  # reads that may be unsorted and hold duplicates
    block: int = 0  # how many rows are added to a float32 target before they move to 64-bit totals
    clears_by_chunk: bool = False  # each chunk zeroes its own part of a dense target, which leaves that in its cache
    start: complex = 0  # what it is cleared to; an identity spares each step the test of a flag
    costly: frozenset[Operation] = frozenset()  # the operations that are worth a branch to avoid
    matrices: Matrices | None = None  # BLAS multiplies these in place of the loops
    groups: RowGroups | None = None
    fibre_checks: tuple[FibreCheck, ...] = ()

    @property
    def sweep(self) -> Sweep | None:
        return sweep_of(self.target)

    @property
    def inputs(self) -> tuple[Operand, ...]:
        """What must be computed first. A sweep needs its state even if no step reads it."""
        reads = (*accesses(self.body), *([self.sweep.state] if self.sweep else []))
        return distinct(read.tensor for read in reads)

    @property
    def takes_rows_singly(self) -> bool:
        """Whether rows can't be taken several at once: each needs the last, or a loop may be cut between any two."""
        return bool(self.sweep or boundaries(self.body))

    @property
    def operations(self) -> tuple[Operation, ...]:
        parts = nodes(self.body) + (nodes(self.top) if self.top else ())
        found = (self.operation, *(node.operation for node in parts if isinstance(node, Apply | Fold | Repeat)))
        return distinct(filter(None, found))

    def with_costly(self, above: float) -> "Stage":
        return replace(self, costly=frozenset(own for own in self.operations if own.cost > above))

    def is_costly(self, node: Expr) -> bool:
        """Whether a node, apart from its operands, is worth a branch to avoid."""
        if isinstance(node, Apply):
            squares = node.operation == POWER and isinstance(last := node.operands[1], Const) and last.value == 2
            return node.operation in self.costly and not squares
        return isinstance(node, Repeat) or (isinstance(node, ScheduledFold) and not node.row)

    @property
    def splittable_loops(self) -> tuple[Loop, ...]:
        """The loops whose range may be shared out: the stage's own, and those of its own fold."""
        fold = self.body if isinstance(self.body, ScheduledFold) and self.body_is_own_fold else None
        inner, row = (fold.loops, fold.row) if fold else ((), None)
        if row and inner:
            return (*self.loops[:-1], *(loop for loop in inner if loop.index is not row.own), self.loops[-1])
        return (*(self.loops[:-1] if self.top else self.loops), *inner)

    @property
    def body_is_own_fold(self) -> bool:
        body = self.body
        return isinstance(body, ScheduledFold) and body.operation == self.operation and not body.arg_index

    @property
    def shared_indices(self) -> Chain:
        """The indices that different chunks have different ranges of."""
        gridded = tuple(tiling.index for tiling in self.tilings if tiling.grid)
        return gridded or ((self.split.index,) if self.split else ())

    @property
    def is_private(self) -> bool:
        """Whether two chunks can write to one place of a dense target, so that each needs its own copy."""
        by_position = self.split is not None and self.split.cut is Partition.POSITIONS
        return self.method is Assembly.DENSE and (by_position or not set(self.shared_indices) <= set(self.axes))

    @property
    def tested_list(self) -> Operand | None:
        """The list of coordinates that the loops scatter from, testing each entry as they reach it."""
        split = self.split
        return split.path.tensor if split and split.path and split.cut is Partition.POSITIONS and self.axes else None

    @property
    def counts_first(self) -> bool:
        return self.method in (Assembly.COUNT, Assembly.SORT)

    @property
    def distinct_row(self) -> ScheduledFold | None:
        """The fold whose points are the target's entries, one for one, so that counting them needs no workspace."""
        fold, in_rows = self.body, self.method is Assembly.COUNT and len(self.loops) > 1 and not self.top
        if in_rows and isinstance(fold, ScheduledFold) and fold.row and fold.row.distinct:
            return fold if fold.row.index is self.axes[-1] else None
        return None

    @property
    def copied_axes(self) -> Chain:
        """The axes of the array that each worker has a copy of. A scalar has one per chunk instead."""
        return self.axes if self.is_private else ()

    @property
    def processors(self) -> int:
        """The cells of the stage's grids, or 0 if it has none."""
        grids = [math.prod(tiling.grid) for tiling in self.tilings if tiling.grid]
        return math.prod(grids) if grids else 0

    @property
    def order(self) -> Chain:
        return flat_order(self.loops, self.body)

    def all_loops(self) -> Iterator[Loop]:
        """The stage's loops and those of each nest inside it."""
        yield from self.loops
        for node in nodes(self.body):
            yield from node.loops if isinstance(node, ScheduledFold) else ()


@dataclass(frozen=True)
class Check:
    """A check of an argument's index arrays. Unless `ordered`, unsorted and duplicate entries pass."""

    tensor: Operand
    ordered: bool
    fused: bool  # done by each worker on its own rows or entries, just before it reads them
    by_fibre: bool = False  # done by the stages' `fibre_checks`
    by_copy: bool = False  # done by the counting sort that copies it

    @property
    def comes_first(self) -> bool:
        """Whether it is a pass of its own, before the launch."""
        return not (self.fused or self.by_fibre or self.by_copy)


@dataclass(frozen=True)
class Launch:
    """Stages that run chunk by chunk together, after `checks` and after making the transposed `copies`."""

    stages: tuple[Stage, ...]
    checks: tuple[Check, ...] = ()
    copies: tuple[Operand, ...] = ()
    gather: int | None = None  # the gather whose range the launch tests
    watched: bool = False  # for Ctrl-C, however little work is expected

    @property
    def work(self) -> float:
        return sum(stage.work for stage in self.stages)

    @property
    def leader(self) -> Stage:
        """The stage whose split cuts the chunks: one that weighs rows by their entries, if there is one."""
        return next((s for s in self.stages if s.split and s.split.cut is Partition.ROWS), self.stages[0])


@dataclass(frozen=True)
class ArgumentTypes:
    """The dtypes of scalar arguments, of each tensor argument's index arrays, and of the indices that a plan builds."""

    scalars: Mapping[str, np.dtype]
    arrays: Mapping[str, Mapping[str, np.dtype]]
    index: np.dtype


@dataclass(frozen=True)
class Plan:
    """`model` is what the plan was chosen by.

    `aliases` maps a temporary to the later target in whose array it is computed, and which then overwrites it.
    """

    program: Program
    model: CostModel
    launches: tuple[Launch, ...]
    results: tuple[Operand, ...]
    gathers: tuple[Gather, ...]
    types: ArgumentTypes
    fills: bool
    aliases: Mapping[Operand, Operand]
    huge_sizes: frozenset[str]  # even an innermost loop over one of these polls for Ctrl-C
    step_threads: Threads  # for checks, and for the steps between the stages' loops

    @property
    def stages(self) -> list[Stage]:
        return [stage for launch in self.launches for stage in launch.stages]

    @property
    def main(self) -> Stage:
        """The stage with the most loops, and among those the most work."""
        own = [stage for launch in self.launches if launch.gather is None for stage in launch.stages]
        return max(own, key=lambda stage: (len(set(map(shown_name, stage.order))), stage.work))

    @property
    def loop_order(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, map(shown_name, self.main.order))))

    @property
    def parallel_loop(self) -> str | None:
        split = self.main.split
        return split.index.origin.label if split and split.threads is not Threads.NEVER else None
