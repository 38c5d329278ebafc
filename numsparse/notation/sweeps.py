"""`Sweep`: a recurrence, whose value at each place may read those at earlier ones."""

from collections.abc import Container, Mapping
from dataclasses import replace

from numsparse.notation.affine import as_affine, as_expr
from numsparse.notation.expr import Access, Expr, IndexVar, Operand, accesses, distinct
from numsparse.notation.node import per_node
from numsparse.notation.program import Definition


class Sweep(Expr):
    """The whole expression of a dense temporary, which takes `step` for each value of `over` in turn.

    `state` reads a temporary of its own at the axes. That holds the initial values, and the sweep overwrites it.
    `reads_earlier` is set where `step` is known to read only earlier places, however that is spelled.
    """

    step: Expr
    state: Access
    over: IndexVar
    reverse: bool = False
    reads_earlier: bool = False
    typed_like = "state"
    child_fields = "step", "state"

    @property
    def axis(self) -> int:
        """The place of `over` among the axes."""
        return self.state.free.index(self.over)

    @property
    def crossed(self) -> tuple[IndexVar, ...]:
        """The other axes along which one place depends on another."""
        reads = (read for read in accesses(self.step) if read.tensor is self.state.tensor)
        moved = (
            x for read in reads for x, own in zip(self.state.free, read.subscripts, strict=True) if own.bare is not x
        )
        return distinct(index for index in moved if index is not self.over)

    def offset(self, read: Access) -> int | None:
        """How far from the step a read of the state is, if that is fixed."""
        distance = as_affine(as_expr(read.subscripts[self.axis]), minus=self.over)
        return None if distance.terms or distance.atoms else distance.constant

    def renamed(self, names: Mapping[IndexVar, IndexVar]) -> Expr:
        return replace(self, over=names.get(self.over, self.over))


class StateRead(Access):
    """A read of a sweep's state in the core. It varies with `during` whatever its subscripts, so no loop hoists it."""

    during: IndexVar | None = None

    def free_indices(self, of_children: tuple[IndexVar, ...]) -> tuple[IndexVar, ...]:
        return distinct((*filter(None, [self.during]), *super().free_indices(of_children)))

    def renamed(self, names: Mapping[IndexVar, IndexVar]) -> Expr:
        read = super().renamed(names)
        assert isinstance(read, StateRead) and self.during
        return replace(read, during=names.get(self.during, self.during))


def reads_state(expr: Expr) -> bool:
    """Whether an expression of the core changes as a sweep goes on, so that it can't be computed beforehand."""
    return any(isinstance(read, StateRead) for read in accesses(expr))


def sweep_of(tensor: Operand) -> Sweep | None:
    expr = tensor.producer.expr if isinstance(tensor.producer, Definition) else None
    return expr if isinstance(expr, Sweep) else None


@per_node
def sources(expr: Expr) -> frozenset[Operand]:
    """The tensors that an expression reads, also through temporaries."""
    own = frozenset(read.tensor for read in accesses(expr))
    return own.union(*(sources(tensor.producer.expr) for tensor in own if isinstance(tensor.producer, Definition)))


def changes_with(tensor: Operand, state: Operand) -> bool:
    """Whether a tensor is a temporary that each step of a sweep computes anew."""
    return isinstance(tensor.producer, Definition) and state in sources(tensor.producer.expr)


def unused_name(name: str, taken: Container[str]) -> str:
    """A name for a state. Two that are alike in all else would be typed as one."""
    while name in taken:
        name += "'"
    return name
