"""`Program`: what tracing a kernel gives, and all that later steps know of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from numsparse.errors import Location
from numsparse.formats.format import Format
from numsparse.notation import expr as e
from numsparse.notation.expr import Access, Affine, Expr, IndexVar, Operand, accesses, distinct, rewrite
from numsparse.notation.node import Node, per_node


class NoDefault:
    """Marks a parameter that must be given."""


@dataclass(frozen=True)
class Parameter:
    """A tensor parameter (it has a `format`) or a scalar one (`scalar` is its type, or None for `Scalar`).

    `tensor` is None if the kernel says nothing about the argument, not even its rank.
    """

    name: str
    format: Format | None = None
    tensor: Operand | None = None
    scalar: type | None = None
    default: object = NoDefault
    keyword_only: bool = False
    is_cotangent: bool = False  # so it must have its result's shape, and doesn't decide that


class Definition(Node):
    """A result or temporary: `expr` at each point of `axes`. One that is `fusible` need not be stored."""

    format: Format
    axes: tuple[IndexVar, ...]
    expr: Expr
    fusible: bool = False

    identity = staticmethod(e.with_spelled_format)


def stored_as(name: str, definition: Definition) -> Access:
    """The read, at its own axes, of a new temporary."""
    tensor = Operand(name, definition.axes, definition.format, definition.expr.dtype, producer=definition)
    return Access(tensor, tuple(map(e.bare, definition.axes)))


@dataclass(frozen=True)
class Program:
    """A traced kernel.

    `declared` are the reads that annotations spell out. `extents` give the sizes of result axes with compound
    subscripts, and `fixed` the sizes written as `Index(size=)`. `primal` are results that have been differentiated:
    they are not computed, but their reads still decide the sizes, and their gathers must be in range.
    """

    name: str
    parameters: tuple[Parameter, ...]
    results: tuple[Definition, ...]
    returns_tuple: bool
    declared: tuple[Access, ...]
    extents: tuple[tuple[IndexVar, Affine], ...]
    fixed: tuple[tuple[str, int], ...]
    location: Location
    doc: str | None = None
    primal: tuple[Definition, ...] = ()
    returns_pair: bool = False  # of the first result, and a tuple of the others

    @property
    def tensors(self) -> tuple[Operand, ...]:
        return tuple(parameter.tensor for parameter in self.parameters if parameter.tensor)

    def definitions(self) -> tuple[Definition, ...]:
        return with_temporaries(self.results)

    @property
    def with_primal(self) -> "Program":
        """A program that also computes the results that were differentiated."""
        return replace(self, results=(*self.primal, *self.results))

    def grouped(self, results: Sequence[object]) -> object:
        """What a call returns."""
        first, *rest = results
        return (first, tuple(rest)) if self.returns_pair else tuple(results) if self.returns_tuple else first

    def gathering_primal(self) -> tuple[Definition, ...]:
        """The primal results, if there is a range to test in them."""
        reads = replace(self, results=self.primal).reads()
        return self.primal if any(own.gathers for read in reads for own in read.subscripts) else ()

    def reads(self) -> list[Access]:
        return [read for definition in self.definitions() for read in accesses(definition.expr)]


@per_node
def _temporaries(definition: Definition) -> tuple[Definition, ...]:
    read = (access.tensor.producer for access in accesses(definition.expr))
    return distinct(found for own in read if isinstance(own, Definition) for found in (*_temporaries(own), own))


def with_temporaries(results: tuple[Definition, ...]) -> tuple[Definition, ...]:
    """The temporaries, each before those that read it, and then the results."""
    return (*distinct(temporary for result in results for temporary in _temporaries(result)), *results)


def rewriter(
    rule: Callable[[Expr], Expr], tensors: dict[Operand, Operand], axis: Callable[[IndexVar], IndexVar]
) -> Callable[[Definition], Definition]:
    """A function that rewrites a definition and the temporaries it reads, with `tensors` replaced."""

    def of_tensor(tensor: Operand) -> Operand:
        if tensor not in tensors and tensor.producer:
            producer = of_definition(tensor.definition)
            tensors[tensor] = replace(tensor, dims=producer.axes, producer=producer)
        return tensors.get(tensor, tensor)

    def of_node(node: Expr) -> Expr:
        return rule(replace(node, tensor=of_tensor(node.tensor)) if isinstance(node, Access) else node)

    def of_definition(definition: Definition) -> Definition:
        return replace(definition, axes=tuple(map(axis, definition.axes)), expr=rewrite(definition.expr, of_node))

    return of_definition
