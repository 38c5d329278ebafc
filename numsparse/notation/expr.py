"""The expression tree of index notation. `dtype` is `UNTYPED` until `dtypes.py` has seen a node."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, ClassVar, Self, TypeVar, cast

import numpy as np

from numsparse.algebra import Operation
from numsparse.formats.format import Format
from numsparse.notation.node import Node, field_defaults, per_node
from numsparse.notation.origin import Origin, origin_of

if TYPE_CHECKING:
    from numsparse.notation.program import Definition

INT64, BOOL = np.dtype(np.int64), np.dtype(bool)
UNTYPED = cast(np.dtype, None)  # only tracing meets it, so that no later step has to test for None
Number = complex | np.number | np.bool_
Item = TypeVar("Item")
Part = TypeVar("Part", bound="Expr")


def distinct(items: Iterable[Item]) -> tuple[Item, ...]:
    """The items without repeats, in order; a set's order would reach the generated source."""
    return tuple(dict.fromkeys(items))


class _Summary:
    """What an expression finds out about itself as it is made. These are not fields."""

    dtype: np.dtype
    children: tuple[Expr, ...]
    free: tuple[IndexVar, ...]
    depth: int
    constant: bool


class Expr(Node, _Summary):
    """A value at each point of its `free` indices. `constant` ones depend on scalar arguments and sizes alone."""

    child_fields: ClassVar[tuple[str, ...]] = ()  # each holds a child or None
    typed_like: ClassVar[str | None] = None  # the field whose dtype the node has
    can_be_constant: ClassVar[bool] = False

    def __post_init__(self) -> None:
        own = vars(self)
        own["children"] = children = self.find_children()
        own.update(
            free=self.free_indices(distinct(index for child in children for index in child.free)),
            depth=1 + max((child.depth for child in children), default=0),
            constant=self.can_be_constant and all(child.constant for child in children),
        )
        if self.typed_like:
            own["dtype"] = own[self.typed_like].dtype

    def find_children(self) -> tuple[Expr, ...]:
        return tuple(filter(None, map(vars(self).get, self.child_fields)))

    def with_children(self, children: Sequence[Expr]) -> Self:
        fields = vars(self) | dict(zip(filter(vars(self).get, self.child_fields), children, strict=True))
        return type(self)(*map(fields.get, field_defaults(type(self))))

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        return of_children

    def mapped(self, change: Callable[[Expr], Expr]) -> Self:
        """This node with `change` applied to its children."""
        children = tuple(map(change, self.children))
        return self if children == self.children else self.with_children(children)

    @property
    def along(self) -> IndexVar | None:
        """A free index that the node needs whole, as a ranking does."""
        return None

    @property
    def binds(self) -> tuple[IndexVar, ...]:
        """The indices that the node itself runs through, as a reduction does."""
        return ()

    def renamed(self, names: Mapping[IndexVar, IndexVar]) -> Expr:
        """This node with the indices that it mentions, apart from its children, replaced."""
        return self


class IndexVar(Expr):
    """A loop index, which is also an int64 value. Indices of one name have one size, whatever their `tag`."""

    name: str
    tag: int = 0
    dtype = INT64

    @property
    def origin(self) -> Origin:
        return origin_of(self.name)

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        return (self,)

    def renamed(self, names: Mapping[IndexVar, IndexVar]) -> Expr:
        return names.get(self, self)


class Const(Expr):
    value: Number
    dtype: np.dtype = UNTYPED
    can_be_constant = True

    @staticmethod
    def identity(fields: tuple[object, ...]) -> tuple[object, ...]:
        # 1, 1.0 and True are equal, and so are 0.0 and -0.0.
        return type(fields[0]), repr(fields[0]), fields[1]


class Param(Expr):
    """A scalar argument."""

    name: str
    dtype: np.dtype = UNTYPED
    can_be_constant = True


class Size(Expr):
    """The size of the indices of this name."""

    name: str
    dtype = INT64
    can_be_constant = True


class Absent(Expr):
    dtype: np.dtype


def with_spelled_format(fields: tuple[object, ...]) -> tuple[object, ...]:
    """A key for fields that tells apart equal formats of different names, such as CSR and its levels."""
    return *fields, *((type(field), field.name) for field in fields if isinstance(field, Format))


class Derived(Node):
    """The producer of a tensor that the planner makes from another, with no expression of its own."""

    of: Operand


