"""Numbers, indices and tensors as a reader would name them."""

import collections
from collections.abc import Sequence
from dataclasses import replace

from numsparse.notation.expr import Access, Expr, IndexVar, Operand, bare, rewrite
from numsparse.notation.show import short_name, show, show_subscript
from numsparse.plan.nests import LevelPath, Stream, WorkspaceSpec
from numsparse.plan.plan import Plan
from numsparse.storage.packed import Packed


def about(count: float) -> str:
    """An estimate, to three digits."""
    rounded = float(f"{count:.3g}")
    return f"{rounded:,.0f}" if rounded < 1e12 else f"{rounded:.2e}"


def held_bytes(tensor: Packed) -> int:
    return sum(array.nbytes for array in (*tensor.arrays, tensor.values))


def counted(count: int, noun: str, plural: str = "") -> str:
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def index_label(index: IndexVar) -> str:
    """The user's name for an index, or the compiler's, such as `A.1` for a coordinate on axis 1 of `A`."""
    return index.origin.label


def listed(names: Sequence[str]) -> str:
    """Names as in "A, B and C"."""
    return " and ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def order_label(order: tuple[IndexVar, ...]) -> str:
    return ", ".join(dict.fromkeys(map(index_label, order)))


def written(target: Operand) -> Access:
    """The element that a stage writes."""
    return Access(target, tuple(map(bare, target.dims)))


class Labels:
    """Names for one plan's tensors. The planner calls all its temporaries `t`, so those are numbered."""

    def __init__(self, plan: Plan) -> None:
        used = collections.Counter(parameter.name for parameter in plan.program.parameters)
        self._names: dict[Operand, str] = {}
        for launch in plan.launches:
            made = (tensor for stage in launch.stages for tensor in (stage.target, stage.flags) if tensor)
            for tensor in (*launch.copies, *made):
                name = short_name(tensor.name)
                used[name] += 1
                self._names[tensor] = name + (f"_{used[name]}" if used[name] > 1 else "")

    def tensor(self, tensor: Operand) -> str:
        return self._names.get(tensor, tensor.name)

    def expr(self, expr: Expr) -> str:
        def named(node: Expr) -> Expr:
            if isinstance(node, Access):
                return replace(node, tensor=replace(node.tensor, name=self.tensor(node.tensor)))
            return node

        return show(rewrite(expr, named))

    def storage(self, fibre: LevelPath | WorkspaceSpec) -> str:
        """A fibre as a slice, such as `A[i, :]`, with a dot for each axis that is stored further down."""
        if isinstance(fibre, WorkspaceSpec):
            return str(fibre)
        known = dict(zip(fibre.tensor.format.order, map(show_subscript, fibre.subscripts), strict=False))
        known[fibre.axis] = ":"
        return f"{self.tensor(fibre.tensor)}[{', '.join(known.get(n, '.') for n in range(len(fibre.tensor.dims)))}]"

    def stream(self, stream: Stream) -> str:
        return ("windows of " if stream.windowed else "") + self.storage(stream.storage)
