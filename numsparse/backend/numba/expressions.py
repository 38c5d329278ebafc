"""Printing the IR's values as Python."""

import cmath
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from numsparse import algebra
from numsparse.backend.numba.spelling import INTRINSICS, Function, Spelling, dtype_name, keeps_dtype, spelling_of
from numsparse.ir import intrinsics
from numsparse.ir import values as v
from numsparse.ir.values import lanes_of
from numsparse.runtime.intrinsics import lanes, lanewise, scalar, ufuncs

_RANKS = ("if", "or", "and", "not", "< <= > >= == != is", "|", "^", "&", "+ -", "* / // %", "unary", "atom")
_RANK = {operator: rank for rank, operators in enumerate(_RANKS) for operator in operators.split()}


class Text(NamedTuple):
    """An expression, and how tightly its outermost operator binds."""

    code: str
    rank: int = _RANK["atom"]

    def within(self, rank: int) -> str:
        return self.code if self.rank >= rank else f"({self.code})"


def _real(number: float) -> str:
    return repr(number).replace("inf", "np.inf").replace("nan", "np.nan")


def _literal(literal: v.Literal) -> Text:
    number = literal.value
    if type(number) is complex:
        text = f"complex({_real(number.real)}, {_real(number.imag)})"
    else:
        text = _real(number) if isinstance(number, float) and not cmath.isfinite(number) else repr(number)
    if literal.dtype != np.dtype(type(number)):
        text = f"{dtype_name(literal.dtype)}({text})"
    return Text(text, _RANK["unary"]) if text[0] == "-" else Text(text)


def _operator(operator: str, first: Text, second: Text | None = None) -> Text:
    if second is None:
        if operator == "not":
            return Text(f"not {first.within(_RANK['unary'])}", _RANK["not"])
        return Text(operator + first.within(_RANK["atom"]), _RANK["unary"])
    rank = _RANK[operator]
    # Comparisons chain in Python, and brackets around & and | spare the reader their ranks.
    sides = (_RANK["&"] + 1,) * 2 if rank == _RANK["<"] else (rank, rank + 1)
    return Text(f"{first.within(sides[0])} {operator} {second.within(sides[1])}", rank)


class ValuePrinter:
    """`functions` names the user's own. `imports` collects the module of each name that the text needs."""

    def __init__(self, functions: Mapping[algebra.ScalarFunction, str]) -> None:
        self.functions = functions
        self.imports: dict[str, str] = {}

    def name(self, function: Function) -> str:
        if function.__module__ != "builtins":
            self.imports[function.__name__] = function.__module__
        return function.__name__

    def value(self, value: v.Value) -> str:
        return self._text(value).code

    def call(self, function: Spelling, *arguments: object) -> str:
        texts = (self.value(item) if isinstance(item, v.Value) else str(item) for item in arguments)
        return f"{function if isinstance(function, str) else self.name(function)}({', '.join(texts)})"

    def _applied(self, spelling: Spelling, operands: list[Text], in_lanes: bool = False) -> Text:
        if isinstance(spelling, str) and not spelling.startswith("np."):
            return _operator("~" if in_lanes and spelling == "not" else spelling, *operands)
        name, codes = spelling if isinstance(spelling, str) else self.name(spelling), [text.code for text in operands]
        return Text(self.call(lanewise.each, name, *codes) if in_lanes else self.call(name, *codes))

    def _text(self, value: v.Value) -> Text:
        if isinstance(value, v.Var):
            return Text(value.name)
        if isinstance(value, v.Literal):
            return _literal(value)
        if isinstance(value, v.Load):
            if lanes_of(value.index) > 1:
                return Text(self.call(lanes.gather, *value.operands))
            if lanes_of(value) > 1:
                return Text(self.call(lanes.load_lanes, *value.operands, lanes_of(value)))
            return Text(f"{self.value(value.buffer)}[{self.value(value.index)}]")
        assert isinstance(value, v.Op)
        operands = list(map(self._text, value.operands))
        if isinstance(value.operator, v.Intrinsic):
            return self._intrinsic(value.operator, value, operands)
        return self._operation(value.operator, value, operands)

    def _intrinsic(self, function: v.Intrinsic, value: v.Op, operands: list[Text]) -> Text:
        match function:
            case v.LAZY_SELECT:
                flag, yes, no = operands
                return Text(f"{yes.within(1)} if {flag.within(1)} else {no.code}", 0)
            case v.SELECT if lanes_of(value) > 1:
                return self._applied(lanes.blend, operands)
            case v.WIDEN | v.COUNT:  # the sum that it is a term of converts it
                return operands[0]
            case v.SPLAT | v.RAMP | v.FIRST_LANES:
                return Text(self.call(INTRINSICS[function.name], *value.operands, lanes_of(value)))
            case intrinsics.WORKERS | intrinsics.CHUNKS:
                return Text(f"{operands[0].code}.{function.name}")
            case intrinsics.IS_UNKNOWN:
                return _operator("is", operands[0], Text("None"))
        return self._applied(INTRINSICS[function.name], operands)

    def _cast(self, text: Text, given: np.dtype, target: np.dtype, in_lanes: bool) -> Text:
        if target.kind == "b":
            return _operator("!=", text, Text("0"))
        if given.kind == "c" and target.kind != "c":
            text = self._applied("np.real", [text], in_lanes)
        elif given.kind == "f" and target.kind == "u" and target.itemsize < 8:
            text = self._applied("np.int64", [text])  # negative values wrap, as they do in NumPy
        return self._applied(dtype_name(target), [text], in_lanes)

    def _operation(self, operation: algebra.Operation, value: v.Op, operands: list[Text]) -> Text:
        dtypes, dtype, in_lanes = [operand.dtype for operand in value.operands], value.dtype, lanes_of(value) > 1
        if operation == algebra.CAST:
            return self._cast(operands[0], dtypes[0], dtype, in_lanes)
        if operation == algebra.BITCAST:
            exact = self.call(dtype_name(dtypes[0]), operands[0].code)
            return Text(self.call(scalar.bitcast, exact, dtype_name(dtype)))
        if operation.function:
            # Un-jitted, an index is a Python number, and the function may return one.
            pairs = zip(operands, dtypes, strict=True)
            typed = (self.call(dtype_name(own), text.code) if own.kind == "i" else text.code for text, own in pairs)
            return Text(self.call(dtype_name(dtype), self.call(self.functions[operation.function], *typed)))
        spelling = spelling_of(operation, dtypes[0])
        if lanes_of(value.operands[0]) > lanes_of(value):
            name = f"np.{operation.name}" if isinstance(spelling, str) else self.name(spelling)
            return Text(self.call(lanewise.across, name, operands[0].code))
        if operation in algebra.COMPARISONS and {own.kind for own in dtypes} == {"i", "u"}:
            order = self._applied(ufuncs.compare_mixed, operands[:: 1 if dtypes[0].kind == "i" else -1])
            operands = [order if dtypes[0].kind == "i" else _operator("-", order), Text("0")]
        result = self._applied(spelling, operands, in_lanes)
        is_typed = keeps_dtype(spelling, dtype) or (in_lanes and isinstance(spelling, str))
        return result if is_typed else self._applied(dtype_name(dtype), [result], in_lanes)
