"""Deciding which dense temporaries must note where they are present. Most readers can take a zero for absence."""

import math
from collections.abc import Sequence
from dataclasses import replace

from numsparse.algebra import ABSOLUTE, CAST, DIVIDE, MULTIPLY, NEGATIVE, POWER, SQUARE, Absence, Operation
from numsparse.notation.expr import Access, Apply, Const, Expr, Operand, Select, Size, accesses, rewrite
from numsparse.notation.folds import Fold
from numsparse.notation.presence import implies, presence, true_where
from numsparse.plan.nests import reads_flags
from numsparse.plan.plan import Stage
from numsparse.transform.reductions import Count

_DEEPEST = 16


def extreme_of(tensor: Operand) -> Operation | None:
    """The idempotent operation that a temporary reduces by, if its absent places may hold that one's identity."""
    fold = tensor.definition.expr
    if isinstance(fold, Fold) and fold.operation.idempotent and fold.operation.identity:
        return None if fold.operation.ignores_zero else fold.operation
    return None


def _is_positive(node: Expr) -> bool:
    """Whether a node is a finite number above zero. The core has put a constant in place of each size of 0."""
    if isinstance(node, Apply) and node.operation == CAST and node.dtype.char in "fd":
        return isinstance(node.operands[0], Size)
    return isinstance(node, Const) and node.dtype.kind in "iuf" and 0 < float(node.value.real) < math.inf


def _as_values(node: Expr, signless: bool = False) -> Expr:
    """A node for a reader that takes absence as zero. A `signless` one can't tell -0.0 from it either."""
    if isinstance(node, Select) and isinstance(node.keep, Access) and reads_flags(node.keep):
        tensor = node.keep.tensor.original
        return node.value if node.value == replace(node.keep, tensor=tensor) and not extreme_of(tensor) else node
    if isinstance(node, Select):
        return Select(_as_values(node.value, signless), node.keep)
    if not isinstance(node, Apply) or node.depth >= _DEEPEST:
        return node
    if node.dtype.kind == "c" and not node.operation.keeps_zero:
        return node
    operation, last = node.operation, node.operands[-1]
    squares = operation == POWER and isinstance(last, Const) and last.value == 2
    if squares or operation in (SQUARE, ABSOLUTE):
        return node.mapped(lambda operand: _as_values(operand, True))
    factors = {MULTIPLY: node.operands, DIVIDE: (last,)}.get(operation, ())
    counts = operation == MULTIPLY and any(isinstance(factor, Count) for factor in factors)
    scales = counts or any(map(_is_positive, factors))
    if operation.keeps_zero or scales or (signless and operation == NEGATIVE):
        return node.mapped(lambda operand: _as_values(operand, signless))
    return node


def _without_idle_flags(node: Expr) -> Expr:
    """A node that is present where it was, and reads fewer flags."""
    if isinstance(node, Select) and implies(true_where(node.keep), presence(node.value)):
        return Select(_as_values(node.value), node.keep)
    if isinstance(node, Apply) and node.operation.absence is Absence.FIRST:
        return replace(node, operands=(node.operands[0], _as_values(node.operands[1])))
    if isinstance(node, Apply) and not (node.operation.needs or node.presence_operands):
        return node.mapped(_as_values)
    return node


def _flags_read(body: Expr) -> dict[Operand, Operand]:
    return {read.tensor.original: read.tensor for read in accesses(body) if reads_flags(read)}


def with_flags(stages: Sequence[Stage]) -> list[Stage]:
    """The stages, each of which keeps flags only if a later one still reads them."""
    wanted: dict[Operand, Operand] = {}
    finished = []
    for stage in reversed(stages):
        body, seen = stage.body, wanted.get(stage.target)
        if _flags_read(body):
            body = rewrite(body, _without_idle_flags)
            if stage.target.format.is_dense and not (seen or stage.operation):
                body = _as_values(body)
            wanted |= _flags_read(body)
        finished.append(replace(stage, body=body, flags=seen))
    return finished[::-1]
