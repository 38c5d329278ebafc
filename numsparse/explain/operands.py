"""A plan's tensors: their formats and levels, and what a kernel computes from them."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from numsparse.explain.document import Formula, Table
from numsparse.explain.wording import Labels, index_label, written
from numsparse.formats.format import COO, CSC, CSF, CSR, Format
from numsparse.notation.expr import Operand, accesses
from numsparse.notation.show import show, show_subscript
from numsparse.plan.plan import Plan


def format_name(format: Format) -> str:
    """A format's own name, or else that of a usual one with the same arrays."""
    usual = (CSR, CSC, COO.of_rank(len(format.levels)), CSF.of_rank(len(format.levels)))
    return format.name or next((f"like {known}" for known in usual if known.layout == format.layout), "custom")


def levels_label(format: Format, axes: Sequence[str]) -> str:
    """Each level, outermost first, with the axis that it stores."""
    return " > ".join(f"{level} {axes[axis]}" for level, axis in zip(format.levels, format.order, strict=True))


def _axis_names(tensor: Operand, plan: Plan) -> list[str]:
    """An argument's axes by the subscripts of its annotation, or else of its first read."""
    own = (read for read in (*plan.program.declared, *plan.program.reads()) if read.tensor.name == tensor.name)
    read = None if tensor.producer else next(own, None)
    if read:
        return [show_subscript(s) if s.bare else f"({show_subscript(s)})" for s in read.subscripts]
    original = getattr(tensor.producer, "of", None)
    return _axis_names(original, plan) if original else list(map(index_label, tensor.dims))


def _roles(plan: Plan, labels: Labels) -> Iterator[tuple[Operand, str]]:
    typed = {
        read.tensor.name: read.tensor for s in plan.stages for read in accesses(s.body) if not read.tensor.producer
    }
    for tensor in plan.program.tensors:
        yield typed.get(tensor.name, tensor), "argument, a view" if tensor.view else "argument"
    for launch in plan.launches:
        yield from ((copy, f"transposed {labels.tensor(copy.original)}") for copy in launch.copies)
        if launch.gather is None:
            yield from ((s.target, "result" if s.target in plan.results else "temporary") for s in launch.stages)


def tensor_table(plan: Plan, labels: Labels, sizes: Mapping[str, int] | None = None) -> Table:
    rows = []
    for tensor, role in _roles(plan, labels):
        levels = levels_label(tensor.format, _axis_names(tensor, plan))
        shape = [" x ".join(f"{sizes[dim.name]:,}" for dim in tensor.dims)] if sizes else []
        rows.append((labels.tensor(tensor), role, format_name(tensor.format), levels, str(tensor.dtype), *shape))
    shapes = ["shape"] if sizes else []
    return Table(("tensor", "role", "format", "levels, outermost first", "dtype", *shapes), rows, numbers=len(shapes))


def formulas(plan: Plan, labels: Labels) -> Formula:
    """The kernel as the user wrote it, with its implied sums spelled out."""
    program = plan.program
    stored = {read.tensor.producer: read.tensor for read in program.reads() if read.tensor.producer}
    lines = [f"{show(written(stored[own]))} = {show(own.expr)}" for own in program.definitions() if own in stored]
    for target, definition in zip(plan.results, program.results, strict=True):
        axes = f"[{', '.join(axis.name for axis in definition.axes)}]" if definition.axes else ""
        lines.append(f"{labels.tensor(target)}{axes} = {show(definition.expr)}")
    return Formula(list(dict.fromkeys(lines)))
