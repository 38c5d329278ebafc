"""Writing a function of floats once, with Python's operators, for a scalar and for any number of lanes.

Each operation is rounded on its own and in the order written, so a value's bits don't depend on its lane.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from llvmlite import ir

from numsparse.runtime.compat import cgutils, target_features

_LANE = ir.IntType(32)
_REGISTERS = 4  # that one call works on: enough to hide the latency of a polynomial, and few enough to spill little
Operand: TypeAlias = "Value | float"


def can_fuse() -> bool:
    """Whether the processor rounds `a * b + c` once."""
    return not target_features().isdisjoint({"fma", "neon"})


def _count(kind: ir.Type) -> int:
    return getattr(kind, "count", 1)


def _suffix(kind: ir.Type) -> str:
    return f"v{kind.count}{kind.element.intrinsic_name}" if isinstance(kind, ir.VectorType) else kind.intrinsic_name


def _binary(on_floats: str, on_integers: str, swapped: bool = False) -> Callable[[Value, Operand], Value]:
    def operate(self: Value, other: Operand) -> Value:
        instruction = getattr(self.builder, on_integers if isinstance(self.element, ir.IntType) else on_floats)
        operands = self.raw, self.like(other).raw
        return Value(self.builder, instruction(*operands[:: -1 if swapped else 1]))

    return operate


def _comparison(symbol: str) -> Callable[[Value, Operand], Value]:
    def compare(self: Value, other: Operand) -> Value:
        test = self.builder.icmp_signed if isinstance(self.element, ir.IntType) else self.builder.fcmp_ordered
        return Value(self.builder, test(symbol, self.raw, self.like(other).raw))

    return compare


class Value:
    """Floats, integers or flags in LLVM. No comparison holds for NaN, and `>>` shifts zeros in."""

    def __init__(self, builder: ir.IRBuilder, raw: ir.Value) -> None:
        self.builder, self.raw, self.element = builder, raw, getattr(raw.type, "element", raw.type)

    __add__ = __radd__ = _binary("fadd", "add")
    __mul__ = __rmul__ = _binary("fmul", "mul")
    __sub__, __rsub__ = _binary("fsub", "sub"), _binary("fsub", "sub", swapped=True)
    __truediv__, __rtruediv__ = _binary("fdiv", ""), _binary("fdiv", "", swapped=True)
    __and__, __or__, __xor__ = _binary("", "and_"), _binary("", "or_"), _binary("", "xor")
    __lshift__, __rshift__ = _binary("", "shl"), _binary("", "lshr")
    __lt__, __le__, __gt__, __ge__, equals = map(_comparison, ("<", "<=", ">", ">=", "=="))

    def __neg__(self) -> Value:
        return Value(self.builder, self.builder.fneg(self.raw))

    def __invert__(self) -> Value:
        return self ^ -1

    def __abs__(self) -> Value:
        return self.llvm("fabs")

    @property
    def width(self) -> int:
        """The bits of one number."""
        return getattr(self.element, "width", 64 if isinstance(self.element, ir.DoubleType) else 32)

    @property
    def info(self) -> np.finfo:
        """The limits of floats of this width."""
        return np.finfo(f"float{self.width}")

    def _of(self, element: ir.Type) -> ir.Type:
        return ir.VectorType(element, self.raw.type.count) if isinstance(self.raw.type, ir.VectorType) else element

    def like(self, other: Operand) -> Value:
        """A number as a constant of this type."""
        if isinstance(other, Value):
            return other
        kind, number = self.raw.type, int(other) if isinstance(self.element, ir.IntType) else float(other)
        return Value(self.builder, kind([self.element(number)] * kind.count if kind != self.element else number))

    @property
    def bits(self) -> Value:
        return Value(self.builder, self.builder.bitcast(self.raw, self._of(ir.IntType(self.width))))

    @property
    def floats(self) -> Value:
        """The floats that have these bits."""
        element = ir.DoubleType() if self.width == 64 else ir.FloatType()
        return Value(self.builder, self.builder.bitcast(self.raw, self._of(element)))

    def resized(self, width: int) -> Value:
        """The nearest floats of the other width."""
        convert, element = (self.builder.fpext, ir.DoubleType) if width == 64 else (self.builder.fptrunc, ir.FloatType)
        return Value(self.builder, convert(self.raw, self._of(element())))

    def llvm(self, name: str, *others: Operand) -> Value:
        """One of LLVM's functions whose operands and result have one type."""
        kind, operands = self.raw.type, [self.raw, *(self.like(other).raw for other in others)]
        signature = ir.FunctionType(kind, [kind] * len(operands))
        function = cgutils.get_or_insert_function(self.builder.module, signature, f"llvm.{name}.{_suffix(kind)}")
        return Value(self.builder, self.builder.call(function, operands))

    def times(self, factor: Operand, plus: Operand) -> Value:
        """A product and a sum, rounded once if the processor `can_fuse`."""
        return self.llvm("fma", factor, plus) if can_fuse() else self * factor + plus

    def replaced(self, where: Value, by: Operand) -> Value:
        return Value(self.builder, self.builder.select(where.raw, self.like(by).raw, self.raw))

    def at_least(self, low: float) -> Value:
        """NaN stays."""
        return self.replaced(self < low, low)

    def at_most(self, high: float) -> Value:
        return self.replaced(self > high, high)

    def unless(self, rare: Value, mend: Callable[[], Value]) -> Value:
        """This value, but that of `mend` where `rare` holds. It is computed only if there is such a lane."""
        builder, before = self.builder, self.builder.block
        flags = builder.bitcast(rare.raw, ir.IntType(_count(rare.raw.type)))
        with builder.if_then(builder.icmp_unsigned("!=", flags, flags.type(0)), likely=False):
            mended, after = self.replaced(rare, mend()), builder.block
        merged = builder.phi(self.raw.type)
        merged.add_incoming(self.raw, before)
        merged.add_incoming(mended.raw, after)
        return Value(builder, merged)

    def unless_from_libm(self, rare: Value, name: str, *operands: Value) -> Value:
        """This value, but that of a function of the C library where `rare` holds."""
        return self.unless(rare, lambda: from_libm(name, rare, *operands))


