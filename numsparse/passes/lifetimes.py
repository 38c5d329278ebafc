"""Passing each body only what it uses, and letting go of the host's arrays as soon as it is done with them."""

from dataclasses import replace

from numsparse.host.statements import Free, Module
from numsparse.ir.statements import Procedure, Statement, walk


def drop_unused_parameters(module: Module) -> Module:
    """Those that stay come in the order of their first use."""

    def trimmed(body: Procedure) -> Procedure:
        used = dict.fromkeys(var for statement in walk(body.body) for var in statement.reads)
        return replace(body, shared=tuple(filter(set(body.shared).__contains__, used)))

    return module.with_bodies(trimmed)


def free_arrays(module: Module) -> Module:
    """Free each array that the host makes for its bodies after its last use, unless the host then returns."""
    own = {var.name: var for body in module.bodies for var in body.shared if var.use}
    for parameter in module.parameters:
        own.pop(parameter.var.name, None)
    last_uses = {
        var.name: number
        for number, statement in enumerate(module.host)
        for inner in walk((statement,))
        for var in (*inner.sets, *inner.reads)
    }
    result: list[Statement] = []
    for number, statement in enumerate(module.host):
        dead = tuple(own[name] for name, last in last_uses.items() if last == number and name in own)
        result += [statement, Free((), dead)] if dead and number < len(module.host) - 2 else [statement]
    return replace(module, host=tuple(result))
