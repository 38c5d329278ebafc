"""The part of a report that needs arguments: sizes, predicted work, memory, and the load per thread."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping

from numsparse.calls.binding import Arguments
from numsparse.calls.variants import Variant
from numsparse.explain import svg
from numsparse.explain.document import Block, Facts, Figure, Figures, Heading, Note, Table
from numsparse.explain.dry_run import DryRun
from numsparse.explain.load import Load, load_of
from numsparse.explain.memory import argument_memory, host_memory
from numsparse.explain.style import BLUE
from numsparse.explain.wording import Labels, about, counted, in_bytes
from numsparse.host.signature import Role
from numsparse.plan.estimates import Estimates
from numsparse.plan.nests import shown_name
from numsparse.plan.plan import Launch
from numsparse.plan.sites import sites_of
from numsparse.runtime.threads.count import thread_count
from numsparse.runtime.threads.team import SOLO, Threads
from numsparse.storage.packed import Packed, entries

_MOST_BARS, _BAR_LENGTH, _BAR_STEP, _BAR_CHARACTERS = 32, 260, 18, 40


def _stored(tensor: Packed) -> int:
    return len(entries(tensor)[1] if tensor.view else tensor.values)


def _load_figure(load: Load, name: str) -> Figure:
    busiest, shown = max(*load.per_thread, 1.0), load.per_thread[:_MOST_BARS]
    excess = max(load.per_thread) * len(load.per_thread) / max(math.fsum(load.per_thread), 1.0)
    caption = f"Load per thread for {name}, in {load.unit}; the busiest has {excess:.2f}x the mean"
    shapes, lines = [], []
    for thread, amount in enumerate(shown):
        y, length = _BAR_STEP * (thread + 0.5) + 2, _BAR_LENGTH * amount / busiest
        shapes += [svg.label(2, y, f"thread {thread}", "start"), svg.box(68, y - 6, length, 12, BLUE, 2, tint=0.6)]
        shapes += [svg.label(74 + length, y, f"{amount:,.0f}", "start")]
        lines += [f"thread {thread:<3}{'#' * round(_BAR_CHARACTERS * amount / busiest)} {amount:,.0f}"]
    width = 80 + _BAR_LENGTH + len(f"{busiest:,.0f}") * svg.CHARACTER
    return Figure(caption, svg.drawing(width, _BAR_STEP * len(shown) + 4, caption, shapes), lines)


class Forecast:
    """Predictions for the plan that a call runs, from the call's own numbers and not those it was planned for."""

    def __init__(self, variant: Variant, arguments: Arguments, sizes: Mapping[str, int], labels: Labels) -> None:
        self.plan, self.sizes, self.labels = variant.plan, sizes, labels
        checked = arguments.checked()  # corrupt arrays are refused before anything follows them
        tensors = checked.tensors
        stored = {name: _stored(tensor) for name, tensor in tensors.items() if not tensor.format.is_dense}
        self.estimates = Estimates(sizes, stored, measured=True)
        self.converted = arguments.converted
        run = DryRun(variant, checked, sizes, self.estimates)
        teams = {own.number: run.teams[own.var] for own in variant.source.module.parameters if own.role is Role.WORK}
        launches = enumerate(self.plan.launches)
        self.loads = [load_of(launch, teams.get(n, SOLO), tensors, sizes) for n, launch in launches]
        self.memory = [*argument_memory(arguments), *host_memory(run.made, self.plan, labels)]

    def _targets(self, launch: Launch) -> str:
        return " and ".join(self.labels.tensor(stage.target) for stage in launch.stages)

    def _threads(self, launch: Launch, load: Load) -> str:
        team, split = load.team, launch.stages[0].split
        if team.workers > 1:
            return f"{team.workers} threads share {counted(team.chunks, 'chunk')}"
        if split is None or split.threads is Threads.NEVER:
            return "1 thread, as no loop is parallel"
        return "1 thread, as " + ("Numba is set to one" if thread_count() == 1 else "more would not pay for this work")

    def _facts(self) -> Iterator[tuple[str, str]]:
        plan = self.plan
        indices = {loop.index.name: shown_name(loop.index) for stage in plan.stages for loop in stage.all_loops()}
        if sizes := sorted({f"{shown} = {self.sizes[name]:,}" for name, shown in indices.items() if shown}):
            yield "sizes", "; ".join(sizes)
        for name, found, used in self.converted:
            yield "conversion", f"{name} comes as {found}, so each call converts it to {used}"
        steps = sum(site.iterations(self.estimates) for stage in plan.stages for site in sites_of(stage))
        small = "" if plan.estimates.measured else "; a call this small runs the plan made for typical sizes"
        yield "predicted work", f"{about(steps)} loop steps{small}"
        allocated = sum(part.bytes for part in self.memory if part.is_new)
        in_place = sum(part.bytes for part in self.memory if not part.is_new)
        yield "memory", f"about {in_bytes(allocated)} allocated, and {in_bytes(in_place)} read in place"
        for launch, load in zip(plan.launches, self.loads, strict=True):
            which = f"{self._targets(launch)}: " if len(plan.launches) > 1 else ""
            yield "threads", which + self._threads(launch, load)

    def blocks(self) -> Iterator[Block]:
        yield Heading("This call")
        yield Facts(list(self._facts()))
        rows = [
            (
                " ".join(part.arrays),
                part.name,
                part.what,
                about(part.entries) if part.is_new else f"{part.entries:,}",
                in_bytes(part.bytes),
            )
            for part in self.memory
        ]
        yield Table(("new arrays", "tensor", "memory for", "entries", "size"), rows, numbers=2)
        pairs = zip(self.plan.launches, self.loads, strict=True)
        yield Figures([_load_figure(load, self._targets(launch)) for launch, load in pairs if load.per_thread])
        yield Note("Predicted steps and entries assume that entries are spread evenly and independently.")
