"""The part of a report about one stage: what it computes, its decisions with their reasons, and its loops."""

from collections.abc import Iterator, Sequence

from numsparse.explain.diagrams import iteration_figure, lattice_figure
from numsparse.explain.document import Block, facts, figures, formula, heading, note, table
from numsparse.explain.forecast import predicted_steps
from numsparse.explain.wording import Labels, about, index_label, listed, order_label, written
from numsparse.notation.concatenation import boundaries
from numsparse.notation.expr import Expr, TopK, accesses
from numsparse.notation.folds import Fold
from numsparse.notation.show import reduction_name, show_subscript
from numsparse.plan.nests import Intermediate, Inverse, LevelPath, Stream, shown_name
from numsparse.plan.plan import Assembly, Check, Launch, Plan, Stage
from numsparse.plan.search.cost import CostModel
from numsparse.plan.search.products import Matrices
from numsparse.plan.sites import Site, sites_of
from numsparse.runtime.threads.team import Threads

_MOST_RIVALS, _MOST_LATTICES = 4, 8
_STRATEGIES = {
    "mlir-default": "the last loop that is ready",
    "dense-outer": "loops over dense levels first",
    "sparse-outer": "loops over sparse levels first",
    "loop-use-outer": "the loops that most reads use first",
    "loop-use-inner": "the loops that fewest reads use first",
}


def _order_facts(stage: Stage, plan: Plan) -> Iterator[tuple[str, str]]:
    request, order = plan.model.options.loop_order, order_label(stage.order)
    if not isinstance(request, str):
        yield "order", f"{order}: as loop_order={request} asks"
    elif request != "auto":
        yield "order", f"{order}: loop_order={request!r} sorts the iteration graph, taking {_STRATEGIES[request]}"
    else:
        sizes = "sizes like these" if plan.model.estimates.measured else "typical sizes"
        why = "the cost model's choice" if stage.alternatives else "the only candidate"
        yield "order", f"{order}: {why}, with an estimated cost of {about(stage.cost)} at {sizes}"
        cheapest: dict[str, float] = {}
        for chain, cost in stage.alternatives:
            cheapest.setdefault(order_label(tuple(filter(shown_name, chain)) or chain), cost)
        rivals = [f"({o}){' in another form' * (o == order)} {_compared(c, stage.cost)}" for o, c in cheapest.items()]
        if rivals:
            more = f"; and {len(rivals) - _MOST_RIVALS} more" if len(rivals) > _MOST_RIVALS else ""
            yield "rivals", "; ".join(rivals[:_MOST_RIVALS]) + more


def _product_facts(stage: Stage, matrices: Matrices) -> Iterator[tuple[str, str]]:
    rows, terms, columns = map(order_label, (matrices.rows, matrices.terms, matrices.columns))
    stacked = f", for each {order_label(matrices.stacked)}" if matrices.stacked else ""
    blocks = f", {matrices.block} terms at a time" if matrices.block else ""
    yield "BLAS", f"multiplies ({rows}) x ({terms}) by ({terms}) x ({columns}){stacked}{blocks}, in place of loops"
    yield "cost", f"an estimated {about(stage.cost)} at sizes like these"
    yield "parallel", "BLAS's own threads"


def _compared(cost: float, chosen: float) -> str:
    ratio = cost / max(chosen, 1.0)
    return "costs about the same" if ratio < 1.05 else f"costs {f'{ratio:.1f}' if ratio < 10 else about(ratio)}x"


def _sharing(stage: Stage, labels: Labels) -> str:
    split = stage.split
    if split is None and stage.sweep:
        return "none: the steps of a sweep come in order"
    if split is None:
        return "none: a reduction runs before the first loop, and each thread would repeat it"
    if split.threads is Threads.NEVER:
        return f"none: {split.reason}"
    weighed = f" of {labels.tensor(split.path.tensor)}" if split.path else ""
    owner = "thread" if stage.axes else "chunk"
    copies = f"; each {owner} has its own copy of the result, merged in a fixed order" if stage.is_private else ""
    return f"{order_label(stage.shared_indices)}: {split.reason}. Chunks: {split.cut.value}{weighed}{copies}"


