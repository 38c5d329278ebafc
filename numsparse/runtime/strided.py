"""Copying a strided array into a plain one, in blocks that use whole cache lines of both."""

import numpy as np
from llvmlite import ir
from numba import types

from numsparse.runtime.intrinsics.scalar import least
from numsparse.runtime.intrinsics.stepping import steps
from numsparse.runtime.jit.body import SharedBody
from numsparse.runtime.jit.pointer import part
from numsparse.runtime.jit.primitive import WORD, Call, primitive
from numsparse.runtime.memory import copied, empty
from numsparse.runtime.spares import take_spare
from numsparse.runtime.status import DONE
from numsparse.runtime.threads.launch import launch
from numsparse.runtime.threads.team import Threads, form_team, split_evenly

_FEWEST_BLOCKED = 1 << 14  # NumPy copies fewer elements as quickly, and needs no compiling
_LONG_RUN = 6  # and runs of this many consecutive ones faster
_LINES, _TILE = 32, 4
_WORK_PER_ELEMENT = 0.6


def element_strides(array: np.ndarray) -> tuple[int, ...]:
    return tuple([stride // array.itemsize for stride in array.strides])


def spanned(array: np.ndarray) -> tuple[np.ndarray, int]:
    """The memory from the lowest element of a non-empty array to its highest, and the place of its first in that."""
    reaches = [stride * (length - 1) for stride, length in zip(element_strides(array), array.shape, strict=True)]
    lowest = array[tuple([slice(-1, None) if reach < 0 else slice(1) for reach in reaches])]
    flat = np.lib.stride_tricks.as_strided(lowest, (sum(map(abs, reaches)) + 1,), (array.itemsize,), writeable=False)
    return flat, -sum([reach for reach in reaches if reach < 0])


def _emit_tile(builder: ir.IRBuilder, call: Call) -> None:
    new, new_stride, old, old_stride = call.args
    row_type = ir.VectorType(ir.IntType(8 * call.context.get_abi_sizeof(new.type.pointee)), _TILE)

    def row(buffer: ir.Value, stride: ir.Value, number: int) -> ir.Value:
        return builder.bitcast(builder.gep(buffer, [builder.mul(stride, WORD(number))]), row_type.as_pointer())

    rows = [builder.load(row(old, old_stride, number), align=1) for number in range(_TILE)]
    for side in (1, 2):  # swap the off-diagonal squares of this side
        lanes = [lane - side + _TILE if lane & side else lane for lane in range(_TILE)]
        masks = [ir.VectorType(ir.IntType(32), _TILE)([lane + shift for lane in lanes]) for shift in (0, side)]
        rows = [builder.shuffle_vector(rows[n & ~side], rows[n | side], masks[n & side > 0]) for n in range(_TILE)]
    for number, values in enumerate(rows):
        builder.store(values, row(new, new_stride, number), align=1)


@primitive(lambda new, new_stride, old, old_stride: (types.none, new, types.int64, old, types.int64), _emit_tile)
def _transpose_tile(new: np.ndarray, new_stride: int, old: np.ndarray, old_stride: int) -> None:
    for row, column in np.ndindex(_TILE, _TILE):
        new[row * new_stride + column] = old[column * old_stride + row]


def _copy_lines(
    lo: int, hi: int, chunk: int, worker: int, old: np.ndarray, offset: int, old_line: int, old_step: int,
    new: np.ndarray, new_line: int, new_step: int, length: int, tiled: int,
) -> int:  # fmt: skip
    """Copy the lines [lo, hi), each of `length` elements, several side by side. The first `tiled` go in tiles."""
    for first in steps(lo, hi, _LINES):
        stop = least(first + _LINES, hi)
        done = 0 if (stop - first) % _TILE else tiled
        for step in steps(0, done, _TILE):
            for line in steps(first, stop, _TILE):
                source = part(old, offset + line * old_line + step * old_step)
                target = part(new, line * new_line + step * new_step)
                _transpose_tile(target, new_line * new_step, source, old_line * old_step)
        for step in steps(done, length):
            for line in steps(first, stop):
                new[line * new_line + step * new_step] = old[offset + line * old_line + step * old_step]
    return DONE


_COPY_LINES = SharedBody(_copy_lines, written=(4,))


def _merged_axes(array: np.ndarray) -> list[tuple[int, int]]:
    """The length and stride of each axis, once those that follow on in memory are joined."""
    axes: list[tuple[int, int]] = []
    for length, stride in zip(array.shape, element_strides(array), strict=True):
        if axes and axes[-1][1] == length * stride:
            axes[-1] = axes[-1][0] * length, stride
        elif length > 1:
            axes.append((length, stride))
    return axes


def flat_copy(array: np.ndarray, threads: Threads = Threads.AUTO) -> np.ndarray:
    """The elements of an aligned array in C's order, in a new one."""
    if array.size < _FEWEST_BLOCKED:
        return copied(array).ravel()
    axes, spare = _merged_axes(array), take_spare(array.size, array.dtype)
    new = empty(array.size, array.dtype) if spare is None else spare
    if len(axes) != 2 or (axes[1][1] == 1 and axes[1][0] >= _LONG_RUN):
        np.copyto(new.reshape(array.shape), array)
        return new
    old, offset = spanned(array)
    sides = sorted([(*axes[0], axes[1][0]), (*axes[1], 1)], reverse=True)
    (lines, old_line, new_line), (length, old_step, new_step) = sides
    team = form_team(_WORK_PER_ELEMENT * array.size, threads)
    split_evenly(team, lines)
    bits = np.dtype(f"i{array.itemsize}") if array.itemsize <= 8 else array.dtype
    arguments = old.view(bits), offset, old_line, old_step, new.view(bits), new_line, new_step, length
    is_transposed = axes[0][1] == 1
    launch(_COPY_LINES, team, lines, *arguments, length - length % _TILE if is_transposed else 0)
    return new
