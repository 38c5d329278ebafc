"""Letting go of the driver's arrays as soon as it is done with them, so that later steps can have their memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from numsparse.ir.statements import Delete, Procedure, Statement, walk
from numsparse.ir.values import Value, Var, subvalues
from numsparse.lower.host import Launched


def release_arrays(driver: Procedure, bodies: Sequence[Procedure]) -> Procedure:
    """Add a `del` after the last use of each array that the driver makes for its bodies, unless it then returns."""
    arrays = {body.name: [var.name for var in body.shared if var.is_buffer] for body in bodies}
    own = {name for names in arrays.values() for name in names} - {var.name for var in driver.own}

    def mentioned(statement: Statement) -> Iterator[str]:
        for inner in walk((statement,)):
            values = (value for value in vars(inner).values() if isinstance(value, Value))
            for part in (part for value in values for part in subvalues(value)):
                if isinstance(part, Launched):
                    yield from arrays[part.body]
                elif isinstance(part, Var):
                    yield part.name

    last_uses = {name: number for number, statement in enumerate(driver.body) for name in mentioned(statement)}
    result: list[Statement] = []
    for number, statement in enumerate(driver.body):
        dead = tuple(name for name, last in last_uses.items() if last == number and name in own)
        result += [statement, Delete(dead)] if dead and number < len(driver.body) - 2 else [statement]
    return replace(driver, body=tuple(result))
