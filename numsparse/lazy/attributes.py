"""What reading and assigning an attribute does in rewritten code."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType

import numpy as np

from numsparse.lazy.kinds import INERT, SPARSE, Value
from numsparse.lazy.nodes import Node
from numsparse.lazy.outside import attempted, inspected
from numsparse.lazy.recording import StandIn, current, is_array, real
from numsparse.lazy.rules.reductions import nnz
from numsparse.lazy.rules.structure import as_array, as_vector, transposed
from numsparse.lazy.tables import Operation, is_known
from numsparse.lazy.traceable import Traceable
from numsparse.lazy.updates import write

_OPERATIONS: dict[str, Operation] = {"T": transposed, "A": as_array, "A1": as_vector, "nnz": nnz}
_OPERATIONS |= {"real": np.real, "imag": np.imag}
_GETTERS = ("__getattr__", "__getattribute__")
_METADATA: dict[str, Callable[[Node], object]] = {
    "shape": lambda node: node.shape,
    "ndim": lambda node: len(node.shape),
    "dtype": lambda node: node.kind.dtype,
    "format": lambda node: node.kind.format,
    "size": lambda node: math.prod(node.shape),
}


@dataclass(slots=True)
class Method:
    """A method of a stand-in that is understood. It is only ever on the stack, until its call."""

    owner: StandIn
    name: str


def _in_class(cls: type, name: str) -> object:
    for base in cls.__mro__:
        if name in base.__dict__:
            return base.__dict__[name]
    return None


def _runs_code(cls: type, name: str, methods: tuple[str, ...], descriptor: str) -> bool:
    """Whether using an attribute may run Python code: one of these methods of its class, or that of a descriptor."""
    found = _in_class(cls, name)
    if isinstance(found, Traceable):
        return False
    candidates = [getattr(type(found), descriptor, None), *[getattr(cls, method, None) for method in methods]]
    return isinstance(found, property) or FunctionType in map(type, candidates)


def getter(name: str, is_called: bool) -> Callable[[Value], Value]:
    operation, metadata, is_method = _OPERATIONS.get(name), _METADATA.get(name), is_called and is_known(name)

    def get(owner: Value) -> Value:
        cls = type(owner)
        if cls is StandIn:
            node = owner.node
            if node.is_pending and node.shape and hasattr(node.kind.cls, name):
                if is_method:
                    return Method(owner, name)
                if metadata and not (name == "size" and node.kind.format):  # which counts stored entries
                    return metadata(node)
                if operation:
                    return attempted(operation, (owner,), {}, False)()
            return get(real(owner))
        if name == "T" and cls in SPARSE:
            return attempted(transposed, (owner,), {}, False)()
        if cls not in INERT and current.recording.held and _runs_code(cls, name, _GETTERS, "__get__"):
            current.recording.compute()
        return getattr(owner, name)

    return get


def special(name: str) -> Callable[[Value], Value]:
    def get(manager: Value) -> Value:
        manager = inspected(manager)
        if (method := _in_class(type(manager), name)) is None:
            raise TypeError(f"{type(manager).__name__!r} object does not support the context manager protocol")
        return method.__get__(manager, type(manager)) if hasattr(method, "__get__") else method

    return get


def assign(operands: list[Value]) -> None:
    value, owner, name = operands
    if is_array(owner) or _runs_code(type(owner), name, ("__setattr__",), "__set__"):
        write(setattr, [owner, name, value])
    else:
        setattr(real(owner), name, real(value))
