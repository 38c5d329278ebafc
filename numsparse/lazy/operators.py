"""What the operators of rewritten code do."""

import operator
from collections.abc import Callable

import numpy as np

from numsparse.lazy.forms import NoGainError
from numsparse.lazy.kinds import ARRAYS, BUILT_IN, NUMBERS, Value
from numsparse.lazy.operations import stays_in_numpy
from numsparse.lazy.outside import attempted, prepared
from numsparse.lazy.recording import StandIn, current, is_array, real
from numsparse.lazy.rewriting import Hook
from numsparse.lazy.tables import ELEMENTWISE, is_known
from numsparse.lazy.updates import IN_PLACE, update, write, writes_in_place

_NO_ARRAYS = NoGainError()


def _compute_numbers(operands: list[Value]) -> None:
    for position, value in enumerate(operands):
        if type(value) is StandIn and not (value.node.shape and value.node.is_pending):
            operands[position] = real(value)


def _identity(value: Value) -> object:
    return value.node.value if type(value) is StandIn and not value.node.is_pending else value


def hook(function: Callable[..., Value], is_literal: bool) -> Hook:
    plain = IN_PLACE.get(function, function)
    is_understood, is_map = is_known(plain), function in ELEMENTWISE

    def compare_identities(operands: list[Value]) -> bool:
        return function(*map(_identity, operands))

    def operate(operands: list[Value]) -> Value:
        if type(operands[0]) is StandIn or type(operands[-1]) is StandIn:
            _compute_numbers(operands)
        first, last = type(operands[0]), type(operands[-1])
        if (first in BUILT_IN and last in BUILT_IN) or (is_map and stays_in_numpy(operands)):
            return function(*operands)
        if not (first is StandIn or last is StandIn or first in ARRAYS or last in ARRAYS):
            return prepared(function, operands, {}, _NO_ARRAYS)()
        if function is not plain and writes_in_place(function, operands):
            if not current.recording.is_stopped and is_understood and update(function, operands):
                return operands[0]
            return write(function, operands)
        return (attempted(plain, operands, {}, is_literal) if is_understood else prepared(plain, operands, {}))()

    def subscript(operands: list[Value]) -> Value:
        container, key = operands
        cls = type(container)
        if cls in BUILT_IN or (cls is np.ndarray and (type(key) is slice or type(key) in NUMBERS)):
            return container[real(key)]
        if is_array(container):
            return attempted(function, operands, {}, False)()
        return prepared(function, operands, {}, _NO_ARRAYS)()

    if function in (operator.is_, operator.is_not):
        return compare_identities
    return subscript if function is operator.getitem else operate
