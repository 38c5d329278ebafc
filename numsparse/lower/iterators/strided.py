"""The wrapper for views and affine subscripts: the loop's index `x` stands for the coordinate `stride * x + offset`."""

import contextlib
from collections.abc import Generator
from dataclasses import replace

from numsparse.ir.builder import Builder
from numsparse.ir.statements import BREAK, Ascending, Unrolling
from numsparse.ir.values import ONE, TRUE, Value, Var, ceil_div
from numsparse.lower.iterators.base import Iterator
from numsparse.lower.scope import Scope


class Strided(Iterator):
    """`stride` is positive. Entries that fall between its multiples are skipped."""

    def __init__(self, code: Builder, inner: Iterator, stride: Value, offset: Value) -> None:
        self.code, self.inner, self.stride, self.offset, self.label = code, inner, stride, offset, inner.label
        self.walks = inner.walks

    def stored(self, index: Value) -> Value:
        return self.stride * index + self.offset

    def narrow(self, low: Value | None, high: Value | None) -> None:
        self.inner.narrow(low and self.stored(low), high and self.stored(high - 1) + 1)

    def open(self) -> None:
        self.inner.open()

    def step(self, front: Var, hit: Value, reads_ahead: bool) -> Ascending:
        assert self.stride == ONE
        stored = self.inner.step(front, hit, False)
        return replace(stored, coordinate=stored.coordinate - self.offset)

    def seek(self, target: Value, end: Value) -> Value:
        if self.stride == ONE:
            return self.inner.seek(self.stored(target), self.stored(end)) - self.offset
        code = self.code
        index = code.variable(f"{self.label}_next", target)
        with code.repeat(TRUE):
            found = code.let(f"{self.label}_found", self.inner.seek(self.stored(index), self.stored(end)))
            code.set(index, ceil_div(found - self.offset, self.stride))
            code.leave(BREAK, when=self.stored(index).equals(found))
        return index

    def prepare(self, coordinate: Value) -> Value | None:
        return self.inner.prepare(self.stored(coordinate))

    def arrive(self, scope: Scope, coordinate: Value, hit: Value, safe: bool = False) -> None:
        self.inner.arrive(scope, self.stored(coordinate), hit, safe)

    @contextlib.contextmanager
    def walk(self, scope: Scope, note: str, unrolling: Unrolling) -> Generator[Value, None, None]:
        with self.inner.walk(scope, note, unrolling) as coordinate:
            if self.stride == ONE:
                yield coordinate - self.offset
                return
            distance = self.code.temporary(f"{self.label}_distance", coordinate - self.offset)
            with self.code.when((distance % self.stride).equals(0)):
                yield distance // self.stride
