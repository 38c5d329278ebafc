"""The fast way to fill `out=`, for arrays that are laid out as the loops write: in place, or else by one plain copy."""

import threading
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, cast

import numpy as np

from numsparse.backend.numba import loader
from numsparse.backend.numba.loader import Buffers, HostFunction
from numsparse.backend.numba.printer import PrintedModule
from numsparse.calls.probes import PROBE_ERRORS, PROBES
from numsparse.calls.recent import Recent
from numsparse.calls.results import axis_sizes
from numsparse.compiler import generate_in_place
from numsparse.host.signature import Role
from numsparse.notation.expr import Operand
from numsparse.notation.node import deep_stack
from numsparse.plan.plan import Assembly, Plan
from numsparse.plan.stages.overwriting import overwritable
from numsparse.runtime.comparing import are_equal
from numsparse.runtime.threads.team import Threads
from numsparse.storage.arrays import is_plain, machine_dtype
from numsparse.storage.packed import is_compressed_rows, is_coordinate_list

# From an `out`, the sizes and the operands' buffers to the flat array for a result's values, if it has one.
Flatten = Callable[[object, Mapping[str, int], Sequence[object]], np.ndarray | None]
Request = tuple[tuple[int, tuple[str, ...]], ...]  # results by number, each with the arguments that it overwrites


def _dense(result: Operand) -> Flatten:
    shape_of, dtype, order = axis_sizes(result), result.dtype, result.format.order
    is_reordered = order != tuple(sorted(order))

    def flatten(out: object, sizes: Mapping[str, int], buffers: Sequence[object]) -> np.ndarray | None:
        if (
            not (type(out) is np.ndarray or type(out) is np.memmap)
            or out.dtype != dtype
            or out.shape != shape_of(sizes)
        ):
            return None
        laid_out = out.transpose(order) if is_reordered else out
        return None if not laid_out.flags.carray else laid_out if len(order) == 1 else laid_out.ravel()

    return flatten


def _with_pattern(result: Operand, first: int, threads: Threads) -> Flatten:
    """For a result with the pattern of the operand whose buffers start at `first`."""
    shape_of, dtype, count = axis_sizes(result), result.dtype, len(result.format.array_names)

    def flatten(out: object, sizes: Mapping[str, int], buffers: Sequence[object]) -> np.ndarray | None:
        try:
            (shape, *_), (*arrays, values, _) = PROBES[type(out)](out)
        except PROBE_ERRORS:
            return None
        if getattr(out, "format", None) != result.format.host.value or shape != shape_of(sizes):
            return None
        if not (is_plain(values) and values.dtype == dtype and values.flags.writeable):
            return None
        for own, other in zip(arrays, buffers[first : first + count], strict=True):
            if own is not other:
                is_index = is_plain(own) and own.dtype in (np.int32, np.int64)
                if not (is_index and is_plain(other) and are_equal(own, cast(np.ndarray, other), threads)):
                    return None
        return values if len(values) == len(arrays[-1]) else None

    return flatten


def _flatten(plan: Plan, result: Operand, starts: Mapping[str, int]) -> Flatten:
    stage = next(stage for stage in plan.stages if stage.target is result)
    if result.dtype == machine_dtype(result.dtype):
        if result.format.is_dense:
            return _dense(result)
        is_scipy = result.format.is_scipy and (is_compressed_rows(result.format) or is_coordinate_list(result.format))
        if is_scipy and stage.method is Assembly.PATTERN and not (source := stage.pattern_reads[0].tensor).producer:
            return _with_pattern(result, starts[source.name], plan.step_threads)
    return lambda out, sizes, buffers: None


def _is_same_memory(first: np.ndarray, second: np.ndarray) -> bool:
    alike = first.dtype == second.dtype and first.shape == second.shape and first.flags.c_contiguous
    return alike and (first is second or first.base is second or first.ctypes.data == second.ctypes.data)


class _InPlace(NamedTuple):
    host: HostFunction
    results: tuple[int, ...]  # those whose arrays it takes


class Outlets:
    """How one variant's results reach a caller's arrays. A host is made for each way in which those are given."""

    def __init__(self, plan: Plan, source: PrintedModule, load: Callable[[PrintedModule], loader.Loaded]) -> None:
        self.plan, self.load = plan, load
        fields = {n: own for n, own in enumerate(source.module.parameters) if own.role is Role.FIELD}
        self.arrays = [place for place, own in fields.items() if own.var.use]
        starts = {own.name: place for place, own in fields.items() if not own.number}
        self.flatteners = [_flatten(plan, result, starts) for result in plan.results]
        self.overwritable = [
            {starts[own.name] + len(own.format.array_names): own.name for own in overwritable(plan, result)}
            for result in plan.results
        ]
        self.hosts: Recent[Request, _InPlace | None] = Recent(self._new_host)

    def _new_host(self, request: Request) -> _InPlace | None:
        with deep_stack():
            printed = generate_in_place(self.plan, dict(request))
        taken = tuple(own.number for own in printed.module.parameters if own.role is Role.OUT)
        return _InPlace(self.load(printed).host, taken) if taken else None

    def _overwritten(self, number: int, values: np.ndarray, buffers: Sequence[object]) -> tuple[str, ...] | None:
        """The arguments whose values these are; None if they overlap an argument in a way that matters."""
        found: tuple[str, ...] = ()
        owner = values if values.base is None else values.base
        is_owned = type(owner) is np.ndarray and owner.flags.owndata
        for place in self.arrays:
            array = buffers[place]
            if not isinstance(array, np.ndarray):
                return None
            other = array if array.base is None else array.base
            if is_owned and other is not owner and type(other) is np.ndarray and other.flags.owndata:
                continue  # two allocations
            if array is values or np.may_share_memory(array, values):
                # A call in another thread starts again after a Ctrl-C, and then needs its operands as they were.
                is_main = threading.current_thread() is threading.main_thread()
                if not (is_main and place in self.overwritable[number] and _is_same_memory(array, values)):
                    return None
                found += (self.overwritable[number][place],)
        return found

    def run(
        self,
        host: HostFunction,
        buffers: Sequence[object],
        tail: Sequence[object],
        sizes: Mapping[str, int],
        outs: Sequence[object],
    ) -> tuple[Buffers, ...] | None:
        """Fill the outs, and give what the host returned. None, with nothing done, if one needs a `Destination`."""
        flat: dict[int, np.ndarray] = {}
        request: Request = ()
        for number, out in enumerate(outs):
            if out is not None:
                values = self.flatteners[number](out, sizes, buffers)
                if values is None or (flat and any(np.may_share_memory(values, own) for own in flat.values())):
                    return None
                flat[number] = values
                if (overwritten := self._overwritten(number, values, buffers)) is not None:
                    request += ((number, overwritten),)
        in_place = self.hosts[request]
        raw = in_place.host(*buffers, *tail, *map(flat.pop, in_place.results)) if in_place else host(*buffers, *tail)
        for number, values in flat.items():
            made = own[-1] if isinstance(own := raw[number], tuple) else own
            values[: len(made)] = made
        return raw
