"""The cotangents of a node's children, from its own. Those of operations are in `algebra.py`."""

import operator
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from numsparse import algebra
from numsparse.algebra import Symbol
from numsparse.errors import KernelError
from numsparse.frontend import functions as ns
from numsparse.frontend.composites import count_of
from numsparse.frontend.traced import Traced, apply, expr_of
from numsparse.notation import expr as e
from numsparse.notation.concatenation import Concatenation
from numsparse.notation.expr import Apply, Const, Expr, IndexVar, Reduce, Select, Where
from numsparse.notation.places import placed
from numsparse.notation.sweeps import Sweep
from numsparse.transform.gradients.sharing import shared_extreme

_COUNT = np.float32  # it widens no float, and the sum has 64 bits inside
_BEATS = {algebra.MAXIMUM: operator.gt, algebra.MINIMUM: operator.lt}
_NEAR = 8  # units in the last place


def _is_declared_integer(node: Apply | Reduce) -> bool:
    """Whether the user has said that it gives no floats."""
    dtype = node.dtype if node.dtype is not None else getattr(node.operation.function, "dtype", None)
    return dtype is not None and dtype.kind in "biu"


def _refusal(node: Apply | Reduce) -> str:
    """What to tell the user, if it has none."""
    name, function = node.operation.name, node.operation.function
    if function and isinstance(node, Reduce):
        return f"ns.reduce with {name} has no derivative; write it with ns.sum, ns.prod, ns.max or ns.logsumexp"
    if function and not node.operation.derivative and not _is_declared_integer(node):
        return f"{name} has no derivative; give it one with @ns.elementwise(derivative=...)"
    if node.operation == algebra.BITCAST:
        return "ns.bitcast has no derivative; put the formula under @ns.elementwise(derivative=...)"
    return ""


def varying_children(node: Expr) -> tuple[Expr, ...]:
    """The children with which a node changes other than in steps."""
    match node:
        case Apply() | Reduce() if not _refusal(node) and (_is_declared_integer(node) or not node.operation.derivative):
            return ()
        case Apply(operation, operands):
            return tuple(own for n, own in enumerate(operands) if not operation.derivative or operation.derivative[n])
        case e.Quantile(body=body, level=level):
            return body, level
        case Concatenation(parts):
            return parts
        case Sweep(step):
            return (step,)
        case Reduce(body=body, initial=initial):
            return (body, initial) if initial else (body,)
        case Where(_, yes, no):
            return yes, no
        case Select(value) | e.TopK(value):
            return (value,)
    return ()


def _symbol(expr: Expr) -> Symbol:
    return expr.value if isinstance(expr, Const) else Traced(expr)


def _rounds_alike(expr: Expr) -> bool:
    """Whether two loops give the same bits for it. They may add up a sum in different orders."""
    inner = (node.operation for node in e.nodes(expr) if isinstance(node, Reduce))
    return all(operation.idempotent or operation in algebra.PLACE_REDUCTIONS for operation in inner)


class _Reduction:
    """Its points are the body at each place that counts, and `initial`."""

    def __init__(self, node: Reduce, cotangent: Expr) -> None:
        self.node, self.g = node, Traced(cotangent)
        self.result = Traced(shared_extreme(node, cotangent) if node.operation.idempotent else node)

    def reduced(self, operation: algebra.Operation, of_point: Callable[[Symbol], Symbol]) -> Symbol:
        node = self.node
        points = Traced(Reduce(operation, expr_of(of_point(Traced(node.body))), node.over, node.where))
        return apply(operation, points, of_point(Traced(node.initial))) if node.initial else points

    def count(self, test: Callable[[Symbol], Symbol]) -> Symbol:
        return apply(algebra.WEAK, self.reduced(algebra.ADD, lambda value: ns.cast(test(value), _COUNT)))

    def is_extreme(self, value: Symbol) -> Symbol:
        node = self.node
        is_equal = value == self.result
        if _rounds_alike(node.body) or value.expr is not node.body:
            return is_equal
        # The place of the extreme counts even if cancellation has moved its value far.
        finding = algebra.ARGMAX if node.operation.compute(0, 1) else algebra.ARGMIN
        place: Symbol = 0
        for index in node.over:
            place = place * Traced(e.Size(index.name)) + Traced(index)
        is_found = place == Traced(shared_extreme(replace(node, operation=finding, initial=None), self.g.expr))
        if node.initial:
            is_found &= self.result != Traced(node.initial)
        return is_equal | is_found | (abs(value - self.result) <= _NEAR * abs(np.spacing(self.result)))

    def other_factors(self, value: Symbol) -> Symbol:
        """The product of the other points. The zeros are kept as factors, for the sake of second derivatives."""
        zeros = self.count(lambda own: own == 0)
        rest = self.reduced(algebra.MULTIPLY, lambda own: ns.where(own == 0, 1, own))
        zero = self.reduced(algebra.ADD, lambda own: ns.select(own, own == 0))
        others, own_zero = ns.where(value == 0, zeros - 1, zeros), ns.select(value, value == 0)
        nonzero = ns.where(value == 0, rest, rest / value)
        return nonzero * ns.where(others == 0, 1, ns.select(zero - own_zero, others == 1))

    def cotangent(self, point: Expr) -> Symbol:
        operation, g, value = self.node.operation, self.g, Traced(point)
        if operation.idempotent:
            is_extreme, beats = self.is_extreme(value), _BEATS.get(operation)
            if beats and _rounds_alike(point):  # the same, but that a NaN result then shows in every point's cotangent
                is_extreme = ~beats(self.result, value)
            return ns.select(g / self.count(self.is_extreme), is_extreme)
        if operation == algebra.MULTIPLY:
            return g * self.other_factors(value)
        slope = operation.derivative[0]
        assert slope  # which for these needs only the result and one operand
        return slope(g, self.result, value, None)


