"""Running one kernel on a call's arguments."""

import contextlib
import math
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp
from numba import NumbaError

from numsparse.backend.numba.loader import Buffers
from numsparse.calls.binding import Arguments, bind
from numsparse.calls.probes import PROBE_ERRORS, PROBES
from numsparse.calls.results import Finish, destinations, finisher, listed_outs, pattern_error, shape_of
from numsparse.calls.variants import FIRST_HASH_CAPACITY, HASH_GROWTH, Signature, Variant, Variants
from numsparse.errors import FormatError, ShapeError
from numsparse.plan.plan import Plan
from numsparse.runtime import status
from numsparse.runtime.memory import require
from numsparse.storage.arrays import is_plain

_MOST_READY = 512
# A stop, a refusal of arrays that the probes can't tell from plain ones, or an error that takes the kernel's name.
RUN_ERRORS = (status.StoppedError, NumbaError, TypeError, ValueError, MemoryError)


@dataclass(slots=True)
class Ready:
    """A variant with the sizes of one call. `tail` are the host's arguments after the operands."""

    variant: Variant
    sizes: Mapping[str, int]
    hash_capacity: int
    run: Callable[..., tuple[Buffers, ...]]
    tail: tuple[object, ...]
    finish: Finish


@contextlib.contextmanager
def naming(kernel: str) -> Generator[None, None, None]:
    """Put the kernel's name before the message of an error about its arguments."""
    try:
        yield
    except Exception as error:
        is_plain_error = type(error) in (ShapeError, FormatError, TypeError, MemoryError)
        if is_plain_error and not str(error).startswith(f"{kernel}: "):
            raise type(error)(f"{kernel}: {error}") from None
        raise


