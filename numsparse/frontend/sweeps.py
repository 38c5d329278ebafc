"""`ns.sweep`. It gives `Any` for the reason that `functions.py` does."""

import inspect
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from numsparse.errors import KernelError, caller_location
from numsparse.formats.format import Annotation
from numsparse.frontend.definitions import define
from numsparse.frontend.functions import bound_indices
from numsparse.frontend.traced import Temporary, Trace, TracedTensor, current_trace, expr_of
from numsparse.notation.expr import Const, Expr, Operand, TopK, accesses, bare, nodes
from numsparse.notation.show import call_text, choices, pasteable, show
from numsparse.notation.sweeps import Sweep, changes_with, sources, sweep_of, unused_name


def _state_name(step: Callable[..., object], trace: Trace) -> str:
    """The name of the step's parameter. Primes keep it apart from the kernel's, and from other sweeps' states."""
    try:
        (name,) = inspect.signature(step).bind(None).arguments
    except (TypeError, ValueError):
        raise KernelError(
            f"the step of ns.sweep is a function of one tensor, as in lambda x: ns.pad(x)[i - 1] + v; not {step!r}"
        ) from None
    return unused_name(name, (*trace.parameters, *(state.name for state in trace.states)))


def _check_step(value: Expr, state: Operand) -> None:
    """Whatever depends on the state is computed anew at each step, so it can't be stored."""
    for node in nodes(value):
        if isinstance(node, TopK) and state in sources(node):
            raise KernelError(f"{show(node)} would rank {state.name} anew at each step, which ns.sweep can't do")
    for read in accesses(value):
        if changes_with(tensor := read.tensor, state):
            if sweep_of(tensor):
                raise KernelError(f"a sweep inside the step of another can't read that one's {state.name}")
            if not read.is_plain:
                raise KernelError(
                    f"{tensor.name} changes with {state.name} at each step, so it takes only different plain indices; "
                    f"write its formula in place of {show(read)}"
                )
            _check_step(tensor.definition.expr, state)


def _warn_of_unread_initial(node: Sweep, initial: Expr, trace: Trace) -> None:
    """It is easy to expect `initial` beyond the ends too."""
    reads = [read for read in accesses(node.step) if read.tensor is node.state.tensor]
    offsets = [node.offset(read) or 0 for read in reads]
    looks_back = all(offset > 0 if node.reverse else offset < 0 for offset in offsets)
    if reads and looks_back and isinstance(initial, Const) and initial.value:
        over, read = show(node.over), pasteable(reads[0])
        first = f"ns.size({over}) - 1" if node.reverse else 0
        fault = f"initial= is never read: {read} is absent before the first step, and so counts as 0"
        cure = choices(f"ns.where({over} == {first}, {pasteable(initial)}, {read})")
        trace.warnings.append((f"{fault}; to start from it, {cure}", caller_location()))


def sweep(
    annotation: object, step: Callable[[Any], object], over: object = None, initial: object = 0, reverse: bool = False
) -> Any:
    """A dense temporary `x` that takes the value `step(x)` for each value of `over` in turn.

    `step` may read `x` anywhere: places of earlier steps hold their new values, and all others `initial`.
    """
    trace = current_trace("ns.sweep")
    start = define(annotation, expr_of(initial), trace, "ns.sweep")
    subscripts = map(expr_of, annotation.subscripts) if isinstance(annotation, Annotation) else ()
    if not (start.format.is_dense and start.axes and tuple(subscripts) == start.axes):
        raise KernelError(
            f"ns.sweep needs a dense format with an index for each axis, as in Dense[i, k]; not {annotation!r}"
        )
    along = () if over is None else bound_indices(0, over)
    if len(along) != 1 or along[0] not in start.axes:
        raise KernelError(f"ns.sweep goes along one of the indices of {annotation!r}, as in over={show(start.axes[0])}")
    if not isinstance(reverse, bool | np.bool_):
        raise KernelError(f"reverse= takes True or False, not {reverse!r}")
    state = TracedTensor(_state_name(step, trace), start.format)
    state.tensor = Operand(state.name, start.axes, start.format, producer=start)
    trace.states.append(state.tensor)
    state.subscripts = tuple(map(bare, start.axes))
    value = define(annotation, expr_of(step(state)), trace, "ns.sweep").expr
    _check_step(value, state.tensor)
    definition = replace(start, expr=(node := Sweep(value, state.expr, along[0], bool(reverse))))
    _warn_of_unread_initial(node, start.expr, trace)
    tensor = Temporary(call_text("ns.sweep", repr(annotation), "..."), definition, trace)
    tensor.subscripts = state.subscripts
    return tensor
