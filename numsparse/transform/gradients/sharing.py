"""Storing what a backward pass reads several times. The planner would compute it for each reader."""

import functools

from numsparse import algebra
from numsparse.formats.format import CSC, Dense, Format, Sparse
from numsparse.notation import expr as e
from numsparse.notation.expr import Access, Apply, Expr, IndexVar, Operand, Reduce, Select, Stored, bare
from numsparse.notation.node import per_node
from numsparse.notation.program import Definition
from numsparse.notation.show import short_name


def on_pattern(value: Expr, read: Access) -> Expr:
    """A value with exactly the entries of a read."""
    return Select(Apply(algebra.FILL, (value,)), Stored(read))


def _stored(name: str, format: Format, axes: tuple[IndexVar, ...], value: Expr) -> Access:
    definition = Definition(format, axes, with_masks_from_temporaries(value))
    return Access(Operand(name, axes, format, producer=definition), tuple(map(bare, axes)))


def _pattern_of(read: Access) -> Access:
    """The first read that has the same entries."""
    match read.tensor.producer:
        case Definition(format, axes, Select(Apply(algebra.FILL), Stored(Access() as mask))):
            if format in (Sparse, CSC) and mask.is_plain and mask.free == axes and not mask.tensor.format.is_dense:
                return _pattern_of(Access(mask.tensor, read.subscripts, read.padded))
    return read


def _ends_a_loop(node: Expr) -> bool:
    return isinstance(node, Reduce | Stored | Access)


def with_masks_from_temporaries(expr: Expr) -> Expr:
    """Let a loop that reads a temporary take its masks from that, if they have the same entries."""

    def in_one_loop(node: Expr) -> Expr:
        parts = [own for child in node.children for own in e.outermost(child, _ends_a_loop)]
        copies = {_pattern_of(own): own for own in parts if isinstance(own, Access) and _pattern_of(own) is not own}
        changes: dict[Expr, Expr] = {part: part for part in parts}
        for part in parts:
            if isinstance(part, Stored) and isinstance(part.value, Access):
                changes[part] = Stored(copies.get(_pattern_of(part.value), part.value))
        return node.mapped(lambda child: e.substitute(child, changes))

    found = e.rewrite(expr, lambda node: in_one_loop(node) if isinstance(node, Reduce) else node)
    return found if isinstance(found, Reduce) else in_one_loop(found)


@per_node
def _needed_reads(expr: Expr) -> tuple[Access, ...]:
    """The sparse reads without each of which a value is absent, whatever the dtypes and the scalar arguments."""
    match expr:
        case Access(tensor):
            return () if tensor.format.is_dense or not expr.is_plain else (_pattern_of(expr),)
        case Apply(operation, operands) if operation.needs:
            return e.distinct(read for number in operation.needs for read in _needed_reads(operands[number]))
        case Apply(operation, (first, *rest)) if operation.signs:
            return tuple(read for read in _needed_reads(first) if all(read in _needed_reads(own) for own in rest))
        case Select(value, keep) | e.Where(keep, value, e.Const(0)):
            return e.distinct((*_needed_reads(value), *_needed_reads(keep)))
        case Stored(value) | e.TopK(value):
            return _needed_reads(value)
        case Reduce(algebra.ADD, body, over, where, None):
            inside = _needed_reads(Select(body, where) if where else body)
            return tuple(read for read in inside if set(read.free).isdisjoint(over))
    return ()


def _is_present_with(mask: Access, expr: Expr) -> bool:
    """Whether a value is plainly present wherever a read is."""

    @functools.cache
    def visit(node: Expr) -> bool:
        match node:
            case Access():
                return _pattern_of(node) is mask or (node.tensor.format.is_dense and not node.padded)
            case Apply(operation, operands) if not node.constant:
                if operation.needs:
                    return all(visit(operands[number]) for number in operation.needs)
                return any(visit(operand) for operand in operands if not operand.constant)
            case Select(value, keep) | Reduce(body=value, where=keep):
                return visit(value) and (keep is None or (isinstance(keep, Stored) and visit(keep.value)))
        return node.constant

    return visit(expr)


def _only_adds(node: Expr) -> bool:
    """Whether nothing below a node could turn a zero cotangent into NaN."""
    if isinstance(node, Apply) and node.operation.signs:
        return all(map(_only_adds, node.operands))
    return node.constant or (isinstance(node, Access) and not node.tensor.producer)


def _is_costly(expr: Expr) -> bool:
    """Whether computing it at each of its points takes longer than storing it."""
    parts = (node for node in e.nodes(expr) if isinstance(node, Apply | Reduce) and set(expr.free) <= set(node.free))
    costs = (algebra.LOG.cost if isinstance(node, Reduce) else node.operation.cost for node in parts)
    return sum(costs) >= algebra.SQRT.cost


def shared_cotangent(cotangent: Expr, node: Expr) -> Expr:
    """A node's cotangent, stored if it is costly and has only the entries of one sparse operand."""
    masks = (read for read in (*_needed_reads(cotangent), *_needed_reads(node)) if {*read.free} == {*cotangent.free})
    mask = next(masks, None)
    if mask is None or not _is_costly(cotangent):
        return cotangent
    may_fill = _only_adds(node) or _is_present_with(mask, cotangent)
    value = on_pattern(cotangent, mask) if may_fill else Select(cotangent, Stored(mask))
    return _stored("slope", CSC if mask.tensor.format == CSC else Sparse, mask.free, value)


def of_temporary(cotangent: Expr, read: Access) -> Expr:
    """The cotangent of a temporary, stored as that is. Else each layer of a chain would repeat the later ones."""
    format, name = read.tensor.format, f"{short_name(read.tensor.name)}_slope"
    if not format.is_dense:
        has_fill = format.of_rank(len(read.free)).has_fill
        return _stored(name, Sparse if has_fill else format, read.free, Select(cotangent, Stored(read)))
    found = _stored(name, Dense, read.free, cotangent)
    if not read.tensor.producer or _is_present_with(read, cotangent):
        return found
    return Select(found, _stored(f"{name}_seen", Dense, read.free, Stored(cotangent)))


def shared_extreme(node: Reduce, cotangent: Expr) -> Expr:
    """A maximum or minimum to compare with, stored if it is a matrix no larger than one that its cotangent reads."""
    sized = (read.free for read in e.accesses(cotangent) if read.tensor.format.is_dense and read.is_plain)
    axes = next((own for own in sized if set(own) == set(node.free)), ())
    return _stored("extreme", Dense, axes, node) if len(axes) > 1 else node
