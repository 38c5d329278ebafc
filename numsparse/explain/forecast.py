"""The part of a report that needs arguments: sizes, predicted work, memory, and the load per thread."""

from collections.abc import Iterator

from numsparse.explain.document import Block, facts, figures, heading, note, table
from numsparse.explain.dry_run import DryRun
from numsparse.explain.load import load_figure
from numsparse.explain.wording import Labels, about, counted, held_bytes
from numsparse.plan.nests import shown_name
from numsparse.plan.plan import Launch
from numsparse.plan.sites import sites_of
from numsparse.runtime.memory import in_bytes
from numsparse.runtime.threads.count import thread_count
from numsparse.runtime.threads.team import Team, Threads


def _threads(launch: Launch, team: Team) -> str:
    split = launch.stages[0].split
    if team.workers > 1:
        return f"{team.workers} threads share {counted(team.chunks, 'chunk')}"
    if split is None or split.threads is Threads.NEVER:
        return "1 thread, as no loop is parallel"
    return "1 thread, as " + ("Numba is set to one" if thread_count() == 1 else "more would not pay for this work")


def _memory_table(run: DryRun, labels: Labels) -> Block:
    arguments, rows = run.arguments, []
    converted = {name: f"converted from {found} to {used} at each call" for name, found, used in arguments.converted}
    for name, tensor in arguments.tensors.items():
        count = about(len(tensor.values)) if name in converted else f"{len(tensor.values):,}"
        rows.append(("", name, converted.get(name, "argument, read in place"), count, in_bytes(held_bytes(tensor))))
    for (owner, what), made in run.made.items():
        rows.append((" ".join(made.arrays), labels.tensor(owner), what, about(made.entries), in_bytes(made.bytes)))
    for inner, target in run.plan.aliases.items():
        rows.append(("", labels.tensor(inner), f"temporary, in the array of {labels.tensor(target)}", "0", "0 B"))
    return table(("new arrays", "tensor", "memory for", "entries", "size"), rows, numbers=2)


def _facts(run: DryRun) -> Iterator[tuple[str, str]]:
    plan, arguments = run.plan, run.arguments
    indices = {loop.index.name: shown_name(loop.index) for stage in plan.stages for loop in stage.all_loops()}
    if sizes := sorted({f"{shown} = {run.sizes[name]:,}" for name, shown in indices.items() if shown}):
        yield "sizes", "; ".join(sizes)
    for name, found, used in arguments.converted:
        yield "conversion", f"{name} comes as {found}, so each call converts it to {used}"
    steps = sum(site.iterations(run.estimates) for stage in plan.stages for site in sites_of(stage))
    small = "" if plan.model.estimates.measured else "; a call this small runs the plan made for typical sizes"
    yield "predicted work", f"{about(steps)} loop steps{small}"
    converted = sum(held_bytes(arguments.tensors[name]) for name, _, _ in arguments.converted)
    allocated = converted + sum(made.bytes for made in run.made.values())
    in_place = sum(map(held_bytes, arguments.tensors.values())) - converted
    yield "memory", f"about {in_bytes(allocated)} allocated, and {in_bytes(in_place)} read in place"


def forecast(run: DryRun, labels: Labels) -> list[Block]:
    lines, loads = list(_facts(run)), []
    for launch, team in zip(run.plan.launches, run.teams, strict=True):
        targets = " and ".join(labels.tensor(stage.target) for stage in launch.stages)
        lines.append(("threads", f"{targets}: " * (len(run.teams) > 1) + _threads(launch, team)))
        if team.workers > 1:
            loads.append(load_figure(launch.leader, team, run.tensors, run.sizes, targets))
    caveat = note("Predicted steps and entries assume that entries are spread evenly and independently.")
    return [heading("This call"), facts(*lines), _memory_table(run, labels), figures(*loads), caveat]
