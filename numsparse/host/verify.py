"""Checking a whole module: its bodies, and that the host gives each what it declares."""

import dataclasses

from numsparse.host import statements as h
from numsparse.ir.statements import Block, If
from numsparse.ir.types import FLAG, INDEX, REAL, Buffer, Opaque, Type, alike
from numsparse.ir.verify import require, verify, verify_types

# The types that a host statement's fields may have, by their names. Any other field holds buffers.
_FIELDS: dict[str, tuple[Type, ...]] = {"team": (Opaque.TEAM,), "rows": (Opaque.KNOWN_ROWS,), "found": (FLAG,)}
_FIELDS |= {"format": (Opaque.FORMAT,), "wanted": (Opaque.FORMAT,), "work": (REAL, INDEX)}
_FIELDS |= dict.fromkeys(("shape", "shapes", "sizes", "view", "extent", "private", "count", "beside"), (INDEX,))
_INDEX_BUFFERS = ("offsets", "coordinates", "spans")
_OUTPUTS: dict[type, str] = {h.FormTeam: "team", h.ScanSpans: "count", h.SpansOfRows: "count"}


def _verify_fields(statement: h.HostStatement) -> None:
    for field in dataclasses.fields(statement):
        name = _OUTPUTS.get(type(statement), "") if field.name == "outputs" else field.name
        for value in h.values_in(getattr(statement, field.name)):
            is_buffer = isinstance(value.type, Buffer) and (value.type.holds_indices or name not in _INDEX_BUFFERS)
            require(value.type in _FIELDS[name] if name in _FIELDS else is_buffer, "mismatched types", value)


def _verify_block(block: Block, outer: dict[str, Type]) -> dict[str, Type]:
    """Gives the variables that have a value afterwards."""
    live = dict(outer)
    for statement in block:
        verify_types(statement)
        if isinstance(statement, h.HostStatement):
            _verify_fields(statement)
        for var in statement.reads:
            require(var.name in live, "an undefined variable", var.name)
            require(alike(live[var.name], var.type), "mismatched types", var)
        live |= {var.name: var.type for var in statement.sets}
        if isinstance(statement, If):
            first, second = (_verify_block(inner, live) for inner in statement.blocks)
            live = {name: kind for name, kind in first.items() if name in second}
        for var in statement.arrays if isinstance(statement, h.Free) else ():
            del live[var.name]
    return live


def verify_module(module: h.Module) -> h.Module:
    """The module, or MalformedError."""
    given = (*module.formats, *(parameter.var for parameter in module.parameters))
    _verify_block(module.host, {var.name: var.type for var in given})
    for body in module.bodies:
        verify(body)
    return module
