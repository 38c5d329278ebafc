"""Making a pass out of a rewrite of one body, or of one statement."""

import functools
from collections.abc import Callable
from dataclasses import replace

from numsparse.host.statements import Module
from numsparse.ir.names import Names
from numsparse.ir.statements import Block, Kind, Procedure, Statement, assigned, map_blocks, rewrite

Pass = Callable[[Module], Module]
Rule = Callable[[Kind, Names], Block | None]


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


def on_each(kind: type[Kind], inner_first: bool = False) -> Callable[[Rule[Kind]], Pass]:
    """A rule gives the statements that replace one of this kind, or None. Outer ones first, it doesn't see those."""

    def as_pass(rule: Rule[Kind]) -> Pass:
        @functools.wraps(rule)
        def change(block: Block, names: Names) -> Block:
            def visit(statement: Statement) -> Block | None:
                if inner_first and isinstance(statement, kind):
                    statement = map_blocks(statement, lambda inner: rewrite(inner, visit))
                    return rule(statement, names) or (statement,)
                return rule(statement, names) if isinstance(statement, kind) else None

            return rewrite(block, visit)

        return on_bodies(change)

    return as_pass
