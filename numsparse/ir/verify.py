"""Checking that loop IR is well formed, so that a faulty pass fails here and not in compiled code."""

import functools

import numpy as np

from numsparse.algebra import ADD, BITCAST, BUCKET, CAST, MULTIPLY, Operation, is_known
from numsparse.ir import statements as s
from numsparse.ir.types import FLAG, INDEX, Buffer, Number, Type, Use, alike, number
from numsparse.ir.values import (
    FIRST_LANES,
    IN_LANE,
    MULTIPLY_ADD,
    RAMP,
    SELECT,
    SPLAT,
    WIDEN,
    Generic,
    Intrinsic,
    Literal,
    Load,
    Op,
    Value,
    Var,
    subvalues,
)

_KINDS = {bool: "b", int: "iu", float: "f", complex: "c"}


class MalformedError(AssertionError):
    """The compiler made IR that has no meaning."""


def require(condition: object, fault: str, culprit: object) -> None:
    if not condition:
        raise MalformedError(f"{fault}: {culprit!r:.400}")


def _is_written(buffer: Value) -> bool:
    return isinstance(buffer.type, Buffer) and buffer.type.use is not Use.INPUT


def _fits_intrinsic(function: Intrinsic, given: tuple[Type, ...], result: Type) -> bool:
    if function is MULTIPLY_ADD:
        return _fits_operation(MULTIPLY, given[:2], result) and _fits_operation(ADD, (result, given[2]), result)
    if function is SELECT and isinstance(result, Number) and result.lanes > 1:
        sides = {result, number(result.dtype)}
        return given[0] is number(FLAG.dtype, result.lanes) and sides.issuperset(given[1:])
    if function in (WIDEN, SPLAT, RAMP, IN_LANE, FIRST_LANES):
        own = given[0]
        if not (isinstance(own, Number) and isinstance(result, Number)):
            return False
        if function is WIDEN:
            return own.dtype.char in "fF" and result is number(np.promote_types(own.dtype, np.float64), own.lanes)
        if function is FIRST_LANES:
            return own.dtype == result.dtype and own.lanes <= result.lanes and given[1] is INDEX
        return own.dtype == result.dtype and (result if function is IN_LANE else own).lanes == 1
    bound: list[Type] = []
    for wanted, found in zip((*function.parameters, function.result), (*given, result), strict=True):
        if wanted is Generic.T:
            bound.append(found)
        elif not isinstance(wanted, Generic):
            if found is not wanted:
                return False
        elif not isinstance(found, Buffer) or (wanted is Generic.INDICES and not found.holds_indices):
            return False
        elif wanted is Generic.BUFFER:
            bound.append(found.element)
    return all(alike(bound[0], other) for other in bound)


@functools.lru_cache(maxsize=4096)
def _fits_ufunc(ufunc: np.ufunc, dtypes: tuple[np.dtype, ...]) -> bool:
    try:
        return ufunc.resolve_dtypes((*dtypes[:-1], None)) == dtypes
    except TypeError:
        return False


def _fits_operation(operation: Operation, given: tuple[Type, ...], result: Type) -> bool:
    numbers = [kind for kind in (*given, result) if isinstance(kind, Number)]
    if operation.associative and len(given) == 1:
        return len(numbers) == 2 and numbers[0].lanes > 1 and result is number(numbers[0].dtype)
    if len(numbers) <= len(given) or {kind.lanes for kind in numbers[:-1]} - {1} != {numbers[-1].lanes} - {1}:
        return False
    *dtypes, dtype = (kind.dtype for kind in numbers)
    if isinstance(operation.compute, np.ufunc):
        return _fits_ufunc(operation.compute, (*dtypes, dtype))
    if operation.function:
        return operation.function.natural_type(tuple(dtypes)) == dtype
    if operation == BUCKET:
        return all(kind is INDEX for kind in numbers)
    if operation == BITCAST:
        return [own.itemsize for own in dtypes] == [dtype.itemsize]
    return len(dtypes) == 1 and (operation == CAST or operation.compute(np.zeros(0, dtypes[0])).dtype == dtype)


def verify_types(statement: s.Statement) -> None:
    """Refuse unknown functions, and operands of the wrong type, in one statement apart from its blocks."""
    for part in subvalues(*statement.values):
        if isinstance(part, Load):
            buffer, places = part.buffer.type, (INDEX, number(INDEX.dtype, part.type.lanes))
            fits = isinstance(buffer, Buffer) and buffer.element.dtype == part.dtype and part.index.type in places
            require(fits, "mismatched types", part)
        elif isinstance(part, Literal):
            require(part.dtype.kind in _KINDS.get(type(part.value), ""), "mismatched types", part)
        elif isinstance(part, Op):
            operator, given = part.operator, tuple([operand.type for operand in part.operands])
            if isinstance(operator, Intrinsic):
                require(operator in Intrinsic.known, "an unknown function", operator)
                fits = len(given) == len(operator.parameters) and _fits_intrinsic(operator, given, part.type)
                require(not operator.writes or _is_written(part.operands[0]), "a store to an input", part)
            else:
                require(isinstance(operator, Operation) and is_known(operator), "an unknown function", operator)
                fits = _fits_operation(operator, given, part.type)
            require(fits, "mismatched types", part)
    match statement:
        case s.Assign(target, value, adds):
            spreads = adds and value.type is number(target.dtype)
            require(spreads or alike(target.type, value.type), "mismatched types", statement)
            require(isinstance(target, Var) or _is_written(target.buffer), "a store to an input", target)
        case s.For(variable):
            require(all(value.type is INDEX for value in (variable, *statement.values)), "not an index", statement)
        case s.While(condition) | s.If(condition):
            require(condition.type is FLAG, "not a flag", condition)


def verify(procedure: s.Procedure) -> None:
    """Raise MalformedError for a wrong type, an unknown function, or a variable that is undefined or shadowed."""
    _verify_block(procedure.body, {var.name: var for var in (*procedure.own, *procedure.shared)}, in_loop=False)


def _verify_block(block: s.Block, outer: dict[str, Var], in_loop: bool) -> None:
    live = dict(outer)
    for statement in block:
        verify_types(statement)
        added = statement.sets if isinstance(statement, s.Assign) and statement.adds else ()
        for var in (*statement.reads, *added):
            require(live.get(var.name) is var, "an undefined variable", var.name)
        require(in_loop or not isinstance(statement, s.Jump), "a jump outside any loop", statement)
        own = {var.name: var for var in statement.sets}
        if not statement.nests:
            live |= own
            continue
        # Python has no block scope: a name that a nested block sets is lost to the variable that had it.
        for var in s.assigned((statement,)):
            if live.get(var.name, var) is not var:
                del live[var.name]
        for nested in statement.blocks:
            _verify_block(nested, live | own, in_loop or isinstance(statement, s.For | s.While | s.CoIterate))
