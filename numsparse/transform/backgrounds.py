"""What an expression is away from its rare values: entries of sparse operands, and places where indices match."""

from collections.abc import Sequence

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.constants import evaluate
from numsparse.notation.expr import BOOL, Absent, Apply, Const, Expr, Select
from numsparse.notation.folds import operands_of
from numsparse.notation.presence import ALWAYS, opposite, presence, simplified, without
from numsparse.transform.bounds import constraints_of

TRUE, FALSE = Const(True, BOOL), Const(False, BOOL)


class Rare(Apply):
    """A comparison that is taken to be false for ordinary data, such as a test for an infinity or a tiny axis."""


def rarely(condition: Expr) -> Expr:
    return Rare(algebra.EQUAL, (condition, TRUE), BOOL)


def is_match(node: Expr) -> bool:
    """Whether a node equates values at different indices, as `i == j` and `label[i] == label[j]` do."""
    if not (isinstance(node, Apply) and node.operation == algebra.EQUAL):
        return False
    left, right = (set(operand.free) for operand in node.operands)
    return bool(left and right) and left.isdisjoint(right)


def compares_labels(node: Expr) -> bool:
    """Whether both sides of a match are data, which may have few distinct values."""
    return is_match(node) and all(map(e.accesses, node.children))


def matches(expr: Expr) -> list[Expr]:
    """The matches in an expression, apart from those in its subscripts and folds."""
    return list(filter(is_match, operands_of(expr, is_match)))


def is_index_condition(node: Expr) -> bool:
    """Whether a node is a comparison that ties indices to each other, or several that must all hold."""
    if isinstance(node, Apply) and node.operation == algebra.AND:
        return all(map(is_index_condition, node.operands))
    return is_match(node) or (len(node.free) > 1 and any(c.form.terms for c in constraints_of(node)))


def equalities_apart(expr: Expr) -> Expr:
    """The expression with `i != j` as the opposite of `i == j`, which is the part that is rarely true."""

    def rule(node: Expr) -> Expr:
        denies = isinstance(node, Apply) and node.operation == algebra.NOT_EQUAL and presence(node) is ALWAYS
        equality = Apply(algebra.EQUAL, node.children, BOOL) if denies else node
        return opposite(equality) if denies and is_index_condition(equality) else node

    return e.rewrite(expr, rule)


def settled(node: Expr) -> Expr:
    """A node, given that some of its conditions are known."""
    match node:
        case Apply(operation, operands, dtype) if all(isinstance(own, Const | Absent) for own in operands):
            if dtype == BOOL or operation == algebra.CAST:
                known = node.mapped(lambda own: Const(0, own.dtype) if isinstance(own, Absent) else own)
                plain = not (operation.function or isinstance(simplified(node), Absent))
                return Const(dtype.type(evaluate(known, {}, {})).item(), dtype) if plain else simplified(node)
        case Select(value, Const(keep)):
            return value if keep else Absent(node.dtype)
        case e.Where(Const(chosen), yes, no):
            return yes if chosen else no
    return simplified(node)


def background(expr: Expr, rare: Sequence[Expr]) -> Expr:
    """An expression where some reads and folds are absent, and some conditions false."""
    conditions = {node: FALSE for node in rare if isinstance(node, Apply)}
    return e.rewrite(without(e.substitute(expr, conditions), set(rare) - set(conditions)), settled)


def touched(rare: Sequence[Expr]) -> Expr:
    """A condition that holds where an expression may differ from its background."""
    first, *others = (node if isinstance(node, Apply) else e.Stored(node) for node in rare)
    return Apply(algebra.OR, (first, touched(rare[1:])), BOOL, (0, 1)) if others else first
