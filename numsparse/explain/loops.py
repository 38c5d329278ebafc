"""What a loop iterates, and how, in words."""

from __future__ import annotations

from collections.abc import Iterator

from numsparse.explain.wording import Labels, index_label, listed
from numsparse.notation import expr as e
from numsparse.notation.show import reduction_name, show_subscript
from numsparse.plan.nests import LevelPath, Stream
from numsparse.plan.plan import Stage
from numsparse.plan.sites import Site
from numsparse.runtime.threads.team import Threads


def _walked(stream: Stream, labels: Labels) -> str:
    source = stream.storage
    if not isinstance(source, LevelPath):
        return f"the {source}"
    if stream.windowed:
        return f"the non-empty windows of {labels.storage(source)}"
    if not source.subscript.bare:
        return f"the slice of {labels.storage(source)} at {show_subscript(source.subscript)}"
    return labels.storage(source)


def iterated(site: Site, labels: Labels) -> str:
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
    return f"a {'guarded ' if loop.guarded else ''}merge of {listed(walked)}"


def remarks(site: Site, stage: Stage, labels: Labels) -> Iterator[str]:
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
    for source in loop.lookups:
        yield (
            f"looks up {labels.storage(source)} in a table"
            if isinstance(source, LevelPath)
            else f"looks up the {source}"
        )
    if loop.filters and any(loop.index in s.free and not s.bare for r in e.accesses(site.body) for s in r.subscripts):
        yield "filters compound subscripts"
    for tiling in stage.tilings:
        if tiling.index is loop.index:
            yield from [f"tiles of {tiling.tile}"] * (tiling.tile > 1)
            yield from [f"grid of {' x '.join(map(str, tiling.grid))}"] * bool(tiling.grid)
    if loop.lanes:
        yield f"SIMD, {loop.lanes.width} lanes"
    if loop.unrolling.jam > 1:
        yield f"unrolled by {loop.unrolling.jam}"
