"""Sorting the distinct coordinates of one row without comparisons that branch."""

import numpy as np
from llvmlite import ir
from numba import types

from numsparse.runtime.compat import cgutils
from numsparse.runtime.intrinsics.scalar import lowest_bit
from numsparse.runtime.jit.compiling import jitable
from numsparse.runtime.jit.primitive import WORD, Call, primitive

_BYTE, _LANE = ir.IntType(8), ir.IntType(32)


def _emit_ranks(builder: ir.IRBuilder, call: Call) -> None:
    keys, *values, count, _ = call.args
    key, lanes = keys.type.pointee, call.kinds[-1].literal_value
    vector_type = ir.VectorType(key, lanes)
    vector = builder.load(builder.bitcast(keys, vector_type.as_pointer()), align=key.width // 8)
    copy, ranks = cgutils.alloca_once_value(builder, vector), cgutils.alloca_once(builder, vector_type)
    running = cgutils.alloca_once_value(builder, vector_type(None))
    with cgutils.for_range(builder, count) as loop:
        one = builder.insert_element(vector_type(None), builder.load(builder.gep(keys, [loop.index])), _LANE(0))
        below = builder.icmp_signed("<", builder.shuffle_vector(one, one, ir.VectorType(_LANE, lanes)(None)), vector)
        builder.store(builder.sub(builder.load(running), builder.sext(below, vector_type)), running)
    builder.store(builder.load(running), ranks)
    moves = [(builder.bitcast(copy, keys.type), keys)]
    for buffer in values:
        moves.append((cgutils.alloca_once(builder, buffer.type.pointee, size=lanes), buffer))
        cgutils.raw_memcpy(builder, moves[-1][0], buffer, WORD(lanes), call.context.get_abi_sizeof(buffer.type.pointee))
    with cgutils.for_range(builder, count) as loop:
        rank = builder.load(builder.gep(builder.bitcast(ranks, keys.type), [loop.index]))
        for before, after in moves:
            builder.store(builder.load(builder.gep(before, [loop.index])), builder.gep(after, [rank]))


@primitive(lambda keys, count, lanes: (types.none, keys, types.int64, lanes), _emit_ranks, literal=True)
def sort_by_rank(keys: np.ndarray, count: int, lanes: int) -> None:
    """Move each of `count` distinct keys to the number of smaller ones. The buffer must hold `lanes` keys."""
    keys[:count] = sorted(keys[:count])


@primitive(lambda keys, values, count, lanes: (types.none, keys, values, types.int64, lanes), _emit_ranks, literal=True)
def sort_pairs_by_rank(keys: np.ndarray, values: np.ndarray, count: int, lanes: int) -> None:
    """The same, and each value moves with its key."""
    order = np.argsort(keys[:count])
    keys[:count], values[:count] = keys[order], values[order]


def _emit_mark(builder: ir.IRBuilder, call: Call) -> None:
    builder.store(_BYTE(-1), builder.gep(builder.bitcast(call.args[0], _BYTE.as_pointer()), [call.args[1]]))


@primitive(lambda words, byte: (types.none, words, types.int64), _emit_mark)
def mark(words: np.ndarray, byte: int) -> None:
    """Set one byte. Unlike setting a bit, it doesn't wait for the last store to the same word."""
    words.view("i1")[byte] = -1


def _emit_take(builder: ir.IRBuilder, call: Call) -> ir.Value:
    block = ir.VectorType(_BYTE, 64)
    first = builder.gep(builder.bitcast(call.args[0], _BYTE.as_pointer()), [call.args[1]])
    pointer = builder.bitcast(first, block.as_pointer())
    marks = builder.load(pointer, align=8)
    builder.store(block(None), pointer, align=8)
    return builder.bitcast(builder.icmp_signed("<", marks, block(None)), WORD)


@primitive(lambda words, byte: (types.int64, words, types.int64), _emit_take)
def take_marks(words: np.ndarray, byte: int) -> int:
    """Clear 64 bytes, and give a word with a bit for each that was set."""
    block = words.view("i1")[byte : byte + 64]
    found, block[:] = sum(1 << n for n in range(64) if block[n]), 0
    return found


@jitable
def bitmap_words(size: int) -> int:
    """The length of the bitmap that `sort_row` needs for coordinates below `size`."""
    return (size >> 6) + (size >> 9) + (size >> 15) + 32


@jitable
def sort_row(touched: np.ndarray, count: int, bits: np.ndarray, size: int) -> None:
    """Short rows are ranked in SIMD lanes. Longer ones are set in a three-level bitmap, which reading clears."""
    if count <= 8:
        sort_by_rank(touched, count, 8)
        return
    if count <= 32:  # ranking up to 64 is no faster than the bitmap
        sort_by_rank(touched, count, 32)
        return
    middle = 8 * ((size >> 6) + 1)
    top = middle + 64 * ((size >> 12) + 1)
    lowest = size
    for n in range(count):
        coordinate = touched[n]
        bits[coordinate >> 6] |= 1 << (coordinate & 63)
        mark(bits, middle + (coordinate >> 6))
        mark(bits, top + (coordinate >> 12))
        lowest = coordinate if coordinate < lowest else lowest
    done, high = 0, lowest >> 18 << 6
    while done < count:
        high_word = take_marks(bits, top + high)
        while high_word:
            mid = (high + lowest_bit(high_word)) << 6
            high_word &= high_word - 1
            mid_word = take_marks(bits, middle + mid)
            while mid_word:
                low = mid + lowest_bit(mid_word)
                mid_word &= mid_word - 1
                word = bits[low]
                bits[low] = 0
                while word:
                    touched[done] = (low << 6) + lowest_bit(word)
                    done += 1
                    word &= word - 1
        high += 64


@jitable
def sort_entries(
    touched: np.ndarray, listed: np.ndarray, count: int, dense: np.ndarray, bits: np.ndarray, size: int
) -> None:
    """`sort_row`, for coordinates with `listed` values. Those of a long row wait in a `dense` row meanwhile."""
    if count <= 8:
        sort_pairs_by_rank(touched, listed, count, 8)
    elif count <= 32:
        sort_pairs_by_rank(touched, listed, count, 32)
    else:
        for n in range(count):
            dense[touched[n]] = listed[n]
        sort_row(touched, count, bits, size)
        for n in range(count):
            listed[n] = dense[touched[n]]
