"""Checking a whole module: its bodies, and that the host gives each what it declares."""

from numsparse.host.statements import Free, Module
from numsparse.ir.statements import Block, If
from numsparse.ir.types import Type, alike
from numsparse.ir.verify import require, verify, verify_types


def _verify_block(block: Block, outer: dict[str, Type]) -> dict[str, Type]:
    """Gives the variables that have a value afterwards."""
    live = dict(outer)
    for statement in block:
        verify_types(statement)
        for var in statement.reads:
            require(var.name in live, "an undefined variable", var.name)
            require(alike(live[var.name], var.type), "mismatched types", var)
        live |= {var.name: var.type for var in statement.sets}
        if isinstance(statement, If):
            first, second = (_verify_block(inner, live) for inner in statement.blocks)
            live = {name: kind for name, kind in first.items() if name in second}
        for var in statement.arrays if isinstance(statement, Free) else ():
            del live[var.name]
    return live


def verify_module(module: Module) -> Module:
    """The module, or MalformedError."""
    given = (*module.formats, *(parameter.var for parameter in module.parameters))
    _verify_block(module.host, {var.name: var.type for var in given})
    for body in module.bodies:
        verify(body)
    return module
