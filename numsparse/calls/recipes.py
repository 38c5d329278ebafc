"""Preparing a call with new shapes, from what the general path did for the same kind of call and class of sizes."""

import bisect
import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import CodeType
from typing import NamedTuple, cast

from numsparse.backend.numba.loader import HostFunction
from numsparse.calls import size_estimates
from numsparse.calls.binding import Arguments
from numsparse.calls.probes import Key
from numsparse.calls.recent import Recent
from numsparse.calls.results import Finish
from numsparse.calls.variants import Variant, Variants
from numsparse.errors import ShapeError

kind_of = operator.itemgetter(slice(2, None))  # of one key


class Shared(NamedTuple):
    """What the calls of one class have in common. `host` is None if it depends on their widths."""

    variant: Variant
    hash_capacity: int
    host: HostFunction | None
    tail: Callable[..., tuple[object, ...]]
    finish: Finish


class Recipe(NamedTuple):
    """How calls of one kind are prepared.

    `classify` gives the sizes of a call's keys, and a class that decides its facts and estimates. It raises KeyError
    for sizes that the general path must explain. A class that has None in `classes` takes the general path too.
    """

    classify: Callable[[Sequence[Key]], tuple[dict[str, int], Hashable]]
    classes: Recent[Hashable, Shared | None]


def new_recipe(variants: Variants, variant: Variant, arguments: Arguments, given: Sequence[str]) -> Recipe:
    """The recipe for calls like one that ran `variant`, with `sizes=` of the `given` names.

    Its function is printed: a stream of minibatches runs it at each call, and loops would take thrice as long.
    """
    lengths, row_lengths = [], []
    for number, parameter in enumerate(variants.program.parameters):
        if parameter.tensor:
            lengths += [f"keys[{number}][0][{axis}]" for axis in range(len(parameter.tensor.dims))]
            if not (format := arguments.tensors[parameter.name].format).is_dense:
                row_lengths.append(
                    f"small or place(row_bounds, keys[{number}][1] / (keys[{number}][0][{format.order[0]}] or 1))"
                )
    lengths += [f"keys[{place}][0][0]" for place in range(-len(given), 0)]
    if variants.has_plain_sizes(variant.signature):
        lines = list(_tied_sizes(variants, lengths, given))
    else:
        lines = [f"sizes = solved[({''.join(f'index({length}), ' for length in lengths)})]"]
    numbers = (f"place(bounds, sizes[{name!r}])" for name in dict.fromkeys(variants.classes.values()))
    lines += ["small = is_small(rules, sizes)", f"return sizes, (small, {', '.join((*numbers, *row_lengths))})"]
    scope = {
        "index": operator.index,
        "place": bisect.bisect_left,
        "rules": variants.rules,
        "bounds": size_estimates.class_bounds(variants.rules),
        "is_small": size_estimates.is_small,
        "row_bounds": size_estimates.ROW_BOUNDS,
        "solved": Recent(functools.partial(_solved_sizes, variants, variant, arguments.scalars, given)),
    }
    exec(_compiled("\n    ".join(["def classify(keys):", *lines])), scope)
    return Recipe(cast(Callable, scope["classify"]), Recent())


@functools.lru_cache
def _compiled(text: str) -> CodeType:
    """Each value of a scalar that can change the plan has a recipe, and all of those have one text."""
    return compile(text, "<recipe>", "exec")


def _tied_sizes(variants: Variants, lengths: Sequence[str], given: Sequence[str]) -> Iterator[str]:
    """The lines that find `sizes`, if each is one of the lengths or is fixed."""
    dims = (dim.name for tensor in variants.program.tensors for dim in tensor.dims)
    named: dict[str, str] = {}
    for name, length in (*zip((*dims, *given), lengths, strict=True), *variants.program.fixed):
        if known := named.get(variants.classes[name]):
            yield f"if {length} != {known}: raise KeyError"
        else:
            yield f"{named.setdefault(variants.classes[name], f'size{len(named)}')} = index({length})"
    yield f"sizes = {{{', '.join(f'{name!r}: {named[leader]}' for name, leader in variants.classes.items())}}}"


def _solved_sizes(
    variants: Variants, variant: Variant, scalars: Mapping[str, complex], given: Sequence[str], lengths: Sequence[int]
) -> dict[str, int]:
    """The sizes of any program. The scalars that matter here are part of a call's kind."""
    rest = iter(lengths)
    shapes = {tensor.name: tuple(next(rest) for _ in tensor.dims) for tensor in variants.program.tensors}
    try:
        sizes = variants.rules.solve(shapes, scalars, dict(zip(given, rest, strict=True)))
    except ShapeError:
        raise KeyError from None
    if variants.typed(variant.signature, scalars, sizes).results != variant.plan.program.results:
        raise KeyError
    return sizes