class Operand(Node):
    """A tensor that is read or written. `dims` name the sizes of its axes.

    `view` has the sign of each axis's stride for a view. `producer` says how a temporary is computed.
    """

    name: str
    dims: tuple[IndexVar, ...]
    format: Format
    dtype: np.dtype = UNTYPED
    view: tuple[int, ...] = ()
    producer: Definition | Derived | None = None

    @property
    def definition(self) -> Definition:
        """The producer of a result or of a temporary that has an expression."""
        assert self.producer and not isinstance(self.producer, Derived)
        return self.producer

    @property
    def original(self) -> Operand:
        """The tensor that this one is derived from, or else itself."""
        return self.producer.of if isinstance(self.producer, Derived) else self

    identity = staticmethod(with_spelled_format)


class Affine(Node):
    """A subscript: indices times integers, a constant, and other integer expressions times integers.

    An index in `strides` is also multiplied by a size or a scalar argument. Once typed, that is a `Stride`.
    """

    terms: tuple[tuple[IndexVar, int], ...] = ()
    constant: int = 0
    atoms: tuple[tuple[Expr, int], ...] = ()
    strides: tuple[tuple[IndexVar, Expr], ...] = ()

    free: ClassVar[tuple[IndexVar, ...]]
    bare: ClassVar[IndexVar | None]
    gathers: ClassVar[bool]

    def __post_init__(self) -> None:
        plain = len(self.terms) == 1 and self.terms[0][1] == 1 and not (self.constant or self.atoms or self.strides)
        vars(self).update(
            free=distinct(index for part, _ in (*self.terms, *self.atoms) for index in part.free),
            bare=self.terms[0][0] if plain else None,
            gathers=not all(atom.constant for atom, _ in self.atoms),
        )

    def coefficient(self, index: IndexVar) -> int:
        """The factor on `index` apart from its stride, or 0 if the subscript is not linear in it."""
        return 0 if any(index in atom.free for atom, _ in self.atoms) else dict(self.terms).get(index, 0)

    def stride(self, index: IndexVar) -> Expr | None:
        return dict(self.strides).get(index)

    def is_consecutive(self, index: IndexVar) -> bool:
        return self.coefficient(index) == 1 and not self.stride(index)

    def without(self, *indices: IndexVar) -> Affine:
        terms = tuple(term for term in self.terms if term[0] not in indices)
        return replace(self, terms=terms, strides=tuple(own for own in self.strides if own[0] not in indices))

    @property
    def parts(self) -> tuple[Expr, ...]:
        """The expressions in it, besides its indices."""
        return *(atom for atom, _ in self.atoms), *(stride for _, stride in self.strides)

    def with_parts(self, parts: Iterator[Expr]) -> Affine:
        atoms = tuple((next(parts), scale) for _, scale in self.atoms)
        return replace(self, atoms=atoms, strides=tuple((index, next(parts)) for index, _ in self.strides))

    def renamed(self, names: Mapping[IndexVar, IndexVar]) -> Affine:
        terms = tuple((names.get(index, index), scale) for index, scale in self.terms)
        return replace(self, terms=terms, strides=tuple((names.get(x, x), stride) for x, stride in self.strides))


def bare(index: IndexVar) -> Affine:
    return Affine(((index, 1),))


class Access(Expr):
    """A read of a tensor. A `padded` one is absent outside the tensor."""

    tensor: Operand
    subscripts: tuple[Affine, ...]
    padded: bool = False
    typed_like = "tensor"

    @property
    def is_plain(self) -> bool:
        """Whether it reads each place of its tensor once."""
        return not self.padded and tuple(subscript.bare for subscript in self.subscripts) == self.free

    def find_children(self) -> tuple[Expr, ...]:
        return tuple(part for subscript in self.subscripts for part in subscript.parts)

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        return distinct(index for subscript in self.subscripts for index in subscript.free)

    def with_children(self, children: Sequence[Expr]) -> Self:
        parts = iter(children)
        return replace(self, subscripts=tuple(subscript.with_parts(parts) for subscript in self.subscripts))

    def renamed(self, names: Mapping[IndexVar, IndexVar]) -> Expr:
        return replace(self, subscripts=tuple(subscript.renamed(names) for subscript in self.subscripts))


