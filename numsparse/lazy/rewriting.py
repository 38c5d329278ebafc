"""A copy of a function's code in which operations go through hooks.

It works on bytecode, as a function may have no source. A hook is a constant that is subscripted, which is spelled alike
in every version of Python. A call gets its hook in the slot that Python keeps for a method.
"""

import itertools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from types import CodeType
from typing import NamedTuple

from bytecode import BinaryOp, Bytecode, Compare, Instr, Label
from bytecode.instr import InstrArg

from numsparse.lazy.liveness import last_uses

IS_SUPPORTED = sys.implementation.name == "cpython" and sys.version_info < (3, 15)
FRAME_READERS = frozenset(("locals", "vars", "eval", "exec", "breakpoint"))
_COMPREHENSIONS = ("<listcomp>", "<dictcomp>", "<setcomp>")
_CALLEE_FIRST = sys.version_info >= (3, 13)  # and then the slot for a method
_SUBSCRIPT = ("BINARY_OP", BinaryOp["SUBSCR"]) if sys.version_info >= (3, 14) else ("BINARY_SUBSCR",)

_ARITHMETIC = {"MATRIX_MULTIPLY": "matmul", "MULTIPLY": "mul", "REMAINDER": "mod", "POWER": "pow", "SUBTRACT": "sub"}
_ARITHMETIC |= {"TRUE_DIVIDE": "truediv", "FLOOR_DIVIDE": "floordiv", "SUBSCR": "getitem"}
_OPERATORS = {"UNARY_NEGATIVE": ("neg", 1), "UNARY_INVERT": ("invert", 1), "BINARY_SUBSCR": ("getitem", 2)}
# Instructions that keep or look into their operands, and how many those are.
_CONSUMERS: dict[str, Callable[[int], int]] = {
    **dict.fromkeys(("BUILD_TUPLE", "BUILD_LIST", "BUILD_SET", "BUILD_SLICE"), lambda count: count),
    **dict.fromkeys(("LIST_APPEND", "LIST_EXTEND", "SET_ADD", "SET_UPDATE", "GET_ITER"), lambda _: 1),
    **dict.fromkeys(("STORE_GLOBAL", "STORE_DEREF", "UNPACK_SEQUENCE", "UNPACK_EX", "DELETE_ATTR"), lambda _: 1),
    **dict.fromkeys(("FORMAT_SIMPLE", "CONVERT_VALUE", "UNARY_POSITIVE", "CALL_INTRINSIC_1"), lambda _: 1),
    **dict.fromkeys(("MAP_ADD", "CONTAINS_OP", "FORMAT_WITH_SPEC", "DELETE_SUBSCR"), lambda _: 2),
    "BUILD_MAP": lambda count: 2 * count,
    "BUILD_CONST_KEY_MAP": lambda count: count + 1,
    "FORMAT_VALUE": lambda flags: 2 if flags & 4 else 1,
    "MATCH_CLASS": lambda _: 3,
}


class Hooks(NamedTuple):
    """What rewritten code calls. Several operands come in a list, which a hook may empty to let go of them."""

    call: Callable[..., object]  # the callee, and then its arguments
    operator: Callable[[Callable[..., object]], Callable[[list], object]]  # the hook for a function of `operator`
    attribute: Callable[[str], Callable[[object], object]]
    set_attribute: Callable[[list], object]  # value, owner, name
    set_item: Callable[[list], object]  # value, container, key
    consume: Callable[[list], Sequence[object]]  # what to put in place of the operands, the last one first
    iterate: Callable[[object], object]  # comes before each step of a loop, with its iterator or None
    forget: Callable[[object], object]  # what a variable holds once nothing will read it


def _subscriptable(function: Callable[..., object]) -> InstrArg:
    return type("Hook", (), {"__getitem__": staticmethod(function)})()


def _on_top(function: Callable[..., object]) -> list[tuple]:
    return [("LOAD_CONST", _subscriptable(function)), ("SWAP", 2), _SUBSCRIPT]


def _on_list(function: Callable[..., object], count: int) -> list[tuple]:
    return [("BUILD_LIST", count), *_on_top(function)]


def _call_unpacked(parts: list) -> object:
    call, callee, args, *keywords = parts
    return call(callee, *args, **keywords[0]) if keywords else call(callee, *args)


