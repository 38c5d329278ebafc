"""Write api.md from the docstrings: python docs/make_api.py"""

import functools
import inspect
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numsparse as ns

PAGE = Path(__file__).with_name("api.md")
INTRODUCTION = """\
# API reference

Everything that `import numsparse as ns` gives. [language.md](language.md) explains how the parts go together.
`python docs/make_api.py` writes this page from the docstrings.
"""
SECTIONS = {
    "Kernels": "sparse_kernel Kernel indices Index einsum",
    "Plain SciPy functions": "jit Jitted",
    "Formats and tensors": "Format tensor Tensor foreach read write",
    "Inside a kernel": "where select stored filled unary binary cast bitcast size pad let elementwise",
    "Block matrices and recurrences": "concatenate block sweep",
    "Reductions": "sum prod max min any all argmax argmin mean var median quantile softmax logsumexp reduce topk",
    "PyTorch": "to_torch",
    "Tuning and the cache": "compare tune clear_cache",
    "Errors and warnings": "KernelError ShapeError FormatError EfficiencyWarning",
}
MADE_BY_FUNCTIONS = (ns.Kernel, ns.Jitted, ns.Tensor)
INTERNAL = ("_", "split_call", "variant_for", "render_html", "copied", "compute_", "quiet")


def signature(function: Any) -> str:
    """Without annotations, which are mostly `Any`."""
    found = inspect.signature(function)
    kept = [p.replace(annotation=p.empty) for p in found.parameters.values() if p.name != "self"]
    return str(inspect.Signature(kept))


def members(owner: type) -> Iterator[str]:
    for name, member in vars(owner).items():
        member = member.__func__ if isinstance(member, staticmethod) else member
        is_attribute = isinstance(member, property | functools.cached_property)
        if not name.startswith(INTERNAL) and (is_attribute or inspect.isfunction(member)):
            text = " ".join((inspect.getdoc(member) or "").split())
            yield f"- `{name}{'' if is_attribute else signature(member)}`{': ' * bool(text)}{text}"


def entry(name: str) -> Iterator[str]:
    value = getattr(ns, name)
    is_error = inspect.isclass(value) and issubclass(value, Exception)
    yield f"### `ns.{name}{'' if is_error or value in MADE_BY_FUNCTIONS else signature(value)}`"
    yield inspect.cleandoc(value.__doc__)
    if is_error:
        yield f"A subclass of `{value.__base__.__name__}`."
    elif value in MADE_BY_FUNCTIONS:
        yield "\n".join(members(value))
    elif value is ns.Format:
        named = (f"`ns.{other}`" for other in ns.__all__ if isinstance(getattr(ns, other), ns.Format))
        yield f"The [ready-made formats](language.md#formats) are {', '.join(named)}."


def render() -> str:
    paragraphs = [INTRODUCTION.rstrip()]
    for title, names in SECTIONS.items():
        paragraphs += [f"## {title}", *(text for name in names.split() for text in entry(name))]
    return "\n\n".join(paragraphs) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
