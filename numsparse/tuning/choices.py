"""The combinations of options that a comparison tries."""

import itertools
from collections.abc import Mapping, Sequence

from numsparse.calls.decoration import check_options
from numsparse.errors import KernelError
from numsparse.frontend.traced import Index
from numsparse.kernel import Kernel
from numsparse.plan.options import CHOICES

_FEW_INDICES = 3


def _values(option: str, given: object, index_names: Sequence[str] = ()) -> list[object]:
    """The values to try. A lone value, such as the order (i, j), stands for a list of one."""
    if option in ("formats", "tile") and isinstance(given, Mapping):
        each = [_values(f"{option}[{name!r}]", value) for name, value in given.items()]
        return [dict(zip(given, picked, strict=True)) for picked in itertools.product(*each)]
    if not isinstance(given, list | tuple | range):
        return [given]
    if not given:
        raise KernelError(f"{option} lists no values to compare")
    names_indices = any(isinstance(item, Index) or (isinstance(item, str) and item in index_names) for item in given)
    return [given] if option == "loop_order" and names_indices else list(given)


def listed(kernel: Kernel, lists: Mapping[str, object]) -> list[dict[str, object]]:
    """Each combination of the listed values, checked, with indices replaced by their names."""
    combinations, index_names = [], list(kernel.variants.rules.names)
    for picked in itertools.product(*(_values(option, given, index_names) for option, given in lists.items())):
        options = kernel.options.updated(dict(zip(lists, picked, strict=True)))
        check_options(options, kernel.variants.rules)
        plain = {name: getattr(options, name) for name in lists}
        combinations.append({name: value if name in CHOICES else dict(value) for name, value in plain.items()})
    return combinations


def sensible(kernel: Kernel) -> list[dict[str, object]]:
    """The kernel as it is, and then one option changed at a time."""
    formats = kernel.variants.formats
    sparse = [read for read in kernel.program.reads() if not formats.get(read.tensor.name, read.tensor.format).is_dense]
    indices = kernel.loop_order
    orders = itertools.permutations(indices) if len(indices) <= _FEW_INDICES else ()
    tried: dict[str, tuple[object, ...]] = {"loop_order": (*CHOICES["loop_order"], *orders)} if len(indices) > 1 else {}
    tried["parallel"] = "auto", "none", "any-storage-outer-loop"
    if any(subscript.free and not subscript.bare for read in sparse for subscript in read.subscripts):
        tried["affine"] = CHOICES["affine"]
    if len(sparse) > 1:
        tried["merge"] = CHOICES["merge"]
    own = kernel.options
    return [{}, *({name: value} for name, values in tried.items() for value in values if value != getattr(own, name))]


def label(options: Mapping[str, object]) -> str:
    """A short name for a combination."""

    def spelled(value: object) -> str:
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{key}: {spelled(item)}" for key, item in value.items()) + "}"
        return f"({', '.join(map(str, value))})" if isinstance(value, tuple) else str(value)

    return ", ".join(f"{name}={spelled(value)}" for name, value in options.items()) or "as written"
