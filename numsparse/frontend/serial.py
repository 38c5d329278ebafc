"""The stored form of a program: a versioned table of plain tuples, which names no class of the compiler."""

from typing import Any

import numpy as np

from numsparse.algebra import Operation, operation_named, user_operation
from numsparse.errors import FormatError, Location
from numsparse.frontend.elementwise import restore_elementwise
from numsparse.notation import expr as e
from numsparse.notation.concatenation import Concatenation
from numsparse.notation.node import field_defaults
from numsparse.notation.program import Definition, NoDefault, Parameter, Program
from numsparse.notation.sweeps import Sweep

VERSION = 2

# Each tag's class, and the stored names of its fields in their order. These never change, whatever the code calls
# them. A later version may add a field that has a default.
_KINDS: dict[str, tuple[type, str]] = {
    "IndexVar": (e.IndexVar, "name tag"),
    "Const": (e.Const, "value dtype"),
    "Param": (e.Param, "name dtype"),
    "Size": (e.Size, "name"),
    "Operand": (e.Operand, "name dims format dtype view source"),
    "Affine": (e.Affine, "terms constant atoms strides"),
    "Access": (e.Access, "tensor subscripts padded"),
    "Apply": (e.Apply, "operation operands dtype carriers"),
    "Where": (e.Where, "condition yes no"),
    "Select": (e.Select, "value keep"),
    "Stored": (e.Stored, "value"),
    "Reduce": (e.Reduce, "operation body over where initial dtype"),
    "Quantile": (e.Quantile, "operation body over where initial dtype level"),
    "TopK": (e.TopK, "value count over"),
    "Concatenation": (Concatenation, "parts owns over"),
    "Sweep": (Sweep, "step state over reverse reads_earlier"),
    "Definition": (Definition, "format axes expr fusible"),
    "Parameter": (Parameter, "name format tensor scalar default keyword_only is_cotangent"),
    "Program": (
        Program, "name parameters results returns_tuple declared extents fixed location doc primal returns_pair",
    ),
    "Location": (Location, "file line columns"),
}  # fmt: skip
_TAGS = {kind: tag for tag, (kind, _) in _KINDS.items()}


def _attributes(tag: str) -> dict[str, str]:
    """The attribute that each stored field stands for."""
    kind, stored = _KINDS[tag]
    return dict(zip(stored.split(), field_defaults(kind), strict=True))


def dump_program(program: Program) -> tuple[int, list[tuple[str, object]]]:
    """The version and rows of a traced program. A row refers to earlier ones by number; the last is the program."""
    rows: list[tuple[str, object]] = []
    numbers: dict[int, int] = {}

    def row_of(value: object) -> tuple[str, object]:
        if type(value) is tuple:
            return "tuple", [number_of(item) for item in value]
        if isinstance(value, Operation) and value.function:
            return "function", value.function.stored()
        if isinstance(value, Operation):
            return "operation", value.name
        if tag := _TAGS.get(type(value)):
            fields = {name: getattr(value, attribute) for name, attribute in _attributes(tag).items()}
            return tag, {name: number_of(item) for name, item in fields.items() if item is not NoDefault}
        return ("dtype", value.str) if isinstance(value, np.dtype) else ("value", value)

    def number_of(value: object) -> int:
        if id(value) not in numbers:
            rows.append(row_of(value))
            numbers[id(value)] = len(rows) - 1
        return numbers[id(value)]

    number_of(program)
    return VERSION, rows


def load_program(stored: tuple[int, Any]) -> Program:
    version, rows = stored
    if version not in range(1, VERSION + 1):
        raise FormatError(f"this kernel was pickled in format {version}, by a newer numsparse; upgrade to read it")
    built: list[Any] = []
    for kind, content in rows:
        if kind in _KINDS:
            attributes = _attributes(kind)
            built.append(_KINDS[kind][0](**{attributes[name]: built[number] for name, number in content.items()}))
        elif kind == "tuple":
            built.append(tuple(built[number] for number in content))
        elif kind == "function":
            built.append(user_operation(restore_elementwise(*content)))
        elif kind == "operation":
            built.append(operation_named(content))
        else:
            built.append(np.dtype(content) if kind == "dtype" else content)
    return built[-1]
