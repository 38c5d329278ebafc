"""The term-by-term rule for left-over indices, with its refusal and its warning."""

import functools
from collections.abc import Callable

from numsparse import algebra
from numsparse.errors import KernelError
from numsparse.notation.concatenation import Concatenation
from numsparse.notation.expr import Access, Apply, Expr, IndexVar, Reduce, Select, accesses, distinct, rename
from numsparse.notation.show import choices, pasteable, show, show_indices

Indices = tuple[IndexVar, ...]


class UnclearSumError(KernelError):
    """A reader could expect an implicit sum in two places."""


def sum_left_over(expr: Expr, kept: Indices) -> Expr:
    """Sum each top-level term over the indices that it uses and `kept` lacks."""
    unclear: list[IndexVar] = []

    def outside(term: Expr, over: Indices) -> Expr:
        unclear.extend(index for index in over if _scopes(term, index))
        return Reduce(algebra.ADD, term, over)

    summed = _each_term(expr, kept, outside)
    if unclear:
        spellings = map(pasteable, (_each_term(expr, kept, _summed_inside), summed))
        raise UnclearSumError(
            f"it is unclear where the sum over {show_indices(distinct(unclear))} goes; {choices(*spellings)}"
        )
    return summed


def broadcast_warning(expr: Expr, kept: Indices) -> str | None:
    """What to say if a term is summed implicitly and then repeated along an index that it lacks."""
    found: list[tuple[Expr, Indices, Indices]] = []

    @functools.cache
    def moved(node: Expr, around: Indices) -> Expr:
        """`node`, with each such term read at the indices of `around` that it lacks."""
        over = _without(node.free, kept)
        if not over:
            return node
        if _is_sum_of_terms(node):
            around = distinct((*around, *(index for index in kept if index in node.free)))
            return node.mapped(lambda term: moved(term, around))
        if lacking := _without(around, node.free):
            found.append((node, over, lacking))
            pairs = dict(zip(over, lacking, strict=False))
            # A swap, so that a reduction inside the term can't capture the new index.
            return rename(node, pairs | {new: old for old, new in pairs.items()})
        users = [n for n, child in enumerate(node.children) if _without(child.free, kept)]
        if isinstance(node, Apply) and len(users) == 1 and _passes_a_sum(node, users[0]):
            return node.mapped(lambda factor: moved(factor, ()))
        return node

    other = moved(expr, kept)
    if not found:
        return None
    term, over, lacking = found[0]
    spellings = map(pasteable, (_each_term(other, kept, _summed_inside), sum_left_over(expr, kept)))
    return (
        f"{show(term)} is summed over {show_indices(over)}, and that total is used for every {show_indices(lacking)}; "
        f"to read it at {show_indices(lacking[: len(over)])}, or to keep the total, {choices(*spellings)}"
    )


def _without(indices: Indices, others: Indices) -> Indices:
    return tuple(index for index in indices if index not in others)


def _is_sum_of_terms(node: Expr) -> bool:
    return isinstance(node, Apply) and len(node.operation.signs) > 1


def _each_term(expr: Expr, kept: Indices, summed: Callable[[Expr, Indices], Expr]) -> Expr:
    @functools.cache
    def visit(term: Expr) -> Expr:
        over = _without(term.free, kept)
        if not over:
            return term
        if isinstance(term, Concatenation):
            for part, own in zip(term.parts, term.owns, strict=True):
                if own not in part.free and (left := _without(part.free, (*kept, term.over))):
                    fault = f"the part {show(part)} lacks {show(term.over)}, and would be summed into one place"
                    raise UnclearSumError(
                        f"{fault}; write it with {show(term.over)}, or sum over {show_indices(left)} yourself"
                    )
            whole = term.mapped(lambda part: _each_term(part, (*kept, *term.owns), summed))
            return whole if term.over in kept else summed(whole, (term.over,))
        return term.mapped(visit) if _is_sum_of_terms(term) else summed(term, over)

    return visit(expr)


def _summed_inside(term: Expr, over: Indices) -> Expr:
    """`term` with each sum as far in as a reader might expect it."""
    sums: dict[Expr, Indices] = {}

    def assign(node: Expr, index: IndexVar) -> None:
        inner = _scopes(node, index)
        for part in inner:
            assign(part, index)
        if not inner:
            sums[node] = distinct((*sums.get(node, ()), index))

    @functools.cache
    def visit(node: Expr) -> Expr:
        body = node.mapped(visit)
        return Reduce(algebra.ADD, body, sums[node]) if node in sums else body

    for index in over:
        assign(term, index)
    return visit(term)


def _is_product_of_tensors(node: Expr) -> bool:
    return isinstance(node, Apply) and node.operation == algebra.MULTIPLY and all(map(accesses, node.operands))


def _passes_a_sum(node: Expr, child: int) -> bool:
    """Whether summing outside `node` and summing this child read the same, or plainly differ."""
    if isinstance(node, Apply):
        return child in node.operation.linear or _is_sum_of_terms(node)
    return isinstance(node, Select | Access | Concatenation) or (
        isinstance(node, Reduce) and node.operation == algebra.ADD
    )


def _scopes(term: Expr, index: IndexVar) -> tuple[Expr, ...]:
    """The parts of a term where a reader might expect the sum over `index`; none if it plainly goes outside."""

    @functools.cache
    def covers(node: Expr, in_function: bool) -> tuple[tuple[Expr, bool], ...] | None:
        """Each such part and whether it is a product, if every use of the index lies in one."""
        users = [(n, child) for n, child in enumerate(node.children) if index in child.free]
        if isinstance(node, Access | IndexVar) or not users:
            return None
        if (_is_sum_of_terms(node) or isinstance(node, Concatenation)) and len(users) == 1 < len(node.children):
            return ((users[0][1], False),)
        if in_function and _is_product_of_tensors(node):
            return ((node, True),)
        found = [covers(child, in_function or not _passes_a_sum(node, n)) for n, child in users]
        return None if None in found else distinct(part for parts in found for part in parts or ())

    parts = covers(term, False) or ()
    return tuple(node for node, _ in parts) if sum(is_product for _, is_product in parts) <= 1 else ()
