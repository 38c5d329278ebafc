"""Building IR with `with` blocks, so that the generator looks like its output."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace

from numsparse.ir import statements as s
from numsparse.ir.names import Names
from numsparse.ir.types import INDEX, Type
from numsparse.ir.values import FALSE, ONE, TRUE, ZERO, Literal, Load, Value, Var, as_term, lift


class Builder:
    """Collects statements. A variable's name is free again when its block ends."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self._blocks: list[list[s.Statement]] = [[]]
        self._locals: list[list[str]] = [[]]

    def fresh(self, name: str, type: Type = INDEX, temporary: bool = False) -> Var:
        """A new variable of the current block."""
        self._locals[-1].append(self.names.claim(name))
        return Var(self._locals[-1][-1], type, temporary)

    def emit(self, *statements: s.Statement) -> None:
        self._blocks[-1].extend(statements)

    def variable(self, name: str, value: Value | int, temporary: bool = False) -> Var:
        """A variable that may be assigned again."""
        var = self.fresh(name, lift(value).type, temporary)
        self.emit(s.Assign(var, lift(value)))
        return var

    def let(self, name: str, value: Value) -> Value:
        """Compute a value once, here. A literal or a variable stands for itself."""
        return value if isinstance(value, Literal | Var) else self.variable(name, value)

    def temporary(self, name: str, value: Value) -> Value:
        """`let`, for a value that may be written out where it is used."""
        return value if isinstance(value, Literal | Var) else self.variable(name, value, temporary=True)

    def set(self, target: Var | Load, value: Value | int) -> None:
        if target != value:
            self.emit(s.Assign(target, lift(value)))

    def add(self, target: Var | Load, value: Value | int) -> None:
        self.emit(s.Assign(target, as_term(lift(value), target), adds=True))

    def do(self, value: Value) -> None:
        self.emit(s.Do(value))

    def leave(self, exit: s.Jump | s.Status, when: Value) -> None:
        """Jump, or return a status."""
        with self.when(when):
            self.emit(exit if isinstance(exit, s.Jump) else s.Return(exit))

    @contextlib.contextmanager
    def block(self) -> Iterator[list[s.Statement]]:
        """Collect statements apart, without emitting them."""
        statements: list[s.Statement] = []
        self._blocks.append(statements)
        self._locals.append([])
        yield statements
        self._blocks.pop()
        for name in self._locals.pop():
            self.names.release(name)

    @contextlib.contextmanager
    def count(
        self,
        name: str,
        start: Value | int,
        stop: Value,
        note: str = "",
        unrolling: s.Unrolling = s.Unrolling(),
        lanes: s.VectorHint | None = None,
        safe_stop: Value = ZERO,
    ) -> Iterator[Var]:
        """A `for` loop."""
        with self.block() as body:
            var = self.fresh(name)
            yield var
        self.emit(s.For(var, lift(start), stop, tuple(body), ONE, note, lanes, unrolling, safe_stop))

    @contextlib.contextmanager
    def repeat(self, condition: Value, note: str = "") -> Iterator[None]:
        """A `while` loop."""
        with self.block() as body:
            yield
        self.emit(s.While(condition, tuple(body), note))

    @contextlib.contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        """An `if`; a constant condition leaves just its body, or nothing."""
        if condition == TRUE:
            yield
            return
        with self.block() as body:
            yield
        if condition != FALSE:
            self.emit(s.If(condition, tuple(body)))

    @contextlib.contextmanager
    def otherwise(self) -> Iterator[None]:
        """The `else` of the `if` just emitted."""
        with self.block() as body:
            yield
        last = self._blocks[-1].pop()
        assert isinstance(last, s.If)
        self.emit(replace(last, otherwise=tuple(body)))

    def cases(self, branches: Sequence[tuple[Value, s.Block]]) -> None:
        """An `if`/`elif` chain."""
        chain: s.Block = ()
        for condition, body in reversed(branches):
            chain = body if condition == TRUE else (s.If(condition, body, chain),)
        self.emit(*chain)
