"""The expression tree of index notation. `dtype` is None until `dtypes.py` has seen a node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from numsparse.algebra import Operation
from numsparse.formats.format import Format
from numsparse.notation.node import Node, per_node

INT64: Any = np.dtype(np.int64)
BOOL: Any = np.dtype(bool)


def distinct(items: Iterable[Any]) -> tuple[Any, ...]:
    """The items without repeats, in order; a set's order would reach the generated source."""
    return tuple(dict.fromkeys(items))


class Expr(Node):
    """A value at each point of its `free` indices. `constant` ones depend on scalar arguments and sizes alone."""

    dtype: Any
    free: tuple[IndexVar, ...]
    depth: int
    constant: bool
    can_be_constant: ClassVar[bool] = False

    def __post_init__(self) -> None:
        children = self.children
        vars(self).update(
            free=self.free_indices(distinct(index for child in children for index in child.free)),
            depth=1 + max((child.depth for child in children), default=0),
            constant=self.can_be_constant and all(child.constant for child in children),
        )

    @property
    def children(self) -> tuple[Expr, ...]:
        return ()

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        return of_children

    def mapped(self, change: Callable[[Expr], Expr]) -> Expr:
        """This node with `change` applied to its children."""
        return self

    def renamed(self, names: Mapping[IndexVar, IndexVar]) -> Expr:
        """This node with the indices that it mentions, apart from its children, replaced."""
        return self


@dataclass(frozen=True, eq=False)
class IndexVar(Expr):
    """A loop index, which is also an int64 value. Indices of one name have one size, whatever their `tag`."""

    name: str
    tag: int = 0
    dtype = INT64

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        return (self,)

    def renamed(self, names: Mapping[IndexVar, IndexVar]) -> Expr:
        return names.get(self, self)


@dataclass(frozen=True, eq=False)
class Const(Expr):
    value: Any
    dtype: Any = None
    can_be_constant = True

    @staticmethod
    def identity(fields: tuple[Any, ...]) -> tuple[Any, ...]:
        # 1, 1.0 and True are equal, and so are 0.0 and -0.0.
        return type(fields[0]), repr(fields[0]), fields[1]


@dataclass(frozen=True, eq=False)
class Param(Expr):
    """A scalar argument."""

    name: str
    dtype: Any = None
    can_be_constant = True


@dataclass(frozen=True, eq=False)
class Size(Expr):
    """The size of the indices of this name."""

    name: str
    dtype = INT64
    can_be_constant = True


@dataclass(frozen=True, eq=False)
class Absent(Expr):
    dtype: Any


@dataclass(frozen=True, eq=False)
class Operand(Node):
    """A tensor that is read or written. `dims` name the sizes of its axes.

    `view` has the sign of each axis's stride for a view. `producer` says how a temporary is computed.
    """

    name: str
    dims: tuple[IndexVar, ...]
    format: Format
    dtype: Any = None
    view: tuple[int, ...] = ()
    producer: Any = None

    @staticmethod
    def identity(fields: tuple[Any, ...]) -> tuple[Any, ...]:
        return *fields, type(fields[2]), fields[2].name


@dataclass(frozen=True, eq=False)
class Affine(Node):
    """A subscript: indices times integers, a constant, and other integer expressions times integers."""

    terms: tuple[tuple[IndexVar, int], ...] = ()
    constant: int = 0
    atoms: tuple[tuple[Expr, int], ...] = ()

    free: ClassVar[tuple[IndexVar, ...]]
    bare: ClassVar[IndexVar | None]
    gathers: ClassVar[bool]

    def __post_init__(self) -> None:
        plain = len(self.terms) == 1 and self.terms[0][1] == 1 and not self.constant and not self.atoms
        vars(self).update(
            free=distinct(index for part, _ in (*self.terms, *self.atoms) for index in part.free),
            bare=self.terms[0][0] if plain else None,
            gathers=not all(atom.constant for atom, _ in self.atoms),
        )

    def coefficient(self, index: IndexVar) -> int:
        """The factor on `index`, or 0 if the subscript is not linear in it."""
        return 0 if any(index in atom.free for atom, _ in self.atoms) else dict(self.terms).get(index, 0)

    def without(self, *indices: IndexVar) -> Affine:
        return replace(self, terms=tuple(term for term in self.terms if term[0] not in indices))


def bare(index: IndexVar) -> Affine:
    """The subscript that is just this index."""
    return Affine(((index, 1),))


@dataclass(frozen=True, eq=False)
class Access(Expr):
    """A read of a tensor. A `padded` one is absent outside the tensor."""

    tensor: Operand
    subscripts: tuple[Affine, ...]
    padded: bool = False

    @property
    def dtype(self) -> Any:  # type: ignore[override]
        return self.tensor.dtype

    @property
    def children(self) -> tuple[Expr, ...]:
        return tuple(atom for subscript in self.subscripts for atom, _ in subscript.atoms)

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        return distinct(index for subscript in self.subscripts for index in subscript.free)

    def mapped(self, change: Callable[[Expr], Expr]) -> Expr:
        if not self.children:
            return self
        changed = (replace(s, atoms=tuple((change(atom), n) for atom, n in s.atoms)) for s in self.subscripts)
        return replace(self, subscripts=tuple(changed))

    def renamed(self, names: Mapping[IndexVar, IndexVar]) -> Expr:
        changed = (replace(s, terms=tuple((names.get(x, x), n) for x, n in s.terms)) for s in self.subscripts)
        return replace(self, subscripts=tuple(changed))


