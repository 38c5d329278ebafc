"""Expressions as text, for errors, comments and `explain`."""

from collections.abc import Callable, Iterable
from dataclasses import replace

import numpy as np

from numsparse import algebra
from numsparse.algebra import ADD, CAST, FILL, LOGICAL_AND, LOGICAL_OR, MAXIMUM, MINIMUM, MULTIPLY, Operation
from numsparse.notation import expr as e
from numsparse.notation.concatenation import Concatenation
from numsparse.notation.folds import Fold
from numsparse.notation.origin import origin_of
from numsparse.notation.sweeps import Sweep

_LONGEST = 400
_LONGEST_ARGUMENT = 120
_LONGEST_TO_PASTE = 4000
_UNWRITTEN = (FILL, algebra.DETACH, algebra.WEAK)  # each has its operand's value
_REDUCTIONS = {ADD: "sum", MULTIPLY: "prod", MAXIMUM: "max", MINIMUM: "min", LOGICAL_OR: "any", LOGICAL_AND: "all"}


def short_name(name: str) -> str:
    """A tensor's name without the arguments that a temporary with no variable is called by."""
    return name.partition("(")[0].removeprefix("ns.")


def call_text(function: str, *arguments: str) -> str:
    """What a temporary with no variable is called. Long arguments are left out, as such names nest."""
    return f"{function}({', '.join(text if len(text) <= _LONGEST_ARGUMENT else '...' for text in arguments)})"


def choices(*spellings: str) -> str:
    """The end of a message: what to write, one spelling to a line."""
    return "\n    ".join(("write one of" if len(spellings) > 1 else "write", *spellings))


def show_subscript(subscript: e.Affine, shown: Callable[[e.Expr], str] | None = None) -> str:
    """A subscript as a user would write it."""
    shown = shown or show
    strides = {
        x: f"({shown(own)})*" if _symbol(own) not in ("", "*") else f"{shown(own)}*" for x, own in subscript.strides
    }
    parts = [(strides.get(index, "") + shown(index), scale) for index, scale in subscript.terms]
    parts += [(shown(atom), scale) for atom, scale in subscript.atoms]
    signed = [("-" if n < 0 else "+", text if abs(n) == 1 else f"{abs(n)}*{text}") for text, n in parts]
    if subscript.constant or not parts:
        signed.append(("-" if subscript.constant < 0 else "+", str(abs(subscript.constant))))
    text = " ".join(f"{sign} {part}" for sign, part in signed)
    return text[2:] if text[0] == "+" else "-" + text[2:]


def show_indices(indices: Iterable[e.IndexVar]) -> str:
    """The argument of `over=`."""
    names = [show(index) for index in indices]
    return names[0] if len(names) == 1 else f"({', '.join(names)})"


def reduction_name(operation: Operation) -> str:
    return _REDUCTIONS.get(operation, operation.name)


def _symbol(node: e.Expr) -> str:
    return node.operation.symbol if isinstance(node, e.Apply) else ""


def _read(name: str, subscripts: tuple[e.Affine, ...], shown: Callable[[e.Expr], str]) -> str:
    return f"{name}[{', '.join(show_subscript(subscript, shown) for subscript in subscripts)}]" if subscripts else name


def _show_apply(node: e.Apply, texts: dict[e.Expr, str]) -> str:
    symbol = _symbol(node)
    if node.operation in (CAST, *_UNWRITTEN):
        inner = node.operands[0]
        return f"({texts[inner]})" if _symbol(inner) else texts[inner]
    if not symbol:
        return f"{node.operation.name}({', '.join(texts[operand] for operand in node.operands)})"

    def side(number: int) -> str:
        operand = node.operands[number]
        inner = _symbol(operand)
        tighter = inner in ("*", "/", "**") and symbol in ("+", "-")
        chained = number == 0 and len(node.operands) == 2 and inner == symbol and symbol in "+-*&|"
        return texts[operand] if not inner or tighter or chained else f"({texts[operand]})"

    return f"{symbol}{side(0)}" if len(node.operands) == 1 else f"{side(0)} {symbol} {side(1)}"