def _call(
    builder: ir.IRBuilder, name: str, emit: Callable[..., Value], args: Sequence[ir.Value], inline: bool
) -> ir.Value:
    """Call `emit` as a pure function, which a module defines once. It gives the type of the last argument."""
    kind = args[-1].type
    function = builder.module.globals.get(name := f"numsparse.{name}.{_suffix(kind)}")
    if function is None:
        function = ir.Function(builder.module, ir.FunctionType(kind, [arg.type for arg in args]), name)
        function.linkage = "internal"
        for attribute in ("readnone", "nounwind", "alwaysinline" if inline else "noinline"):
            function.attributes.add(attribute)
        inside = ir.IRBuilder(function.append_basic_block())
        inside.ret(emit(*(Value(inside, arg) for arg in function.args)).raw)
    return builder.call(function, args)


def from_libm(name: str, wanted: Value, *operands: Value) -> Value:
    """A function of the C library in the lanes that are `wanted`, and anything in the others."""
    builder, element, kind = wanted.builder, operands[0].element, operands[0].raw.type
    signature = ir.FunctionType(element, [element] * len(operands))
    scalar = cgutils.get_or_insert_function(builder.module, signature, name + "f" * (operands[0].width == 32))
    scalar.attributes.add("readnone")  # nothing reads errno
    scalar.attributes.add("nobuiltin")  # LLVM would vectorise a loop of scalars by calling it for every one
    if kind == element:
        return Value(builder, builder.call(scalar, [operand.raw for operand in operands]))

    def lane_by_lane(flags: Value, *vectors: Value) -> Value:
        inside = flags.builder
        arrays = [inside.bitcast(cgutils.alloca_once_value(inside, v.raw), element.as_pointer()) for v in vectors]
        with cgutils.for_range(inside, _LANE(kind.count)) as lane:
            places = [inside.gep(array, [lane.index]) for array in arrays]
            with inside.if_then(inside.trunc(inside.lshr(flags.raw, lane.index), ir.IntType(1))):
                inside.store(inside.call(scalar, [inside.load(place) for place in places]), places[0])
        return Value(inside, inside.load(inside.bitcast(arrays[0], kind.as_pointer())))

    flags = builder.zext(builder.bitcast(wanted.raw, ir.IntType(kind.count)), _LANE)
    return Value(builder, _call(builder, f"libm.{name}", lane_by_lane, [flags, *(v.raw for v in operands)], False))


def registers_of(builder: ir.IRBuilder, floats: ir.Value) -> float:
    """How many of the processor's vector registers some floats fill."""
    features = target_features()
    bits = 512 if "avx512f" in features else 256 if "avx" in features else 128
    return _count(floats.type) * Value(builder, floats).width / bits


def in_pieces(emit: Callable[..., Value], builder: ir.IRBuilder, *operands: ir.Value) -> ir.Value:
    """`emit` on scalars, or on vectors a few registers at a time. A wide tile shares one copy of the code."""
    kind = operands[0].type
    registers = registers_of(builder, operands[0])
    if registers <= _REGISTERS and _count(kind) <= _LANE.width:
        return _call(builder, emit.__name__, emit, operands, inline=registers <= 1)

    def shuffled(first: ir.Value, second: ir.Value, lanes: range) -> ir.Value:
        return builder.shuffle_vector(first, second, ir.VectorType(_LANE, len(lanes))(list(lanes)))

    halves = (range(kind.count // 2), range(kind.count // 2, kind.count))
    low, high = (in_pieces(emit, builder, *(shuffled(whole, whole, lanes) for whole in operands)) for lanes in halves)
    return shuffled(low, high, range(kind.count))
