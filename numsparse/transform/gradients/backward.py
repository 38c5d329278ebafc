"""The backward pass: the cotangent of each node, as an expression in that node's own indices.

A cotangent is absent wherever its node doesn't count, and is only ever multiplied, divided or masked. So the masks of
the forward kernel prune its loops too, and a branch that was not taken gives no NaN.
"""

import collections
import functools
import itertools
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace

from numsparse import algebra
from numsparse.notation import expr as e
from numsparse.notation.affine import as_expr
from numsparse.notation.expr import Access, Apply, Expr, IndexVar, Operand, Param, Reduce, Select, Stored, bare
from numsparse.notation.origin import result_axis
from numsparse.notation.program import Definition, Program, with_temporaries
from numsparse.notation.sizes import SizeRules
from numsparse.notation.sweeps import Sweep
from numsparse.transform.gradients.forward import renamed_to
from numsparse.transform.gradients.rules import cotangents_of_children, varying_children
from numsparse.transform.gradients.sharing import of_temporary, shared_cotangent
from numsparse.transform.gradients.shifts import with_shifts_detached
from numsparse.transform.gradients.sweeps import finished_step, swept_back


def _as_one_sum(value: Expr, taken: Collection[IndexVar], through_products: bool) -> tuple[Expr, tuple[IndexVar, ...]]:
    """A term, and the indices over which its sum is the value. The planner may order and factor one sum freely."""
    match value:
        case Reduce(algebra.ADD, body, over, None, None, None) if set(over).isdisjoint(taken):
            return body, over
        case Apply(operation, (first, *rest)) if 0 in operation.linear and (through_products or not rest):
            term, over = _as_one_sum(first, (*taken, *value.free), through_products)
            return Apply(operation, (term, *rest)), over
    return value, ()


def _summed(value: Expr, over: Iterable[IndexVar]) -> Expr:
    if not (own := e.distinct(over)):
        return value
    term, inner = _as_one_sum(value, own, through_products=False) if isinstance(value, Apply) else (value, ())
    return Reduce(algebra.ADD, term, (*own, *inner))


def _total(parts: Sequence[Expr]) -> Expr | None:
    return functools.reduce(lambda *pair: Apply(algebra.ADD, pair), parts) if parts else None


class Backward:
    """`declared` collects the reads that size the indices which it makes up."""

    def __init__(self, program: Program, wrt: Collection[str]) -> None:
        self.program, self.wrt = program, wrt
        self.declared: list[Access] = []
        self._leaves: dict[Operand | Param, list[tuple[Expr, Expr]]] = collections.defaultdict(list)
        self._varies = functools.cache(self._depends_on_wrt)
        self._size_of = SizeRules(program).classes
        self._names = {read.tensor.name for read in program.with_primal.reads()}
        self._fresh = (name for name in map(result_axis, itertools.count(1)) if name not in self._size_of)

    def _depends_on_wrt(self, node: Expr) -> bool:
        if isinstance(node, Access):
            tensor = node.tensor
            return self._varies(tensor.definition.expr) if tensor.producer else tensor.name in self.wrt
        return node.name in self.wrt if isinstance(node, Param) else any(map(self._varies, varying_children(node)))

    def run(self, results: Sequence[Definition], cotangents: Sequence[Expr]) -> None:
        for result, cotangent in zip(results, cotangents, strict=True):
            self._propagate(result, cotangent)
        reads = (read for definition in with_temporaries(tuple(results)) for read in e.accesses(definition.expr))
        for tensor in reversed(e.distinct(read.tensor for read in reads if read.tensor.producer)):
            read, found = self.of_tensor(tensor)
            if found:
                definition = tensor.definition
                cotangent = renamed_to(of_temporary(found, read), read.free, definition.axes)
                if isinstance(definition.expr, Sweep):
                    definition = replace(definition, expr=finished_step(definition.expr, tensor))
                    passed_on = functools.partial(self._passed_on, definition, tensor)
                    cotangent = swept_back(tensor, cotangent, self._names, passed_on)
                self._propagate(definition, cotangent)

    def _passed_on(self, step: Definition, result: Operand, cotangent: Expr) -> Expr | None:
        """What the steps of a sweep give to the places that they have read."""
        leaves, self._leaves = self._leaves, collections.defaultdict(list)
        self._propagate(step, cotangent)
        read, found = self.of_tensor(result)
        self._leaves = leaves
        return found and renamed_to(found, read.free, step.axes)

    def _propagate(self, definition: Definition, cotangent: Expr) -> None:
        parts: dict[Expr, list[Expr]] = collections.defaultdict(list)

        def add(child: Expr, value: Expr, indices: Iterable[IndexVar]) -> None:
            parts[child].append(_summed(value, (index for index in indices if index not in child.free)))

        expr = with_shifts_detached(definition.expr)
        add(expr, cotangent, definition.axes)
        for node in reversed(e.nodes(expr)):
            if not (self._varies(node) and (total := _total(parts[node]))):
                continue
            if isinstance(node, Access | Param):
                self._leaves[node.tensor if isinstance(node, Access) else node].append((node, total))
                continue
            if sum(map(self._varies, varying_children(node))) > 1:
                total = shared_cotangent(total, node)
            for child, value, indices in cotangents_of_children(node, total, self._varies):
                add(child, value, indices)

    def of_scalar(self, scalar: Param) -> Expr | None:
        return _total([value for _, value in self._leaves[scalar]])

    def of_tensor(self, tensor: Operand) -> tuple[Access, Expr | None]:
        """A read of each place of a tensor, and the cotangent there."""
        found = [(read, value) for read, value in self._leaves[tensor] if isinstance(read, Access)]
        reads = [read for read, _ in found] or [read for read in self.program.declared if read.tensor is tensor]
        if reads and all(read.is_plain for read in reads):
            whole = reads[-1]
        else:
            whole = Access(tensor, tuple(bare(IndexVar(next(self._fresh))) for _ in tensor.dims))
            self.declared.append(whole)
        parts = []
        for read, value in found:
            if read.is_plain and read is not whole and tensor.format.is_dense and isinstance(value, Reduce):
                value = of_temporary(value, read)  # under other names, its parts would all be computed again
            parts.append(_scattered(read, value, whole.free, self._size_of))
        return whole, _total(parts)


def _scattered(read: Access, cotangent: Expr, axes: tuple[IndexVar, ...], size_of: Mapping[str, str]) -> Expr:
    """The sum of a read's cotangents at each place of its tensor. The planner solves the equalities."""
    cotangent, inner = _as_one_sum(cotangent, read.free, through_products=not read.is_plain)
    if not (read.tensor.format.is_dense or read.is_plain):
        cotangent = Select(cotangent, Stored(read))  # a mask at the axes would not reach the sums inside
    places = zip([subscript.bare for subscript in read.subscripts], read.tensor.dims, axes, strict=True)
    kept = {index: axis for index, dim, axis in places if index and size_of[index.name] == size_of[dim.name]}
    for subscript, axis in zip(read.subscripts, axes, strict=True):
        if not (subscript.bare and kept.get(subscript.bare) is axis):
            cotangent = Select(cotangent, Apply(algebra.EQUAL, (axis, as_expr(subscript))))
    total = _summed(cotangent, (index for index in (*read.free, *inner) if index not in kept))
    return renamed_to(total, tuple(kept), tuple(kept.values()))
