"""Printing a module as Python that a person can read."""

import dataclasses
import itertools
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping

import numpy as np

from numsparse.backend.numba.expressions import ValuePrinter
from numsparse.backend.numba.spelling import ALLOCATORS, STEPS, dtype_name
from numsparse.formats.format import Format
from numsparse.formats.level import LEVELS
from numsparse.host import statements as h
from numsparse.ir import statements as s
from numsparse.ir import values as v
from numsparse.runtime import status
from numsparse.runtime.intrinsics import lanes, stepping
from numsparse.runtime.threads.team import Threads

_WIDTH = 116


@dataclasses.dataclass(frozen=True)
class PrintedModule:
    """A generated module as text, that of each of its bodies, and the IR that they were printed from."""

    text: str
    bodies: Mapping[str, str]
    module: h.Module


def _folded(line: str, indent: str) -> str:
    """Break a long line after commas inside brackets."""
    if len(line) <= _WIDTH:
        return line
    lines, depth = [""], 0
    for piece in re.split(r"(?<=, )", line):
        if depth and len(lines[-1]) + len(piece) > _WIDTH:
            lines[-1:] = [lines[-1].rstrip(), indent + "    "]
        lines[-1] += piece
        depth += piece.count("(") + piece.count("[") - piece.count(")") - piece.count("]")
    return "\n".join(lines)


class Printer(ValuePrinter):
    def argument(self, item: object) -> str:
        """An input of a host statement."""
        if isinstance(item, tuple):
            return f"({', '.join(map(self.argument, item))}{',' * (len(item) == 1)})"
        if isinstance(item, Threads):
            return f"{self.name(Threads)}.{item.name}"
        if isinstance(item, np.dtype):
            return dtype_name(item)
        return self.value(item) if isinstance(item, v.Value) else repr(item)

    def step(self, statement: h.HostStatement) -> str:
        """What a host statement evaluates."""
        match statement:
            case h.Allocate(outputs, count=count, contents=contents, beside=beside):
                more = [f"beside={self.value(beside)}"] * (beside != v.ZERO)
                return self.call(ALLOCATORS[contents], count, *(dtype_name(var.dtype) for var in outputs), *more)
            case h.Launch(_, body, team, extent):
                return self.call(STEPS[h.Launch], body.name, team, extent, *body.shared)
            case h.FormTeam(_, work):
                options = ((field, getattr(statement, field.name)) for field in dataclasses.fields(statement)[2:])
                named = (f"{field.name}={self.argument(value)}" for field, value in options if value != field.default)
                return self.call(STEPS[h.FormTeam], work, *named)
            case h.Free(_, arrays):
                return f"del {', '.join(var.name for var in arrays)}"
            case h.Finish(_, results):
                return f"return {self.argument(tuple(own[0] if len(own) == 1 else own for own in results))}"
        return self.call(STEPS[type(statement)], *map(self.argument, statement.inputs))

    def _head(self, statement: s.Statement) -> str:
        match statement:
            case s.Assign(v.Load() as target, value) if v.lanes_of(target) > 1:
                return self.call(lanes.store_lanes, target.buffer, target.index, value, *target.operands[2:])
            case s.Assign(target, value, adds):
                return f"{self.value(target)} {'+' * adds}= {self.value(value)}"
            case s.For(variable, start, stop, _, step, unrolling=s.Unrolling(short=short)):
                ends = [stop] if start == v.ZERO and not short else [start, stop]
                bounds = ends if step == v.ONE else [start, stop, step]
                return f"for {variable.name} in {self.call(stepping.steps if short else range, *bounds)}:"
            case s.While(condition):
                return f"while {self.value(condition)}:"
            case s.If(condition):
                return f"if {self.value(condition)}:"
            case s.Return(outcome):
                self.imports[outcome.name] = status.__name__
                return f"return {outcome.name}"
            case s.Do(value):
                return self.value(value)
            case h.HostStatement(outputs):
                return f"{', '.join(var.name for var in outputs)}{' = ' * bool(outputs)}{self.step(statement)}"
        assert isinstance(statement, s.Jump)
        return "break" if statement.ends_loop else "continue"

    def block(self, block: s.Block, indent: str) -> Iterator[str]:
        for statement in block:
            note = getattr(statement, "note", "")
            yield _folded(indent + self._head(statement), indent) + (f"  # {note}" if note else "")
            if isinstance(statement, s.For | s.While | s.If):
                yield from self.block(statement.body, indent + "    ")
            if isinstance(statement, s.If) and statement.otherwise:
                if len(statement.otherwise) == 1 and isinstance(statement.otherwise[0], s.If):
                    first, *rest = self.block(statement.otherwise, indent)
                    yield from (f"{indent}el{first.lstrip()}", *rest)
                else:
                    yield from (f"{indent}else:", *self.block(statement.otherwise, indent + "    "))
        if not block:
            yield f"{indent}pass"

    def function(self, name: str, parameters: Iterable[v.Var], body: s.Block, summary: str = "") -> str:
        head = _folded(f"def {name}({', '.join(var.name for var in parameters)}):", "    ")
        comment = textwrap.wrap(summary, _WIDTH, initial_indent="    # ", subsequent_indent="    # ", max_lines=3)
        return "\n".join((head, *comment, *self.block(body, "    ")))

    def format(self, format: Format) -> str:
        for level in format.levels:
            if level.kind not in LEVELS:
                self.name(type(level))
        levels = (repr(str(level)) if level.kind in LEVELS else repr(level) for level in format.levels)
        return self.call(Format, *levels, *[f"order={format.order}"] * (format.order != tuple(sorted(format.order))))

    def import_lines(self) -> str:
        by_module = itertools.groupby(sorted(sorted(self.imports), key=self.imports.__getitem__), self.imports.get)
        return "\n".join(("import numpy as np", "", *(f"from {m} import {', '.join(names)}" for m, names in by_module)))


def print_module(module: h.Module) -> PrintedModule:
    printer = Printer(module.functions)
    bodies = {b.name: printer.function(b.name, (*b.own, *b.shared), b.body, b.summary) for b in module.bodies}
    host = printer.function(module.name, (parameter.var for parameter in module.parameters), module.host)
    constants = "\n".join(f"{var.name} = {printer.format(format)}" for var, format in module.formats.items())
    parts = (printer.import_lines(), constants, *bodies.values(), host)
    return PrintedModule("\n\n\n".join(filter(None, parts)) + "\n", bodies, module)
