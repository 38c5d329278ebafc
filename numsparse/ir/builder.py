"""Building loop IR with `with` blocks, so that the generator looks like its output."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from numsparse.ir.names import Names
from numsparse.ir.statements import Assign, Block, Do, For, If, Jump, Return, Statement, While
from numsparse.ir.values import FALSE, INDEX, ONE, TRUE, Group, Kind, Literal, Load, Name, Value, Var, lift


class Builder:
    """Collects statements. A variable's name is free again when its block ends."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self._blocks: list[list[Statement]] = [[]]
        self._locals: list[list[str]] = [[]]

    def fresh(self, name: str, dtype: np.dtype[Any] = INDEX, kind: Kind = Kind.SCALAR) -> Var:
        """A new variable of the current block."""
        self._locals[-1].append(self.names.claim(name))
        return Var(self._locals[-1][-1], dtype, kind)

    def emit(self, *statements: Statement) -> None:
        self._blocks[-1].extend(statements)

    def variable(self, name: str, value: Value | int, dtype: np.dtype[Any] = INDEX) -> Var:
        """A variable that will be assigned again."""
        var = self.fresh(name, dtype)
        self.emit(Assign(var, lift(value)))
        return var

    def let(self, name: str, value: Value, dtype: np.dtype[Any] = INDEX, kind: Kind = Kind.SCALAR) -> Value:
        """Compute a value once, here. A literal or a variable stands for itself."""
        if isinstance(value, Literal | Var | Name):
            return value
        var = self.fresh(name, dtype, kind)
        self.emit(Assign(var, value))
        return var

    def temporary(self, name: str, value: Value, dtype: np.dtype[Any] = INDEX) -> Value:
        """`let`, for a value that may be written out where it is used."""
        return self.let(name, value, dtype, Kind.TEMPORARY)

    def set(self, target: Var | Load | Group, value: Value | int) -> None:
        if target != value:
            self.emit(Assign(target, lift(value)))

    def add(self, target: Var | Load, value: Value | int, widens: bool = False) -> None:
        self.emit(Assign(target, ONE if value == TRUE else lift(value), True, widens))

    def do(self, value: Value) -> None:
        self.emit(Do(value))

    def jump(self, keyword: str, when: Value) -> None:
        with self.when(when):
            self.emit(Jump(keyword))

    def fail(self, status: str, when: Value) -> None:
        with self.when(when):
            self.emit(Return(Name(status)))

    @contextlib.contextmanager
    def block(self) -> Iterator[list[Statement]]:
        """Collect statements apart, without emitting them."""
        statements: list[Statement] = []
        self._blocks.append(statements)
        self._locals.append([])
        yield statements
        self._blocks.pop()
        for name in self._locals.pop():
            self.names.release(name)

    @contextlib.contextmanager
    def count(self, name: str, start: Value | int, stop: Value, **details: Any) -> Iterator[Var]:
        """A `for` loop."""
        with self.block() as body:
            var = self.fresh(name)
            yield var
        self.emit(For(var, lift(start), stop, tuple(body), **details))

    @contextlib.contextmanager
    def repeat(self, condition: Value, note: str = "") -> Iterator[None]:
        """A `while` loop."""
        with self.block() as body:
            yield
        self.emit(While(condition, tuple(body), note))

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """An `if`; a constant condition leaves just its body, or nothing."""
        if condition == TRUE:
            yield
            return
        with self.block() as body:
            yield
        if condition != FALSE:
            self.emit(If(condition, tuple(body)))

    @contextlib.contextmanager
    def otherwise(self) -> Iterator[None]:
        """The `else` of the `if` just emitted."""
        with self.block() as body:
            yield
        last = self._blocks[-1].pop()
        assert isinstance(last, If)
        self.emit(replace(last, otherwise=tuple(body)))

    def cases(self, branches: Sequence[tuple[Value, Block]]) -> None:
        """An `if`/`elif` chain."""
        chain: Block = ()
        for condition, body in reversed(branches):
            chain = body if condition == TRUE else (If(condition, body, chain),)
        self.emit(*chain)