def _simple(code: Sequence[object]) -> Iterator[object]:
    """The code without the instructions that stand for two."""
    for item, following in zip(code, [*code[1:], None], strict=True):
        if not isinstance(item, Instr):
            yield item
            continue
        name, parts = item.name.replace("_BORROW", ""), list[tuple]()
        if name.count("FAST") == 2 and isinstance(item.arg, tuple):
            first, _, second, _ = name.split("_")
            parts = [(f"{first}_FAST", item.arg[0]), (f"{second}_FAST", item.arg[1])]
        elif name in ("BINARY_SLICE", "STORE_SLICE"):
            parts = [("BUILD_SLICE", 2), _SUBSCRIPT if name == "BINARY_SLICE" else ("STORE_SUBSCR",)]
        elif name == "PUSH_NULL" and isinstance(following, Instr) and following.name == "CALL_FUNCTION_EX":
            parts = [("BUILD_MAP", 0)]  # no keywords
        yield from [Instr(*part, location=item.location) for part in parts or [(name, item.arg)]]


def _operator_name(instruction: str, number: int) -> str:
    if instruction == "COMPARE_OP":
        return Compare(number).name[:2].lower()
    name = BinaryOp(number).name
    plain = name.removeprefix("INPLACE_")
    return "i" * (plain != name) + _ARITHMETIC.get(plain, plain.lower())


def _hooked(instruction: Instr, hooks: Hooks) -> list[tuple]:
    """The names and arguments of the instructions that replace one."""
    name, argument = instruction.name, instruction.arg
    callee = [("LOAD_CONST", hooks.call), ("SWAP", 2)]

    def operation(named: str, count: int) -> list[tuple]:
        return _on_list(hooks.operator(getattr(operator, f"__{named}__")), count)

    match name, argument:
        case "PUSH_NULL", _:
            return callee if _CALLEE_FIRST else callee[:1]
        case "LOAD_GLOBAL" | "LOAD_SUPER_ATTR", (True, *rest):
            return [(name, (False, *rest)), *callee]
        case ("LOAD_METHOD", str(attribute)) | ("LOAD_ATTR", (True, str(attribute))):
            return [*_on_top(hooks.attribute(attribute)), *callee]
        case "LOAD_ATTR", str(attribute) | (False, str(attribute)):
            return _on_top(hooks.attribute(attribute))
        case "CALL_FUNCTION_EX", _:
            return _on_list(_call_unpacked, 3 if argument == 0 else 4)
        case "BINARY_OP" | "COMPARE_OP", int(number):
            to_bool = isinstance(argument, Compare) and argument.name.endswith("CAST")
            return operation(_operator_name(name, number), 2) + [("TO_BOOL",)] * to_bool
        case "IS_OP", _:
            return _on_list(hooks.operator(operator.is_not if argument else operator.is_), 2)
        case "STORE_SUBSCR", _:
            return [*_on_list(hooks.set_item, 3), ("POP_TOP",)]
        case "STORE_ATTR", _:
            return [("LOAD_CONST", argument), *_on_list(hooks.set_attribute, 3), ("POP_TOP",)]
        case "FOR_ITER", _:
            return [*_on_top(hooks.iterate), (name, argument)]
    if isinstance(argument, CodeType) and argument.co_name in _COMPREHENSIONS:
        return [(name, rewritten(argument, hooks))]
    if name in _OPERATORS:
        return operation(*_OPERATORS[name])
    if name in _CONSUMERS and (count := _CONSUMERS[name](argument if isinstance(argument, int) else 0)):
        return [*_on_list(hooks.consume, count), ("UNPACK_SEQUENCE", count), (name, argument)]
    return [(name, argument)]


def rewritten(code: CodeType, hooks: Hooks) -> CodeType:
    """The code of a function that is no generator, with hooks. Functions that it defines stay as they are."""
    listing = Bytecode.from_code(code)
    items = list(_simple(list(listing)))
    unused = last_uses(items) if FRAME_READERS.isdisjoint(code.co_names) else {}
    pairs = itertools.pairwise(items)
    for_loops = {label for label, item in pairs if isinstance(label, Label) and getattr(item, "name", "") == "FOR_ITER"}
    listing.clear()
    for number, item in enumerate(items):
        if not isinstance(item, Instr):
            listing.append(item)  # type: ignore[arg-type]
            continue
        parts = _hooked(item, hooks)
        if "BACKWARD" in item.name and "NO_INTERRUPT" not in item.name and item.arg not in for_loops:
            parts = [("LOAD_CONST", None), *_on_top(hooks.iterate), ("POP_TOP",), *parts]
        if number in unused and item.name != "LOAD_FAST_AND_CLEAR":
            parts += [("COPY", 1), *_on_top(hooks.forget), ("STORE_FAST", unused[number])]
        listing.extend([Instr(*part, location=item.location) for part in parts])
    return listing.to_code()
