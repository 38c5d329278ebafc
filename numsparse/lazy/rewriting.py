"""A copy of a function's code in which operations go through hooks.

It works on bytecode, as a function may have no source. A hook is a constant that is subscripted, which is spelled alike
in every version of Python. That of a call only prepares it, so that the callee sees the user's frame as its caller.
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
from numsparse.lazy.loops import simple_loops, with_new_labels

IS_SUPPORTED = sys.implementation.name == "cpython" and sys.version_info < (3, 15)
NO_SELF = object()  # in the slot that Python keeps for the object of a method, as a list can't hold NULL
_FRAME_READERS = frozenset(("locals", "vars", "eval", "exec", "breakpoint", "query", "f_locals"))
_SUBSCRIPT = ("BINARY_OP", BinaryOp["SUBSCR"]) if sys.version_info >= (3, 14) else ("BINARY_SUBSCR",)
_CALL_TOP: list[tuple] = [("PUSH_NULL",), ("SWAP", 2), ("PRECALL", 0)][: {11: 3, 12: 2}.get(sys.version_info[1], 1)]
_CALL_TOP += [("CALL", 0)]
_SKIP_UNLESS = "POP_JUMP_IF_FALSE" if sys.version_info >= (3, 12) else "POP_JUMP_FORWARD_IF_FALSE"

_ARITHMETIC = {"MATRIX_MULTIPLY": "matmul", "MULTIPLY": "mul", "REMAINDER": "mod", "POWER": "pow", "SUBTRACT": "sub"}
_ARITHMETIC |= {"TRUE_DIVIDE": "truediv", "FLOOR_DIVIDE": "floordiv", "SUBSCR": "getitem"}
_OPERATORS = {"UNARY_NEGATIVE": ("neg", 1), "UNARY_INVERT": ("invert", 1), "BINARY_SUBSCR": ("getitem", 2)}
# Instructions that keep their operands, and how many those are.
_KEEPERS: dict[str, Callable[[int], int]] = {
    **dict.fromkeys(("BUILD_TUPLE", "BUILD_LIST", "BUILD_SET", "BUILD_SLICE", "RAISE_VARARGS"), lambda count: count),
    **dict.fromkeys(("LIST_APPEND", "SET_ADD", "STORE_GLOBAL", "STORE_DEREF"), lambda _: 1),
    "MAP_ADD": lambda _: 2,
    "BUILD_MAP": lambda count: 2 * count,
    "BUILD_CONST_KEY_MAP": lambda count: count + 1,
    "BUILD_INTERPOLATION": lambda flags: 2 + (flags & 1),
}
# Those that look into their operands, by special methods that may do anything.
_INSPECTORS: dict[str, Callable[[int], int]] = {
    **dict.fromkeys(("LIST_EXTEND", "SET_UPDATE", "DICT_UPDATE", "DICT_MERGE", "GET_ITER", "GET_LEN"), lambda _: 1),
    **dict.fromkeys(("UNPACK_SEQUENCE", "UNPACK_EX", "DELETE_ATTR", "BEFORE_WITH", "MATCH_SEQUENCE"), lambda _: 1),
    **dict.fromkeys(("FORMAT_SIMPLE", "CONVERT_VALUE", "UNARY_POSITIVE", "CALL_INTRINSIC_1"), lambda _: 1),
    **dict.fromkeys(("TO_BOOL", "UNARY_NOT", "JUMP_IF_TRUE_OR_POP", "JUMP_IF_FALSE_OR_POP"), lambda _: 1),
    **{
        f"POP_JUMP{way}_IF_{truth}": lambda _: 1 for way in ("", "_FORWARD", "_BACKWARD") for truth in ("TRUE", "FALSE")
    },
    **dict.fromkeys(("CONTAINS_OP", "FORMAT_WITH_SPEC", "DELETE_SUBSCR", "MATCH_KEYS"), lambda _: 2),
    "WITH_EXCEPT_START": lambda _: 1,  # the exception, which is enough to have everything computed before `__exit__`
    "FORMAT_VALUE": lambda flags: 2 if flags & 4 else 1,
    "MATCH_CLASS": lambda _: 3,
}

Hook = Callable[[list], object]


class Hooks(NamedTuple):
    """What rewritten code calls. Several operands come in a list, which a hook may empty to let go of them.

    A hook for a call gives a function of no arguments. Its list begins with the callee and `NO_SELF`, in either order,
    or with the callee and its first argument.
    """

    call: Callable[[tuple[str, ...] | None, bool], Hook]  # by keywords (None: last in the list) and `is_literal`
    call_unpacked: Hook  # the positional arguments, and perhaps the others
    operator: Callable[[Callable[..., object], bool], Hook]  # by a function of `operator`, and `is_literal`
    attribute: Callable[[str, bool], Callable[[object], object]]  # by name, and whether it is called at once
    special: Callable[[str], Callable[[object], object]]  # `__enter__` or `__exit__`
    set_attribute: Hook  # value, owner, name
    set_item: Hook  # value, container, key
    keep: Callable[[object], object]  # what to put in place of an operand
    inspect: Callable[[object], object]
    iterate: Callable[[object], object]  # comes before each step of a loop, with its iterator or None
    is_idle: Callable[[object], bool]  # whether a loop is to go on without hooks
    is_stand_in: Callable[[str], bool]  # of a local variable, which may be unbound
    forget: Callable[[object], object]  # what a variable holds once nothing will read it


def reads_frame(code: CodeType) -> bool:
    """Whether it may look at its variables by name, so that they must hold real values."""
    return not _FRAME_READERS.isdisjoint(code.co_names)


def _subscriptable(function: Callable[..., object]) -> InstrArg:
    return type("Hook", (), {"__getitem__": staticmethod(function)})()


def _on_top(function: Callable[..., object]) -> list[tuple]:
    return [("LOAD_CONST", _subscriptable(function)), ("SWAP", 2), _SUBSCRIPT]


def _on_list(function: Callable[..., object], count: int) -> list[tuple]:
    return [("BUILD_LIST", count), *_on_top(function)]


def _on_each(function: Callable[[object], object], count: int) -> list[tuple]:
    if count <= 1:
        return _on_top(function) * count
    return [*_on_list(lambda operands: [*map(function, operands)][::-1], count), ("UNPACK_SEQUENCE", count)]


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


def _hooked(instruction: Instr, previous: object, hooks: Hooks) -> list[tuple]:
    """The names and arguments of the instructions that replace one."""
    name, argument, no_self = instruction.name, instruction.arg, ("LOAD_CONST", NO_SELF)
    before = previous.name if isinstance(previous, Instr) else ""
    is_literal = before in ("LOAD_CONST", "LOAD_SMALL_INT")  # the last operand

    def operation(named: str, count: int) -> list[tuple]:
        return _on_list(hooks.operator(getattr(operator, f"__{named}__"), is_literal), count)

    match name, argument:
        case "PUSH_NULL", _:
            return [no_self]
        case "LOAD_GLOBAL" | "LOAD_SUPER_ATTR", (True, *rest):
            is_first = name == "LOAD_GLOBAL" and sys.version_info < (3, 13)  # then an attribute may follow
            return [(name, (False, *rest)), no_self][:: -1 if is_first else 1]
        case ("LOAD_METHOD", str(attribute)) | ("LOAD_ATTR", (True, str(attribute))):
            return [*_on_top(hooks.attribute(attribute, True)), no_self]
        case "LOAD_ATTR", str(attribute) | (False, str(attribute)):
            return _on_top(hooks.attribute(attribute, False))
        case "LOAD_SPECIAL", _:
            return [
                *_on_top(hooks.special("__exit__" if argument else "__enter__")),
                ("LOAD_CONST", operator.call),
                ("SWAP", 2),
            ]
        case "PRECALL" | "KW_NAMES", _:
            return []
        case "CALL", int(count):
            keywords = getattr(previous, "arg", ()) if before == "KW_NAMES" else ()
            return _on_list(hooks.call(keywords, is_literal), count + 2) + _CALL_TOP
        case "CALL_KW", int(count):
            return _on_list(hooks.call(None, False), count + 3) + _CALL_TOP
        case "CALL_FUNCTION_EX", _:
            return _on_list(hooks.call_unpacked, 3 if argument == 0 else 4) + _CALL_TOP
        case "BINARY_OP" | "COMPARE_OP", int(number):
            to_bool = isinstance(argument, Compare) and argument.name.endswith("CAST")
            return operation(_operator_name(name, number), 2) + [*_on_top(hooks.inspect), ("TO_BOOL",)] * to_bool
        case "IS_OP", _:
            return _on_list(hooks.operator(operator.is_not if argument else operator.is_, False), 2)
        case "STORE_SUBSCR", _:
            return [*_on_list(hooks.set_item, 3), ("POP_TOP",)]
        case "STORE_ATTR", _:
            return [("LOAD_CONST", argument), *_on_list(hooks.set_attribute, 3), ("POP_TOP",)]
        case "FOR_ITER", _:
            return [*_on_top(hooks.iterate), (name, argument)]
    if name in _OPERATORS:
        return operation(*_OPERATORS[name])
    counts, hook = (_KEEPERS, hooks.keep) if name in _KEEPERS else (_INSPECTORS, hooks.inspect)
    if name not in counts:
        return [(name, argument)]
    first = argument[0] if isinstance(argument, tuple) and argument else argument
    return [*_on_each(hook, counts[name](first if isinstance(first, int) else 0)), (name, argument)]


def _switch(loop: Sequence[object], plain: Label, hooks: Hooks, may_hold_stand_ins: bool) -> list[tuple | Label]:
    """Go on in the copy of a loop that has no hooks, if it is idle, with real values in the variables that it reads."""
    goes_on = Label()
    code: list[tuple | Label] = [("LOAD_CONST", object()), *_on_top(hooks.is_idle), (_SKIP_UNLESS, goes_on)]
    loads = [item for item in loop if isinstance(item, Instr) and item.name.startswith("LOAD_FAST")]
    for name in dict.fromkeys(item.arg for item in loads if isinstance(item.arg, str) and may_hold_stand_ins):
        code += [("LOAD_CONST", name), *_on_top(hooks.is_stand_in), (_SKIP_UNLESS, is_real := Label())]
        code += [("LOAD_FAST", name), *_on_top(hooks.keep), ("STORE_FAST", name), is_real]
    return [*code, ("JUMP_BACKWARD", plain), goes_on]


def rewritten(code: CodeType, hooks: Hooks) -> CodeType:
    """The code of a function that is no generator, with hooks. Functions that it defines stay as they are."""
    listing = Bytecode.from_code(code)
    items = list(_simple(list(listing)))
    is_read = reads_frame(code)
    unused, loops = {} if is_read else last_uses(items), simple_loops(items)
    pairs = itertools.pairwise(items)
    for_loops = {label for label, item in pairs if isinstance(label, Label) and getattr(item, "name", "") == "FOR_ITER"}
    ends = {last: Label() for last in loops.values()}
    listing.clear()

    def emit(parts: Sequence[object], source: object) -> None:
        location = getattr(source, "location", None)
        listing.extend([Instr(*part, location=location) if type(part) is tuple else part for part in parts])  # type: ignore[misc]

    previous, switch = None, list[tuple | Label]()
    for number, item in enumerate(items):
        if number in loops:  # the copy goes first, so that its jumps out of the loop keep their directions
            loop = items[number : loops[number] + 1]
            plain = with_new_labels(loop)
            assert isinstance(plain[0], Label)
            leave = [] if getattr(loop[-1], "name", "") == "JUMP_BACKWARD" else [("JUMP_FORWARD", ends[loops[number]])]
            emit([("JUMP_FORWARD", item), *plain, *leave], loop[1])
            switch = _switch(loop, plain[0], hooks, not is_read)
        if not isinstance(item, Instr):
            emit([item], None)
            previous = None if isinstance(item, Label) else previous
            continue
        parts: list = [*switch, *_hooked(item, previous, hooks)]
        if "BACKWARD" in item.name and "NO_INTERRUPT" not in item.name and item.arg not in for_loops:
            parts = [("LOAD_CONST", None), *_on_top(hooks.iterate), ("POP_TOP",), *parts]
        if number in unused and item.name != "LOAD_FAST_AND_CLEAR":
            parts += [("COPY", 1), *_on_top(hooks.forget), ("STORE_FAST", unused[number])]
        if is_read and item.name == "STORE_FAST" and not _restores(items, number):
            parts[-1:] = [*_on_top(hooks.keep), parts[-1]]
        emit([*parts, ends[number]] if number in ends else parts, item)
        previous, switch = previous if item.name == "PRECALL" else item, []
    return listing.to_code()


def _restores(code: Sequence[object], number: int) -> bool:
    """Whether a store may put back what a comprehension saved of its variable, which is NULL if that was unbound."""
    saved = [item.arg for item in code if isinstance(item, Instr) and item.name == "LOAD_FAST_AND_CLEAR"]
    return getattr(code[number], "arg", None) in saved
