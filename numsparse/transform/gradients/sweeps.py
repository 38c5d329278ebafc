"""The gradient of a sweep. If its steps read only earlier places, their cotangents are a sweep the other way."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from numsparse import algebra
from numsparse.errors import KernelError
from numsparse.notation import expr as e
from numsparse.notation.affine import as_affine, as_expr
from numsparse.notation.expr import Access, Affine, Apply, Const, Expr, Operand
from numsparse.notation.program import stored_as
from numsparse.notation.show import show
from numsparse.notation.sweeps import Sweep, changes_with, sources, unused_name
from numsparse.transform.counting import conjuncts
from numsparse.transform.gradients.forward import renamed_to
from numsparse.transform.normalise import guarded_children

_BELOW = {algebra.LESS: (0, 1, 1), algebra.LESS_EQUAL: (0, 1, 0), algebra.GREATER: (1, 0, 1)}
_BELOW[algebra.GREATER_EQUAL] = 1, 0, 0  # the smaller side, the larger, and the least gap


def _is_negative(form: Affine) -> bool:
    """Indices count from 0."""
    return form.constant < 0 and not (form.atoms or form.strides) and all(scale < 0 for _, scale in form.terms)


def _gaps(guards: tuple[Expr, ...]) -> Iterator[Expr]:
    """Integers that are not negative where some conditions hold."""
    yield Const(0)
    for condition in (own for guard in guards for own in conjuncts(guard)):
        if isinstance(condition, Apply) and condition.operation in _BELOW:
            small, large, least = _BELOW[condition.operation]
            difference = Apply(algebra.SUBTRACT, (condition.operands[large], condition.operands[small]))
            yield Apply(algebra.SUBTRACT, (difference, Const(least)))


def _doubtful_reads(node: Expr, guards: tuple[Expr, ...], sweep: Sweep) -> Iterator[Expr]:
    """The reads of the state that may be of the step's own place, or of a later one."""
    if sweep.state.tensor not in sources(node):
        return
    if isinstance(node, Access) and node.tensor is sweep.state.tensor:
        place = as_expr(node.subscripts[sweep.axis])
        first, second = (sweep.over, place) if sweep.reverse else (place, sweep.over)
        if not any(_is_negative(as_affine(Apply(algebra.ADD, (first, gap)), minus=second)) for gap in _gaps(guards)):
            yield node
    elif sweep.over in node.binds:
        yield node
    outer = tuple(guard for guard in guards if set(guard.free).isdisjoint(node.binds))
    factors = node.children if isinstance(node, Apply) and node.operation == algebra.MULTIPLY else ()
    for child, guard in guarded_children(node):
        yield from _doubtful_reads(child, (*outer, *factors, *filter(None, [guard])), sweep)


def finished_step(sweep: Sweep, result: Operand) -> Expr:
    """The step as it reads the finished `result`, in which the earlier places are what they were at its turn."""
    state = sweep.state.tensor

    def inlined(node: Expr) -> Expr:
        if not (isinstance(node, Access) and changes_with(node.tensor, state)):
            return node
        definition = node.tensor.definition
        value = renamed_to(e.rewrite(definition.expr, inlined), definition.axes, node.free)
        return Apply(algebra.FILL, (value,)) if definition.format.is_dense else value

    step = e.rewrite(sweep.step, inlined)
    if doubtful := not sweep.reads_earlier and next(_doubtful_reads(step, (), sweep), None):
        over, sign = show(sweep.over), ">" if sweep.reverse else "<"
        raise KernelError(
            f"a sweep has a gradient only if it reads earlier places alone, but {show(doubtful)} may be at step "
            f"{over} or later, where it holds initial values. Put it under a condition such as where=j {sign} {over}, "
            "and read the other places from the initial tensor itself"
        )
    return e.rewrite(
        step, lambda own: replace(own, tensor=result) if isinstance(own, Access) and own.tensor is state else own
    )


def swept_back(result: Operand, given: Expr, taken: set[str], passed_on: Callable[[Access], Expr | None]) -> Expr:
    """The whole cotangent of a sweep: what it is `given`, and what later steps have `passed_on` from their own."""
    definition, sweep = result.definition, result.definition.expr
    assert isinstance(sweep, Sweep)
    taken.add(name := unused_name(f"{sweep.state.tensor.name}_slope", taken))
    state = stored_as(name, replace(definition, expr=Const(0)))
    if (later := passed_on(state)) is None:
        return given
    back = Sweep(Apply(algebra.ADD, (given, later)), state, sweep.over, not sweep.reverse, reads_earlier=True)
    return stored_as(f"{name}_swept", replace(definition, expr=back))