def _assembly(stage: Stage, labels: Labels) -> str:
    words, pattern_reads = stage.method.value, listed([labels.tensor(read.tensor) for read in stage.pattern_reads])
    if not stage.axes:
        words = "keep one value"
    elif stage.method is Assembly.DENSE:
        words += ", each place once" if stage.writes_all_once else " that starts at zero"
    elif pattern_reads:
        words += f" (the {'bound' if stage.method is Assembly.BOUND else 'structure'} comes from {pattern_reads})"
    if stage.top:
        words += f"; a heap keeps the {labels.expr(stage.top)} largest along {index_label(stage.axes[-1])}"
    if stage.flags:
        words += f"; {labels.tensor(stage.flags)} flags where it is present"
    return f"{stage.target.format}, {stage.target.dtype}: {words}"


def _verdict(check: Check) -> str:
    what = "in range, sorted and free of duplicates" if check.ordered else "in range (any order will do)"
    if check.by_fibre or check.by_copy:
        return f"{what}, tested {'in each fibre that is read' if check.by_fibre else 'as they are copied'}"
    part = "rows" if check.tensor.format.levels[0].full else "entries"
    return f"{what}, tested {f'by each thread as it reaches its {part}' if check.fused else 'before the loops'}"


def _checking(checks: Sequence[Check]) -> Iterator[str]:
    verdicts = {check.tensor.name: _verdict(check) for check in checks}
    for verdict in dict.fromkeys(verdicts.values()):
        yield f"the indices of {listed([name for name, own in verdicts.items() if own == verdict])} are {verdict}"


def _facts(stage: Stage, launch: Launch, plan: Plan, labels: Labels) -> Iterator[tuple[str, str]]:
    if stage.matrices:
        yield from _product_facts(stage, stage.matrices)
    elif stage.order and stage.method is not Assembly.COPY:
        yield from _order_facts(stage, plan)
        yield "parallel", _sharing(stage, labels)
    read = {access.tensor for access in accesses(stage.body)}
    for copy in filter(read.__contains__, launch.copies):
        original, name = labels.tensor(copy.original), labels.tensor(copy)
        if isinstance(copy.producer, Inverse):
            yield "inverse", f"a loop would scan {original} for a value, so each call sorts its places into {name}"
        elif copy.format.is_dense or copy.format.order == copy.original.format.order:
            yield "copy", f"another layout of {original} suits the loops better, so each call copies it to {name}"
        else:
            yield "transpose", f"{original}'s levels run against the order, so each call copies it to {name}"
    yield "result", _assembly(stage, labels)
    if stage is launch.stages[0]:
        yield from (("check", words) for words in _checking(launch.checks))
    else:
        yield "fusion", "runs chunk by chunk with the stage before it"


def _walked(stream: Stream, labels: Labels) -> str:
    storage = stream.storage
    if not isinstance(storage, LevelPath):
        return f"the {storage}"
    if stream.windowed:
        return f"the non-empty windows of {labels.storage(storage)}"
    if not storage.subscript.bare:
        return f"the slice of {labels.storage(storage)} at {show_subscript(storage.subscript)}"
    return labels.storage(storage)


def _iterated(site: Site, labels: Labels) -> str:
    """What a loop runs over."""
    loop, name = site.loop, index_label(site.loop.index)
    walked = [_walked(stream, labels) for stream in loop.streams]
    walked[4:] = [f"{len(walked) - 4} more"] if len(walked) > 5 else walked[4:]
    if loop.solved:
        return f"one {name}, solved from an equality"
    if not walked:
        return f"each {name} in a window" if loop.narrows else f"every {name}"
    if len(walked) == 1:
        return walked[0]
    if loop.batches:
        return f"a merge in SIMD lanes of {listed(walked)}"
    return f"a {'guarded ' if loop.guarded else ''}merge of {listed(walked)}"


