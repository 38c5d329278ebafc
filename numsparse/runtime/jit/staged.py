"""Writing a primitive of several loops with Python's operators. Numba would take far longer to compile it."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from llvmlite import ir
from numba import types

from numsparse.runtime.compat import cgutils, target_features
from numsparse.runtime.jit.primitive import WORD, Call, Function, Typed, primitive

LANE, LANES = ir.IntType(32), 8
_BYTE, _BLOCK = ir.IntType(8), ir.VectorType(LANE, LANES)


def _binary(instruction: str, *comparison: str) -> Callable[[Staged, Staged | int], Staged]:
    def operate(left: Staged, right: Staged | int) -> Staged:
        emit = getattr(left.builder, instruction)
        return left.wrap(emit(*comparison, left.value, left.like(right).value))

    return operate


@dataclass(frozen=True, eq=False)
class Staged:
    """An integer, a vector of them or a pointer. An operator emits an instruction, in the type of its left side."""

    builder: ir.IRBuilder
    value: ir.Value

    __add__, __sub__, __and__, __or__, __xor__ = map(_binary, ("add", "sub", "and_", "or_", "xor"))
    __mul__, __lshift__, __rshift__ = map(_binary, ("mul", "shl", "ashr"))
    __lt__, __gt__, __le__ = (_binary("icmp_signed", symbol) for symbol in ("<", ">", "<="))
    equals, differs = _binary("icmp_signed", "=="), _binary("icmp_signed", "!=")
    below = _binary("icmp_unsigned", "<")

    @property
    def element(self) -> ir.Type:
        """What a pointer points to."""
        return self.value.type.pointee

    def wrap(self, value: ir.Value) -> Staged:
        return Staged(self.builder, value)

    def to(self, element: ir.IntType) -> Staged:
        """With integers of another width."""
        own = self.value.type
        kind = ir.VectorType(element, own.count) if isinstance(own, ir.VectorType) else element
        wider = element.width > getattr(own, "element", own).width
        return self.wrap((self.builder.sext if wider else self.builder.trunc)(self.value, kind))

    def like(self, other: Staged | int) -> Staged:
        """Another value in this one's type. A single number goes to each lane."""
        kind = self.value.type
        if isinstance(other, int):
            return self.wrap(kind(other))
        other = other if other.value.type == kind else other.to(getattr(kind, "element", kind))
        if other.value.type == kind:
            return other
        return self.wrap(self.builder.insert_element(kind(None), other.value, LANE(0))).shuffled([0] * kind.count)

    def where(self, flag: Staged, other: Staged | int) -> Staged:
        """This value where the flag holds, and else the other."""
        return self.wrap(self.builder.select(flag.value, self.value, self.like(other).value))

    def least(self, other: Staged) -> Staged:
        return self.where(self < other, other)

    def greatest(self, other: Staged) -> Staged:
        return self.where(self > other, other)

    def _call(self, name: str, result: ir.Type, *args: ir.Value) -> Staged:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        return self.wrap(self.builder.call(cgutils.get_or_insert_function(self.builder.module, kind, name), args))

    def shuffled(self, lanes: Sequence[int], then: Staged | None = None) -> Staged:
        """Lanes by constant numbers, which go on into a second vector."""
        numbers = ir.VectorType(LANE, len(lanes))(list(lanes))
        return self.wrap(self.builder.shuffle_vector(self.value, (then or self).value, numbers))

    def permuted(self, numbers: Staged) -> Staged:
        """Eight 32-bit lanes, by the low bits of numbers that only the run knows."""
        if "avx2" in target_features():
            return self._call("llvm.x86.avx2.permd", _BLOCK, self.value, numbers.value)
        builder, result, numbers = self.builder, self.value, numbers & LANES - 1
        for lane in map(LANE, range(LANES)):
            picked = builder.extract_element(self.value, builder.extract_element(numbers.value, lane))
            result = builder.insert_element(result, picked, lane)
        return self.wrap(result)

    def as_bits(self) -> Staged:
        """A word with one bit for each lane of flags."""
        return self.wrap(self.builder.zext(self.builder.bitcast(self.value, ir.IntType(self.value.type.count)), WORD))

    def count_bits(self) -> Staged:
        return self.wrap(self.builder.ctpop(self.value))

    def at(self, index: Staged | int) -> Staged:
        """The pointer to an element."""
        return self.wrap(self.builder.gep(self.value, [WORD(index) if isinstance(index, int) else index.value]))

    def viewed(self, element: ir.Type) -> Staged:
        return self.wrap(self.builder.bitcast(self.value, element.as_pointer()))

    def prefetch(self, index: Staged) -> None:
        """Start loading an element, which may lie beyond the array."""
        self._call("llvm.prefetch.p0", ir.VoidType(), self.at(index).viewed(_BYTE).value, LANE(0), LANE(3), LANE(1))

    def __getitem__(self, index: Staged | int) -> Staged:
        return self.wrap(self.builder.load(self.at(index).value)).to(WORD)

    def __setitem__(self, index: Staged | int, value: Staged) -> None:
        """Store one element, or consecutive ones."""
        data = value.to(self.element).value
        self.builder.store(data, self.at(index).viewed(data.type).value, align=1)

    def lanes(self, index: Staged | int, active: Staged | None = None) -> Staged:
        """A block of consecutive elements. Lanes that are not `active` touch no memory and hold 0."""
        kind = ir.VectorType(self.element, LANES)
        place = self.at(index).viewed(kind).value
        if active is None:
            return self.wrap(self.builder.load(place, align=1))
        return self._call(f"llvm.masked.load.v{LANES}{self.element}.p0", kind, place, LANE(1), active.value, kind(None))


