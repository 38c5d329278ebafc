"""Running one kernel on a call's arguments."""

import contextlib
import math
from collections.abc import Callable, Generator, Hashable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numba import NumbaError

from numsparse.backend.numba.loader import HostFunction
from numsparse.calls.binding import Arguments, bind
from numsparse.calls.probes import PROBE_ERRORS, PROBES, Key
from numsparse.calls.recent import Recent
from numsparse.calls.recipes import Recipe, Shared, kind_of, new_recipe
from numsparse.calls.results import Finish, destinations, finisher, listed_outs, pattern_error, shape_of
from numsparse.calls.variants import FIRST_HASH_CAPACITY, HASH_GROWTH, Signature, Variant, Variants
from numsparse.calls.widths import Widths
from numsparse.errors import FormatError, ShapeError, StrideError
from numsparse.plan.plan import Plan
from numsparse.runtime import status
from numsparse.runtime.memory import require
from numsparse.storage.arrays import is_plain

# A stop, a refusal of arrays that the probes can't tell from plain ones, or an error that takes the kernel's name.
RUN_ERRORS = (status.StoppedError, NumbaError, TypeError, ValueError, MemoryError)
LONG_CALL = 1e7  # the work of a call beside which the general path costs nothing
_KEPT_ONE_IN = 8  # keeping a shape that never comes again costs as much as preparing it


@dataclass(slots=True)
class Ready:
    """A variant with the sizes of one call. `tail` are the host's arguments after the operands."""

    variant: Variant
    sizes: Mapping[str, int]
    hash_capacity: int
    run: HostFunction
    tail: tuple[object, ...]
    finish: Finish
    overflowed: bool = False  # it has wide indices only because of the entries that its first run counted


@contextlib.contextmanager
def naming(kernel: str) -> Generator[None, None, None]:
    """Put the kernel's name before the message of an error about its arguments."""
    try:
        yield
    except Exception as error:
        is_plain_error = type(error) in (ShapeError, StrideError, FormatError, TypeError, MemoryError)
        if is_plain_error and not str(error).startswith(f"{kernel}: "):
            raise type(error)(f"{kernel}: {error}") from None
        raise


