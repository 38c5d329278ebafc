"""The part of a report that needs arguments: sizes, predicted work, memory, and the load per thread."""

from collections.abc import Iterator, Mapping

import numpy as np

from numsparse.calls.binding import Arguments
from numsparse.explain.document import Block, facts, figures, heading, note, table
from numsparse.explain.dry_run import DryRun
from numsparse.explain.load import load_figure
from numsparse.explain.wording import Labels, about, counted, held_bytes
from numsparse.plan.nests import shown_name
from numsparse.plan.plan import Assembly, Launch, Stage
from numsparse.plan.search.cost import CostModel
from numsparse.plan.sites import Site, sites_of
from numsparse.runtime.memory import in_bytes
from numsparse.runtime.threads.count import thread_count
from numsparse.runtime.threads.team import Team, Threads

_RANGE_BYTES = 16  # a list of coordinates always gets an array for its one range


def _threads(launch: Launch, team: Team) -> str:
    split = launch.stages[0].split
    if launch.leader.matrices:
        return "as many as BLAS is set to"
    if launch.leader.method is Assembly.COPY:
        return "as many as pay for the copy"
    if team.workers > 1:
        return f"{team.workers} threads share {counted(team.chunks, 'chunk')}"
    if split is None or split.threads is Threads.NEVER:
        return "1 thread, as no loop is parallel"
    return "1 thread, as " + ("Numba is set to one" if thread_count() == 1 else "more would not pay for this work")


def _copies(run: DryRun, again: Arguments) -> dict[str, tuple[str, int]]:
    """Why each call copies an argument, and how much of it: an array that two bindings don't share is a copy."""
    converted = {name: f"converted from {found} to {used}" for name, found, used in run.arguments.converted}
    ordered = {check.tensor.name for launch in run.plan.launches for check in launch.checks if check.ordered}
    found = {}
    for name, own in run.arguments.tensors.items():
        used, other = run.tensors[name] if name in ordered else own, again.tensors[name]
        pairs = zip((*used.arrays, used.values), (*other.arrays, other.values), strict=True)
        size = sum(a.nbytes for a, b in pairs if not np.may_share_memory(a, b))
        if size > _RANGE_BYTES or name in converted:
            keeps_order = np.may_share_memory(used.values, own.values)
            how = converted.get(name, "copied to a plain array" if keeps_order else "sorted in a copy")
            found[name] = f"{how} at each call", size
    return found


def _memory_table(run: DryRun, copies: Mapping[str, tuple[str, int]], labels: Labels) -> Block:
    rows = []
    for name, tensor in run.arguments.tensors.items():
        use, size = copies.get(name, ("argument, read in place", held_bytes(tensor)))
        rows.append(("", name, use, f"{len(tensor.values):,}", in_bytes(size)))
    for (owner, what), made in run.made.items():
        rows.append((" ".join(made.arrays), labels.tensor(owner), what, about(made.entries), in_bytes(made.bytes)))
    for inner, target in run.plan.aliases.items():
        rows.append(("", labels.tensor(inner), f"temporary, in the array of {labels.tensor(target)}", "0", "0 B"))
    return table(("new arrays", "tensor", "memory for", "entries", "size"), rows, numbers=2)


def predicted_steps(site: Site, stage: Stage, model: CostModel) -> float:
    """The turns of a loop before it is unrolled or vectorised, in the pass that counts a result's entries too."""
    turns = site.entrances(model.estimates) if site.ends_early else site.step(model).turns
    return turns * (2 if stage.counts_first else 1)


def _facts(run: DryRun, copied: int) -> Iterator[tuple[str, str]]:
    plan, arguments = run.plan, run.arguments
    indices = {loop.index.name: shown_name(loop.index) for stage in plan.stages for loop in stage.all_loops()}
    if sizes := sorted({f"{shown} = {run.sizes[name]:,}" for name, shown in indices.items() if shown}):
        yield "sizes", "; ".join(sizes)
    for name, found, used in arguments.converted:
        yield "conversion", f"{name} comes as {found}, so each call converts it to {used}"
    steps = sum(predicted_steps(site, stage, run.model) for stage in plan.stages for site in sites_of(stage))
    small = "" if plan.model.estimates.measured else "; a call this small runs the plan made for typical sizes"
    terms = sum(run.estimates.volume(stage.matrices.order) for stage in plan.stages if stage.matrices)
    in_blas = f", and {about(terms)} multiplications in BLAS" if terms else ""
    yield "predicted work", f"{about(steps)} loop steps{in_blas}{small}"
    allocated = copied + sum(made.bytes for made in run.made.values())
    in_place = max(sum(map(held_bytes, arguments.tensors.values())) - copied, 0)
    yield "memory", f"about {in_bytes(allocated)} allocated, and {in_bytes(in_place)} read in place"


def forecast(run: DryRun, again: Arguments, labels: Labels) -> list[Block]:
    copies = _copies(run, again)
    lines, loads = list(_facts(run, sum(size for _, size in copies.values()))), []
    for launch, team in zip(run.plan.launches, run.teams, strict=True):
        targets = " and ".join(labels.tensor(stage.target) for stage in launch.stages)
        lines.append(("threads", f"{targets}: " * (len(run.teams) > 1) + _threads(launch, team)))
        if team.workers > 1:
            loads.append(load_figure(launch.leader, team, run.tensors, run.sizes, targets))
    caveat = note("Predicted steps and entries come from the arguments' counts, and from samples of their products.")
    return [heading("This call"), facts(*lines), _memory_table(run, copies, labels), figures(*loads), caveat]
