"""How a kernel and a `Tensor` look in a notebook."""

from __future__ import annotations

from collections.abc import Iterator, Mapping

import numpy as np

from numsparse.calls.variants import Variant
from numsparse.explain.document import Block, Facts, Figures, Formula, Listing, Note, Table, Title, as_html
from numsparse.explain.memory import held_bytes
from numsparse.explain.operands import format_name, formulas, tensor_table
from numsparse.explain.picture import sparsity_figures
from numsparse.explain.wording import Labels, counted, in_bytes
from numsparse.notation.node import deep_stack
from numsparse.plan.plan import Plan
from numsparse.storage.packed import Packed
from numsparse.storage.tensor import Tensor

_FIRST_FEW = 10


def kernel_summary(plan: Plan, labels: Labels, sizes: Mapping[str, int] | None = None) -> Iterator[Block]:
    """A kernel's name, formula, options and tensors."""
    program = plan.program
    yield Title(f"{program.name}({', '.join(parameter.name for parameter in program.parameters)})")
    if summary := (program.doc or "").strip().partition("\n")[0]:
        yield Note(summary)
    yield formulas(plan, labels)
    if options := plan.options.as_keywords():
        yield Facts([("options", ", ".join(f"{name}={value!r}" for name, value in options.items()))])
    yield tensor_table(plan, labels, sizes)


def kernel_card(variant: Variant) -> str:
    plan = variant.plan
    facts = [("loop order", ", ".join(plan.loop_order) or "no loops"), ("parallel loop", plan.parallel_loop or "none")]
    with deep_stack():
        summary = list(kernel_summary(plan, Labels(plan)))
    return as_html((*summary, Facts(facts), Listing("The generated module", variant.source.text)))


def _start_of(array: np.ndarray) -> str:
    first = [f"{x:.4g}" if isinstance(x, float | complex) else str(x) for x in array[:_FIRST_FEW].tolist()]
    return " ".join(first) + (" ..." if len(array) > _FIRST_FEW else "")


def _array_table(tensor: Packed) -> Table:
    rows = []
    for level, axis, arrays in tensor.levels():
        named = zip(level.arrays, arrays, strict=True)
        held = [(name, _start_of(array), f"{len(array):,}") for name, array in named] or [("", "", "")]
        rows += [("" if n else f"axis {axis}", "" if n else str(level), *cells) for n, cells in enumerate(held)]
    rows.append(("values", str(tensor.values.dtype), "", _start_of(tensor.values), f"{len(tensor.values):,}"))
    return Table(("level", "kind", "array", "contents", "length"), rows, numbers=1)


def tensor_card(tensor: Tensor) -> str:
    packed, shape = tensor.packed, " x ".join(f"{length:,}" for length in tensor.shape) or "no axes"
    stored, memory = counted(tensor.nnz, "stored entry", "stored entries"), in_bytes(held_bytes(packed))
    blocks: list[Block] = [Title(f"{'View' if packed.view else 'Tensor'}: {shape}, {format_name(tensor.format)}")]
    if packed.view:
        steps = [
            f"{axis.offset} {'+' if axis.stride > 0 else '-'} {abs(axis.stride)}*c{n}"
            for n, axis in enumerate(packed.view)
        ]
        blocks.append(Note(f"{stored}. It shares the {memory} of its base, whose arrays are listed below."))
        blocks.append(Formula([f"view[{', '.join(f'c{n}' for n in range(tensor.ndim))}] = base[{', '.join(steps)}]"]))
    else:
        blocks.append(Note(f"{stored} in {memory}"))
    return as_html((*blocks, Figures(sparsity_figures(packed)), _array_table(packed)))
