"""An expression at another place: one of its indices replaced by a subscript."""

import functools
from dataclasses import replace

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.affine import as_affine, as_expr
from numsparse.notation.expr import BOOL, Access, Affine, Apply, Expr, IndexVar


def placed(expr: Expr, index: IndexVar, place: Affine, pads: bool = False) -> Expr:
    """`expr` with `place` for a free index. With `pads`, its reads are absent where that leaves their tensors."""
    value = as_expr(place)

    def subscript(own: Affine) -> Affine:
        return as_affine(visit(as_expr(own)), any_stride=expr.dtype is None) if index in own.free else own

    @functools.cache
    def visit(node: Expr) -> Expr:
        if index not in node.free:
            return node
        if isinstance(node, Access):
            gathers = any(own.gathers for own in node.subscripts)  # their range is still to be tested
            subscripts = tuple(map(subscript, node.subscripts))
            return replace(node, subscripts=subscripts, padded=node.padded or (pads and not gathers))
        if node.along is index:
            picked = e.Select(node, Apply(algebra.EQUAL, (index, value), BOOL))
            return e.Reduce(algebra.ADD, picked, (index,), dtype=node.dtype)
        return value if node is index else node.mapped(visit)

    return visit(expr)