class Apply(Expr):
    """An operation. Under `Absence.ZEROS` it is absent where all `presence_operands` are; with none, nowhere."""

    operation: Operation
    operands: tuple[Expr, ...]
    dtype: np.dtype = UNTYPED
    presence_operands: tuple[int, ...] = ()
    can_be_constant = True

    @property
    def can_raise(self) -> bool:
        """Whether this typed operation, apart from its operands, raises for some values."""
        if self.operation.refuses_negative and self.dtype.kind == "i":
            last = self.operands[-1]
            return not (isinstance(last, Const) and last.value.real >= 0)
        return self.operation.function is not None

    def find_children(self) -> tuple[Expr, ...]:
        return self.operands

    def with_children(self, children: Sequence[Expr]) -> Self:
        return type(self)(self.operation, tuple(children), self.dtype, self.presence_operands)


class Stride(Apply):
    """A constant that the call has found to be positive, so that loops can divide by it."""


class Where(Expr):
    condition: Expr
    yes: Expr
    no: Expr
    typed_like = "yes"
    child_fields = "condition", "yes", "no"


class Select(Expr):
    """`value` where `keep` holds, absent elsewhere."""

    value: Expr
    keep: Expr
    typed_like = "value"
    child_fields = "value", "keep"


class Stored(Expr):
    """True where `value` is not absent, absent elsewhere."""

    value: Expr
    dtype = BOOL
    child_fields = ("value",)


class Reduce(Expr):
    """A reduction as the user means it: absent points count as zeros, unless `where` leaves them out."""

    operation: Operation
    body: Expr
    over: tuple[IndexVar, ...]
    where: Expr | None = None
    initial: Expr | None = None
    dtype: np.dtype = UNTYPED
    child_fields: ClassVar[tuple[str, ...]] = "body", "where", "initial"

    @property
    def binds(self) -> tuple[IndexVar, ...]:
        return self.over

    @property
    def start(self) -> Expr:
        """The result over no points."""
        return self.initial or Const(self.operation.identity(self.dtype) if self.operation.identity else 0, self.dtype)

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        return tuple(index for index in of_children if index not in self.over)

    def renamed(self, names: Mapping[IndexVar, IndexVar]) -> Expr:
        return replace(self, over=tuple(names.get(index, index) for index in self.over))


class Quantile(Reduce):
    """The value below which the share `level` of the points lie, between the two nearest."""

    level: Expr = Const(0.5)
    child_fields = "body", "where", "level"


class TopK(Expr):
    """The `count` largest entries along `over`."""

    value: Expr
    count: Expr
    over: IndexVar
    typed_like = "value"
    child_fields = "value", "count"

    @property
    def along(self) -> IndexVar:
        return self.over

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        return distinct((*of_children, self.over))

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


@per_node
def can_raise(expr: Expr) -> bool:
    """Whether computing a typed expression where it doesn't count could do harm."""
    operation = getattr(expr, "operation", None)  # a reduction has one too
    own = expr.can_raise if isinstance(expr, Apply) else bool(operation and operation.function)
    return own or any(map(can_raise, expr.children))


def outermost(expr: Expr, wanted: Callable[[Expr], bool]) -> Iterator[Expr]:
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


def outermost_of(expr: Expr, kind: type[Part]) -> Iterator[Part]:
    """The nodes of a class that lie under no other."""
    return (node for node in outermost(expr, lambda node: isinstance(node, kind)) if isinstance(node, kind))


def rewrite(expr: Expr, rule: Callable[[Expr], Expr]) -> Expr:
    """Apply `rule` to each node, children first."""
    done: dict[Expr, Expr] = {}
    for node in nodes(expr):
        done[node] = rule(node.mapped(done.__getitem__))
    return done[expr]


def substitute(expr: Expr, replacements: Mapping[Part, Expr], tidy: Callable[[Expr], Expr] | None = None) -> Expr:
    """Replace whole nodes, outermost first. `tidy` is applied to each node whose children have changed."""
    done: dict[Expr, Expr] = dict(replacements.items())

    def visit(node: Expr) -> Expr:
        if node not in done:
            changed = node.mapped(visit)
            done[node] = tidy(changed) if tidy and changed is not node else changed
        return done[node]

    return visit(expr) if replacements else expr


def rename(expr: Expr, names: Mapping[IndexVar, IndexVar]) -> Expr:
    """Replace indices everywhere, bound ones too."""
    return rewrite(expr, lambda node: node.renamed(names))