class Caller:
    """`ready` holds what earlier calls prepared, by the keys that `probes.py` makes."""

    def __init__(self, variants: Variants, warned_of_fill: bool, warn: Callable[[str], None]) -> None:
        self.variants, self.program, self.warned_of_fill = variants, variants.program, warned_of_fill
        self.ready: dict[Hashable, Ready] = {}
        self.sensitive: tuple[int, ...] = ()
        self.warned: set[str] = set()
        self.warn = warn

    def probe(self, values: Sequence[object], given: Mapping[str, int] | None) -> tuple[Hashable, list[object]]:
        """A call's key and buffers. It raises for arguments that only the general path can take."""
        key: list[object] = []
        buffers: list[object] = []
        for value in values:
            own, arrays = PROBES[type(value)](value)
            key.append(own)
            buffers += arrays
        for position in self.sensitive:
            key.append(values[position])
        if given:
            key += [(name, type(size), size) for name, size in given.items()]
        return tuple(key), buffers

    def sizes(self, arguments: Arguments, given: Mapping[str, int], outs: Sequence[object] = ()) -> dict[str, int]:
        """The size of each index. The shape of an `out=` counts where nothing else gives one."""
        suggested = {
            axis.name: size
            for result, out in zip(self.program.results, outs, strict=False)
            for axis, size in zip(result.axes, getattr(out, "shape", ()), strict=False)
        }
        shapes = {name: tensor.shape for name, tensor in arguments.tensors.items()}
        return self.variants.rules.solve(shapes, arguments.scalars, given, suggested)

    def prepare(
        self,
        arguments: Arguments,
        sizes: Mapping[str, int],
        wide: bool = False,
        retries: int = 0,
        literal: bool = False,
    ) -> Ready:
        """`retries` counts how often a hashed workspace has filled up."""
        variant = self.variants.for_call(arguments, sizes, wide, literal)
        capacity = FIRST_HASH_CAPACITY * HASH_GROWTH**retries
        variant.plan.model.facts.check(sizes)  # the host gets these sizes, now and at each call that finds it ready
        finish = finisher(variant.plan.results, self.program.returns_tuple, sizes, arguments.as_matrix)
        return Ready(variant, sizes, capacity, variant.loaded.host, variant.tail(sizes, capacity), finish)

    def call(self, values: Sequence[object], given: Mapping[str, int], out: object, suspect: bool | None) -> object:
        """The general path. `suspect` says whether the fast path stopped at a failed check; None, to try it first."""
        with naming(self.program.name):
            outs = () if out is None else listed_outs(out, len(self.program.results), self.program.returns_tuple)
            if suspect is None and (found := self._find_ready(values, given)):
                try:
                    return self._run(*found, outs)
                except RUN_ERRORS as error:
                    suspect = self.is_suspect(error, *found)
            arguments = bind(self.program, self.variants.formats, values)
            sizes = self.sizes(arguments, given, outs)
            ready, result = self._run_with_retries(arguments, sizes, outs, bool(suspect))
            with contextlib.suppress(ShapeError):  # only `out=` gave a size
                if not outs or sizes == self.sizes(arguments, given):
                    self._remember(values, given, arguments, ready)
            return result

    def _find_ready(self, values: Sequence[object], given: Mapping[str, int]) -> tuple[Ready, list[object]] | None:
        with contextlib.suppress(*PROBE_ERRORS):
            key, buffers = self.probe(values, given)
            return self.ready[key], buffers
        return None

    def is_suspect(self, error: Exception, ready: Ready, buffers: Sequence[object]) -> bool:
        """Whether the fast path stopped at a failed check. An error that the general path would repeat is raised."""
        if isinstance(error, status.StoppedError):
            self._explain(error, ready)
        elif all(np.isscalar(buffer) or is_plain(buffer) for buffer in buffers):
            with naming(self.program.name):
                raise error
        return isinstance(error, status.SuspectOperandError)

    def _explain(self, error: status.StoppedError, ready: Ready) -> None:
        """Raise the user's error for a stop that running again would not cure."""
        if isinstance(error, status.MiscountedError):
            raise RuntimeError(
                f"{self.program.name}: the result's pattern changed between counting and filling; an argument was "
                "edited during the call, or a function under @ns.elementwise is not repeatable"
            ) from None
        if isinstance(error, status.GatherError):
            gather = ready.variant.plan.gathers[error.args[0]]
            length = ready.sizes[gather.dim.name]
            raise IndexError(f"{self.program.name}: {gather.message}, of length {length}") from None

    def _run(self, ready: Ready, buffers: list[object], outs: Sequence[object]) -> object:
        if not outs:
            return ready.finish(ready.run(*buffers, *ready.tail))
        targets = destinations(outs, ready.variant.plan.results, self.program.returns_tuple, ready.sizes)
        # The row positions that a result must have spare the counting pass.
        known = {number: target.pattern.arrays[0] for number, target in targets.items() if target.pattern}
        try:
            raw = ready.run(*buffers, *ready.variant.tail(ready.sizes, ready.hash_capacity, known))
        except status.MiscountedError:
            raise pattern_error("out") from None
        for number, target in targets.items():
            target.verify(raw[number])
        fresh = ready.finish(raw) if len(targets) < len(outs) else raw
        assert isinstance(fresh, tuple)  # there are several results, or else the one has a target
        results = [targets[n].commit(raw[n]) if n in targets else new for n, new in enumerate(fresh)]
        return tuple(results) if self.program.returns_tuple else results[0]

    def _warn(self, variant: Variant) -> None:
        if not (variant.plan.fills and self.warned_of_fill) and variant.warning and variant.warning not in self.warned:
            self.warn(variant.warning)
            self.warned.add(variant.warning)  # not reached if warnings are errors, so each such call raises

    def _run_with_retries(
        self, arguments: Arguments, sizes: dict[str, int], outs: Sequence[object], suspect: bool
    ) -> tuple[Ready, object]:
        """Run, and again after each thing that the loops report they need."""
        wide, retries, literal = False, 0, False
        ready = self.prepare(arguments, sizes)
        self._warn(ready.variant)
        _require_room(ready.variant.plan, sizes)
        if suspect or not _checks_all(ready.variant.plan, arguments):
            # Sorting may widen the indices, so the variant is chosen again.
            arguments = arguments.checked()
            ready = self.prepare(arguments, sizes)
        while True:
            try:
                return ready, self._run(ready, arguments.fields(self.program), outs)
            except status.SuspectOperandError:
                arguments = arguments.checked()
            except status.WorkspaceFullError:
                retries += 1
            except status.NarrowIndexError:
                wide = True
            except status.NotFiniteError:
                literal = True
            except status.StoppedError as error:
                self._explain(error, ready)
            ready = self.prepare(arguments, sizes, wide, retries, literal)
            if literal:
                self._warn(ready.variant)

    def _remember(self, values: Sequence[object], given: Mapping[str, int], arguments: Arguments, ready: Ready) -> None:
        """Let later calls like this one take the fast path, if that would pass the host the same things."""
        if ready.variant.plan.model.facts.literal:  # the next call's values may be finite
            return
        signature = Signature.of(arguments)
        names = self.variants.sensitive_scalars(signature)
        sensitive = {n for n, parameter in enumerate(self.program.parameters) if parameter.name in names}
        if len(self.ready) >= _MOST_READY or not sensitive.issubset(self.sensitive):
            self.sensitive = tuple(sorted(sensitive.union(self.sensitive)))
            self.ready = {}
        try:
            key, probed = self.probe(values, given)
        except PROBE_ERRORS:
            return
        used = arguments.fields(self.program)
        # A 1-D csr_array is read as a coordinate list, whose loops would take its indptr on trust.
        recast = arguments.converted or any(isinstance(v, sp.csr_array) and v.ndim == 1 for v in values)
        suits = ready.variant.signature == signature and _checks_all(ready.variant.plan, arguments)
        if suits and not recast and len(used) == len(probed) and all(map(_alike, used, probed)):
            self.ready[key] = ready


def _checks_all(plan: Plan, arguments: Arguments) -> bool:
    """Whether the loops themselves check each operand that needs it."""
    checked = {check.tensor.name for launch in plan.launches for check in launch.checks}
    return all(tensor.checked or name in checked for name, tensor in arguments.tensors.items())


def _require_room(plan: Plan, sizes: Mapping[str, int]) -> None:
    """Refuse, before any loop runs, results that are known not to fit together."""
    dense, full = [], []
    for result in plan.results:
        need = math.prod(shape_of(result, sizes)), np.dtype(result.dtype).itemsize
        if result.format.is_dense:
            dense.append(need)
        elif plan.fills:
            full.append(need if result.dtype != np.bool_ else (0, 0))
    # The plan doesn't say which sparse result stores every entry, so the smallest counts.
    needs = dense + sorted(full, key=math.prod)[:1]
    count = sum(count for count, _ in needs)
    require(count, sum(map(math.prod, needs)) / max(count, 1))


def _alike(used: object, probed: object) -> bool:
    if isinstance(used, np.ndarray) and isinstance(probed, np.ndarray):
        return (type(probed), probed.dtype, probed.shape) == (type(used), used.dtype, used.shape) and is_plain(probed)
    if isinstance(used, np.ndarray) or isinstance(probed, np.ndarray):
        return False
    return isinstance(probed, bool) or not isinstance(used, bool)  # 1 may stand for True, but the next call's 2 not
