"""Letting go of the driver's arrays as soon as it is done with them, so that later steps can have their memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace

from numsparse.ir.statements import Assign, Block, Delete, Procedure, Return, Statement, blocks_of, map_blocks, walk
from numsparse.ir.values import Value, Var, subvalues
from numsparse.lower.driver import Launched


def release_arrays(driver: Procedure, bodies: Sequence[Procedure]) -> Procedure:
    """Add a `del` after the last use of each array that the driver makes for its bodies."""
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

    def released(block: Block, names: set[str]) -> Block:
        """`names` are the arrays that nothing outside the block mentions."""
        places: dict[str, list[int]] = {}
        for number, statement in enumerate(block):
            for name in dict.fromkeys(mentioned(statement)):
                places.setdefault(name, []).append(number)
        result: list[Statement] = []
        for number, statement in enumerate(block):
            ending = [name for name, found in places.items() if name in names and found[-1] == number]
            inside = {name for name in ending if blocks_of(statement) and len(places[name]) == 1}
            result.append(map_blocks(statement, lambda inner, inside=inside: released(inner, inside)))  # type: ignore[misc]
            dead = tuple(name for name in ending if isinstance(block[places[name][0]], Assign))
            if dead and not any(isinstance(last, Return) for last in block[number : number + 2]):
                result.append(Delete(dead))
        return tuple(result)

    return replace(driver, body=released(driver.body, own))
