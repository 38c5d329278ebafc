"""A fibre beside a table of another's values, for loops that run in rounds. They need no positions and no branch."""

import contextlib
from collections.abc import Callable, Generator

from numsparse.host.statements import Contents, Purpose
from numsparse.ir.statements import For, Unrolling
from numsparse.ir.values import (
    FALSE,
    ONE,
    TRUE,
    ZERO,
    Literal,
    Load,
    Value,
    all_of,
    least,
    negate,
    select,
    typed_literal,
)
from numsparse.lower.cursors import Cursors
from numsparse.lower.iterators.fibre import Fibre
from numsparse.lower.scope import MaybeValue, Scope, ValueTable
from numsparse.notation.expr import Expr, accesses
from numsparse.plan.nests import LevelPath, Loop, paths


def _for_each(
    cursors: Cursors, path: LevelPath, span: tuple[Value, Value], note: str, step: Callable[[Value], None]
) -> None:
    """Take positions two at a time, the last one twice if need be, which spares short fibres a mispredicted end."""
    with cursors.code.block() as body:
        step(position := cursors.code.fresh(cursors.label(path, "p")))
        step(cursors.code.let(cursors.label(path, "next"), least(position + 1, span[1] - 1)))
    cursors.code.emit(For(position, *span, tuple(body), Literal(2), note, unrolling=Unrolling(short=True)))


@contextlib.contextmanager
def scattered_values(cursors: Cursors, path: LevelPath, scope: Scope) -> Generator[None, None, None]:
    """Hold a fibre's values by coordinate, among zeros."""
    code, frame, parent = cursors.code, cursors.frame, cursors.above(path, scope)
    arrays, values, use = frame.arrays(path), frame.values(path.tensor), (path.tensor, Purpose.TABLE, Contents.ZEROS)
    table = frame.scratch((path, "values"), cursors.label(path, "table"), arrays.size, values.dtype, use, False)
    start, stop = span = cursors.opened(path, parent)
    zero, no_zeros = typed_literal(0, values.dtype), code.variable(cursors.label(path, "no_zeros"), TRUE)

    def place(position: Value) -> Load:
        return table[path.level.coordinate(arrays, parent.start, position)]

    def scatter(position: Value) -> None:
        value = code.let("value", values[path.level.address(arrays, parent.start, position)])
        code.set(place(position), value)
        code.set(no_zeros, all_of(no_zeros, value.differs(zero)))

    _for_each(cursors, path, span, f"{path}, its values scattered", scatter)
    longest = select(no_zeros, (stop - start) * frame.plan.model.machine.guide_ratio, -ONE)
    longest, placed = (
        code.let(cursors.label(path, "longest"), longest),
        code.variable(cursors.label(path, "placed"), FALSE),
    )
    scope.value_tables[path] = ValueTable(table, start, stop, longest, placed)
    yield
    _for_each(cursors, path, span, "and cleared", lambda position: code.set(place(position), zero))


@contextlib.contextmanager
def rounds_or_else(
    expr: Expr, loop: Loop, fibre: Fibre, scope: Scope, write: Callable[[Scope], None]
) -> Generator[Scope, None, None]:
    """Emit the rounds, and give the scope for a plain walk, with a table of positions.

    That is needed if the table hides a stored zero, to gallop along a hub, and where a round would leave the arrays.
    """
    assert loop.guide and fibre.path.parent
    cursors, code, frame, guide, path = fibre.cursors, fibre.code, fibre.cursors.frame, loop.guide, fibre.path
    table, lanes, rows = scope.value_tables[guide], loop.unrolling.rounds, frame.size(fibre.path.parent.dim)
    start, stop = code.let(fibre.name("start"), fibre.start), code.let(fibre.name("end"), fibre.stop)
    fibre.restrict(start, stop)
    entries = path.level.positions(fibre.arrays, ZERO, rows)[1]
    last = frame.lasting((path.tensor, lanes), fibre.name("last"), entries - lanes)

    def one_round(first: Value, is_last: bool) -> None:
        with code.count(fibre.name("q"), first, first + lanes, unrolling=Unrolling(rounds=lanes)) as position:
            inner, present = scope.child(), position < stop if is_last else TRUE
            inner.cursors[path] = cursors.standing(path, fibre.parent, position, present, safe=True)
            inner.indices[loop.index] = index = code.let(loop.index.origin.identifier, fibre.coordinate(position))
            value = code.let(f"{frame.symbols.stem(guide.tensor)}_val", table.values[index])
            found = MaybeValue(value, value.differs(typed_literal(0, value.dtype)))
            inner.known.update({read: found for read in accesses(expr) if paths(read)[-1] is guide})
            write(inner)

    with code.when(stop <= least(start + table.longest, last)):
        first = code.variable(fibre.name("round"), start)
        with code.repeat(first + lanes < stop, note=f"{path}, in rounds of {lanes}"):
            one_round(first, is_last=False)
            code.add(first, lanes)
        one_round(first, is_last=True)  # even for an empty fibre, as that costs less than a branch
    with code.otherwise():
        inner, positions = scope.child(), cursors.position_table(guide, table.start, table.stop)
        with code.when(negate(table.has_positions)):
            cursors.scatter_positions(guide, cursors.above(guide, inner), positions)
            code.set(table.has_positions, TRUE)
        inner.tables[guide] = positions
        yield inner
