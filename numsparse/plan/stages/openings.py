"""Choosing to check a caller's matrix fibre by fibre, where the loops open only some of its fibres."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from numsparse.notation.expr import Access, Operand, accesses, nodes
from numsparse.plan.nests import LevelPath, ScheduledFold, paths
from numsparse.plan.plan import Check, FibreCheck, FibreTest, Launch, Stage
from numsparse.plan.search.cost import CostModel
from numsparse.plan.sites import sites_of
from numsparse.storage.packed import is_compressed_rows


def _reads(stage: Stage, tensor: Operand) -> list[Access]:
    return [read for read in accesses(stage.body) if read.tensor is tensor]


def _walked(stage: Stage) -> Iterator[object]:
    """What the loops run through, and don't just search."""
    for loop in stage.all_loops():
        yield from (*(stream.storage for stream in loop.streams), *loop.lookups)


def _share_opened(read: Access, stage: Stage, model: CostModel) -> float:
    """How many fibres a read opens, for each that there is."""
    top = paths(read)[0]
    free = set(top.subscript.free)
    sites = (s for s in sites_of(stage) if s.loop.index in free and free <= {*s.outer, s.loop.index})
    return max((site.step(model).visits for site in sites), default=1.0) / model.estimates.size(top.dim)


def _is_cheaper(check: Check, stages: Sequence[Stage], model: CostModel) -> bool:
    tensor, cost = check.tensor, 0.0
    if check.by_copy or not is_compressed_rows(tensor.format):
        return False
    for stage in stages:
        windows = (stream.storage for loop in stage.all_loops() for stream in loop.streams if stream.windowed)
        copies = (read for read in accesses(stage.body) if read.tensor is not tensor)
        # These reach a matrix's arrays without opening its fibres.
        if any(isinstance(own, Access | LevelPath) and own.tensor.original is tensor for own in (*windows, *copies)):
            return False
        for read in _reads(stage, tensor):
            if read in stage.pattern_reads:
                return False
            top, fibres = paths(read)
            in_order = top.whole_index(model.size_name) and fibres in _walked(stage)
            cost += _share_opened(read, stage, model) * model.machine.fibre_check[bool(in_order)]
    return cost <= 1


def _counts_blindly(stage: Stage) -> bool:
    """Whether the entries of a target are counted without using a stored coordinate as an address."""
    plain = not any(isinstance(node, ScheduledFold) for node in nodes(stage.body))
    walks = [loop for loop in stage.loops if loop.streams or loop.lookups]
    if not plain or walks != [stage.loops[-1]] or walks[0].lookups:
        return False
    levels = (path for read in accesses(stage.body) for path in paths(read))
    return all(path in _walked(stage) for path in levels if walks[0].index in path.subscript.free)


def _with_fibre_checks(stage: Stage, checks: Sequence[Check]) -> Stage:
    found, walked = [], set(_walked(stage))
    for check in checks:
        test = FibreTest.ORDER if check.ordered else FibreTest.RANGE
        counting = FibreTest.POSITIONS if stage.counts_first and _counts_blindly(stage) else test
        fibres = (paths(read)[1] for read in _reads(stage, check.tensor))
        found.append(FibreCheck(check.tensor, test, counting, tuple(path for path in fibres if path in walked)))
    return replace(stage, fibre_checks=tuple(found))


def with_opened_fibres(launches: Sequence[Launch], model: CostModel) -> list[Launch]:
    """Replace checks of whole matrices where that is cheaper. Each launch that reads one then checks for itself."""
    stages = [stage for launch in launches for stage in launch.stages]
    checks = [check for launch in launches for check in launch.checks if model.estimates.measured]
    chosen = [check for check in checks if _is_cheaper(check, stages, model)]
    finished = []
    for launch in launches:
        own = [check for check in chosen if any(_reads(stage, check.tensor) for stage in launch.stages)]
        kept = (check for check in launch.checks if check not in chosen)
        launch = replace(launch, checks=(*kept, *(replace(check, fused=False, by_fibre=True) for check in own)))
        finished.append(replace(launch, stages=tuple(_with_fibre_checks(stage, own) for stage in launch.stages)))
    return finished
