"""The step of a sweep, rewritten so that it can run in one array."""

from collections.abc import Callable
from dataclasses import replace

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.affine import as_expr
from numsparse.notation.expr import Access, Expr, Operand
from numsparse.notation.folds import rename_free
from numsparse.notation.program import Definition
from numsparse.notation.sweeps import StateRead, Sweep, changes_with
from numsparse.transform.reductions import filled, operate


class Start(Definition):
    """Initial values that only the sweep which computes `owner` reads, however like another's they are."""

    owner: Operand | None = None


def _with_reads(expr: Expr, sweep: Sweep, change: Callable[[Access], Expr]) -> Expr:
    state = sweep.state.tensor
    return e.rewrite(expr, lambda node: change(node) if isinstance(node, Access) and node.tensor is state else node)


def _initial(read: Access) -> Access:
    """The same read of initial values that nothing overwrites."""
    return replace(read, tensor=replace(read.tensor, name=f"{read.tensor.name}_initial"))


def inlined_step(sweep: Sweep, private: Callable[[Expr], Expr]) -> Expr:
    """The step without temporaries that depend on the state. `private` gives reductions indices of their own."""

    def inlined(node: Expr) -> Expr:
        if not (isinstance(node, Access) and changes_with(node.tensor, sweep.state.tensor)):
            return node
        definition = node.tensor.definition
        names = dict(zip(definition.axes, node.free, strict=True))
        value = rename_free(e.rewrite(private(definition.expr), inlined), names)
        return filled(value) if definition.format.is_dense else value

    return e.rewrite(private(sweep.step), inlined)


def in_place(step: Expr, sweep: Sweep) -> Expr:
    """The step with `StateRead`s. Other places of the same step may be overwritten, so it reads a copy there."""

    def marked(read: Access) -> Expr:
        own = StateRead(read.tensor, read.subscripts, read.padded, sweep.over)
        place = as_expr(read.subscripts[sweep.axis])
        if sweep.offset(read) or not replace(sweep, step=read).crossed:
            return own
        return e.Where(operate(algebra.EQUAL, place, sweep.over), _initial(read), own)

    return _with_reads(step, sweep, marked)


def with_own_state(definition: Definition, owner: Operand) -> Definition:
    sweep = definition.expr
    assert isinstance(sweep, Sweep)
    start = sweep.state.tensor.definition
    own = replace(sweep.state.tensor, producer=Start(start.format, start.axes, start.expr, owner=owner))
    return replace(definition, expr=_with_reads(sweep, sweep, lambda read: replace(read, tensor=own)))


def as_seen(part: Expr, sweep: Sweep, result: Operand) -> Expr:
    """What a part of the step was when its turn came, from the sweep's `result`."""
    comes_before = algebra.GREATER if sweep.reverse else algebra.LESS

    def seen(read: Access) -> Expr:
        is_new = operate(comes_before, as_expr(read.subscripts[sweep.axis]), sweep.over)
        return e.Where(is_new, replace(read, tensor=result), _initial(read))

    return _with_reads(part, sweep, seen)
