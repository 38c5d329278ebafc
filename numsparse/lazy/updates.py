"""Writes: `+=` and its kin, assignments through a mask, and `eliminate_zeros`.

A value that has no memory yet just becomes another. Else whatever still reads the array is computed first.
"""

import operator
from collections.abc import Callable

import numpy as np

from numsparse.lazy.evaluation import Target
from numsparse.lazy.forms import NoGainError, NotCompiledError
from numsparse.lazy.kinds import ARRAYS, CONTAINERS, INERT, NUMBERS, Value
from numsparse.lazy.nodes import Node
from numsparse.lazy.operations import attempt, kind_and_operand, record
from numsparse.lazy.recording import StandIn, current, real
from numsparse.lazy.rules.structure import without_zeros
from numsparse.lazy.tables import by_value

IN_PLACE = {
    getattr(operator, f"i{name}"): getattr(operator, f"__{name}__")
    for name in "add sub mul truediv floordiv mod pow and or xor lshift rshift matmul".split()
}


def writes_in_place(function: Callable[..., Value], operands: list[Value]) -> bool:
    """Whether an operator such as `+=` may. Numbers don't, and SciPy's usual formats only scale in place."""
    target, value = operands
    kind = kind_and_operand(target)[0]
    if kind and kind.format:
        has_axes = value.node.shape if type(value) is StandIn else type(value) in ARRAYS and value.ndim
        return function in (operator.imul, operator.itruediv) and not has_axes
    return type(target) not in NUMBERS


def write(function: Callable[..., Value], operands: list[Value]) -> Value:
    """Run a function that writes to its first operand."""
    values, recording = list(map(real, operands)), current.recording
    if type(values[0]) in ARRAYS and all(type(value) in INERT for value in values):
        recording.before_write(values[:1])
    elif not (type(values[0]) in CONTAINERS and function is operator.setitem):
        recording.compute()
    return function(*values)


def _replace(target: Value, new: Value, update: Callable[..., Value]) -> bool:
    """Give `target` the value of a new stand-in, whose operands `update` takes. False if it can't hold that."""
    kind, old = kind_and_operand(target)
    node = new.node
    if not (kind and node.kind.cls is kind.cls and node.kind.dtype == kind.dtype and node.shape == old.shape):
        return False
    if type(target) is StandIn and target.is_private and node.kind.fortran == kind.fortran:
        target.become(new)
        return True
    if kind.format or not (array := real(target)).flags.writeable:
        return False
    recording = current.recording
    del recording.held[id(new)]
    recording.before_write([array])
    recording.evaluate(node, Target(array, update))
    return True


def update(function: Callable[..., Value], operands: list[Value]) -> bool:
    """Do an operator in place if a kernel can help. Then the list holds only the target."""
    plain, (target, value) = IN_PLACE[function], operands
    kind = kind_and_operand(target)[0]
    is_pending = any(type(operand) is StandIn and operand.node.is_pending for operand in operands)
    if not (kind and is_pending) or plain in (operator.matmul, operator.pow):
        return False
    if plain is operator.mul and kind.is_matrix and type(value) not in NUMBERS:  # a matrix product
        return False
    if not kind.format and (other := kind_and_operand(value)[0]) and other.format:  # NumPy leaves it to SciPy
        return False
    try:
        new = attempt(plain, operands, {})
    except NotCompiledError:
        return False
    if type(new) is not StandIn:
        return False
    # Unless a variable holds the value too, it is now computed within the update.
    del value, operands[1]
    if _replace(target, new, function):
        return True
    last = new.node.operands[1]
    operands.append(StandIn(last, current.recording) if type(last) is Node else last)
    return False


def _put(mask: np.ndarray, value: Value, array: np.ndarray) -> None:
    array[mask] = value


def _assign_masked(operands: list[Value]) -> bool:
    """Do `array[mask] = number`, given as value, array and mask, if a kernel can help."""
    value, target, mask = operands
    if type(mask) is not StandIn or not mask.node.is_pending or type(value := real(value)) not in NUMBERS:
        return False
    kind, array = kind_and_operand(target)
    if not kind or kind.cls is not np.ndarray or mask.node.kind.cls is not np.ndarray or mask.node.kind.dtype != bool:
        return False
    if mask.node.shape != array.shape or not np.can_cast(np.result_type(kind.dtype, value), kind.dtype):
        return False
    if type(target) is not StandIn and not array.flags.writeable:
        return False
    try:
        new = record(np.where, mask, value, target)
    except NotCompiledError:
        return False
    node = mask.node
    del mask, operands[2]
    if _replace(target, new, _put):
        return True
    operands.append(StandIn(node, current.recording))
    return False


def set_item(operands: list[Value]) -> None:
    if type(operands[2]) is not StandIn or not _assign_masked(operands):
        value, container, key = operands
        write(operator.setitem, [container, key, value])


@by_value("eliminate_zeros", writes=True)
def _eliminate_zeros(operation: str, matrix: Value) -> None:
    kind = kind_and_operand(matrix)[0]
    if not kind or kind.format not in ("csr", "csc"):
        raise NoGainError
    new = record(without_zeros, matrix)
    if _replace(matrix, new, without_zeros):
        return
    matrix, pruned = real(matrix), real(new)
    current.recording.before_write([matrix])
    # Into the arrays that it has, as SciPy does: another matrix may share them.
    matrix.indptr[:] = pruned.indptr
    matrix.indices[: pruned.nnz], matrix.data[: pruned.nnz] = pruned.indices, pruned.data
    matrix.prune()
