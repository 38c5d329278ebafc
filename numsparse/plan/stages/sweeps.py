"""What a sweep allows of its stage: its steps come in order, and only indices that they don't cross are shared."""

from numsparse.errors import KernelError, Location
from numsparse.notation.expr import IndexVar, nodes
from numsparse.notation.folds import Fold
from numsparse.notation.show import show
from numsparse.notation.sweeps import Sweep, reads_state
from numsparse.plan.nests import shown_name
from numsparse.plan.options import Options


def _names(*indices: IndexVar) -> set[str | None]:
    return set(map(shown_name, indices))


def check_options(sweep: Sweep, options: Options, location: Location) -> None:
    """Raise KernelError for an option that would take the steps out of their order."""
    folds = (node for node in nodes(sweep.step) if isinstance(node, Fold) and reads_state(node))
    inside = _names(*sweep.crossed, *(index for fold in folds for index in fold.over)) - _names(*sweep.free)
    inside |= _names(*sweep.crossed)
    order, over = () if isinstance(options.loop_order, str) else options.loop_order, shown_name(sweep.over)
    for option, names, barred in (
        ("loop_order", order[: order.index(over)] if over in order else (), inside),
        ("tile", dict(options.tile), _names(*sweep.crossed)),
        ("grid", dict(options.grid), _names(sweep.over, *sweep.crossed)),
    ):
        for name in barred.intersection(names):
            needs = "in order" if name == over else f"in order, each for all {name}"
            fault = f"{option}= would reorder the sweep over {show(sweep.over)}, whose steps must come {needs}"
            raise KernelError(
                f"{fault}; leave {name} out" if option != "loop_order" else f"{fault}; put {over} first", location
            )


def independent_axes(sweep: Sweep) -> tuple[IndexVar, ...]:
    return tuple(index for index in sweep.state.free if index not in (sweep.over, *sweep.crossed))
