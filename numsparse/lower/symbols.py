"""The names of a generated module, and the variables that its procedures use for them."""

import functools
import math
from collections.abc import Hashable, Iterable

import numpy as np

from numsparse.formats.format import Format
from numsparse.formats.level import LevelArrays
from numsparse.host.statements import Allocate, Contents, Purpose
from numsparse.ir.builder import Builder
from numsparse.ir.intrinsics import LENGTH, PADDED, PART, WORKERS
from numsparse.ir.names import Names
from numsparse.ir.statements import Assign, Block, Statement
from numsparse.ir.types import INDEX, REAL, Buffer, Opaque, Type, Use, number
from numsparse.ir.values import ONE, Value, Var
from numsparse.notation.expr import IndexVar, Operand, Param
from numsparse.notation.origin import origin_of
from numsparse.notation.show import short_name
from numsparse.plan.nests import Aligned, LevelPath
from numsparse.plan.plan import Plan
from numsparse.storage.arrays import machine_dtype

Need = tuple[Operand, Purpose, Contents]  # whom a scratch array is for, why, and what it starts with
_VIEW_FIELDS = ("extent", "offset", "stride")


class Symbols:
    """The module's names. Each thing keeps one name, in the host and in every body."""

    def __init__(self, plan: Plan, reserved: Iterable[str]) -> None:
        self.plan, self.names = plan, Names(lambda: reserved)
        self._known: dict[Hashable, str] = {}
        self.formats: dict[Var, Format] = {}
        self.batched: set[tuple[Operand, IndexVar]] = set()  # the loops of each target that did merge in lanes
        self.grouped: set[Operand] = set()  # the targets whose loops did walk a group of rows

    def name(self, key: Hashable, wish: str) -> str:
        if key not in self._known:
            self._known[key] = self.names.claim(short_name(wish), lasting=True)
        return self._known[key]

    def stem(self, tensor: Operand) -> str:
        return self.name(tensor, tensor.name)


class Frame:
    """The variables and code of one procedure. `written` are the tensors that it stores to.

    `declared` are the variables that it takes from outside, and `setup` is what the host must do to provide them.
    """

    def __init__(self, symbols: Symbols, written: Iterable[Operand | None] = ()) -> None:
        self.symbols, self.plan = symbols, symbols.plan
        self.written = {self.plan.aliases.get(tensor, tensor) for tensor in written if tensor}
        self.code = Builder(symbols.names)
        self.declared: dict[str, Var] = {}
        self.setup: dict[str, Block] = {}
        self.prologue: list[Statement] = []
        self.checking: list[Statement] = []  # those that check the coordinates which they read
        self._scratches: dict[Hashable, Var] = {}
        self.lo, self.hi, self.chunk, self.worker = map(self.scalar, ("lo", "hi", "chunk", "worker"))

    def var(self, key: Hashable, wish: str, type: Type = INDEX, huge: bool = False) -> Var:
        name = self.symbols.name(key, wish)
        return self.declared.setdefault(name, Var(name, type, huge=huge))

    def scalar(self, name: str, type: Type = INDEX) -> Var:
        """What the host or the launcher provides under one name."""
        return self.var(name, name, type)

    def size(self, index: IndexVar | str) -> Var:
        name = self.plan.model.size_names[index if isinstance(index, str) else index.name]
        return self.var(("size", name), f"{origin_of(name).identifier}_size", huge=name in self.plan.huge_sizes)

    def volume(self, indices: Iterable[IndexVar]) -> Value:
        return math.prod(map(self.size, indices), start=ONE)

    def parameter(self, node: Param) -> Var:
        return self.var(("parameter", node.name), node.name, number(node.dtype))

    def of_tensor(self, tensor: Operand, field: str, type: Type = INDEX) -> Var:
        return self.var((tensor, field), f"{self.symbols.stem(tensor)}_{field}", type)

    def format(self, tensor: Operand) -> Var:
        """A constant of the module."""
        var = self.of_tensor(tensor, "format", Opaque.FORMAT)
        self.symbols.formats[var] = tensor.format
        return var

    def index_buffer(self, tensor: Operand, field: str) -> Var:
        dtype = self.plan.types.index if tensor.producer else self.plan.types.arrays[tensor.name][field]
        return self.of_tensor(tensor, field, Buffer(dtype, self._use(tensor), holds_indices=True))

    def _use(self, tensor: Operand) -> Use:
        return Use.OUTPUT if tensor in self.written else Use.INPUT

    def values(self, tensor: Operand) -> Var:
        tensor = tensor.original if isinstance(tensor.producer, Aligned) else tensor
        tensor = self.plan.aliases.get(tensor, tensor)
        buffer = Buffer(machine_dtype(tensor.dtype), self._use(tensor))
        if tensor.format.is_dense:
            return self.var(tensor, tensor.name, buffer)
        return self.of_tensor(tensor, "vals", buffer)

    def partials(self, buffer: Var, use: Use = Use.INPUT) -> Var:
        """The private copies of a dense target, or the uncombined values of a sparse one."""
        return self.var((buffer.name, "parts"), f"{buffer.name}_parts", Buffer(buffer.dtype, use))

    def view(self, tensor: Operand, axis: int) -> tuple[Var, ...]:
        """The extent, offset and stride of an axis of a view."""
        return tuple(self.of_tensor(tensor, f"{field}{axis}") for field in _VIEW_FIELDS)

    def arrays(self, path: LevelPath) -> LevelArrays:
        tensor = path.tensor
        size = self.view(tensor, path.axis)[0] if tensor.view else self.size(path.dim)
        named = {name: self.index_buffer(tensor, f"{name}{path.number}") for name in path.level.arrays}
        return LevelArrays(size, named)

    def buffers(self, tensor: Operand) -> tuple[Var, ...]:
        """A tensor's level arrays and values, in the order of `Packed`."""
        return (*(self.index_buffer(tensor, field) for field in tensor.format.array_names), self.values(tensor))

    def length(self, buffer: Var) -> Var:
        length = self.var((buffer.name, "length"), f"{buffer.name}_length")
        self.setup[length.name] = (Assign(length, LENGTH(buffer)),)
        return length

    @functools.cached_property
    def finite_test(self) -> Var:
        """A sum of zero times each value that must be finite. It needs no branch, so loops stay in lanes."""
        return Var(self.symbols.name("finite_test", "zero_if_finite"), REAL)

    def lasting(self, key: Hashable, wish: str, value: Value) -> Var:
        """A variable that starts a chunk with `value`, and lasts through it."""
        if key not in self._scratches:
            self._scratches[key] = Var(self.symbols.name(key, wish), value.type)
            self.prologue.append(Assign(self._scratches[key], value))
        return self._scratches[key]

    def scratch(self, key: Hashable, wish: str, length: Value, dtype: np.dtype, use: Need, indices: bool) -> Var:
        """This worker's `length` elements of an array that lasts through a launch."""
        if key not in self._scratches:
            owner, purpose, contents = use
            own = self._scratches[key] = Var(self.symbols.name(key, wish), Buffer(dtype, Use.SCRATCH, indices))
            whole = self.var((key, "all"), f"{own.name}_all", Buffer(dtype, Use.OUTPUT, indices))
            stride = self.var((key, "stride"), f"{own.name}_stride")
            count = WORKERS(Var(self.symbols.name("team", "team"), Opaque.TEAM)) * stride
            self.setup[own.name] = Assign(stride, PADDED(length)), Allocate((whole,), owner, purpose, count, contents)
            self.prologue.append(Assign(own, PART(whole, self.worker * stride)))
        return self._scratches[key]