def _show_node(node: e.Expr, texts: dict[e.Expr, str]) -> str:
    match node:
        case e.IndexVar(origin=origin):
            return origin.label + "'" * bool(origin.owner)
        case e.Param(name):
            return name
        case e.Const(value):
            return str(value)
        case e.Size(name):
            return f"size({origin_of(name).label})"
        case e.Access(tensor, subscripts, padded):
            name = f"pad({tensor.name})" if padded and not any(s.gathers for s in subscripts) else tensor.name
            return _read(name, subscripts, show)
        case e.Apply():
            return _show_apply(node, texts)
        case e.TopK(value, count, over):
            return f"topk({texts[value]}, {texts[count]}, over={show(over)})"
        case Concatenation(parts, _, over):
            return f"concatenate([{', '.join(texts[part] for part in parts)}], over={show(over)})"
        case Sweep(step, state, over, reverse):
            return f"sweep({texts[state]} = {texts[step]}, over={show(over)}{', reverse=True' * reverse})"
        case e.Reduce(operation, body, over) | Fold(operation, body, over):
            where = f", where={texts[node.where]}" if isinstance(node, e.Reduce) and node.where else ""
            level = f", {texts[node.level]}" if isinstance(node, e.Quantile) else ""
            return f"{reduction_name(operation)}({texts[body]}{level}, over={show_indices(over)}{where})"
    arguments = ", ".join(texts[child] for child in node.children)
    return type(node).__name__.lower() + (f"({arguments})" if arguments else "")


def _written_constant(value: e.Number) -> str:
    if np.iscomplexobj(value) and not np.isfinite(complex(value)):
        return f'complex("{value!s}")'
    return str(value).replace("inf", "np.inf").replace("nan", "np.nan")


def _written_reduction(node: e.Reduce, texts: dict[e.Expr, str]) -> str:
    operation, name = node.operation, reduction_name(node.operation)
    is_ours = operation in _REDUCTIONS or operation in algebra.PLACE_REDUCTIONS
    start = f"ns.{name}(" if is_ours else f"ns.reduce({'' if operation.function else 'np.'}{name}, "
    keywords = {"where": node.where, "initial" if is_ours else "identity": node.initial}
    rest = "".join(f", {key}={texts[value]}" for key, value in keywords.items() if value)
    rest += "" if node.dtype is None else f", dtype=np.{node.dtype.type.__name__}"
    return f"{start}{texts[node.body]}, over={show_indices(node.over)}{rest})"


def _written_node(node: e.Expr, texts: dict[e.Expr, str]) -> str:
    match node:
        case e.Const(value, dtype):
            text = _written_constant(value)
            return f"np.{type(value).__name__}({text})" if isinstance(value, np.generic) and dtype is None else text
        case e.Access(tensor, subscripts, padded):
            name = f"ns.pad({written_name(tensor.name)})" if padded else written_name(tensor.name)
            # Brackets keep a factor from binding to a part of an atom, as in 2*(i % 3).
            return _read(name, subscripts, lambda a: f"({texts[a]})" if _symbol(a) else texts.get(a) or show(a))
        case e.Apply(algebra.CAST | algebra.BITCAST, (operand,), dtype):
            return f"ns.{node.operation.name}({texts[operand]}, np.{dtype.type.__name__})"
        case e.Apply(algebra.POWER, (e.Const() as base, _)) if texts[base].startswith("-"):
            return _show_apply(node, texts | {base: f"({texts[base]})"})
        case e.Apply(operation):
            is_numpys = not (_symbol(node) or operation.function or operation in _UNWRITTEN)
            return "np." * is_numpys + _show_apply(node, texts)
        case e.Reduce() if not isinstance(node, e.Quantile):
            return _written_reduction(node, texts)
    return "ns." * (not isinstance(node, e.IndexVar | e.Param)) + _show_node(node, texts)


def _text(expr: e.Expr, of_node: Callable[[e.Expr, dict[e.Expr, str]], str], longest: int) -> str:
    texts: dict[e.Expr, str] = {}
    for node in e.nodes(expr):
        text = of_node(node, texts)
        texts[node] = text if len(text) <= longest else text[:longest] + "..."
    return texts[expr]


def show(expr: e.Expr) -> str:
    """An expression in index notation, cut short if it is very long."""
    return _text(expr, _show_node, _LONGEST)


def pasteable(expr: e.Expr) -> str:
    """An expression as a user would type it, with `ns.` and `np.` before its functions."""
    is_typed = any(node.dtype is not None for node in e.nodes(expr) if isinstance(node, e.Access | e.Param | e.Const))
    return _text(e.rewrite(expr, _untyped) if is_typed else expr, _written_node, _LONGEST_TO_PASTE)


def _untyped(node: e.Expr) -> e.Expr:
    """A node without what typing has added. Only a user casts to a lower kind of number."""
    match node:
        case e.Apply(algebra.CAST, (operand,), dtype) if (
            operand.dtype is None or dtype.kind == "b" or np.can_cast(operand.dtype, dtype, "same_kind")
        ):
            return e.Apply(FILL, (operand,), dtype)
        case e.Access(tensor, subscripts, True) if any(subscript.gathers for subscript in subscripts):
            return e.Access(tensor, subscripts)
        case e.Reduce():
            return replace(node, dtype=e.UNTYPED)
    return node


def written_name(name: str) -> str:
    """A tensor as a user would type it. A prime marks a temporary whose variable is also a parameter."""
    return name.rstrip("'")
