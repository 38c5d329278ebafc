"""The names of a generated module, and the variables that its procedures use for them."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from numsparse.formats.blocked import BlockedLevel
from numsparse.formats.format import Format
from numsparse.formats.level import LevelArrays
from numsparse.ir.builder import Builder
from numsparse.ir.names import Names
from numsparse.ir.statements import Assign, Statement
from numsparse.ir.values import INDEX, ONE, Kind, Name, Value, Var, call
from numsparse.notation.expr import IndexVar, Operand, Param
from numsparse.notation.show import short_name
from numsparse.plan.nests import LevelPath
from numsparse.plan.plan import Plan
from numsparse.storage.arrays import machine_dtype

VIEW_FIELDS = ("extent", "offset", "stride")


def index_stem(name: str) -> str:
    """What to call an index, or the coordinate on an argument's axis."""
    return name.split("'")[0].replace(".", "_c")


def dtype_name(dtype: Any) -> Name:
    return Name(f"np.{np.dtype(dtype).type.__name__.replace('longlong', 'int64')}".replace("np.bool", "np.bool_"))


class Symbols:
    """The module's names. Each thing keeps one name, in the driver and in every body."""

    def __init__(self, plan: Plan, reserved: Iterable[str]) -> None:
        self.plan, self.names = plan, Names(reserved)
        self._known: dict[Any, str] = {}
        self.formats: dict[str, str] = {}
        self.functions: dict[str, Any] = {}

    def name(self, key: Any, wish: str) -> str:
        if key not in self._known:
            self._known[key] = self.names.claim(short_name(wish), lasting=True)
        return self._known[key]

    def stem(self, tensor: Operand) -> str:
        return self.name(tensor, tensor.name)

    def format(self, tensor: Operand) -> Name:
        """A module constant that holds a tensor's format."""
        name = self.name((tensor, "format"), f"{self.stem(tensor)}_format")
        self.formats[name] = _format_source(tensor.format)
        return Name(name)

    def function(self, function: Any) -> str:
        """The name that a user's function is linked under."""
        name = self.name(function, function.name)
        self.functions[name] = function
        return name


def _format_source(format: Format) -> str:
    last = format.levels[-1]
    if isinstance(last, BlockedLevel):
        return f"block_format({last.height}, {last.width})"
    return repr(Format(*format.levels, order=format.order))


@dataclass(frozen=True)
class Scratch:
    """An array of which each worker has `length` elements. `allocator` gives their first contents."""

    whole: str
    stride: str
    length: Value
    dtype: Any
    allocator: str


class Frame:
    """The variables and code of one procedure. `written` are the tensors that it stores to."""

    def __init__(self, symbols: Symbols, written: Iterable[Operand | None] = ()) -> None:
        self.symbols, self.plan = symbols, symbols.plan
        self.written = {self.plan.aliases.get(tensor, tensor) for tensor in written if tensor}
        self.code = Builder(symbols.names)
        self.scratches: dict[str, Scratch] = {}
        self.lengths: dict[str, Var] = {}
        self.prologue: list[Statement] = []
        self._vars: dict[str, Var] = {}
        self.lo, self.hi, self.chunk, self.worker = map(self.scalar, ("lo", "hi", "chunk", "worker"))

    def var(self, key: Any, wish: str, dtype: Any = INDEX, kind: Kind = Kind.SCALAR, indices: bool = False) -> Var:
        name = self.symbols.name(key, wish)
        return self._vars.setdefault(name, Var(name, machine_dtype(np.dtype(dtype)), kind, indices))

    def scalar(self, name: str) -> Var:
        """An integer that the driver or the launcher provides."""
        return self.var(name, name)

    def size(self, index: IndexVar | str) -> Var:
        name = self.plan.size_names[index if isinstance(index, str) else index.name]
        return self.var(("size", name), f"{index_stem(name)}_size")

    def volume(self, indices: Iterable[IndexVar]) -> Value:
        total: Value = ONE
        for index in indices:
            total = total * self.size(index)
        return total

    def parameter(self, node: Param) -> Var:
        return self.var(("parameter", node.name), node.name, node.dtype)

    def of_tensor(self, tensor: Operand, field: str, dtype: Any = INDEX) -> Var:
        """A scalar that goes with a tensor."""
        return self.var((tensor, field), f"{self.symbols.stem(tensor)}_{field}", dtype)

    def index_buffer(self, tensor: Operand, field: str) -> Var:
        dtype = self.plan.index_type if tensor.producer else self.plan.index_types[tensor.name][field]
        return self.var((tensor, field), f"{self.symbols.stem(tensor)}_{field}", dtype, self._kind(tensor), True)

    def _kind(self, tensor: Operand) -> Kind:
        return Kind.OUTPUT if tensor in self.written else Kind.INPUT

    def values(self, tensor: Operand) -> Var:
        tensor = self.plan.aliases.get(tensor, tensor)
        key = tensor if tensor.format.is_dense else (tensor, "vals")
        return self.var(
            key, tensor.name if key is tensor else f"{self.symbols.stem(tensor)}_vals", tensor.dtype, self._kind(tensor)
        )

    def partials(self, buffer: Var, kind: Kind = Kind.INPUT) -> Var:
        """The private copies of a dense target, or the uncombined values of a sparse one."""
        return self.var((buffer.name, "parts"), f"{buffer.name}_parts", buffer.dtype, kind)

    def view(self, tensor: Operand, axis: int) -> tuple[Var, ...]:
        """The extent, offset and stride of an axis of a view."""
        return tuple(self.of_tensor(tensor, f"{field}{axis}") for field in VIEW_FIELDS)

    def arrays(self, path: LevelPath) -> LevelArrays:
        tensor = path.tensor
        size = self.view(tensor, path.axis)[0] if tensor.view else self.size(path.dim)
        return LevelArrays(
            size, **{name: self.index_buffer(tensor, f"{name}{path.number}") for name in path.level.arrays}
        )

    def buffers(self, tensor: Operand) -> tuple[Var, ...]:
        """A tensor's level arrays and values, in the order of `Packed`."""
        return (*(self.index_buffer(tensor, field) for field in tensor.format.array_names), self.values(tensor))

    def length(self, buffer: Var) -> Var:
        """The length of an array, which the driver provides."""
        length = self.var((buffer.name, "length"), f"{buffer.name}_length")
        self.lengths[length.name] = buffer
        return length

    def scratch(self, key: Any, wish: str, length: Value, dtype: Any, allocator: str, indices: bool = False) -> Var:
        """This worker's part of an array that lasts through a launch."""
        own = self.var(key, wish, dtype, Kind.SCRATCH, indices)
        if own.name not in self.scratches:
            whole = self.var((key, "all"), f"{own.name}_all", dtype, Kind.OUTPUT, indices)
            stride = self.var((key, "stride"), f"{own.name}_stride")
            self.scratches[own.name] = Scratch(whole.name, stride.name, length, own.dtype, allocator)
            self.prologue.append(Assign(own, call("part", whole, self.worker * stride)))
        return own
