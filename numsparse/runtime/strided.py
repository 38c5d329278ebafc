"""Copying a strided array into a plain one, in blocks that use whole cache lines of both."""

import numpy as np

from numsparse.runtime.intrinsics.stepping import steps
from numsparse.runtime.jit.body import SharedBody
from numsparse.runtime.jit.pointer import part
from numsparse.runtime.memory import copied, empty
from numsparse.runtime.status import DONE
from numsparse.runtime.threads.launch import launch
from numsparse.runtime.threads.team import Threads, form_team, split_evenly

_FEWEST_BLOCKED = 1 << 14  # NumPy copies fewer elements as quickly, and needs no compiling
_LONG_RUN = 32  # it also moves this many consecutive ones at full speed
_LINES = 16
_WORK_PER_ELEMENT = 0.6


def element_strides(array: np.ndarray) -> tuple[int, ...]:
    return tuple([stride // array.itemsize for stride in array.strides])


def spanned(array: np.ndarray) -> tuple[np.ndarray, int]:
    """The memory from the lowest element of a non-empty array to its highest, and the place of its first in that."""
    reaches = [stride * (length - 1) for stride, length in zip(element_strides(array), array.shape, strict=True)]
    lowest = array[tuple([slice(-1, None) if reach < 0 else slice(1) for reach in reaches])]
    flat = np.lib.stride_tricks.as_strided(lowest, (sum(map(abs, reaches)) + 1,), (array.itemsize,), writeable=False)
    return flat, -sum([reach for reach in reaches if reach < 0])


def _copy_lines(
    lo: int, hi: int, chunk: int, worker: int, old: np.ndarray, offset: int, old_line: int, old_step: int,
    new: np.ndarray, new_line: int, new_step: int, length: int,
) -> int:  # fmt: skip
    """Copy the lines [lo, hi), each of `length` elements, several side by side."""
    whole = hi - (hi - lo) % _LINES
    for line in steps(lo, whole, _LINES):
        for step in steps(0, length):
            source = part(old, offset + line * old_line + step * old_step)
            target = part(new, line * new_line + step * new_step)
            for n in range(_LINES):
                target[n * new_line] = source[n * old_line]
    for step in steps(0, length):
        for line in steps(whole, hi):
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
    axes = _merged_axes(array) if array.size >= _FEWEST_BLOCKED else []
    if len(axes) != 2 or (axes[1][1] == 1 and axes[1][0] >= _LONG_RUN):
        return copied(array).ravel()
    new, (old, offset) = empty(array.size, array.dtype), spanned(array)
    sides = sorted([(*axes[0], axes[1][0]), (*axes[1], 1)], reverse=True)
    (lines, old_line, new_line), (length, old_step, new_step) = sides
    team = form_team(_WORK_PER_ELEMENT * array.size, threads)
    split_evenly(team, lines)
    bits = np.dtype(f"i{array.itemsize}") if array.itemsize <= 8 else array.dtype
    arguments = old.view(bits), offset, old_line, old_step, new.view(bits), new_line, new_step, length
    launch(_COPY_LINES, team, lines, *arguments)
    return new
