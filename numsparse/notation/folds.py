"""`Fold`: a reduction that visits present points only, which is what each `Reduce` is rewritten into."""

import functools
from collections.abc import Callable, Mapping

from numsparse.algebra import ADD, PLACE_REDUCTIONS, Operation
from numsparse.notation.expr import BOOL, INT64, Access, Expr, IndexVar, Reduce, TopK, outermost


class Fold(Expr):
    """A reduction of the points where `body` is present; it is absent if there are none.

    For argmax and its kin, `arg_index` numbers the points. For a quantile it is a `Rank`.
    """

    operation: Operation
    body: Expr
    over: tuple[IndexVar, ...]
    arg_index: Expr | None = None
    child_fields = "body", "arg_index"

    def __post_init__(self) -> None:
        super().__post_init__()
        vars(self)["dtype"] = INT64 if self.operation in PLACE_REDUCTIONS else self.body.dtype

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        return tuple(index for index in of_children if index not in self.over)

    @property
    def is_sum(self) -> bool:
        """Whether it adds numbers. Adding flags is `any`."""
        return self.operation == ADD and self.dtype != BOOL

    @property
    def fills_row(self) -> bool:
        """Whether it is scheduled into a workspace, which has entries at only some values of a free index."""
        return False


class Rank(Expr):
    """Which value a quantile takes, in float64: its `level` among all `points`, of which absent ones hold `rest`.

    The present ones are listed. If that list `grows`, it starts shorter than the reduced axes.
    """

    level: Expr
    points: Expr
    rest: Expr
    grows: bool = True
    typed_like = "level"
    child_fields = "level", "points", "rest"


def operands_of(expr: Expr, also: Callable[[Expr], bool] = lambda _: False) -> list[Expr]:
    """The reads, folds and top-ks that element-wise operations start from, and the nodes that `also` picks."""
    return list(outermost(expr, lambda part: isinstance(part, Access | Fold | TopK) or also(part)))


def rename_free(expr: Expr, names: Mapping[IndexVar, IndexVar]) -> Expr:
    """Replace indices where they are free."""

    @functools.cache
    def visit(node: Expr) -> Expr:
        bound = node.over if isinstance(node, Fold | Reduce) else ()
        if not any(index in names for index in node.free):
            return node
        if any(index in names for index in bound):
            return rename_free(node, {old: new for old, new in names.items() if old not in bound})
        return node.mapped(visit).renamed(names)

    return visit(expr)
