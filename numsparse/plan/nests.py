"""The nodes that planning adds to the expression tree: folds, their loops, and temporaries."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from numsparse.formats.level import Level
from numsparse.ir.statements import Unrolling, VectorHint
from numsparse.notation.expr import Access, Affine, Derived, Expr, IndexVar, Operand
from numsparse.notation.folds import Fold
from numsparse.notation.node import Node, per_node
from numsparse.notation.origin import Kind
from numsparse.notation.program import Definition

SizeName = Callable[[IndexVar], str]  # gives one name for all indices and axes that must have the same size


class LevelPath(Node):
    """The way down to one level of a tensor. Accesses that start the same way share a cursor."""

    tensor: Operand
    subscripts: tuple[Affine, ...]
    padded: bool
    parent: LevelPath | None

    @property
    def number(self) -> int:
        return len(self.subscripts) - 1

    @property
    def level(self) -> Level:
        return self.tensor.format.levels[self.number]

    @property
    def axis(self) -> int:
        return self.tensor.format.order[self.number]

    @property
    def dim(self) -> IndexVar:
        return self.tensor.dims[self.axis]

    @property
    def subscript(self) -> Affine:
        return self.subscripts[-1]

    def whole_index(self, size_name: SizeName) -> IndexVar | None:
        """The index that is this level's subscript, if it runs over the whole axis."""
        index = self.subscript.bare
        return index if index and size_name(index) == size_name(self.dim) else None

    def __str__(self) -> str:
        return f"{self.tensor.name}: {self.level}"


@per_node
def paths(access: Access) -> tuple[LevelPath, ...]:
    """The path to each level of an access, outermost first."""
    found: list[LevelPath] = []
    tensor = made.along if isinstance(made := access.tensor.producer, Aligned) else access.tensor
    for axis in tensor.format.order:
        parent = found[-1] if found else None
        above = parent.subscripts if parent else ()
        found.append(LevelPath(tensor, (*above, access.subscripts[axis]), access.padded, parent))
    return tuple(found)


@dataclass(frozen=True)
class WorkspaceSpec:
    """A fold that fills a workspace along `own`, which its readers then iterate as `index`."""

    index: IndexVar
    own: IndexVar
    hashed: bool = False
    distinct: bool = False  # no coordinate comes twice
    erratic: bool = False  # it meets new and old coordinates by turns, so it doesn't branch on which

    def __str__(self) -> str:
        return "hashed workspace" if self.hashed else "workspace"


@dataclass(frozen=True)
class Stream:
    """What a loop iterates: a level, the starts of the non-empty windows on a level, or a workspace."""

    storage: LevelPath | WorkspaceSpec
    windowed: bool = False

    def __str__(self) -> str:
        return f"{self.storage}, windows" if self.windowed else str(self.storage)


@dataclass(frozen=True)
class Batches:
    """A merge in SIMD lanes, of so many `entries` of each operand at once. They span up to `rows` of a `row_index`.

    A key has an entry's coordinate and a bit for each operand below `row_shift`, which the facts must allow.
    """

    entries: int
    piece: int  # how many merged entries get their values at once; a multiple of 8
    rows: int
    row_shift: int
    row_index: IndexVar | None


@dataclass(frozen=True)
class Loop:
    """One loop and how it runs when all operands are present.

    `lookups` are scattered into a table and not merged. `slices` lets windows drive it, `filters` makes it search
    for compound subscripts, and `narrows` lets conditions that still have unbound indices bound it.
    """

    index: IndexVar
    streams: tuple[Stream, ...] = ()
    lookups: tuple[LevelPath | WorkspaceSpec, ...] = ()
    guide: LevelPath | None = None  # one of the lookups, to whose entries a far longer stream gallops
    guarded: bool = False
    solved: bool = False
    slices: bool = False
    filters: bool = False
    narrows: bool = False
    leading_digit: bool = False  # so the equality that narrows it leaves one value at most
    descends: bool = False  # from the last value down, so it searches its levels
    lanes: VectorHint | None = None
    unrolling: Unrolling = Unrolling()
    batches: Batches | None = None
    pivot: IndexVar | None = None  # the walk stops at this coordinate, and then goes on
    picks: LevelPath | None = None  # what reads the entry there
    reads_ahead: bool = False
    branch_free: bool = False  # a merge runs one body at every step, and selects
    erratic: bool = False  # so does a lone stream, as its steps may give nothing
    prefetches: tuple[tuple[Operand, int], ...] = ()  # so many cache lines of the row that a later entry will read
    later_fibres: tuple[LevelPath, ...] = ()  # and the start of these fibres, which a later entry will open


class ScheduledFold(Fold):
    """A fold with its loops, run as soon as the indices it needs are bound. It gives a scalar, or fills a `row`.

    With a `block`, a float32 sum adds that many terms in 32 bits before it adds them to its 64-bit total.
    A row's pattern is the last row's whenever that of the fibre which it `repeats_with` is.
    """

    loops: tuple[Loop, ...] = ()
    row: WorkspaceSpec | None = None
    block: int = 0
    repeats_with: LevelPath | None = None

    @property
    def fills_row(self) -> bool:
        return self.row is not None

    @property
    def needs(self) -> tuple[IndexVar, ...]:
        return self.free[:-1] if self.row else self.free

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        own = {loop.index for loop in self.loops}
        outer = tuple(index for index in of_children if index not in own)
        return (*outer, self.row.index) if self.row else outer


class Intermediate(Definition):
    """A temporary that the planner introduced. Unlike one from `ns.let`, it remembers where it is absent."""


class PresenceFlags(Derived):
    """The producer of the flags that say where a dense intermediate is present."""


def reads_flags(node: Expr) -> bool:
    return isinstance(node, Access) and isinstance(node.tensor.producer, PresenceFlags)


class Transposed(Derived):
    """The producer of a copy whose levels suit the loop order."""


class Aligned(Derived):
    """The producer of a temporary that is read by the cursor of a tensor with its entries in the same places."""

    along: Operand


class Inverse(Derived):
    """The producer of a tensor with an entry at `[m, j, ...]` wherever the dense `of[j, ...]` is `m`."""

    of_labels: bool = False  # it is read at the labels of other things, which may be few


def shown_name(index: IndexVar) -> str | None:
    """The user's name for an index, or None for one that stands for an axis."""
    return None if index.origin.kind in (Kind.ARGUMENT_AXIS, Kind.RESULT_AXIS) else index.origin.label