def _remarks(site: Site, stage: Stage, labels: Labels) -> Iterator[str]:
    """What else there is to know about a loop."""
    loop, fold = site.loop, site.fold
    if stage.split and stage.split.threads is not Threads.NEVER and loop.index in stage.shared_indices:
        yield "parallel"
    if fold and loop.index in fold.over:
        yield reduction_name(fold.operation)
    elif not fold and stage.operation and loop.index not in stage.axes:
        yield f"{reduction_name(stage.operation)} into {labels.tensor(stage.target)}"
    if fold and fold.row and loop.index is fold.row.own:
        yield f"fills a {fold.row}"
    for storage in loop.lookups:
        is_level = isinstance(storage, LevelPath)
        yield f"looks up {labels.storage(storage)} in a table" if is_level else f"looks up the {storage}"
    if stage.sweep and loop.index is stage.sweep.over:
        yield "sweeps downwards" if loop.descends else "sweeps upwards"
    if loop.picks:
        yield f"picks up the diagonal of {labels.tensor(loop.picks.tensor)}"
    if any(own.free == (loop.index,) for own in boundaries(site.body)):
        yield "part by part"
    if loop.guide:
        yield f"gallops where {labels.storage(loop.guide)} is far shorter"
    if loop.filters and any(loop.index in s.free and not s.bare for r in accesses(site.body) for s in r.subscripts):
        yield "filters compound subscripts"
    for tiling in stage.tilings:
        if tiling.index is loop.index:
            yield from [f"tiles of {tiling.tile}"] * (tiling.tile > 1)
            yield from [f"grid of {' x '.join(map(str, tiling.grid))}"] * bool(tiling.grid)
    if lanes := loop.lanes.count if loop.lanes else loop.unrolling.lanes:
        yield f"SIMD, {lanes} lanes"
    if stage.groups and stage.groups.index is loop.index:
        yield f"rows of {labels.tensor(stage.groups.path.tensor)} in groups"
    if loop.unrolling.jam > 1:
        yield f"unrolled by {loop.unrolling.jam}"


def _loop_table(sites: list[Site], stage: Stage, labels: Labels, model: CostModel | None) -> Block:
    rows = []
    for site in sites:
        name = f"{'  ' * len(site.outer)}for {index_label(site.loop.index)}"
        steps = [about(predicted_steps(site, stage, model))] if model else []
        rows.append((name, _iterated(site, labels), "; ".join(_remarks(site, stage, labels)), *steps))
    counts = ["predicted steps"] if model else []
    return table(("loop", "runs over", "notes", *counts), rows, numbers=len(counts))


def _computed(stage: Stage) -> Expr:
    """A stage's value in terms of the copies and temporaries that it reads."""
    over = tuple(loop.index for loop in stage.loops if loop.index not in stage.axes)
    value = Fold(stage.operation, stage.body, over) if stage.operation and over else stage.body
    return TopK(value, stage.top, stage.axes[-1]) if stage.top else value


def _purpose(stage: Stage, launch: Launch, plan: Plan, labels: Labels) -> str:
    name = labels.tensor(stage.target)
    if launch.gather is not None:
        return "a test that a gathered subscript stays in range"
    if stage.target in plan.results:
        return f"the result {name}"
    if any(own.sweep and own.sweep.state.tensor is stage.target for own in plan.stages):
        return f"the initial values of {name}, which a sweep overwrites"
    added = ", added by the planner" if isinstance(stage.target.producer, Intermediate) else ""
    return f"the temporary {name}{added}"


def stage_blocks(plan: Plan, labels: Labels, model: CostModel | None) -> Iterator[Block]:
    """A section for each stage, in the order they run. A call's `model` adds the steps of each loop."""
    stages = [(stage, launch) for launch in plan.launches for stage in launch.stages]
    for number, (stage, launch) in enumerate(stages, 1):
        yield heading(f"Stage {number} of {len(stages)}: {_purpose(stage, launch, plan, labels)}")
        if len(stages) > 1:
            yield formula(f"{labels.expr(written(stage.target))} = {labels.expr(_computed(stage))}")
        yield facts(*_facts(stage, launch, plan, labels))
        if sites := sites_of(stage):
            merges = [site for site in sites if site.loop.streams]
            lattices = [lattice_figure(site, labels) for site in merges[:_MOST_LATTICES]]
            yield _loop_table(sites, stage, labels, model)
            yield figures(iteration_figure(stage, labels), *lattices)
            if len(merges) > len(lattices):
                yield note(f"The lattices of {len(merges) - len(lattices)} more loops are not drawn.")