class Caller:
    """`ready` holds what earlier calls prepared, by the keys that `probes.py` makes. `recipes` prepare new shapes."""

    def __init__(self, variants: Variants, warned_of_fill: bool, warn: Callable[[str], None]) -> None:
        self.variants, self.program, self.warned_of_fill = variants, variants.program, warned_of_fill
        self.ready: Recent[tuple[Key, ...], Ready] = Recent(self._follow_recipe, one_in=_KEPT_ONE_IN)
        self.recipes: Recent[Hashable, Recipe] = Recent()
        self.widths = Widths(variants)
        self.sensitive: tuple[int, ...] = ()
        self.warned: set[str] = set()
        self.warn = warn

    def probe(self, values: Sequence[object], given: Mapping[str, int]) -> tuple[tuple[Key, ...], tuple[object, ...]]:
        """A call's keys and buffers. It raises for arguments that only the general path can take."""
        keys: list[Key] = []
        buffers: list[object] = []
        for value in values:
            own, arrays = PROBES[type(value)](value)
            keys.append(own)
            buffers += arrays
        for position in self.sensitive:
            keys.append(((), 0, values[position]))
        if given:
            keys += [((size,), 0, name, type(size)) for name, size in given.items()]
        return tuple(keys), tuple(buffers)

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
        variant.plan.model.facts.check(sizes)  # a later call finds this variant only by sizes within the same bounds
        finish = finisher(variant.plan.results, self.program.returns_tuple, arguments.as_matrix)
        host = self.widths.host(variant, sizes)
        return Ready(variant, sizes, capacity, host, variant.tail(sizes, capacity), finish, wide)

    def _follow_recipe(self, keys: tuple[Key, ...]) -> Ready:
        """KeyError unless the general path has run a call of the same kind and class."""
        classify, classes = self.recipes[tuple(map(kind_of, keys))]
        sizes, found = classify(keys)
        if not (shared := classes[found]):
            raise KeyError
        variant, capacity, host, tail, finish = shared
        return Ready(variant, sizes, capacity, host or self.widths.host(variant, sizes), tail(sizes, capacity), finish)

    def call(
        self, values: Sequence[object], given: Mapping[str, int], out: object, stop: type[Exception] | None
    ) -> object:
        """The general path. `stop` is the kind of error that ended the fast path; None, to try that first."""
        with naming(self.program.name):
            outs = () if out is None else self.listed(out)
            if stop is None and (found := self._find_ready(values, given)):
                try:
                    return self.run(*found, outs)
                except RUN_ERRORS as error:
                    stop = self.cause_of(error, *found)
            arguments = bind(self.program, self.variants.formats, values)
            sizes = self.sizes(arguments, given, outs)
            ready, result = self._run_with_retries(arguments, sizes, outs, stop)
            with contextlib.suppress(ShapeError):  # only `out=` gave a size
                if not outs or sizes == self.sizes(arguments, given):
                    self._remember(values, given, arguments, ready)
            return result

    def _find_ready(self, values: Sequence[object], given: Mapping[str, int]) -> tuple[Ready, Sequence[object]] | None:
        with contextlib.suppress(*PROBE_ERRORS):
            keys, buffers = self.probe(values, given)
            return self.ready[keys], buffers
        return None

    def cause_of(self, error: Exception, ready: Ready, buffers: Sequence[object]) -> type[Exception]:
        """Why the fast path stopped. An error that the general path would repeat is raised."""
        if isinstance(error, status.StoppedError):
            self._explain(error, ready)
        elif all(np.isscalar(buffer) or is_plain(buffer) for buffer in buffers):
            with naming(self.program.name):
                raise error
        return type(error)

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

    def listed(self, out: object) -> Sequence[object]:
        return listed_outs(out, len(self.program.results), self.program.returns_tuple)

    def run(self, ready: Ready, buffers: Sequence[object], outs: Sequence[object]) -> object:
        if not outs:
            return ready.finish(ready.run(*buffers, *ready.tail), ready.sizes)
        variant = self.widths.running(ready.variant, ready.sizes) if ready.variant.width_names else ready.variant
        raw = variant.outlets.run(variant.loaded.host, buffers, ready.tail, ready.sizes, outs)
        if raw is None:
            return self._run_and_commit(ready, buffers, outs)
        if not self.program.returns_tuple:
            return outs[0]
        fresh = ready.finish(raw, ready.sizes)
        assert isinstance(fresh, tuple)
        return tuple([new if out is None else out for out, new in zip(outs, fresh, strict=True)])

    def _run_and_commit(self, ready: Ready, buffers: Sequence[object], outs: Sequence[object]) -> object:
        """For outs of any layout: they are checked, and then written from a temporary result."""
        targets = destinations(outs, ready.variant.plan.results, self.program.returns_tuple, ready.sizes)
        # The row positions that a result must have spare the counting pass.
        known = {number: target.pattern.arrays[0] for number, target in targets.items() if target.pattern}
        try:
            raw = ready.run(*buffers, *ready.variant.tail(ready.sizes, ready.hash_capacity, known))
        except status.MiscountedError:
            raise pattern_error("out") from None
        for number, target in targets.items():
            target.verify(raw[number], ready.variant.plan.step_threads)
        fresh = ready.finish(raw, ready.sizes) if len(targets) < len(outs) else raw
        assert isinstance(fresh, tuple)  # there are several results, or else the one has a target
        results = [targets[n].commit(raw[n]) if n in targets else new for n, new in enumerate(fresh)]
        return tuple(results) if self.program.returns_tuple else results[0]

    def _warn(self, variant: Variant) -> None:
        if not (variant.plan.fills and self.warned_of_fill) and variant.warning and variant.warning not in self.warned:
            self.warn(variant.warning)
            self.warned.add(variant.warning)  # not reached if warnings are errors, so each such call raises

    def _run_with_retries(
        self, arguments: Arguments, sizes: dict[str, int], outs: Sequence[object], stop: type[Exception] | None
    ) -> tuple[Ready, object]:
        """Run, and again after each thing that the loops report they need."""
        wide, retries, literal = False, 0, stop is status.NotFiniteError
        ready = self.prepare(arguments, sizes, literal=literal)
        self._warn(ready.variant)
        _require_room(ready.variant.plan, sizes)
        if stop is status.SuspectOperandError or not _checks_all(ready.variant.plan, arguments):
            # Sorting may widen the indices, so the variant is chosen again.
            arguments = arguments.checked()
            ready = self.prepare(arguments, sizes, literal=literal)
        while True:
            try:
                return ready, self.run(ready, arguments.fields(self.program), outs)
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
        if not sensitive.issubset(self.sensitive):
            self.sensitive = tuple(sorted(sensitive.union(self.sensitive)))  # so no earlier key will be met again
        try:
            keys, probed = self.probe(values, given)
        except PROBE_ERRORS:
            return
        used = arguments.fields(self.program)
        suits = ready.variant.signature == signature and _checks_all(ready.variant.plan, arguments)
        if suits and not arguments.converted and len(used) == len(probed) and all(map(_alike, used, probed)):
            self.ready.keep(keys, ready)
            if not ready.overflowed:  # others of the class keep their narrow indices
                self._write_recipe(keys, tuple(given), arguments, ready)

    def _write_recipe(self, keys: tuple[Key, ...], given: Sequence[str], arguments: Arguments, ready: Ready) -> None:
        """A class keeps its first variant, so that its calls give the same bits whenever they come."""
        variant, kind = ready.variant, tuple(map(kind_of, keys))
        recipe = self.recipes.find(kind, lambda: new_recipe(self.variants, variant, arguments, given))
        try:
            _, found = recipe.classify(keys)
        except KeyError:  # these sizes give the program other types
            return
        host = None if variant.width_names else ready.run
        shared = Shared(variant, ready.hash_capacity, host, variant.tail, ready.finish)
        first = recipe.classes.find(found, lambda: shared if _serves_its_class(variant.plan) else None)
        if first and first.variant.question == variant.question and first.hash_capacity < shared.hash_capacity:
            recipe.classes.keep(found, shared)


def _serves_its_class(plan: Plan) -> bool:
    """Whether new shapes may skip the general path, which samples the data and looks at the free memory."""
    estimates = plan.model.estimates
    skew_matters = estimates.statistics is not None and any(launch.watched for launch in plan.launches)
    return not estimates.measured or not (skew_matters or sum(launch.work for launch in plan.launches) > LONG_CALL)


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
