"""The head of a kernel's card or report: its formula, its options, and its tensors' formats and levels."""

from collections.abc import Iterator, Mapping

from numsparse.explain.document import Block, facts, formula, note, table, title
from numsparse.explain.wording import Labels, index_label, written
from numsparse.formats.format import COO, CSC, CSF, CSR, Format
from numsparse.notation.expr import Operand, accesses
from numsparse.notation.show import show, show_subscript
from numsparse.plan.nests import Inverse
from numsparse.plan.plan import Plan


def format_name(format: Format) -> str:
    """A format's own name, or else that of a usual one with the same arrays."""
    usual = (CSR, CSC, COO.of_rank(len(format.levels)), CSF.of_rank(len(format.levels)))
    return format.name or next((f"like {known}" for known in usual if known.layout == format.layout), "custom")


def _axis_names(tensor: Operand, plan: Plan) -> list[str]:
    """An argument's axes by the subscripts of its annotation, or else of its first read."""
    own = (read for read in (*plan.program.declared, *plan.program.reads()) if read.tensor.name == tensor.name)
    read = None if tensor.producer else next(own, None)
    if read:
        return [show_subscript(s) if s.bare else f"({show_subscript(s)})" for s in read.subscripts]
    if isinstance(tensor.producer, Inverse):
        return ["key", *_axis_names(tensor.original, plan)]
    original = getattr(tensor.producer, "of", None)
    return _axis_names(original, plan) if original else list(map(index_label, tensor.dims))


def _roles(plan: Plan, labels: Labels) -> Iterator[tuple[Operand, str]]:
    read = (read.tensor for stage in plan.stages for read in accesses(stage.body))
    typed = {tensor.name: tensor for tensor in read if not tensor.producer}
    for tensor in plan.program.tensors:
        yield typed.get(tensor.name, tensor), "argument, a view" if tensor.view else "argument"
    for launch in plan.launches:
        for copy in launch.copies:
            kind = "copy of" if copy.format.order == copy.original.format.order else "transposed"
            kind = "inverse of" if isinstance(copy.producer, Inverse) else kind
            yield copy, f"{kind} {labels.tensor(copy.original)}"
        if launch.gather is None:
            yield from ((s.target, "result" if s.target in plan.results else "temporary") for s in launch.stages)


def _tensor_table(plan: Plan, labels: Labels, sizes: Mapping[str, int]) -> Block:
    rows = []
    for tensor, role in _roles(plan, labels):
        format, axes = tensor.format, _axis_names(tensor, plan)
        levels = " > ".join(f"{level} {axes[axis]}" for level, axis in zip(format.levels, format.order, strict=True))
        shape = [" x ".join(f"{sizes[dim.name]:,}" for dim in tensor.dims)] if sizes else []
        rows.append((labels.tensor(tensor), role, format_name(format), levels, str(tensor.dtype), *shape))
    shapes = ["shape"] if sizes else []
    return table(("tensor", "role", "format", "levels, outermost first", "dtype", *shapes), rows, numbers=len(shapes))


def _formulas(plan: Plan, labels: Labels) -> Block:
    """The kernel as the user wrote it, with its implied sums spelled out."""
    program = plan.program
    stored = {read.tensor.producer: read.tensor for read in program.reads() if read.tensor.producer}
    lines = [f"{show(written(stored[own]))} = {show(own.expr)}" for own in program.definitions() if own in stored]
    for target, definition in zip(plan.results, program.results, strict=True):
        axes = f"[{', '.join(axis.name for axis in definition.axes)}]" if definition.axes else ""
        lines.append(f"{labels.tensor(target)}{axes} = {show(definition.expr)}")
    return formula(*dict.fromkeys(lines))


def kernel_summary(plan: Plan, labels: Labels, sizes: Mapping[str, int] = {}) -> Iterator[Block]:
    """A kernel's name, formula, options and tensors."""
    program = plan.program
    yield title(f"{program.name}({', '.join(parameter.name for parameter in program.parameters)})")
    if summary := (program.doc or "").strip().partition("\n")[0]:
        yield note(summary)
    yield _formulas(plan, labels)
    if options := plan.model.options.as_keywords():
        yield facts(("options", ", ".join(f"{name}={value!r}" for name, value in options.items())))
    yield _tensor_table(plan, labels, sizes)
