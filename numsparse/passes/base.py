"""Making a pass out of a rewrite of one body."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import replace

from numsparse.host.statements import Module
from numsparse.ir.names import Names
from numsparse.ir.statements import Block, Procedure, assigned

Pass = Callable[[Module], Module]


def on_bodies(change: Callable[[Block, Names], Block]) -> Pass:
    """`change` takes the statements of a body, and a pool for the names of new variables."""

    @functools.wraps(change)
    def run(module: Module) -> Module:
        def changed(body: Procedure) -> Procedure:
            def taken() -> list[str]:
                return [*module.reserved, *(var.name for var in (*body.own, *body.shared, *assigned(body.body)))]

            return replace(body, body=change(body.body, Names(taken)))

        return module.with_bodies(changed)

    return run