class Variable:
    """A value that changes in a loop."""

    def __init__(self, start: Staged) -> None:
        self.start, self.place = start, cgutils.alloca_once_value(start.builder, start.value)

    def get(self) -> Staged:
        return self.start.wrap(self.start.builder.load(self.place))

    def set(self, value: Staged) -> Staged:
        self.start.builder.store(value.value, self.place)
        return value


@dataclass(frozen=True)
class Code:
    """The control flow and the constants of a staged function."""

    builder: ir.IRBuilder
    call: Call

    def word(self, value: int) -> Staged:
        return Staged(self.builder, WORD(value))

    def block(self, values: int | Sequence[int]) -> Staged:
        return Staged(self.builder, _BLOCK(values if isinstance(values, int) else list(values)))

    def table(self, name: str, data: bytes) -> Staged:
        """A pointer to constant bytes."""
        module, constant = self.builder.module, cgutils.make_bytearray(data)
        table = module.globals.get(name) or cgutils.global_constant(module, name, constant)
        return Staged(self.builder, table).viewed(_BYTE)

    @contextlib.contextmanager
    def count(self, start: Staged | int, stop: Staged, step: int = 1) -> Iterator[Staged]:
        with cgutils.for_range_slice(self.builder, stop.like(start).value, stop.value, WORD(step)) as (index, _):
            yield stop.wrap(index)

    @contextlib.contextmanager
    def repeat(self, condition: Callable[[], Staged]) -> Iterator[None]:
        test, body, after = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(test)
        self.builder.position_at_end(test)
        self.builder.cbranch(condition().value, body, after)
        self.builder.position_at_end(body)
        yield
        self.builder.branch(test)
        self.builder.position_at_end(after)

    @contextlib.contextmanager
    def when(self, flag: Staged) -> Iterator[None]:
        with self.builder.if_then(flag.value):
            yield

    def leave(self, result: Staged | None = None) -> None:
        self.builder.ret(result.value if result else self.call.context.get_dummy_value())


def staged(
    body: Callable[..., Staged | None], result: types.Type | None = types.none, literal: bool = False
) -> Callable[[Function], Function]:
    """Compile calls of the decorated function, which takes buffers and integers, as `body(code, *arguments)`.

    A module holds one copy for each set of types. Without a `result`, it has the type of the first argument.
    With `literal`, the last argument is a constant.
    """

    def typer(*kinds: types.Type) -> Typed:
        given = [kind if isinstance(kind, types.CPointer) else types.int64 for kind in kinds]
        return result or kinds[0], *given[:-1], kinds[-1] if literal else given[-1]

    def emit(caller: ir.IRBuilder, call: Call) -> ir.Value:
        kind = ir.FunctionType(call.context.get_value_type(call.result), [arg.type for arg in call.args])
        stored = [own.stored for own in call.kinds if isinstance(own, types.CPointer)]
        name = ".".join(map(str, [body.__name__, *stored, call.kinds[-1].literal_value if literal else ""]))
        function = cgutils.get_or_insert_function(caller.module, kind, name)
        if function.is_declaration:
            function.linkage = "internal"
            for attribute in ("noinline", "optsize"):  # its loops are as unrolled as they should be
                function.attributes.add(attribute)
            code = Code(ir.IRBuilder(function.append_basic_block()), call)
            code.leave(body(code, *(Staged(code.builder, arg) for arg in function.args)))
        return caller.call(function, call.args)

    return primitive(typer, emit, literal)
