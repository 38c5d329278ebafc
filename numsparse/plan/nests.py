"""The nodes that planning adds to the expression tree: folds, their loops, and temporaries."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from numsparse.algebra import Operation
from numsparse.formats.level import Level
from numsparse.ir.statements import Lanes
from numsparse.notation.expr import INT64, Access, Affine, Expr, IndexVar, Operand, Reduce
from numsparse.notation.node import Node, per_node
from numsparse.notation.program import Definition

SizeName = Callable[[IndexVar], str]  # gives one name for all indices and axes that must have the same size


@dataclass(frozen=True, eq=False)
class Fold(Expr):
    """A reduction of the points where `body` is present; it is absent if there are none.

    For argmax and its kin, `place` numbers the points.
    """

    operation: Operation
    body: Expr
    over: tuple[IndexVar, ...]
    place: Expr | None = None

    @property
    def dtype(self) -> Any:  # type: ignore[override]
        return INT64 if self.place else self.body.dtype

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.body, self.place) if self.place else (self.body,)

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        return tuple(index for index in of_children if index not in self.over)

    def mapped(self, change: Callable[[Expr], Expr]) -> Expr:
        return replace(self, body=change(self.body), place=self.place and change(self.place))


@dataclass(frozen=True, eq=False)
class Path(Node):
    """The way down to one level of a tensor. Accesses that start the same way share a cursor."""

    tensor: Operand
    subscripts: tuple[Affine, ...]
    padded: bool
    parent: Path | None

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
def paths(access: Access) -> tuple[Path, ...]:
    """The path to each level of an access, outermost first."""
    found: list[Path] = []
    for axis in access.tensor.format.order:
        parent = found[-1] if found else None
        above = parent.subscripts if parent else ()
        found.append(Path(access.tensor, (*above, access.subscripts[axis]), access.padded, parent))
    return tuple(found)


@dataclass(frozen=True)
class Row:
    """A fold that fills a workspace along `own`, which its readers then iterate as `index`."""

    index: IndexVar
    own: IndexVar
    hashed: bool = False

    def __str__(self) -> str:
        return "hashed workspace" if self.hashed else "workspace"


@dataclass(frozen=True)
class Driver:
    """What a loop iterates: a level, the starts of the non-empty windows on a level, or a workspace."""

    source: Path | Row
    windowed: bool = False

    def __str__(self) -> str:
        return f"{self.source}, windows" if self.windowed else str(self.source)


@dataclass(frozen=True)
class Loop:
    """One loop and how it runs when all operands are present.

    `lookups` are scattered into a table and not merged. `slices` lets windows drive it, `filters` makes it search
    for compound subscripts, and `narrows` lets conditions that still have unbound indices bound it.
    """

    index: IndexVar
    drivers: tuple[Driver, ...] = ()
    lookups: tuple[Path | Row, ...] = ()
    guarded: bool = False
    solved: bool = False
    slices: bool = False
    filters: bool = False
    narrows: bool = False
    lanes: Lanes | None = None
    jam: int = 1
    masked: bool = False
    reads_ahead: bool = False
    short: bool = False


@dataclass(frozen=True, eq=False)
class Nested(Fold):
    """A fold with its loops, run as soon as the indices it needs are bound. It gives a scalar, or fills a `row`.

    With a `block`, a float32 sum adds that many terms in 32 bits before it adds them to its 64-bit total.
    """

    loops: tuple[Loop, ...] = ()
    row: Row | None = None
    block: int = 0

    @property
    def needs(self) -> tuple[IndexVar, ...]:
        return self.free[:-1] if self.row else self.free

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        own = {loop.index for loop in self.loops}
        outer = tuple(index for index in of_children if index not in own)
        return (*outer, self.row.index) if self.row else outer


@dataclass(frozen=True, eq=False)
class Intermediate(Definition):
    """A temporary that the planner introduced. Unlike one from `ns.let`, it remembers where it is absent."""


@dataclass(frozen=True, eq=False)
class Seen(Node):
    """The source of the flags that say where a dense intermediate is present."""

    of: Operand


@dataclass(frozen=True, eq=False)
class Transposed(Node):
    """The source of a copy whose levels suit the loop order."""

    of: Operand


def rename_free(expr: Expr, names: Mapping[IndexVar, IndexVar]) -> Expr:
    """Replace indices where they are free."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node not in done:
            bound = node.over if isinstance(node, Fold | Reduce) else ()
            if not any(index in names for index in node.free):
                done[node] = node
            elif any(index in names for index in bound):
                done[node] = rename_free(node, {old: new for old, new in names.items() if old not in bound})
            else:
                done[node] = node.mapped(visit).renamed(names)
        return done[node]

    return visit(expr)


def shown_name(index: IndexVar) -> str | None:
    """The user's name for an index, or None for one that the compiler made up."""
    name = index.name.split("'")[0]
    return None if "." in name or index.name.startswith("place'") else name
