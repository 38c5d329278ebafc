"""The wrapper for a fibre that is intersected with a table: where it is far the longer, it gallops."""

import contextlib
from collections.abc import Generator

from numsparse.ir.statements import BREAK, Unrolling
from numsparse.ir.values import Value, least
from numsparse.lower.iterators.base import Iterator
from numsparse.lower.iterators.fibre import Fibre
from numsparse.lower.scope import Scope


class Guided(Iterator):
    """Walks `inner`, but leaves out stretches in which `guide` has no entry if it is `ratio` times as long.

    A gallop leads to a stretch of one entry, so both ways share a body, and even fibres pay one test.
    """

    walks = True

    def __init__(self, inner: Fibre, guide: Fibre, ratio: int) -> None:
        self.inner, self.guide, self.ratio, self.label = inner, guide, ratio, inner.label

    @contextlib.contextmanager
    def walk(self, scope: Scope, note: str, unrolling: Unrolling) -> Generator[Value, None, None]:
        inner, guide, code = self.inner, self.guide, self.inner.code
        inner.open()
        guide.position = code.variable(guide.name("q"), guide.start)
        start, stop = inner.position, inner.stop
        with code.repeat(start < stop, note=f"{note}, in stretches"):
            until = code.variable(inner.name("until"), stop)
            with code.when(stop - start > (guide.stop - guide.position) * self.ratio):
                code.leave(BREAK, when=guide.position >= guide.stop)
                code.set(start, inner.search(start, guide.coordinate(guide.position), near=True))
                code.set(until, least(start + 1, stop))
                code.add(guide.position, 1)
            inner.restrict(start, until)
            with inner.walk(scope, note, unrolling) as coordinate:
                yield coordinate
            code.set(start, until)