@dataclass(frozen=True, eq=False)
class Apply(Expr):
    """An operation. Under `Absence.ZEROS` it is absent where all `presence_operands` are; with none, nowhere."""

    operation: Operation
    operands: tuple[Expr, ...]
    dtype: Any = None
    presence_operands: tuple[int, ...] = ()
    can_be_constant = True

    @property
    def can_raise(self) -> bool:
        """Whether this typed operation, apart from its operands, raises for some values."""
        if self.operation.refuses_negative and self.dtype.kind == "i":
            last = self.operands[-1]
            return not (isinstance(last, Const) and last.value >= 0)
        return self.operation.function is not None

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.operands

    def mapped(self, change: Callable[[Expr], Expr]) -> Expr:
        return Apply(self.operation, tuple(map(change, self.operands)), self.dtype, self.presence_operands)


@dataclass(frozen=True, eq=False)
class Where(Expr):
    condition: Expr
    yes: Expr
    no: Expr

    @property
    def dtype(self) -> Any:  # type: ignore[override]
        return self.yes.dtype

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.condition, self.yes, self.no

    def mapped(self, change: Callable[[Expr], Expr]) -> Expr:
        return Where(*map(change, self.children))


@dataclass(frozen=True, eq=False)
class Select(Expr):
    """`value` where `keep` holds, absent elsewhere."""

    value: Expr
    keep: Expr

    @property
    def dtype(self) -> Any:  # type: ignore[override]
        return self.value.dtype

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.value, self.keep

    def mapped(self, change: Callable[[Expr], Expr]) -> Expr:
        return Select(change(self.value), change(self.keep))


@dataclass(frozen=True, eq=False)
class Stored(Expr):
    """True where `value` is not absent, absent elsewhere."""

    value: Expr
    dtype = BOOL

    @property
    def children(self) -> tuple[Expr, ...]:
        return (self.value,)

    def mapped(self, change: Callable[[Expr], Expr]) -> Expr:
        return Stored(change(self.value))


@dataclass(frozen=True, eq=False)
class Reduce(Expr):
    """A reduction as the user means it: absent points count as zeros, unless `where` leaves them out."""

    operation: Operation
    body: Expr
    over: tuple[IndexVar, ...]
    where: Expr | None = None
    initial: Expr | None = None
    dtype: Any = None

    @property
    def children(self) -> tuple[Expr, ...]:
        return tuple(child for child in (self.body, self.where, self.initial) if child)

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        return tuple(index for index in of_children if index not in self.over)

    def mapped(self, change: Callable[[Expr], Expr]) -> Expr:
        where, initial = (child and change(child) for child in (self.where, self.initial))
        return Reduce(self.operation, change(self.body), self.over, where, initial, self.dtype)

    def renamed(self, names: Mapping[IndexVar, IndexVar]) -> Expr:
        return replace(self, over=tuple(names.get(index, index) for index in self.over))


@dataclass(frozen=True, eq=False)
class TopK(Expr):
    """The `count` largest entries along `over`."""

    value: Expr
    count: Expr
    over: IndexVar

    @property
    def dtype(self) -> Any:  # type: ignore[override]
        return self.value.dtype

    @property
    def children(self) -> tuple[Expr, ...]:
        return self.value, self.count

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        return distinct((*of_children, self.over))

    def mapped(self, change: Callable[[Expr], Expr]) -> Expr:
        return TopK(change(self.value), change(self.count), self.over)

    def renamed(self, names: Mapping[IndexVar, IndexVar]) -> Expr:
        return replace(self, over=names.get(self.over, self.over))


@per_node
def nodes(expr: Expr) -> tuple[Expr, ...]:
    """Each distinct node of an expression, children before parents."""
    return (*distinct(node for child in expr.children for node in nodes(child)), expr)


@per_node
def accesses(expr: Expr) -> tuple[Access, ...]:
    """Each distinct read in an expression."""
    return tuple(node for node in nodes(expr) if isinstance(node, Access))


def reduced_indices(node: Expr) -> tuple[IndexVar, ...]:
    """The indices that a node itself reduces over."""
    return node.over if isinstance(node, Reduce) else ()


def outermost(expr: Expr, wanted: Callable[[Expr], bool]) -> Iterator[Any]:
    """The nodes that satisfy `wanted` and lie under no other that does."""
    seen, pending = set(), [expr]
    while pending:
        node = pending.pop()
        if node not in seen:
            seen.add(node)
            if wanted(node):
                yield node
            else:
                pending.extend(reversed(node.children))


def rewrite(expr: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to each node, children first."""
    done: dict[Expr, Expr] = {}
    for node in nodes(expr):
        done[node] = rule(node.mapped(done.__getitem__))
    return done[expr]


def substitute(expr: Expr, replacements: Mapping[Any, Expr]) -> Expr:
    """Replace whole nodes, outermost first."""
    done = dict(replacements)

    def visit(node: Expr) -> Expr:
        if node not in done:
            done[node] = node.mapped(visit)
        return done[node]

    return visit(expr) if replacements else expr


def rename(expr: Expr, names: Mapping[IndexVar, IndexVar]) -> Expr:
    """Replace indices everywhere, bound ones too."""
    return rewrite(expr, lambda node: node.renamed(names))