def _of_quantile(node: e.Quantile, g: Traced) -> tuple[Expr, Expr]:
    """The cotangents of its points and of its level. Each of its two values is shared by the points nearest it."""
    last = count_of(Traced(node.body), list(map(Traced, node.over)), node.where and Traced(node.where)) - 1
    place = Traced(node.level) * last
    rank: Symbol = np.floor(place)
    steps = apply(algebra.WEAK, np.maximum(last, 1))
    low, high = (Traced(replace(node, level=expr_of(np.minimum(own / steps, 1)))) for own in (rank, rank + 1))
    weight = place - rank

    def share(value: Traced, cotangent: Traced) -> Traced:
        distance = abs(Traced(node.body) - value).expr
        nearest = Reduce(algebra.MINIMUM, distance, node.over, node.where)
        return _Reduction(nearest, cotangent.expr).cotangent(distance)

    points = share(low, g * (1 - weight)) + share(high, g * weight)
    return Select(points.expr, node.where) if node.where else points.expr, (g * (high - low) * last).expr


def _of_part(node: Concatenation, number: int, cotangent: Expr) -> Expr:
    whole = {own: own for own in e.nodes(cotangent) if node.over not in own.free}  # such as a sum of all the parts
    own = e.substitute(cotangent, {**whole, node: node.parts[number]})
    # Counted from the end, as a bare index would take the size of the whole.
    start = (e.Size(node.over.name), 1), *((e.Size(later.name), -1) for later in node.owns[number:])
    return placed(own, node.over, e.Affine(((node.owns[number], 1),), atoms=start))


def cotangents_of_children(
    node: Expr, cotangent: Expr, is_wanted: Callable[[Expr], bool]
) -> Iterator[tuple[Expr, Expr, tuple[IndexVar, ...]]]:
    """Each wanted child, its cotangent, and the indices of that."""
    if isinstance(node, Apply | Reduce) and (fault := _refusal(node)):
        raise KernelError(fault)
    match node:
        case Apply(operation, operands):
            for operand, slope in zip(operands, operation.derivative, strict=True):
                if slope and is_wanted(operand):
                    yield operand, expr_of(slope(Traced(cotangent), Traced(node), *map(_symbol, operands))), node.free
        case e.Quantile(_, body, over, level=level):
            yield from zip(
                (body, level), _of_quantile(node, Traced(cotangent)), ((*node.free, *over), node.free), strict=True
            )
        case Concatenation(parts, owns, over):
            for number, (part, own) in enumerate(zip(parts, owns, strict=True)):
                yield part, _of_part(node, number, cotangent), tuple(own if x is over else x for x in node.free)
        case Reduce(_, body, over, where, initial):
            if is_wanted(body):
                found = expr_of(_Reduction(node, cotangent).cotangent(body))
                yield body, Select(found, where) if where else found, (*node.free, *over)
            if initial and is_wanted(initial):
                yield initial, expr_of(_Reduction(node, cotangent).cotangent(initial)), node.free
        case Where(condition, yes, no):
            yield yes, Select(cotangent, condition), node.free
            yield no, Select(cotangent, Apply(algebra.LOGICAL_NOT, (condition,))), node.free
        case Select(value, keep):
            yield value, Select(cotangent, keep), node.free
        case e.TopK(value):
            yield value, Select(cotangent, e.Stored(node)), node.free
