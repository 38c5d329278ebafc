"""The term-by-term rule for left-over indices, and its refusals."""

from __future__ import annotations

import functools

from numsparse import algebra
from numsparse.errors import KernelError
from numsparse.notation.expr import Access, Apply, Expr, IndexVar, Reduce, Select, accesses, substitute
from numsparse.notation.show import pasteable

_SIGNS = (algebra.ADD, algebra.SUBTRACT)
_LINEAR = (algebra.NEGATIVE, algebra.POSITIVE, algebra.CONJUGATE, algebra.REAL, algebra.IMAG)


class UnclearSumError(KernelError):
    """A reader could expect an implicit sum in two places."""


def sum_left_over(expr: Expr, kept: tuple[IndexVar, ...]) -> Expr:
    """Sum each top-level term over the indices that it uses and `kept` lacks."""

    @functools.cache
    def visit(term: Expr) -> Expr:
        left_over = tuple(index for index in term.free if index not in kept)
        if not left_over:
            return term
        if isinstance(term, Apply) and term.operation in _SIGNS:
            return term.mapped(visit)
        for index in left_over:
            _refuse_if_unclear(term, index)
        return Reduce(algebra.ADD, term, left_over)

    return visit(expr)


def _is_product_of_tensors(node: Expr) -> bool:
    return isinstance(node, Apply) and node.operation == algebra.MULTIPLY and all(map(accesses, node.operands))


def _passes_a_sum(node: Expr, child: int) -> bool:
    """Whether summing outside `node` and summing this child read the same, or plainly differ."""
    if isinstance(node, Apply):
        linear = node.operation in (*_SIGNS, *_LINEAR, algebra.MULTIPLY)
        return linear or (node.operation == algebra.DIVIDE and child == 0)
    return isinstance(node, Select | Access) or (isinstance(node, Reduce) and node.operation == algebra.ADD)


def _refuse_if_unclear(term: Expr, index: IndexVar) -> None:
    @functools.cache
    def covers(node: Expr, in_function: bool) -> tuple[tuple[Expr, bool], ...] | None:
        """The places where a reader might expect the sum, if every use of the index lies in one."""
        users = [(n, child) for n, child in enumerate(node.children) if index in child.free]
        if isinstance(node, Access | IndexVar) or not users:
            return None
        if isinstance(node, Apply) and node.operation in _SIGNS and len(users) == 1:
            return ((users[0][1], False),)
        if in_function and _is_product_of_tensors(node):
            return ((node, True),)
        found = [covers(child, in_function or not _passes_a_sum(node, n)) for n, child in users]
        return None if None in found else tuple(dict.fromkeys(place for places in found for place in places or ()))

    places = covers(term, False)
    if places and sum(is_product for _, is_product in places) <= 1:
        inside = substitute(term, {node: Reduce(algebra.ADD, node, (index,)) for node, _ in places})
        outside = Reduce(algebra.ADD, term, (index,))
        spellings = (pasteable(spelling) for spelling in (inside, outside))
        raise UnclearSumError(
            f"it is unclear where the sum over {index.name} goes; write one of\n    " + "\n    ".join(spellings)
        )
