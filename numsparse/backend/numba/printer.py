"""Printing loop IR as Python that a person can read."""

from __future__ import annotations

import cmath
import re
import textwrap
from collections.abc import Iterator, Mapping

from numsparse.backend.numba.imports import import_lines
from numsparse.ir import statements as s
from numsparse.ir import values as v
from numsparse.lower.host import Launched, Module

_WIDTH = 116
_RANKS = (
    ("if",),
    ("or",),
    ("and",),
    ("not",),
    ("<", "<=", ">", ">=", "==", "!=", "is"),
    ("|",),
    ("^",),
    ("&",),
    ("+", "-"),
    ("*", "/", "//", "%"),
    ("unary",),
    ("atom",),
)
_RANK = {operator: rank for rank, operators in enumerate(_RANKS) for operator in operators}


def _real(number: float) -> str:
    return repr(number).replace("inf", "np.inf").replace("nan", "np.nan")


def _literal(literal: v.Literal) -> str:
    number = literal.value
    if isinstance(number, str):
        return f'"{number}"'
    if isinstance(number, complex):
        text = f"complex({_real(number.real)}, {_real(number.imag)})"
    else:
        text = _real(number) if isinstance(number, float) and not cmath.isfinite(number) else repr(number)
    return text if literal.dtype in ("", "bool", "float64", "complex128") else f"np.{literal.dtype}({text})"


class Printer:
    """`arguments` spells out what each body is launched with."""

    def __init__(self, arguments: Mapping[str, str]) -> None:
        self.arguments = arguments

    def value(self, value: v.Value, at_least: int = 0) -> str:
        text, rank = self._ranked(value)
        return text if rank >= at_least else f"({text})"

    def _ranked(self, value: v.Value) -> tuple[str, int]:
        atom = _RANK["atom"]
        match value:
            case v.Var(text) | v.Name(text):
                return text, atom
            case v.Literal():
                text = _literal(value)
                return text, _RANK["unary"] if text[0] == "-" else atom
            case v.Infix(operator, left, right):
                rank = _RANK[operator]
                # Comparisons chain in Python, and brackets around & and | spare the reader their ranks.
                sides = (_RANK["&"] + 1,) * 2 if rank == _RANK["<"] else (rank, rank + 1)
                return f"{self.value(left, sides[0])} {operator} {self.value(right, sides[1])}", rank
            case v.Prefix("not", operand):
                return f"not {self.value(operand, _RANK['unary'])}", _RANK["not"]
            case v.Prefix(operator, operand):
                return operator + self.value(operand, atom), _RANK["unary"]
            case v.Conditional(flag, yes, no):
                return f"{self.value(yes, 1)} if {self.value(flag, 1)} else {self.value(no)}", 0
            case v.Call(function, arguments):
                return f"{function}({', '.join(filter(None, map(self.value, arguments)))})", atom
            case v.Group(items):
                return f"({', '.join(map(self.value, items))}{',' * (len(items) == 1)})", atom
            case v.Load(buffer, index):
                return f"{self.value(buffer, atom)}[{self.value(index)}]", atom
        assert isinstance(value, Launched)
        return self.arguments[value.body], atom

    def _head(self, statement: s.Statement) -> str:
        match statement:
            case s.Assign(target, value, adds):
                left = self.value(target)
                return f"{left[1:-1] if isinstance(target, v.Group) else left} {'+' * adds}= {self.value(value)}"
            case s.For(variable, start, stop, _, step):
                from_zero = start == v.ZERO and not statement.short
                bounds = [start, stop, step] if step != v.ONE else [stop] if from_zero else [start, stop]
                counter = "steps" if statement.short else "range"
                return f"for {variable.name} in {counter}({', '.join(map(self.value, bounds))}):"
            case s.While(condition):
                return f"while {self.value(condition)}:"
            case s.If(condition):
                return f"if {self.value(condition)}:"
            case s.Return(value):
                return f"return {self.value(value)}"
            case s.Do(value):
                return self.value(value)
            case s.Delete(names):
                return f"del {', '.join(names)}"
        assert isinstance(statement, s.Jump)
        return statement.keyword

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

    def procedure(self, procedure: s.Procedure, parameters: tuple[v.Var, ...]) -> str:
        head = _folded(f"def {procedure.name}({', '.join(var.name for var in parameters)}):", "    ")
        summary = textwrap.wrap(
            procedure.summary, _WIDTH, initial_indent="    # ", subsequent_indent="    # ", max_lines=3
        )
        return "\n".join((head, *summary, *self.block(procedure.body, "    ")))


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


def print_body(body: s.Procedure) -> str:
    """One loop body."""
    return Printer({}).procedure(body, (*body.own, *body.shared))


def print_module(module: Module) -> tuple[str, dict[str, str]]:
    """The source of a module, and that of each of its bodies."""
    bodies = {body.name: print_body(body) for body in module.bodies}
    arguments = {body.name: ", ".join(var.name for var in body.shared) for body in module.bodies}
    driver = Printer(arguments).procedure(module.driver, module.driver.own)
    constants = "\n".join(f"{name} = {text}" for name, text in module.constants.items())
    code = "\n\n\n".join(filter(None, (constants, *bodies.values(), driver)))
    return "\n".join(import_lines(set(re.findall(r"\w+", code)))) + "\n\n\n" + code + "\n", bodies
