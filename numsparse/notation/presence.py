"""Presence formulas: where an expression is present, as AND and OR over reads, folds and conditions."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TypeVar

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.expr import BOOL, Absent, Apply, Expr, distinct
from numsparse.notation.folds import Fold
from numsparse.notation.node import Node, per_node


class And(Node):
    parts: tuple[Formula, ...]


class Or(Node):
    parts: tuple[Formula, ...]

    @property
    def free(self) -> tuple[e.IndexVar, ...]:
        return distinct(index for leaf in leaves(self) for index in leaf.free)


class Condition(Node):
    """A condition on values or indices."""

    condition: Expr

    @property
    def free(self) -> tuple[e.IndexVar, ...]:
        return self.condition.free


Leaf = e.Access | Fold | e.TopK | Condition
Mask = Leaf | Or  # one part of a conjunction
Formula = And | Or | Leaf
Value = TypeVar("Value")
ALWAYS, NEVER = And(()), Or(())


def _join(kind: type[And | Or], dual: type[And | Or], parts: Iterable[Formula]) -> Formula:
    flat = distinct(inner for part in parts for inner in (part.parts if isinstance(part, kind) else (part,)))
    if dual(()) in flat:
        return dual(())
    # a & (a | b) is a, and a | (a & b) is a.
    kept = tuple(part for part in flat if not (isinstance(part, dual) and any(inner in flat for inner in part.parts)))
    return kept[0] if len(kept) == 1 else kind(kept)


def all_of(parts: Iterable[Formula]) -> Formula:
    return _join(And, Or, parts)


def some_of(parts: Iterable[Formula]) -> Formula:
    return _join(Or, And, parts)


def opposite(condition: Expr) -> Expr:
    return Apply(algebra.LOGICAL_NOT, (condition,), BOOL)


@per_node
def presence(expr: Expr) -> Formula:
    """Where a typed expression is present. Leaves under a fold mention the fold's own indices."""
    match expr:
        case Absent():
            return NEVER
        case e.Access():
            return expr if expr.padded or not expr.tensor.format.is_dense else ALWAYS
        case Apply(operation, operands, _, presence_operands):
            if operation.needs:
                return all_of(presence(operands[n]) for n in operation.needs)
            return some_of(presence(operands[n]) for n in presence_operands) if presence_operands else ALWAYS
        case e.Where(condition, yes, no):
            if presence(yes) is presence(no):
                return presence(yes)
            chosen = all_of((true_where(condition), presence(yes)))
            return some_of((chosen, all_of((Condition(opposite(condition)), presence(no)))))
        case e.Select(value, keep):
            return all_of((true_where(keep), presence(value)))
        case e.Stored(value):
            return presence(value)
        case Fold():
            inner = presence(expr.body)
            varies = expr.fills_row or any(index in expr.over for leaf in leaves(inner) for index in leaf.free)
            return all_of((inner, expr)) if varies else inner
        case e.TopK(value):
            return all_of((presence(value), expr))
    return ALWAYS


@per_node
def true_where(condition: Expr) -> Formula:
    match condition:
        case e.Const(value):
            return ALWAYS if value else NEVER
        case e.Stored(value):
            return presence(value)
        case e.Select(value, keep):
            return all_of((true_where(keep), true_where(value)))
        case Apply(operation, operands) if all(operand.dtype == BOOL for operand in operands):
            if operation in (algebra.AND, algebra.LOGICAL_AND, algebra.MULTIPLY):
                return all_of(map(true_where, operands))
            if operation in (algebra.OR, algebra.LOGICAL_OR, algebra.ADD):
                return some_of(map(true_where, operands))
    return all_of((presence(condition), Condition(condition)))


def masks_in(where: Formula) -> tuple[Mask, ...]:
    """The parts without which a formula is false."""
    parts = where.parts if isinstance(where, And) else (where,)
    return tuple(part for part in parts if not isinstance(part, And))


def required(where: Formula) -> tuple[Leaf, ...]:
    """The leaves without which a formula is false."""
    return tuple(part for part in masks_in(where) if not isinstance(part, Or))


@per_node
def leaves(where: Formula) -> tuple[Leaf, ...]:
    return distinct(leaf for part in where.parts for leaf in leaves(part)) if isinstance(where, And | Or) else (where,)


def fold_formula(
    where: Formula,
    leaf: Callable[[Leaf], Value],
    conjoin: Callable[[list[Value]], Value],
    disjoin: Callable[[list[Value]], Value],
) -> Value:
    """Evaluate a formula in some algebra; `conjoin` and `disjoin` take lists."""
    done: dict[Formula, Value] = {}

    def visit(part: Formula) -> Value:
        if part not in done:
            if isinstance(part, And | Or):
                done[part] = (conjoin if isinstance(part, And) else disjoin)([visit(inner) for inner in part.parts])
            else:
                done[part] = leaf(part)
        return done[part]

    return visit(where)


def implies(given: Formula, wanted: Formula) -> bool:
    """Whether one formula plainly implies another."""
    if given is wanted:
        return True
    if isinstance(given, Or):
        return all(implies(part, wanted) for part in given.parts)
    known = given.parts if isinstance(given, And) else (given,)
    return wanted in known or fold_formula(wanted, known.__contains__, all, any)


def remaining_term(node: Expr) -> Expr | None:
    """What is left of a sum, a difference or an `|` that has an absent side."""
    if not (isinstance(node, Apply) and (len(node.operation.signs) > 1 or node.operation == algebra.OR)):
        return None
    left, right = node.operands
    if not isinstance(left, Absent):
        return left if isinstance(right, Absent) else None
    return Apply(algebra.NEGATIVE, (right,), node.dtype, (0,)) if node.operation == algebra.SUBTRACT else right


def _simplified_apply(node: Apply) -> Expr:
    gone = [isinstance(operand, Absent) for operand in node.operands]
    needed, sufficient = ([gone[n] for n in numbers] for numbers in (node.operation.needs, node.presence_operands))
    if any(needed) or (sufficient and all(sufficient)):
        return Absent(node.dtype)
    rest = remaining_term(node) if node.presence_operands else None
    return rest if rest and not rest.constant else node


def simplified(node: Expr) -> Expr:
    """A node, given that some of its children are absent."""
    match node:
        case Apply():
            return _simplified_apply(node)
        case e.Where(Absent(), _, no):
            return no
        case e.Where(condition, yes, Absent()):
            return simplified(e.Select(yes, condition))
        case e.Select(Absent(), _) | e.Select(_, Absent()) | e.Stored(Absent()) | Fold(_, Absent()) | e.TopK(Absent()):
            return Absent(node.dtype)
    return node


def without(expr: Expr, gone: Iterable[Expr], settled: Iterable[Expr] = ()) -> Expr:
    """The expression where some nodes are absent. Nodes in `settled` are left as they are."""
    absent = {node: Absent(node.dtype) for node in gone}
    return e.substitute(expr, {node: node for node in settled} | absent, simplified) if absent else expr
