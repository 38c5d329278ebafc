"""A program's results, rewritten so that a backward pass can read their parts at little cost."""

import collections
from collections.abc import Iterator
from dataclasses import replace

from numsparse import algebra
from numsparse.formats.format import Dense
from numsparse.notation import expr as e
from numsparse.notation.expr import Access, Apply, Expr, IndexVar
from numsparse.notation.program import Definition, Program, rewriter, stored_as
from numsparse.notation.sizes import SizeRules
from numsparse.notation.sweeps import Sweep


def renamed_to(expr: Expr, old: tuple[IndexVar, ...], new: tuple[IndexVar, ...]) -> Expr:
    """An expression at other indices of the same sizes. Those that it binds take the names that come free."""
    names, back = dict(zip(old, new, strict=True)), dict(zip(new, old, strict=True))
    for index in set(new) - set(old):
        first = index
        while first in back:
            first = back[first]
        names[index] = first
    return e.rename(expr, names)


def _fused(program: Program) -> Iterator[str]:
    """The names of the temporaries that the forward kernel need not store, and that more reads would have stored."""
    counts = collections.Counter(read.tensor.name for read in program.reads())
    for reader in program.definitions():
        reads = e.accesses(reader.expr)
        masks = [set(read.free) for read in reads if not read.tensor.format.is_dense]
        indices = {index for node in e.nodes(reader.expr) for index in node.free}
        for read in reads:
            tensor, own = read.tensor, set(read.free)
            if tensor.producer and tensor.definition.fusible and read.is_plain and counts[tensor.name] == 1:
                is_sampled = len(own) > 1 and any(own <= mask for mask in masks)
                if (is_sampled or own == indices) and not tensor.format.of_rank(len(own)).has_fill:
                    yield tensor.name


def _with_divisors_stored(sweep: Sweep) -> Sweep:
    """The backward sweep divides at each entry, where finding `L[i, i]` would take a search."""

    def rule(node: Expr) -> Expr:
        match node:
            case Apply(algebra.DIVIDE, (value, Access(tensor, free=free) as read)):
                if not (tensor.format.is_dense or read.is_plain or read.children) and free == (sweep.over,):
                    held = stored_as(f"{tensor.name}_diagonal", Definition(Dense, free, read))
                    return node.with_children((value, held))
        return node

    return replace(sweep, step=e.rewrite(sweep.step, rule))


def inlined_and_padded(program: Program) -> tuple[Definition, ...]:
    fused = set(_fused(program))
    tied = {(read.access.tensor.name, read.axis, read.subscript) for read in SizeRules(program).ties}

    def rule(node: Expr) -> Expr:
        if not isinstance(node, Access):
            return _with_divisors_stored(node) if isinstance(node, Sweep) else node
        name, subscripts = node.tensor.name, enumerate(node.subscripts)
        # The primal program tests the range of a gather, under conditions that may not enclose it here. And apart from
        # its shifted twin, the x[i] of x[i + 1] - x[i] would give i another size.
        if any(own.gathers or (own.bare and (name, axis, own) not in tied) for axis, own in subscripts):
            return replace(node, padded=True)
        if name not in fused:
            return node
        definition = node.tensor.definition
        inlined = renamed_to(definition.expr, definition.axes, node.free)
        return Apply(algebra.FILL, (inlined,)) if definition.format.is_dense else inlined

    return tuple(map(rewriter(rule, {}, lambda axis: axis), program.results))
