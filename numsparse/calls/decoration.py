"""The mistakes that can be found at decoration, by holding the options against the program."""

from numsparse.errors import KernelError
from numsparse.notation.expr import IndexVar, distinct, nodes
from numsparse.notation.node import deep_stack
from numsparse.notation.sizes import SizeRules
from numsparse.plan.nests import shown_name
from numsparse.plan.options import Options

MAX_INDICES = 16


@deep_stack()
def check_options(options: Options, rules: SizeRules) -> None:
    """Raise KernelError for an option that names something the kernel lacks."""
    program = rules.program
    indices = distinct(filter(None, (shown_name(IndexVar(name)) for name in rules.names)))
    order = () if isinstance(options.loop_order, str) else options.loop_order
    for option, names in (("loop_order", order), ("tile", dict(options.tile)), ("grid", dict(options.grid))):
        for name in names:
            if name not in indices:
                raise KernelError(f"{option} names {name}, but the indices of {program.name} are {', '.join(indices)}")
    tensors = {parameter.name: parameter.tensor for parameter in program.parameters if parameter.format}
    for name, format in options.formats:
        if name not in tensors:
            raise KernelError(f"formats names {name}, but the tensors of {program.name} are {', '.join(tensors)}")
        tensor = tensors[name]
        if tensor and format.rank not in (None, len(tensor.dims)):
            raise KernelError(f"formats: {format} has {format.rank} axes, but {name} has {len(tensor.dims)}")
    for definition in program.definitions():
        count = max(len(node.free) for node in nodes(definition.expr))
        if max(count, len(definition.axes)) > MAX_INDICES:
            raise KernelError(f"an expression has at most {MAX_INDICES} indices at once, but this one has {count}")


def check_order(options: Options, planned: tuple[str, ...]) -> None:
    order = options.loop_order
    if not isinstance(order, str) and (missing := [name for name in planned if name not in order]):
        raise KernelError(f"loop_order={order} leaves out {', '.join(missing)}; list every index of the main nest")
