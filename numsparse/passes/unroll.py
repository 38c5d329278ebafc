"""Unroll and jam: several entries of a sparse reduction are combined before their accumulator is touched."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from numsparse import algebra
from numsparse.ir import values as v
from numsparse.ir.names import Names
from numsparse.ir.statements import Assign, Block, For, If, Statement, map_values, walk
from numsparse.ir.types import INDEX
from numsparse.ir.values import TRUE, WIDEN, Literal, Op, Value, Var
from numsparse.passes.base import on_each
from numsparse.passes.reductions import reduction_of


def _before_widening(combine: Callable[[Sequence[Value]], Value], terms: Sequence[Value]) -> Value:
    """Combine terms in 32 bits if they come so, which saves converting each."""
    if isinstance(first := terms[0], Op) and first.operator is WIDEN:
        return Op(WIDEN, (combine([term.operands[0] for term in terms]),), first.type)
    return combine(terms)


def _tree(operation: algebra.Operation, terms: Sequence[Value]) -> Value:
    half = len(terms) // 2
    if not half:
        return terms[0]
    return Op(operation, (_tree(operation, terms[:half]), _tree(operation, terms[half:])), terms[0].type)


def _with_term(statement: Assign, change: Callable[[Sequence[Value]], Value], terms: Sequence[Value]) -> Assign:
    """The step of a reduction, with what `change` makes of some terms as its own."""
    term, value = _before_widening(change, terms), statement.value
    return replace(
        statement,
        value=replace(value, operands=(statement.target, term))
        if isinstance(value, Op) and not statement.adds
        else term,
    )


def _jammed(copies: list[Block], varying: set[Var]) -> Block | None:
    """The copies of a body interleaved, or None if it is more than definitions and reductions into a fixed target."""
    result: list[Statement] = []
    for statements in zip(*copies, strict=True):
        first = statements[0]
        if isinstance(first, For) and varying.isdisjoint(first.reads):
            inner = _jammed([statement.blocks[0] for statement in statements], varying)
            if inner is None:
                return None
            result.append(replace(first, body=inner))
        elif not isinstance(first, Assign):
            return None
        elif (step := reduction_of(first)) and varying.isdisjoint(v.variables(first.target)):
            terms = [own.term for one in statements if isinstance(one, Assign) and (own := reduction_of(one))]
            result.append(first if first.value == TRUE else _with_term(first, partial(_tree, step.operation), terms))
        elif first.adds or first.target not in varying:
            return None
        else:
            result += statements
    return tuple(result)


def _masked(copy: Block, keep: Value) -> Block:
    """A copy of a body whose reductions change nothing unless `keep` holds. Taking an entry twice may do no harm."""

    def masked(statement: Statement) -> Statement:
        if not (isinstance(statement, Assign) and (step := reduction_of(statement))) or step.operation.idempotent:
            return statement
        # A total starts at the identity, which is thus neutral for it. 0.0 takes a cheaper mask than -0.0.
        nothing = step.operation.identity
        assert nothing
        return _with_term(
            statement,
            lambda own: v.select(keep, own[0], v.typed_literal(nothing(own[0].dtype), own[0].dtype)),
            [step.term],
        )

    return tuple(map(masked, copy))


def _definitions(block: Block) -> dict[Var, Assign]:
    """The variables that each step sets anew; reductions outlive it."""
    found = (s for s in walk(block) if isinstance(s, Assign) and not reduction_of(s))
    return {var: statement for statement in found for var in statement.sets}


@on_each(For)
def unroll_and_jam(loop: For, names: Names) -> Block | None:
    """Unroll each loop that the plan marks."""
    if loop.unrolling.jam == 1:
        return None
    position, width, private = loop.variable, loop.unrolling.jam, _definitions(loop.body)
    plain = replace(loop, unrolling=replace(loop.unrolling, jam=1))
    if any(isinstance(s, Assign) and not reduction_of(s) and s.target in s.reads for s in walk(loop.body) if s.sets):
        return (plain,)

    def copy_at(step: Value) -> Block:
        renamed: dict[Var, Value] = {var: replace(var, name=names.claim(var.name, lasting=True)) for var in private}
        return map_values(loop.body, lambda value: v.substitute(value, renamed | {position: step}))

    def left_over(count: Value) -> Value:
        return Op(algebra.AND, (count, Literal(width - 1)), INDEX)

    body = _jammed([loop.body, *(copy_at(position + n) for n in range(1, width))], {position, *private})
    if body is None:
        return (plain,)
    edge, last = (Var(names.claim(f"{position.name}_{what}", lasting=True)) for what in ("rest", "last"))
    jammed = replace(plain, stop=edge, body=body, step=Literal(width), note=f"{loop.note}, {width} at a time")
    if not loop.unrolling.masked or not all(isinstance(s, Assign) and s.sets for s in loop.body):
        whole = Assign(edge, loop.stop - left_over(loop.stop - loop.start))
        return whole, jammed, replace(plain, start=edge, note="the rest")
    # A loop for the rest would end at a step that can't be predicted, so the last group repeats an entry and masks it.
    rest = [copy_at(edge), *(_masked(copy_at(v.least(edge + n, last)), edge + n <= last) for n in range(1, width))]
    ends = Assign(last, loop.stop - 1), Assign(edge, last - left_over(last - loop.start))
    tail = _jammed(rest, {var for copy in rest for var in _definitions(copy)})
    assert tail is not None  # its copies are like those of the loop
    return (If(loop.start < loop.stop, (*ends, jammed, *tail)),)
