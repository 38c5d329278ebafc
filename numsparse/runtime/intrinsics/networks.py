"""Bitonic sorting networks in SIMD lanes, for keys below 2**31 - 1.

A step compares each key with the one whose place differs in the bits of a mask, and puts the smaller first. Two sorted
runs are merged by a step that mirrors them, and then by steps at half the distance each.
"""

import contextlib
from collections.abc import Iterable, Iterator

import numpy as np
from llvmlite import ir
from numba import types

from numsparse.runtime.compat import cgutils
from numsparse.runtime.jit.primitive import WORD, Call, hidden, primitive

LANES, BLOCK_KEYS = 8, 64  # a block fills half of AVX2's registers
PADDING = 2**31 - 1
_KEY = ir.IntType(32)
_KEYS = ir.VectorType(_KEY, LANES)


def _shuffled(builder: ir.IRBuilder, first: ir.Value, second: ir.Value, lanes: Iterable[int]) -> ir.Value:
    return builder.shuffle_vector(first, second, _KEYS(list(lanes)))


def _extreme(builder: ir.IRBuilder, name: str, first: ir.Value, second: ir.Value) -> ir.Value:
    kind = ir.FunctionType(_KEYS, [_KEYS, _KEYS])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v8i32"), [first, second])


class _Vectors:
    """Consecutive keys of a buffer, in registers. A key's place counts along the lanes, or down the `columns`."""

    def __init__(self, builder: ir.IRBuilder, keys: ir.Value, starts: Iterable[ir.Value], columns: bool) -> None:
        self.builder, self.columns, self.stored = builder, columns, ir.VectorType(keys.type.pointee, LANES)
        self.pointers = [builder.bitcast(builder.gep(keys, [start]), self.stored.as_pointer()) for start in starts]
        self.vectors = [builder.trunc(builder.load(pointer, align=4), _KEYS) for pointer in self.pointers]

    def pad(self, count: ir.Value) -> None:
        builder = self.builder
        one = builder.insert_element(_KEYS(None), builder.trunc(count, _KEY), _KEY(0))
        limit = _shuffled(builder, one, one, [0] * LANES)
        for n, vector in enumerate(self.vectors):
            is_key = builder.icmp_signed("<", _KEYS(list(range(n * LANES, (n + 1) * LANES))), limit)
            self.vectors[n] = builder.select(is_key, vector, _KEYS(PADDING))

    def step(self, mask: int) -> None:
        builder, old, count = self.builder, self.vectors, len(self.vectors)
        across, along = divmod(mask, count)[::-1] if self.columns else divmod(mask, LANES)
        self.vectors = []
        for n, own in enumerate(old):
            other = old[n ^ across]
            other = _shuffled(builder, other, other, (lane ^ along for lane in range(LANES))) if along else other
            if across and not (self.columns and along):
                self.vectors.append(_extreme(builder, "smin" if n < n ^ across else "smax", own, other))
            else:
                low, high = (_extreme(builder, name, own, other) for name in ("smin", "smax"))
                picked = (lane + LANES * (lane > lane ^ along) for lane in range(LANES))
                self.vectors.append(_shuffled(builder, low, high, picked))

    def store(self) -> None:
        builder, vectors, half = self.builder, self.vectors, len(self.vectors) // 2
        for _ in range(half.bit_length() if self.columns else 0):  # riffles turn columns into rows
            vectors = [
                _shuffled(builder, first, second, (start + lane // 2 + lane % 2 * LANES for lane in range(LANES)))
                for first, second in zip(vectors[:half], vectors[half:], strict=True)
                for start in (0, LANES // 2)
            ]
        for vector, pointer in zip(vectors, self.pointers, strict=True):
            builder.store(builder.zext(vector, self.stored), pointer, align=4)


def _halving(distance: int) -> Iterator[int]:
    return (1 << bit for bit in reversed(range(distance.bit_length())))


def _starts(builder: ir.IRBuilder, start: ir.Value, length: int) -> Iterator[ir.Value]:
    return (builder.add(start, WORD(offset)) for offset in range(0, length, LANES))


def _sort_block(builder: ir.IRBuilder, keys: ir.Value, start: ir.Value, count: ir.Value, length: int) -> None:
    block = _Vectors(builder, keys, _starts(builder, start, length), columns=True)  # so most steps need no shuffle
    block.pad(builder.sub(count, start))
    for run in reversed(list(_halving(length // 2))):
        for mask in (2 * run - 1, *_halving(run // 2)):
            block.step(mask)
    block.store()


@contextlib.contextmanager
def _each(builder: ir.IRBuilder, start: ir.Value, stop: ir.Value, step: int) -> Iterator[ir.Value]:
    with cgutils.for_range_slice(builder, start, stop, WORD(step)) as (index, _):
        yield hidden(builder, index)  # so it isn't unrolled


def _step_between_blocks(builder: ir.IRBuilder, keys: ir.Value, count: ir.Value, bit: ir.Value, mirror: bool) -> None:
    """A block past the end would hold only padding, which no step moves."""
    mask = builder.sub(builder.add(bit, bit), WORD(LANES)) if mirror else bit
    with (
        _each(builder, bit, count, BLOCK_KEYS) as start,
        builder.if_then(builder.icmp_signed("!=", builder.and_(start, bit), WORD(0))),
    ):
        for later in _starts(builder, start, BLOCK_KEYS):
            pair = _Vectors(builder, keys, (builder.xor(later, mask), later), columns=False)
            pair.step(2 * LANES - 1 if mirror else LANES)
            pair.store()


def _merge_blocks(builder: ir.IRBuilder, keys: ir.Value, count: ir.Value) -> None:
    """Sorted blocks into one run."""
    last = builder.udiv(builder.sub(count, WORD(1)), WORD(BLOCK_KEYS))
    with _each(builder, WORD(0), builder.sub(WORD(64), builder.ctlz(last, ir.IntType(1)(0))), 1) as level:
        run = builder.shl(WORD(BLOCK_KEYS), level)
        _step_between_blocks(builder, keys, count, run, mirror=True)
        with _each(builder, WORD(1), builder.add(level, WORD(1)), 1) as halvings:
            _step_between_blocks(builder, keys, count, builder.lshr(run, halvings), mirror=False)
        with _each(builder, WORD(0), count, BLOCK_KEYS) as start:
            block = _Vectors(builder, keys, _starts(builder, start, BLOCK_KEYS), columns=False)
            for mask in _halving(BLOCK_KEYS // 2):
                block.step(mask)
            block.store()


def _define_sort(function: ir.Function) -> None:
    builder, (keys, count) = ir.IRBuilder(function.append_basic_block()), function.args
    for length in (LANES, 2 * LANES, 4 * LANES):
        with builder.if_then(builder.icmp_signed("<=", count, WORD(length))):
            _sort_block(builder, keys, WORD(0), count, length)
            builder.ret_void()
    with _each(builder, WORD(0), count, BLOCK_KEYS) as start:
        _sort_block(builder, keys, start, count, BLOCK_KEYS)
    _merge_blocks(builder, keys, count)
    builder.ret_void()


def _emit_sort(builder: ir.IRBuilder, call: Call) -> None:
    kind = ir.FunctionType(ir.VoidType(), [argument.type for argument in call.args])
    function = cgutils.get_or_insert_function(builder.module, kind, f"sort_in_lanes_{call.args[0].type.pointee}")
    if function.is_declaration:
        function.linkage = "internal"
        function.attributes.add("noinline")
        _define_sort(function)
    builder.call(function, call.args)


@primitive(lambda keys, count: (types.none, keys, types.int64), _emit_sort)
def sort_in_lanes(keys: np.ndarray, count: int) -> None:
    """Sort the first `count` keys. The rest of their last block, or of the first, may be overwritten."""
    keys[:count].sort()
