"""Storing what several gradients need of each entry of a sparse operand. The planner would compute it for each."""

from numsparse import algebra
from numsparse.formats.format import CSC, Sparse
from numsparse.notation import expr as e
from numsparse.notation.expr import Access, Apply, Expr, Operand, Reduce, Select, Stored
from numsparse.notation.node import per_node
from numsparse.notation.program import Definition
from numsparse.transform.gradients.forward import is_plain


def _common(parts: list[tuple[Access, ...]]) -> tuple[Access, ...]:
    return tuple(read for read in parts[0] if all(read in part for part in parts))


@per_node
def _needed_reads(expr: Expr) -> tuple[Access, ...]:
    """Sparse reads where each of which the value is absent, whatever the dtypes and the scalar arguments."""
    match expr:
        case Access(tensor):
            return () if tensor.format.is_dense or not is_plain(expr) else (expr,)
        case Apply(operation, operands) if operation.needs:
            return e.distinct(read for number in operation.needs for read in _needed_reads(operands[number]))
        case Apply(operation, operands) if operation.signs:
            return _common([_needed_reads(operand) for operand in operands])
        case Select(value, keep):
            return e.distinct((*_needed_reads(value), *_needed_reads(keep)))
        case Stored(value) | e.TopK(value):
            return _needed_reads(value)
        case Reduce(algebra.ADD, body, over, where, None):
            inside = _needed_reads(Select(body, where) if where else body)
            return tuple(read for read in inside if set(read.free).isdisjoint(over))
    return ()


def _is_costly(expr: Expr) -> bool:
    """Whether computing it at each of its points takes longer than storing it."""
    parts = (node for node in e.nodes(expr) if isinstance(node, Apply | Reduce) and set(expr.free) <= set(node.free))
    return any(isinstance(node, Reduce) or node.operation.cost >= algebra.LOG.cost for node in parts)


def stored_if_worthwhile(cotangent: Expr, node: Expr) -> Expr:
    """A node's cotangent as the read of a temporary, if that has only the entries of one sparse operand."""
    masks = (read for read in (*_needed_reads(cotangent), *_needed_reads(node)) if {*read.free} == {*cotangent.free})
    mask = next(masks, None)
    if mask is None or not _is_costly(cotangent):
        return cotangent
    format = CSC if mask.tensor.format == CSC else Sparse
    definition = Definition(format, mask.free, Select(cotangent, Stored(mask)))
    return Access(Operand("slope", mask.free, format, producer=definition), mask.subscripts)
