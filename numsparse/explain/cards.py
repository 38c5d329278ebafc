"""How a kernel and a `Tensor` look in a notebook."""

import numpy as np

from numsparse.calls.variants import Variant
from numsparse.explain.document import Block, as_html, facts, figures, formula, listing, note, table, title
from numsparse.explain.picture import sparsity_figures
from numsparse.explain.summary import format_name, kernel_summary
from numsparse.explain.wording import Labels, counted, held_bytes
from numsparse.notation.node import deep_stack
from numsparse.runtime.memory import in_bytes
from numsparse.storage.packed import Packed
from numsparse.storage.tensor import Tensor

_FIRST_FEW = 10


@deep_stack()
def kernel_card(variant: Variant) -> str:
    plan = variant.plan
    order, parallel = ", ".join(plan.loop_order) or "no loops", plan.parallel_loop or "none"
    loops = facts(("loop order", order), ("parallel loop", parallel))
    return as_html((*kernel_summary(plan, Labels(plan)), loops, listing("The generated module", variant.source.text)))


def _start_of(array: np.ndarray) -> str:
    first = [f"{x:.4g}" if isinstance(x, float | complex) else str(x) for x in array[:_FIRST_FEW].tolist()]
    return " ".join(first) + (" ..." if len(array) > _FIRST_FEW else "")


def _array_table(tensor: Packed) -> Block:
    rows = []
    for level, axis, arrays in tensor.levels():
        named = zip(level.arrays, arrays, strict=True)
        held = [(name, _start_of(array), f"{len(array):,}") for name, array in named] or [("", "", "")]
        rows += [("" if n else f"axis {axis}", "" if n else str(level), *cells) for n, cells in enumerate(held)]
    rows.append(("values", str(tensor.values.dtype), "", _start_of(tensor.values), f"{len(tensor.values):,}"))
    return table(("level", "kind", "array", "contents", "length"), rows, numbers=1)


def tensor_card(tensor: Tensor) -> str:
    packed, shape = tensor.packed, " x ".join(f"{length:,}" for length in tensor.shape) or "no axes"
    stored, memory = counted(tensor.nnz, "stored entry", "stored entries"), in_bytes(held_bytes(packed))
    blocks = [title(f"{'View' if packed.view else 'Tensor'}: {shape}, {format_name(tensor.format)}")]
    if packed.view:
        own = ", ".join(f"c{n}" for n in range(tensor.ndim))
        steps = (f"{a.offset} {'+' if a.stride > 0 else '-'} {abs(a.stride)}*c{n}" for n, a in enumerate(packed.view))
        blocks.append(note(f"{stored}. It shares the {memory} of its base, whose arrays are listed below."))
        blocks.append(formula(f"view[{own}] = base[{', '.join(steps)}]"))
    else:
        blocks.append(note(f"{stored} in {memory}"))
    return as_html((*blocks, figures(*sparsity_figures(packed)), _array_table(packed)))
