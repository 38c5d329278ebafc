"""`Concatenation`: expressions side by side along an index."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Self

from numsparse import algebra
from numsparse.notation.affine import total
from numsparse.notation.expr import BOOL, Affine, Apply, Expr, IndexVar, Size, Where, distinct, nodes, rewrite
from numsparse.notation.node import per_node
from numsparse.notation.places import placed


class Concatenation(Expr):
    """`over` runs through each of the `parts` in turn. A part has one of `owns` in its place, with its own size."""

    parts: tuple[Expr, ...]
    owns: tuple[IndexVar, ...]
    over: IndexVar

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["dtype"] = self.parts[0].dtype

    @property
    def along(self) -> IndexVar:
        return self.over

    @property
    def binds(self) -> tuple[IndexVar, ...]:
        return self.owns

    def find_children(self) -> tuple[Expr, ...]:
        return self.parts

    def with_children(self, children: Sequence[Expr]) -> Self:
        return replace(self, parts=tuple(children))

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        return distinct((*(self.over if index in self.owns else index for index in of_children), self.over))

    def renamed(self, names: Mapping[IndexVar, IndexVar]) -> Expr:
        return replace(self, owns=tuple(names.get(x, x) for x in self.owns), over=names.get(self.over, self.over))

    def shifted(self, index: IndexVar, number: int, sign: int = 1) -> Affine:
        """An index plus or minus the place at which a part starts."""
        return Affine(((index, 1),), atoms=tuple((Size(own.name), sign) for own in self.owns[:number]))


class Boundary(Apply):
    """`index < end`, where a part of a concatenation ends. A loop over the index is cut in two there."""


@per_node
def boundaries(expr: Expr) -> tuple[Expr, ...]:
    return tuple(node for node in nodes(expr) if isinstance(node, Boundary))


def as_cases(node: Concatenation) -> Expr:
    """The same as a chain of `Where`s."""
    *cases, value = (
        placed(part, own, node.shifted(node.over, number, -1), pads=True)
        for number, (part, own) in enumerate(zip(node.parts, node.owns, strict=True))
    )
    for number, case in reversed(list(enumerate(cases, 1))):
        end = total([Size(own.name) for own in node.owns[:number]])
        value = Where(Boundary(algebra.LESS, (node.over, end), BOOL), case, value)
    return value


def all_as_cases(expr: Expr) -> Expr:
    return rewrite(expr, lambda node: as_cases(node) if isinstance(node, Concatenation) else node)
